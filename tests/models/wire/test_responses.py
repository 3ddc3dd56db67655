"""The Responses API, against the SDK's own types for its events and its requests."""

import json
from dataclasses import replace

import pytest
from openai.types.responses import (
    FunctionToolParam,
    ResponseInputItemParam,
    ResponseTextConfigParam,
)
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from tests.support.exchanges import answered, calls_of, changes, exchange, results_for
from tests.support.responses import (
    event,
    events,
    function_call,
    message,
    reasoning,
    responds,
    response,
    streamed,
)
from tests.support.server import DONE, DROP, HANG, Whole, error, says, serve
from workbench import chat_model
from workbench.core.chat import ResponseFormat, Usage
from workbench.core.messages import AiMessage, Attachment, SystemMessage, ToolCall, UserMessage
from workbench.core.notes import WarningNote

THOUGHT = reasoning("Plan.", "Add.", encrypted_content="c2VjcmV0")
OUTPUT = (
    THOUGHT,
    message("Let me add.", phase="commentary"),
    function_call("add", '{"a":1,"b":2}'),
    function_call("ping", "", number=2),
)
EVENTS = events(*OUTPUT)
HI = responds(message("hi"))


def without(*endings):
    return [event for event in EVENTS if not event["type"].endswith(endings)]


def ended_with(listed, **fields):
    return [*listed[:-1], {**listed[-1], "response": {**listed[-1]["response"], **fields}}]


def without_keys(*keys):
    return [{key: value for key, value in event.items() if key not in keys} for event in EVENTS]


SAME_ANSWER = {
    "every event": streamed(EVENTS),
    "an end marker": [*streamed(EVENTS), DONE],
    "a connection left open": [*streamed(EVENTS), HANG],
    "no deltas": streamed(without(".delta")),
    "no finished items": streamed(without(".done")),
    "only the last event": streamed(EVENTS[-1:]),
    "no output in the last event": streamed(ended_with(EVENTS, output=[])),
    "only deltas": streamed(ended_with(without(".done"), output=[])),
    "no indexes": streamed(without_keys("output_index", "content_index", "sequence_number")),
    "no item ids": streamed(without_keys("item_id")),
    "unknown events": streamed([{"type": "keepalive"}, {"type": "response.new"}, *EVENTS]),
    "no stream at all": Whole(response(*OUTPUT)),
}


@pytest.mark.parametrize("reply", SAME_ANSWER.values(), ids=SAME_ANSWER)
async def test_an_answer_is_read_whole_and_once(reply):
    step = await answered(reply, api="responses")
    assert step.response.message.text == step.streamed() == "Let me add."
    assert step.response.message.reasoning == step.streamed("reasoning") == "Plan.\n\nAdd."
    assert calls_of(step) == [("add", {"a": 1, "b": 2}), ("ping", {})]
    assert (step.response.finish_reason, step.response.model) == ("tool_calls", "m-1")
    assert step.usage == Usage(90, 20, cached_tokens=40, reasoning_tokens=12)


async def test_a_request_fits_the_sdks_types():
    files = (Attachment("image/png", b"png"), Attachment("application/pdf", b"pdf", name="a.pdf"))
    foreign = AiMessage("Adding.", (ToolCall("other:1", "add", "{}"),), origin="elsewhere")
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    options = {"api": "responses", "max_tokens": 50, "reasoning_effort": "low", "top_logprobs": 2}
    with serve(streamed(EVENTS), HI) as server:
        model = chat_model("m", base_url=server.url, **options)
        own = (await exchange(model)).response.message
        history = [SystemMessage("Be brief."), UserMessage("see", files), AiMessage(), "go"]
        history += [foreign, *results_for(foreign), own, *results_for(own)]
        await exchange(model, *history, response_format=ResponseFormat(schema))
    request = server.requests[1]
    assert server.paths[1] == "/v1/responses"
    assert request.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    assert (request["store"], request["max_output_tokens"]) == (False, 50)
    assert request["reasoning"] == {"effort": "low", "summary": "auto"}
    assert request["include"] == ["reasoning.encrypted_content", "message.output_text.logprobs"]
    assert request["text"]["format"]["schema"]["required"] == ["city"]
    for kind, values in [
        (ResponseInputItemParam, request["input"]),
        (FunctionToolParam, request["tools"]),
        (ResponseTextConfigParam, [request["text"]]),
    ]:
        adapter = TypeAdapter(kind)
        for value in values:  # a key that the type lacks would be dropped on the way
            assert (
                json.loads(adapter.dump_json(adapter.validate_python(value), warnings=False))
                == value
            )


async def sent_back(*output, change=lambda answer: answer, to="m"):
    """Return the items that stand for an answer in the next request."""
    with serve(responds(*output), HI) as server:
        step = await exchange(chat_model("m", base_url=server.url, api="responses"))
        model = chat_model(to, base_url=server.url, api="responses")
        await exchange(model, "go", change(step.response.message))
    return server.requests[1]["input"][1:]


