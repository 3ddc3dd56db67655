"""The many ways in which servers stream the same answer."""

import json

import pytest

from tests.support.exchanges import answered, calls_of
from tests.support.server import (
    DONE,
    DROP,
    HANG,
    Whole,
    call_delta,
    chunk,
    completion,
    data,
    delta,
    finish,
    says,
    tokens,
)
from workbench.core.chat import TokenLogprobs, Usage

END = [finish(), DONE]
HI = "".join(says("H", "é😀"))


def choice(**fields):
    return chunk(choices=[{"index": 0, **fields}])


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


TEXTS = {
    "a byte at a time": [bytes([byte]) for byte in HI.encode()],
    "CRLF": [HI.replace("\n", "\r\n")],
    "CR alone": [HI.replace("\n", "\r")],
    "a BOM": ["\ufeff" + HI],
    "no space after the colon": [HI.replace("data: ", "data:")],
    "no blank lines": [HI.replace("\n\n", "\n")],
    "no last line ending": [HI.rstrip()],
    "JSON lines": [HI.replace("data: ", "").replace("[DONE]", "")],
    "comments, ids and names": [HI.replace("data:", "id: 1\n: wait\nretry: 9\nevent: x\ndata:")],
    "keep-alives as data": ["data:\n\n", "data: ping\n\n", "data: {}\n\n", "data: null\n\n", HI],
    "keep-alives as events": ['event: ping\ndata: {"type": "ping"}\n\n', HI],
    "an event over several lines": [HI.replace(', "choices"', ',\ndata: "choices"')],
    "two events on one line": [HI.replace("\n\ndata: {", "{", 1)],
    "a surrogate pair in two chunks": [delta(content="Hé\ud83d"), delta(content="\ude00"), *END],
    "choices that are null or missing": [chunk(choices=None), chunk(), chunk(choices=[]), HI],
    "a delta that is null": [choice(delta=None), choice(), delta(content=None), HI],
    "a filter's report": [chunk(choices=[], prompt_filter_results=[{"prompt_index": 0}]), HI],
    "errors that are null": [chunk(error=None, choices=[]), HI],
    "empty calls": [delta(content="Hé😀", tool_calls=[], function_call=None), *END],
    "a call with nothing in it": [delta(content="Hé😀", tool_calls=[{"index": 0}]), *END],
    "an empty finish reason": [choice(delta={"content": ""}, finish_reason=""), HI],
    "text in the last chunk": [choice(delta={"content": "Hé😀"}, finish_reason="stop"), DONE],
    "text after the finish": [delta(content="H"), finish(), delta(content="é😀"), DONE],
    "text after the end": [HI, delta(content="more")],
    "no finish reason": [delta(content="Hé😀"), DONE],
    "no end marker": says("Hé😀")[:-1],
    "a drop after the finish": [*says("Hé😀")[:-1], DROP],
    "a connection left open": [HI, HANG],
    "the whole message again": [delta(content="Hé😀"), choice(message={"content": "Hé😀"}), *END],
    "a message in place of deltas": [choice(message={"content": "Hé😀"}), *END],
    "typed blocks": [delta(content=[{"type": "text", "text": "Hé"}, "😀"]), *END],
    "a lone block": [delta(content={"type": "text", "text": "Hé😀"}), *END],
    "the old text field": [choice(text="Hé😀"), *END],
    "no stream at all": completion("Hé😀"),
    "no stream and no finish reason": completion("Hé😀", finish_reason=None),
    "an indented body": Whole(json.dumps(completion("Hé😀").body, indent=2)),
}


@cases(TEXTS)
async def test_the_text_is_read_once_and_whole(case):
    step = await answered(case)
    assert (step.response.message.text, step.streamed()) == ("Hé😀", "Hé😀")
    assert (step.response.message.tool_calls, len(step.children)) == ((), 1)


async def test_line_separators_inside_text_do_not_end_an_event():
    text = "a\u2028b\x85c\x0cd data: [DONE]"
    assert (await answered(says(text))).response.message.text == text


def thinking(*pieces):
    return says(*pieces)[:-2]


