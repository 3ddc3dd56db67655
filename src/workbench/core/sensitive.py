"""SensitiveSpan secrets and personal data in text, by their form."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from workbench.core.credential_patterns import UNSPACED, credential_spans

_LETTER = rf"(?u:[^\W{UNSPACED}])"
_DOMAIN = rf"@(?:(?:{_LETTER}|-){{1,63}}+\.){{1,8}}(?u:[^\W\d_{UNSPACED}]){{2,24}}"
# Each pattern starts at a boundary and bounds its repeats, so that no text makes the search slow.
# Where one has a group named `value`, only that part is sensitive.
_PATTERNS = [
    ("email", rf"(?<!{_LETTER})(?<![+%-])(?<!\w\.)(?!\.)(?:{_LETTER}|[.+%-]){{1,64}}+{_DOMAIN}"),
    ("email", rf"(?<!(?u:\w))[{UNSPACED}]{{1,4}}{_DOMAIN}"),
    ("iban", r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b"),
    (
        "card",
        r"(?<!\w)(?<!\d\.)[2-6]\d{3}"
        r"(?:[ -]?\d{4}[ -]?\d{4}[ -]?\d{1,4}|[ -]\d{6}[ -]\d{4,5})(?!\w)",
    ),
    ("ssn", r"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])"),
    ("phone", r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}(?!\d)"),
    (
        "phone",
        r"(?<![\w.-])(?:(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]|0\d{1,3}-\d{3,4}-|1[3-9]\d-\d{4}-)\d{4}"
        r"(?![\w-])",
    ),
    (
        "phone",
        r"(?:\b(?i:phone|tel|mobile)|电话|電話|手机|手機|携帯|전화|โทร|เบอร์)"
        rf"[ :.\"{UNSPACED}]{{0,8}}(?P<value>\d(?:[ -]?\d){{8,11}})(?![\w-])",
    ),
    (
        "phone",
        rf"(?<=[{UNSPACED}])(?<![单單号號])(?:1[3-9]\d|0[5-9]\d) ?\d{{3,4}} ?\d{{4}}(?![\w-])",
    ),
    ("ip", r"(?<![\w.])(?!127\.|0\.)(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)"),
]
KINDS = ("secret", *dict.fromkeys(kind for kind, _ in _PATTERNS))
_PLAIN_FORMS = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F) if chr(wide) not in "，；！？（）"},
    **dict.fromkeys(map(ord, "，；！？（）"), ord("。")),
    **dict.fromkeys((0xA0, 0x2009, 0x202F, 0x3000), ord(" ")),
    **dict.fromkeys((0x2010, 0x2011, 0x2012, 0x2212), ord("-")),
    **{0xE50 + digit: ord("0") + digit for digit in range(10)},
}


class SensitiveSpan(NamedTuple):
    start: int
    end: int
    kind: str


def find_sensitive(text: str, kinds: Collection[str] = KINDS) -> list[SensitiveSpan]:
    """Return what the patterns find, in order and without overlaps."""
    text = _plain(text)
    found = [SensitiveSpan(start, end, "secret") for start, end in credential_spans(text)]
    found += [
        SensitiveSpan(*hit.span(hit.lastgroup or 0), kind)
        for kind, pattern in _compiled()
        if kind != "email" or "@" in text
        for hit in pattern.finditer(text)
        if kind not in _CHECKS or _CHECKS[kind](hit[0])
    ]
    kept: list[SensitiveSpan] = []
    for finding in sorted((f for f in found if f.kind in kinds), key=lambda f: f.start):
        if not kept or finding.start >= kept[-1].end:
            kept.append(finding)
        elif finding.kind == "secret":  # no part of one may be left, or pass as another kind
            kept[-1] = SensitiveSpan(kept[-1].start, max(kept[-1].end, finding.end), "secret")
    return kept


def _plain(text: str) -> str:
    """Return a text of the same length, without wide forms and escapes that touch a value."""
    text = text if text.isascii() else text.translate(_PLAIN_FORMS)
    text = re.sub(r"\\u(?:0[eE]|[3-9a-dA-D][0-9a-fA-F])[0-9a-fA-F]{2}", "。" * 6, text)
    return re.sub(r"\\[nr]", "\n\n", text).replace("\\t", "\t\t")


def passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def is_iban(text: str) -> bool:
    compact = text.replace(" ", "")
    return int("".join(str(int(sign, 36)) for sign in compact[4:] + compact[:4])) % 97 == 1


_CHECKS: dict[str, Callable[[str], bool]] = {
    "card": passes_luhn,
    "iban": is_iban,
    "ip": lambda text: all(int(part) < 256 for part in text.split(".")),
}


@cache
def _compiled() -> list[tuple[str, re.Pattern[str]]]:
    return [(kind, re.compile(pattern, re.ASCII)) for kind, pattern in _PATTERNS]
