"""Where bold, italics, inline code and links stand in Markdown, so that no cut falls inside one.

The parser gives no positions within a line. A wrong guess here only moves a cut.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

LONGEST_SPAN = 1_000
MASK = "\0"
_TOKENS = re.compile(
    r"(?P<gap>\n[ >]*\n)"
    r"|(?P<run>\*++|~~++|(?<!\w)_++|(?<!_)_++(?!\w))"
    r"|\\[^\w\s]|\\_|&#?\w{1,32};"
    rf"|(?<!`)(?P<ticks>`++)(?:(?!\n\n).){{1,{LONGEST_SPAN}}}?(?<!`)(?P=ticks)(?!`)"
    r"|!?\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]\((?:[^()]|\([^()]*+\))*+\)"
    r"|<\w+:[^\s<>]*+>",
    re.DOTALL,
)


def masked(text: str) -> str:
    """Return `text` with MASK for each character of a span."""
    letters = list(text)
    for start, end in _spans(text):
        if end - start <= LONGEST_SPAN:
            letters[start:end] = MASK * (end - start)
    return "".join(letters)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    opened: dict[str, list[int]] = defaultdict(list)
    for token in _TOKENS.finditer(text):
        start, end = token.span()
        if token["gap"]:
            opened.clear()
        elif not (run := token["run"]):
            yield start, end
        elif (starts := opened[run[0]]) and not text[start - 1].isspace():
            yield starts[-len(run) :][0], end
            del starts[-len(run) :]
        elif text[end : end + 1].strip():
            starts += [start] * len(run)
