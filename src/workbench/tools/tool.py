"""A tool: what the model is told of it, and what runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from workbench.core.chat import ToolSpec
from workbench.core.context import InvocationContext
from workbench.core.errors import DeclarationError, ToolError, UsageError
from workbench.core.messages import Message, UserMessage
from workbench.core.schema_checks import arguments_fault
from workbench.tools.fingerprint import code_fingerprint
from workbench.tools.quoted_arguments import unquoted

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True)
class Tool:
    """A tool that is made without `@tool`, from a specification and an executor.

    The executor is sync or async, and gets checked arguments. An `immediate` tool's result goes to
    the caller without another model call. One that needs `approval` runs only after a yes.
    `timeout` is in seconds.
    """

    spec: ToolSpec
    executor: Callable[[dict[str, Any], InvocationContext], Any]
    _: KW_ONLY
    immediate: bool = False
    approval: bool = False
    timeout: float | None = None
    convert: Callable[[Mapping[str, Any]], dict[str, Any]] | None = field(default=None, repr=False)
    """Checks and converts the model's arguments. Left out, they are checked against the schema."""
    code: str | None = field(default=None, repr=False)
    """Changes when the tool's code does. Left out, it is taken from the executor's source."""
    instructions: str = field(default="", repr=False)
    """Goes into the system message while it is offered, once for all the tools that share it."""
    is_outdated: Callable[[], bool] | None = field(default=None, repr=False, compare=False)
    """Whether its provider has other tools by now, and is to be asked again within the turn."""

    def __post_init__(self) -> None:
        if not _VALID_NAME.fullmatch(self.name):
            raise DeclarationError(
                f"{self.name!r} cannot name a tool. Use up to 64 letters, digits, '_' or '-'."
            )
        if self.timeout is not None and self.timeout <= 0:
            raise DeclarationError(f"The timeout of the tool {self.name!r} must be above 0.")
        if self.code is None:
            object.__setattr__(self, "code", code_fingerprint(self.executor))

    @property
    def name(self) -> str:
        """The name that the model calls it by."""
        return self.spec.name

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments for the executor, or raise a ToolError that says what is wrong."""
        arguments = unquoted(dict(arguments), self.spec.parameters)
        try:
            return self.convert(arguments) if self.convert else self._fitting_schema(arguments)
        except ValueError as error:
            message = f"The arguments for {self.name} are wrong: {error}"
            raise ToolError(message, code="bad_arguments") from None

    def _fitting_schema(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            fault = arguments_fault(self.spec.parameters, arguments)
        except UsageError as slow:  # the model chose the text, so it is told
            fault = str(slow)
        if fault is not None:
            raise ValueError(fault)
        return dict(arguments)


@dataclass(frozen=True)
class ToolRequest:
    """What a tool provider chooses from. `messages` is the history and then the user's message."""

    user_message: UserMessage | None
    messages: tuple[Message, ...]
    memory_id: Hashable


ToolProvider: TypeAlias = Callable[[ToolRequest], Any]
"""Returns, sync or async, the tools for one invocation, in any form that `tools=` takes."""


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise DeclarationError(
                f"Two tools are named {tool.name!r}. Rename one with @tool(name=...)."
            )
    return named
