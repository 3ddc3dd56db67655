"""Programs that call Gemini: recorded, replayed, imported and run again."""

import json
import sys
from dataclasses import replace

import pytest
from google import genai

from tests.interop.proxy.test_proxy import proxied
from tests.support import server as mock
from tests.support.cli import run, write_project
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
from workbench.core.chat import ChatSettings, ResponseFormat, ToolSpec
from workbench.core.messages import Attachment, SystemMessage
from workbench.core.steps import ChatStep, HttpStep
from workbench.interop.importing.files import trace_from_text
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.body import encode_body, parameters_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.recorded_requests import side_effects, translated
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import RequestReader
from workbench.traces.file import load_trace

KEY = "AIzaSyOnlyInAHeaderOrAQuery4711-0123456"
APP = f'''
from google import genai

def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

client = genai.Client()
config = {{"tools": [add], "system_instruction": "Be brief."}}
chat = client.chats.create(model="{MODEL}", config=config)
print(chat.send_message("1 + 2?").text)
chat = client.chats.create(model="{MODEL}", config=config)
pieces = list(chat.send_message_stream("2 + 1?"))
print([part.text for piece in pieces for part in piece.parts if part.text])
print(pieces[-1].usage_metadata.thoughts_token_count)
'''
THOUGHT = {"text": "Hm.", "thought": True}
PATH = f"v1beta/models/{MODEL}"
HELLO = {"contents": [{"parts": [{"text": "Hello"}]}]}
SNAKE = {
    "system_instruction": {"role": "user", "parts": [{"text": "Be"}, {"text": "brief."}]},
    "contents": [
        {"parts": [{"inline_data": {"mime_type": "image/png", "data": "-_8"}}, {"text": "Sum?"}]},
        {"role": "model", "parts": [THOUGHT]},
        {
            "role": "model",
            "parts": [
                {"function_call": {"name": "add", "args": {"a_b": 1}}, "thought_signature": "QUFB"}
            ],
        },
        {"role": "model", "parts": [{"function_call": {"name": "ping"}}]},
        {
            "role": "user",
            "parts": [
                {"function_response": {"name": "ping", "response": {"error": "down"}}},
                {"function_response": {"name": "add", "response": {"result": 3}}},
            ],
        },
    ],
    "tools": [
        {
            "function_declarations": [
                {
                    "name": "add",
                    "parameters": {
                        "type": "OBJECT",
                        "properties": {"a_b": {"type": "INTEGER", "nullable": True}},
                    },
                }
            ]
        },
        {"function_declarations": [{"name": "ping", "behavior": "BLOCKING"}]},
    ],
    "tool_config": {"function_calling_config": {"mode": "VALIDATED"}},
    "safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}],
    "generation_config": {
        "top_p": 0.5,
        "top_k": 3,
        "thinking_config": {"thinking_budget": 77},
        "response_mime_type": "application/json",
        "response_schema": {"type": "STRING"},
    },
}


def chats(trace):
    return [step for step in trace.tree.steps.values() if isinstance(step, ChatStep)]


def read(body):
    return RequestReader().read(PROTOCOLS["gemini"], body, path=f"/{PATH}:generateContent")


def written(request, model=MODEL):
    dialect = Dialect("gemini", model, frozenset())
    return json.loads(encode_body(request, dialect, parameters_of(request, dialect, False)))


def test_the_sdks_tool_loop_is_recorded_replayed_and_run_again(tmp_path, monkeypatch, capfd):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    replies = (
        whole(THOUGHT, call("add", SIGNATURE, a=1, b=2)),
        whole("Three"),
        streamed(THOUGHT, call("add", SIGNATURE, "c1", a=2, b=1), ""),
        streamed("It is ", "3.", {"text": "", "thoughtSignature": SIGNATURE}),
    )
    with mock.serve(*replies) as server:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", root_of(server))
        recorded = run("record", "--trace", "run.json", "--", sys.executable, "app.py")
    printed = capfd.readouterr().out
    assert (recorded.status, printed) == (0, "Three\n['Hm.', 'It is ', '3.']\n2\n")
    assert "Recorded 4 calls in 2 turns" in recorded.err
    methods = [path.partition(f"/models/{MODEL}:")[2] for path in server.paths]
    assert methods[1:3] == ["generateContent", "streamGenerateContent?alt=sse"]
    trace = load_trace("run.json")
    assert KEY not in (tmp_path / "run.json").read_text()
    assert [wire_body(step.children_of(HttpStep)[0]) for step in chats(trace)] == server.requests
    for turn in trace.turns:
        assert [s.place for s in turn.step.children] == [
            "prompt#0",
            "chat#0",
            "tool:add#0",
            "chat#1",
        ]
        _, asking, tool, _ = turn.step.children
        assert tool.input.call_id == asking.response.message.tool_calls[0].id

    monkeypatch.delenv("GEMINI_API_KEY")
    replayed = run("record", "--replay", "run.json", "--", sys.executable, "app.py")
    assert (replayed.status, capfd.readouterr().out) == (0, printed)

    with mock.serve(streamed(call("add", "QUFB", a=2, b=1)), streamed("Drei")) as other:
        config = write_project(tmp_path / "p", other.url, model='api = "gemini"') / "workbench.toml"
        flags = "--model", "mock", "--system", "German.", "--config", config
        assert run("replay", "last", "--live", *flags, "--json").json["text"] == "Drei"
    last = other.requests[1]
    validate(last)
    assert last["systemInstruction"]["parts"] == [{"text": "German."}]
    assert last["tools"] == server.requests[3]["tools"]
    assert last["contents"][1]["parts"] == [call("add", "QUFB", a=2, b=1)]
    assert last["contents"][2]["parts"][0]["functionResponse"]["response"] == {"output": "3"}


