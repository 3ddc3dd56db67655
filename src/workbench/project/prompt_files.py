"""Finding a project's prompt by its name, and reading it: as saved, unsaved, or as it once was."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from workbench.core.errors import ConfigError, FileError, suggest
from workbench.core.overrides import Overrides
from workbench.core.text import one_line
from workbench.project.project import Project
from workbench.project.state.prompt_versions import StoredVersion
from workbench.prompts.files import PromptFiles, find_prompts, load_prompt
from workbench.prompts.prompt import Prompt

_VERSIONED = re.compile(r"(.+)@([0-9]{1,30})")


def find_prompt(project: Project, name: str) -> Path:
    """Return the prompt at this path, or the one in prompts/ whose name is or ends in this.

    For `NAME@2` that is where the prompt is kept, whose text may be another by now.
    """
    if version := named_version(project, name):
        return project.root / version.path
    return _find_file(project, name)


def _find_file(project: Project, name: str) -> Path:
    known = find_prompts(project.prompts_folder)
    if name in known:
        return known[name]
    for path in (Path(name), project.prompts_folder / name, project.root / name):
        if name and _exists(path) and (path.is_file() or "/" in name or _is_prompt_folder(path)):
            return path
    if found := _meant(name, known):
        return known[found]
    raise FileError(
        f"There is no prompt {name!r} in {project.prompts_folder}, and no such path. "
        f"{suggest(name, known)}",
        code="no_prompt",
    )


def _meant(name: str, known: Collection[str]) -> str | None:
    wanted = _folded(name).replace("/", ".")
    found = [key for key in known if _folded(key) == wanted] or [
        key for key in known if _folded(key).endswith(f".{wanted}")
    ]
    if len(found) > 1:
        raise FileError(f"{name!r} may mean {' or '.join(found)}.", code="no_prompt")
    return found[0] if found else None


def prompt_name(project: Project, path: Path) -> str:
    """Return the name that a prompt's versions have: its own in prompts/, or else its path."""

    def look_up() -> str:
        known = find_prompts(project.prompts_folder) if project.config_path else {}
        if names := [name for name, own in known.items() if own.resolve() == real]:
            return names[0]
        root = project.root.resolve()
        is_inside = project.config_path and real.is_relative_to(root)
        return (real.relative_to(root) if is_inside else real).as_posix()

    real = path.resolve()
    return project.cached(("prompt name", real), look_up)


def versions_name(project: Project, name: str) -> str:
    """Return the name under which the versions of `name` are kept. Its file may be gone."""
    try:
        return prompt_name(project, PromptFiles.at(_find_file(project, name)).path)
    except FileError:
        if found := _meant(name, project.prompt_versions.names()):
            return found
        raise


def split_version(project: Project, name: str) -> tuple[str, int | None]:
    """Split `NAME@2`, unless a prompt's file is called just that."""
    found = _VERSIONED.fullmatch(name)
    if found is None or _meant(name, find_prompts(project.prompts_folder)) or _exists(Path(name)):
        return name, None
    return found[1], int(found[2])


def named_version(project: Project, name: str) -> StoredVersion | None:
    """Return the version that `NAME@2` means, or None for a name without a number."""
    plain, number = split_version(project, name)
    if number is None:
        return None
    own = versions_name(project, plain)
    if version := project.prompt_versions.numbered(own, number):
        return version
    last = len(project.prompt_versions.log(own))
    has = f"Its latest is {own}@{last}." if last else "It gets its first when it is run."
    raise FileError(f"The prompt {own} has no version {number}. {has}", code="no_prompt")


def refuse_version(project: Project, name: str | None, where: str) -> None:
    """A file that others check out must not depend on the numbers of one state folder."""
    if name and (split := split_version(project, name))[1] is not None:
        raise ConfigError(
            f"{where} names the version {one_line(name)}, whose number holds only in this state "
            f"folder. Name the prompt {one_line(split[0])}, and put that text in its file with "
            f"`workbench prompts restore {one_line(name)}`."
        )


def version_texts(project: Project, version: StoredVersion) -> dict[Path, str]:
    folder = (project.root / version.path).parent
    return {folder / file: text for file, text in version.texts.items()}


def prompt_files(project: Project, name: str) -> tuple[PromptFiles, dict[Path, str]]:
    """Return a prompt's files with their saved texts, or with those of the version named."""
    if (version := named_version(project, name)) is None:
        files = PromptFiles.at(_find_file(project, name))
        return files, files.read()
    path, texts = project.root / version.path, version_texts(project, version)
    own = [file for file in texts if path in (file, file.parent)]
    return PromptFiles(path, own[0], own[-1]), texts


def _folded(name: str) -> str:
    """macOS may store the accents of a file's name as separate characters."""
    return unicodedata.normalize("NFC", name).casefold()


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long for a file's name
        return False


def _is_prompt_folder(path: Path) -> bool:
    return any(child.name.lower() == "skprompt.txt" for child in path.glob("*.[tT][xX][tT]"))


def read_prompt(project: Project, name: str, overrides: Overrides) -> Prompt:
    drafts = overrides.drafts
    names = draft_names(project, name) if drafts else {}
    unsaved = {file: drafts[key] for file, key in names.items() if key in drafts}
    if unsaved or split_version(project, name)[1] is not None:
        files, texts = prompt_files(project, name)
        return files.parse(texts | unsaved)
    path = _find_file(project, name)
    watched = project.config_path is not None and path.is_relative_to(project.prompts_folder)
    return project.cached(path, lambda: load_prompt(path)) if watched else load_prompt(path)


def draft_names(project: Project, name: str) -> dict[Path, str]:
    """Return the key in `Overrides.drafts` for each of a prompt's files."""
    files, root = prompt_files(project, name)[0], project.root.resolve()
    paths = {file: file.resolve() for file in (files.template, files.config)}
    return {
        file: (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        for file, path in paths.items()
    }
