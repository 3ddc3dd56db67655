"""A printer for styled lines, which loads Rich only for a terminal."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, TextIO

from workbench.core.text import printable, verbatim
from workbench.terminal.streams import own
from workbench.view.lines import Line, plain_text

if TYPE_CHECKING:
    from rich.console import Console


class Printer:
    """Writes lines to one stream."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = own(stream)
        self.is_terminal = self.stream.isatty()

    @cached_property
    def console(self) -> Console:
        from rich.console import Console

        return Console(file=self.stream, markup=False, emoji=False, highlight=False)

    def fits(self, line: Line) -> bool:
        """Say whether it would stay on one row. In a pipe, any line does."""
        return not self.is_terminal or len(plain_text(line)) <= self.console.width

    def print(self, *lines: Line) -> None:
        for line in lines:
            if self.is_terminal:
                from rich.text import Text

                pieces = [(printable(text), style) for text, style in line]
                self.console.print(Text.assemble(*pieces), soft_wrap=True)
            else:
                print(plain_text(line), file=self.stream, flush=True)

    def say(self, text: str, style: str = "") -> None:
        self.print([(text, style)])

    def quote(self, text: str) -> None:
        """Write a command's product, which another program must get exactly."""
        if self.is_terminal:
            self.say(text)
        else:
            print(verbatim(text), file=self.stream, flush=True)
