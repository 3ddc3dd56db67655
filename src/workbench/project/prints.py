"""Keeping what the project's own code prints out of a command's output."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, redirect_stdout
from typing import TextIO, cast

from workbench.core.text import printable


def diverted_prints() -> AbstractContextManager[object]:
    """Send what the project's own code prints to standard error, printable."""
    return redirect_stdout(cast(TextIO, _PrintableStream(sys.stderr)))


class _PrintableStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)
