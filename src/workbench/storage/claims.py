"""Files that tell other processes that some work is still going on.

The system drops a file's lock when its process dies. A process id would not do: it is used again,
means nothing in another container, and still answers while the dead process awaits its parent.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from workbench.core import forks
from workbench.storage.files import explained

if sys.platform != "win32":
    import fcntl

_IN_USE = PermissionError if sys.platform == "win32" else BlockingIOError
_held: dict[Path, int] = {}


def claim(path: Path) -> None:
    """Hold `path`, a name that nobody else uses, until `release` or the end of the process."""
    with explained("write", path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        _held[path] = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        if sys.platform != "win32":
            fcntl.flock(_held[path], fcntl.LOCK_EX)


def release(path: Path) -> None:
    """Give up a claim, if this process has it."""
    if (descriptor := _held.pop(path, None)) is not None:
        os.close(descriptor)
        with suppress(OSError):
            path.unlink()


def is_claimed(path: Path) -> bool:
    """Say whether a living process holds `path`. The file of a dead one is removed."""
    with explained("read", path):
        try:
            if sys.platform != "win32":
                with open(path, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()  # Windows refuses this while the file is open
        except FileNotFoundError:
            pass
        except _IN_USE:
            return True
    return False


def _drop_inherited() -> None:
    """A child that kept the files open would keep the claims alive after its parent's death."""
    while _held:
        os.close(_held.popitem()[1])


forks.reset_in_child(_drop_inherited)
