"""The call to a decision model, through the gate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import cast

from workbench.core import gate
from workbench.core.chat import ChatSettings
from workbench.core.decisions import Answer, Question
from workbench.core.errors import DeclarationError, ModelError
from workbench.core.payloads import DecisionInput, DecisionOutput
from workbench.models.decisions.logprobs import LogprobDecisions
from workbench.models.decisions.protocol import DecisionModel, DecisionRequest, DecisionResponse
from workbench.models.protocols import ChatModel

_ROUNDING = 0.02


def as_decision_model(model: DecisionModel | ChatModel) -> DecisionModel:
    """Return a decision model as it is, and for a chat model one that reads its probabilities."""
    if hasattr(model, "decide"):
        return cast(DecisionModel, model)
    if hasattr(model, "chat"):
        return LogprobDecisions(model)
    raise DeclarationError(
        f"{model!r} is neither a decision model nor a chat model. "
        'Pass one, such as chat_model("local").'
    )


def check_model_name(decider: DecisionModel, wanted: str | None) -> None:
    """A chat model is one model, and cannot answer under another name."""
    is_chat_model = isinstance(decider, LogprobDecisions) or hasattr(decider, "chat")
    if is_chat_model and wanted not in (None, decider.name):
        raise DeclarationError(
            f"The model {decider.name!r} cannot answer as {wanted!r}. "
            f"Give model=chat_model({wanted!r}, …) instead."
        )


async def call_decision(
    model: DecisionModel | ChatModel,
    request: DecisionRequest,
    *,
    thresholds: Mapping[str, float] | None = None,
) -> DecisionResponse:
    """Ask `model`. The `thresholds`, by question, are only recorded, for whoever shows the step."""
    decider = as_decision_model(model)
    check_model_name(decider, request.model)

    async def ask(step: gate.OpenStep) -> DecisionOutput:
        response = await decider.decide(request)
        for question in request.questions:
            if fault := _fault(question, response.answers.get(question.name)):
                message = f"{decider.name} gave {fault} to the question {question.name!r}."
                raise ModelError(message, code="bad_decision")
        return DecisionOutput(response.usage, response.cost, dict(response.answers), response.model)

    input = DecisionInput(
        model=request.model or decider.name,
        input=request.input,
        questions=tuple(request.questions),
        settings=None if request.settings == ChatSettings() else request.settings,
        thresholds=dict(thresholds) if thresholds else None,
    )
    return DecisionResponse.of(await gate.perform(input, ask))


def _fault(question: Question, answer: Answer | None) -> str | None:
    if answer is None:
        return "no answer"
    if answer.label not in question.options:
        return f"the unknown answer {answer.label!r}"
    if (shares := answer.probabilities) is None:
        return None
    if set(shares) != set(question.options):
        return "probabilities for other options"
    if min(shares.values()) < 0 or not math.isclose(sum(shares.values()), 1, abs_tol=_ROUNDING):
        return "probabilities that do not add up to 1"
    return None
