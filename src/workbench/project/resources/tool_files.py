"""The tools in a project's tools/*.py."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from workbench.core.errors import UsageError
from workbench.project.resources import code
from workbench.tools.functions import is_tool, tools_held_by
from workbench.tools.tool import Tool

PYTHON_FILES = "*.[pP][yY]"


@dataclass(frozen=True)
class ToolFiles:
    """The tools that can be used, and why any others cannot."""

    tools: dict[str, Tool] = field(default_factory=dict)
    homes: dict[str, Path] = field(default_factory=dict)
    """The file that each tool is in."""
    broken: list[str] = field(default_factory=list)
    """A message for each file that did not load."""
    clashes: dict[str, str] = field(default_factory=dict)
    """A message for each name that several tools have. None of them is in `tools`."""

    @property
    def problems(self) -> list[str]:
        return [*self.broken, *self.clashes.values()]


def load_tool_files(root: Path) -> ToolFiles:
    loaded = ToolFiles()
    origins: dict[str, tuple[Path, object]] = {}
    for path in sorted((root / "tools").glob(PYTHON_FILES)):
        if path.name.startswith(("_", ".")):
            continue
        try:
            held = [
                (tool, member)
                for member in list(vars(code.load_file(root, path)).values())
                if is_tool(member)
                for tool in tools_held_by(SimpleNamespace(member=member))
            ]
        except UsageError as error:
            named = path.name in str(error)
            loaded.broken.append(str(error) if named else f"tools/{path.name}: {error}")
            continue
        for tool, member in held:
            loaded.tools.setdefault(tool.name, tool)
            if tool.name not in loaded.homes or _is_imported_from(path, origins[tool.name][1]):
                loaded.homes[tool.name] = path
            first_path, first = origins.setdefault(tool.name, (path, member))
            if first == member:
                continue
            if first_path == path:
                clash = f"tools/{path.name} has two tools"
            elif _is_imported_from(first_path, member) or _is_imported_from(path, first):
                continue
            else:
                clash = f"tools/{path.name} and tools/{first_path.name} both have a tool"
            loaded.clashes[tool.name] = f"{clash} named {tool.name!r}. Rename one."
    for name in loaded.clashes:
        del loaded.tools[name]
    return loaded


def _is_imported_from(path: Path, member: object) -> bool:
    """A file that a neighbour imports runs twice, which makes two copies of each of its tools."""
    modules = (sys.modules.get(name) for name in (path.stem, f"tools.{path.stem}"))
    return any(member is item for module in modules if module for item in vars(module).values())
