"""A program that copies its input to its output, and holds what its reader has not taken yet.

C code may write more than a pipe holds without letting a Python thread run, so a pipe that only a
thread of the same process reads would stop that process for good.
"""

import os
import select
import sys

assert sys.platform != "win32"

_PIECE = 65_536
_MOST_HELD = 32_000_000


def _relay() -> None:
    held = bytearray()
    os.set_blocking(1, False)
    while True:
        readable, writable, _ = select.select([0] * (len(held) < _MOST_HELD), [1] * bool(held), [])
        if readable:
            if not (piece := os.read(0, _PIECE)):
                return
            held += piece
        if writable:
            try:
                del held[: os.write(1, held[:_PIECE])]
            except BrokenPipeError:  # the command has ended, and what its tools started goes on
                held.clear()


if __name__ == "__main__":
    _relay()
