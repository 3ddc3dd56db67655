"""Telling a key from a dummy, a word or a setting, by its form and by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.core.secret_names import ALWAYS_SECRET, AMBIGUOUS, AUTH_SCHEME, CREDENTIAL, PASSWORD

_SHORTEST_KEY = 8
_LONGEST_WORD = 14


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A dummy is made of these words alone, and has one of the first kind.
_DUMMY_WORDS = _words(
    "any anything blank change changeme default dummy empty example fake false ignore ignored "
    "insert irrelevant jan koboldcpp litellm llama llamacpp llamafile lm lmstudio local localai "
    "localhost mock na no nokey none not nothing notneeded null ollama optional placeholder "
    "postgres replace sample something string stub studio tbd tgi todo true undefined unset unused "
    "vllm whatever your"
)
_FILLER_WORDS = _words(
    "a ai an anthropic api apikey applicable auth azure be bearer but can cpp dev for gemini goes "
    "groq here is it key me model n necessary need needed openai openrouter or password proj put "
    "real required server set sk test testing the this to token use used value with"
)
_PLAINLY_DUMMY = _words("changeme dummy needed placeholder required unused your")
# The first kind may end a longer word, as in PGPASSWORD.
_SECRET_WORD = re.compile(
    rf"(?:{PASSWORD}|keys?|token|secrets?|cookies?|signature|credentials?)$"
    rf"|^(?:{CREDENTIAL}|{AMBIGUOUS})$"
)
_SETTING_NAMES = _words(
    "account address bucket cluster database db dir directory domain email endpoint env "
    "environment file folder format header host hostname level locale location method mode model "
    "name namespace org organization path port profile project provider region repo schema scheme "
    "scope scopes stage team tenant timeout type uri url user username version workspace zone"
)

_IN_A_QUERY = r"(?:[?&]|%3F|%26)([\w.-]{1,40})(?:=(?=([^\s&#'\"<>)]+))|%3D(?=([\w.~-]+)))"
_IN_A_REQUEST = (
    r"(?i)://[^\s:/@]{0,64}:(?!\d{1,5}[/?])([^\s'\"]{1,200})@[\w\[]"
    rf"|\bauthorization['\"]?\s?[:=,]\s?b?['\"]?(?:{AUTH_SCHEME}) ([^\s'\",;]+)"
)


def find_in_request(text: str) -> Iterator[tuple[int, int]]:
    """Find a request's credentials by their place alone, however plain they look."""
    for found in re.finditer(_IN_A_QUERY, text):
        if names_a_secret(found[1]) or found[1].lower() in ("appid", "app_id"):
            yield found.span(found.lastindex or 0)
    for found in re.finditer(_IN_A_REQUEST, text):
        yield found.span(found.lastindex or 0)


def is_dummy(value: str) -> bool:
    """Whether it only fills the place of a key, as `not-needed` and `sk-xxxx` do."""
    parts = _parts(value)
    dummies = [part for part in parts if part in _DUMMY_WORDS or len(set(part)) == 1 < len(part)]
    if not parts:
        return len(set(value)) < 3
    if "".join(parts) in _DUMMY_WORDS:
        return True
    return bool(dummies) and _FILLER_WORDS.issuperset(set(parts) - set(dummies))


def may_be_ordinary(value: str) -> bool:
    """Whether ordinary text may hold it too, so that hiding it everywhere would do harm."""
    if len(value) < _SHORTEST_KEY or _is_word(value):
        return True
    parts = _parts(value)
    if _FILLER_WORDS.issuperset(parts):
        return bool(parts)
    return not _PLAINLY_DUMMY.isdisjoint(parts) and all(map(_is_word, parts))


def names_a_secret(name: str) -> bool:
    """`X-Api-Key` and `dbPassword` do. `AUTHOR`, `MAX_TOKENS` and `TOKEN_URL` do not."""
    parts = _name_parts(name)
    if ALWAYS_SECRET.search("_".join(parts)):
        return True
    return any(map(_SECRET_WORD.search, parts)) and parts[-1] not in _SETTING_NAMES


def names_a_setting(name: str) -> bool:
    last = "".join(_name_parts(name)[-1:])
    return last in _SETTING_NAMES or (last == "id" and "session" not in name.lower())


def looks_like_setting(value: str) -> bool:
    """Whether it is made of words and short numbers, as `eu-west-1` and `db7.shop.test` are."""
    return all(
        len(part) <= 4 or re.fullmatch(r"[A-Za-z]?[a-z]*\d{0,6}|[A-Z]+", part)
        for part in re.split(r"[-_.,:/@\\~]", value)
    ) and not (re.search(r"\s|[A-Za-z]{17}", value) or _is_random_in_groups(value))


def looks_random(value: str) -> bool:
    """Whether it is one long word of letters and digits, as a generated key is."""
    is_long = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{20,}", value)
    return bool(is_long) and not looks_like_setting(value)


def _is_random_in_groups(value: str) -> bool:
    return len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", value)) > 4


def _is_word(text: str) -> bool:
    """Letters that can be spoken, which those of a generated key seldom can."""
    is_cased = text.islower() or text.isupper() or text.istitle()
    if not (text.isalpha() and is_cased and len(text) <= _LONGEST_WORD):
        return False
    return not re.search(r"[b-df-hj-np-tv-xz]{5}|q[^u]|abcd", text.lower())


def _parts(value: str) -> list[str]:
    return re.findall(r"[^\W_]+", value.lower())


def _name_parts(name: str) -> list[str]:
    return [part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
