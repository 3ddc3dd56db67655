from enum import Enum
from typing import Annotated, Protocol

import pytest

from tests.support.decisions import FixedDecisions
from workbench import ArgumentError, ChatSettings, DeclarationError, MemoryId
from workbench.agents import (
    Choice,
    DecisionResult,
    Key,
    Scope,
    YesNoAnswer,
    agent,
    decide,
    decision_agent,
    decision_service,
    loop,
    sequence,
)
from workbench.core.steps import DecisionStep
from workbench.testing import ScriptedModel


class Topic(Enum):
    BILLING = 1
    LEGAL = 2


class Triage(Protocol):
    @decide("Is it urgent?")
    def urgent(self, message: str) -> bool: ...

    @decide("What is it about?")
    async def topic(self, message: str) -> Choice[Topic]: ...

    @decide("Is it polite?")
    def polite(self, message: str) -> YesNoAnswer: ...

    @decide("Is it spam?")
    def spam(self, message: str) -> DecisionResult[bool]: ...


def test_it_is_one_call_with_its_request_parameters_and_nothing_else():
    model = FixedDecisions(0.6)
    result = decision_agent(Triage.urgent, model=model, settings=ChatSettings(seed=4)).run("Help!")
    (request,) = model.requests
    assert (result.output, request.input, request.settings.seed) == (True, "Help!", 4)
    steps = [(step.kind, step.name) for step in result.tree.step.walk()]
    assert steps == [("invocation", "Triage.urgent"), ("decision", "")]


def test_an_async_method_writes_its_answer_whole_under_a_typed_key():
    key = Key("topic", Choice[Topic])
    topic = decision_agent(
        Triage.topic, model=FixedDecisions({"billing": 0.8, "legal": 0.2}), output=key
    )
    result = sequence(topic, lambda topic: topic.margin).run("Refund?")
    assert result.output == pytest.approx(0.6)
    assert result.scope[key].probabilities == {Topic.BILLING: 0.8, Topic.LEGAL: 0.2}


def test_an_interface_with_one_method_a_chat_model_and_a_built_service_all_serve():
    class Urgency(Protocol):
        @decide("Is it urgent?")
        def urgent(self, message: str) -> bool: ...

    assert decision_agent(Urgency, model=ScriptedModel("yes"))("Help!") is True
    built = agent(decision_service(Urgency, model=FixedDecisions(0.6), threshold=0.7))
    assert (built.kind, built("Help!")) == ("decision", False)


def test_the_model_provider_reads_the_scope():
    models = {"pro": FixedDecisions(0.9), "free": FixedDecisions(0.1)}
    urgent = decision_agent(Triage.urgent, model_provider=lambda scope: models[scope["plan"]])
    assert (urgent("Help!", plan="pro"), urgent("Help!", plan="free")) == (True, False)
    with pytest.raises(ArgumentError, match=r"model provider of urgent failed.*'plan'"):
        urgent("Help!")


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0, True), (0.6, True), (0.61, False), (1, False)]
)
def test_the_threshold_applies(threshold, expected):
    urgent = decision_agent(Triage.urgent, model=FixedDecisions(0.6), threshold=threshold)
    assert urgent("Help!") is expected


def test_the_threshold_provider_is_asked_at_each_call():
    urgent = decision_agent(
        Triage.urgent,
        model=FixedDecisions(0.6),
        threshold_provider=lambda scope: scope["bar"],
        output="urgent",
    )
    lower = agent(lambda bar: bar - 0.25, output="bar")
    result = loop(lower, urgent, until=lambda scope: scope["urgent"]).run(message="Help!", bar=1)
    steps = result.invocation.step.walk()
    thresholds = [
        step.input.thresholds["urgent"] for step in steps if isinstance(step, DecisionStep)
    ]
    assert thresholds == [0.75, 0.5]
    with pytest.raises(DeclarationError, match="threshold of urgent is 7"):
        urgent("Help!", bar=7)


def test_a_result_around_a_bool_takes_a_threshold():
    spam = decision_agent(Triage.spam, model=FixedDecisions(0.6), threshold=0.9)("Buy!")
    assert (spam.value, spam.response.model) == (False, "fixed")


@decide("Is it fine?")
def remembering(user: Annotated[int, MemoryId], message: str) -> bool: ...


@decide("Is it fine?")
def prying(state: Scope) -> bool: ...


MODEL = {"model": FixedDecisions(0.5)}


@pytest.mark.parametrize(
    ("declared", "options", "message"),
    [
        (Triage.urgent, {}, "exactly one of `model` and `model_provider`"),
        (Triage.urgent, {**MODEL, "model_provider": id}, "exactly one"),
        (Triage.urgent, {"model": 42}, "neither a decision model nor a chat model"),
        (Triage.urgent, {"model_provider": lambda: 1}, "function of one argument"),
        (Triage.urgent, {**MODEL, "threshold": 0.5, "threshold_provider": id}, "not both"),
        (Triage.urgent, {**MODEL, "threshold": 1.01}, "from 0 to 1"),
        (Triage.urgent, {**MODEL, "threshold": -0.1}, "from 0 to 1"),
        (Triage.urgent, {**MODEL, "threshold": float("nan")}, "from 0 to 1"),
        (Triage.topic, {**MODEL, "threshold": 0.5}, "does not answer with a bool"),
        (Triage.polite, {**MODEL, "threshold": 0}, "does not answer with a bool"),
        (Triage.topic, {**MODEL, "threshold_provider": id}, "does not answer with a bool"),
        (Triage.urgent, {**MODEL, "memory": 1}, "cannot take memory"),
        (Triage.urgent, {**MODEL, "tools": []}, "cannot take tools"),
        (Triage.urgent, {**MODEL, "retriever": 1}, "cannot take retriever"),
        (Triage.urgent, {**MODEL, "input_guardrails": []}, "cannot take input_guardrails"),
        (Triage.urgent, {**MODEL, "settings": {"seed": 1}}, "as ChatSettings"),
        (Triage.urgent, {**MODEL, "output": Key("n", str)}, "answers bool"),
        (remembering, MODEL, "cannot take a memory id"),
        (prying, MODEL, "cannot judge the whole scope"),
        (Triage, MODEL, "Give Triage.method"),
        (lambda message: True, MODEL, "has no question"),
    ],
)
def test_breaking_a_rule_fails_at_build_time(declared, options, message):
    with pytest.raises(DeclarationError, match=message):
        decision_agent(declared, **options)
