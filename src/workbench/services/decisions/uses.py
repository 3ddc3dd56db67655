"""Yes-or-no decisions in other roles: as a judge, a guardrail and a retrieval router."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.core.errors import DeclarationError
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict
from workbench.models.decisions import (
    DecisionModel,
    DecisionRequest,
    Question,
    as_decision_model,
    call_decision,
)
from workbench.models.protocols import ChatModel
from workbench.rag.stages import Query, Retriever, retriever_name, retriever_topic
from workbench.services.decisions.answers import DEFAULT_THRESHOLD, YesNoAnswer
from workbench.services.decisions.method import check_threshold
from workbench.services.decisions.returns import is_yes


async def ask_yes_no(
    model: DecisionModel | ChatModel,
    question: str,
    input: str,
    threshold: float = DEFAULT_THRESHOLD,
) -> YesNoAnswer:
    """Return an answer that is true when the probability of yes reaches `threshold`."""
    return (await _ask(model, {"verdict": question}, input, threshold))[0]


def decision_guardrail(
    model: DecisionModel | ChatModel,
    question: str,
    *,
    expect: bool = True,
    threshold: float = DEFAULT_THRESHOLD,
    message: str | None = None,
    reprompt: bool = True,
) -> Guardrail:
    """Return a guardrail that passes a text when the answer to `question` is `expect`.

    A rejected answer is asked for again with `message`, unless `reprompt` is off.
    """
    if not isinstance(question, str) or not question.strip():
        raise DeclarationError('A decision guardrail needs a question, such as "Is it polite?".')
    decider = as_decision_model(model)
    check_threshold(threshold, "a decision guardrail")
    wanted = f"The answer to “{question}” must be {'yes' if expect else 'no'}."

    async def decision(request: GuardrailRequest) -> Verdict:
        if bool(await ask_yes_no(decider, question, request.text, threshold)) == expect:
            return Verdict.ok()
        if reprompt and request.stage == "output":
            return Verdict.reprompt(message or wanted, f"Rewrite your reply. {message or wanted}")
        return Verdict.fail(message or wanted)

    return decision


@dataclass(frozen=True)
class DecisionRouter:
    """Searches each retriever whose description fits the query with at least `threshold`."""

    model: DecisionModel | ChatModel
    threshold: float = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        as_decision_model(self.model)
        check_threshold(self.threshold, "a DecisionRouter")

    async def __call__(self, query: Query, retrievers: Sequence[Retriever]) -> list[Retriever]:
        questions: dict[str, str] = {}
        for number, retriever in enumerate(retrievers, 1):
            name = retriever_name(retriever)
            topic = retriever_topic(retriever).rstrip(".")
            questions[f"{name} {number}" if name in questions else name] = f"Is it about {topic}?"
        answers = await _ask(self.model, questions, query.text, self.threshold) if questions else []
        return [retriever for retriever, yes in zip(retrievers, answers, strict=True) if yes]


async def _ask(
    model: DecisionModel | ChatModel, questions: Mapping[str, str], input: str, threshold: float
) -> list[YesNoAnswer]:
    request = DecisionRequest(input, tuple(Question(*pair) for pair in questions.items()))
    response = await call_decision(model, request, thresholds=dict.fromkeys(questions, threshold))
    answers = [response.answers[name] for name in questions]
    return [YesNoAnswer(is_yes(answer, threshold), answer.probabilities) for answer in answers]
