"""Our client on Gemini's protocol."""

import json
from dataclasses import replace

import pytest

from tests.support import server as mock
from tests.support.exchanges import ADD, calls_of, changes, exchange, results_for
from tests.support.gemini import (
    MODEL,
    SIGNATURE,
    call,
    chunk,
    failure,
    root_of,
    streamed,
    validate,
    whole,
)
from tests.support.server import Whole, data, serve
from workbench import chat_model, embedding_model
from workbench.core.chat import ChatSettings, ResponseFormat, TokenLogprobs, Usage
from workbench.core.finish_reasons import incomplete
from workbench.core.messages import (
    AiMessage,
    Attachment,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
    message_from_stored,
)
from workbench.core.steps import HttpStep
from workbench.models.factory import list_models
from workbench.models.prices import PriceList
from workbench.models.wire.rebuild import wire_body

PNG = Attachment("image/png", b"\x89PNG\xff\xfe")
PDF = Attachment("application/pdf", b"%PDF-1.7", name="a.pdf")
PLACEHOLDER = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
STREAM = f"models/{MODEL}:streamGenerateContent?alt=sse"


def model_on(server, name=MODEL, **options):
    return chat_model(f"gemini:{name}", base_url=root_of(server), **options)


async def answered(*replies, name=MODEL, **options):
    with serve(*replies) as server:
        return await exchange(model_on(server, name, **options))


async def sent(*messages, name=MODEL, **fields):
    with serve(streamed("{}")) as server:
        step = await exchange(model_on(server, name), *messages, **fields)
    (body,) = server.requests
    validate(body)
    assert wire_body(step.children_of(HttpStep)[0]) == body
    return body, step


@pytest.mark.parametrize(
    ("base", "name", "path"),
    [
        ("", MODEL, f"/v1beta/{STREAM}"),
        ("/v1beta/", f"models/{MODEL}", f"/v1beta/{STREAM}"),
        ("/gateway/v1?key=k-4711", MODEL, f"/gateway/v1/{STREAM}&key=k-4711"),
        (
            "/v1/projects/p/locations/l",
            MODEL,
            f"/v1/projects/p/locations/l/publishers/google/{STREAM}",
        ),
        ("", "tunedModels/a b", "/v1beta/tunedModels/a%20b:streamGenerateContent?alt=sse"),
    ],
)
async def test_the_model_and_the_version_are_in_the_path_once(base, name, path):
    with serve(streamed("Hi")) as server:
        model = chat_model(name, api="gemini", base_url=root_of(server) + base, api_key="k-1234")
        assert (await exchange(model)).response.message.text == "Hi"
    assert server.paths == [path]
    assert server.headers[0]["x-goog-api-key"] == "k-1234"
    assert "authorization" not in server.headers[0]


async def test_the_preset_is_native_but_for_embeddings_and_chat_completions(monkeypatch):
    vectors = Whole({"data": [{"embedding": [1.0, 2.0]}]})
    listed = Whole({"models": [{"name": "models/a"}]})
    with serve(whole("a"), mock.says("b"), mock.says("c"), vectors, vectors, listed) as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", root := root_of(server))
        monkeypatch.setenv("GEMINI_API_KEY", "k-1234")
        await exchange(chat_model("gemini:m", stream=False))
        await exchange(chat_model("gemini:m", api="chat"))
        await exchange(chat_model("gemini:m", base_url=f"{root}/v1beta/openai/"))
        for model in (
            embedding_model("gemini:e"),
            embedding_model("e", api="gemini", base_url=root),
        ):
            assert (await model.embed(["x"])).vectors == [[1.0, 2.0]]
        assert await list_models(chat_model("gemini:m")) == ["models/a"]
    assert server.paths == [
        "/v1beta/models/m:generateContent",
        *["/v1beta/openai/chat/completions"] * 2,
        *["/v1beta/openai/embeddings"] * 2,
        "/v1beta/models?pageSize=1000",
    ]
    assert server.headers[3]["authorization"] == "Bearer k-1234"


