"""A request that repeats the one before is read in part, and comes out as if read whole."""

import pytest

from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import RequestReader


def _round(api, n):
    id, user = f"c{n}", {"role": "user", "content": f"q{n}"}
    if api == "chat":
        call = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": id, "content": "r"}
        return [user, {"role": "assistant", "tool_calls": [call]}, result]
    if api == "responses":
        search = {"type": "web_search_call", "id": f"w{n}"}
        call = {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": id, "output": "r"}
        return [user, search, {"type": "reasoning", "summary": []}, call, search, result]
    if api == "anthropic":
        call = {"type": "tool_use", "id": id, "name": "f", "input": {}}
        result = {"type": "tool_result", "tool_use_id": f"c{min(n, 1)}", "content": "r"}
        return [
            user,
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
    call, result = {"name": "f", "args": {}}, {"name": "f", "response": {"r": n}}
    parts = {"text": f"q{n}"}, {"functionCall": call}, {"functionResponse": result}
    return [
        {"role": r, "parts": [p]} for r, p in zip(("user", "model", "user"), parts, strict=True)
    ]


@pytest.mark.parametrize("api", PROTOCOLS)
def test_a_growing_and_an_edited_history(api):
    protocol, reader = PROTOCOLS[api], RequestReader()
    items = [item for n in range(4) for item in _round(api, n)]
    histories = [items[:length] for length in range(1, len(items) + 1)]
    for at in range(len(items)):
        histories += [[*items[:at], *_round(api, 9)[:1], *items[at + 1 :]], items]
    for history in histories:
        body, path = {"model": "m", protocol.history_key: history}, "/models/m:generateContent"
        read, whole = (one.read(protocol, body, path=path) for one in (reader, RequestReader()))
        assert [(m, m.verbatim) for m in read.messages] == [(m, m.verbatim) for m in whole.messages]
