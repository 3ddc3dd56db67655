"""Highlighted code that grows line by line."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip

from workbench.core.text import one_line, printable
from workbench.tui.widgets.strips import MUTED, SHADED, folded, shade

_COLOURS = {
    Token.Comment: f"italic {MUTED}",
    Token.Keyword: "magenta",
    Token.Keyword.Constant: "yellow",
    Token.Operator.Word: "magenta",
    Token.Name.Builtin: "cyan",
    Token.Name.Function: "blue",
    Token.Name.Class: "bold yellow",
    Token.Name.Decorator: "yellow",
    Token.Name.Tag: "blue",
    Token.Name.Attribute: "cyan",
    Token.String: "green",
    Token.Number: "yellow",
    Token.Generic.Inserted: "green",
    Token.Generic.Deleted: "red",
    Token.Generic.Heading: "bold",
    Token.Generic.Subheading: "cyan",
    Token.Generic.Prompt: MUTED,
}
_OPEN_LINES = 4  # the last lines are read again as more arrive, since those may change their sense
_MOST_OPEN_LINES = 120
_MOST_OPEN_CHARACTERS = 8_000
_LONGEST_HIGHLIGHTED_LINE = 2_000  # some lexers take quadratic time in a line's length

_Tokens = tuple[tuple[Any, str], ...]


class CodeBlock:
    """Highlights each line about once, however many times the block is drawn while it grows."""

    def __init__(self, language: str, width: int) -> None:
        self._lexer = _lexer(language.lower())
        self._width = width
        label = Segment(f"{one_line(language, 20)} ".rjust(width), Style.parse(MUTED))
        self._settled = [shade(Strip([label]), width)]
        self._open = ""

    def add(self, code: str) -> None:
        """Take more whole lines."""
        self._open += code
        is_long = len(self._open) > _MOST_OPEN_CHARACTERS
        if self._open.count("\n") < 2 * _OPEN_LINES and not is_long:
            return
        lines = list(_token_lines(self._lexer, self._open))
        # Lexing can start afresh only outside a string or comment.
        cut = next((n for n in range(len(lines) - _OPEN_LINES, 0, -1) if lines[n - 1][1]), 0)
        still_open = self._open.split("\n", cut)[-1]
        if len(lines) - cut >= _MOST_OPEN_LINES or len(still_open) > _MOST_OPEN_CHARACTERS:
            cut, still_open = len(lines), ""
        for tokens, _ in lines[:cut]:
            self._settled += _rows(tokens, self._width)
        self._open = still_open

    def lines(self, unfinished: str = "") -> list[Strip]:
        lines = _token_lines(self._lexer, self._open + unfinished)
        rows = [row for tokens, _ in lines for row in _rows(tokens, self._width)]
        return [*self._settled, *rows, shade(Strip([]), self._width)]


def highlighted(code: str, language: str) -> Iterator[list[tuple[str, Style]]]:
    """Yield each line of `code` as styled pieces."""
    for tokens, _ in _token_lines(_lexer(language), code):
        yield [(text, _style(kind)) for kind, text in tokens]


@lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False) if language else None
    except ClassNotFound:
        return None


def _token_lines(lexer: Lexer | None, code: str) -> Iterator[tuple[_Tokens, bool]]:
    """Yield each line's tokens, and whether the line ends outside any string or comment."""
    if not code:
        return
    code = printable(code).expandtabs(4).removesuffix("\n") + "\n"
    if lexer is None or max(map(len, code.split("\n"))) > _LONGEST_HIGHLIGHTED_LINE:
        tokens: Any = [(Token.Text, code)]
    else:
        tokens = lexer.get_tokens(code)
    line: list[tuple[Any, str]] = []
    for kind, text in tokens:
        *ended, rest = text.split("\n")
        for piece in ended:
            yield (*line, (kind, piece)), kind in Token.Text or kind in Token.Comment.Single
            line = []
        if rest:
            line.append((kind, rest))


@cache
def _style(kind: Any) -> Style:
    while kind is not None and kind not in _COLOURS:
        kind = kind.parent
    return Style.parse(_COLOURS.get(kind, "none"))


@lru_cache(maxsize=256)
def _rows(tokens: _Tokens, width: int) -> list[Strip]:
    line = Strip(Segment.simplify(Segment(text, _style(kind)) for kind, text in tokens if text))
    pieces = folded(line, max(width - 2, 2))
    return [shade(Strip([Segment(" ", SHADED), *piece]), width) for piece in pieces]
