"""Text and Rich renderables made into screen lines.

Colours are named as in a terminal (`red`, `cyan`), and `themes` maps them to the current theme, so
a drawn line outlives a change of theme. `black` is the shade behind code and the user's words.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from itertools import compress, count
from operator import is_not
from typing import Generic, NamedTuple, TypeVar

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from workbench.core.text import printable

T = TypeVar("T")
MUTED = "bright_black"
FAINT = "$foreground 60%"
"""MUTED, for Textual's own Content: titles and the header."""
SHADED = Style(bgcolor="black")
BLANK = Strip([], 0)

_console = Console(
    file=io.StringIO(),
    width=100,
    height=40,
    color_system="truecolor",
    legacy_windows=False,
    markup=False,
    emoji=False,
    highlight=False,
    tab_size=4,
)


class Target(NamedTuple):
    """What the cursor can rest on: a step, one `part` of it, or something that has no step."""

    step: str = ""
    part: str = ""
    key: str = ""


class Line(NamedTuple):
    """One screen line, and what it belongs to."""

    strip: Strip
    target: Target | None = None


def draw(renderable: RenderableType, width: int) -> list[Strip]:
    options = _console.options.update_width(max(width, 1))
    if isinstance(renderable, Text):
        options = options.update(no_wrap=renderable.no_wrap, overflow=renderable.overflow)
    lines = _console.render_lines(renderable, options, pad=False)
    return [Strip(line) for line in lines] or [BLANK]


def hang(strips: Iterable[Strip], first: str, style: str = "", rest: str = "") -> list[Strip]:
    """Put `first` before the first line, and `rest` or as many spaces before the others."""
    parsed = Style.parse(style or "none")
    lead, indent = Segment(first, parsed), Segment(rest or " " * len(first), parsed)
    return [Strip([indent if number else lead, *strip]) for number, strip in enumerate(strips)]


class Placed(Generic[T]):
    """Applies `place` to each line of a growing text once. It is told which line is the first."""

    def __init__(self, place: Callable[[Strip, bool], T]) -> None:
        self._place = place
        self._strips: list[Strip] = []
        self._placed: list[T] = []

    def lines(self, strips: list[Strip]) -> list[T]:
        changed = compress(count(), map(is_not, self._strips, strips))
        same = next(changed, min(len(self._strips), len(strips)))
        self._placed[same:] = (self._place(strips[n], n == 0) for n in range(same, len(strips)))
        self._strips = strips
        return self._placed.copy()


def folded(strip: Strip, width: int) -> list[Strip]:
    """Return a line in pieces of at most `width` cells."""
    if strip.cell_length <= width:
        return [strip]
    return list(strip.divide([*range(width, strip.cell_length, width), strip.cell_length]))


def shade(strip: Strip, width: int) -> Strip:
    return Strip(Segment.apply_style(Segment.adjust_line_length(list(strip), width), SHADED), width)


def foreign(text: object, style: str = "") -> Text:
    """Return text that a model, tool, user or file wrote, as nothing but text."""
    return Text(printable(str(text)), style)


def clipped(*parts: Text | str | tuple[str, str]) -> Text:
    """Return one line, which ends in an ellipsis where it does not fit."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def spread(left: RenderableType, right: Text | str) -> Table:
    """Return `left`, with `right` against the right edge."""
    row = Table.grid(expand=True, padding=(0, 0, 0, 1))
    row.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
    row.add_column(justify="right", no_wrap=True)
    row.add_row(left, Text(right, MUTED) if isinstance(right, str) else right)
    return row


def meter(fraction: float, width: int, colour: str) -> Text:
    """Return a bar whose filled part is thicker, so that it reads without colour too."""
    filled = round(max(0.0, min(fraction, 1.0)) * width) or int(fraction > 0.005)
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), MUTED))


class Excerpt:
    """The first lines of a text, indented."""

    def __init__(self, text: str, lines: int, style: str = MUTED, indent: str = "  ") -> None:
        self._text, self._lines, self._style, self._indent = text, lines, style, indent

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterable[Text]:
        width = max(options.max_width - len(self._indent), 4)
        enough = " ".join(printable(self._text)[: width * self._lines * 4].split())
        wrapped = Text(enough, self._style).wrap(console, width, overflow="fold")
        shown = list(wrapped)[: self._lines]
        if len(wrapped) > self._lines:
            shown[-1].rstrip()
            shown[-1].truncate(width - 1)
            shown[-1].append("…")
        for line in shown:
            yield Text.assemble((self._indent, MUTED), line, no_wrap=True)
