"""Messages and tools in Gemini's words."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import (
    AiMessage,
    Attachment,
    Message,
    SystemMessage,
    ToolMessage,
    attachments_of,
)
from workbench.protocols import quirks
from workbench.protocols.dialect import (
    NO_ANSWER,
    Dialect,
    attached_text,
    attached_url,
    valid_name,
)
from workbench.protocols.gemini.addresses import generation, same_model
from workbench.protocols.gemini.answer_parts import SIGNATURE, answer_parts
from workbench.protocols.gemini.call_ids import id_field

# "skip_thought_signature_validator" in base64: Google's word for a call that another model made.
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")


def content(request: ChatRequest) -> tuple[JsonObject, Sequence[Message]]:
    """The history has no system role, so every system message joins the instruction."""
    instructions = [m for m in request.messages if type(m) is SystemMessage]
    parts = [{"text": message.text} for message in instructions if message.text]
    declarations = [_declaration(tool) for tool in request.tools]
    frame = without_blanks(
        systemInstruction={"parts": parts} if parts else None,
        tools=[{"functionDeclarations": declarations}] if declarations else None,
    )
    return frame, [m for m in request.messages if type(m) is not SystemMessage]


def _declaration(tool: ToolSpec) -> JsonObject:
    schema = tool.parameters
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}


def contents(run: Sequence[Message], dialect: Dialect) -> list[JsonObject]:
    if results := [message for message in run if type(message) is ToolMessage]:
        return _results(results, dialect)
    return [_answer(m, dialect) if isinstance(m, AiMessage) else _question(m) for m in run]


def _question(message: Message) -> JsonObject:
    files = [_part(item) for item in attachments_of(message)]
    text = [{"text": message.text}] if message.text or not files else []
    return {"role": "user", "parts": [*text, *files]}


def _answer(message: AiMessage, dialect: Dialect) -> JsonObject:
    echoes = same_model(message.origin, dialect.origin) and quirks.NO_ECHO not in dialect.quirks
    parts = answer_parts(message, signed=echoes) or [{"text": NO_ANSWER}]
    first_call = next((part for part in parts if "functionCall" in part), None)
    # Gemini 3 refuses a round whose first call has no signature.
    is_missed = (generation(dialect.model) or 3) >= 3 and (not echoes or message.verbatim)
    if first_call and (is_missed or quirks.PLACEHOLDER_SIGNATURE in dialect.quirks):
        first_call.setdefault(SIGNATURE, _UNSIGNED)
    return {"role": "model", "parts": parts}


def _results(results: Sequence[ToolMessage], dialect: Dialect) -> list[JsonObject]:
    """A round's results are one turn. Files that a result cannot hold follow as the user's."""
    takes_files = (generation(dialect.model) or 0) >= 3
    answered: list[JsonObject] = []
    following: list[JsonObject] = []
    for result in results:
        name, files = valid_name(result.name), result.attachments
        response = {"error" if result.failed else "output": result.text}
        made = {**id_field(result.call_id), "name": name, "response": response}
        if files and takes_files and all(f.data and f.media_type in _IN_RESULTS for f in files):
            made["parts"] = [_part(item) for item in files]
        elif files:
            following.append({"text": f"The result of {name} has these attachments:"})
            following += map(_part, files)
        answered.append({"functionResponse": made})
    return [{"role": "user", "parts": parts} for parts in (answered, following) if parts]


def _part(attachment: Attachment) -> JsonObject:
    if (text := attached_text(attachment)) is not None:
        return {"text": text}
    url, kind = attached_url(attachment), attachment.media_type
    if attachment.data is not None:
        return {"inlineData": {"mimeType": kind, "data": attachment.base64}}
    is_known = not kind.endswith(("/*", "/octet-stream"))
    return {"fileData": without_blanks(mimeType=kind if is_known else None, fileUri=url)}
