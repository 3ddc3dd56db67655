"""A reply that was cut off, refused or filtered is never taken as whole."""

from collections.abc import Iterator
from contextlib import suppress

import pytest

from tests.services.test_return_types import Asking
from tests.support import server as mock
from tests.support.cli import run, write_project
from tests.support.services import scripted
from workbench import (
    AiMessage,
    ChatMemory,
    ChatResponse,
    GuardrailError,
    Kernel,
    OutputError,
    PartialStream,
    Prompt,
    Result,
    TokenStream,
    ToolCall,
    decide,
    decision_service,
)
from workbench.guardrails import judge, length
from workbench.rag import ExpandQuery, RetrievalAugmentor
from workbench.testing import ScriptedModel, capture

CODES = {
    "length": "output_cut_off",
    "refusal": "output_refused",
    "content_filter": "output_filtered",
}


def cut(text, reason="length"):
    return ChatResponse(AiMessage(text), reason)


@pytest.mark.parametrize("reason", CODES)
@pytest.mark.parametrize(
    "kind",
    [str, AiMessage, None, int, Result[int], Result[None], Iterator[str], PartialStream[int]],
)
def test_it_is_an_error_that_carries_the_text(kind, reason):
    memory = ChatMemory()
    service, model = scripted(cut("12", reason), interface=Asking[kind], memory=memory)
    with pytest.raises(OutputError) as raised:
        list(service.ask("?"))
    assert (raised.value.code, raised.value.text) == (CODES[reason], "12")
    assert len(model.requests) == 1 and not memory.messages


def test_the_types_that_show_the_finish_reason_return_it():
    result = scripted(cut("Half"), interface=Asking[Result[str]])[0].ask("?")
    streamed = scripted(cut("Half"), interface=Asking[TokenStream])[0].ask("?").result()
    for found in (result, streamed):
        assert (found.output, found.finish_reason) == ("Half", "length")
        assert found.invocation.incomplete.code == "output_cut_off"
    assert scripted("Whole")[0].result("?").invocation.incomplete is None


def test_a_guardrail_may_still_ask_again():
    service, _ = scripted(cut("far too lo"), "Short", output_guardrails=[length(max_words=1)])
    assert service.say("?") == "Short"


@pytest.mark.parametrize("arguments", ["", '{"folder": "tm', '{"folder": "tmp"}'])
def test_its_tool_calls_never_run(arguments):
    ran = []

    def clear(folder: str = "/") -> None:
        ran.append(folder)

    half = ChatResponse(AiMessage(tool_calls=(ToolCall("1", "clear", arguments),)), "length")
    with pytest.raises(OutputError, match="calls clear was cut off"):
        scripted(half, "Done.", tools=[clear])[0].result("?")
    assert not ran


def test_a_prompt_that_a_template_calls_must_be_whole():
    kernel = Kernel(ScriptedModel(cut("Half"), "Outer"))
    kernel.add_plugin(Prompt.of("Inner", name="inner"), "text")
    with pytest.raises(OutputError, match=r"text\.inner.*cut off"):
        kernel.invoke_sync(Prompt.of("Use {{text.inner}}"))


def test_a_judge_and_a_query_rewriter_must_answer_whole():
    judging = judge(ScriptedModel(cut('{"reason": "", "passed": true}', "content_filter")), "Kind")
    with pytest.raises(GuardrailError, match="content filter"):
        scripted("Hi", output_guardrails=[judging])[0].say("?")
    rewriter = ExpandQuery(ScriptedModel(cut("refund poli")))
    augmentor = RetrievalAugmentor(lambda query: [], transformer=rewriter)
    with pytest.raises(OutputError, match="max_tokens"):
        scripted("Hi", augmentor=augmentor)[0].say("?")


class Safety:
    @decide("Is it safe?")
    def safe(self, text: str) -> bool: ...


@pytest.mark.parametrize(
    "reply",
    [
        cut("No, I cannot help with that.", "refusal"),
        cut("One might say yes, were it"),
        "No idea.",
        "Yes and no.",
        "yes/no",
    ],
)
def test_a_decision_is_not_read_from_what_only_resembles_an_answer(reply):
    with pytest.raises(OutputError):
        decision_service(Safety, model=ScriptedModel(reply)).safe("x")


def test_a_decision_needs_only_the_beginning():
    reply = cut("Yes, there is no risk in")
    assert decision_service(Safety, model=ScriptedModel(reply)).safe("x") is True


@pytest.mark.parametrize(("method", "status"), [("say", "failed"), ("result", "ok")])
def test_a_rerun_from_the_recorded_messages_ends_as_the_turn_did(tmp_path, method, status):
    with capture() as captured, suppress(OutputError):
        getattr(scripted(cut("Half"))[0], method)("?")
    captured.save(tmp_path / "t.json")
    with mock.serve(mock.completion("Other ha", finish_reason="length")) as server:
        write_project(tmp_path, server.url)
        ran = run("replay", "t.json", "--live", "--model", "mock", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["status"], ran.json["finish_reason"]) == (1, status, "length")
    assert "Error" not in ran.err or status == "failed"