BLOCK = {"type": "reasoning.text", "index": 0}
REASONINGS = {
    "reasoning_content": [delta(reasoning_content="pl"), delta(reasoning_content="an")],
    "reasoning": [delta(reasoning="plan", content="")],
    "both names": [delta(reasoning="plan", reasoning_content="plan")],
    "one name empty": [delta(reasoning="plan", reasoning_content="")],
    "an object": [delta(reasoning={"content": "plan"})],
    "details alone": [delta(reasoning_details=[{**BLOCK, "text": "plan"}])],
    "details too": [delta(reasoning="plan", reasoning_details=[{**BLOCK, "text": "plan"}])],
    "a thinking block": [delta(content=[{"type": "thinking", "thinking": "plan"}])],
    "nested blocks": [delta(content=[{"type": "thinking", "thinking": [{"text": "plan"}]}])],
    "a summary block": [delta(content=[{"type": "reasoning", "summary": [{"text": "plan"}]}])],
    "tags": thinking("<think>\nplan\n</think>\n\n"),
    "tags a letter at a time": thinking(*"\n<think>plan</think>"),
    "other tags": thinking("[THINK]pl", "an[/TH", "INK]"),
    "a closing tag alone": thinking("plan</th", "ink>\n\n"),
    "a field and tags": [delta(reasoning_content="plan"), *thinking("<think>plan</think>")],
    "a field and a stray tag": [delta(reasoning_content="plan"), *thinking("</think>\n\n")],
}


@cases(REASONINGS)
async def test_reasoning_is_kept_apart_from_the_answer(case):
    message = (await answered([*case, *says("Yes, a <")])).response.message
    assert (message.reasoning, message.text) == ("plan", "Yes, a <")


@pytest.mark.parametrize(
    "text", ["Write <think>so</think>.", "<thin ice>", "<", "Close it with `</think>` then."]
)
async def test_a_tag_that_is_only_mentioned_stays_text(text):
    message = (await answered(says(*text))).response.message
    assert (message.reasoning, message.text) == (None, text)


async def test_reasoning_that_runs_out_of_tokens_is_no_answer():
    response = (await answered([delta(content="<think>so"), finish("length"), DONE])).response
    assert (response.message.reasoning, response.message.text) == ("so", "")
    assert response.finish_reason == "length"


ARGUMENTS, HEAD, TAIL = '{"a":1,"b":2}', '{"a":1,', '"b":2}'
ONE_CALL = {
    "no index or id": [call_delta("add", HEAD), call_delta(None, TAIL)],
    "null for all that is known": [
        call_delta("add", HEAD, index=0, id="x"),
        delta(tool_calls=[{"index": 0, "id": None, "function": {"name": None, "arguments": TAIL}}]),
    ],
    "blanks for all that is known": [call_delta("add", HEAD, id="x"), call_delta("", TAIL, id="")],
    "the name in each piece": [call_delta("add", HEAD, index=0), call_delta("add", TAIL, index=0)],
    "the id in each piece": [call_delta("add", HEAD, id="x"), call_delta("add", TAIL, id="x")],
    "a new id for each piece": [call_delta("add", HEAD, id="x"), call_delta(None, TAIL, id="y")],
    "a new index for each piece": [
        call_delta("add", HEAD, index=0),
        call_delta("", TAIL, index=1),
    ],
    "an index from 1": [call_delta("add", HEAD, index=1), call_delta(None, TAIL, index=1)],
    "a negative index": [call_delta("add", HEAD, index=-1), call_delta(None, TAIL, index=-1)],
    "the name in pieces": [call_delta("a", index=0), call_delta("dd", ARGUMENTS, index=0)],
    "the name last": [call_delta(None, ARGUMENTS, index=0), call_delta("add", index=0, id="x")],
    "a template's marks in the name": [call_delta("functions.add<|channel|>json", ARGUMENTS)],
    "arguments as an object": [call_delta("add", {"a": 1, "b": 2})],
    "arguments encoded twice": [call_delta("add", json.dumps(ARGUMENTS))],
    "arguments that grow": [call_delta("add", HEAD, id="x"), call_delta(None, ARGUMENTS, id="x")],
    "arguments after an empty object": [call_delta("add", "{}"), call_delta(None, ARGUMENTS)],
    "the whole call again": [
        call_delta("add", HEAD, index=0, id="x"),
        call_delta(None, TAIL, index=0),
        call_delta("add", ARGUMENTS, index=0, id="x"),
    ],
    "the old function_call": [
        delta(function_call={"name": "add", "arguments": HEAD}),
        delta(function_call={"arguments": TAIL}),
    ],
    "no list around it": [delta(tool_calls={"function": {"name": "add", "arguments": ARGUMENTS}})],
    "after the finish": [finish(), call_delta("add", ARGUMENTS)],
}


