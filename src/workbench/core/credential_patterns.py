"""Finding credentials in text: by their issuer's form, their place, or the name before them.

Every pattern starts at a boundary and bounds its repeats, so the search takes linear time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from workbench.core.secret_names import AUTH_SCHEME, CREDENTIAL, NOT_SECRET, OWNED_KEY, PASSWORD

UNSPACED = (
    r"\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff"
    r"\uff61-\uff9f\U00020000-\U000323af"
)
"""The scripts whose words may touch a value: Chinese, Japanese, Korean, Thai and their like."""

_ISSUED = (
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
    r"sk-(?![a-z]{1,11}(?:-[a-z]{1,11}){1,9}(?![\w-]))[\w-]{16,}",
    r"(?:[sr]k_(?:live|test|prod)_|gh[pousr]_|github_pat_|gl(?:pat|ptt|rt|dt|sa|c)[-_])[\w-]{16,}",
    r"(?:xox[abeoprs]-|xapp-\d-|AIza|GOCSPX-|ya29\.|1//0|pypi-Ag|sq0(?:atp|csp)-)[\w-]{16,}",
    r"(?:sk-or-|nvapi-|lsv2_(?:pt|sk)_|pcsk_|sntry[su]_|sb_secret_|ATATT3|xkeysib-|NRAK-)[\w=-]{20,}",
    r"(?:hf|gsk|r8|npm|whsec|sk|sbp|ntn|secret|lin_api|pscale_(?:pw|tkn)|do[opr]_v1"
    r"|shp(?:at|ca|pa|ss)|rubygems|tskey|jina)_(?=[A-Za-z]{0,40}\d|[A-Za-z]{30})[A-Za-z0-9]{20,}",
    r"(?:xai|pplx|tvly(?:-dev|-prod)?|csk|key|pul)-"
    r"(?=[A-Za-z]{0,40}\d|[A-Za-z]{30})[A-Za-z0-9]{28,}",
    r"(?:dckr_pat_|figd_|PMAK-|dp\.(?:pt|st)\.|hv[sb]\.|AGE-SECRET-KEY-1|AKCp|ABSK)[\w+/=-]{24,}",
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    r"SG\.[\w-]{16,32}\.[\w-]{16,}",
    r"(?:SK|dapi)[0-9a-f]{32}\b",
    r"[0-9a-f]{32}-us\d\d?\b",
    r"(?:bot)?\d{8,10}:AA[\w-]{30,}",
    r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}",
    r"[\w~.-]{3}\dQ~[\w~.-]{31,34}",
)
_SIGN = rf"[^\s\"'`“”‘’«»\\{UNSPACED}]"
_PLACED = (
    r"(?P<value>-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----)){0,20000}+-----END [A-Z0-9 ]{0,50}-----"
    r"|(?:\s{1,80}+(?:[\w-]{1,20}: .{1,80}|[\w+/=]{16,}+|[\w+/]++=+))++))",
    r"Private-Lines: \d+\s(?P<value>(?:\s?[A-Za-z0-9+/=]{16,}+)++)",
    r"://[^\s:/@]{0,64}:(?P<value>[^\s/\"<>]{1,256})@",
    r"://(?P<value>[0-9a-f]{32,64})@",
    r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks)/"
    r"(?P<value>[\w/-]{20,})",
    r"[?&](?i:key|sig|signature|x-(?:amz|goog)-signature)="
    r"(?P<value>(?=[^\s\d&]{0,64}\d|[A-Za-z]{16})[\w%+/=-]{10,})",
    r"\b[Bb]earer (?P<value>(?=[^\s\d]{0,64}\d|[A-Za-z]{20})[\w~+/-][\w.~+/-]{10,}[\w~+/-]=*)",
    r"\bBasic (?P<value>(?=[A-Za-z0-9+/]{0,200}(?:=|\d[A-Za-z]))[A-Za-z0-9+/]{14,}+=*)(?![\w/-])",
    r"(?i:authorization)[\"'\]\\]{0,3} ?[:=,] ?[\"'\\]{0,2}"
    rf"(?:(?i:{AUTH_SCHEME}) (?![a-z]{{1,14}} [a-z])"
    r"|(?=[\w.~+/-]{16})(?=[^\s\d]{0,64}\d)(?!AWS4))(?P<value>[\w.~+/:-]{6,}+=*)(?!\()",
    r"\b(?i:cookie)[\"'\\]{0,2}: ?[\"'\\]{0,2}"
    r"(?P<value>[\w.-]{1,64}=[^\s;\"'\\]{1,4000}+"
    r"(?:; ?(?!(?i:path|domain|expires|max-age|samesite)=)"
    r"[\w.-]{1,64}=[^\s;\"'\\]{0,4000}+){0,50})",
    rf"\bcurl\b[^|;]{{0,300}}? (?:-u ?|--user[ =])[\"']?[^\s:]{{1,64}}:(?P<value>{_SIGN}{{3,256}})",
    rf"\b(?:mysql\w{{0,5}}\b.{{0,200}}? -p|(?:sshpass|docker login\b.{{0,200}}?) -p ?"
    rf"|redis-cli\b.{{0,200}}? -a )[\"']?(?P<value>{_SIGN}{{4,256}})",
    rf"\b(?:machine \S{{1,200}}|default)\s{{1,9}}login \S{{1,64}}\s{{1,9}}password "
    rf"(?P<value>{_SIGN}{{4,256}})",
    r"\b(?i:identified by|(?:with|encrypted) password) '(?P<value>[^'\n]{4,256})'",
)

_NAMED = (
    rf"(?i:(?P<strong>{PASSWORD}|secret(?:_key_base)?|(?:{OWNED_KEY})(?:-data)?"
    r"|(?<![a-z])pwd|(?<=[_.-])(?:pass|pw)|密钥|密鑰|令牌|APIキー|トークン)"
    rf"|token|credentials?|(?<![a-z])(?:{CREDENTIAL}|pass|key)|(?<=[_-])(?:pat|salt)"
    r"|session_?id)"
    r"(?:_?\d\d?|_(?i:prod|production|dev|test|staging|live|old|new|value)"
    # In AUTH_PASSWORD the last word decides, so it is left for a match of its own.
    rf"|_(?!(?i:{PASSWORD}|{OWNED_KEY}|pass|pwd?|secret)\b)"
    r"(?!FILE|PATH|DIR|UR[LI]|NAME|ENV|VAR|HEAD|FIELD|ID\b|TYPE|LEN|MIN|MAX|TTL|EXP|TIME|LIMIT"
    r"|COUNT|SIZE|PRE|PAT|RE[GQS]|HASHER|POLICY|STORE|BACK|END|PARAM|LABEL|MODE|ALG)[A-Z]{2,12})?"
    r"(?P<link>(?:\\?[\"'`]\]?|\*\*)?(?:: ?str)?"
    r"[ \t]{0,20}(?:=>|:=|[:=](?![:=]))(?:\*\*)?[ \t]{0,20}"
    r"|[\"'], ?(?=[\"'])|\" value=|\s{1,40}value: |>| (?:is|was):? "
    r"| ?(?:是|为|為|は|คือ|는|은) ?:? ?| )"
    r"(?=(?:\\?(?P<quote>[\"'`])(?P<quoted>(?:[^\n\\]|\\.){1,512}?)\\?(?P=quote)"
    rf"|[\"'“‘「]?(?P<bare>(?:(?![;&,][\w-]{{1,40}}[=:]|</){_SIGN}){{1,512}}+)))"
)
# What stands in the place of a credential in a manual, a template or a schema.
_STAND_IN = (
    r"(?i:\$\{.*|\$\(.*|\{.*\}|\{\{.*|<.*>|<[a-z_ -]*|\[.*\]|%\(?\w*[%)]s?|(?:sk-)?[x*•.…_-]+"
    r"|.*(?:\.\.\.|\*\*\*)|(?:your|insert|enter|replace)[_ -].*|.*[_ -]here"
    r"|(?:env|os\.environ)[:/].*"
    r"|true|false|null|none|nil|undefined|empty|unset|string|str|text|bytes|number|integer|boolean"
    r"|object|required|optional|hidden|redacted|missing|invalid|incorrect|expired|unknown|changed"
    r"|unchanged|disabled|enabled|default|include|same-origin|omit|value|varchar.*|example"
    r"|unused|dummy|ollama|not-needed"
    r"|pass(?:word|wd)?|pwd|secret|token|(?:api[_ -]?)?key)"
    r"|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|[A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET|PASSWORD)"
    r"|(?:~|\.\.?)?/[a-z._][\w.-]{0,20}(?:/[\w.-]{1,30})+|https?://.*"
)
_KEYWORDS = r"(?i:.*(?:pass|token|key|secret|str|auth|credential|field).*)"
_PUBLIC = rf".*(?:{NOT_SECRET}|primary|foreign|sort|object)_?(?:key|token)"
_COLUMN = rf"(?i:(?:[a-z]+[ _])*(?:{PASSWORD}|secret|{OWNED_KEY}))"
_EXPRESSION = (
    r"[&*!@]?[A-Za-z_][\w.:>-]*[(\[<](?:[\w.,\[(<-]*[\])>?]*|.*[\])>]\..*)"
    r"|[&*@]?[A-Za-z_]+\d{0,2}(?:(?:\??\.|->|::)[A-Za-z_]+\d{0,2})+!?"
)
_VARIABLE = (
    r"[&*@]?(?:[A-Za-z]*(?:_[A-Za-z]+)+\d?"
    r"|[A-Za-z]*(?:Pass(?:word)?|Secret|Token|Key|Str(?:ing)?|Auth|Credentials?|Field)[A-Za-z]*"
    r"|\w+(?:Private|Public)Key"
    r"|(?i:password|secret|token|key)\d)"
)


def credential_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each one starts and ends, in no order. They may overlap."""
    issued = _compiled(rf"(?<![A-Za-z0-9])(?<!\w[_-](?=eyJ))(?:{'|'.join(_ISSUED)})")
    yield from (hit.span() for hit in issued.finditer(text))
    for pattern in _PLACED:
        hits = _compiled(pattern).finditer(text)
        yield from (hit.span("value") for hit in hits if not _is(_STAND_IN, hit["value"]))
    yield from _in_columns(text)
    named, position = _compiled(_NAMED), 0
    while hit := named.search(text, position):
        span = _value_of(hit)
        # A long run is read once, and not again for each name within it.
        position = span[1] if span else max(hit.end(), hit.end("bare") - 16 if _is_long(hit) else 0)
        if span:
            yield span


