from dataclasses import replace
from typing import get_args

import pytest

from workbench import ExecutionSettings, Kernel, Prompt
from workbench.core.chat import ChatSettings
from workbench.core.hooks import (
    FunctionInvoked,
    FunctionInvoking,
    HookPoint,
    Hooks,
    PostChatCompletion,
    PreChatCompletion,
    PromptRendered,
    PromptRendering,
)
from workbench.core.messages import AiMessage, SystemMessage
from workbench.core.notes import HookNote
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.tools.functions import tool


@tool
def add(a: int, b: int) -> int:
    return a + b


def through_kernel(hooks):
    model = ScriptedModel(tool_call("sums-add", a=1, b=2), "It is 3.")
    kernel = Kernel(model, hooks=hooks)
    kernel.add_plugin(add, "sums")
    prompt = Prompt.of("Q: {{$text}}", name="ask")
    settings = ExecutionSettings(tool_choice="auto")
    return model, kernel.invoke_sync(prompt, {"text": "1+2"}, settings=settings)


@pytest.fixture(params=[through_kernel])
def ask(request):
    """Ask `Q: 1+2` of a model that calls the tool `add` and then answers."""
    return request.param


def hooked(point, function):
    hooks = Hooks()
    hooks.add(point, function, name="mine")
    return hooks


def changed_paths(result):
    steps = [result.invocation.step, *result.invocation.step.walk()]
    notes = [note for step in steps for note in step.noted(HookNote)]
    return [change.path for note in notes for change in note.changes]


def test_order_and_count_across_a_tool_round(ask):
    seen, hooks = [], Hooks()
    for point in get_args(HookPoint):
        hooks.add(point, lambda at: seen.append((type(at), getattr(at, "function", "")[-3:])))
    ask(hooks)
    assert seen == [
        (PromptRendering, "ask"),
        (PromptRendered, "ask"),
        (FunctionInvoking, "ask"),
        (PreChatCompletion, ""),
        (PostChatCompletion, ""),
        (FunctionInvoking, "add"),
        (FunctionInvoked, "add"),
        (PreChatCompletion, ""),
        (PostChatCompletion, ""),
        (FunctionInvoked, "ask"),
    ]


def test_prompt_rendering_changes_the_arguments(ask):
    model, result = ask(hooked(PromptRendering, lambda at: replace(at, arguments={"text": "2+2"})))
    assert model.requests[0].messages[-1].text == "Q: 2+2"
    assert changed_paths(result) == ["arguments.text"]


def test_prompt_rendered_changes_the_messages(ask):
    async def be_brief(at):
        return replace(at, messages=(SystemMessage("Be brief."), *at.messages))

    model, result = ask(hooked(PromptRendered, be_brief))
    assert [message.text for message in model.requests[0].messages] == ["Be brief.", "Q: 1+2"]
    assert changed_paths(result) == ["messages[0]"]


def test_function_invoking_changes_a_tools_arguments(ask):
    def more(at):
        return replace(at, arguments={**at.arguments, "b": 40}) if "b" in at.arguments else None

    model, result = ask(hooked(FunctionInvoking, more))
    assert model.requests[1].messages[-1].text == "41"
    assert changed_paths(result) == ["arguments.b"]


def test_function_invoked_changes_a_tools_result_and_the_answer(ask):
    model, result = ask(hooked(FunctionInvoked, lambda at: replace(at, result=f"[{at.result}]")))
    assert (model.requests[1].messages[-1].text, result.output) == ("[3]", "[It is 3.]")
    assert changed_paths(result) == ["result", "result"]


def test_pre_chat_completion_changes_every_request(ask):
    def cold(at):
        settings = at.request.settings | ChatSettings(temperature=0)
        return replace(at, request=replace(at.request, settings=settings))

    model, result = ask(hooked(PreChatCompletion, cold))
    assert [request.settings.temperature for request in model.requests] == [0, 0]
    assert changed_paths(result) == ["request.settings.temperature"] * 2


def test_post_chat_completion_changes_the_response(ask):
    def no_tools(at):
        return replace(at, response=replace(at.response, message=AiMessage("No sums.")))

    model, result = ask(hooked(PostChatCompletion, no_tools))
    assert (result.output, result.tool_executions, len(model.requests)) == ("No sums.", [], 1)
    assert "response.message.text" in changed_paths(result)


async def test_a_calls_hooks_join_the_kernels_by_priority_and_for_that_call_only():
    def appending(word):
        return lambda at: replace(at, result=f"{at.result} {word}")

    kernel, once = Kernel(), Hooks()
    kernel.add_plugin(add, "sums")
    name = kernel.hooks.add(FunctionInvoked, appending("global"))
    once.add(FunctionInvoked, appending("early"), priority=1)
    arguments = {"a": 1, "b": 2}
    assert (await kernel.invoke("add", arguments, hooks=once)).output == "3 early global"
    assert (await kernel.render(Prompt.of("{{add}}"), arguments))[0].text == "3 global"
    kernel.hooks.remove(name)
    assert (await kernel.invoke("add", arguments)).output == 3
