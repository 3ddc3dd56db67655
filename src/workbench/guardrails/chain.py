"""Running guardrails in order."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar, cast

from workbench.core import gate
from workbench.core.concurrency import call_user
from workbench.core.errors import DeclarationError, GuardrailError, ReplayError
from workbench.core.failures import describe_failure
from workbench.core.invocation import GuardrailVerdict
from workbench.core.messages import UserMessage
from workbench.core.payloads import GuardrailInput, GuardrailOutput
from workbench.guardrails.parts import Rendered
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict

G = TypeVar("G", bound=Guardrail | type)


@dataclass(frozen=True)
class Checked:
    """The text after any rewrites, or the verdict that asks the model `again`."""

    text: str
    again: Verdict | None = None


def collect_guardrails(things: Iterable[Guardrail | type]) -> tuple[Guardrail, ...]:
    """Return callables for a list of functions, callable instances, and classes of those."""
    if isinstance(things, str) or not isinstance(things, Iterable):
        raise DeclarationError(f"Give guardrails as a list, as in [{things!r}].")
    return tuple(map(_instance, things))


def _instance(thing: Guardrail | type) -> Guardrail:
    try:
        guardrail: Guardrail = thing() if isinstance(thing, type) else thing
    except TypeError as error:
        raise DeclarationError(
            f"The guardrail {guardrail_name(thing)} needs arguments, so give an instance: {error}."
        ) from None
    if not callable(guardrail):
        raise DeclarationError(
            f"{thing!r} is not a guardrail. Give a function of one GuardrailRequest, "
            "or an object with such a __call__."
        )
    return guardrail


def screens(guardrail: G, /) -> G:
    """Have an input guardrail also see text attachments and the values in other messages.

    It is called once for each, with `request.part` naming it, and may rewrite or reject it.
    """
    if isinstance(guardrail, type) or inspect.isfunction(guardrail):
        guardrail.screens = True  # type: ignore[union-attr]
        return guardrail
    return cast(G, _Screening(guardrail_name(guardrail), _instance(guardrail)))


@dataclass(frozen=True)
class _Screening:
    screens: ClassVar[bool] = True
    name: str
    guardrail: Guardrail

    async def __call__(self, request: GuardrailRequest) -> Verdict | None:
        return cast(Verdict | None, await call_user(self.guardrail, request))


def guardrail_name(guardrail: object) -> str:
    name = getattr(guardrail, "name", None) or getattr(guardrail, "__name__", None)
    return str(name or type(guardrail).__name__)


class GuardrailChain:
    """The guardrails of one stage. It keeps the verdicts of all attempts, for the error."""

    def __init__(self, guardrails: Sequence[Guardrail]) -> None:
        self._guardrails = guardrails
        self._verdicts: list[GuardrailVerdict] = []
        self._failures: list[str] = []

    async def check(self, request: GuardrailRequest, *, may_retry: bool = False) -> Checked:
        """Run the chain on an answer. Raises GuardrailError when it is rejected for good."""
        self._failures = []
        for guardrail in self._guardrails:
            checked = await self._apply(guardrail, request, may_retry=may_retry)
            if checked.again:
                return checked
            request = replace(request, message=replace(request.message, text=checked.text))
        self._raise_failures(request)
        return Checked(request.text)

    async def check_prompt(
        self, request: GuardrailRequest, prompt: Sequence[Rendered], asked: int | None
    ) -> list[Rendered]:
        """Return the prompt as the chain rewrote it. `asked` is the place of the user's message."""
        prompt = list(prompt)
        for guardrail in self._guardrails:
            if asked is not None:
                user = cast(UserMessage, request.message)
                if (text := (await self._apply(guardrail, request)).text) != user.text:
                    prompt[asked] = Rendered(UserMessage(text, user.attachments))
            if getattr(guardrail, "screens", False):
                prompt = await self._screen(guardrail, request, prompt)
            if asked is not None:
                user = cast(UserMessage, prompt[asked].message)
                request = replace(request, message=user, user_message=user)
        self._raise_failures(request)
        return prompt

    async def _screen(
        self, guardrail: Guardrail, request: GuardrailRequest, prompt: Sequence[Rendered]
    ) -> list[Rendered]:
        seen: dict[str, str] = {}

        async def screen(part: str, text: str) -> str:
            if text.strip() and text not in seen:
                shown = replace(request, message=UserMessage(text), part=part)
                seen[text] = (await self._apply(guardrail, shown)).text
            return seen.get(text, text)

        return [await item.screened(screen) for item in prompt]

    async def _apply(
        self, guardrail: Guardrail, request: GuardrailRequest, *, may_retry: bool = False
    ) -> Checked:
        name, cause = guardrail_name(guardrail), None
        try:
            verdict = await _ask(guardrail, name, request)
        except ReplayError:
            raise
        except Exception as error:
            cause, verdict = error, Verdict.fatal(describe_failure(error).message)
        self._verdicts.append(
            GuardrailVerdict(
                name, request.stage, request.attempt, verdict.outcome, verdict.message, request.text
            )
        )
        if verdict.outcome == "rewrite":
            return Checked(verdict.text or "")
        if verdict.outcome in ("retry", "reprompt") and may_retry:
            return Checked(request.text, verdict)
        if verdict.outcome != "pass":
            where = f" (in {request.part})" if request.part else ""
            self._failures.append(f"{name}: {verdict.message}{where}")
            if verdict.outcome != "fail":
                self._raise_failures(request, cause)
        return Checked(request.text)

    def _raise_failures(self, request: GuardrailRequest, cause: Exception | None = None) -> None:
        if not self._failures:
            return
        what = "message" if request.stage == "input" else "answer"
        after = f" after {request.attempt} attempts" if request.attempt > 1 else ""
        raise GuardrailError(
            f"The {what} was rejected{after}. {'; '.join(self._failures)}",
            code=f"{request.stage}_rejected",
            text=request.text,
            verdicts=self._verdicts,
        ) from cause


async def _ask(guardrail: Guardrail, name: str, request: GuardrailRequest) -> Verdict:
    input = GuardrailInput(request.stage, request.attempt, (request.message,), request.part)
    with gate.span(input, name) as step:
        answer = await call_user(guardrail, request)
        verdict = Verdict.ok() if answer is None else answer
        if not isinstance(verdict, Verdict):
            raise DeclarationError(
                f"It returned a {type(verdict).__name__}. Return a Verdict, or None to pass."
            )
        if verdict.outcome == "rewrite" and not isinstance(verdict.text, str):
            raise DeclarationError(f"Verdict.rewrite takes a string, not {verdict.text!r}.")
        if request.stage == "input" and verdict.outcome in ("retry", "reprompt"):
            verdict = Verdict("fatal", verdict.message)  # there is no answer to ask for again
        step.output = GuardrailOutput(**vars(verdict))
        return verdict
