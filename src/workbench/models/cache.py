"""The folder of downloaded and converted models. Reading it needs no network and no import."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.core.errors import ConfigError, FileError
from workbench.storage.files import MEGABYTE, explained

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*)?", re.ASCII)
_LOCK_POLL_SECONDS = 0.25


def cache_folder() -> Path:
    """Return the folder of all model files: in `WORKBENCH_CACHE`, else in the user's cache."""
    if chosen := os.environ.get("WORKBENCH_CACHE"):
        return Path(chosen).expanduser() / "models"
    import platformdirs

    return platformdirs.user_cache_path("workbench", appauthor=False) / "models"


def cached_path(repo: str, filename: str = "") -> Path:
    """Return where a repository's file is kept. A file that exists there is whole."""
    if not _REPO.fullmatch(repo):
        raise ConfigError(
            f"{repo!r} is not a Hugging Face repository. "
            "Write it as OWNER/NAME or OWNER/NAME@REVISION."
        )
    if filename and (re.search(r"[\\:\0]", filename) or {"", ".", ".."} & {*filename.split("/")}):
        raise ConfigError(f"{filename!r} cannot be the name of a file in {repo}.")
    return cache_folder() / repo / filename


@contextmanager
def exclusive(path: Path, *, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Be the only thread of any process that makes `path`. A killed holder frees the lock."""
    import filelock

    lock = filelock.FileLock(path.with_name(f"{path.name}.lock"))
    with explained("write", path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
            except filelock.Timeout:
                while_waiting()
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, needed: int, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise FileError(
            f"{what} needs {size_text(needed)} more in {folder}, and {size_text(free)} is free. "
            "Make room, or set WORKBENCH_CACHE to a folder on another disk.",
            code="disk_full",
        )


def size_text(size: float) -> str:
    if size >= 1000 * MEGABYTE:
        return f"{size / 1000 / MEGABYTE:.1f} GB"
    return f"{size / MEGABYTE:.0f} MB" if size >= MEGABYTE else f"{size / 1000:.0f} kB"


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
