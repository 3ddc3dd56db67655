"""Verdicts, retries, and where guardrails are set."""

from typing import Protocol

import pytest

from tests.support import server as mock
from tests.support.services import Chat, lines, scripted
from workbench import (
    ChatMemory,
    GuardrailError,
    OutputError,
    ai_service,
    chat_model,
    user_message,
)
from workbench.guardrails import Verdict, regex
from workbench.rag import Source
from workbench.testing import tool_call


def giving(verdict, log=None, name="check"):
    def guardrail(request):
        if log is not None:
            log.append(f"{name} {request.text}")
        return verdict

    guardrail.name = name
    return guardrail


def test_functions_instances_and_classes_run_in_order_sync_or_async():
    log = []

    class Sync:
        def __call__(self, request):
            log.append("class")

    class Async:
        async def __call__(self, request):
            log.append("instance")
            return Verdict.ok()

    async def function(request):
        log.append("function")

    assert scripted("Hi", output_guardrails=[Sync, Async(), function])[0].say("a") == "Hi"
    assert log == ["class", "instance", "function"]


def test_a_guardrail_sees_the_message_the_memory_the_sources_and_the_context():
    seen = []
    service, _ = scripted(
        "One",
        "Two",
        memory=ChatMemory(),
        retriever=lambda query: [Source("A fact.")],
        output_guardrails=[seen.append],
    )
    service.say("a")
    service.say("b")
    request = seen[1]
    assert (request.text, request.user_message.text, request.stage) == ("Two", "b", "output")
    assert lines(request.memory) == ["user: a", "assistant: One"]
    assert (request.sources[0].text, request.context.method) == ("A fact.", "say")


def test_input_guardrails_get_the_rendered_message_before_retrieval():
    class Greeter(Protocol):
        @user_message("Greet {{it}}")
        def greet(self, name: str) -> str: ...

    log = []
    service, _ = scripted(
        "Hi",
        interface=Greeter,
        input_guardrails=[giving(Verdict.rewrite("clean"), log)],
        retriever=lambda query: log.append(f"search {query}") or [],
    )
    service.greet("Oslo")
    assert log == ["check Greet Oslo", "search clean"]


def test_a_rewrite_reaches_later_guardrails_the_caller_and_the_memory():
    log, memory = [], ChatMemory()
    service, model = scripted(
        "raw answer",
        memory=memory,
        input_guardrails=[giving(Verdict.rewrite("question")), giving(None, log)],
        output_guardrails=[giving(Verdict.rewrite("answer")), giving(None, log)],
    )
    assert service.say("raw question") == "answer"
    assert (log, lines(model.requests[0])) == (
        ["check question", "check answer"],
        ["user: question"],
    )
    assert lines(memory.messages) == ["user: question", "assistant: answer"]


@pytest.mark.parametrize(("stage", "requests"), [("input", 0), ("output", 1)])
def test_failures_are_raised_together_and_a_fatal_one_stops_the_chain(stage, requests):
    verdicts = Verdict.fail("one"), None, Verdict.fail("two"), Verdict.fatal("three"), None
    memory = ChatMemory()
    options = {f"{stage}_guardrails": [giving(verdict) for verdict in verdicts]}
    service, model = scripted("text", memory=memory, **options)
    with pytest.raises(GuardrailError, match=r"one.*two.*three") as raised:
        service.say("text")
    error = raised.value
    assert [verdict.outcome for verdict in error.verdicts] == ["fail", "pass", "fail", "fatal"]
    assert (error.code, error.text, error.invocation.name) == (
        f"{stage}_rejected",
        "text",
        "Chat.say",
    )
    assert (len(model.requests), memory.messages) == (requests, ())


@pytest.mark.parametrize("faulty", [lambda request: 1 / 0, lambda request: False])
def test_an_exception_or_a_value_that_is_no_verdict_is_fatal(faulty):
    log = []
    with pytest.raises(GuardrailError) as raised:
        scripted("Hi", output_guardrails=[faulty, giving(None, log)])[0].say("a")
    assert (raised.value.verdicts[0].outcome, log) == ("fatal", [])
    assert raised.value.__cause__ is not None


def test_a_message_cannot_be_asked_for_again():
    with pytest.raises(GuardrailError, match="no good"):
        scripted(input_guardrails=[giving(Verdict.retry("no good"))])[0].say("a")


@pytest.mark.parametrize(
    ("on_fail", "added"), [("retry", []), ("reprompt", ["assistant: bad", "user: Be good."])]
)
def test_a_second_attempt_has_the_question_and_the_tool_results(on_fail, added):
    log, runs = [], []

    def look() -> str:
        runs.append(1)
        return "seen"

    service, model = scripted(
        *(tool_call("look"), "bad", tool_call("look"), "good"),
        tools=[look],
        output_guardrails=[
            giving(None, log),
            regex(forbid="bad", on_fail=on_fail, instruction="Be good."),
        ],
    )
    assert service.say("Q") == "good"
    assert lines(model.requests[2]) == ["user: Q", "assistant: look", "tool: seen", *added]
    assert (log, len(runs)) == (["check bad", "check good"], 2)


@pytest.mark.parametrize(("options", "attempts"), [({}, 3), ({"max_output_retries": 0}, 1)])
def test_the_retries_run_out(options, attempts):
    service, model = scripted(otherwise="bad", output_guardrails=[regex(forbid="bad")], **options)
    with pytest.raises(GuardrailError) as raised:
        service.say("a")
    assert len(model.requests) == attempts
    assert [verdict.attempt for verdict in raised.value.verdicts] == [*range(1, attempts + 1)]


def test_guardrails_and_the_parser_share_one_budget():
    class Counter(Protocol):
        def count(self, text: str) -> int: ...

    options = {"interface": Counter, "output_guardrails": [regex(forbid="bad")]}
    assert scripted("bad", "many", "3", **options)[0].count("?") == 3
    with pytest.raises(OutputError):
        scripted("bad", "bad", "many", "3", **options)[0].count("?")


def test_usage_covers_all_attempts():
    with mock.serve(mock.says("bad", usage=(10, 1)), mock.says("ok", usage=(20, 2))) as server:
        model = chat_model("m", base_url=server.url)
        usage = (
            ai_service(Chat, model=model, output_guardrails=[regex(forbid="bad")]).result("a").usage
        )
    assert (usage.input_tokens, usage.output_tokens) == (30, 3)


def test_a_rewrite_without_a_text_does_not_blank_the_answer():
    service, _ = scripted("Hello", output_guardrails=[giving(Verdict.rewrite(None))])
    with pytest.raises(GuardrailError, match="rewrite takes a string"):
        service.say("Hi")
