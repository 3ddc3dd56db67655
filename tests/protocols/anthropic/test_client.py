"""Our own client, against a scripted server. Each request must fit the SDK's types."""

import json
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.support import server as mock
from tests.support.anthropic import (
    CALL,
    CITATION,
    FOUND,
    REDACTED,
    SEARCH,
    THOUGHT,
    USAGE,
    event,
    message,
    refusal,
    says,
    stream,
    text,
    validate,
)
from tests.support.exchanges import ADD, calls_of, changes, exchange, results_for
from workbench import ai_service, chat_model
from workbench.core.chat import ChatSettings, ResponseFormat, Usage
from workbench.core.errors import ConfigError
from workbench.core.messages import (
    AiMessage,
    Attachment,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    message_from_stored,
)
from workbench.models.factory import list_models
from workbench.models.wire.rebuild import wire_body

MARK = {"type": "ephemeral"}
THINKS = ChatSettings(reasoning_effort="low")


@contextmanager
def claude(*replies, **options):
    with mock.serve(*replies) as server:
        yield chat_model("anthropic:claude-x", base_url=server.url, **options), server.requests
    for body in server.requests:
        validate(body)


@pytest.mark.parametrize(
    "wrong",
    [{"seed": 1}, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, {"tools": [{}]}],
)
def test_the_check_against_the_sdk_can_fail(wrong):
    validate(right := {"model": "m", "max_tokens": 1, "messages": []})
    with pytest.raises(AssertionError):
        validate(right | wrong)


@pytest.mark.parametrize("version", ["", "/", "/v1"])
async def test_the_address_may_have_its_version(version):
    with mock.serve(says("Hi"), mock.Whole({"data": [{"id": "claude-x"}]})) as server:
        url = server.url.removesuffix("/v1") + version
        model = chat_model("claude-x", base_url=url, api="anthropic", api_key="the-key")
        await exchange(model)
        assert await list_models(model) == ["claude-x"]
    assert server.paths == ["/v1/messages", "/v1/models?limit=1000"]
    sent = server.headers[0]
    assert (sent["x-api-key"], sent["anthropic-version"]) == ("the-key", "2023-06-01")
    assert "authorization" not in sent


@pytest.mark.parametrize("streams", [True, False])
async def test_an_answer_goes_back_as_it_came_also_after_it_was_stored(streams):
    cited = text("three", citations=[CITATION])
    blocks = [THOUGHT, REDACTED, text("<think>é"), SEARCH, FOUND, text("It is "), cited, CALL]
    with claude(says(*blocks), says("3"), stream=streams) as (model, requests):
        first = await exchange(model, SystemMessage("Be brief."), "go", settings=THINKS)
        answer = message_from_stored(json.loads(json.dumps(first.response.message.stored)))
        second = await exchange(model, "go", answer, *results_for(answer))
    assert answer.text == first.streamed() == "<think>é\n\nIt is three"
    assert (answer.reasoning, calls_of(first)) == ("Let me add.", [("add", {"a": 1, "b": 2})])
    assert first.usage == Usage(240, 7, cached_tokens=200, cache_write_tokens=30)
    assert requests[0]["system"] == [text("Be brief.", cache_control=MARK)]
    assert (requests[0]["cache_control"], requests[0]["output_config"]) == (MARK, {"effort": "low"})
    assert requests[1]["messages"][1] == {"role": "assistant", "content": blocks}
    assert wire_body(second.children[0]) == requests[1]


async def test_a_changed_answer_keeps_its_thinking_and_another_model_gets_none():
    with claude(says(THOUGHT, "Secret", CALL), says("3")) as (model, requests):
        answer = replace((await exchange(model)).response.message, text="Other text")
        await exchange(model, "go", answer, *results_for(answer))
    assert requests[1]["messages"][1]["content"] == [THOUGHT, text("Other text"), CALL]
    with claude(says("3")) as (elsewhere, requests):
        await exchange(elsewhere, "go", answer, *results_for(answer))
    assert requests[0]["messages"][1]["content"] == [text("Other text"), CALL]
    with mock.serve(mock.says("3")) as server:
        await exchange(chat_model("m", base_url=server.url), "go", answer, *results_for(answer))
    assert THOUGHT["signature"] not in json.dumps(server.requests)


async def test_another_providers_history_is_made_acceptable():
    call = ToolCall("functions.add:0", "add", "{broken", {"thought_signature": "theirs"})
    asked = AiMessage(" ", (call,), "Hm.", "other at there", {"blocks": [THOUGHT]})
    result = ToolMessage(call.id, "add", "", failed=True)
    history = AiMessage("Welcome"), "", asked, result, asked, result, AiMessage(""), "go"
    with claude(says("ok")) as (model, requests):
        await exchange(model, *history)
    sent = requests[0]["messages"]
    blocks = [block for item in sent for block in item["content"]]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert [item["role"] for item in sent] == ["user", "assistant"] * 4 + ["user"]
    assert len(set(ids)) == 2 and all(map(str.isalnum, ids))
    assert [block["tool_use_id"] for block in blocks if block.get("is_error")] == ids
    assert all(block["text"].strip() for block in blocks if block["type"] == "text")
    assert "signature" not in json.dumps(sent)


