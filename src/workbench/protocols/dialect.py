"""What all protocols share when a neutral request is put into one server's words."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from workbench.core.chat import ResponseFormat
from workbench.core.errors import ArgumentError, FileError
from workbench.core.jsondata import JsonObject, digest
from workbench.core.messages import AiMessage, Attachment, ToolCall, ToolMessage
from workbench.core.verbatim import VerbatimBody
from workbench.protocols import quirks
from workbench.protocols.schemas import strict_schema
from workbench.protocols.tool_calls import is_json_object
from workbench.storage.files import MEGABYTE, decode_text

MAX_ATTACHMENT_BYTES = 50 * MEGABYTE
NO_ANSWER = "(no answer)"
"""Stands for an answer without text or calls, which many servers refuse."""

_PORTABLE_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Dialect:
    """All that a message's wire form depends on, besides the message."""

    api: str
    origin: str
    """Names the model and its server, as `AiMessage.origin` does."""
    quirks: quirks.Quirks
    custom_tools: frozenset[str] = frozenset()
    """Those that another program's request calls with free text. Our own tools are functions."""

    @property
    def model(self) -> str:
        return self.origin.rpartition(" at ")[0] or self.origin

    def answered(self, sent: VerbatimBody) -> bool:
        """Whether a recorded request went to this model. A log names no server."""
        return sent.origin == self.origin if sent.origin else sent.model == self.model

    @property
    def system_role(self) -> str:
        return "developer" if quirks.DEVELOPER_ROLE in self.quirks else "system"

    def echoes(self, message: AiMessage) -> bool:
        """Whether the message's opaque fields may go to this server."""
        return message.origin == self.origin and quirks.NO_ECHO not in self.quirks

    def keeps_ids_of(self, message: AiMessage) -> bool:
        return message.origin == self.origin and quirks.SHORT_CALL_IDS not in self.quirks

    def result_text(self, result: ToolMessage) -> str:
        is_refused = quirks.NO_EMPTY_RESULTS in self.quirks and not result.text.strip()
        return "(empty)" if is_refused else result.text

    def json_format(self, wanted: ResponseFormat | None) -> JsonObject | None:
        """Return the strongest request for JSON that the server takes."""
        if wanted is None or quirks.NO_JSON_MODE in self.quirks:
            return None
        if wanted.schema is None or quirks.NO_JSON_SCHEMA in self.quirks:
            return {"type": "json_object"}
        strict = None if quirks.NO_STRICT in self.quirks else strict_schema(wanted.schema)
        named = {"type": "json_schema", "name": valid_name(wanted.name)}
        return (
            {**named, "schema": strict, "strict": True}
            if strict
            else {**named, "schema": wanted.schema}
        )


def call_id(id: str, *, keep: bool) -> str:
    """Map another server's id to nine letters or digits, which suit every server."""
    return id if keep or _PORTABLE_ID.fullmatch(id) else digest(id)[:9]


def valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def valid_arguments(call: ToolCall) -> str:
    """Servers refuse a history with broken arguments, yet the model should see its mistake."""
    if is_json_object(call.arguments):
        return call.arguments
    broken = {"invalid_arguments": call.arguments} if call.arguments.strip() else {}
    return json.dumps(broken, ensure_ascii=False)


def attached_text(attachment: Attachment) -> str | None:
    """Return a text file as part of the prompt, since few servers take one as a file."""
    if attachment.data is None or not attachment.is_text:
        return None
    _check_size(attachment)
    name = attachment.name or "attachment"
    try:
        text = decode_text(attachment.data, name)
    except FileError as error:
        raise ArgumentError(str(error)) from None
    return f"<file name={json.dumps(name, ensure_ascii=False)}>\n{text}\n</file>"


def attached_url(attachment: Attachment) -> str:
    if attachment.data is None:
        if not attachment.url:
            raise ArgumentError("An attachment needs its data or a url.")
        return attachment.url
    _check_size(attachment)
    return f"data:{attachment.media_type};base64,{attachment.base64}"


def attached_name(attachment: Attachment) -> str:
    return attachment.name or f"attachment.{attachment.media_type.rpartition('/')[2]}"


def _check_size(attachment: Attachment) -> None:
    if len(attachment.data or b"") > MAX_ATTACHMENT_BYTES:
        limit = MAX_ATTACHMENT_BYTES / MEGABYTE
        raise ArgumentError(
            f"{attached_name(attachment)} is larger than the limit of {limit:g} MB."
        )
