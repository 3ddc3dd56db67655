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
from workbench.storage.database import Connection
from workbench.storage.files import explained

if sys.platform != "win32":
    import fcntl

_held: dict[FileClaim, int] = {}


class FileClaim:
    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        _held[self] = descriptor

    def confirm(self, connection: Connection) -> None:
        """A living process never loses its lock."""

    def release(self) -> None:
        if (descriptor := _held.pop(self, None)) is None:
            return
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            self._path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)  # only now, or the next holder's file might be the one removed


def claim(path: Path) -> FileClaim | None:
    """Hold `path` until `release` or the end of the process. Return None if it is held."""
    with explained("write", path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        return _take(path)


if sys.platform == "win32":

    def _take(path: Path) -> FileClaim | None:
        try:
            path.unlink(missing_ok=True)  # Windows refuses this while the file is open
            return FileClaim(path, os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600))
        except (PermissionError, FileExistsError):
            return None

else:

    def _take(path: Path) -> FileClaim | None:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        taken = FileClaim(path, descriptor)
        is_ours = False
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed this file after we opened it.
                is_ours = os.path.samestat(os.fstat(descriptor), path.stat())
        finally:
            if not is_ours:
                os.close(_held.pop(taken))
        return taken if is_ours else None


def _drop_inherited() -> None:
    """A child that kept the files open would keep the claims alive after its parent's death."""
    while _held:
        os.close(_held.popitem()[1])


forks.reset_in_child(_drop_inherited)
