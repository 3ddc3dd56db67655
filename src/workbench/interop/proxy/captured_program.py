"""A program that runs under the debugger, which has the terminal and shows the program's output."""

from __future__ import annotations

import asyncio
import codecs
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from io import BufferedReader
from typing import TypeAlias, cast

from workbench.core.secrets import StreamRedactor
from workbench.interop.proxy.program import shell_status, start_program

OnOutput: TypeAlias = Callable[[str, bool], None]
"""Gets a piece of text, and whether it is from standard error. It is called on any thread."""

_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.03
_LAST_OUTPUT_SECONDS = 0.3


class CapturedProgram:
    """It has a session of its own, so that it can be stopped with all that it has started."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], on_output: OnOutput
    ) -> None:
        self.was_stopped = False
        self._child = child = start_program(
            command,
            env={"PYTHONUNBUFFERED": "1", **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._readers = [
            threading.Thread(
                target=_read, args=(pipe, pipe is child.stderr, on_output), daemon=True
            )
            for pipe in (child.stdout, child.stderr)
        ]
        for reader in self._readers:
            reader.start()

    async def wait(self) -> int:
        """Return its `shell_status`."""
        while (status := self._child.poll()) is None:
            await asyncio.sleep(_POLL_SECONDS)
        # A process that it has left running may keep the pipes open.
        await _until(lambda: not any(r.is_alive() for r in self._readers), _LAST_OUTPUT_SECONDS)
        return shell_status(status)

    async def stop(self) -> None:
        """Interrupt it as Ctrl+C would, so that it cleans up, and insist if it does not end."""
        self.was_stopped |= self._child.poll() is None
        if sys.platform == "win32":
            if self.was_stopped:
                ending = ["taskkill", "/T", "/F", "/PID", str(self._child.pid)]
                subprocess.run(ending, capture_output=True, check=False)
            return
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            if not self._signal(number) or await _until(
                lambda: not self._signal(0), _GRACE_SECONDS
            ):
                return

    def _signal(self, number: int) -> bool:
        """Return whether any process of its group is left."""
        if sys.platform == "win32":
            return False
        # Once all have ended, the id may be another's. What it left running holds the pipes.
        if self._child.poll() is None or any(reader.is_alive() for reader in self._readers):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)
                return True
        return False


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    for _ in range(round(seconds / _POLL_SECONDS)):
        if condition():
            return True
        await asyncio.sleep(_POLL_SECONDS)
    return condition()


def _read(pipe: object, is_error: bool, on_output: OnOutput) -> None:
    decoder, redactor = codecs.getincrementaldecoder("utf-8")("replace"), StreamRedactor()
    with cast(BufferedReader, pipe) as source:
        while data := source.read1():
            on_output(redactor.feed(decoder.decode(data)), is_error)
    on_output(redactor.feed(decoder.decode(b"", final=True)) + redactor.flush(), is_error)
