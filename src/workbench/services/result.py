"""An answer together with how it came about."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from workbench.core.chat import Usage
from workbench.core.errors import OutputError
from workbench.core.invocation import Invocation, ToolExecution
from workbench.core.sources import Source

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """The parsed `output` of an invocation, with its usage, sources and tool executions."""

    output: T_co
    invocation: Invocation

    def __str__(self) -> str:
        return str(self.output)

    @property
    def text(self) -> str | None:
        """The accepted answer, before parsing."""
        return self.invocation.text

    @property
    def usage(self) -> Usage | None:
        """The tokens of the invocation's own chat calls, or None if one reported none."""
        return self.invocation.usage

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources that were retrieved."""
        return self.invocation.sources

    @property
    def tool_executions(self) -> list[ToolExecution]:
        """The tool calls, in start order."""
        return self.invocation.tool_executions

    @property
    def finish_reason(self) -> str | None:
        """Why the model's last reply ended."""
        return self.invocation.finish_reason


def whole_output(result: Result[T_co]) -> T_co:
    """Return the output for a reader that will not see the finish reason, such as a template."""
    if failure := result.invocation.incomplete:
        message = f"{result.invocation.name}: {failure.message}"
        raise OutputError(message, code=failure.code, text=result.text or "")
    return result.output
