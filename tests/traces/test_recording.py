import asyncio
import contextlib
from dataclasses import replace

import pytest

from tests.support.recorded import Unreachable, plan, record, reloaded, rerun
from workbench import replay
from workbench.core import gate
from workbench.core.concurrency import run_sync
from workbench.core.errors import ModelError, ReplayError
from workbench.core.events import Ended, Failure, Started
from workbench.core.failures import describe_failure
from workbench.core.messages import AiMessage, ToolCall, ToolMessage, UserMessage
from workbench.core.payloads import ChatInput
from workbench.core.steps import PromptStep, ToolStep
from workbench.guardrails.verdicts import Verdict
from workbench.memory.window import ChatMemory
from workbench.models.calls import call_embedding, call_moderation
from workbench.models.protocols import Embeddings, Moderation
from workbench.services.pipeline import invoke
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.execution import ToolPolicy
from workbench.traces.failures import recorded_error
from workbench.traces.file import Trace, save_trace
from workbench.traces.history import history_at


@pytest.fixture
def sent():
    return []


@pytest.fixture
def email(sent):
    def email(to: str) -> str:
        sent.append(to)
        if to == "nobody":
            raise LookupError("No such address.")
        return f"Sent to {to}, number {len(sent)}"

    return email


def test_replay_answers_sync_code_from_a_file_and_touches_nothing(tmp_path, email, sent):
    model = ScriptedModel(tool_call("email", to="ann"), "It is sent.")
    trace = run_sync(record(plan(model, tools=[email], memory=ChatMemory())))
    save_trace(trace, tmp_path / "t.json")
    memory, pieces = ChatMemory(), []
    memory.add(UserMessage("Other"), AiMessage("history"))

    with replay(tmp_path / "t.json"):
        again = plan(Unreachable(), tools=[email], memory=memory, on_text=pieces.append)
        result = run_sync(invoke(again))

    assert (result.output, pieces) == ("It is sent.", ["It", " is", " sent."])
    assert result.tool_executions[0].result == "Sent to ann, number 1"
    assert (sent, len(memory.messages)) == (["ann"], 2)


async def test_leaving_the_recording_names_the_step_and_the_change():
    trace = await record(plan(ScriptedModel("Hi.")))
    expected = 'turn1/chat#0 differs .*system message was "Be brief." and is now "Be kind."'
    with replay(trace), pytest.raises(ReplayError, match=expected):
        await invoke(plan(Unreachable(), system="Be kind."))


async def test_one_call_too_many_is_not_answered_twice():
    trace = await record(plan(ScriptedModel("Hi.")))
    once_more = [lambda request: Verdict.retry("Again.")]
    with replay(trace), pytest.raises(ReplayError, match="turn1/chat#1 is not in the recording"):
        await invoke(plan(Unreachable(), output_guardrails=once_more))


async def test_code_that_catches_everything_cannot_hide_it():
    async def lenient(request):
        with contextlib.suppress(Exception):
            await invoke(plan(Unreachable(), "new", service="judge"))

    trace = await record(plan(ScriptedModel("Hi.")))
    with pytest.raises(ReplayError, match="invocation:judge#0/chat#0"), replay(trace):
        await invoke(plan(Unreachable(), output_guardrails=[lenient]))


async def test_call_ids_and_the_spelling_of_arguments_do_not_count(email):
    def history(id, arguments):
        async def render(_):
            call = AiMessage(tool_calls=(ToolCall(id, "email", arguments),))
            return UserMessage("Go"), call, ToolMessage(id, "email", "Sent")

        return render

    trace = await record(plan(ScriptedModel("Done."), render=history("a", '{"x":1,"y":2}')))
    _, diff = await rerun(trace, plan(Unreachable(), render=history("b", '{"y": 2, "x": 1}')))
    assert not diff.differences


async def test_a_recorded_failure_reaches_handlers_as_its_own_type(email):
    def handle(error, call):
        return f"{isinstance(error, LookupError)}: {error}"

    options = {"tools": [email], "tool_policy": ToolPolicy(on_error=handle)}
    model = ScriptedModel(tool_call("email", to="nobody"), ModelError("Down.", code="server"))
    trace = await record(plan(model, **options))
    with replay(trace), pytest.raises(ModelError, match="Down") as raised:
        await invoke(plan(Unreachable(), **options))
    assert raised.value.code == "server"
    assert raised.value.invocation.tool_executions[0].result == "True: No such address."


