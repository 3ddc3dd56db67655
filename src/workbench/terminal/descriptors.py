"""Moving the standard streams off descriptors 0, 1 and 2, which child processes and C code use."""

from __future__ import annotations

import codecs
import errno
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from workbench.core import forks

_CATCH_UP_SECONDS = 2
_MARK_LENGTH = 16


def moved(stream: TextIO) -> io.TextIOWrapper:
    """Return a stream like this one, on a descriptor that no child process inherits."""
    assert isinstance(stream, io.TextIOWrapper)
    descriptor = os.dup(stream.fileno())
    if not stream.writable():
        reader = io.BufferedReader(io.FileIO(descriptor, closefd=False))
        return io.TextIOWrapper(reader, stream.encoding, stream.errors)
    stream.flush()
    file = (_Screen if stream.isatty() else io.FileIO)(descriptor, "w", closefd=False)
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(io.BufferedWriter(file), stream.encoding, stream.errors, "\n", by_line)


class _Screen(io.FileIO):
    """Writing to a terminal that has gone must not keep a command from saving its work."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ENXIO):
                raise
            return len(data)


class DescriptorCapture:
    """From now on descriptor 0 is empty, and `hear` gets what is written to 1 and 2."""

    def __init__(self, hear: Callable[[str], None]) -> None:
        self._hear = hear
        self._prefix = os.urandom(_MARK_LENGTH // 2)
        self._marks: dict[bytes, threading.Event] = {}
        self.is_heard = True
        """False in a forked child, whose output the parent hears."""
        forks.reset_in_child(self._leave_to_parent)
        (relay_in, self._written), (read, relay_out) = os.pipe(), os.pipe()
        nothing = os.open(os.devnull, os.O_RDWR)
        if sys.platform != "win32":
            places = enumerate((relay_in, relay_out, nothing))
            os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "relay.py")],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in places],
                setpgroup=0,  # out of the reach of Ctrl+C
            )
        for number, descriptor in enumerate((nothing, self._written, self._written)):
            os.dup2(descriptor, number)
        for descriptor in (nothing, relay_in, relay_out):
            os.close(descriptor)
        threading.Thread(target=self._read, args=(read,), name="output", daemon=True).start()

    def _leave_to_parent(self) -> None:
        self.is_heard = False

    def write(self, text: str) -> None:
        data = memoryview(text.encode(errors="backslashreplace"))
        while data:
            data = data[os.write(self._written, data) :]

    def catch_up(self) -> None:
        """Return once all that has been written so far is heard, C's buffers included."""
        import ctypes

        ctypes.CDLL(None).fflush(None)
        mark = self._prefix + os.urandom(_MARK_LENGTH // 2)
        self._marks[mark] = arrived = threading.Event()
        with suppress(OSError):
            os.write(self._written, b"\0" + mark)
            arrived.wait(_CATCH_UP_SECONDS)

    def _read(self, descriptor: int) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        start, data = b"\0" + self._prefix, b""
        while piece := os.read(descriptor, 65_536):
            data += piece
            while (at := data.find(start)) >= 0 and len(data) > at + _MARK_LENGTH:
                end = at + 1 + _MARK_LENGTH
                self._hear(decode(data[:at]))
                self._marks.pop(data[at + 1 : end]).set()
                data = data[end:]
            if at < 0:  # the end may be the beginning of a mark
                at = data.find(b"\0", -len(start))
            text, data = (data, b"") if at < 0 else (data[:at], data[at:])
            self._hear(decode(text))