async def test_an_answer_goes_back_as_it_came_with_its_encrypted_reasoning():
    second = reasoning(id="rs_2", encrypted_content="bW9yZQ")
    output = [*OUTPUT[:3], second, message("Done.", id="msg_2", phase="final_answer")]
    assert await sent_back(*output) == output


async def test_another_model_gets_no_reasoning_and_no_item_ids():
    said, called = await sent_back(*OUTPUT[:3], to="other")
    assert said == {"type": "message", "role": "assistant", "content": "Let me add."}
    assert called.keys() == {"type", "call_id", "name", "arguments"}


async def test_an_answer_that_was_rewritten_goes_back_as_plain_text():
    items = await sent_back(THOUGHT, message("rude"), change=lambda a: replace(a, text="polite"))
    assert items == [{"type": "message", "role": "assistant", "content": "polite"}]


@pytest.mark.parametrize(
    "output", [[reasoning("Plan."), message("hi", phase="final_answer")], [THOUGHT]]
)
async def test_nothing_goes_back_that_the_server_would_have_to_look_up(output):
    (item,) = await sent_back(*output)
    assert (item["type"], "id" in item) == ("message", False)


async def test_reasoning_in_the_open_is_shown_and_goes_back():
    output = [reasoning(content=[{"type": "reasoning_text", "text": "Plan."}]), message("hi")]
    step = await answered(responds(*output), api="responses")
    assert step.streamed("reasoning") == "Plan."
    assert await sent_back(*output) == output


async def test_chat_completions_gets_none_of_it():
    with serve(responds(THOUGHT, message("hi")), says("ok")) as server:
        step = await exchange(chat_model("m", base_url=server.url, api="responses"))
        await exchange(chat_model("m", base_url=server.url), "go", step.response.message, "more")
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": "hi"}


def cut(reason):
    return responds(message("No"), status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (responds(message("No")), "stop"),
        (responds(message("No", refusal=True)), "refusal"),
        (Whole(response(message("No", refusal=True))), "refusal"),
        (cut("max_output_tokens"), "length"),
        (cut("content_filter"), "content_filter"),
        (cut("reasoning_deadline_exceeded"), "interrupted"),
    ],
)
async def test_the_finish_reason_follows_the_status(reply, reason):
    answer = (await answered(reply, api="responses")).response
    assert (answer.message.text, answer.finish_reason) == ("No", reason)


FAILURE = {"code": "server_error", "message": "busy"}
FAILED = responds(status="failed", error=FAILURE)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (FAILED[-1:], "busy"),
        (streamed([event("error", sequence_number=9, **FAILURE)]), "busy"),
        (streamed([{"type": "error", "error": FAILURE}]), "busy"),
        ([DROP], "broke off"),
        ([], "broke off"),
    ],
)
async def test_a_failure_after_text_is_reported_and_not_retried(ending, words):
    step = await answered([*HI[:-1], *ending], HI, api="responses")
    assert (words in step.error.message, step.streamed()) == (True, "hi")


async def test_a_failure_before_text_is_retried():
    step = await answered(FAILED, HI[:2], HI, api="responses")
    assert (step.streamed(), len(step.noted(WarningNote))) == ("hi", 2)


REFUSALS = [
    ("reasoning.summary", "Your organization must be verified to generate reasoning summaries."),
    ("reasoning.effort", "Unsupported parameter: 'reasoning.effort' is not supported here."),
    ("include", "Encrypted content is not supported with this model."),
    ("include", "logprobs are not supported with reasoning models."),
    ("seed", "Unknown parameter: 'seed'."),
]
GONE = ['"summary"', '"effort"', "encrypted_content", "logprobs", '"seed"']


@pytest.mark.parametrize(("refusal", "gone"), list(zip(REFUSALS, GONE, strict=True)), ids=GONE)
async def test_a_refusal_is_met_once(refusal, gone):
    def refuse(request):
        return error(400, refusal[1], param=refusal[0]) if gone in json.dumps(request) else None

    options = {"reasoning_effort": "low", "seed": 1, "top_logprobs": 2}
    with serve(refuse=refuse, otherwise=HI) as server:
        model = chat_model("m", base_url=server.url, api="responses", **options)
        first, second = await exchange(model), await exchange(model)
    assert (len(changes(first)), len(second.children), second.streamed()) == (1, 1, "hi")
    assert server.requests[-1]["store"] is False


async def test_reasoning_that_cannot_be_decrypted_is_left_out_of_that_request_only():
    refusal = error(400, "The encrypted content for item rs_1 could not be verified.")
    with serve(responds(THOUGHT, message("hi")), refusal, HI, HI) as server:
        model = chat_model("m", base_url=server.url, api="responses")
        answer = (await exchange(model)).response.message
        for _ in range(2):
            await exchange(model, "go", answer, "more")
    assert ["c2VjcmV0" in json.dumps(each) for each in server.requests[1:]] == [True, False, True]
