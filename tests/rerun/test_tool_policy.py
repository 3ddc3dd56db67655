"""One policy decides every call: its stub, its recorded result, a permit, a person, or a stop."""

import pytest

from tests.support.recorded import Unreachable, plan, record, reloaded, settle
from workbench.core import gate
from workbench.core.chat import ChatSettings
from workbench.core.errors import ModelError
from workbench.core.steps import ToolStep
from workbench.memory.window import ChatMemory
from workbench.project.consent import Consent
from workbench.rerun.answers import LiveAnswers, Reuse
from workbench.rerun.policy import RerunPolicy, ToolStub
from workbench.services.pipeline import invoke
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.execution import ToolPolicy
from workbench.traces.file import Trace


@pytest.fixture
def sent():
    return []


@pytest.fixture
def email(sent):
    def email(to: str) -> str:
        sent.append(to)
        return f"Sent to {to}, number {len(sent)}"

    return email


@pytest.fixture
async def trace(email):
    return await record(plan(ScriptedModel(tool_call("email", to="ann"), "Sent."), tools=[email]))


async def live(trace, today, policy=None, **rules):
    answers = LiveAnswers(trace, trace.tree.roots[0], policy or RerunPolicy(), Reuse(**rules))
    with gate.answering_from(answers):
        await settle(invoke(today))
    return answers.rerun.turns[0]


def saying(approved):
    async def ask(name, arguments):
        return Consent(approved)

    return ask


@pytest.mark.parametrize(
    ("to", "policy", "result"),
    [
        ("ann", RerunPolicy(stubs={"email": [ToolStub(result="Stub")]}, run=True), "Stub"),
        ("ann", RerunPolicy(stubs={"email": [ToolStub({"to": "bob"}, "Stub")]}), "number 1"),
        ("ann", RerunPolicy(run=True), "number 1"),
        ("ann", RerunPolicy(run=["email"], afresh=True), "number 2"),
        ("ann", RerunPolicy(run=["other"], afresh=True), "number 1"),
        ("bob", RerunPolicy(run=True, ask=saying(False)), "number 2"),
        ("bob", RerunPolicy(ask=saying(True)), "number 2"),
        ("bob", RerunPolicy(ask=saying(False)), "did not allow email to run."),
        ("bob", RerunPolicy(run=["other"]), None),
    ],
)
@pytest.mark.parametrize("history", [None, ()], ids=["a recorded turn", "a case"])
async def test_the_order_of_the_policy(trace, email, sent, to, policy, result, history):
    model = ScriptedModel(tool_call("email", to=to), "Done.")
    swallowing = ToolPolicy(on_error=lambda error, call: str(error))
    today = plan(model, system="New", tools=[email], tool_policy=swallowing)
    turn = await live(trace, today, policy, history=history)
    if result is None:
        assert turn.error.code == "tool_not_allowed"
    else:
        assert turn.tool_executions[0].result.endswith(result)
    assert len(sent) == (2 if result == "number 2" else 1)


async def test_unchanged_requests_are_reused(trace, email, sent):
    turn = await live(trace, plan(Unreachable(), tools=[email]))
    assert (turn.text, sent) == ("Sent.", ["ann"])


async def test_the_same_call_gets_its_recorded_result_however_often(trace, email, sent):
    again = tool_call("email", to="ann")
    today = plan(ScriptedModel(again, again, "Twice."), system="New", tools=[email])
    turn = await live(trace, today, RerunPolicy(run=True))
    assert [ran.result for ran in turn.tool_executions] == ["Sent to ann, number 1"] * 2
    assert sent == ["ann"]


async def test_from_a_step_on_the_model_is_asked_with_the_new_settings(trace, email):
    model = ScriptedModel("Posted.", name="other")
    hotter = plan(model, tools=[email], settings=ChatSettings(temperature=1))
    start, ignored = trace.turns[0].chat_calls[1], frozenset({"model", "settings"})
    turn = await live(trace, hotter, start=start, ignored=ignored)
    assert [call.reused for call in turn.chat_calls] == [True, False]
    assert model.requests[0].settings.temperature == 1


async def test_the_call_that_a_rerun_starts_from_runs_again_or_stops_it(trace, email, sent):
    (start,) = trace.turns[0].steps(ToolStep)
    stopped = await live(trace, plan(ScriptedModel("x"), tools=[email]), start=start)
    assert (stopped.error.code, sent) == ("tool_not_allowed", ["ann"])
    await live(trace, plan(ScriptedModel("x"), tools=[email]), RerunPolicy(run=True), start=start)
    assert sent == ["ann", "ann"]


async def test_a_failed_model_call_is_asked_again():
    trace = await record(plan(ScriptedModel(ModelError("Down."))))
    assert (await live(trace, plan(ScriptedModel("Up.")))).text == "Up."


async def test_a_later_call_in_the_turn_remembers_the_new_answer():
    async def interview(model):
        memory = ChatMemory()
        with gate.invocation("interview"):
            for question in ("One", "Two"):
                await invoke(plan(model, question, memory=memory))

    events = []
    with gate.listening(events.append):
        await interview(ScriptedModel("old", "x"))
    trace, model = reloaded(Trace.of(events)), ScriptedModel("new", "y")
    (turn,) = trace.tree.roots

    with gate.answering_from(LiveAnswers(trace, turn, RerunPolicy(), Reuse(start=turn))):
        await settle(interview(model))
    assert [message.text for message in model.requests[1].messages[1:]] == ["One", "new", "Two"]
