"""A request that is too long for the model is sent again with less of the history."""

import pytest

from tests.support.cli import run, write_project
from tests.support.server import error, says, serve
from workbench import ChatMemory, ModelError, ai_service, replay, tool
from workbench.core.messages import AiMessage, ToolCall, ToolMessage, UserMessage
from workbench.core.notes import TrimmedNote, WarningNote
from workbench.testing import ScriptedModel, tool_call
from workbench.traces.file import Trace

LOG = "first line\n" + "GET /health 200\n" * 9000 + "last line"


class Desk:
    def chat(self, message: str) -> str: ...


@tool
def read_log() -> str:
    """Read the log."""
    return LOG


def model_reading(characters):
    def reply(request):
        if sum(len(message.text) for message in request.messages) > characters:
            return ModelError("Too long.", code="context_length")
        return tool_call("read_log") if request.messages[-1].text == "Read" else "Ok."

    return ScriptedModel(otherwise=reply)


@pytest.mark.parametrize("window", [{}, {"max_messages": 20}, {"max_tokens": 2000}])
def test_a_huge_result_fails_only_its_own_turn(window):
    model = model_reading(5000)
    desk = ai_service(Desk, model=model, tools=[read_log], memory=ChatMemory(**window))
    desk.chat("I am Ada.")
    with pytest.raises(ModelError, match="Too long") as failed:
        desk.chat("Read")
    assert "The result of read_log" in failed.value.invocation.step.noted(WarningNote)[0].message
    assert model.requests[-1].messages[-1].text == LOG  # the current turn is never cut
    for _ in range(2):
        assert desk.chat("Hello?") == "Ok."
        sent = model.requests[-1].messages
        assert sent[0].text == "I am Ada."
        assert sent[4].text.startswith("first line") and sent[4].text.endswith("last line")
        assert f"[{len(LOG) - 1300:,} characters were cut here" in sent[4].text


def test_old_turns_give_way_whole_and_it_replays():
    memory, model, events = ChatMemory(), model_reading(3000), []
    for number in range(32):
        call = ToolCall(f"c{number}", "read_log", "{}")
        memory.add(
            UserMessage(f"Question {number}"),
            AiMessage(tool_calls=(call,)),
            ToolMessage(call.id, call.name, "x" * 300),
            AiMessage("Ok."),
        )
    desk = ai_service(Desk, model=model, memory=memory, listeners=[events.append])
    assert desk.chat("Hello?") == "Ok."
    assert [len(request.messages) for request in model.requests] == [129, 65, 33]
    assert model.requests[-1].messages[0].text == "Question 24"
    trace = Trace.of(events)
    assert trace.tree.roots[0].noted(TrimmedNote) == [TrimmedNote("context", 24)]
    assert len(memory.messages) == 130

    with replay(trace):
        assert ai_service(Desk, model=ScriptedModel(), memory=ChatMemory()).chat("Hello?") == "Ok."


def test_a_message_that_is_too_long_by_itself_fails_after_one_more_try():
    model = model_reading(1000)
    desk = ai_service(Desk, model=model, memory=ChatMemory())
    for _ in range(10):
        desk.chat("Hi")
    with pytest.raises(ModelError, match="Too long"):
        desk.chat("word " * 1000)
    assert len(model.requests) == 12
    desk.chat("Hi")
    assert len(model.requests[-1].messages) == 21


def test_commands_show_the_cut_and_check_offline(tmp_path):
    def reply(request):
        if sum(len(message["content"]) for message in request["messages"]) > 1000:
            return error(400, "This model's maximum context length is 250 tokens.")
        return says("Ok.")

    with serve(otherwise=reply) as server:
        write_project(tmp_path, server.url)
        for word in ("one ", "two ", "six "):
            ran = run("ask", word * 100, "--conversation", "c", cwd=tmp_path)
    assert ran.status == 0
    words = "too long for the model's context: left out 1 earlier turn"
    assert words in ran.err
    assert words in run("replay", "last", "--plain", cwd=tmp_path).out
    assert run("replay", "last", "--check", cwd=tmp_path).status == 0
