"""The `.env` files that a program may load. They are only read, to learn its server."""

from __future__ import annotations

import io
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dotenv import dotenv_values

from workbench.storage.files import decode_leniently

_NAME = re.compile(r"\.env([._-].+)?|.+\.env|\.flaskenv")
_NEVER_LOADED = re.compile(r"(^|[._-])(example|sample|template|dist|bak|old|swp)([._-]|$)|~$", re.I)
_LARGEST_BYTES = 1_000_000


@dataclass(frozen=True)
class EnvFile:
    """`values` has its names in upper case, since some loaders ignore their case."""

    path: Path
    values: Mapping[str, str] = field(hash=False, repr=False)
    is_likely: bool
    """It lies where loaders look by themselves, or the command names it."""

    def __str__(self) -> str:
        inside = self.path.is_relative_to(Path.cwd())
        return str(self.path.relative_to(Path.cwd()) if inside else self.path)


def find_env_files(command: Sequence[str], cwd: Path | None = None) -> list[EnvFile]:
    """Look in the working folder, the script's, their parents, and the folders right below."""
    cwd = Path(os.path.abspath(cwd or Path.cwd()))
    named = list(_paths_in(command, cwd))
    starts = [cwd]
    for path in named:
        starts += (p if os.path.isdir(p) else p.parent for p in (path, path.resolve()))
    folders = dict.fromkeys(folder for start in starts for folder in (start, *start.parents))
    likely = [path for folder in folders for path in _files_in(folder)]
    likely += (path for path in named if os.path.isfile(path) and "env" in path.name.split("."))
    below = (entry for start in {*starts, cwd / "src"} for entry in _entries(start))
    others = [path for folder in sorted(below) for path in _files_in(folder)]
    paths = dict.fromkeys([*likely, *others])
    return [EnvFile(path, _values(path), path in likely) for path in paths]


def _paths_in(command: Sequence[str], cwd: Path) -> Iterator[Path]:
    """Yield what the words name: a script, `--env-file=FILE`, `app.main:api`, `cd app && …`."""
    words = [*command, *(word for text in command for word in re.split(r"[\s=;&|'\"]+", text))]
    for word in dict.fromkeys(filter(None, words)):
        module = word.partition(":")[0].replace(".", "/")
        is_module = re.fullmatch(r"\w+(/\w+)*", module)
        for name in (word, module, f"{module}.py") if is_module else (word,):
            if os.path.exists(cwd / name):
                yield Path(os.path.abspath(cwd / name))


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _files_in(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        name = path.name
        if _NAME.fullmatch(name) and not _NEVER_LOADED.search(name) and os.path.isfile(path):
            yield path


def _values(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_BYTES)
    except OSError:
        return {}  # nor can the program read it
    text = decode_leniently(data)
    log = logging.getLogger("dotenv.main")  # it would complain of lines without naming their file
    was_disabled, log.disabled = log.disabled, True
    try:
        values = dotenv_values(stream=io.StringIO(text, newline=None))
    finally:
        log.disabled = was_disabled
    return {name.upper(): value.strip() for name, value in values.items() if value}
