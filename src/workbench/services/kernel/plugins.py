"""Plugins: named groups of functions, from objects, modules, lists and folders of prompts."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from workbench.core.errors import ArgumentError, DeclarationError, FileError, suggest
from workbench.core.jsondata import digest
from workbench.prompts.files import find_prompts, load_prompt
from workbench.prompts.formats import matching_names, no_such_function
from workbench.prompts.prompt import Prompt
from workbench.tools.functions import collect_tools
from workbench.tools.tool import Tool

Function: TypeAlias = Tool | Prompt


@dataclass(frozen=True)
class KernelFunction:
    """A native function, which is a tool, or a prompt, under its name in a plugin."""

    plugin: str
    name: str
    body: Function
    is_offered: bool = True
    """Whether a model gets it also when the settings name no functions."""

    @property
    def full_name(self) -> str:
        return f"{self.plugin}.{self.name}" if self.plugin else self.name

    @property
    def parameters(self) -> list[str]:
        """In order. A value without a name goes to the first."""
        if isinstance(self.body, Tool):
            return list(self.body.spec.parameters.get("properties", ()))
        names = [variable.name for variable in self.body.variables]
        return sorted(names or ["input"], key=lambda name: name.lower() != "input")

    def reads(self, name: str) -> bool:
        """Whether it has a parameter or a variable of this name, in any letter case."""
        if isinstance(self.body, Tool):
            return name.casefold() in map(str.casefold, self.parameters)
        declared = (variable.name.casefold() for variable in self.body.input_variables)
        return name.casefold() in declared or self.body.template.may_read(name)


class Plugins(Mapping[str, KernelFunction]):
    """A kernel's functions, by `plugin.name`.

    `problems` says why functions could not be loaded, each after its plugin's name, if known.
    """

    def __init__(
        self, functions: Iterable[KernelFunction] = (), problems: Iterable[tuple[str, str]] = ()
    ) -> None:
        self.problems = list(problems)
        self._functions = {function.full_name: function for function in functions}

    def __getitem__(self, full_name: str) -> KernelFunction:
        return self._functions[full_name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def add(self, plugin: str, functions: Iterable[Function]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_]+", plugin):
            raise DeclarationError(f"{plugin!r} cannot name a plugin. Use letters, digits or '_'.")
        added: dict[str, KernelFunction] = {}
        taken = {name.casefold() for name in self}
        for body in functions:
            function = KernelFunction(plugin, identifier(body.name), body)
            if function.full_name.casefold() in taken:
                problem = f"The plugin {plugin!r} has two functions named {function.name!r}."
                raise DeclarationError(f"{problem} Rename one.")
            taken.add(function.full_name.casefold())
            added[function.full_name] = function
        self._functions = self._functions | added

    def find(self, name: str) -> KernelFunction:
        """Return `plugin.name`, or `name` if only one plugin has it. Letter case is ignored."""
        found = matching_names(name, self)
        if len(found) > 1:
            raise DeclarationError(f"{name!r} may mean {' or '.join(found)}. Name the plugin.")
        if not found:
            raise DeclarationError(
                self.explained(no_such_function(name, self)), code="unknown_function"
            )
        return self[found[0]]

    def explained(self, missing: str) -> str:
        """Add to the message about a missing function what may be the reason."""
        return "\n".join([missing, *(problem for _, problem in self.problems)])

    def reached_from(self, function: KernelFunction) -> list[KernelFunction]:
        """Return `function`, what its template calls, and so on. All get its arguments."""
        reached = [function]
        for caller in reached:
            names = caller.body.template.called_names if isinstance(caller.body, Prompt) else ()
            for name in self if names is None else sorted(names):
                called = (self[found] for found in matching_names(name, self))
                reached += [item for item in called if not any(item is seen for seen in reached)]
        return reached

    def code_of(self, function: KernelFunction) -> str | None:
        """A prompt's code is its template, with all that the template calls."""
        if isinstance(function.body, Tool):
            return function.body.code
        bodies = (item.body for item in self.reached_from(function))
        return digest([b.code if isinstance(b, Tool) else b.template.source for b in bodies])

    def can_use(self, function: KernelFunction, name: str) -> bool:
        return any(item.reads(name) for item in self.reached_from(function))

    def refuse_unused(self, function: KernelFunction, names: Iterable[str]) -> None:
        for name in names:
            if not self.can_use(function, name):
                reached = self.reached_from(function)
                known = {p for item in reached for p in item.parameters if item.reads(p)}
                problem = f"{function.full_name} has no variable {name!r}. {suggest(name, known)}"
                raise ArgumentError(self.explained(problem), code="unknown_variable")

    def offered(self) -> list[KernelFunction]:
        """Return those that a model gets when the settings name none."""
        if self.problems:
            problem = "The model is to be offered all functions, and not all can be loaded."
            raise DeclarationError(self.explained(problem), code="unknown_function")
        return [function for function in self.values() if function.is_offered]

    def holding(self, prompt: Prompt) -> KernelFunction:
        """Return a prompt's function. One that is in no plugin goes by its own name."""
        held = (function for function in self.values() if function.body is prompt)
        return next(held, KernelFunction("", prompt.name, prompt))

    def chosen(self, names: Iterable[str]) -> list[KernelFunction]:
        """Return the named functions. A plugin's name stands for all of its."""
        chosen: dict[str, KernelFunction] = {}
        for name in [names] if isinstance(names, str) else names:
            for plugin, problem in self.problems:
                if plugin.casefold() == name.casefold():
                    raise DeclarationError(problem, code="unknown_function")
            whole = [item for item in self.values() if item.plugin.casefold() == name.casefold()]
            chosen |= {item.full_name: item for item in whole or [self.find(name)]}
        return list(chosen.values())


def read_plugin(source: object) -> tuple[str | None, list[Function]]:
    """Return the name that `source` suggests for its plugin, and its functions."""
    if isinstance(source, str | os.PathLike):
        folder = Path(source)
        if not (paths := find_prompts(folder)):
            raise FileError(f"{folder} is not a folder with prompts in it.")
        return identifier(folder.resolve().name), [load_prompt(path) for path in paths.values()]
    if isinstance(source, list | tuple):
        return None, [function for item in source for function in read_plugin(item)[1]]
    if isinstance(source, Prompt):
        return None, [source]
    functions: list[Function] = [*collect_tools([source])]
    if inspect.ismodule(source):
        return source.__name__.rpartition(".")[2], functions
    is_single = isinstance(source, Tool) or inspect.isroutine(source)
    return None if is_single else type(source).__name__, functions


def identifier(name: str) -> str:
    """Spell a file's name so that templates and models can call it."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)
