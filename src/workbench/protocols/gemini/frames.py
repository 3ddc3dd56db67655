"""All of another program's request but its `contents`: read, and edited in its own spelling."""

from __future__ import annotations

import re

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import SystemMessage
from workbench.protocols.gemini.fields import camel, fields, key_in
from workbench.protocols.gemini.history import parts_of, text_in
from workbench.protocols.gemini.schemas import from_openapi
from workbench.protocols.gemini.settings import read_format, read_settings
from workbench.protocols.hosted import host_of
from workbench.protocols.interface import HostedTool

TOOL_SETTINGS = ("toolConfig", "tool_config")
_FUNCTIONS = "functionDeclarations"
_GROUPS = (
    "generationConfig",
    "thinkingConfig",
    "toolConfig",
    "functionCallingConfig",
    "systemInstruction",
)
# A field that we write, and the one that must go when it changes, since Gemini refuses both.
_REPLACES = {
    "responseJsonSchema": "responseSchema",
    "parametersJsonSchema": "parameters",
    "thinkingLevel": "thinkingBudget",
    "thinkingBudget": "thinkingLevel",
    "mode": "allowedFunctionNames",
}


def read_frame(frame: JsonObject) -> ChatRequest:
    text = text_in(parts_of(fields(frame).get("systemInstruction")))
    tools = tuple(_tool(fields(declared)) for declared in _declarations(frame.get("tools")))
    system = (SystemMessage(text),) if text else ()
    return ChatRequest(system, tools, read_settings(frame), read_format(frame))


def _declarations(tools: Json) -> list[JsonObject]:
    listed = (
        item for tool in as_objects(tools) for item in as_objects(fields(tool).get(_FUNCTIONS))
    )
    return [item for item in listed if as_text(item.get("name"))]


def _tool(declared: JsonObject) -> ToolSpec:
    schema = as_object(declared.get("parametersJsonSchema"))
    schema = schema or from_openapi(as_object(declared.get("parameters")))
    named = declared["name"], as_text(declared.get("description"))
    return ToolSpec(*named, schema) if schema else ToolSpec(*named)


def hosted_tools(frame: JsonObject) -> list[HostedTool]:
    found = []
    for tool in as_objects(frame.get("tools")):
        for key, value in fields(tool).items():
            name = re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", key)
            if key == "mcpServers":
                found += [HostedTool(name, _server(fields(each))) for each in as_objects(value)]
            elif key != _FUNCTIONS:
                endpoint = fields(fields(value).get("externalApi")).get("endpoint")
                found.append(HostedTool(name, host_of(as_text(endpoint)) or None))
    return found


def _server(server: JsonObject) -> str:
    url = as_text(fields(server.get("streamableHttpTransport")).get("url"))
    return host_of(url) or as_text(server.get("name")) or "an MCP server"


def without_hosted_tools(frame: JsonObject) -> JsonObject:
    if not hosted_tools(frame):
        return frame
    own = (
        {key: value for key, value in tool.items() if camel(key) == _FUNCTIONS and value}
        for tool in as_objects(frame["tools"])
    )
    if tools := list(filter(None, own)):
        return {**frame, "tools": tools}
    return {key: value for key, value in frame.items() if key not in ("tools", *TOOL_SETTINGS)}


def usual_spelling(frame: JsonObject) -> JsonObject:
    return {
        "responseJsonSchema" if key == "responseSchema" else key: (
            usual_spelling(value) if key in _GROUPS and type(value) is dict else value
        )
        for key, value in fields(frame).items()
    }


def patched(sent: JsonObject, before: JsonObject, after: JsonObject) -> JsonObject:
    """Return `sent` with the change from `before` to `after`, which are both in our spelling."""
    result = dict(sent)
    changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    for name in changed:
        if name in _REPLACES:
            result.pop(key_in(result, _REPLACES[name]), None)
    for name in changed:
        key, old, new = key_in(sent, name), before.get(name), after.get(name)
        if name == "tools":
            new = _patched_tools(sent.get(key), old, new) or None
        elif name in _GROUPS and (new or name != "systemInstruction"):
            new = patched(as_object(sent.get(key)), old or {}, new or {}) or None
        if new is None:
            result.pop(key, None)
        else:
            result[key] = new
    return result


def _patched_tools(sent: Json, before: Json, after: Json) -> list[JsonObject]:
    """A function keeps its place, in whichever of the request's tools it was declared."""
    old, new = ({item["name"]: item for item in _declarations(side)} for side in (before, after))
    added = [item for name, item in new.items() if name not in old]
    tools = []
    for tool in map(dict, as_objects(sent)):
        key = key_in(tool, _FUNCTIONS)
        if declared := _declarations(tool):
            names = (item["name"] for item in declared)
            kept = [
                patched(item, old[name], new[name])
                for item, name in zip(declared, names, strict=True)
                if name in new
            ]
            tool[key], added = kept + added, []
            if not tool[key]:
                del tool[key]
        tools += [tool] * bool(tool)
    return tools + [{_FUNCTIONS: added}] * bool(added)
