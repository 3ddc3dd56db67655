"""A request in the words of the Responses API. The server stores nothing, so all of it is sent."""

from __future__ import annotations

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.json_fields import as_count, as_objects
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from workbench.protocols import quirks
from workbench.protocols.dialect import (
    NO_ANSWER,
    Dialect,
    attached_name,
    attached_text,
    attached_url,
    call_id,
    valid_arguments,
    valid_name,
)
from workbench.protocols.openai_chat import request as completions_request
from workbench.protocols.openai_responses.reply import BETWEEN_PARTS, is_call


def parameters(request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
    settings, known = request.settings, dialect.quirks
    has_logprobs = settings.top_logprobs is not None and quirks.without("top_logprobs") not in known
    is_summarised = quirks.NO_REASONING_SUMMARY not in known and settings.reasoning_effort != "none"
    json_format = dialect.json_format(request.response_format)
    if quirks.NO_TEXT_FORMAT in known:
        formats = {"response_format": completions_request.response_format(json_format)}
    else:
        formats = {"text": without_blanks(format=json_format)}
    return without_blanks(
        stream=stream or None,
        store=False,
        include=["reasoning.encrypted_content", *["message.output_text.logprobs"] * has_logprobs],
        reasoning=without_blanks(
            effort=settings.reasoning_effort, summary="auto" if is_summarised else None
        ),
        temperature=settings.temperature,
        top_p=settings.top_p,
        max_output_tokens=settings.max_tokens,
        user=settings.user,
        tool_choice=settings.tool_choice if request.tools else None,
        top_logprobs=settings.top_logprobs,
        **formats,
        # Only some servers take these here. The others refuse them, which the trace then shows.
        seed=settings.seed,
        presence_penalty=settings.presence_penalty,
        frequency_penalty=settings.frequency_penalty,
        stop=list(settings.stop_sequences or ()),
    )


def tool(spec: ToolSpec) -> JsonObject:
    # Left to its default, `strict` would make every optional argument required.
    return {"type": "function", **completions_request.tool(spec)["function"], "strict": False}


def items(message: Message, dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
    match message:
        case SystemMessage():
            return [{"type": "message", "role": dialect.system_role, "content": message.text}]
        case UserMessage():
            return [{"type": "message", "role": "user", "content": _user_content(message)}]
        case AiMessage():
            as_it_came = (
                _as_it_came(message, dialect, keep_ids) if dialect.echoes(message) else None
            )
            return as_it_came or _plain_answer(message, dialect, keep_ids)
        case ToolMessage():
            id = call_id(message.call_id, keep=keep_ids)
            output = _user_content(message) if message.attachments else dialect.result_text(message)
            kind = "custom_tool_call" if message.name in dialect.custom_tools else "function_call"
            return [{"type": f"{kind}_output", "call_id": id, "output": output}]


def _user_content(message: UserMessage | ToolMessage) -> str | list[JsonObject]:
    if not message.attachments:
        return message.text
    said = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*said, *map(_part, message.attachments)]


def _part(attachment: Attachment) -> JsonObject:
    if (text := attached_text(attachment)) is not None:
        return {"type": "input_text", "text": text}
    url = attached_url(attachment)
    if attachment.is_image:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if attachment.data is None:
        return {"type": "input_file", "file_url": url}
    return {"type": "input_file", "filename": attached_name(attachment), "file_data": url}


def _plain_answer(message: AiMessage, dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
    calls = [_call(call, dialect, keep_ids) for call in message.tool_calls]
    if calls and not message.text:
        return calls
    return [{"type": "message", "role": "assistant", "content": message.text or NO_ANSWER}, *calls]


def _as_it_came(message: AiMessage, dialect: Dialect, keep_ids: bool) -> list[JsonObject] | None:
    """Fill in the outline that the reader kept. None if the answer has been changed since."""
    outline = as_objects(message.opaque.get("items"))
    lengths = [as_count(item.get("length")) or 0 for item in outline if "length" in item]
    slots = sum(map(is_call, outline))
    length = sum(lengths) + len(BETWEEN_PARTS) * max(len(lengths) - 1, 0)
    if length != len(message.text) or slots != len(message.tool_calls):
        return None
    filled, calls, text = [], iter(message.tool_calls), message.text
    for item in map(dict, outline):
        if is_call(item):
            call = _call(next(calls), dialect, keep_ids)
            item = item | call if item["type"] == call["type"] else call  # an id names its type
        elif "length" in item:
            end = as_count(item.pop("length")) or 0
            part = {"type": "output_text", "text": text[:end], "annotations": []}
            item.update(role="assistant", status="completed", content=[part])
            text = text[end + len(BETWEEN_PARTS) :]
        filled.append(item)
    return filled


def _call(call: ToolCall, dialect: Dialect, keep_ids: bool) -> JsonObject:
    is_custom = call.name in dialect.custom_tools
    return {
        "type": "custom_tool_call" if is_custom else "function_call",
        "call_id": call_id(call.id, keep=keep_ids),
        "name": valid_name(call.name),
        **({"input": call.arguments} if is_custom else {"arguments": valid_arguments(call)}),
        **without_blanks(namespace=call.opaque.get("namespace")),
    }
