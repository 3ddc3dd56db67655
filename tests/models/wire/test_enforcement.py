"""A setting that decides what runs or what comes back holds, whatever the server does with it."""

import json
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exchanges import answered, changes, exchange
from tests.support.responses import function_call, message, responds
from tests.support.server import calls, error, says, serve
from tests.support.services import Chat, scripted
from workbench import ArgumentError, ChatSettings, Hooks, ModelError, ai_service, chat_model
from workbench.core.chat import ResponseFormat
from workbench.core.errors import OutputError
from workbench.core.hooks import PreChatCompletion
from workbench.core.messages import SystemMessage
from workbench.models.wire.rebuild import wire_body
from workbench.prompts.prompt import ExecutionSettings, Prompt
from workbench.protocols.stop_sequences import StopSequences

both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


def text(api, *pieces):
    return says(*pieces) if api == "chat" else responds(message("".join(pieces)))


def call(api):
    return calls("ping") if api == "chat" else responds(function_call("ping", "{}"))


def refusing(key):
    return lambda r: error(400, f"Unsupported parameter: '{key}'.") if key in r else None


@pytest.fixture
def ping():
    def ping() -> str:
        ping.runs += 1
        return "pong"

    ping.runs = 0
    return ping


@both_apis
@pytest.mark.parametrize("refuse", [refusing("stop"), None], ids=["refused", "ignored"])
async def test_an_answer_ends_at_a_stop_sequence(api, refuse):
    reply = text(api, "A", "\n", "Q", ": more")
    step = await answered(reply, refuse=refuse, api=api, stop_sequences=["\nQ:"])
    assert (step.streamed(), step.response.message.text) == ("A", "A")
    assert (step.response.finish_reason, [name for name, _ in changes(step)]) == ("stop", ["stop"])


async def test_a_call_after_the_stop_sequence_is_dropped():
    step = await answered([says("A END")[0], *calls("ping")], stop_sequences=[" END"])
    assert (step.response.message.text, step.response.message.tool_calls) == ("A", ())


@given(st.lists(st.text("abc", max_size=4)), st.lists(st.text("abc", min_size=1, max_size=4)))
def test_the_cut_does_not_depend_on_the_pieces(pieces, sequences):
    stops, whole = StopSequences(sequences), "".join(pieces)
    sent = "".join(stops.feed(piece, last=False) for piece in pieces) + stops.feed("", last=True)
    assert sent == whole[: min((whole.find(s) for s in sequences if s in whole), default=None)]


@both_apis
async def test_a_server_that_refuses_tool_choice_none_is_offered_no_tools(api):
    with serve(refuse=refusing("tool_choice"), otherwise=text(api, "hi")) as server:
        step = await exchange(chat_model("m", base_url=server.url, api=api, tool_choice="none"))
    assert ("tools" in server.requests[-1], step.streamed()) == (False, "hi")
    assert wire_body(step.children[-1]) == server.requests[-1]


@both_apis
@pytest.mark.parametrize("choice", ["none", "required"])
def test_an_ignored_tool_choice_fails_and_the_trace_keeps_the_answer(api, choice, ping):
    with serve(call(api) if choice == "none" else text(api, "hi")) as server:
        model = chat_model("m", base_url=server.url, api=api, tool_choice=choice)
        with pytest.raises(ModelError, match="tool_choice") as raised:
            ai_service(Chat, model=model, tools=[ping]).say("go")
    assert (raised.value.code, ping.runs) == ("setting_ignored", 0)
    assert raised.value.invocation.chat_calls[0].response is not None


def test_a_models_own_required_holds_for_the_first_round_only(ping):
    with serve(calls("ping"), says("done")) as server:
        model = chat_model("m", base_url=server.url, tool_choice="required")
        assert ai_service(Chat, model=model, tools=[ping]).say("go") == "done"


@pytest.mark.parametrize("choice", ["required", "never"])
def test_a_tool_choice_that_cannot_be_honoured_is_refused(choice):
    with pytest.raises(ArgumentError, match="tool_choice"):
        scripted("hi", settings=ChatSettings(tool_choice=choice))[0].say("go")


def test_a_tool_that_a_hook_took_away_does_not_run(ping):
    hooks = Hooks()
    hooks.add(PreChatCompletion, lambda point: PreChatCompletion(replace(point.request, tools=())))
    with serve(calls("ping"), says("done")) as server:
        model = chat_model("m", base_url=server.url)
        ai_service(Chat, model=model, tools=[ping], hooks=hooks).say("go")
    assert ping.runs == 0


@pytest.mark.parametrize(
    ("reply", "fails"),
    [
        (says("word " * 30), True),
        (says("x" * 90, usage=(1, 30)), True),
        (says("one two three", usage=(1, 5)), False),
        (says("<think>", "hm " * 30, "</think>yes it is so", usage=(1, 40)), False),
    ],
)
async def test_an_answer_that_is_longer_than_max_tokens_fails(reply, fails):
    step = await answered(reply, max_tokens=5)
    assert (step.error and step.error.code) == ("setting_ignored" if fails else None)


@both_apis
async def test_missing_logprobs_fail(api):
    assert (
        "top_logprobs" in (await answered(text(api, "hi"), api=api, top_logprobs=2)).error.message
    )


async def test_remembered_refusals_are_enforced_and_named_in_every_trace(tmp_path):
    words = ["least_limit", "no_system_role", "without_max_output_tokens", "without_seed"]
    words += ["without_stop", "without_temperature", "without_tool_choice"]
    options = {"temperature": 0, "max_tokens": 9, "stop_sequences": ["!"], "tool_choice": "none"}
    with serve(responds(message("hi! there"))) as server:
        entry = {f"m at {server.url} (responses)": {"quirks": words, "learnt": time.time()}}
        path = tmp_path / "quirks.json"
        path.write_text(json.dumps({"format": "workbench-quirks", "version": 2, "models": entry}))
        model = chat_model("m", base_url=server.url, api="responses", quirks_file=path, **options)
        step = await exchange(model, SystemMessage("Be brief."), "go")
    [sent] = server.requests
    assert (sent["max_output_tokens"], "tools" in sent, step.streamed()) == (9, False, "hi")
    assert [name for name, _ in changes(step)] == [
        "system role",
        "stop",
        "temperature",
        "tool_choice",
    ]


async def test_what_a_preset_leaves_out_is_in_the_trace():
    with serve(says("{}")) as server:
        model = chat_model("deepseek:m", base_url=server.url, api_key="k" * 20)
        step = await exchange(model, response_format=ResponseFormat({"type": "object"}))
    assert [name for name, _ in changes(step)] == ["response_format"]


def test_a_prompts_schema_is_checked_here():
    wanted = ResponseFormat({"type": "object", "required": ["city"]})
    prompt = Prompt.of("Be exact.", execution_settings=[ExecutionSettings(response_format=wanted)])

    class Asking:
        def say(self, message: str) -> str: ...

    def ask(*replies):
        return scripted(*replies, interface=Asking, system_message=prompt)[0].say("Where?")

    assert ask("Oslo", '```json\n{"city": "Oslo"}\n```') == '{"city": "Oslo"}'
    with pytest.raises(OutputError, match="city"):
        ask("{}", "{}", "{}")