@cases(ONE_CALL)
async def test_one_call_is_put_together(case):
    step = await answered([*case, *END])
    assert calls_of(step) == [("add", {"a": 1, "b": 2})]
    assert step.response.message.tool_calls[0].id
    assert step.response.finish_reason == "tool_calls"


OTHER = '{"a":3,"b":4}'
BOTH = [{"function": {"name": "add", "arguments": text}} for text in (ARGUMENTS, OTHER)]
TWO_CALLS = {
    "one index": [
        call_delta("add", ARGUMENTS, index=0, id="x"),
        call_delta("add", OTHER, index=0, id="y"),
    ],
    "one id": [
        call_delta("add", ARGUMENTS, index=0, id="x"),
        call_delta("add", OTHER, index=1, id="x"),
    ],
    "one index and one id": [
        call_delta("add", ARGUMENTS, index=0, id="x"),
        call_delta("add", OTHER, index=0, id="x"),
    ],
    "no index or id": [call_delta("add", ARGUMENTS), call_delta("add", OTHER)],
    "in one delta": [delta(tool_calls=BOTH)],
    "the name before the arguments": [
        *(call_delta("add"), call_delta(None, ARGUMENTS)),
        *(call_delta("add"), call_delta(None, OTHER)),
    ],
    "interleaved by index": [
        call_delta("add", HEAD, index=0, id="x"),
        call_delta("add", OTHER[:4], index=1, id="y"),
        call_delta(None, TAIL, index=0),
        call_delta(None, OTHER[4:], index=1),
    ],
    "interleaved by id": [
        call_delta("add", HEAD, id="x"),
        call_delta("add", OTHER[:4], id="y"),
        call_delta(None, TAIL, id="x"),
        call_delta(None, OTHER[4:], id="y"),
    ],
    "a finish after each": [
        call_delta("add", ARGUMENTS, index=0),
        finish("tool_calls"),
        call_delta("add", OTHER, index=1),
    ],
    "in a whole message": [choice(message={"tool_calls": BOTH})],
}