def test_a_key_in_the_query_chooses_the_server_and_is_not_stored(tmp_path, monkeypatch):
    url = f"os.environ['GEMINI_API_BASE'] + '/models/m:generateContent?key={KEY}'"
    app = f"import os, urllib.request as u; u.urlopen({url}, {json.dumps(HELLO).encode()})"
    with mock.serve(whole("Hi")) as server, mock.serve() as other:
        monkeypatch.setenv("GEMINI_API_BASE", other.url)
        (tmp_path / ".env").write_text(f"GEMINI_API_KEY={KEY}\nGEMINI_API_BASE={server.url}beta\n")
        ran = run(
            "record", "--trace", "run.json", "--", sys.executable, "-S", "-c", app, cwd=tmp_path
        )
    assert (ran.status, server.paths) == (0, [f"/v1beta/models/m:generateContent?key={KEY}"])
    assert KEY not in (tmp_path / "run.json").read_text() + ran.err


GROUNDED = {"groundingChunks": [{"web": {"uri": "https://a.test"}}], "webSearchQueries": ["q"]}
CHUNKS = [
    chunk(THOUGHT),
    chunk("Hi "),
    chunk("there"),
    chunk({"text": "", "thoughtSignature": SIGNATURE}, reason="STOP", groundingMetadata=GROUNDED),
]
JOINED = chunk(
    THOUGHT, "Hi there", {"text": "", "thoughtSignature": SIGNATURE},
    reason="STOP", groundingMetadata=GROUNDED,
)  # fmt: skip
FORMS = {
    ":generateContent": mock.Whole(JOINED),
    ":streamGenerateContent?alt=sse": list(map(mock.data, CHUNKS)),
    ":streamGenerateContent": [json.dumps(CHUNKS, indent=2)],
}


@pytest.mark.parametrize("recorded", FORMS)
async def test_a_reply_is_replayed_in_whichever_form_is_asked_for(recorded):
    vertex = f"projects/p/locations/l/publishers/google/models/{MODEL}"
    with mock.serve(FORMS[recorded]) as server:
        async with proxied(server.url) as first:
            await first.http.post(vertex + recorded, json=HELLO)
    (step,) = chats(first.trace)
    assert (step.input.model, step.response.message.text) == (MODEL, "Hi there")
    async with proxied(first.trace) as replay:
        one, events, array = [await replay.http.post(PATH + form, json=HELLO) for form in FORMS]
    assert one.json() == JOINED
    assert [json.loads(line[5:]) for line in events.text.split("\r\n") if line] == array.json()
    assert PROTOCOLS["gemini"].join_stream(array.json()) == JOINED
    assert recorded == ":generateContent" or array.json() == CHUNKS


async def test_tokens_that_are_no_credentials_are_replayed():
    logprobs = {"chosenCandidates": [{"token": "Hi", "logProbability": -1}]}
    reply = whole("Hi", logprobsResult=logprobs, continuationToken="Q29udGludWVIZXJlMTIz")
    with mock.serve(reply) as server:
        async with proxied(server.url) as first:
            await first.http.post(f"{PATH}:generateContent", json=HELLO)
    async with proxied(first.trace) as replay:
        assert (await replay.http.post(f"{PATH}:generateContent", json=HELLO)).json() == reply.body


