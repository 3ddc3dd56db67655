"""Finding a project's prompt by its name, and reading it with any unsaved text."""

from __future__ import annotations

import unicodedata
from pathlib import Path

from workbench.core.errors import FileError, suggest
from workbench.core.overrides import Overrides
from workbench.project.project import Project
from workbench.prompts.files import PromptFiles, find_prompts, load_prompt
from workbench.prompts.prompt import Prompt


def find_prompt(project: Project, name: str) -> Path:
    """Return the prompt at this path, or the one in prompts/ whose name is or ends in this."""
    known = find_prompts(project.prompts_folder)
    if name in known:
        return known[name]
    for path in (Path(name), project.prompts_folder / name, project.root / name):
        if name and _exists(path) and (path.is_file() or "/" in name or _is_prompt_folder(path)):
            return path
    wanted = _folded(name).replace("/", ".")
    found = [key for key in known if _folded(key) == wanted] or [
        key for key in known if _folded(key).endswith(f".{wanted}")
    ]
    if len(found) == 1:
        return known[found[0]]
    if found:
        raise FileError(f"{name!r} may mean {' or '.join(found)}.", code="no_prompt")
    raise FileError(
        f"There is no prompt {name!r} in {project.prompts_folder}, and no such path. "
        f"{suggest(name, known)}",
        code="no_prompt",
    )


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
    path, drafts = find_prompt(project, name), overrides.drafts
    names = draft_names(project, name) if drafts else {}
    if unsaved := {file: drafts[key] for file, key in names.items() if key in drafts}:
        files = PromptFiles.at(path)
        return files.parse(files.read() | unsaved)
    watched = project.config_path is not None and path.is_relative_to(project.prompts_folder)
    return project.cached(path, lambda: load_prompt(path)) if watched else load_prompt(path)


def draft_names(project: Project, name: str) -> dict[Path, str]:
    """Return the key in `Overrides.drafts` for each of a prompt's files."""
    files, root = PromptFiles.at(find_prompt(project, name)), project.root.resolve()
    paths = {file: file.resolve() for file in (files.template, files.config)}
    return {
        file: (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        for file, path in paths.items()
    }
