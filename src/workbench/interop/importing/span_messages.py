"""The messages in a span's attributes, which frameworks serialise each in a shape of their own.

Those of LangChain, the Vercel AI SDK, Gemini and Bedrock are respelt as `read_messages` takes them.
"""

from __future__ import annotations

from contextlib import suppress

from workbench.core.json_fields import as_list, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage
from workbench.interop.importing.otlp import Span, numbered
from workbench.protocols.messages import is_message, parse_embedded, read_messages, text_of

_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
_FLATTENED_INPUT = ("llm.input_messages", "gen_ai.prompt", "llm.prompts")
_FLATTENED_OUTPUT = ("llm.output_messages", "gen_ai.completion", "llm.completions")
_HIDDEN = "__REDACTED__"
_RAISE_LIMIT = "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT where the program runs"


def read_input(span: Span, *, is_call: bool) -> tuple[tuple[Message, ...], str | None]:
    """Return the messages that were sent, and a warning if the first ones are lost.

    `input.value` is the request only where the span `is_call`. Raises DataError.
    """
    body = parse_embedded(span.first("input.value")) if is_call else None
    whole, warning = _in_body(body), None
    items = _listed(span, "gen_ai.input.messages")
    if not items and not (span.dropped and whole):
        items, warning = _flattened_input(span)
    elif not items and whole[0].get("role") != "system":  # the OpenAI Agents SDK keeps it apart
        items = [m for m in _flattened(span, _FLATTENED_INPUT[0])[:1] if m["role"] == "system"]
        items += whole
    items = items or [
        {"role": _MESSAGE_EVENTS[name], **_event_fields(fields)}
        for name, fields in span.events
        if name in _MESSAGE_EVENTS
    ]
    items = items or whole or _in_body(parse_embedded(span.first("gen_ai.prompt")))
    if not items and type(body) is str and body.lstrip().startswith(("{", "[")):
        raise DataError("is not whole JSON", "input.value")
    messages = read_messages(list(map(_respelt, items)))
    instructions = _instructions(parse_embedded(span.first("gen_ai.system_instructions")))
    said = "".join(message.text for message in messages if isinstance(message, SystemMessage))
    if instructions and "".join(instructions.split()) not in "".join(said.split()):
        messages = (SystemMessage(instructions), *messages)
    return messages, warning


def read_output(span: Span, *, is_call: bool) -> AiMessage | None:
    choices = [_event_fields(fields) for name, fields in span.events if name == "gen_ai.choice"]
    body = parse_embedded(span.first("output.value")) if is_call else None
    items = _listed(span, "gen_ai.output.messages")[:1] or (
        _answer_in(body) if span.dropped else []
    )
    # OpenInference lists the items of a Responses answer as messages of their own.
    items = items or _flattened(span, _FLATTENED_OUTPUT[0])
    items = items or [m for prefix in _FLATTENED_OUTPUT[1:] for m in _flattened(span, prefix)][:1]
    items = items or [_choice(choice) for choice in choices[:1]] or _answer_in(body)
    items = items or _answer_in(parse_embedded(span.first("gen_ai.completion")))
    spelt = list(map(_respelt, as_objects(items)))
    spelt = [{**item, "role": "assistant"} if _has_content(item) else item for item in spelt]
    pieces = [piece for piece in read_messages(spelt) if isinstance(piece, AiMessage)]
    if not pieces:
        return None
    return AiMessage(
        "".join(dict.fromkeys(piece.text for piece in pieces)),
        tuple(call for piece in pieces for call in piece.tool_calls),
        next((piece.reasoning for piece in pieces if piece.reasoning), None),
    )


def tools_in_body(body: Json) -> list[JsonObject]:
    """Return the tools that a request offers."""
    fields = as_object(body)
    tools = as_objects(fields.get("tools") or as_object(fields.get("config")).get("tools"))
    tools += [item["content"] for item in as_objects(body) if _is_tool_offer(item)]
    return [each for tool in tools for each in as_objects(tool.get("function_declarations", tool))]


def unwrapped(value: Json) -> Json:
    """Return the fields of an object that LangChain serialised, and anything else as it is."""
    fields = as_object(value)
    if "lc" in fields and "kwargs" in fields:
        named = as_text(next(reversed(as_list(fields.get("id"))), "")).partition("Message")[0]
        return {**as_object(fields["kwargs"]), "type": named.lower()}
    if fields.keys() == {"type", "data"} and type(fields["data"]) is dict:
        return {**fields["data"], "type": fields["type"]}
    return value


