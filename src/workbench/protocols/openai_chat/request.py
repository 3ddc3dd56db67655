"""A request in the words of Chat Completions."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.json_fields import as_object, as_text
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

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
# Gemini's word for a call that another model made, and that therefore has no signature.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def parameters(request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
    settings, known = request.settings, dialect.quirks
    limit = "max_completion_tokens" if quirks.NEW_LIMIT_NAME in known else "max_tokens"
    seed = "random_seed" if quirks.RANDOM_SEED in known else "seed"
    has_logprobs = settings.top_logprobs is not None and quirks.without("logprobs") not in known
    return without_blanks(
        stream=stream or None,
        stream_options={"include_usage": True} if stream else None,
        temperature=settings.temperature,
        top_p=settings.top_p,
        **{limit: settings.max_tokens, seed: settings.seed},
        presence_penalty=settings.presence_penalty,
        frequency_penalty=settings.frequency_penalty,
        stop=list(settings.stop_sequences or ()),
        user=settings.user,
        reasoning_effort=settings.reasoning_effort,
        tool_choice=settings.tool_choice if request.tools else None,
        logprobs=has_logprobs or None,
        top_logprobs=settings.top_logprobs if has_logprobs else None,
        response_format=response_format(dialect.json_format(request.response_format)),
    )


def response_format(json_format: JsonObject | None) -> JsonObject | None:
    if json_format is None or "schema" not in json_format:
        return json_format
    named = {key: value for key, value in json_format.items() if key != "type"}
    return {"type": "json_schema", "json_schema": named}


def tool(spec: ToolSpec) -> JsonObject:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}


def items(message: Message, dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
    match message:
        case SystemMessage():
            return [{"role": dialect.system_role, "content": message.text}]
        case UserMessage():
            return [{"role": "user", "content": _user_content(message)}]
        case AiMessage():
            return [_answer(message, dialect, keep_ids)]
        case ToolMessage():
            id = call_id(message.call_id, keep=keep_ids)
            result = {"role": "tool", "tool_call_id": id, "content": dialect.result_text(message)}
            if quirks.NAMED_RESULTS in dialect.quirks:
                result["name"] = valid_name(message.name)
            return [result]


def attached_to_results(results: Sequence[Message]) -> list[JsonObject]:
    """A tool's message holds only text, so its files follow the round's results as the user's."""
    parts: list[JsonObject] = []
    for result in results:
        if type(result) is ToolMessage and result.attachments:
            label = f"The result of {valid_name(result.name)} has these attachments:"
            parts += [{"type": "text", "text": label}, *map(_part, result.attachments)]
    return [{"role": "user", "content": _content(parts)}] if parts else []


def _user_content(message: UserMessage) -> str | list[JsonObject]:
    parts = [{"type": "text", "text": message.text}] if message.text else []
    return _content([*parts, *map(_part, message.attachments)])


def _content(parts: list[JsonObject]) -> str | list[JsonObject]:
    if all(part["type"] == "text" for part in parts):  # text-only servers refuse a list
        return "\n\n".join(part["text"] for part in parts)
    return parts


def _part(attachment: Attachment) -> JsonObject:
    if (text := attached_text(attachment)) is not None:
        return {"type": "text", "text": text}
    url = attached_url(attachment)
    if attachment.is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    if attachment.data and (kind := _AUDIO_FORMATS.get(attachment.media_type)):
        return {"type": "input_audio", "input_audio": {"data": attachment.base64, "format": kind}}
    return {"type": "file", "file": {"filename": attached_name(attachment), "file_data": url}}


def _answer(message: AiMessage, dialect: Dialect, keep_ids: bool) -> JsonObject:
    echoes = dialect.echoes(message)
    answer: JsonObject = {"role": "assistant", "content": message.text}
    if message.tool_calls:
        if not message.text.strip() and quirks.NO_NULL_CONTENT not in dialect.quirks:
            answer["content"] = None
        answer["tool_calls"] = [
            _call(call, dialect, echoes, keep_ids) for call in message.tool_calls
        ]
        if quirks.PLACEHOLDER_SIGNATURE in dialect.quirks:
            answer["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
    elif not message.text.strip():
        answer["content"] = NO_ANSWER
    if echoes:
        answer.update(as_object(message.opaque.get("fields")))
        field = as_text(message.opaque.get("reasoning_field"))
        if field and message.reasoning and message.tool_calls:
            answer[field] = message.reasoning
        if message.opaque.get("thinking_chunk") and message.reasoning:  # Mistral's, in every turn
            thought = {
                "type": "thinking",
                "thinking": [{"type": "text", "text": message.reasoning}],
            }
            said = [{"type": "text", "text": answer["content"]}] if answer["content"] else []
            answer["content"] = [thought, *said]
    if quirks.ALWAYS_ECHO_REASONING in dialect.quirks:
        answer["reasoning_content"] = (echoes and message.reasoning) or ""
    return answer


def _call(call: ToolCall, dialect: Dialect, echoes: bool, keep_ids: bool) -> JsonObject:
    if call.name in dialect.custom_tools:
        custom = {"name": call.name, "input": call.arguments}
        return {"id": call_id(call.id, keep=keep_ids), "type": "custom", "custom": custom}
    opaque = call.opaque if echoes and not call.is_custom else {}
    function = {"name": valid_name(call.name), "arguments": valid_arguments(call)}
    return {
        "id": call_id(call.id, keep=keep_ids),
        "type": "function",
        **opaque,
        "function": {**function, **as_object(opaque.get("function"))},
    }
