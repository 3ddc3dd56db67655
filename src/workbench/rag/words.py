"""The words that keyword search sees, the same for every store and in every script."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache

from workbench.core.text import caseless

_MOST_QUERY_WORDS = 48
_LONGEST_WORD = 64
_ASCII_WORD = re.compile(r"\w+", re.ASCII)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")  # as in saved terminal output
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652\u00ad\ufe00-\ufe0f]")
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which spaces do not mark each word.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff]+)"
)
_FILLERS = frozenset(
    _ASCII_WORD.findall(
        """
        a about am an and any are as at be been being but by can could d did do does doing don for
        from had has have he her here him his how i if in into is it its just ll m me my of on or
        our re s she should so some such t tell than that the their them then there these they this
        those to us ve very was we were what when where which who whom whose why will with would
        you your
        bye cheers goodbye hello hey hi ok okay please sorry thank thanks yes
        """
    )
)


def words_of(text: str) -> list[str]:
    """Return lower-case words without accents. `max_tokens` gives itself and both of its parts."""
    text = _COLOUR_CODE.sub(" ", text)
    if text.isascii():
        runs = _ASCII_WORD.findall(text)
    else:
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
        runs = _any_word().findall(unicodedata.normalize("NFC", bare))
    return [word for run in runs for word in _words_of_run(run)]


def query_words(question: str) -> list[str]:
    """Return the distinct words worth searching for. Fillers count only when there is no other."""
    words = list(dict.fromkeys(words_of(question)))
    return ([word for word in words if word not in _FILLERS] or words)[:_MOST_QUERY_WORDS]


def is_weak(word: str) -> bool:
    """Whether finding `word` in a passage says little: it is a filler or a small number."""
    return word in _FILLERS or (word.isdecimal() and len(word) < 3)


@lru_cache(maxsize=65536)
def _words_of_run(run: str) -> tuple[str, ...]:
    if run.isascii():
        parts = _NAME_PART.findall(run)
        words = [run.replace("_", ""), *(parts if len(parts) > 1 else ())]
    else:
        words = list(_foreign_words(run))
    return tuple(caseless(word)[:_LONGEST_WORD] for word in words if word)


def _foreign_words(run: str) -> Iterator[str]:
    for place, piece in enumerate(_UNSPACED.split(run)):
        if place % 2:  # with no dictionary to cut by, characters and their pairs stand for words
            yield from piece
            yield from (piece[start : start + 2] for start in range(len(piece) - 1))
        else:
            yield from piece.split("_")


@cache
def _any_word() -> re.Pattern[str]:
    """`\\w` leaves out combining marks, which are the vowels of Indic scripts."""
    marks = (
        chr(code) for code in range(0x300, 0x2000) if unicodedata.category(chr(code))[0] == "M"
    )
    return re.compile(f"[\\w{''.join(marks)}]+")