@cases(TWO_CALLS)
async def test_two_calls_stay_apart(case):
    step = await answered([*case, *END])
    assert calls_of(step) == [("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]
    assert len({call.id for call in step.response.message.tool_calls}) == 2


@pytest.mark.parametrize("arguments", [None, "", " ", "null", {}, "{}"])
async def test_blank_arguments_are_an_empty_object(arguments):
    assert calls_of(await answered([call_delta("ping", arguments), *END])) == [("ping", {})]


async def test_a_call_without_arguments_is_not_lost_before_another():
    pieces = [call_delta("ping", "", index=0), call_delta("add", ARGUMENTS, index=0)]
    assert calls_of(await answered([*pieces, *END])) == [("ping", {}), ("add", {"a": 1, "b": 2})]


async def test_broken_arguments_are_kept_as_they_came():
    response = (await answered([call_delta("add", HEAD), finish("length"), DONE])).response
    assert (response.message.tool_calls[0].arguments, response.finish_reason) == (HEAD, "length")


DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
USAGES = {
    "alone and last": ([finish(), chunk(choices=[], usage=tokens(9, 2))], Usage(9, 2)),
    "after the end": ([*END, chunk(choices=[], usage=tokens(9, 2))], Usage(9, 2)),
    "running totals": ([chunk(usage=tokens(9, 1)), chunk(usage=tokens(9, 2))], Usage(9, 2)),
    "zeros at the end": ([chunk(usage=tokens(9, 2)), chunk(usage=tokens(0, 0))], Usage(9, 2)),
    "in two halves": (
        [chunk(usage={"prompt_tokens": 9}), chunk(usage={"completion_tokens": 2})],
        Usage(9, 2),
    ),
    "inside the choice": ([choice(usage=tokens(9, 2))], Usage(9, 2)),
    "under x_groq": ([chunk(x_groq={"usage": tokens(9, 2)})], Usage(9, 2)),
    "other names and types": (
        [chunk(usage={"input_tokens": "9", "output_tokens": 2.0})],
        Usage(9, 2),
    ),
    "with details": ([chunk(usage={**tokens(9, 2), **DETAILS})], Usage(9, 2, 4, 1)),
    "null details": ([chunk(usage={**tokens(9, 2), **dict.fromkeys(DETAILS)})], Usage(9, 2)),
    "cache hits": ([chunk(usage={**tokens(9, 2), "prompt_cache_hit_tokens": 4})], Usage(9, 2, 4)),
    "reasoning only in the total": (
        [chunk(usage={**tokens(9, 2), "total_tokens": 50})],
        Usage(9, 41),
    ),
    "timings": ([chunk(timings={"prompt_n": 5, "cache_n": 4, "predicted_n": 2})], Usage(9, 2, 4)),
    "null": ([chunk(usage=None)], None),
    "only zeros": ([chunk(usage=tokens(0, 0))], None),
}


@cases(USAGES)
async def test_usage_is_read_wherever_it_stands(case):
    pieces, usage = case
    assert (await answered([delta(content="hi"), *pieces, DONE])).usage == usage


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("STOP", "stop"),
        ("eos", "stop"),
        ("max_tokens", "length"),
        ("tool_calls", "stop"),
        ("RECITATION", "content_filter"),
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "malformed_call"),
        ("guardrail_intervened", "content_filter"),
        ("model_context_window_exceeded", "length"),
    ],
)
async def test_finish_reasons_get_their_usual_names(said, meant):
    step = await answered([delta(content="hi"), finish(said), DONE])
    assert step.response.finish_reason == meant


async def test_a_refusal_is_an_answer_that_says_so():
    response = (await answered([delta(refusal="No."), *END])).response
    assert (response.message.text, response.finish_reason) == ("No.", "refusal")


@pytest.mark.parametrize(
    "logprobs",
    [
        {
            "content": [
                {"token": "a", "logprob": -1, "top_logprobs": [{"token": "b", "logprob": -2}]}
            ]
        },
        {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"b": -2}]},
    ],
)
async def test_log_probabilities_are_read_in_both_forms(logprobs):
    step = await answered([choice(delta={"content": "a"}, logprobs=logprobs), *END])
    assert step.response.logprobs == (TokenLogprobs("a", -1, (("b", -2),)),)


BROKEN_OFF = {
    "an error beside choices": [chunk(choices=[], error={"code": 502, "message": "busy"}), DONE],
    "an error as text": [data({"error": "busy"}), DONE],
    "an error in the choice": [choice(error={"message": "busy"}, finish_reason="error"), DONE],
    "an error event": ['event: error\ndata: {"message": "busy"}\n\n', DONE],
    "an error event in words": ["event: error\ndata: busy\n\n"],
    "an error field": ['error: {"code": 500, "message": "busy"}\n\n', DONE],
    "an error object": [data({"object": "error", "message": "busy"}), DONE],
    "an error without a prefix": ['{"error": {"message": "busy"}}'],
    "an error after the finish": [finish(), data({"error": {"message": "busy"}}), DONE],
}


@cases(BROKEN_OFF)
async def test_an_error_inside_the_stream_fails_the_call_in_its_own_words(case):
    step = await answered([delta(content="Par"), *case], says("Paris"))
    assert "busy" in step.error.message
    assert step.streamed() == "Par"


@pytest.mark.parametrize(
    "ending", [[], [DROP], ['data: {"choices": [{"del'], ["data: {oops}\n\n", *END]]
)
async def test_a_stream_that_is_cut_short_is_no_answer(ending):
    step = await answered([delta(content="The total is"), *ending], says("again"))
    assert (step.error.code, step.streamed()) == ("cut_short", "The total is")


async def test_a_finish_reason_of_error_is_a_failure():
    step = await answered([delta(content="Par"), finish("error"), DONE])
    assert "'error'" in step.error.message
