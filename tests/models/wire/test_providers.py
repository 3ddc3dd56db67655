"""What particular providers do, as their documentation or source has it."""

import json
import time

import pytest

from tests.support.exchanges import answered, calls_of, changes, exchange
from tests.support.responses import message, responds
from tests.support.server import DROP, Whole, chunk, completion, data, delta, error, says, serve
from workbench import ModelError, chat_model, embedding_model
from workbench.core.chat import ChatSettings, ResponseFormat
from workbench.core.messages import AiMessage, Attachment, ToolCall, ToolMessage, UserMessage
from workbench.models.presets import provider_at
from workbench.models.wire.rebuild import wire_body

SCHEMA = ResponseFormat({"type": "object", "properties": {"n": {"type": "integer"}}})
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
ADDED = ("add", {"a": 1, "b": 2})
TAGS = "<function=add>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n</function>"
WRITTEN = {
    "one": (CALL, [ADDED]),
    "after thinking": (f"<think>\nsum\n</think>\n\n{CALL}\n", [ADDED]),
    "two": (f'\n{CALL}\n<tool_call>{{"name": "ping"}}</tool_call>', [ADDED, ("ping", {})]),
    "not closed": (CALL.removesuffix("</tool_call>"), [ADDED]),
    "tags": (f"<tool_call>\n{TAGS}\n</tool_call>", [ADDED]),
    "a tag in a string": (
        '<tool_call>{"name": "ping", "arguments": {"x": "</tool_call>"}}</tool_call>',
        [("ping", {"x": "</tool_call>"})],
    ),
}


@pytest.mark.parametrize(("text", "expected"), WRITTEN.values(), ids=WRITTEN)
async def test_a_call_written_as_text_is_the_call(text, expected):
    step = await answered(says(*text))
    assert (calls_of(step), step.streamed(), step.response.message.text) == (expected, "", "")
    assert (step.response.finish_reason, changes(step)[0][0]) == ("tool_calls", "tool call")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"Write this: {CALL}", {}),
        (f"{CALL} is how.", {}),
        (CALL.replace("add", "erase"), {}),
        (CALL.replace("}}", "}"), {}),
        (CALL.replace("arguments", "args"), {}),
        ("<tool", {}),
        (CALL, {"tool_choice": "none"}),
    ],
)
async def test_anything_else_stays_the_answer(text, options):
    step = await answered(says(*text), **options)
    assert (calls_of(step), step.streamed(), changes(step)) == ([], text, [])


async def test_a_written_call_that_breaks_off_is_asked_for_again():
    assert calls_of(await answered([delta(content=CALL[:30]), DROP], says(CALL))) == [ADDED]


REFUSED_VALUES = {
    "reasoning_effort": (
        "minimal",
        "high",
        "Unsupported value: 'reasoning_effort' does not support 'minimal' with this model.",
    ),
    "tool_choice": ("none", "auto", "'tool_choice' : value must be one of auto, required"),
    "seed": (-1, 1, "Invalid value for 'seed'"),
}


@pytest.mark.parametrize(("key", "case"), REFUSED_VALUES.items())
async def test_a_refused_value_is_not_held_against_the_others(tmp_path, key, case):
    bad, good, words = case
    with serve(
        otherwise=says("hi"), refuse=lambda r: error(400, words) if r.get(key) == bad else None
    ) as server:
        for value in (bad, good, bad):
            model = chat_model("m", base_url=server.url, quirks_file=tmp_path / "quirks.json")
            step = await exchange(model, settings=ChatSettings(**{key: value}))
            assert [name for name, _ in changes(step)] == [key] * (value == bad)
    assert [request.get(key) for request in server.requests][:3] == [bad, None, good]


async def test_what_an_earlier_release_learnt_of_one_value_is_forgotten(tmp_path):
    with serve(says("hi")) as server:
        entry = {"quirks": ["without_reasoning_effort", "without_seed"], "learnt": time.time()}
        path = tmp_path / "quirks.json"
        path.write_text(json.dumps({"version": 1, "models": {f"m at {server.url} (chat)": entry}}))
        options = {"reasoning_effort": "high", "seed": 1}
        await exchange(chat_model("m", base_url=server.url, quirks_file=path, **options))
    assert server.requests[0].keys() & options.keys() == {"reasoning_effort"}


async def test_a_server_without_json_object_still_gets_a_schema():
    def refuse(request):
        if request.get("response_format") == {"type": "json_object"}:
            return Whole({"error": "'response_format.type' must be 'json_schema' or 'text'"}, 400)
        return None

    with serve(otherwise=says("{}"), refuse=refuse) as server:
        model = chat_model("m", base_url=server.url)
        for wanted in (ResponseFormat(), SCHEMA, ResponseFormat()):
            await exchange(model, response_format=wanted)
    kinds = [request.get("response_format", {}).get("type") for request in server.requests]
    assert kinds == ["json_object", None, "json_schema", None]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("json_validate_failed", "Generated JSON does not match the expected schema."),
        ("tool_use_failed", "Tool choice is required, but model did not call a tool"),
    ],
)
async def test_groqs_rejection_of_an_answer_is_the_models_mistake(code, words):
    rejection = error(400, words, code=code, type="invalid_request_error", failed_generation="Sure")
    with serve(otherwise=rejection) as server:
        model = chat_model("m", base_url=server.url, tool_choice="required")
        step = await exchange(model, response_format=SCHEMA)
    assert server.requests == [server.requests[0]] * 3
    assert (step.error.code, changes(step)) == ("bad_generation", [])
    assert "The model wrote: Sure" in step.error.message


