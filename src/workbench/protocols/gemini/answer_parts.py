"""An answer's parts as a message, and back again with each signature on the part that it signs.

`opaque["parts"]` keeps the parts in order, where the neutral form would lose something. In it a
text stands as its `length`, and a function call as `call`, since the message holds those. A call's
signature is stored as the compatible endpoint spells it, so answers from there go on unchanged.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from workbench.core.json_fields import as_count, as_object, as_objects, as_text, storable
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, ToolCall
from workbench.protocols.dialect import valid_arguments, valid_name
from workbench.protocols.gemini.call_ids import id_field, made_up_id
from workbench.protocols.gemini.fields import fields

SIGNATURE = "thoughtSignature"


def read_call(part: JsonObject, taken: set[str]) -> ToolCall:
    """`taken` holds the ids in use, and gains this one."""
    call = fields(part["functionCall"])
    name, arguments = storable(as_text(call.get("name"))), storable(call.get("args", {}))
    if (id := storable(as_text(call.get("id")))) and id not in taken:
        taken.add(id)
    else:
        id = made_up_id(name, arguments, taken)
    signature = storable(as_text(part.get(SIGNATURE)))
    opaque = {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}
    text = arguments if type(arguments) is str else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id, name, text, opaque)


def layout(parts: Sequence[JsonObject]) -> list[JsonObject]:
    """Return what `opaque["parts"]` keeps. A summary of thoughts goes back only if it is signed."""
    kept: list[JsonObject] = []
    for part in parts:
        if "functionCall" in part:
            kept.append({"call": True})
        elif part.get("thought"):
            kept += [part] * (SIGNATURE in part)
        elif "text" in part:
            rest = {key: value for key, value in part.items() if key not in ("text", "thought")}
            kept += [{"length": len(as_text(part["text"])), **rest}] * bool(part["text"] or rest)
        else:
            kept.append(part)
    is_plain = all(
        part.keys() == {"call"} or (at == 0 and part.keys() == {"length"})
        for at, part in enumerate(kept)
    )
    return [] if is_plain else [storable(part) for part in kept]


def answer_parts(message: AiMessage, *, signed: bool) -> list[JsonObject]:
    """Unless `signed`, return only what any model can be sent: the text and the calls."""
    calls = [_call_part(call, signed) for call in message.tool_calls]
    kept = as_objects(message.opaque.get("parts")) if signed else []
    lengths = [as_count(part["length"]) or 0 for part in kept if "length" in part]
    text = message.text
    if not lengths:
        first: JsonObject = {"text": text}
        if signed and (signature := _signature(message.opaque.get("fields"))):
            first[SIGNATURE] = signature
        kept = [first, *kept] if text.strip() else kept
    elif sum(lengths) != len(text):  # it was cut or rewritten since
        lengths = [len(text)] + [0] * (len(lengths) - 1)
    parts: list[JsonObject] = []
    for part in kept:
        if "call" in part:
            parts += calls[:1]
            del calls[:1]
        elif "length" in part:
            size = lengths.pop(0)
            rest = {key: value for key, value in part.items() if key != "length"}
            parts += [{"text": text[:size], **rest}] * bool(size or rest)
            text = text[size:]
        else:
            parts.append(part)
    return parts + calls


def _call_part(call: ToolCall, signed: bool) -> JsonObject:
    arguments = json.loads(valid_arguments(call))
    part: JsonObject = {
        "functionCall": {**id_field(call.id), "name": valid_name(call.name), "args": arguments}
    }
    if signed and (signature := _signature(call.opaque)):
        part[SIGNATURE] = signature
    return part


def _signature(opaque: Json) -> str:
    google = as_object(as_object(as_object(opaque).get("extra_content")).get("google"))
    return as_text(google.get("thought_signature"))
