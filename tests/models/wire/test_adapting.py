"""A refused request is changed once, the change is remembered, and the trace shows it."""

import json

import pytest

from tests.support.exchanges import answered, changes, exchange
from tests.support.server import Whole, completion, data, error, says, serve
from workbench import chat_model
from workbench.core.chat import ResponseFormat
from workbench.core.messages import AiMessage, SystemMessage, ToolCall, ToolMessage

SETTINGS = {
    "temperature": 0.5,
    "top_p": 0.9,
    "seed": 7,
    "user": "u1",
    "presence_penalty": 0.1,
    "frequency_penalty": 0.1,
    "stop_sequences": ["END"],
    "reasoning_effort": "low",
    "tool_choice": "auto",
    "max_tokens": 50,
}
OPTIONAL = [*SETTINGS.keys() - {"stop_sequences", "max_tokens"}, "stop", "stream_options"]
WORDINGS = {
    "param": lambda key: error(400, "Not supported with this model.", param=key),
    "quoted": lambda key: error(400, f"Unsupported parameter: '{key}' is not supported."),
    "unrecognised": lambda key: error(400, f"Unrecognized request argument supplied: {key}"),
    "pydantic": lambda key: Whole(
        {"detail": [{"type": "extra_forbidden", "loc": ["body", key], "input": SETTINGS}]}, 422
    ),
    "protobuf": lambda key: Whole([{"error": {"message": f'Unknown name "{key}": no field'}}], 400),
    "serde": lambda key: Whole(f"unknown field `{key}`, expected one of `model`, `seed`", 422),
    "as a 500": lambda key: error(500, f"Unsupported param: {key}"),
    "in the stream": lambda key: [data({"error": {"message": f"'{key}' is not supported"}})],
}


def refusing(key, wording="quoted"):
    return lambda request: WORDINGS[wording](key) if key in request else None


@pytest.mark.parametrize("wording", WORDINGS)
async def test_only_the_refused_parameter_is_left_out(wording):
    refused = []
    with serve(refuse=lambda r: refusing(refused[-1], wording)(r), otherwise=says("hi")) as server:
        for key in sorted(OPTIONAL):
            refused.append(key)
            step = await exchange(chat_model("m", base_url=server.url, **SETTINGS))
            before, after = server.requests[-2:]
            [(parameter, change)] = changes(step)
            assert (parameter, change.partition(";")[0]) == (key, "left out")
            assert (before.keys() - after.keys(), step.streamed()) == ({key}, "hi")


async def test_several_refusals_in_a_row_are_each_met():
    def refuse(request):
        return refusing("temperature")(request) or refusing("stream_options", "pydantic")(request)

    step = await answered(says("hi"), refuse=refuse, temperature=0)
    assert changes(step) == [("temperature", "left out"), ("stream_options", "left out")]
    assert [attempt.output.status for attempt in step.children] == [400, 422, 200]


@pytest.mark.parametrize(
    ("name", "refused", "taken"),
    [
        ("m", "max_tokens", "max_completion_tokens"),
        ("groq:m", "max_completion_tokens", "max_tokens"),
    ],
)
async def test_the_token_limit_is_renamed_and_never_dropped(name, refused, taken):
    with serve(says("hi"), refuse=refusing(refused)) as server:
        step = await exchange(chat_model(name, base_url=server.url, max_tokens=50))
    assert (server.requests[-1][taken], changes(step)) == (50, [(refused, f"sent as {taken}")])


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 50. This model supports at most 16 completion tokens.",
        "temperature must be between 1 and 2",
        "The model is asleep.",
    ],
)
async def test_a_wrong_value_is_reported_rather_than_dropped(message):
    step = await answered(error(400, message), says("hi"), **SETTINGS)
    assert (changes(step), message in step.error.message) == ([], True)


async def test_a_server_that_refuses_whatever_is_sent_is_not_asked_for_ever():
    with serve(otherwise=error(400, "Unsupported: max_tokens, max_completion_tokens")) as server:
        step = await exchange(chat_model("m", base_url=server.url, max_tokens=5))
    assert (step.status, len(server.requests)) == ("failed", 2)


async def test_a_server_that_cannot_stream_is_asked_for_the_whole_answer():
    def refuse(request):
        return error(400, "Streaming is not supported.") if request.get("stream") else None

    step = await answered(completion("hi"), refuse=refuse)
    assert (changes(step), step.streamed()) == ([("stream", "switched off")], "hi")


