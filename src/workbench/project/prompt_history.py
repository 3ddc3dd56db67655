"""A project's prompts as versions: numbering a run, saying what changed, and going back."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from workbench.core import gate
from workbench.core.errors import FileError, UsageError
from workbench.core.payloads import PromptVersion
from workbench.core.text import one_line
from workbench.project.project import Project
from workbench.project.prompt_files import (
    named_version,
    prompt_name,
    split_version,
    version_texts,
    versions_name,
)
from workbench.project.state.prompt_versions import StoredVersion, digest_of
from workbench.prompts.files import PromptFiles, texts_with_partials
from workbench.storage.files import read_text, rewrite_text

_log = logging.getLogger("workbench")
_QUOTED = 40
_MOST_WORDS = 2000  # matching them takes quadratic time


def version_of(project: Project, path: Path, texts: Mapping[Path, str]) -> PromptVersion:
    """Return which version these texts of the prompt at `path` are. New ones have no number."""
    name, digest = prompt_name(project, path), digest_of(_beside(path, texts))
    stored = project.prompt_versions.with_digest(name, digest)
    return PromptVersion(name, digest, stored.number if stored else None)


def count_run(project: Project, path: Path, texts: Mapping[Path, str]) -> PromptVersion:
    """Return the version that is about to run. As with a trace, storing it never fails the run."""
    own = _beside(path, texts)
    version = PromptVersion(prompt_name(project, path), digest_of(own))
    try:
        if gate.is_offline() or not project.keeps_traces:
            return version_of(project, path, texts)
        number = project.prompt_versions.keep(version.name, _place(project, path), own, ran=True)
    except FileError as error:
        _log.warning("The version of the prompt %s is not stored. %s", version.name, error)
        return version
    return PromptVersion(version.name, version.digest, number)


def local_label(project: Project, version: PromptVersion | None) -> str | None:
    """Return what this state folder calls a trace's version, if it has that text."""
    try:
        found = version and project.prompt_versions.with_digest(version.name, version.digest)
    except FileError:
        return None
    return found.label if found else None


def saved_texts(path: Path) -> dict[Path, str]:
    """Return the prompt's files as they are now, whether or not they parse."""
    files = PromptFiles.at(path)
    return texts_with_partials(files, files.read())


def is_saved(project: Project, version: StoredVersion) -> bool:
    """Say whether the prompt's files hold this version now."""
    path = project.root / version.path
    return path.exists() and _beside(path, saved_texts(path)) == version.texts


def lasting_name(project: Project, name: str | None) -> str | None:
    """Return the name to write in a suite. A version has one only while its file holds it."""
    version = named_version(project, name) if name else None
    if name is None or version is None:
        return name
    if not is_saved(project, version):
        raise UsageError(
            f"The turn ran with {version.label}, whose number holds only in this state folder. "
            f"Put that text in its file first: workbench prompts restore {version.label}",
            code="no_case",
        )
    return split_version(project, name)[0]


@dataclass(frozen=True)
class LogEntry:
    version: StoredVersion
    change: str
    """Since the version before it."""
    is_saved: bool


def version_log(project: Project, name: str) -> list[LogEntry]:
    versions = project.prompt_versions.log(versions_name(project, name))
    return [
        LogEntry(
            version,
            what_changed(before.texts, version.texts) if before else "the first version",
            is_saved(project, version),
        )
        for before, version in zip([None, *versions], versions, strict=False)
    ]


@dataclass(frozen=True)
class Restored:
    written: list[Path]
    kept: PromptVersion | None
    """What the files held before."""


def restore(project: Project, version: StoredVersion) -> Restored:
    """Write a version's files, once what they hold now is a version too."""
    path, kept = project.root / version.path, None
    wanted = version_texts(project, version)
    if next(iter(wanted)).exists():
        kept = _keep(project, version, saved_texts(path))
    # A partial that today's text does not include would otherwise be lost.
    present = {file: _text_at(file) for file in wanted}
    others = {file: text for file, text in present.items() if text not in (None, wanted[file])}
    held = saved_texts(path) if kept else {}
    if unheld := {file: text for file, text in others.items() if file not in held and text}:
        _keep(project, version, wanted | unheld)
    written = [file for file, text in wanted.items() if text != (present[file] or "")]
    for file in written:
        rewrite_text(file, wanted[file])
    return Restored(written, kept)


def _keep(project: Project, like: StoredVersion, texts: Mapping[Path, str]) -> PromptVersion:
    own = _beside(project.root / like.path, texts)
    number = project.prompt_versions.keep(like.name, like.path, own, ran=False)
    return PromptVersion(like.name, digest_of(own), number)


def _text_at(file: Path) -> str | None:
    return read_text(file) if file.exists() else None


def change_label(project: Project, old: PromptVersion | None, new: PromptVersion | None) -> str:
    """Name `new` and what changed since `old`. It is empty if they are the same, or unknown."""
    if old is None or new is None or (old.name, old.digest) == (new.name, new.digest):
        return ""
    try:
        before, after = (project.prompt_versions.with_digest(v.name, v.digest) for v in (old, new))
    except FileError:
        return new.label
    if before and after and old.name == new.name:
        return f"{new.label}: {what_changed(before.texts, after.texts)}"
    return new.label


def what_changed(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    """Quote the first change in a few words, and count the others."""
    changes = [
        change
        for file in {**before, **after}
        for change in _changed_lines(before.get(file, ""), after.get(file, ""))
    ]
    if not changes:
        return "white space only"
    more = f" and {len(changes) - 1} more" if len(changes) > 1 else ""
    return _in_words(*changes[0]) + more


def _changed_lines(before: str, after: str) -> Iterator[tuple[list[str], list[str]]]:
    old, new = before.splitlines(), after.splitlines()
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        removed, added = " ".join(old[a:b]).split(), " ".join(new[c:d]).split()
        if tag != "equal" and removed != added:
            yield removed, added


def _in_words(old: list[str], new: list[str]) -> str:
    if len(old) + len(new) <= _MOST_WORDS:
        edits = [
            e for e in difflib.SequenceMatcher(None, old, new).get_opcodes() if e[0] != "equal"
        ]
        old, new = old[edits[0][1] : edits[-1][2]], new[edits[0][3] : edits[-1][4]]
    width = _QUOTED // 2 if old and new else _QUOTED
    removed, added = (f"“{one_line(' '.join(words), width)}”" for words in (old, new))
    return (
        f"{removed} → {added}" if old and new else f"added {added}" if new else f"removed {removed}"
    )


def _beside(path: Path, texts: Mapping[Path, str]) -> dict[str, str]:
    return {file.relative_to(path.parent).as_posix(): text for file, text in texts.items()}


def _place(project: Project, path: Path) -> str:
    """Inside a project it is relative, so that the project's folder may be moved."""
    path, root = path.absolute(), project.root
    is_inside = project.config_path and path.is_relative_to(root)
    return (path.relative_to(root) if is_inside else path).as_posix()
