"""Which files an index covers, and a hash of what each holds now."""

from __future__ import annotations

import hashlib
import os
import stat
import time
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from workbench.core.errors import ConfigError, FileError
from workbench.core.jsondata import digest
from workbench.rag.documents.readers import BINARY_KINDS, has_no_text, kind_of, size_limit
from workbench.storage.files import MEGABYTE, decode_leniently, read_bytes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NEVER_ENTERED = frozenset({"node_modules", "__pycache__"})
_EXCLUDED = "It is excluded."
_IGNORED = "A .gitignore file lists it."
_READ_ELSEWHERE = "It links to a folder that is read under its own name."
_COARSEST_CLOCK_NS = 2_000_000_000  # a file this new could change again and keep its times


class ListedFile(NamedTuple):
    path: str
    content_hash: str


class _IgnoreRules(NamedTuple):
    """Patterns that apply below `folder`, which ends in a separator."""

    folder: str
    patterns: GitIgnoreSpec


@dataclass(frozen=True)
class FileListing:
    """The files at one moment, by the names that sources carry. `skipped` gives reasons."""

    files: dict[str, ListedFile]
    skipped: dict[str, str]

    @cached_property
    def fingerprint(self) -> str:
        return digest({name: file.content_hash for name, file in self.files.items()})


class Folders:
    """Files and folders, less what is hidden, ignored by git or excluded."""

    def __init__(self, paths: Sequence[Path], root: Path, exclude: Sequence[str] = ()) -> None:
        self._root = root
        self._exclude = tuple(exclude)
        self._hashes: dict[str, tuple[tuple[int, ...], str]] = {}
        self.tops: dict[str, Path] = {}
        """Each given path, by the name that its sources start with."""
        for given in paths:
            path = Path(os.path.abspath(root / given.expanduser()))
            name = _top_name(given, root)
            self.tops[name if self.tops.get(name, path) == path else path.as_posix()] = path

    def name_of(self, given: Path) -> str:
        """Return the name of one of the paths that were given."""
        path = Path(os.path.abspath(self._root / given.expanduser()))
        return next(name for name, top in self.tops.items() if top == path)

    def locate(self, name: str) -> Path | None:
        """Return the file that the source `name` stands for, if it lies in one of the folders."""
        for top, path in self.tops.items():
            if name == top:
                return path
            if top == "." or name.startswith(f"{top}/"):
                below = Path(name.removeprefix(f"{top}/"))
                is_hidden = any(part.startswith(".") or "\0" in part for part in below.parts)
                if not is_hidden and self._holds(str(path / below)):
                    return path / below
        return None

    def scan(self) -> FileListing:
        listing = FileListing({}, {})
        for top, path in self.tops.items():
            if path.is_dir():
                prefix = "" if top == "." else f"{top}/"
                found = self._walk(path, prefix, listing.skipped)
            elif path.exists():
                found = iter([(top, str(path))])
            else:
                raise FileError(f"The documents {path} do not exist.", code="no_documents")
            for name, file in found:
                try:
                    listing.files[name] = ListedFile(file, self._hash(name, file))
                except FileError as error:
                    listing.skipped[name] = str(error)
                except OSError as error:
                    listing.skipped[name] = f"It cannot be read: {error.strerror}."
        return listing

    def _walk(self, top: Path, prefix: str, skipped: dict[str, str]) -> Iterator[tuple[str, str]]:
        if broken := [line for line in self._exclude if not _is_valid(line)]:
            raise ConfigError(f"exclude has {broken[0]!r}, which is not a .gitignore pattern.")
        excluded = _patterns(self._exclude) if self._exclude else None
        waiting = [(str(top), prefix, _inherited_rules(top, self._root))]
        while waiting:
            folder, prefix, rules = waiting.pop()
            try:
                with os.scandir(folder) as found:
                    entries = sorted(found, key=lambda entry: entry.name)
            except OSError as error:
                skipped[prefix or "./"] = f"It cannot be read: {error.strerror}."
                continue
            rules = rules + _own_rules(folder)
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name in _NEVER_ENTERED:
                    continue
                is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                ending = "/" if is_folder else ""
                name = prefix + _portable(entry.name) + ending
                if excluded and excluded.match_file(name):
                    skipped[name] = _EXCLUDED
                elif _ignored(entry.path + ending, rules):
                    skipped[name] = _IGNORED
                elif entry.is_symlink() and not self._holds(entry.path):
                    skipped[name] = "It links outside the documents. List its target to read it."
                elif entry.is_symlink() and is_folder:
                    skipped[name] = _READ_ELSEWHERE
                elif is_folder:
                    waiting.append((entry.path, name, rules))
                else:
                    yield name, entry.path

    def _holds(self, link: str) -> bool:
        target = Path(os.path.realpath(link))
        return any(target.is_relative_to(os.path.realpath(top)) for top in self.tops.values())

    def _hash(self, name: str, path: str) -> str:
        status = os.stat(path)
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        if (known := self._hashes.get(path)) and known[0] == stamp:
            return known[1]
        kind = kind_of(name)
        if not stat.S_ISREG(status.st_mode):
            raise FileError("It is not a regular file.")
        if status.st_size > (limit := size_limit(kind)):
            raise FileError(f"It is larger than the limit of {limit // MEGABYTE} MB.")
        settled = time.time_ns() - status.st_ctime_ns > _COARSEST_CLOCK_NS
        hashed = content_hash(name, read_bytes(Path(path), limit=limit))
        if settled:
            self._hashes[path] = stamp, hashed
        return hashed


def is_missed(name: str, reason: str) -> bool:
    """Whether a skipped file may have text that its owner expects a search to find."""
    return reason not in (_EXCLUDED, _IGNORED, _READ_ELSEWHERE) and not has_no_text(name, reason)


def _top_name(given: Path, root: Path) -> str:
    """Name a path so that the name is the same on every machine."""
    path = Path(os.path.abspath(root / given.expanduser()))
    if path.is_relative_to(root) or not given.expanduser().is_absolute():
        return _portable(Path(os.path.relpath(path, root)).as_posix())
    return _portable(path.name)


def content_hash(name: str, data: bytes) -> str:
    if b"\r" in data and kind_of(name) not in BINARY_KINDS:
        data = data.replace(b"\r\n", b"\n")  # git may change line endings on checkout
    return hashlib.sha256(data).hexdigest()[:24]


def _portable(name: str) -> str:
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _ignored(path: str, rules: list[_IgnoreRules]) -> bool:
    for folder, patterns in reversed(rules):  # the nearest file decides
        verdict = patterns.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False


def _own_rules(folder: str) -> list[_IgnoreRules]:
    path = os.path.join(folder, ".gitignore")
    data = read_bytes(Path(path)) if os.path.isfile(path) else b""
    lines = tuple(decode_leniently(data).splitlines())
    return [_IgnoreRules(os.path.join(folder, ""), _patterns(lines))] if lines else []


def _inherited_rules(top: Path, root: Path) -> list[_IgnoreRules]:
    """Return the rules from the top of the repository down to the folder above `top`."""
    above = [top, *top.parents]
    repository = next((folder for folder in above if (folder / ".git").exists()), root)
    if repository not in above:
        return []
    folders = reversed(above[1 : above.index(repository) + 1])
    rules = [rule for folder in folders for rule in _own_rules(str(folder))]
    # Whoever names an ignored folder, such as built documentation, wants it read.
    return [] if _ignored(f"{top}/", rules) else rules


@lru_cache(maxsize=256)
def _patterns(lines: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(filter(_is_valid, lines))  # git passes over a broken one too


def _is_valid(line: str) -> bool:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