async def test_a_request_with_everything_fits_the_types_of_the_sdk():
    settings = ChatSettings(
        temperature=0, top_p=0.5, max_tokens=99, presence_penalty=0.1, frequency_penalty=0.2,
        stop_sequences=("END",), seed=7, reasoning_effort="low", tool_choice="auto", top_logprobs=2,
    )  # fmt: skip
    schema = {
        "type": "object",
        "properties": {"const": {"const": "a"}, "b": {"$ref": "#", "title": "B"}},
    }
    link = Attachment("video/*", url="https://a.test/v")
    body, _ = await sent(
        SystemMessage("Be brief."),
        UserMessage("Look", (PNG, PDF, link)),
        AiMessage("Wait.", (ToolCall("c1", "add", '{"a": 1}'), ToolCall("c2", "add", "{oops"))),
        ToolMessage("c1", "add", "3", attachments=(PNG,)),
        ToolMessage("c2", "add", "Bad JSON", failed=True),
        tools=(ADD,),
        settings=settings,
        response_format=ResponseFormat(schema),
    )
    image = {"inlineData": {"mimeType": "image/png", "data": PNG.base64}}
    assert body["systemInstruction"] == {"parts": [{"text": "Be brief."}]}
    assert [item["parts"] for item in body["contents"]] == [
        [
            {"text": "Look"},
            image,
            {"inlineData": {"mimeType": "application/pdf", "data": PDF.base64}},
            {"fileData": {"fileUri": link.url}},
        ],
        [
            {"text": "Wait."},
            call("add", PLACEHOLDER, "c1", a=1),
            call("add", None, "c2", invalid_arguments="{oops"),
        ],
        [
            {
                "functionResponse": {
                    "id": "c1",
                    "name": "add",
                    "response": {"output": "3"},
                    "parts": [image],
                }
            },
            {"functionResponse": {"id": "c2", "name": "add", "response": {"error": "Bad JSON"}}},
        ],
    ]
    assert body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"] == ADD.parameters
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "AUTO"}}
    assert body["generationConfig"] == {
        "temperature": 0,
        "topP": 0.5,
        "maxOutputTokens": 99,
        "presencePenalty": 0.1,
        "frequencyPenalty": 0.2,
        "stopSequences": ["END"],
        "seed": 7,
        "responseLogprobs": True,
        "logprobs": 2,
        "thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True},
        "responseMimeType": "application/json",
        "responseJsonSchema": {
            "type": "object",
            "properties": {"const": {"enum": ["a"]}, "b": {"$ref": "#"}},
        },
    }


async def test_before_gemini_3_a_results_files_follow_it_and_no_call_needs_a_signature():
    asked = AiMessage("", (ToolCall("c1", "add", "{}"),))
    result = ToolMessage("c1", "add", "3", attachments=(PNG,))
    body, _ = await sent("go", asked, result, name="gemini-2.0-flash")
    assert body["contents"][1]["parts"] == [call("add", None, "c1")]
    assert [list(part) for part in body["contents"][3]["parts"]] == [["text"], ["inlineData"]]
    assert "generationConfig" not in body


@pytest.mark.parametrize(
    ("name", "effort", "thinking"),
    [
        ("gemini-2.5-flash", None, {"includeThoughts": True}),
        ("gemini-2.5-flash", "medium", {"thinkingBudget": 8192, "includeThoughts": True}),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-flash-latest", "high", {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemini-2.5-flash-lite", None, None),
        ("gemma-3-27b-it", None, None),
    ],
)
async def test_thinking_is_asked_for_as_each_model_takes_it(name, effort, thinking):
    body, _ = await sent(name=name, settings=ChatSettings(reasoning_effort=effort))
    assert body.get("generationConfig", {}).get("thinkingConfig") == thinking


async def test_what_gemini_lacks_or_ignores_is_enforced_or_noted():
    options = {"user": "u1", "temperature": 0.5, "stop_sequences": [*"ABCDEF"]}
    with serve(streamed("one F two")) as server:
        step = await exchange(model_on(server, "gemini-3.6-flash", **options))
    config = server.requests[0]["generationConfig"]
    assert (config["stopSequences"], "temperature" in config) == ([*"ABCDE"], False)
    assert [name for name, _ in changes(step)] == ["user", "temperature", "stop"]
    assert step.response.message.text == "one "


