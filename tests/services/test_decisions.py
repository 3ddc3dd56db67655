import asyncio
import enum
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import pytest

from tests.support.decisions import FixedDecisions
from workbench import ArgumentError, ChatSettings, DeclarationError, Invocation, ModelError, Usage
from workbench.core.steps import StepTree
from workbench.services.decisions import (
    Choice,
    DecisionResult,
    Scale,
    YesNoAnswer,
    decide,
    decision_service,
)
from workbench.testing.scripted import ScriptedModel


class Team(enum.Enum):
    BILLING = "Invoices and payments"
    TECH_SUPPORT = "tech_support"
    SALES = 3


class Level(enum.Enum):
    LOW = 30
    MEDIUM = 20
    HIGH = 10


@dataclass
class Triage:
    urgent: Annotated[bool, "Is it urgent?"]
    team: Annotated[Choice[Team], "Who handles it?"]
    needs_reply: YesNoAnswer


class Desk(Protocol):
    @decide("Is it spam?")
    def spam(self, text: str) -> bool: ...

    @decide("Is it spam?")
    async def spam_later(self, text: str) -> bool: ...

    @decide("Is it spam?")
    def how_spammy(self, text: str) -> YesNoAnswer: ...

    @decide("Who handles it?")
    def team(self, text: str) -> Team: ...

    @decide("Who handles it?")
    def choose(self, text: str) -> Choice[Team]: ...

    @decide("How many stars?")
    def stars(self, text: str) -> Literal[1, 2, 3]: ...

    @decide("How severe is it?")
    def severity(self, text: str) -> Scale[Level]: ...

    @decide()
    def triage(self, text: str) -> Triage: ...

    @decide("Does the reply help?")
    def helps(self, ticket: dict, reply: str = "Hi") -> DecisionResult[bool]: ...


def desk(*replies, **options):
    return decision_service(Desk, model=FixedDecisions(*replies), **options)


@pytest.mark.parametrize(
    ("yes", "threshold", "expected"),
    [(0.5, None, True), (0.49, None, False), (0.8, 0.9, False), (0.25, 0.25, True), (0, 0, True)],
)
def test_a_bool_is_true_from_the_threshold_on(yes, threshold, expected):
    assert desk(yes, threshold=threshold).spam("x") is expected


def test_a_yes_no_answer_has_the_probability_of_yes():
    answer = desk(0.3).how_spammy("x")
    assert answer.probability == 0.3
    assert not answer


def test_an_enum_or_literal_gives_the_likeliest_option():
    assert desk({"billing": 0.2, "tech support": 0.8}).team("x") is Team.TECH_SUPPORT
    assert desk({"2": 1}).stars("x") == 2


def test_a_value_that_says_more_than_the_name_describes_the_option():
    model = FixedDecisions({"sales": 1})
    decision_service(Desk, model=model).team("x")
    [question] = model.requests[0].questions
    assert question.options == ("billing", "tech support", "sales")
    assert question.descriptions == {"billing": "Invoices and payments"}


def test_a_choice_has_all_probabilities_and_the_margin():
    choice = desk({"billing": 0.25, "tech support": 0.15, "sales": 0.6}).choose("x")
    assert choice.option is Team.SALES
    assert choice.probabilities == {Team.BILLING: 0.25, Team.TECH_SUPPORT: 0.15, Team.SALES: 0.6}
    assert choice.margin == pytest.approx(0.35)


def test_a_scale_rises_in_declared_order_whatever_the_values():
    scale = desk({"high": 0.3, "medium": 0.5, "low": 0.2}).severity("x")
    assert list(scale.probabilities) == [Level.LOW, Level.MEDIUM, Level.HIGH]
    assert scale.level is Level.MEDIUM
    assert scale.mean == pytest.approx(1.1)
    assert [scale.at_least(level) for level in Level] == pytest.approx([1, 0.8, 0.3])
    with pytest.raises(ArgumentError, match="not one of the levels"):
        scale.at_least(Team.SALES)


def test_a_dataclass_asks_one_question_a_field_in_one_call():
    model = FixedDecisions(0.9, {"sales": 1}, 0.2)
    triage = decision_service(Desk, model=model).triage("x")
    [request] = model.requests
    assert [(q.name, q.text, q.kind) for q in request.questions] == [
        ("urgent", "Is it urgent?", "yes_no"),
        ("team", "Who handles it?", "choice"),
        ("needs_reply", "Needs reply?", "yes_no"),
    ]
    assert triage.urgent is True
    assert (triage.team.option, triage.needs_reply.probability) == (Team.SALES, 0.2)


