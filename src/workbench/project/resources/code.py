"""Importing a project's own Python code: its tool files, and what `module:object` names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from workbench.core import forks
from workbench.core.errors import ConfigError, FileError, suggest
from workbench.core.secrets import redact_error
from workbench.project.prints import diverted_prints
from workbench.storage.files import decode_text, encoding_of, read_bytes

_TOOL_MODULES = "workbench_tool_"

# `sys.path` and `sys.modules` belong to the process, so one project's code is loaded at a time.
_lock = forks.Lock()
_folders: list[str] = []
_modules: dict[str, Path] = {}


def forget_code() -> None:
    """Have the next import read the project's files afresh."""
    with _lock:
        for name in _modules:
            sys.modules.pop(name, None)
        _modules.clear()
        for folder in _folders:
            if folder in sys.path:  # the last is ours: the program may have the same folder there
                del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
        _folders.clear()


def loaded_files() -> list[Path]:
    return list(_modules.values())


def load_file(root: Path, path: Path) -> ModuleType:
    """Run a tool file as a module. It can import its neighbours and the project's modules."""
    module = ModuleType(_TOOL_MODULES + path.stem)
    module.__file__ = str(path)
    if encoding_of(source := read_bytes(path)) != "utf-8":
        raise FileError(f"{path} is not UTF-8 text, which Python needs. Save it as UTF-8.")
    decode_text(source, str(path))  # its error says more than Python's would
    with _importing(root, str(path.relative_to(root))):
        sys.modules[module.__name__] = module
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def load_object(root: Path, reference: str) -> Any:
    """Return what `module:object[.attribute]` names. A path may name the module."""
    module_name, colon, attributes = reference.rpartition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not (colon and attributes and all(module_name.split("."))):
        raise ConfigError(f"{reference!r} must have the form module:object, as in checks:polite.")
    with _importing(root, module_name):
        _refuse_hidden(root, module_name.partition(".")[0])
        found: Any = importlib.import_module(module_name)
    owner = module_name
    for name in attributes.split("."):
        if not hasattr(found, name):
            known = [known for known in dir(found) if not known.startswith("_")]
            raise ConfigError(f"{owner} has no {name!r}. {suggest(name, known)}")
        found, owner = getattr(found, name), name
    return found


def _refuse_hidden(root: Path, name: str) -> None:
    own = root / f"{name}.py"
    if own.is_file() and name not in _modules:
        origin = getattr(importlib.util.find_spec(name), "origin", None)
        if origin and Path(origin).resolve() != own.resolve():
            raise ConfigError(f"{own.name} has the name of an installed module. Rename the file.")


@contextmanager
def _importing(root: Path, what: str) -> Iterator[None]:
    folders = [str(root), str(root / "tools")]
    with _lock:
        if _folders != folders:
            forget_code()
            _folders.extend(folders)
            sys.path.extend(folders)  # last, so that a tools/calendar.py hides no standard module
        importlib.invalidate_caches()
        before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # bytecode would miss a second save within one second
        try:
            with diverted_prints():
                yield
        except (Exception, SystemExit) as error:
            if isinstance(error, ConfigError):
                raise
            raise ConfigError(_explain(error, root, what), code="import") from error
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            _remember_own(new := set(sys.modules) - before, root)
            _write_bytecode(new - _modules.keys())


def _remember_own(names: set[str], root: Path) -> None:
    for name in names:
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
        top = name.partition(".")[0].removeprefix(_TOOL_MODULES)
        homes = [folder / end for folder in (root, root / "tools") for end in (top, f"{top}.py")]
        if file and any(Path(file).is_relative_to(home) for home in homes):
            _modules[name] = Path(file)


def _write_bytecode(names: set[str]) -> None:
    """Make up for the libraries, or one that only a tool imports would compile at every start."""
    for name in () if sys.dont_write_bytecode else names:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if not (spec and isinstance(spec.loader, SourceFileLoader) and spec.cached):
            continue
        if not os.path.exists(spec.cached) and os.access(spec.loader.path, os.W_OK):
            with suppress(OSError, ImportError, SyntaxError):  # it has changed since its import
                spec.loader.get_code(spec.name)


def _explain(error: BaseException, root: Path, what: str) -> str:
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    said = redact_error(str(error))
    if isinstance(error, SyntaxError):
        places, said = [(error.filename or "", error.lineno)], error.msg
    own = [
        f" ({Path(file).name}, line {line})"
        for file, line in places
        if Path(file).is_relative_to(root)
        and not Path(file).is_relative_to(Path(__file__).parents[2])
        and "site-packages" not in file
    ]
    fix = ""
    if isinstance(error, ModuleNotFoundError):
        fix = f" Install it beside workbench, or put it in {root}."
    cause = f"{type(error).__name__}: {said.rstrip('.')}"
    return f"{what} failed to import{''.join(own[-1:])}: {cause}.{fix}"