@pytest.mark.parametrize("preset", ["ollama", "vllm"])
async def test_beside_tools_a_schema_goes_into_the_prompt(preset):
    with serve(otherwise=says("{}")) as server:
        model = chat_model(f"{preset}:m", base_url=server.url)
        step = await exchange(model, response_format=SCHEMA)
        await exchange(model, tools=(), response_format=SCHEMA)
    with_tools, without = server.requests
    assert ("response_format" in with_tools, "response_format" in without) == (False, True)
    assert '"n":{"type":"integer"}' in with_tools["messages"][0]["content"]
    assert (changes(step)[0][0], wire_body(step.children[0])) == ("response_format", with_tools)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("gpu.test", "http://gpu.test:11434/v1"),
        ("gpu.test:8000", "http://gpu.test:8000/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::]:9000", "http://[::1]:9000/v1"),
        (' "https://gpu.test/ollama/" ', "https://gpu.test/ollama/v1"),
        ("http://gpu.test/v1", "http://gpu.test/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert chat_model("ollama:qwen3").endpoint.address.url == url


LONG = "one more word " * 2000


def native(read, **said):
    done = {"done": True, "done_reason": "stop", "prompt_eval_count": read, "eval_count": 2}
    events = [{"model": "m", "message": said, "done": False}, {"message": {}, **done}]
    return [json.dumps(event) + "\n" for event in events]


async def test_ollama_is_asked_for_a_context_that_holds_a_long_prompt():
    call = {"function": {"name": "add", "arguments": {"a": 1, "b": 2}}}
    too_long = Whole({"error": "the prompt is longer than the context length"}, 400)
    history = (
        UserMessage(LONG, (Attachment("image/png", b"png"),)),
        AiMessage(tool_calls=(ToolCall("call00001", "ping", "{}"),)),
        ToolMessage("call00001", "ping", "pong"),
    )
    replies = says("hi"), too_long, native(20000, thinking="Hm", tool_calls=[call]), native(9)
    with serve(*replies) as server:
        model = chat_model("ollama:m", base_url=server.url, max_tokens=99, reasoning_effort="none")
        await exchange(model)
        step = await exchange(model, *history)
        await exchange(model)
    assert server.paths == ["/v1/chat/completions", *["/api/chat"] * 3]
    assert [r["options"]["num_ctx"] for r in server.requests[1:]] == [16384, 32768, 32768]
    sent = server.requests[2]
    assert (sent["truncate"], sent["think"], sent["options"]["num_predict"]) == (False, False, 99)
    user, answer, result = sent["messages"]
    assert (user["images"], result["tool_name"]) == (["cG5n"], "ping")
    assert answer["tool_calls"][0]["function"] == {"name": "ping", "arguments": {}}
    assert (calls_of(step), step.response.message.reasoning) == ([ADDED], "Hm")
    assert (step.usage.input_tokens, wire_body(step.children[-1])) == (20000, sent)


ATTACHED = UserMessage("Sum it up.", (Attachment("text/plain", LONG.encode()),))


async def test_ollamas_context_holds_an_attached_text_too():
    with serve(native(7000, content="hi")) as server:
        await exchange(chat_model("ollama:m", base_url=server.url), ATTACHED)
    assert (server.paths, server.requests[0]["options"]["num_ctx"]) == (["/api/chat"], 16384)


@pytest.mark.parametrize("prompt", [LONG, ATTACHED], ids=["typed", "attached"])
@pytest.mark.parametrize(
    "replies",
    [[native(4096, content="hi")], [Whole("no such page", 404), says("hi", usage=(4096, 1))]],
)
async def test_a_prompt_that_ollama_cut_all_the_same_fails(replies, prompt):
    with serve(*replies) as server:
        step = await exchange(chat_model("ollama:m", base_url=server.url), prompt)
    assert (step.error.code, step.usage.input_tokens) == ("context_length", 4096)
    assert "OLLAMA_CONTEXT_LENGTH" in step.error.message


@pytest.mark.parametrize(
    "words",
    [
        "The chatCompletion operation does not work with the specified model, gpt-5.1-codex.",
        "Function tools with reasoning_effort are not supported for gpt-5.5 in "
        "/v1/chat/completions. Please use /v1/responses instead.",
    ],
)
async def test_a_model_that_refuses_chat_completions_moves_to_responses(tmp_path, words):
    refuse = lambda request: error(400, words) if "messages" in request else None  # noqa: E731
    with serve(otherwise=responds(message("hi")), refuse=refuse) as server:
        options = {"base_url": server.url, "quirks_file": tmp_path / "q.json"}
        for _ in range(2):
            step = await exchange(chat_model("azure:m", reasoning_effort="high", **options))
        pinned = await exchange(chat_model("azure:m", api="chat", **options))
    assert server.paths[:3] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert (step.streamed(), server.requests[2]["reasoning"]["effort"]) == ("hi", "high")
    assert wire_body(step.children[0]) == server.requests[2]
    assert 'api = "responses"' in pinned.error.message


@pytest.mark.parametrize(
    ("code", "attempts"),
    [("server_error", 2), ("rate_limit_exceeded", 2), ("bio_policy", 1), ("image_too_large", 1)],
)
async def test_only_a_passing_failure_of_a_response_is_tried_again(code, attempts):
    failed = data({"type": "response.failed", "response": {"error": {"code": code}}})
    step = await answered([failed], responds(message("hi")), api="responses")
    assert len(step.children) == attempts


@pytest.mark.parametrize(
    ("is_byok", "upstream", "cost"), [(True, 2, 2.5), (False, 0.5, 0.5), (True, None, None)]
)
async def test_with_ones_own_key_openrouters_cost_is_only_its_fee(is_byok, upstream, cost):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.5, "is_byok": is_byok}
    usage["cost_details"] = {"upstream_inference_cost": upstream}
    assert (await answered([chunk(choices=[], usage=usage), *says("hi")])).cost == cost


