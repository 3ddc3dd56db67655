"""The fingerprint of a function's code, by which a rerun tells that a recorded result is outdated.

It is taken from the source, and not from values or bytecode, which differ between machines and
versions of Python. It covers the project's own functions, classes and constants that the function
uses, in any module. Installed packages count by name only.
"""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
import sysconfig
import tokenize
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from workbench.core.jsondata import digest
from workbench.tools import syntax

_Import: TypeAlias = ast.Import | ast.ImportFrom
_OURS = Path(__file__).parents[1]
_ALWAYS_RUN = ("__init__", "__post_init__")


def code_fingerprint(function: Callable[..., Any]) -> str | None:
    """Return None if it has no source, or is one of ours."""
    reached = _Reached()
    try:
        reached.add_callable(function)
        reached.follow()
    except (RecursionError, ValueError):  # a thousand terms, or a number too long to print
        return None
    return digest(sorted(reached.parts)) if reached.parts else None


class _Source:
    """One parsed file."""

    def __init__(self, path: str, text: str) -> None:
        self.path = Path(path)
        self.tree = ast.parse(text, path)
        self.statements = functools.cache(_statements_by_name)
        self.digest = functools.cache(lambda node: digest(syntax.meaning(node)))
        self.references = functools.cache(syntax.references)
        self.imports = functools.cache(_imports_inside)
        self.definition = functools.cache(self._definition)

    def _definition(self, code: CodeType) -> tuple[ast.AST, ...]:
        """Return the function's node, and then the functions and the module around it."""
        line = code.co_firstlineno
        ends = [(row, column) for _, row, start, column in code.co_positions() if start and row]
        found: tuple[ast.AST, ...] = ()
        waiting: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(self.tree, (self.tree,))]
        for node, around in waiting:
            if isinstance(node, syntax.Function):
                around = (node, *around)
                if isinstance(node, ast.Lambda):  # several may share a line
                    first, last = (line, node.col_offset), (node.end_lineno, node.end_col_offset)
                    fits = code.co_name == "<lambda>" and node.lineno == line
                    fits = fits and all(first <= end <= last for end in ends)
                else:
                    start = min(item.lineno for item in (node, *node.decorator_list))
                    fits = (node.name, start) == (code.co_name, line)
                found = found or (around if fits else ())
            if not isinstance(node, ast.stmt) or line <= (node.end_lineno or line):
                waiting += [(child, around) for child in ast.iter_child_nodes(node)]
        return found


_parsed = functools.lru_cache(maxsize=128)(_Source)


def _read(path: str) -> _Source | None:
    if Path(path).is_relative_to(_OURS):
        return None
    with suppress(SyntaxError, ValueError):
        try:
            with tokenize.open(path) as file:
                return _parsed(path, file.read())
        except OSError:  # a notebook's cell
            return _parsed(path, "".join(linecache.getlines(path)))
    return None


def _statements_by_name(scope: ast.AST) -> dict[str, list[ast.AST]]:
    """Return, in order, the statements that give each name of a scope its value."""
    found: dict[str, list[ast.AST]] = defaultdict(list)
    for statement in ast.iter_child_nodes(scope):
        if not isinstance(statement, ast.stmt) or _is_main_block(statement):
            continue
        names = syntax.bound_names([statement])
        if isinstance(scope, ast.Module):
            names |= syntax.changed_names(statement)
        for name in names:
            found[name].append(statement)
    return dict(found)


