"""What a provider's own tools did, and what its answer cites, in every protocol."""

import json

import pytest

from tests.support import server as mock
from tests.support.cli import run
from tests.support.screens import replaying
from workbench.core.chat import ChatRequest
from workbench.core.messages import ToolMessage, UserMessage
from workbench.interop.importing.files import trace_from_text
from workbench.models.factory import chat_model
from workbench.models.protocols import NO_SINK
from workbench.traces.file import from_document, save_trace, trace_text

PAGE = {"url": "https://a.test/tower", "title": "The tower"}
ASKED = {"model": "m", "messages": [{"role": "user", "content": "How tall?"}]}
SEARCH = {"type": "search", "query": "tower", "sources": [PAGE]}
CITING = {"type": "output_text", "text": "330 m", "annotations": [{"type": "url_citation", **PAGE}]}
ITEMS = [
    {"type": "web_search_call", "id": "ws", "status": "completed", "action": SEARCH},
    {"type": "mcp_call", "server_label": "wiki", "name": "ask", "arguments": "{}", "error": "Down"},
    {"type": "computer_call", "call_id": "for the program", "action": {"type": "click"}},
    {"type": "message", "role": "assistant", "content": [CITING, CITING | {"text": "."}]},
]
RESPONSES = {
    "request": {"model": "m", "input": "How tall?", "tools": [{"type": "web_search"}]},
    "response": {"object": "response", "status": "completed", "output": ITEMS},
}
GROQ = {"index": 0, "type": "search", "arguments": '{"query": "tower"}'}
CHUNKS = [
    {"choices": [{"delta": {"executed_tools": [GROQ]}}]},
    {"choices": [{"delta": {"executed_tools": [GROQ | {"output": "330"}]}}]},
    {"choices": [{"delta": {"annotations": [{"type": "url_citation", "url_citation": PAGE}]}}]},
    {"choices": [{"delta": {"content": "330 m"}, "finish_reason": "stop"}]},
]
PERPLEXITY = {**mock.completion("330 m").body, "citations": [PAGE["url"]], "search_results": [PAGE]}
PARTS = [
    {"executableCode": {"language": "PYTHON", "code": "1/0"}},
    {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "ZeroDivisionError"}},
    {"text": "330 m"},
]
GROUNDING = {
    "webSearchQueries": ["tower"],
    "groundingChunks": [
        {"web": {"uri": "https://unused.test"}},
        {"web": {"uri": PAGE["url"], "title": PAGE["title"]}},
    ],
    "groundingSupports": [{"groundingChunkIndices": [1]}],
}
CANDIDATE = {"content": {"parts": PARTS}, "finishReason": "STOP", "groundingMetadata": GROUNDING}
GEMINI = {
    "request": {"contents": [{"role": "user", "parts": [{"text": "How tall?"}]}]},
    "response": {"candidates": [CANDIDATE]},
}
BLOCKS = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "tower"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": [PAGE]},
    {"type": "web_fetch_tool_result", "tool_use_id": "earlier", "content": {"error_code": "gone"}},
    {"type": "text", "text": "330 m", "citations": [{**PAGE, "cited_text": "It is 330 m."}]},
]
FETCH = {"type": "server_tool_use", "id": "earlier", "name": "web_fetch", "input": PAGE}
PAUSED = ASKED | {"messages": [*ASKED["messages"], {"role": "assistant", "content": [FETCH]}]}
MESSAGE = {"type": "message", "role": "assistant", "content": BLOCKS, "stop_reason": "end_turn"}
FOUND = "The tower https://a.test/tower"


def imported(*records):
    """Through a file's text, so that what is asserted was also stored."""
    trace = trace_from_text("\n".join(map(json.dumps, records)), "log", service="app")
    return from_document(json.loads(trace_text(trace)), "trace")


@pytest.mark.parametrize(
    ("record", "calls"),
    [
        (
            RESPONSES,
            [
                ("web_search", {"type": "search", "query": "tower"}, FOUND, False),
                ("wiki.ask", {}, "Down", True),
            ],
        ),
        ({"request": ASKED, "response": CHUNKS}, [("search", {"query": "tower"}, "330", False)]),
        ({"request": ASKED, "response": PERPLEXITY}, []),
        (
            {"request": PAUSED, "response": MESSAGE},
            [("web_fetch", PAGE, "gone", True), ("web_search", {"query": "tower"}, FOUND, False)],
        ),
        (
            GEMINI,
            [
                ("google_search", {"queries": ["tower"]}, f"https://unused.test\n{FOUND}", False),
                ("code_execution", {"code": "1/0"}, "ZeroDivisionError", True),
            ],
        ),
    ],
)
def test_hosted_calls_and_citations_are_read(record, calls):
    summary = imported(record).turns[0].summary()
    assert [tuple(call.values()) for call in summary["hosted_calls"]] == calls
    assert [(s["source"], s["heading"]) for s in summary["citations"]] == [tuple(PAGE.values())]
    assert (summary["tool_executions"], summary["status"]) == ([], "ok")


def test_plain_output_and_markdown_show_them(tmp_path):
    save_trace(imported(RESPONSES), file := tmp_path / "run.json")
    plain = run("replay", file, "--plain").out
    assert f'✓ web_search(type="search", query="tower") → {FOUND}  hosted' in plain
    assert "✗ wiki.ask() → Down" in plain and "1 citation  https://a.test/tower" in plain
    run("traces", "export", file, tmp_path / "run.md")
    markdown = (tmp_path / "run.md").read_text()
    assert "**Hosted tool** `web_search`" in markdown
    assert "1. `https://a.test/tower` `The tower`" in markdown


async def test_the_panes_show_them():
    async with replaying(list(imported(RESPONSES).events)) as user:
        assert "web_search(" in user.reads("ToolsPane") and "Down" in user.reads("ToolsPane")
        assert "https://a.test/tower" in user.reads("SourcesPane")
        assert "1 citation" in user.reads("Transcript")


async def test_a_namespace_and_the_search_that_found_its_tool_are_echoed():
    search = {"type": "tool_search_call", "execution": "server", "arguments": {"paths": ["crm"]}}
    found = {"type": "tool_search_output", "execution": "server", "tools": [{"name": "crm"}]}
    call = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    output = [search, found, call | {"namespace": "crm"}]
    with mock.serve(otherwise=mock.Whole({"status": "completed", "output": output})) as server:
        model = chat_model("m", base_url=server.url, api="responses", stream=False)
        asked = UserMessage("Who?")
        said = (await model.chat(ChatRequest((asked,)), NO_SINK)).message
        await model.chat(ChatRequest((asked, said, ToolMessage("c", "find", "Ann"))), NO_SINK)
    assert server.requests[1]["input"][1:4] == output


def _round(*names):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in names]
    results = [{"role": "tool", "tool_call_id": name, "content": "ok"} for name in names]
    return [{"role": "assistant", "tool_calls": calls}, *results]


@pytest.mark.parametrize("added", [[*_round("asked"), *_round("own")], _round("own", "asked")])
def test_a_call_that_the_program_added_does_not_split_the_turn(added):
    called = mock.completion(tool_calls=_round("asked")[0]["tool_calls"]).body
    (turn,) = imported(
        {"request": ASKED, "response": called},
        {"request": ASKED | {"messages": ASKED["messages"] + added}, "response": PERPLEXITY},
    ).turns
    assert sorted(ran.name for ran in turn.tool_executions) == ["asked", "own"]