async def test_images_and_pdfs_are_sent_and_audio_is_refused():
    png, pdf = Attachment("image/png", b"png"), Attachment("application/pdf", b"pdf", name="a.pdf")
    link = Attachment("image/*", url="https://example.com/a.png")
    asked = AiMessage("", (ToolCall("c1", "ping", "{}"),))
    history = UserMessage("See", (pdf, link)), asked, ToolMessage("c1", "ping", "", False, (png,))
    with claude(says("ok")) as (model, requests):
        await exchange(model, *history)
        refused = await exchange(model, UserMessage("Hear", (Attachment("audio/wav", b"wav"),)))
    (first, _, last), source = requests[0]["messages"], {"type": "base64", "data": "cG5n"}
    assert [block["type"] for block in first["content"]] == ["document", "image", "text"]
    assert last["content"][0]["content"][0]["source"] == source | {"media_type": "image/png"}
    assert "audio/wav" in refused.error.message and len(requests) == 1


async def test_settings_are_sent_enforced_or_noted():
    settings = ChatSettings(
        temperature=0, seed=1, user="u", stop_sequences=("\n", "END"), tool_choice="auto"
    )
    with claude(says("one\ntwo"), says("x"), says("x")) as (model, requests):
        step = await exchange(model, settings=settings)
        forced = await exchange(model, settings=ChatSettings(tool_choice="required"))
        scored = await exchange(model, settings=ChatSettings(top_logprobs=2))
    assert step.response.message.text == "one"
    assert [name for name, _ in changes(step)] == ["seed"]
    assert (requests[0]["stop_sequences"], requests[0]["metadata"]) == (["END"], {"user_id": "u"})
    assert requests[1]["tool_choice"] == {"type": "any"}
    assert forced.error.code == scored.error.code == "setting_ignored"


async def test_what_the_compatible_api_ignores_is_noted_or_refused():
    with mock.serve(mock.says("ok")) as server:
        model = chat_model("anthropic:m", base_url=server.url, api="chat", seed=1)
        step = await exchange(model, settings=THINKS)
        refused = await exchange(model, UserMessage("", (Attachment("application/pdf", b"pdf"),)))
    assert server.paths == ["/v1/chat/completions"]
    assert changes(step) == [("reasoning_effort", "left out"), ("seed", "left out")]
    assert "would ignore attachment.pdf" in refused.error.message


async def test_a_schema_is_narrowed_or_put_into_the_prompt():
    aged = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}
    free = {"type": "object", "additionalProperties": {"type": "integer"}}
    with claude(says("{}"), says("{}")) as (model, requests):
        await exchange(model, response_format=ResponseFormat(aged))
        step = await exchange(model, response_format=ResponseFormat(free))
    assert requests[0]["output_config"]["format"]["schema"] == {
        "type": "object",
        "properties": {"age": {"type": "integer", "description": '{"minimum": 0}'}},
        "additionalProperties": False,
    }
    assert "output_config" not in requests[1]
    assert "additionalProperties" in requests[1]["system"][0]["text"]
    assert changes(step) == [("response_format", "left out; the prompt asks for JSON")]


@pytest.mark.parametrize(
    ("words", "key", "then", "lasts"),
    [
        (
            "adaptive thinking is not supported on this model",
            "thinking",
            {"type": "enabled", "budget_tokens": 2048},
            True,
        ),
        ("Thinking may not be enabled when tool_choice forces tool use.", "thinking", None, False),
        ("`temperature` is deprecated for this model.", "temperature", None, True),
        ("`temperature` may only be set to 1 when thinking is enabled", "temperature", None, False),
        ("max_tokens: 32000 > 8192, which is the maximum allowed", "max_tokens", 8192, True),
        (
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
            "max_tokens",
            10_000,
            False,
        ),
        ("cache_control: Extra inputs are not permitted", "cache_control", None, True),
        ("'claude-x' does not support output format.", "output_config", {"effort": "low"}, True),
    ],
)
async def test_a_refused_request_is_adapted(words, key, then, lasts):
    asked = {
        "settings": THINKS | ChatSettings(temperature=0.5, tool_choice="required"),
        "response_format": ResponseFormat(ADD.parameters),
    }
    with claude(refusal(words), says(CALL), says(CALL)) as (model, requests):
        step = await exchange(model, **asked)
        await exchange(model, **asked)
    assert len(changes(step)) == 1 and requests[1].get(key) == then
    assert requests[2] == requests[1 if lasts else 0]


