"""What a newcomer writes first either works or says what to write."""

from typing import Annotated, Protocol

import pytest
from pydantic import BaseModel, Field

from tests.services.test_return_types import Mood
from tests.support import server as mock
from tests.support.services import Chat, lines, scripted
from workbench import (
    AiMessage,
    ArgumentError,
    ChatRequest,
    ChatSettings,
    Choice,
    DeclarationError,
    ExecutionSettings,
    Kernel,
    Message,
    Prompt,
    SystemMessage,
    UserMessage,
    ai_service,
    chat_model,
    decide,
    decision_service,
    user_message,
)
from workbench.agents import Answer, DecisionResponse
from workbench.guardrails import redact
from workbench.testing import ScriptedModel


def test_a_model_may_be_named(monkeypatch):
    with mock.serve(otherwise=mock.says("Hello")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
        assert str(ai_service(Chat, model="openai:tiny").result("Hi")) == "Hello"
        assert Kernel("openai:tiny").invoke_sync(Prompt.of("Hi")).output == "Hello"
    assert [request["model"] for request in server.requests] == ["tiny", "tiny"]


async def test_a_model_answers_without_a_sink_and_with_its_own_settings():
    with mock.serve(mock.says("Hello")) as server:
        model = chat_model("m", base_url=server.url, temperature=0.25)
        assert (await model.chat(ChatRequest((UserMessage("Hi"),)))).message.text == "Hello"
    assert server.requests[0]["temperature"] == 0.25


def test_a_wrapper_reports_the_model_inside_it():
    class Counting:
        def __init__(self, model):
            self.model, self.calls = model, 0

        async def chat(self, request, sink):
            self.calls += 1
            return await self.model.chat(request, sink)

    with mock.serve(mock.says("Hello")) as server:
        wrapper = Counting(chat_model("tiny", base_url=server.url, seed=7))
        invocation = ai_service(Chat, model=wrapper).result("Hi").invocation
    assert (invocation.model, wrapper.calls) == ("tiny", 1)
    assert invocation.chat_calls[0].input.request.settings.seed == 7
    with pytest.raises(DeclarationError, match="needs a `name`"):
        ai_service(Chat, model=Counting(None))


def test_one_string_is_one_stop_sequence():
    service, model = scripted("Hi", settings=ChatSettings(stop_sequences="END"))
    service.say("?")
    assert model.requests[0].settings.as_json()["stop_sequences"] == ["END"]
    assert ExecutionSettings(functions="math").functions == ("math",)


def test_the_kernel_takes_json_as_a_format_and_plain_chat_settings():
    model = ScriptedModel("{}", "Hi")
    kernel, prompt = Kernel(model), Prompt.of("Hi")
    kernel.invoke_sync(prompt, settings=ExecutionSettings(response_format="json"))
    kernel.invoke_sync(prompt, settings=ChatSettings(seed=3))
    assert model.requests[0].response_format is not None and model.requests[1].settings.seed == 3


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (lambda: {"settings": {"temperature": 0}}, r"ExecutionSettings\(temperature"),
        (lambda: {"settings": ExecutionSettings(max_tokens="9")}, "max_tokens must be a whole"),
        (lambda: {"settings": ExecutionSettings(response_format="xml")}, "ResponseFormat"),
        (lambda: {"hooks": [print]}, "must be a Hooks"),
    ],
)
def test_the_kernel_says_what_is_wrong_with_an_option(given, words):
    with pytest.raises(ArgumentError, match=words):
        Kernel(ScriptedModel()).invoke_sync(Prompt.of("Hi"), **given())


@pytest.mark.parametrize(
    "settings", [{"seed": 1}, ChatSettings(temperature="0"), ExecutionSettings(model_id="other")]
)
def test_a_service_refuses_settings_that_it_cannot_honour(settings):
    with pytest.raises(DeclarationError, match="setting"):
        scripted(settings=settings)
    with pytest.raises(DeclarationError, match="setting"):
        decision_service(Triage, model=ScriptedModel(), settings=settings)


class Talk(Protocol):
    def go_on(self, messages: list[Message]) -> str: ...

    def answer(self, history: list[Message], question: str) -> str: ...

    @user_message("{{it}}")
    def sum_up(self, messages: list[Message]) -> str: ...


def test_a_list_of_messages_keeps_its_roles():
    talk, model = scripted(interface=Talk, otherwise="ok", input_guardrails=[redact()])
    said = [SystemMessage("Be kind."), UserMessage("Hi"), AiMessage("Mail ada@example.com")]
    talk.go_on([*said, UserMessage("Why?")])
    talk.answer(said, "Why?")
    talk.sum_up(said[1:2])
    sent = ["system: Be kind.", "user: Hi", "assistant: Mail [email]", "user: Why?"]
    assert list(map(lines, model.requests)) == [sent, sent, ["user: Hi"]]


class Ticket(BaseModel):
    urgent: bool = Field(description="Must it be done today?", alias="isUrgent")
    mood: Annotated[Choice[Mood], "How does the writer feel?"]


class Triage(Protocol):
    @decide()
    def sort(self, text: str) -> Ticket: ...


def test_a_decision_may_fill_a_pydantic_model_and_name_its_model():
    class First:
        name = "first"

        async def decide(self, request):
            self.request = request
            return DecisionResponse({q.name: Answer(q.options[0]) for q in request.questions})

    model = First()
    ticket = decision_service(Triage, model=model, model_name="large").sort("Help!")
    assert (ticket.urgent, ticket.mood.option, model.request.model) == (True, Mood.HAPPY, "large")
    asked = [question.text for question in model.request.questions]
    assert asked == ["Must it be done today?", "How does the writer feel?"]
    with pytest.raises(DeclarationError, match="cannot answer as 'large'"):
        decision_service(Triage, model=ScriptedModel(), model_name="large")
