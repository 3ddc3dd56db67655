"""Hooks that answer in place of a call or after its failure, and changes made in place."""

from dataclasses import replace

import pytest

from tests.services.test_return_types import Asking, Pet
from tests.support.services import lines, scripted
from workbench import (
    AiMessage,
    ChatCompletionFailed,
    ChatMemory,
    ChatResponse,
    DeclarationError,
    FunctionFailed,
    FunctionInvoked,
    FunctionInvoking,
    GuardrailError,
    Hooks,
    Kernel,
    ModelError,
    PostChatCompletion,
    PreChatCompletion,
    PromptRendering,
    Result,
    replay,
    with_options,
)
from workbench.core.notes import HookNote
from workbench.guardrails import regex
from workbench.testing import capture, tool_call


def hooked(point, function):
    hooks = Hooks()
    hooks.add(point, function, name="mine")
    return hooks


def changed(result):
    notes = result.invocation.step.walk(), [result.invocation.step]
    steps = dict.fromkeys(step for group in notes for step in group)
    return [(c.path, c.after) for s in steps for note in s.noted(HookNote) for c in note.changes]


def stock(item: str) -> int:
    raise LookupError("The warehouse is down.")


def test_a_cache_answers_for_the_model_and_a_replay_needs_neither(tmp_path):
    cache = {"Hi": "Cached"}
    hooks = hooked(
        PreChatCompletion, lambda at: replace(at, response=cache.get(at.request.messages[-1].text))
    )
    service, model = scripted(hooks=hooks)
    with capture() as captured:
        result = service.result("Hi")
    assert (result.output, result.usage.total_tokens, result.invocation.cost) == ("Cached", 0, 0)
    assert changed(result) == [("response", "Cached")] and list(service.stream("Hi")) == ["Cached"]
    captured.save(tmp_path / "t.json")
    for _ in range(2):
        with replay(tmp_path / "t.json"):
            assert service.result("Hi").output == "Cached"
        cache.clear()
    assert not model.requests


def test_a_replay_does_not_hide_a_hook_that_now_answers(tmp_path):
    with capture() as captured:
        scripted("Real")[0].say("Hi")
    captured.save(tmp_path / "t.json")
    hooks = hooked(PreChatCompletion, lambda at: replace(at, response="New"))
    with replay(tmp_path / "t.json"):
        assert scripted(hooks=hooks)[0].say("Hi") == "New"


def test_a_fallback_is_parsed_like_the_models_own_answer_and_replays(tmp_path):
    hooks = hooked(
        ChatCompletionFailed, lambda at: replace(at, response=f'{{"name": "{at.error}"}}')
    )
    service, _ = scripted(ModelError("Down"), interface=Asking[Result[Pet]], hooks=hooks)
    with capture() as captured:
        result = service.ask("?")
    assert [call.status for call in result.invocation.chat_calls] == ["failed", "ok"]
    captured.save(tmp_path / "t.json")
    with replay(tmp_path / "t.json"):
        assert service.ask("?").output == result.output == Pet("Down")


def test_text_that_the_caller_has_is_never_followed_by_a_fallback():
    class Breaking:
        name = "breaking"

        async def chat(self, request, sink):
            sink.text("Half an answer, ")
            raise ModelError("Broke off")

    hooks = hooked(ChatCompletionFailed, lambda at: replace(at, response="Other"))
    hooks.add(FunctionFailed, lambda at: replace(at, result="Other"))
    service = with_options(scripted(hooks=hooks)[0], model=Breaking())
    assert service.say("?") == "Other"
    with pytest.raises(ModelError):
        list(service.stream("?"))


@pytest.mark.parametrize("point", [FunctionInvoking, FunctionFailed])
def test_a_hook_answers_for_a_tool(point, tmp_path):
    hooks = hooked(point, lambda at: replace(at, result=7) if "stock" in at.function else None)
    service, model = scripted(tool_call("stock", item="lamp"), "Seven", tools=[stock], hooks=hooks)
    with capture() as captured:
        result = service.result("?")
    assert lines(model.requests[1])[-1] == "tool: 7" and result.tool_executions[0].result == "7"
    assert changed(result) == [("result", 7)]
    captured.save(tmp_path / "t.json")
    with replay(tmp_path / "t.json"):
        assert service.result("?").tool_executions == result.tool_executions

    kernel = Kernel(hooks=hooks)
    kernel.add_plugin(stock, "shop")
    assert kernel.invoke_sync("shop.stock", "lamp").output == 7


@pytest.mark.parametrize("point", [FunctionInvoking, FunctionFailed])
def test_a_hook_answers_for_a_method_but_not_past_a_guardrail(point):
    memory, hooks = ChatMemory(), hooked(point, lambda at: replace(at, result="Closed"))
    guardrails = [regex(forbid="secret")]
    service, _ = scripted(hooks=hooks, memory=memory, input_guardrails=guardrails)
    assert list(service.stream("Hi")) == ["Closed"]
    assert lines(memory.messages) == ["user: Hi", "assistant: Closed"]
    with pytest.raises(GuardrailError):
        service.say("secret")


def test_none_is_a_result_too():
    hooks = hooked(FunctionInvoking, lambda at: replace(at, result=None))
    assert scripted(interface=Asking[Pet | None], hooks=hooks)[0].ask("?") is None


def test_a_hook_may_accept_an_answer_that_was_cut_off():
    def accept(at):
        return replace(at, response=replace(at.response, finish_reason="stop"))

    half = ChatResponse(AiMessage("Half"), "length")
    service, _ = scripted(half, half, hooks=hooked(PostChatCompletion, accept))
    assert service.say("?") == "Half" and service.result("?").invocation.incomplete is None


def test_a_change_in_place_is_traced():
    hooks = hooked(PromptRendering, lambda at: at.arguments.update(question="Other"))
    hooks.add(FunctionInvoked, lambda at: at.result.tags.append("good"))
    service, model = scripted('{"name": "Rex"}', interface=Asking[Result[Pet]], hooks=hooks)
    result = service.ask("?")
    assert model.requests[0].messages[0].text.startswith("Other")
    assert sorted(changed(result)) == [("arguments.question", "Other"), ("result.tags[0]", "good")]


def test_a_hook_that_sets_the_wrong_type_is_named():
    hooks = hooked(PostChatCompletion, lambda at: replace(at, response="Hi"))
    with pytest.raises(DeclarationError, match=r"'mine' set response.*ChatResponse"):
        scripted("Hi", hooks=hooks)[0].say("?")


def test_the_last_hook_learns_the_id_of_the_completion():
    ids, reply = [], ChatResponse(AiMessage("Hi"), "stop", id="chatcmpl-7")
    scripted(reply, hooks=hooked(FunctionInvoked, lambda at: ids.append(at.completion_id)))[0].say(
        "?"
    )
    assert ids == ["chatcmpl-7"]