async def test_the_caches_lifetime_is_chosen_anew_by_each_model(tmp_path):
    refused = refusal("`temperature` is deprecated for this model.")
    with mock.serve(refused, otherwise=says("ok")) as server:
        for lifetime in ("off", "1h"):
            options = {"prompt_cache": lifetime, "quirks_file": tmp_path / "q", "temperature": 0}
            await exchange(chat_model("anthropic:m", base_url=server.url, **options))
    _, off, long = server.requests
    assert "cache_control" not in json.dumps(off)
    assert long["cache_control"] == long["tools"][-1]["cache_control"] == MARK | {"ttl": "1h"}
    with pytest.raises(ConfigError, match="prompt_cache is only for"):
        chat_model("m", base_url=server.url, prompt_cache="1h")


async def test_the_users_own_limit_is_never_lowered():
    words = "max_tokens: 99000 > 8192, which is the maximum allowed"
    with claude(refusal(words), max_tokens=99_000) as (model, requests):
        assert words in (await exchange(model)).error.message
    assert len(requests) == 1


async def test_thinking_whose_signature_is_refused_is_left_out():
    refused = refusal("messages.1.content.0: Invalid `signature` in `thinking` block.")
    with claude(says(THOUGHT, SEARCH, FOUND, "3"), refused, says("ok")) as (model, requests):
        step = await exchange(model, "go", (await exchange(model)).response.message, "and?")
    assert requests[2]["messages"][1]["content"] == [SEARCH, FOUND, text("3")]
    assert changes(step) == [("reasoning", "not sent back")]


async def test_a_later_system_message_keeps_its_place():
    refused = refusal("role 'system' is not supported on this model")
    with claude(refused, says("ok")) as (model, requests):
        await exchange(model, SystemMessage("First"), "go", SystemMessage("Later"))
    assert [request["messages"][1]["role"] for request in requests] == ["system", "user"]
    assert requests[1]["system"][0]["text"] == "First"


def broken(kind, words="No"):
    return [stream(message())[0], event("error", error={"type": kind, "message": words})]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (refusal("prompt is too long: 250000 tokens > 200000 maximum"), "context_length"),
        (refusal("Your credit balance is too low to access the Anthropic API."), "out_of_credit"),
        (refusal("You have reached your specified API usage limits."), "out_of_credit"),
        (refusal("invalid x-api-key", 401, "authentication_error"), "unauthorized"),
        (refusal("Overloaded", 529, "overloaded_error"), "server_error"),
        (broken("overloaded_error"), "server_error"),
        (broken("rate_limit_error"), "rate_limited"),
        (broken("permission_error"), "forbidden"),
        (stream(message(text("Half of it")))[:-3], "cut_short"),
        (mock.completion("Another protocol"), "bad_reply"),
    ],
)
async def test_errors_have_their_codes(reply, code):
    with claude(reply, max_retries=0) as (model, _):
        assert (await exchange(model)).error.code == code


async def test_an_overload_inside_a_stream_is_tried_again():
    with claude(broken("overloaded_error"), says("ok")) as (model, _):
        assert (await exchange(model)).response.message.text == "ok"


async def test_a_call_that_was_cut_off_is_shown_as_it_came():
    events = stream(message(CALL, stop="max_tokens"))
    with claude(events[:4] + events[-3:]) as (model, _):
        response = (await exchange(model)).response
    assert (response.finish_reason, response.message.tool_calls[0].arguments) == ("length", '{"a"')


async def test_tokens_that_are_billed_apart_leave_the_cost_unknown():
    apart = {"type": "compaction", "input_tokens": 900, "output_tokens": 50}
    replies = says("a"), says("a", usage=USAGE | {"iterations": [apart]})
    with claude(*replies, stream=False, prices={"input": 1, "output": 1}) as (model, _):
        plain, compacted = await exchange(model), await exchange(model)
    assert (plain.cost, compacted.cost, compacted.usage.extra_tokens) == (247e-6, None, 950)


def test_a_paused_turn_goes_on_in_its_container():
    paused = says(SEARCH, stop="pause_turn", container={"id": "container_1"})
    hosted = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    with claude(paused, says(FOUND, "Three"), extra_body=hosted) as (model, requests):

        class Assistant:
            def ask(self, question: str) -> str: ...

        assert ai_service(Assistant, model=model).ask("1 + 2?") == "Three"
    assert requests[1]["messages"][1:] == [{"role": "assistant", "content": [SEARCH]}]
    assert (requests[1]["container"], requests[1]["tools"]) == ("container_1", hosted["tools"])