def _is_long(hit: re.Match[str]) -> bool:
    return len(hit["bare"] or "") > 100


def _in_columns(text: str) -> Iterator[tuple[int, int]]:
    """Yield the cells under a title such as `password`, in a CSV file or a Markdown table."""
    title, position = r"[\w \"-]{0,40}+", 0
    header = _compiled(rf"(?m)^\ufeff?{title}([,;|\t])(?:{title}\1){{0,60}}{title}\r?\n")
    while hit := header.search(text, position):
        position, titles = hit.end(), [one.strip(' "\r\n\ufeff') for one in hit[0].split(hit[1])]
        columns = {place for place, one in enumerate(titles) if _is(_COLUMN, one)}
        is_table = hit[1] == "|" or not (hit[0][0].isspace() or ", " in hit[0] or "" in titles)
        while columns and is_table and (line := _compiled(r"\n?(.+)\n?").match(text, position)):
            if len(cells := line[1].split(hit[1])) != len(titles):
                break
            start, position = line.start(1), line.end()
            for place, cell in enumerate(cells):
                value = cell.strip(' "`\r')
                is_value = place in columns and len(value) >= 4 and " " not in value
                if is_value and not _is(rf"{_STAND_IN}|[:-]+", value):
                    yield (at := start + cell.index(value)), at + len(value)
                start += len(cell) + 1