async def test_a_change_is_remembered_by_the_model_and_by_the_next_process(tmp_path):
    options = {"temperature": 0, "quirks_file": tmp_path / "quirks.json"}
    with serve(refuse=refusing("temperature"), otherwise=says("hi")) as server:
        model = chat_model("m", base_url=server.url, **options)
        again = chat_model("m", base_url=server.url, **options)
        other = chat_model("other", base_url=server.url, **options)
        steps = [await exchange(each) for each in (model, model, again, other)]
    assert [len(step.children) for step in steps] == [2, 1, 1, 2]
    assert steps[2].children[0].input.quirks == ("without_temperature",)


async def test_a_change_that_did_not_help_is_forgotten():
    with serve(WORDINGS["quoted"]("temperature"), error(400, "no"), says("hi")) as server:
        model = chat_model("m", base_url=server.url, temperature=0)
        await exchange(model)
        await exchange(model)
    assert ["temperature" in request for request in server.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "is_replaced"), [("{broken", True), ('{"version": 3, "models": 1}', False)]
)
async def test_an_unusable_file_of_quirks_costs_only_a_refusal(tmp_path, text, is_replaced):
    (path := tmp_path / "quirks.json").write_text(text)
    step = await answered(says("hi"), refuse=refusing("seed"), seed=1, quirks_file=path)
    assert (step.streamed(), path.read_text() != text) == ("hi", is_replaced)


SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "default": "Oslo"}}}


async def test_a_schema_is_sent_in_its_strict_form_if_it_has_one():
    free = {"type": "object", "additionalProperties": {"type": "integer"}}
    with serve(otherwise=says("{}")) as server:
        for schema in (SCHEMA, free):
            model = chat_model("m", base_url=server.url)
            await exchange(model, response_format=ResponseFormat(schema, "A place"))
    strict, loose = (request["response_format"]["json_schema"] for request in server.requests)
    assert strict == {
        "name": "A_place",
        "strict": True,
        "schema": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": '(default: "Oslo")'}},
            "required": ["city"],
            "additionalProperties": False,
        },
    }
    assert loose == {"name": "A_place", "schema": free}


async def test_a_refused_schema_moves_into_the_prompt():
    with serve(says("{}"), refuse=refusing("response_format")) as server:
        model = chat_model("m", base_url=server.url)
        await exchange(model, response_format=ResponseFormat(SCHEMA))
    kinds = [request.get("response_format", {}).get("type") for request in server.requests]
    assert kinds == ["json_schema", "json_object", None]
    assert '"city"' in server.requests[-1]["messages"][0]["content"]


CALL = AiMessage("", (ToolCall("call00001", "add", "{}"),))
HISTORY = [SystemMessage("Be brief."), "one", "two", CALL, ToolMessage("call00001", "add", ""), "3"]


def roles(request):
    return " ".join(message["role"] for message in request["messages"])


def has(**fields):
    return lambda request: any(fields.items() <= m.items() for m in request["messages"])


def lacks(text):
    return lambda request: text not in json.dumps(request["messages"])


HISTORY_REFUSALS = {
    "Unexpected role 'user' after role 'tool'": lambda r: "tool user" in roles(r),
    "Conversation roles must alternate user/assistant/...": lambda r: "user user" in roles(r),
    "System role not supported": has(role="system"),
    "Developer instruction is not enabled for this model": has(role="system"),
    "Role 'system' is not supported; use 'developer'.": has(role="system"),
    "messages[3].content must be a string, not null": has(content=None),
    "messages: text content blocks must be non-empty": has(content=""),
    "function_response.name: Name cannot be empty.": lambda r: not has(name="add")(r),
    "Function call is missing a thought_signature.": lacks("skip_thought_signature_validator"),
    "The reasoning_content in the thinking mode must be passed back.": lacks("reasoning_content"),
}


@pytest.mark.parametrize(("words", "is_refused"), HISTORY_REFUSALS.items(), ids=HISTORY_REFUSALS)
async def test_a_refused_history_is_rearranged_once_and_loses_no_text(words, is_refused):
    def refuse(request):
        return error(400, words) if is_refused(request) else None

    with serve(refuse=refuse, otherwise=says("hi")) as server:
        model = chat_model("m", base_url=server.url, user="u1")
        first, second = [await exchange(model, *HISTORY) for _ in range(2)]
    assert (len(changes(first)), len(second.children), second.streamed()) == (1, 1, "hi")
    assert not any(lacks(text)(server.requests[-1]) for text in ("Be brief.", "one", "two", '"3"'))