async def test_the_sdk_reads_recorded_errors_and_our_own():
    async def ask(url, text):
        options = {"base_url": url.removesuffix("/v1"), "api_version": "v1"}
        async with genai.Client(api_key=KEY, http_options=options).aio as client:
            with pytest.raises(genai.errors.ClientError) as raised:
                await client.models.generate_content(model=MODEL, contents=text)
        return raised.value

    with mock.serve(failure(400, "FAILED_PRECONDITION", "Not here.")) as server:
        async with proxied(server.url) as first:
            await ask(first.url, "Hello")
    async with proxied(first.trace) as replay:
        same, other = await ask(replay.url, "Hello"), await ask(replay.url, "Bye")
    assert (same.code, same.status, same.message) == (400, "FAILED_PRECONDITION", "Not here.")
    assert (other.status, "was not recorded" in other.message) == ("NOT_FOUND", True)


@pytest.mark.parametrize(
    "changed",
    [
        {"generationConfig": {"topK": 2}},
        {"cachedContent": "cachedContents/b"},
        {"tools": [{"googleSearch": {}}]},
    ],
)
async def test_a_request_that_differs_in_what_we_do_not_model_is_not_answered(changed):
    with mock.serve(whole("Hi")) as server:
        async with proxied(server.url) as first:
            await first.http.post(f"{PATH}:generateContent", json=HELLO)
    async with proxied(first.trace) as replay:
        bodies = HELLO | {"labels": {"team": "a"}}, HELLO | changed
        replies = [await replay.http.post(f"{PATH}:generateContent", json=body) for body in bodies]
    assert [reply.status_code for reply in replies] == [200, 404]


def test_snake_case_is_read_and_written_again_the_same():
    request = read(SNAKE)
    system, question, answer, ping, add = request.messages
    assert (system.text, question.attachments) == (
        "Be\n\nbrief.",
        (Attachment("image/png", b"\xfb\xff"),),
    )
    assert (answer.reasoning, answer.tool_calls[0].arguments) == ("Hm.", '{"a_b": 1}')
    assert [add.call_id, ping.call_id] == [each.id for each in answer.tool_calls]
    assert [(add.text, add.failed), (ping.text, ping.failed)] == [("3", False), ("down", True)]
    properties = {"a_b": {"type": ["integer", "null"]}}
    assert request.tools[0].parameters == {"type": "object", "properties": properties}
    assert request.settings == ChatSettings(top_p=0.5, tool_choice="auto")
    assert request.response_format.schema == {"type": "string"}
    assert written(request) == SNAKE


def test_an_edit_is_a_patch_in_the_programs_own_spelling():
    request = read(SNAKE)
    edited = replace(
        request,
        messages=(SystemMessage("German."), *request.messages[1:]),
        tools=(replace(request.tools[1], description="Ping."), ToolSpec("new")),
        settings=request.settings | ChatSettings(top_p=1, reasoning_effort="low"),
        response_format=ResponseFormat({"type": "number"}),
    )
    new = {"name": "new", "description": "", "parametersJsonSchema": ToolSpec("").parameters}
    assert written(edited) == SNAKE | {
        "system_instruction": {"role": "user", "parts": [{"text": "German."}]},
        "tools": [
            {"function_declarations": [new]},
            {
                "function_declarations": [
                    {"name": "ping", "behavior": "BLOCKING", "description": "Ping."}
                ]
            },
        ],
        "generation_config": {
            "top_p": 1,
            "top_k": 3,
            "thinking_config": {"thinkingLevel": "LOW"},
            "response_mime_type": "application/json",
            "responseJsonSchema": {"type": "number"},
        },
    }
    assert not {"tools", "tool_config"} & written(replace(request, tools=())).keys()


def test_another_model_gets_no_signature_and_another_protocol_is_told_what_it_lacks():
    assert "QUFB" not in json.dumps(written(read(SNAKE), "gemini-3-pro"))
    lacking = ["safetySettings", "generationConfig.topK", "generationConfig.thinkingConfig"]
    assert translated(read(SNAKE), "other")[1] == lacking


def test_a_hosted_tool_that_reaches_a_third_party_is_known():
    server = {"name": "s", "streamable_http_transport": {"url": "https://mcp.test/x"}}
    request = read(HELLO | {"tools": [{"google_search": {}}, {"mcp_servers": [server]}]})
    assert side_effects(request) == ["let the hosted tool mcp_servers reach mcp.test"]


@pytest.mark.parametrize("logged", [JOINED, CHUNKS, "".join(map(mock.data, CHUNKS))])
def test_a_log_is_imported_in_each_form(logged):
    text = json.dumps({"request": SNAKE, "response": logged})
    (step,) = chats(trace_from_text(text, "log.json", service="app"))
    assert (step.input.model, step.response.message.text) == (MODEL, "Hi there")
    assert wire_body(step.children_of(HttpStep)[0]) == SNAKE