@pytest.mark.parametrize(
    "name",
    ["KeyError", "UnicodeDecodeError", "OSError", "SyntaxError", "SystemExit", "eval", "Mine"],
)
def test_any_recorded_type_becomes_an_ordinary_exception(name):
    failure = Failure("exception", "It broke.", name)
    error = recorded_error(failure)
    assert isinstance(error, Exception)
    assert describe_failure(error) == failure


async def test_an_interrupted_turn_is_reproduced_up_to_its_end(email):
    trace = await record(plan(ScriptedModel(tool_call("email", to="a"), "Half way"), tools=[email]))
    cut = reloaded(Trace(trace.events[:-3]))
    new, diff = await rerun(cut, plan(Unreachable(), tools=[email]))
    assert diff.first is None
    assert (new.turns[0].status, new.turns[0].chat_calls[1].streamed()) == ("cancelled", "Half")


async def test_a_time_out_around_a_nested_call_happens_again():
    def checked(model):
        async def impatient(request):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:

                    def run_out(event):
                        if type(event) is Started and isinstance(event.input, ChatInput):
                            limit.reschedule(0)

                    await invoke(plan(model, service="judge", listeners=[run_out]))

        return [impatient]

    stalls = ScriptedModel(lambda request: asyncio.Event().wait())
    trace = await record(plan(ScriptedModel("Hi."), output_guardrails=checked(stalls)))
    new, diff = await rerun(trace, plan(Unreachable(), output_guardrails=checked(Unreachable())))
    assert not diff.differences
    assert (new.turns[0].status, new.turns[0].nested[0].status) == ("ok", "cancelled")


async def test_embeddings_and_moderation_are_served():
    class Models:
        name = "m"

        async def embed(self, texts):
            return Embeddings([[0.5, 2.0]])

        async def moderate(self, texts):
            return Moderation(True, ("spam",))

    async def ask(model):
        return await call_embedding(model, ["a"]), await call_moderation(model, ["a"])

    events = []
    with gate.listening(events.append):
        answers = await ask(Models())
    with replay(reloaded(Trace.of(events))):
        assert await ask(Unreachable()) == answers


async def test_the_inside_of_a_reused_tool_is_reported_as_not_checked():
    async def expert() -> str:
        return (await invoke(plan(ScriptedModel("42"), service="expert"))).output

    trace = await record(plan(ScriptedModel(tool_call("expert"), "42"), tools=[expert]))
    _, diff = await rerun(trace, plan(Unreachable(), tools=[expert]))
    assert not diff.differences
    assert [step.address for step in diff.not_checked] == ["turn1/tool:expert#0"]


async def test_a_step_whose_answer_was_cut_out_is_a_replay_error():
    trace = await record(plan(ScriptedModel("Hi.")))
    emptied = Trace(
        tuple(replace(e, output=type(e.output)()) if type(e) is Ended else e for e in trace.events)
    )
    with replay(emptied), pytest.raises(ReplayError, match="has no answer"):
        await invoke(plan(Unreachable()))


async def test_history_at_any_point(email):
    model = ScriptedModel("First.", tool_call("email", to="ann"), "bad", "Good.")
    good = [lambda request: Verdict.reprompt("Better.") if request.text == "bad" else None]
    options = {"memory": ChatMemory(), "tools": [email], "output_guardrails": good}
    trace = await record(plan(model, "One", **options), plan(model, "Two", **options))
    turn = trace.turns[1]

    def texts(step):
        return [message.text for message in history_at(step)]

    assert texts(turn.steps(PromptStep)[0]) == ["One", "First."]
    assert texts(turn.steps(ToolStep)[0]) == ["One", "First.", "Two", "", "Sent to ann, number 1"]
    assert texts(turn.chat_calls[1])[-1] == "bad"
    assert history_at(turn.step) == history_at(turn.chat_calls[2]) == options["memory"].messages
