"""An MCP server on bare JSON-RPC, since the SDK would refuse to send what real servers do."""

import json
import sys

OBJECT = {"type": "object"}
PAGES = {
    None: [
        {"name": "login", "inputSchema": {}, "annotations": "none", "outputSchema": 3},
        {"name": "redraw", "inputSchema": OBJECT, "_meta": {"ui": {"visibility": ["app"]}}},
        {"name": "broken", "inputSchema": {"type": "array"}},
    ],
    "": [{"name": "vans", "inputSchema": OBJECT, "_meta": {"ui": {"visibility": ["model"]}}}],
}


def result_of(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "depot", "version": "1"},
            "instructions": "Log in first.",
        }
    if method == "tools/list":
        cursor = params.get("cursor")
        if sys.argv[1:] == ["always-empty-cursor"]:
            return {"tools": PAGES[""], "nextCursor": ""}
        return {"tools": PAGES[cursor], **({"nextCursor": ""} if cursor is None else {})}
    if method == "tools/call":
        if params["name"] == "login":
            PAGES[""].append({"name": "book", "inputSchema": OBJECT})
            send(method="notifications/tools/list_changed")
        return {"content": [{"type": "text", "text": f"{params['name']} done"}]}
    return None


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        if (result := result_of(request["method"], request.get("params") or {})) is None:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        else:
            send(id=request["id"], result=result)
