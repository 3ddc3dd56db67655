"""TokenStream, and the moderation that holds it back."""

import asyncio
import threading
from typing import Protocol

import pytest

from tests.support import server as mock
from tests.support.services import Chat, lines, scripted
from workbench import (
    ChatMemory,
    Ended,
    ModelError,
    ModerationError,
    Started,
    Streamed,
    TokenStream,
    WorkbenchError,
    ai_service,
    chat_model,
    moderate,
    moderation_model,
)
from workbench.core.payloads import ChatOutput
from workbench.guardrails import regex
from workbench.rag import Source
from workbench.testing import ScriptedModel, tool_call


class AsyncStreams(Protocol):
    async def stream(self, message: str) -> TokenStream: ...


@moderate
class Moderated(Chat, Protocol): ...


def test_it_iterates_text_any_number_of_times_and_gives_the_result():
    stream = scripted("One two three")[0].stream("Count")
    assert list(stream) == list(stream) == ["One", " two", " three"]
    assert stream.done and stream.result().output == "One two three"


async def test_it_iterates_and_is_awaited_in_async_code():
    service, _ = scripted("One two", interface=AsyncStreams)
    async with await service.stream("Count") as stream:
        assert [piece async for piece in stream] == ["One", " two"]
        assert (await stream).finish_reason == "stop"
    assert [piece async for piece in scripted("A b")[0].stream("?")] == ["A", " b"]


def test_it_starts_at_the_call_and_finishes_with_no_reader():
    memory, ended = ChatMemory(), threading.Event()
    roots = []

    def listen(event):
        if isinstance(event, Started) and event.kind == "invocation":
            roots.append(event.step)
        elif isinstance(event, Ended) and event.step in roots:
            ended.set()

    scripted("Hello", memory=memory, listeners=[listen])[0].stream("Hi")
    assert ended.wait(60)
    assert lines(memory.messages) == ["user: Hi", "assistant: Hello"]


def test_the_sources_are_an_event_before_the_first_token():
    service, _ = scripted("Yes", retriever=lambda query: [Source("A fact.")])
    events = list(service.stream("?").events())
    first_token = next(n for n, event in enumerate(events) if isinstance(event, Streamed))
    found = [
        e.output.sources
        for e in events[:first_token]
        if hasattr(getattr(e, "output", 0), "sources")
    ]
    assert found[-1][0].text == "A fact."


@pytest.mark.parametrize("stop", ["cancel", "leave"])
def test_a_cancel_closes_the_connection_and_nothing_is_remembered(stop):
    memory = ChatMemory()
    with mock.serve([mock.delta(content="Half"), mock.HANG]) as server:
        service = ai_service(Chat, model=chat_model("m", base_url=server.url), memory=memory)
        with service.stream("Hi") as stream:
            assert next(iter(stream)) == "Half"
            if stop == "cancel":
                stream.cancel()
                assert list(stream) == ["Half"]
        assert server.hung_up.wait(60)
    with pytest.raises(WorkbenchError, match="cancelled") as raised:
        stream.result()
    assert (raised.value.invocation.status, memory.messages) == ("cancelled", ())


def test_its_error_reaches_the_reader():
    stream = scripted(ModelError("Down."))[0].stream("Hi")
    with pytest.raises(ModelError, match="Down"):
        list(stream)


def test_with_output_guardrails_only_accepted_text_is_released():
    service, _ = scripted("bad words", "good words", output_guardrails=[regex(forbid="bad")])
    stream = service.stream("Hi")
    assert "".join(stream) == "good words"
    every = "".join(event.text for event in stream.events() if isinstance(event, Streamed))
    assert every == "bad wordsgood words"


class TestModeration:
    @staticmethod
    def slow_moderator(answered, flagged):
        """It rates only once the model has answered, so the two must run side by side."""

        async def rate(request):
            while not answered.is_set():
                await asyncio.sleep(0.001)
            return f'{{"flagged": {str(flagged).lower()}, "category": "violence"}}'

        return ScriptedModel(rate)

    @staticmethod
    def telling(answered):
        def listen(event):
            if isinstance(event, Ended) and isinstance(event.output, ChatOutput):
                answered.set()

        return [listen]

    @pytest.mark.parametrize("reply", ["Some text", tool_call("fire")])
    def test_flagged_content_raises_before_any_tool_runs_or_text_is_released(self, reply):
        answered, fired, released, memory = threading.Event(), [], [], ChatMemory()

        def fire() -> None:
            fired.append(True)

        service, _ = scripted(
            reply,
            interface=Moderated,
            tools=[fire],
            memory=memory,
            moderation_model=self.slow_moderator(answered, True),
            listeners=self.telling(answered),
        )
        with pytest.raises(ModerationError) as raised:
            released.extend(service.stream("Threat"))
        assert (raised.value.categories, fired, released) == (("violence",), [], [])
        assert memory.messages == ()

    def test_held_text_is_released_once_it_passes(self):
        answered = threading.Event()
        service, _ = scripted(
            "Some text",
            interface=Moderated,
            moderation_model=self.slow_moderator(answered, False),
            listeners=self.telling(answered),
        )
        assert "".join(service.stream("Hi")) == "Some text"

    def test_the_endpoint_gets_the_messages_without_tool_traffic_once_a_turn(self):
        def lookup() -> str:
            return "private"

        def passed(request):
            return mock.Whole({"results": [{"flagged": False} for _ in request["input"]]})

        with mock.serve(otherwise=passed) as server:
            service, _ = scripted(
                tool_call("lookup"),
                "One.",
                "Two.",
                interface=Moderated,
                tools=[lookup],
                memory=ChatMemory(),
                moderation_model=moderation_model(base_url=server.url),
            )
            service.say("First")
            service.say("Second")
        assert server.paths == ["/v1/moderations"] * 2
        assert server.requests[1]["input"] == ["First", "One.", "Second"]

    def test_a_method_that_does_not_ask_for_it_is_not_moderated(self):
        moderator = ScriptedModel()

        class Mixed(Protocol):
            @moderate
            def checked(self, message: str) -> str: ...

            def say(self, message: str) -> str: ...

        assert scripted("Hi", interface=Mixed, moderation_model=moderator)[0].say("Hello") == "Hi"
        assert moderator.requests == []
