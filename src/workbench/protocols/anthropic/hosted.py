"""The hosted tools' calls and the citations among the blocks of a message."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.core.chat import HostedCall
from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, Message
from workbench.core.sources import Source
from workbench.protocols.hosted import citation, distinct, hosted_call, links

_CALLS = ("server_tool_use", "mcp_tool_use")


def hosted_calls(content: list[JsonObject], history: Sequence[Message]) -> tuple[HostedCall, ...]:
    """A result may come in a later answer than its call. The call then shows in both."""
    results = {as_text(b["tool_use_id"]): b for b in content if "tool_use_id" in b}
    calls = [block for block in content if block.get("type") in _CALLS]
    if late := results.keys() - {as_text(call.get("id")) for call in calls}:
        earlier = {id: b for b in _earlier_calls(history) if (id := as_text(b.get("id"))) in late}
        unknown = {id: {"id": id, "name": _name_in(results[id])} for id in results if id in late}
        calls[:0] = (unknown | earlier).values()
    return tuple(_call(call, results.get(as_text(call.get("id")), {})) for call in calls)


def _earlier_calls(history: Sequence[Message]) -> Iterator[JsonObject]:
    for message in history:
        if isinstance(message, AiMessage):
            items = message.verbatim.items if message.verbatim else []
            sent = [block for item in items for block in as_objects(item.get("content"))]
            blocks = sent or as_objects(message.opaque.get("blocks"))
            yield from (block for block in blocks if block.get("type") in _CALLS)


def _name_in(result: JsonObject) -> str:
    return as_text(result.get("type")).removesuffix("_tool_result")


def _call(call: JsonObject, result: JsonObject) -> HostedCall:
    name = ".".join(filter(None, (as_text(call.get(key)) for key in ("server_name", "name"))))
    content = result.get("content")
    outcome = as_object(content)
    failed = result.get("is_error") or outcome.get("error_code") or outcome.get("return_code")
    return hosted_call(name, call.get("input"), _result(content), failed=bool(failed))


def _result(content: Json) -> Json:
    if type(content) is list:
        items = as_objects(content)
        return links(items) or "\n".join(as_text(item.get("text")) for item in items)
    if type(content) is not dict:
        return content
    if "error_code" in content:
        keys = ("error_code", "error_message")
        return ": ".join(filter(None, (as_text(content.get(key)) for key in keys)))
    if "stdout" in content:
        return as_text(content["stdout"]) + as_text(content.get("stderr"))
    if "tool_references" in content:
        return ", ".join(
            as_text(t.get("tool_name")) for t in as_objects(content["tool_references"])
        )
    if content.get("type") == "web_fetch_result":
        source = as_object(as_object(content.get("content")).get("source"))
        page = as_text(source.get("data")) if source.get("type") == "text" else ""
        return f"{links([content])}\n{page}".strip()
    readable = {
        key: "[encrypted]" if key.startswith("encrypted") else value
        for key, value in content.items()
        if key != "type"
    }
    return as_text(content.get("text")) or readable


def citations(content: list[JsonObject]) -> tuple[Source, ...]:
    notes = (note for block in content for note in as_objects(block.get("citations")))
    return distinct(
        citation(_place(n), n.get("title"), n.get("cited_text"), page=n.get("start_page_number"))
        for n in notes
    )


def _place(note: JsonObject) -> Json:
    index = note.get("document_index")
    untitled = f"document {index + 1}" if type(index) is int else None
    return note.get("url") or note.get("source") or note.get("document_title") or untitled
