"""Foreign text made safe to show."""

import re
import unicodedata

from workbench.core.secrets import redact

# Controls but tab and newline, bidirectional overrides, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400


def printable(text: str) -> str:
    """Return `text` without secrets, and with a visible sign for each control character."""
    return _UNPRINTABLE.sub(_sign, redact(text).replace("\r\n", "\n"))


def verbatim(text: str) -> str:
    """Return `text` for a pipe or a file: without secrets, and otherwise as it is."""
    return _SURROGATE.sub("\ufffd", redact(text))


def one_line(text: str, width: int = 80) -> str:
    """Return `text` printable, on one line, and cut to `width` characters."""
    line = printable(" ".join(redact(text).split(None, width)[:width]))
    return line if len(line) <= width else line[: width - 1] + "…"


def caseless(text: str) -> str:
    """Return `text` in a form that is the same in any letter case and any spelling of accents.

    Turkish pairs İ with i and I with ı, and a text does not say its language, so all four are one.
    """
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFD", text).casefold().replace("ı", "i")
    return unicodedata.normalize("NFC", folded.replace("i\u0307", "i"))


def _sign(match: re.Match[str]) -> str:
    code = ord(match[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"
