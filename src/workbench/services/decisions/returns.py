"""From a return type to the questions that are asked, and from their answers back to a value."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from workbench.core.annotations import LocalTypes, split_annotated, type_hints
from workbench.core.decisions import NO, YES, Answer, Kind, Question
from workbench.core.errors import DeclarationError
from workbench.core.text import caseless
from workbench.models.decisions.protocol import DecisionResponse
from workbench.services.decisions.answers import (
    DEFAULT_THRESHOLD,
    Choice,
    DecisionResult,
    Scale,
    YesNoAnswer,
    no_probabilities,
)

_KINDS = "bool, YesNoAnswer, an Enum, a Literal, Choice[...] or Scale[...]"


@dataclass(frozen=True)
class _Part:
    """One question. `form` is bool, YesNoAnswer, Choice or Scale, or None for the bare option."""

    question: Question
    form: type | None
    options: Mapping[str, Any]

    def read(self, answer: Answer, threshold: float) -> Any:
        given = answer.probabilities
        if self.form is bool:
            return is_yes(answer, threshold)
        shares = given and {option: given[label] for label, option in self.options.items()}
        if self.form is YesNoAnswer:
            return YesNoAnswer(answer.label == YES, shares)
        option = self.options[answer.label]
        return self.form(option, shares) if self.form else option


def is_yes(answer: Answer, threshold: float) -> bool:
    given = answer.probabilities
    if given is None and threshold != DEFAULT_THRESHOLD:
        raise no_probabilities(f"The threshold {threshold} cannot be applied")
    return given[YES] >= threshold if given else answer.label == YES


class ReturnType:
    """What a decision method returns."""

    def __init__(
        self, annotation: Any, name: str, question: str, where: str, local: LocalTypes
    ) -> None:
        annotation, _ = split_annotated(annotation)
        self._with_response = get_origin(annotation) is DecisionResult
        if self._with_response:
            annotation, _ = split_annotated(get_args(annotation)[0])
        self._record: type | None = None
        if _is_record(annotation):
            self._record = annotation
            self._parts = _fields(annotation, question, where, local)
        elif question:
            self._parts = [_part(annotation, name, question, where)]
        else:
            raise DeclarationError(f'{where} asks nothing. Write @decide("Is it urgent?").')

    @property
    def questions(self) -> tuple[Question, ...]:
        return tuple(part.question for part in self._parts)

    @property
    def bool_questions(self) -> list[str]:
        return [part.question.name for part in self._parts if part.form is bool]

    def value(self, response: DecisionResponse, threshold: float) -> Any:
        """Return the answer, without the DecisionResult that may be wanted around it."""
        values = {
            part.question.name: part.read(response.answers[part.question.name], threshold)
            for part in self._parts
        }
        if self._record is None:
            return values.popitem()[1]
        if (fields := _pydantic_fields(self._record)) is None:
            return self._record(**values)
        aliases = {name: field.validation_alias for name, field in fields.items()}
        by_alias = {aliases[k] if isinstance(aliases[k], str) else k: v for k, v in values.items()}
        return self._record(**by_alias)

    def wrap(self, value: Any, response: DecisionResponse) -> Any:
        return DecisionResult(value, response) if self._with_response else value


def _is_record(annotation: Any) -> bool:
    ours = (YesNoAnswer, Choice, Scale, DecisionResult)
    is_class = isinstance(annotation, type) and not issubclass(annotation, enum.Enum)
    has_fields = dataclasses.is_dataclass(annotation) or _pydantic_fields(annotation) is not None
    return is_class and has_fields and annotation not in ours


def _pydantic_fields(kind: Any) -> dict[str, Any] | None:
    return getattr(kind, "__pydantic_fields__", None)


def _hints(record: type, local: LocalTypes) -> dict[str, Any]:
    """A pydantic field's description is its question, as a string in Annotated is."""
    if (fields := _pydantic_fields(record)) is not None:
        annotated: Any = Annotated
        return {
            name: annotated[(field.annotation, field.description, *field.metadata)]
            for name, field in fields.items()
        }
    hints = type_hints(record, local)
    return {field.name: hints[field.name] for field in dataclasses.fields(record) if field.init}


def _fields(record: type, question: str, where: str, local: LocalTypes) -> list[_Part]:
    parts = []
    for name, hint in _hints(record, local).items():
        bare, marks = split_annotated(hint)
        unmarked = f"{name.replace('_', ' ').capitalize()}?"
        own = next((mark for mark in marks if isinstance(mark, str)), unmarked)
        place = f"The field {record.__name__}.{name} of {where}"
        parts.append(_part(bare, name, f"{question} {own}".strip(), place))
    if not parts:
        raise DeclarationError(f"{where} returns {record.__name__}, which has no fields to ask.")
    return parts


def _part(annotation: Any, name: str, text: str, where: str) -> _Part:
    if annotation is bool or annotation is YesNoAnswer:
        return _Part(Question(name, text), annotation, {YES: YES, NO: NO})
    form = get_origin(annotation) if get_origin(annotation) in (Choice, Scale) else None
    among = get_args(annotation)[0] if form else annotation
    descriptions = {}
    if get_origin(among) is Literal:
        labelled = [(_label(value), value) for value in get_args(among)]
    elif isinstance(among, type) and issubclass(among, enum.Enum):
        labelled = [(_label(member), member) for member in among]
        for label, member in labelled:
            if isinstance(member.value, str) and _words(member.value) != label:
                descriptions[label] = member.value
    else:
        shown = getattr(annotation, "__name__", "") if get_origin(annotation) is None else ""
        raise DeclarationError(
            f"{where} has the type {shown or annotation}, which is not a decision. Use {_KINDS}; "
            "a method may also return a dataclass or pydantic model of those, "
            "or DecisionResult[...]."
        )
    distinct = {caseless(label.strip()) for label, _ in labelled} - {""}
    if len(labelled) < 2 or len(distinct) < len(labelled):
        raise DeclarationError(
            f"{where} needs two or more options, whose names differ in more than letter case."
        )
    options = dict(labelled)
    kind: Kind = "scale" if form is Scale else "choice"
    return _Part(Question(name, text, kind, tuple(options), descriptions), form, options)


def _label(option: object) -> str:
    return _words(option.name) if isinstance(option, enum.Enum) else str(option)


def _words(name: str) -> str:
    return name.replace("_", " ").strip().lower()