def _listed(span: Span, key: str) -> list[Json]:
    items = parse_embedded(span.first(key)) or []
    if type(items) is not list:
        raise DataError("is not a whole JSON list", key)
    return [parse_embedded(item) for item in items]


def _flattened_input(span: Span) -> tuple[list[Json], str | None]:
    """Past its limit an SDK drops the newest attributes or, if it is older, the oldest."""
    for prefix in _FLATTENED_INPUT:
        if not (items := _flattened(span, prefix)):
            continue
        if not span.dropped:
            return items, None
        if first := min(int(key[:9]) for key in span.nested(prefix) if key.isdecimal()):
            # The first that is left may be a part, and a result is no use without its call.
            start = next((n for n, m in enumerate(items) if n and m["role"] == "user"), len(items))
            lost = f"The first {first + start} messages are missing"
            return items[start:], f"{lost}: the span had too many attributes. {_RAISE_LIMIT}."
        if not any(map(span.nested, _FLATTENED_OUTPUT)):
            raise DataError(f"had too many attributes, and lost the last ones. {_RAISE_LIMIT}")
        return items, None
    return [], None


def _flattened(span: Span, prefix: str) -> list[Json]:
    """Gather messages that are spread over attributes such as `PREFIX.0.message.role`."""
    messages = []
    for item in numbered(span.nested(prefix)):
        message = {"role": "user", **as_object(item.get("message") or item.get("prompt") or item)}
        calls = numbered(message.get("tool_calls"))
        message["tool_calls"] = [as_object(call.get("tool_call")) or call for call in calls]
        if name := message.get("function_call_name"):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
        if parts := numbered(message.get("contents")):
            message["content"] = list(map(_flattened_part, parts))
        elif message["role"] != "tool" and "content" in message:
            message["content"] = _parts_in(message["content"])
        messages.append(message)
    return messages


def _flattened_part(item: JsonObject) -> JsonObject:
    part = as_object(item.get("message_content"))
    if call := as_object(item.get("tool_call")):
        return {**call, "type": "tool_call"}
    if image := as_object(as_object(part.get("image")).get("image")):
        return {"type": "image", "url": image.get("url")}
    return {"type": "text", **part}


def _parts_in(content: Json) -> Json:
    """An attribute holds a list of parts as JSON text. Other JSON is what somebody wrote."""
    parsed = parse_embedded(content)
    kinds = ("text", "image", "image_url", "input_text", "output_text", "tool_use", "tool_result")
    parts = [_part(part) for part in as_objects(parsed)] if type(parsed) is list else []
    return parsed if any(p.get("type") in kinds or list(p) == ["text"] for p in parts) else content


def _event_fields(fields: JsonObject) -> JsonObject:
    fields = {**fields, **as_object(parse_embedded(fields.get("gen_ai.event.content")))}
    if "content" in fields:
        fields["content"] = _parts_in(fields["content"])
    return {**fields, "tool_calls": parse_embedded(fields.get("tool_calls"))}


def _choice(choice: JsonObject) -> JsonObject:
    message = as_object(parse_embedded(choice.get("message")))
    message = message or {"content": _parts_in(choice.get("message", choice.get("content")))}
    return {"role": "assistant", "tool_calls": choice["tool_calls"], **message}


def _instructions(given: Json) -> str:
    items = given if type(given) is list else [as_object(given).get("parts") or given]
    return "\n".join(text_of([item] if type(item) is dict else item) for item in items)


def _in_body(body: Json) -> list[Json]:
    """Return the messages of a request, of a list of messages, or of a bare prompt."""
    fields = as_object(body)
    keys = ("messages", "input", "contents", "prompt")
    items = next((fields[key] for key in keys if fields.get(key)), body)
    if type(items) is str:
        is_cut = items is body and items.lstrip().startswith(("{", "["))
        items = [] if is_cut or items in ("", _HIDDEN) else [{"role": "user", "content": items}]
    if type(items) is list and len(items) == 1 and type(items[0]) is list:  # a batch of one
        items = items[0]
    items = [unwrapped(item) for item in as_objects(items) if not _is_tool_offer(item)]
    if not any(map(is_message, items)):
        return []
    config = as_object(fields.get("config"))
    system = fields.get("system") or fields.get("instructions") or config.get("system_instruction")
    return [{"role": "system", "content": _instructions(system)}, *items] if system else items