async def test_mistrals_thinking_goes_back_to_it_alone_and_its_cache_counts():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    first = completion([thought, {"type": "text", "text": "hi"}], usage=(70, 2))
    first.body["usage"]["num_cached_tokens"] = 69
    with serve(first, otherwise=says("ok")) as server:
        model = chat_model("m", base_url=server.url)
        step = await exchange(model)
        for asked in (model, chat_model("other", base_url=server.url)):
            await exchange(asked, "go", step.response.message, "more")
    same, other = (request["messages"][1]["content"] for request in server.requests[1:])
    assert (same, other) == ([thought, {"type": "text", "text": "hi"}], "hi")
    assert step.usage.cached_tokens == 69


async def test_the_batch_of_embeddings_grows_again_after_a_refusal():
    def refuse(request):
        if "huge" in request["input"] and len(request["input"]) > 1:
            return error(400, "too many tokens in the batch")
        return None

    def embed(request):
        return Whole({"data": [{"embedding": [1.0]}] * len(request["input"])})

    with serve(otherwise=embed, refuse=refuse) as server:
        made = await embedding_model("e", base_url=server.url).embed(["huge", *["a"] * 400])
    assert len(made.vectors) == 401
    assert len(server.requests) < 25
    assert 128 in [len(request["input"]) for request in server.requests[1:]]


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://shop.openai.azure.com/openai/v1/responses", "azure"),
        ("https://shop.services.ai.azure.com/openai/v1/chat/completions", "azure"),
        ("https://gateway.test/openai/deployments/gpt/chat/completions", "azure"),
        ("https://own.test/openai/v1/responses", "azure"),
        ("https://api.groq.com/openai/v1/chat/completions", "groq"),
        ("https://other.test/openai/v1/responses", None),
    ],
)
def test_azure_is_known_by_its_address(monkeypatch, url, provider):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://own.test/")
    assert provider_at(url) == provider


EMBEDDED = Whole({"embeddings": [[1, 0]], "prompt_eval_count": 3})


@pytest.mark.parametrize("given", [{}, {"truncate": True}])
async def test_ollama_is_told_not_to_cut_what_it_embeds(given):
    with serve(EMBEDDED) as server:
        model = embedding_model("ollama:m", base_url=server.url, extra_body=given)
        made = await model.embed(["a"])
    assert (made.vectors, made.usage.input_tokens) == ([[1, 0]], 3)
    assert server.paths == ["/api/embed"]
    assert server.requests == [{"model": "m", "input": ["a"], "truncate": bool(given)}]


async def test_a_text_that_ollama_would_cut_fails_with_the_fix():
    refusal = Whole({"error": "the input length exceeds the context length"}, 400)
    with serve(otherwise=refusal) as server, pytest.raises(ModelError, match="chunk_size"):
        await embedding_model("ollama:m", base_url=server.url).embed(["a", "b"])


async def test_ollama_embeds_behind_a_gateway_that_has_only_v1():
    compatible = Whole({"data": [{"embedding": [0, 1]}]})
    with serve(error(404, "not found"), otherwise=compatible) as server:
        model = embedding_model("ollama:m", base_url=server.url)
        assert [(await model.embed(["a"])).vectors for _ in "12"] == [[[0, 1]]] * 2
    assert server.paths == ["/api/embed", "/v1/embeddings", "/v1/embeddings"]
