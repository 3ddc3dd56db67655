"""The standard streams of a command that runs the user's code, which may use them too.

The command's own are `sys.__stdin__`, `sys.__stdout__` and `sys.__stderr__`. Until `take_streams`
is called, nothing here changes anything.
"""

from __future__ import annotations

import faulthandler
import io
import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO, cast

from workbench.core import user_code
from workbench.core.errors import UsageError
from workbench.storage.stdin import can_ask_at_terminal, keep_input, standard_input
from workbench.terminal.descriptors import moved
from workbench.terminal.output import UserOutput

_output: UserOutput | None = None


def take_streams() -> UserOutput:
    """For the rest of the process, the user's code reads nothing and writes to its own step."""
    global _output
    # On Windows, Textual reads the keyboard through descriptor 0.
    has_descriptors = sys.platform != "win32"
    if has_descriptors:
        for number, name in enumerate(("stdin", "stdout", "stderr")):
            if getattr(sys, name) is None:  # it was closed, as by <&-
                os.dup2(os.open(os.devnull, os.O_RDWR), number)
                setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
        for name in ("stdin", "stdout", "stderr"):
            setattr(sys, name, stream := moved(getattr(sys, name)))
            setattr(sys, f"__{name}__", stream)
        faulthandler.enable(sys.stderr)  # a crash's own last words are lost with the process
    keep_input()
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(os.devnull)))
    _output = UserOutput(sys.stderr, has_descriptors=has_descriptors)
    user_code.collecting_output = _output.collecting
    sys.stderr = cast(TextIO, _Shared(_output, sys.stderr))
    if "PYTHONBREAKPOINT" not in os.environ:
        sys.breakpointhook = _enter_debugger
    return _output


def own(stream: TextIO) -> TextIO:
    """Return what is behind `stream`, for lines that are ours even when a tool caused them."""
    return stream.own if isinstance(stream, _Shared) else stream


def under_screen() -> AbstractContextManager[None]:
    """Keep the user's code off the terminal while a screen has it."""
    return _output.holding() if _output else nullcontext()


def hear_prints() -> None:
    """Call this once Textual runs. It drops prints, and puts the streams back at its end."""
    if _output:
        sys.stdout = sys.stderr = cast(TextIO, _Shared(_output, sys.stderr, is_all_theirs=True))


class _Shared:
    """A stream that both we and the user's code write to."""

    encoding, errors = "utf-8", "backslashreplace"

    def __init__(self, output: UserOutput, own: TextIO, *, is_all_theirs: bool = False) -> None:
        self._output, self.own, self._is_all_theirs = output, own, is_all_theirs

    @property
    def _is_theirs(self) -> bool:
        return self._is_all_theirs or self._output.is_in_call

    def write(self, text: str) -> int:
        if not self._is_theirs:
            return self.own.write(text)
        self._output.print(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return not self._is_theirs and self.own.isatty()

    def fileno(self) -> int:
        return 2 if self._is_theirs else self.own.fileno()

    @property
    def buffer(self) -> Any:
        return io.FileIO(2, "w", closefd=False) if self._is_theirs else self.own.buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)


def _enter_debugger() -> None:
    """`breakpoint()` is the one thing that does get the keyboard."""
    import pdb

    if not can_ask_at_terminal() or own(sys.stderr) is not sys.__stderr__:
        raise UsageError("breakpoint() needs a plain terminal. Use ask, or chat --plain.")
    pdb.Pdb(stdin=standard_input(), stdout=sys.__stderr__, nosigint=True).set_trace(
        sys._getframe(1)
    )