def _is_literal(hit: re.Match[str], value: str, is_constant: bool) -> bool:
    """In a file of settings, a password may have dots and brackets."""
    is_code = _is(r"(?:os|process|self|settings|config|env|secrets)\..*|[A-Za-z_.]+[(\[].*", value)
    return is_constant and hit["link"] == "=" and not is_code


def _value_of(hit: re.Match[str]) -> tuple[int, int] | None:
    """Tell a credential from what code and prose put after the same names."""
    text, link, is_quoted = hit.string, hit["link"], hit["quoted"] is not None
    before = text[max(0, hit.start() - 40) : hit.start()]
    name = before[len(before.rstrip(_NAME_SIGNS)) :] + text[hit.start() : hit.start("link")]
    is_flag, is_constant = name.startswith("--"), name.isupper()
    is_parameter = bool(re.search(r"(?:[?&;]|\w=\S+(?<!,) )[\w-]*\Z", before))  # an address, a DSN
    is_setting = link == "=" and (is_constant or is_flag or is_parameter)
    start, end = hit.span("quoted" if is_quoted else "bare")
    if not is_quoted:
        end = start + len(_unpunctuated(text[start:end], is_setting))
    value, after = text[start:end], text[end : end + 3]
    is_listed = "," in link  # as in setenv("API_KEY", "…"), but also in a list of names
    if (
        len(value) < (1 if is_setting and not is_constant else 4)
        or (link == ">" and not after.startswith("</"))
        or (is_listed and not (is_constant and after[1:2] == ")"))
        or name == "PWD"
        or _is(_STAND_IN, value)
        or _is(_PUBLIC, name.lower())
        or (not is_quoted and _is(_EXPRESSION, value) and not _is_literal(hit, value, is_constant))
    ):
        return None
    is_mixed = bool(re.search(r"\d", value) and re.search(r"[^\W\d]", value)) and " " not in value
    if not hit["strong"]:  # a token or a key may be any piece of data
        is_token = name.lower().endswith("token")
        if link == " " or name.lower() == "key":
            is_random = _is(r"(?=.*[A-Z])(?=.*\d[a-zA-Z])(?=.*[a-z])[\w+/=-]{24,}", value)
            return (start, end) if is_random else None
        is_random = is_mixed and len(value) >= (6 if is_token else 16)
        is_random = is_random and not _is(r"[a-z]+(?:[_:./-][a-z]{0,12}\d{0,4})+|\d+-[a-z]+", value)
        shortest = (8 if is_constant else 16) if is_token else (12 if is_setting else 24)
        is_long = len(value) >= shortest and _is(r"[A-Za-z0-9]+", value)
        is_found = is_random or (is_long and not _is(_VARIABLE, value) and not name.istitle())
    elif link == " " and not is_flag:
        is_found = is_mixed and _is(PASSWORD, hit["strong"].lower()) and len(value) >= 8
    elif is_quoted:
        is_found = not _is(rf"{_KEYWORDS}|[A-Z].*|.*[,.:?] .*| .*", value)
        is_found = (is_found or is_setting or " " not in value) and not _is(f"[{UNSPACED}]+", value)
    elif is_setting or link == ">":
        is_found = True
    elif _is(_VARIABLE, value) and ("=" in link or _is(_KEYWORDS, value)):
        is_found = False
    elif is_mixed or re.search(r"\w[!@#$%^&*+]", value) or _is(r"\d{6,}", value):
        is_found = not _is(r"\d+-[a-z]+", value)
    elif re.search("[:=]", link) and " is" not in link:
        is_last = not after.strip(" ") or after.lstrip(" ")[0] in "\r\n;&\\\"'"
        is_call = after[:1] in (",", ")")
        is_last = is_last and not (name.lower() == "secret" and _is(r"(?s:.*\w )", before))
        is_found = (is_last and len(value) >= (8 if " =" in link else 6)) or (
            not is_call and len(value) >= (6 if link == "=" else 14)
        )
    else:
        is_found = (is_flag and len(value) >= 8 and value[0] != "-") or _is(r"\w{15,}", value)
    return (start, end) if is_found else None


_NAME_SIGNS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"


def _unpunctuated(value: str, is_setting: bool) -> str:
    """Cut off the next item of a list, and the marks of the sentence or the call."""
    value = _compiled(r"[;&,](?=[\w-]{1,40}$)").split(value, maxsplit=1)[0]
    if is_setting and "(" not in value:
        return value.rstrip(".,;)")
    return value if value.startswith(("[", "{")) else value.rstrip(".,;:?)]}")


def _is(pattern: str, value: str) -> bool:
    return _compiled(pattern).fullmatch(value) is not None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)