async def test_each_signature_goes_back_on_its_part_and_only_to_its_model():
    code = {"executableCode": {"language": "PYTHON", "code": "1+2"}, "thoughtSignature": "QUFB"}
    ran = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "3"}}
    closing = {"text": "", "thoughtSignature": "QkJC"}
    thought = {"text": "Hm.", "thought": True}
    calls = call("add", SIGNATURE, a=1), call("add", a=1), call("ping", None, "p1")
    first = streamed(thought, "Let me ", "see.", code, ran, " So:", *calls, closing)
    with serve(first, streamed("ok"), streamed("ok"), mock.says("ok")) as server:
        step = await exchange(model := model_on(server))
        answer = message_from_stored(json.loads(json.dumps(step.response.message.stored)))
        history = "go", answer, *results_for(answer)
        await exchange(model, *history)
        await exchange(model_on(server, "gemini-3-pro"), *history)
        assert (await exchange(chat_model("m", base_url=server.url), *history)).response
    assert (answer.text, answer.reasoning) == ("Let me see. So:", "Hm.")
    assert step.response.finish_reason == "tool_calls"
    assert len({each.id for each in answer.tool_calls}) == 3
    _, same, other, elsewhere = server.requests
    validate(same)
    texts = {"text": "Let me see."}, {"text": " So:"}
    assert same["contents"][1]["parts"] == [texts[0], code, ran, texts[1], *calls, closing]
    results = [part["functionResponse"].get("id") for part in same["contents"][2]["parts"]]
    assert results == [None, None, "p1"]
    unsigned = [{"text": answer.text}, call("add", PLACEHOLDER, a=1), *calls[1:]]
    assert other["contents"][1]["parts"] == unsigned
    assert SIGNATURE not in json.dumps(elsewhere)


async def test_a_rewritten_answer_is_sent_with_its_new_text():
    with serve(
        streamed("Call 555", {"text": "", "thoughtSignature": "QkJC"}), streamed("k")
    ) as server:
        answer = (await exchange(model := model_on(server))).response.message
        await exchange(model, "go", replace(answer, text="Call [phone]"), "and?")
    parts = server.requests[1]["contents"][1]["parts"]
    assert parts == [{"text": "Call [phone]"}, {"text": "", "thoughtSignature": "QkJC"}]


async def test_a_conversation_that_version_1_stored_goes_on_with_its_signatures():
    signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
    called = {"id": "function-call-1", "name": "add", "arguments": '{"a":1}', "opaque": signed}
    with serve(streamed("ok")) as server:
        origin = f"models/{MODEL} at {root_of(server)}/v1beta/openai"
        stored = [
            {"role": "user", "text": "go"},
            {"role": "assistant", "text": "", "tool_calls": [called], "origin": origin},
            {"role": "tool", "call_id": "function-call-1", "name": "add", "text": "3"},
            {"role": "assistant", "text": "3.", "origin": origin, "opaque": {"fields": signed}},
        ]
        await exchange(model_on(server), *map(message_from_stored, stored), "and?")
    contents = server.requests[0]["contents"]
    assert contents[1]["parts"] == [call("add", SIGNATURE, "function-call-1", a=1)]
    assert contents[3]["parts"] == [{"text": "3.", "thoughtSignature": SIGNATURE}]


