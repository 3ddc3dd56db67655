"""The options that all built-in guardrails share, and how they turn a fault into a verdict."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypedDict, get_args

from workbench.core.errors import DeclarationError, suggest
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict

OnFail: TypeAlias = Literal["fail", "fatal", "retry", "reprompt"]


class Options(TypedDict, total=False):
    """`message` says what is wrong, to a person. `instruction` is what a reprompt adds."""

    name: str
    on_fail: OnFail
    message: str
    instruction: str


class Fault(NamedTuple):
    message: str
    instruction: str


Finder: TypeAlias = Callable[[GuardrailRequest], Fault | Awaitable[Fault | None] | None]


@dataclass(frozen=True)
class _Rejector:
    name: str
    find: Finder
    options: Options
    on_output: OnFail
    screens: bool
    needs_sources: bool = False

    async def __call__(self, request: GuardrailRequest) -> Verdict:
        found = self.find(request)
        fault = await found if inspect.isawaitable(found) else found
        if fault is None:
            return Verdict.ok()
        message = self.options.get("message", fault.message)
        default: OnFail = self.on_output if request.stage == "output" else "fail"
        outcome = self.options.get("on_fail", default)
        if outcome == "reprompt":
            return Verdict.reprompt(message, self.options.get("instruction", fault.instruction))
        return Verdict(outcome, message)


def rejecting(
    kind: str,
    find: Finder,
    options: Options,
    on_output: OnFail = "reprompt",
    *,
    screens: bool = False,
    needs_sources: bool = False,
) -> Guardrail:
    """Return a guardrail that rejects what `find` faults. A user's message fails by default."""
    known = Options.__annotations__
    for name in options.keys() - known.keys():
        raise DeclarationError(f"{kind} has no option {name!r}. {suggest(name, known)}")
    if (on_fail := options.get("on_fail", on_output)) not in get_args(OnFail):
        raise DeclarationError(
            f"on_fail cannot be {on_fail!r}. {suggest(on_fail, get_args(OnFail))}"
        )
    return _Rejector(options.get("name", kind), find, options, on_output, screens, needs_sources)