def test_a_result_adds_the_raw_response():
    result = desk(0.75).helps({})
    assert result.value is True
    assert result.response.answers["helps"].probabilities == {"yes": 0.75, "no": 0.25}
    assert (result.response.model, result.response.usage) == ("fixed", Usage(10, 1))


def test_the_arguments_are_the_input_and_the_settings_reach_the_model():
    model = FixedDecisions(1)
    service = decision_service(Desk, model=model, settings=ChatSettings(seed=7))
    service.spam("{{it}} stays")
    service.helps(ticket={"é": 1})
    assert [r.input for r in model.requests] == ["{{it}} stays", 'ticket: {"é": 1}\nreply: Hi']
    assert model.requests[0].settings.seed == 7
    with pytest.raises(TypeError, match=r"Desk.spam\(\): missing"):
        service.spam()


def test_without_probabilities_the_answer_stands_and_asking_for_them_raises():
    assert desk("yes").spam("x") is True
    answer, choice = desk("yes").how_spammy("x"), desk("sales").choose("x")
    scale = desk("low").severity("x")
    assert (answer.yes, choice.option, scale.level) == (True, Team.SALES, Level.LOW)
    assert answer.distribution is choice.distribution is scale.distribution is None
    for ask in (
        lambda: answer.probability,
        lambda: choice.probabilities,
        lambda: choice.margin,
        lambda: scale.mean,
        lambda: scale.at_least(Level.LOW),
        lambda: desk("yes", threshold=0.9).spam("x"),
    ):
        with pytest.raises(ModelError, match="gives no log-probabilities"):
            ask()


def test_a_number_that_a_chat_model_writes_is_no_probability():
    service = decision_service(Desk, model=ScriptedModel("Yes, with probability 0.93"))
    assert service.how_spammy("x") == YesNoAnswer(True, None)


async def test_async_methods_run_side_by_side():
    service = desk(lambda text, question: float(text))
    assert await asyncio.gather(service.spam_later("1"), service.spam_later("0")) == [True, False]


def test_a_call_is_an_invocation_with_one_decision_step():
    events = []
    desk(0.75, threshold=0.8, listeners=[events.append]).spam("Buy now")
    invocation = Invocation(StepTree(events).roots[0])
    [step] = invocation.model_calls
    assert (invocation.name, invocation.output, step.kind) == ("Desk.spam", False, "decision")
    assert step.input.thresholds == {"spam": 0.8}
    assert step.input.questions[0].text == "Is it spam?"
    assert step.output.answers["spam"].probabilities == {"yes": 0.75, "no": 0.25}
    assert invocation.total_usage == Usage(10, 1)


@pytest.mark.parametrize(
    ("reply", "fault"),
    [("maybe", "unknown answer"), ({"yes": 0.2}, "add up"), ({"yes": 1, "or": 0}, "other options")],
)
def test_a_faulty_decision_model_is_named(reply, fault):
    with pytest.raises(ModelError, match=f"fixed gave .*{fault}.*'spam'"):
        desk(reply).spam("x")


def _interface(returns, question="Is it?"):
    def judge(self, text): ...

    judge.__annotations__ = {} if returns is ... else {"return": returns}
    return type("Judge", (), {"judge": judge if question is None else decide(question)(judge)})


@dataclass
class Wordy:
    reason: str


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        (_interface(str), "Judge.judge has the type str"),
        (_interface(Choice), "Judge.judge has the type Choice"),
        (_interface(Scale[int]), "Judge.judge has the type"),
        (_interface(Wordy), "Wordy.reason of Judge.judge"),
        (_interface(...), "Judge.judge has no return type"),
        (_interface(bool, None), "Judge.judge has no question"),
        (_interface(bool, " "), "Judge.judge asks nothing"),
        (_interface(Literal["a"]), "two or more options"),
        (_interface(Literal["a", "A"]), "two or more options"),
        (type("Empty", (), {}), "Empty has no methods"),
    ],
)
def test_mistakes_raise_when_the_service_is_built(interface, message):
    with pytest.raises(DeclarationError, match=message):
        decision_service(interface, model=FixedDecisions(1))


@pytest.mark.parametrize("threshold", [-0.1, 1.1, float("nan"), "high", True])
def test_a_threshold_is_between_0_and_1(threshold):
    with pytest.raises(DeclarationError, match="from 0 to 1"):
        desk(1, threshold=threshold)


def test_types_defined_in_a_function_may_be_named_by_strings():
    class Size(enum.Enum):
        SMALL = 1
        LARGE = 2

    class Sizer(Protocol):
        @decide("How large?")
        def size(self, thing: str) -> "Size": ...

    assert decision_service(Sizer, model=FixedDecisions("large")).size("x") is Size.LARGE