@pytest.mark.parametrize("form", ["events", "array", "snake_case"])
async def test_a_stream_is_read_in_each_form(form):
    final = {"promptTokenCount": 13, "toolUsePromptTokenCount": 100, "candidatesTokenCount": 5}
    early = {"promptTokenCount": 15, "cachedContentTokenCount": 8}
    grounding = {"webSearchQueries": ["a", "b"], "groundingChunks": [{"web": {"uri": "u"}}]}
    chunks = [
        chunk("H", usage=early),
        chunk(
            "é", reason="STOP", usage=final | {"thoughtsTokenCount": 2}, groundingMetadata=grounding
        ),
    ]
    text = json.dumps(chunks, indent=2)
    if form == "snake_case":
        from google.genai.types import GenerateContentResponse as Typed

        chunks = [Typed.model_validate(each).model_dump(mode="json") for each in chunks]
    step = await answered([text[:70], text[70:]] if form == "array" else list(map(data, chunks)))
    assert (step.streamed(), step.response.finish_reason, step.response.id) == ("Hé", "stop", "r1")
    assert step.response.usage == Usage(113, 7, 8, 2, web_searches=2)


async def test_arguments_that_stream_are_put_together():
    def piece(path, goes_on=False, **value):
        given = {"jsonPath": path, "willContinue": goes_on, **value}
        return {"functionCall": {"partialArgs": [given], "willContinue": True}}

    step = await answered(
        streamed(
            {"functionCall": {"name": "add", "willContinue": True}},
            piece("$.to[0].name", True, stringValue="An"),
            piece("$.to[0].name", stringValue="n"),
            piece("$.to[1]", nullValue="NULL_VALUE"),
            piece("$['a b']", numberValue=0),
            {"functionCall": {}},
            call("ping"),
        )
    )
    assert calls_of(step) == [("add", {"to": [{"name": "Ann"}, None], "a b": 0}), ("ping", {})]


async def test_log_probabilities_are_read():
    top = [{"token": "Hi"}, {"token": "Yo", "logProbability": -9}]
    result = {"chosenCandidates": top[:1], "topCandidates": [{"candidates": top}]}
    step = await answered(whole("Hi", logprobsResult=result), top_logprobs=2)
    assert step.response.logprobs == (TokenLogprobs("Hi", 0, (("Hi", 0), ("Yo", -9))),)


async def test_only_stop_is_a_whole_answer():
    from google.genai.types import FinishReason

    reasons = [*(each.value for each in FinishReason), "SOMETHING_NEW"][1:]
    with serve(*(streamed("Half", reason=reason) for reason in reasons)) as server:
        model = model_on(server)
        ended = {reason: (await exchange(model)).response for reason in reasons}
    assert [r for r in reasons if not incomplete(ended[r].finish_reason)] == ["STOP"]
    named = "MAX_TOKENS", "RECITATION", "MALFORMED_FUNCTION_CALL", "OTHER"
    expected = ["length", "content_filter", "malformed_call", "interrupted"]
    assert [ended[reason].finish_reason for reason in named] == expected
    assert ended["SPII"].message.opaque["ending"] == {"finishReason": "SPII"}


async def test_a_blocked_prompt_is_filtered_and_counted():
    blocked = {
        "promptFeedback": {"blockReason": "SAFETY"},
        "usageMetadata": {"promptTokenCount": 7},
    }
    response = (await answered([data(blocked)])).response
    assert (response.finish_reason, response.usage) == ("content_filter", Usage(7, 0))
    assert response.message.opaque["ending"] == {"blockReason": "SAFETY"}


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ([data(chunk("Half"))], "cut_short"),
        (
            [
                data(chunk("Half")),
                json.dumps({"error": {"code": 503, "message": "Busy"}}, indent=1),
            ],
            "server_error",
        ),
        (Whole({"hello": 1}), "bad_reply"),
    ],
)
async def test_a_broken_reply_is_an_error(reply, code):
    assert (await answered(reply, max_retries=0)).error.code == code


BILLING = "You exceeded your current quota, please check your plan and billing details."


def quota(id, message=BILLING):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.01s"}
    return failure(429, "RESOURCE_EXHAUSTED", message, {"violations": [{"quotaId": id}]}, delay)


