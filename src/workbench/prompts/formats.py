"""What a template format is, and what it may use while it renders."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from workbench.core import gate
from workbench.core.errors import ArgumentError, TemplateError, ToolError, WorkbenchError, suggest
from workbench.core.jsondata import Json, to_json
from workbench.core.payloads import FunctionInput, FunctionOutput
from workbench.core.secrets import redact_error
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Piece, is_structure, text_of

MAX_EXPANSION = 50_000_000
"""Characters that one rendering may make by repeating its text and its values."""
TOO_LONG = f"The template expands to more than the limit of {MAX_EXPANSION:,} characters."

PREDEFINED = frozenset({"current_date", "current_time", "current_date_time"})


@dataclass(frozen=True)
class TemplateFunction:
    """A function that templates may call. It gets only its `parameters`, unless it is a prompt.

    A prompt gets all of its caller's values, to pass on, and says which names it `can_use`.
    """

    parameters: Sequence[str]
    call: Callable[[dict[str, Any]], Awaitable[object]]
    can_use: Callable[[str], bool] | None = None
    code: str | None = None


Functions: TypeAlias = Mapping[str, TemplateFunction]
"""By `plugin.name`."""


class ParsedTemplate(Protocol):
    """A template as its format has read it."""

    @property
    def variables(self) -> Set[str]:
        """The top-level names that it reads."""

    async def render(self, rendering: Rendering) -> Sequence[Piece]:
        """Return the author's text as strings, and every value as an `Inserted`."""


TemplateFormat: TypeAlias = Callable[[TemplateSource], ParsedTemplate]


@dataclass(frozen=True)
class Rendering:
    """The values and functions of one rendering. An `offset` counts into the source's text."""

    values: Mapping[str, Any]
    functions: Functions
    strict: bool

    def missing(self, name: str, source: TemplateSource, offset: int) -> None:
        """Report a variable that has no value: an error when strict, else a warning."""
        problem = f"The variable {name!r} has no value"
        if not self.strict:
            gate.warn(f"{source.place(offset)}: {problem}, and is left empty.")
            return
        given = set(self.values) - PREDEFINED - {name.partition(".")[0]}
        hint = suggest(name, given) if given else "Give it one, or declare it optional."
        raise source.error(offset, f"{problem}. {hint}", code="missing_variable")

    async def call(
        self,
        name: str,
        positional: Sequence[object],
        named: Mapping[str, object],
        source: TemplateSource,
        offset: int,
    ) -> Json:
        """Call a function as a gated step. It gets the template's values too."""
        found = matching_names(name, self.functions)
        if len(found) != 1:
            problem = (
                f"{name!r} may mean {' or '.join(found)}. Name the plugin."
                if found
                else no_such_function(name, self.functions)
            )
            raise source.error(offset, problem, code="unknown_function")
        function = self.functions[found[0]]

        async def run(step: gate.OpenStep) -> FunctionOutput:
            return FunctionOutput(_recordable(await function.call(arguments)))

        try:
            arguments = self._bind(found[0], positional, named)
            given = FunctionInput(to_json(arguments), function.code)
            output = await gate.perform(given, run, found[0])
        except ArgumentError as error:
            raise TemplateError(f"{source.place(offset)}: {error}", code=error.code) from error
        except WorkbenchError:
            raise
        except Exception as error:
            raised = f"{type(error).__name__}: {redact_error(str(error))}"
            message = f"{source.place(offset)}: {found[0]} raised {raised}"
            raise ToolError(message, code="function_failed") from error
        return output.result

    def _bind(
        self, name: str, positional: Sequence[object], named: Mapping[str, object]
    ) -> dict[str, Any]:
        function = self.functions[name]
        parameters = function.parameters
        takes = f"It takes: {', '.join(parameters)}." if parameters else "It takes no arguments."
        if len(positional) > len(parameters):
            raise ArgumentError(f"{name} is given too many arguments. {takes}")
        explicit = dict(zip(parameters, positional, strict=False))
        for key, value in respelled(named, parameters).items():
            if key in explicit:
                raise ArgumentError(f"{name} is given {key!r} twice, by position and by name.")
            explicit[key] = value
        for key in explicit:
            if not (function.can_use(key) if function.can_use else key in parameters):
                raise ArgumentError(f"{name} has no parameter {key!r}. {takes}")
        inherited = {
            key: value
            for key, value in respelled(self.values, parameters).items()
            if function.can_use or key in parameters
        }
        return inherited | explicit


def respelled(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return `values`, with each key that is one of `names` but for letter case spelled as that."""
    absent = {name.casefold(): name for name in names if name not in values}
    return {
        key if key in names else absent.get(key.casefold(), key): value
        for key, value in values.items()
    }


def _recordable(result: object) -> Json:
    """Templates see a result as it is recorded, so that a rerun renders the same text."""
    if result is None or type(result) in (bool, int, float) or is_structure(result):
        return to_json(result)
    return text_of(result)


def matching_names(name: str, full_names: Collection[str]) -> list[str]:
    """Return the functions that `name` may mean.

    The plugin may be left out. Letter case and underscores do not count, so that `time.DayOfWeek`,
    written for .NET, finds `time.day_of_week`.
    """
    if name in full_names:
        return [name]
    wanted = _loosely(name)
    return [known for known in full_names if _loosely(known) == wanted] or [
        known for known in full_names if _loosely(known.rpartition(".")[2]) == wanted
    ]


def _loosely(name: str) -> str:
    return name.casefold().replace("-", "").replace(".", "").replace("_", "")


def no_such_function(name: str, full_names: Collection[str]) -> str:
    problem = f"There is no function {name!r}."
    if not full_names:
        return f"{problem} No functions are available here."
    hint, listed = suggest(name, full_names), f"Known: {', '.join(sorted(full_names))}."
    return f"{problem} {listed}" if hint == listed else f"{problem} {hint} {listed}"