def _is_main_block(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
            return True
    return False


def _imports_inside(node: ast.AST) -> list[_Import]:
    return [item for item in ast.walk(node) if isinstance(item, _Import)]


class _Reached:
    """The code that a function can reach by name."""

    def __init__(self) -> None:
        self.parts: set[str] = set()
        self._functions: set[FunctionType] = set()
        self._seen: set[tuple[ast.AST, syntax.Reference]] = set()
        self._waiting: list[tuple[_Source, Sequence[ast.AST], syntax.Reference]] = []
        self._read = functools.cache(_read)

    def add_callable(self, function: object, owner: type | None = None) -> None:
        if isinstance(function, functools.partial):
            self.add_callable(function.func)
        elif inspect.ismethod(function):
            holder = function.__self__
            owner = holder if isinstance(holder, type) else type(holder)
            self.add_callable(function.__func__, owner)
            self._add_members(owner, _ALWAYS_RUN)
        elif isinstance(function, FunctionType):
            self._add_function(function, owner)
        elif isinstance(function, property):
            self.add_callable(function.fget, owner)
        elif isinstance(function, functools.cached_property):
            self.add_callable(function.func, owner)
        elif (wrapped := inspect.getattr_static(function, "__wrapped__", None)) is not None:
            is_method = isinstance(function, staticmethod | classmethod)
            self.add_callable(function.__wrapped__ if is_method else wrapped, owner)  # type: ignore[attr-defined]
        elif callable(function) and inspect.ismethod(function.__call__):
            self.add_callable(function.__call__)

    def _add_function(self, function: FunctionType, owner: type | None) -> None:
        if function in self._functions:
            return
        self._functions.add(function)
        if wrapped := vars(function).get("__wrapped__"):  # its decorators are found by name
            self.add_callable(wrapped, owner)
            return
        source = self._read(function.__code__.co_filename)
        if source is None or not (nodes := source.definition(function.__code__)):
            return
        self.parts.add(source.digest(nodes[0]))
        self._add_references(source, nodes[0], nodes[1:])
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                if isinstance(cell.cell_contents, FunctionType):
                    self._add_function(cell.cell_contents, owner)
        if owner:
            read = [item.attr for item in ast.walk(nodes[0]) if isinstance(item, ast.Attribute)]
            self._add_members(owner, read)

    def _add_members(self, owner: type, names: Iterable[str]) -> None:
        """Take only what a method reads, so that another tool of its class may change."""
        for name in names:
            for base in (base for base in owner.__mro__[:-1] if name in vars(base)):
                member = vars(base)[name]
                if not _is_installed_class(base) or base is owner:
                    self.add_callable(member, owner)
                    if not inspect.isroutine(member):
                        self._add_class_constant(base, name)

    def _add_class_constant(self, base: type, name: str) -> None:
        # A class does not know its file, but its methods do.
        methods = [item for item in vars(base).values() if isinstance(item, FunctionType)]
        files = {inspect.unwrap(method).__code__.co_filename for method in methods}
        for source in filter(None, map(self._read, files | _file_of(base))):
            for node in ast.walk(source.tree):
                if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                    self._waiting.append((source, (node, source.tree), (name,)))

    def _add_references(self, source: _Source, node: ast.AST, scopes: Sequence[ast.AST]) -> None:
        for reference in source.references(node):
            self._waiting.append((source, scopes, reference))
            for statement in source.imports(node):
                self._add_import(source, statement, reference)

    def follow(self) -> None:
        for source, scopes, reference in self._waiting:  # the list grows
            name = reference[0]
            scope = next((s for s in scopes if name in source.statements(s)), source.tree)
            if (scope, reference) in self._seen:
                continue
            self._seen.add((scope, reference))
            named = source.statements(scope)
            statements = named.get(name) or named.get("*", [])
            defining = [item for item in statements if not isinstance(item, _Import)]
            if defining:
                self.parts.add("".join(map(source.digest, defining)))
            for statement in statements:
                self._add_references(source, statement, scopes[scopes.index(scope) :])
                for item in source.imports(statement):
                    self._add_import(source, item, reference)

    def _add_import(self, source: _Source, statement: _Import, used: syntax.Reference) -> None:
        name, *attributes = used
        for alias in statement.names:
            path = alias.name.split(".")
            if alias.name == "*":
                path = [name]
            elif isinstance(statement, ast.Import) and not alias.asname:
                path = path[:1]
            if (alias.asname or path[0]) != name:
                continue
            level = 0
            if isinstance(statement, ast.ImportFrom):
                level, path = statement.level, [*filter(None, [statement.module]), *path]
            parts = ".".join([*path, *attributes]).split(".")
            is_own = self._add_imported(source.path, level, parts)
            if alias.name != "*" and (not is_own or alias.asname):
                self.parts.add(digest([name, path]))

    def _add_imported(self, importer: Path, level: int, parts: list[str]) -> bool:
        """Follow a dotted name into the project's files. Return False if it leads elsewhere."""
        for root in importer.parents[level - 1 : level] if level else _roots(importer, parts[0]):
            for count in range(len(parts), -1 if level else 0, -1):
                stem = root.joinpath(*parts[:count])
                for file in (stem / "__init__.py", Path(f"{stem}.py")):
                    if file.is_file() and (source := self._read(str(file))):
                        rest = tuple(parts[count:])
                        wanted = [rest] if rest else [(n,) for n in source.statements(source.tree)]
                        self._waiting += [(source, (source.tree,), item) for item in wanted]
                        return True
        return False


def _roots(importer: Path, top: str) -> list[Path]:
    """Return the folders in which the project may have the module `top`."""
    if top in sys.stdlib_module_names or top == _OURS.name:
        return []
    folders = [Path(entry).absolute() for entry in sys.path] + [importer.parent]
    # A project may be installed itself, and then its own package still counts.
    own = [parent.parent for parent in importer.parents if parent.name == top]
    return [folder for folder in folders if not _is_installed(folder)] + own


def _is_installed(path: Path) -> bool:
    packages = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(packages) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _file_of(kind: type) -> set[str]:
    with suppress(TypeError, OSError):
        return {inspect.getfile(kind)}
    return set()


def _is_installed_class(kind: type) -> bool:
    return any(_is_installed(Path(file)) for file in _file_of(kind))