@pytest.mark.parametrize("api", ["gemini", "chat"])
async def test_errors_are_told_apart_on_both_endpoints(api):
    too_long = "The input token count (9) exceeds the maximum number of tokens allowed (8)."
    errors = {
        "out_of_credit": quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
        "context_length": failure(400, "INVALID_ARGUMENT", too_long),
        "unauthorized": failure(400, "INVALID_ARGUMENT", "No.", {"reason": "API_KEY_INVALID"}),
    }
    none_at_all = quota(
        "PerMinute", f"{BILLING}\n* Quota exceeded for metric: m, limit: 0, model: x"
    )
    for code, error in [*errors.items(), ("out_of_credit", none_at_all)]:
        step = await answered(Whole([error.body], error.status), api=api)
        assert (step.error.code, len(step.children_of(HttpStep))) == (code, 1)
    fine = streamed("Hi") if api == "gemini" else mock.says("Hi")
    step = await answered(quota("GenerateRequestsPerMinutePerProjectPerModel"), fine, api=api)
    assert step.response.message.text == "Hi"
    assert step.children_of(HttpStep)[0].error.code == "rate_limited"


@pytest.mark.parametrize(
    ("words", "options", "key", "parameter"),
    [
        (
            "Penalty is not enabled for models/x",
            {"presence_penalty": 1},
            "presencePenalty",
            "presence_penalty",
        ),
        (
            "Thinking level is not supported for this model.",
            {"reasoning_effort": "low"},
            "thinkingLevel",
            "reasoning_effort",
        ),
        ("Thinking is not enabled for models/x", {}, "includeThoughts", "reasoning.summary"),
        (
            "Developer instruction is not enabled for models/x",
            {},
            "systemInstruction",
            "system role",
        ),
        (
            "Function calling with a response mime type: 'application/json' is unsupported",
            {},
            "responseMimeType",
            "response_format",
        ),
    ],
)
async def test_a_refusal_is_met_and_noted(words, options, key, parameter):
    def refuse(request):
        return failure(400, "INVALID_ARGUMENT", words) if key in json.dumps(request) else None

    wanted = ResponseFormat({"type": "object", "title": "Sum"})
    with serve(streamed("{}"), refuse=refuse) as server:
        model = model_on(server, **options)
        step = await exchange(model, SystemMessage("Be brief."), "go", response_format=wanted)
    assert [name for name, _ in changes(step)] == [parameter]
    assert step.response and all(
        kept in json.dumps(server.requests[1]) for kept in ("Sum", "brief")
    )


async def test_a_schema_that_is_refused_beside_tools_is_still_sent_without_them():
    words = "Function calling with a response mime type: 'application/json' is unsupported"
    with serve(failure(400, "INVALID_ARGUMENT", words), otherwise=streamed("{}")) as server:
        model, wanted = model_on(server), ResponseFormat({"type": "object"})
        for tools in ((ADD,), (ADD,), ()):
            await exchange(model, tools=tools, response_format=wanted)
    has_schema = ["responseJsonSchema" in body["generationConfig"] for body in server.requests]
    assert has_schema == [True, False, False, True]


async def test_extra_body_is_merged_in_either_spelling():
    extra = {
        "generation_config": {"top_k": 3, "thinking_config": None},
        "tools": [{"googleSearch": {}}],
    }
    with serve(streamed("Hi")) as server:
        await exchange(model_on(server, extra_body=extra, seed=1))
    (body,) = server.requests
    validate(body)
    assert body["generationConfig"] == {"seed": 1, "top_k": 3}
    assert [list(tool) for tool in body["tools"]] == [["googleSearch"], ["functionDeclarations"]]


async def test_a_value_out_of_range_is_reported():
    words = (
        "* GenerateContentRequest.generation_config.temperature: must be in the range [0.0, 2.0]."
    )
    step = await answered(failure(400, "INVALID_ARGUMENT", words), temperature=3)
    assert (step.error.code, changes(step)) == ("refused", [])


@pytest.mark.parametrize("path", ["", "/v1beta/openai"])
async def test_an_id_as_google_lists_it_has_its_price(path):
    url, usage = f"https://generativelanguage.googleapis.com{path}", Usage(1000, 10, 500)
    names = "gemini-2.5-flash", "models/gemini-2.5-flash"
    plain, listed = [(await PriceList(name, None, url).quote(usage)).cost for name in names]
    assert listed == plain > 0
