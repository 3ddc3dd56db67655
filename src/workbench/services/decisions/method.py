"""One decision method: its declaration, checked, and its invocation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.core import gate
from workbench.core.annotations import LocalTypes, local_types, type_hints
from workbench.core.chat import ChatSettings
from workbench.core.context import ToolContext
from workbench.core.errors import DeclarationError
from workbench.core.events import Listener
from workbench.core.jsondata import text_or_json, to_json
from workbench.core.parsing.kinds import marks_of
from workbench.core.payloads import Features, InvocationInput, InvocationOutput
from workbench.models.decisions import DecisionModel, DecisionRequest, call_decision
from workbench.models.protocols import ChatModel
from workbench.services.decisions.answers import DEFAULT_THRESHOLD
from workbench.services.decisions.returns import ReturnType
from workbench.services.decorators import decorations_of, own_marks
from workbench.services.guardrails import refuse_guards

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__workbench_decision__"


@dataclass(frozen=True)
class _DecisionMark:
    question: str
    local: LocalTypes


def decide(question: str = "") -> Callable[[F], F]:
    """Give a method its question. Its arguments are the input; its return type picks the kind.

    A method that returns a record may leave the question out, since each field carries one:
    `urgent: Annotated[bool, "Is it urgent?"]`.
    """
    if not isinstance(question, str):
        raise DeclarationError('@decide takes a question. Write @decide("Is it urgent?").')

    def mark(function: F) -> F:
        setattr(function, _MARK, _DecisionMark(question.strip(), local_types()))
        return function

    return mark


def is_decision(function: object) -> bool:
    return isinstance(getattr(function, _MARK, None), _DecisionMark)


def check_threshold(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise DeclarationError(f"The threshold of {where} is {value!r}. Give a number from 0 to 1.")
    return float(value)


@dataclass(frozen=True)
class DecisionMethod:
    """A method that @decide marked. `signature` is without `self`."""

    service: str
    name: str
    question: str
    signature: inspect.Signature
    is_async: bool
    returns: ReturnType

    @classmethod
    def of(
        cls, function: Callable[..., Any], service: str, interface: type | None = None
    ) -> DecisionMethod:
        name = function.__name__
        where = f"{service}.{name}" if service else name
        if not is_decision(function):
            raise DeclarationError(f'{where} has no question. Mark it with @decide("…?").')
        refuse_guards(
            function,
            interface,
            "a decision is one call to a decision model. Check its input before you ask.",
        )
        marks = [own_marks(function), decorations_of(interface or object)]
        if any(one.system is not None or one.user is not None for one in marks):
            raise DeclarationError(f"{where} is a decision, which sends no template. Use @decide.")
        declared: _DecisionMark = getattr(function, _MARK)
        local = {**local_types(), **declared.local}
        hints = type_hints(function, local)
        if "return" not in hints:
            raise DeclarationError(f"{where} has no return type. Add one, such as `-> bool`.")
        if any(mark is ToolContext for hint in hints.values() for mark in marks_of(hint)):
            raise DeclarationError(f"{where} is a decision, which has no tools to take a context.")
        signature = inspect.signature(function)
        parameters = [item for item in signature.parameters.values() if item.name != "self"]
        if not parameters:
            raise DeclarationError(f"{where} has nothing to judge. Give it a parameter.")
        returns = ReturnType(hints["return"], name, declared.question, where, local)
        question = declared.question or " ".join(asked.text for asked in returns.questions)
        signature = signature.replace(parameters=parameters)
        return cls(
            service, name, question, signature, inspect.iscoroutinefunction(function), returns
        )

    @property
    def uses_threshold(self) -> bool:
        return bool(self.returns.bool_questions)

    async def invoke(
        self,
        arguments: Mapping[str, Any],
        *,
        model: DecisionModel | ChatModel,
        model_name: str | None = None,
        threshold: float | None = None,
        settings: ChatSettings = ChatSettings(),
        listeners: Iterable[Listener] = (),
    ) -> Any:
        """Run one invocation, which makes one call to the decision model."""
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        details = InvocationInput(
            model=model_name or model.name,
            returns="structured",
            features=Features(False, False, False),
        )
        names = (self.service, self.name) if self.service else (self.name, "")
        with gate.invocation(*names, arguments, details=details, listeners=listeners) as (step, _):
            request = DecisionRequest(
                _input(arguments), self.returns.questions, settings, model_name
            )
            thresholds = dict.fromkeys(self.returns.bool_questions, threshold)
            response = await call_decision(model, request, thresholds=thresholds)
            value = self.returns.value(response, threshold)
            step.output = InvocationOutput(value=to_json(value))
            step.value = self.returns.wrap(value, response)
        return step.value


def _input(arguments: Mapping[str, Any]) -> str:
    """Return a sole argument as it is, and several each after its name."""
    if len(arguments) == 1:
        return text_or_json(*arguments.values())
    return "\n".join(f"{name}: {text_or_json(value)}" for name, value in arguments.items())
