"""Finding a phrase in drawn lines, also where it wraps from one line to the next."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from workbench.tui.widgets.lazy_lines import Place
from workbench.tui.widgets.strips import Line, Target

_FOUND = Style(reverse=True, color="yellow")
_SPACE = r"[\s│▎]+"  # a quotation's lines begin with a bar
_FOLD = r"(?: *\n[ │▎]*)?"  # a long word, or Chinese, wraps between any two letters


class CellRange(NamedTuple):
    """Cells of one line."""

    line: int
    start: int
    stop: int


class Match(NamedTuple):
    entry: int
    spans: tuple[CellRange, ...]

    @property
    def position(self) -> tuple[int, int, int]:
        return self.entry, self.spans[0].line, self.spans[0].start


def pattern_for(phrase: str) -> re.Pattern[str]:
    words = (_FOLD.join(map(re.escape, word)) for word in phrase.split())
    return re.compile(_SPACE.join(words), re.IGNORECASE)


def matches(entry: int, lines: Sequence[Line], pattern: re.Pattern[str]) -> Iterator[Match]:
    texts = [line.strip.text for line in lines]
    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    for match in pattern.finditer("\n".join(texts)):
        first, last = (bisect_right(starts, at) - 1 for at in (match.start(), match.end() - 1))
        spans = (
            CellRange(n, *(cell_len(texts[n][: max(at - starts[n], 0)]) for at in match.span()))
            for n in range(first, last + 1)
        )
        yield Match(entry, tuple(spans))


def row_matches(
    entry: int, lines: Sequence[Line], seen: list[Match], rows: set[Target]
) -> list[Match]:
    """Add a match on each of `rows` that holds the phrase in a part that it has no room for."""
    hidden = rows - {lines[match.spans[0].line].target for match in seen}
    firsts = {line.target: n for n, line in reversed(list(enumerate(lines)))}
    numbers = (firsts[row] for row in hidden if row in firsts and not row.part)
    return seen + [Match(entry, (CellRange(n, 0, lines[n].strip.cell_length),)) for n in numbers]


def highlight(strip: Strip, place: Place, match: Match | None) -> Strip:
    for span in match.spans if match and match.entry == place.entry else ():
        if span.line == place.line:
            found = Segment.apply_style(strip.crop(span.start, span.stop), post_style=_FOUND)
            return Strip([*strip.crop(0, span.start), *found, *strip.crop(span.stop)])
    return strip
