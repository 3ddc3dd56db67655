"""The file and the line that a part of a request came from, as the project's files are today."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.invocation import Invocation
from workbench.core.messages import SystemMessage
from workbench.core.steps import ChatStep, Step
from workbench.project.project import Project
from workbench.project.prompt_files import find_prompt
from workbench.prompts.files import PromptFiles
from workbench.storage.files import read_text
from workbench.traces.file import Trace
from workbench.view.parts import Part

_SUFFIXES = (".py", ".js", ".ts", ".md", ".txt", ".yaml", ".yml", ".toml", ".j2", ".jinja")
_NOT_ENTERED = ("node_modules", "site-packages", "__pycache__", "suites", "tests")
_MOST_FILES, _LARGEST_FILE = 2000, 1_000_000
_TELLING_LENGTH = 12  # a shorter text may stand in any file by chance
_PLACEHOLDER = re.compile(r"\{\{.*?\}\}+|\{\w+\}")


@dataclass(frozen=True)
class FileLine:
    path: Path
    line: int

    def shown(self, root: Path) -> str:
        path = self.path.relative_to(root) if self.path.is_relative_to(root) else self.path
        return f"{path.as_posix()}:{self.line}"


def earlier_turns(project: Project, trace: Trace, turn: Step) -> list[Step]:
    """Return the turns before `turn`, from the store if the trace holds only that one."""
    roots, input = trace.tree.roots, Invocation(turn).input
    if len(roots) == 1 and (input.conversation or input.rerun_of):
        with suppress(WorkbenchError):
            id = input.conversation or project.traces.conversation_id(input.rerun_of or "")
            roots = project.traces.conversation(id).tree.roots
    ids = [root.id for root in roots]
    return next((roots[: ids.index(id)] for id in (turn.id, input.rerun_of) if id in ids), [])


def file_line(project: Project, call: ChatStep, part: Part) -> FileLine | None:
    """None unless the text stands at one place: a guess would send someone to the wrong line."""
    turn = Invocation(call.parent or call)
    text = part.text.partition("\n")[0].strip()
    if part.kind == "source":
        return _in_document(project.root, part, text)
    if part.kind == "tool":
        return _only(_text_files(project.root / "tools"), text.removeprefix(f"{part.name}: "))
    is_ours = turn.input.features is not None
    if part.kind != "system" and not (part.kind == "message" and not is_ours):
        return None
    if not turn.input.assistant or (files := _prompt_files(project, turn)) is None:
        return _only(_text_files(project.root), text, _sent_line(call, part)[0])
    line, before = _sent_line(call, part)
    for path in files:
        own = _lines(path)
        same = [n for n, known in enumerate(own, 1) if line and known.strip() == line]
        if before < len(same):
            return FileLine(path, same[before])
        if found := _only([path], text, line, shortest=1):
            return found
    return None


def _prompt_files(project: Project, turn: Invocation) -> list[Path] | None:
    """Return the files that gave an assistant its instructions, or None if its code did."""
    flags, table = turn.overrides, project.config.assistants.get(turn.input.assistant or "")
    if flags.system is not None:
        return []
    if table is None or table.service:
        return None
    files = [project.config_path] if project.config_path else []
    if name := flags.prompt or table.prompt:
        with suppress(WorkbenchError):
            path = PromptFiles.at(find_prompt(project, name)).template
            # A trace names the prompt, so it counts only inside the project.
            if path.resolve().is_relative_to(project.root.resolve()) or not flags.prompt:
                files.insert(0, path)
    return files


def _sent_line(call: ChatStep, part: Part) -> tuple[str, int]:
    """Return the whole line of the system message, and how many like it come before."""
    name, _, number = part.location.partition(":")
    texts = (m.text for m in call.request.messages if isinstance(m, SystemMessage))
    lines = [line.strip() for line in "\n".join(texts).split("\n")]
    if name != "system" or not number.isdigit():
        return "", 0
    return lines[int(number) - 1], lines[: int(number) - 1].count(lines[int(number) - 1])


def _in_document(root: Path, part: Part, text: str) -> FileLine | None:
    """The file may have changed since, and a table's passage repeats its header."""
    path, number = root / part.name, part.location.rpartition(":")[2]
    if not number.isdigit() or "\0" in part.name:
        return None
    if not path.resolve().is_relative_to(root.resolve()):
        return None
    found = [n for n, line in enumerate(_lines(path), 1) if text in line]
    return FileLine(path, min(found, key=lambda n: abs(n - int(number)))) if found else None


def _only(
    paths: Iterable[Path], text: str, line: str = "", shortest: int = _TELLING_LENGTH
) -> FileLine | None:
    found = (
        FileLine(path, number)
        for path in paths
        for number, known in enumerate(_lines(path), 1)
        if len(text) >= shortest and (text in known or _renders_as(known, line))
    )
    first = list(islice(found, 2))
    return first[0] if len(first) == 1 else None


def _renders_as(template: str, line: str) -> bool:
    fixed = _PLACEHOLDER.split(template.strip())
    if len(fixed) < 2 or len("".join(fixed)) < _TELLING_LENGTH:
        return False
    at = 0
    for text in fixed:
        if (at := line.find(text, at)) < 0:
            return False
        at += len(text)
    return line.startswith(fixed[0]) and line.endswith(fixed[-1])


def _text_files(root: Path) -> Iterator[Path]:
    def walk() -> Iterator[Path]:
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NOT_ENTERED)
            yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")

    return (path for path in islice(walk(), _MOST_FILES) if path.suffix in _SUFFIXES)


def _lines(path: Path) -> list[str]:
    try:
        is_readable = path.is_file() and path.stat().st_size <= _LARGEST_FILE
        return read_text(path).split("\n") if is_readable else []
    except (OSError, WorkbenchError):
        return []
