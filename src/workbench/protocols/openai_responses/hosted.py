"""The hosted tools' calls and the citations among the items of a response."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.core.chat import HostedCall
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.sources import Source
from workbench.protocols.hosted import citation, distinct, hosted_call, links
from workbench.protocols.messages import parse_embedded

_RUN_BY_THE_PROGRAM = (
    "function_call",
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
    "shell_call",  # unless its output comes with it
)
_LABELS = ("id", "type", "status", "call_id", "execution", "error", "container_id")
_RESULT_KEYS = ("output", "outputs", "results", "result", "tools")


def hosted_calls(items: list[JsonObject]) -> tuple[HostedCall, ...]:
    return tuple(_calls(items))


def _calls(items: list[JsonObject]) -> Iterator[HostedCall]:
    outputs = [item for item in items if as_text(item.get("type")).endswith("_output")]
    for item in items:
        kind = as_text(item.get("type"))
        if not kind.endswith(("_call", "_list_tools")) or item.get("execution") == "client":
            continue
        name = kind.removesuffix("_call")
        own = (o for o in outputs if o["type"] in (f"{name}_output", f"{kind}_output"))
        output = next((o for o in own if o.get("call_id") == item.get("call_id")), None)
        if output:
            outputs.remove(output)
        elif kind in _RUN_BY_THE_PROGRAM:
            continue
        arguments = _arguments(item)
        if kind == "mcp_call":
            name = ".".join(filter(None, (as_text(item.get(k)) for k in ("server_label", "name"))))
        failed = bool(item.get("error")) or item.get("status") == "failed"
        result = item.get("error") or _result(kind, output or item)
        yield hosted_call(name, arguments, result, failed=failed)


def _arguments(item: JsonObject) -> Json:
    if "arguments" in item:
        return parse_embedded(item["arguments"])
    given = as_object(item.get("action")) or item
    left_out = ("sources",) if given is not item else (*_LABELS, *_RESULT_KEYS)
    return without_blanks(**{key: value for key, value in given.items() if key not in left_out})


def _result(kind: str, item: JsonObject) -> Json:
    result = next((item[key] for key in _RESULT_KEYS if item.get(key) is not None), None)
    listed = as_objects(result)
    match kind:
        case "web_search_call":
            return links(listed or as_objects(as_object(item.get("action")).get("sources"))) or None
        case "file_search_call" if listed:
            found = ((hit.get("filename") or hit.get("file_id"), hit.get("text")) for hit in listed)
            return "\n".join(": ".join(filter(None, map(as_text, hit))) for hit in found)
        case "code_interpreter_call" if listed:
            return "\n".join(as_text(o.get("logs")) or f"[{o.get('type')}]" for o in listed)
        case "image_generation_call" if result:
            return "[image]"
        case "mcp_list_tools" | "tool_search_call":
            return ", ".join(as_text(tool.get("name")) for tool in listed) or result
    return result


def citations(items: list[JsonObject]) -> tuple[Source, ...]:
    messages = (item for item in items if item.get("type") == "message")
    parts = (part for item in messages for part in as_objects(item.get("content")))
    return distinct(
        citation(
            note.get("url") or note.get("filename") or note.get("file_id"),
            note.get("title"),
            note.get("content"),
        )
        for part in parts
        for note in as_objects(part.get("annotations"))
        if as_text(note.get("type")).endswith("citation")
    )