def _is_tool_offer(item: JsonObject) -> bool:
    """Langfuse's handler for LangChain lists the offered tools as messages."""
    offer = as_object(item.get("content"))
    is_result = "tool_call_id" in item
    return item.get("role") == "tool" and not is_result and bool({"function", "name"} & {*offer})


def _answer_in(body: Json) -> list[Json]:
    """Return the first answer in a reply, as one message or as the items of Responses."""
    if type(body) is str:
        return [] if body in ("", _HIDDEN) else [{"role": "assistant", "content": body}]
    fields = as_object(unwrapped(body))
    listed = fields.get("choices") or fields.get("candidates") or fields.get("generations")
    with suppress(IndexError):
        first = as_list(listed)[0]
        fields = as_object(first[0] if type(first) is list else first)
        if "text" in fields and "message" not in fields:
            return _answer_in(as_text(fields["text"]))
    inner = (fields.get(key) for key in ("message", "output", "content"))
    for candidate in (fields or body, *inner):
        items = [unwrapped(item) for item in as_objects(candidate)]
        if any(map(is_message, items)):
            return items
    if fields.keys() & {"content", "tool_calls"}:
        return [{**fields, "role": "assistant"}]
    # What is left is a structured answer, which was parsed.
    return [{"role": "assistant", "content": text_of(body)}] if body and not listed else []


def _has_content(item: JsonObject) -> bool:
    return item.get("type") != "reasoning" and bool(item.keys() & {"role", "content", "parts"})


def _respelt(given: Json) -> Json:
    item = unwrapped(given)
    if type(item) is not dict:
        return item
    item = {**item}
    item["tool_calls"] = item.get("tool_calls") or as_object(item.get("additional_kwargs")).get(
        "tool_calls"
    )
    if "toolCalls" in item:
        item["tool_calls"] = [
            _part({**call, "type": "tool-call"})
            for call in as_objects(parse_embedded(item["toolCalls"]))
        ]
    for key in ("content", "parts"):
        if type(item.get(key)) is list:
            item[key] = [_part(part) if type(part) is dict else part for part in item[key]]
    return item


def _part(part: JsonObject) -> JsonObject:
    kind = part.get("type")
    if kind == "tool-call":
        arguments = part.get("input", part.get("args"))
        return _call(part.get("toolCallId"), part.get("toolName"), arguments)
    if kind == "tool-result":
        output = as_object(part.get("output"))
        failed = part.get("isError") is True or as_text(output.get("type")).startswith("error")
        value = output.get("value", part.get("output", part.get("result")))
        return _result(part.get("toolCallId"), part.get("toolName"), value, failed)
    if kind in ("image", "file") and (media_type := part.get("mediaType") or part.get("mimeType")):
        data = as_text(part.get("image") or part.get("data"))
        return {
            **part,
            "media_type": media_type,
            "data": None,
            "url" if ":" in data else "data": data,
        }
    if kind == "image" and type(part.get("image")) is str:
        return {"type": kind, "url" if ":" in part["image"] else "data": part["image"]}
    if kind is not None:
        return part
    if call := as_object(part.get("function_call") or part.get("functionCall")):
        return _call(call.get("id"), call.get("name"), call.get("args"))
    if result := as_object(part.get("function_response") or part.get("functionResponse")):
        return _result(result.get("id"), result.get("name"), result.get("response"), False)
    if call := as_object(part.get("toolUse")):
        return _call(call.get("toolUseId"), call.get("name"), call.get("input"))
    if result := as_object(part.get("toolResult")):
        failed = result.get("status") == "error"
        return _result(result.get("toolUseId"), None, result.get("content"), failed)
    if type(part.get("text")) is str and part.get("thought"):
        return {"type": "reasoning", "text": part["text"]}
    beside = {key for key, value in part.items() if value is not None} - {"thought_signature"}
    return {"text": part["text"]} if beside == {"text"} else part


def _call(id: Json, name: Json, arguments: Json) -> JsonObject:
    return {"type": "tool_use", "id": id, "name": name, "arguments": arguments}


def _result(id: Json, name: Json, value: Json, failed: bool) -> JsonObject:
    return {"type": "tool_result", "id": id, "name": name, "result": value, "is_error": failed}
