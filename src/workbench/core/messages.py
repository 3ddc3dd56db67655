"""Provider-neutral chat messages, and their stored form."""

from __future__ import annotations

import base64
import re
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from workbench.core.jsondata import JsonObject, digest, without_blanks
from workbench.core.verbatim import VerbatimItems, abbreviate, expand

_TEXT_TYPE = re.compile(r"text/|application/(.*\+)?(json|xml|(x-)?yaml|toml|javascript|sql|x-sh)\b")


@dataclass(frozen=True)
class Attachment:
    """An image or a file: its bytes, or an address that the model's server fetches."""

    media_type: str
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None
    name: str | None = None

    @property
    def is_image(self) -> bool:
        """Whether it is an image."""
        return self.media_type.startswith("image/")

    @property
    def is_text(self) -> bool:
        """Whether it is a text file, which is sent as part of the prompt."""
        return _TEXT_TYPE.match(self.media_type) is not None

    @cached_property
    def base64(self) -> str | None:
        return None if self.data is None else base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is its text, which may be broken JSON."""

    id: str
    name: str
    arguments: str
    opaque: JsonObject = field(default_factory=dict, hash=False)

    @property
    def is_custom(self) -> bool:
        """Whether it calls one of OpenAI's custom tools, which take free text and not JSON."""
        return self.opaque.get("custom") is True

    @property
    def custom_arguments(self) -> JsonObject:
        """That text, as the one argument by which steps, stubs and expectations know it."""
        return {"input": self.arguments}


@dataclass(frozen=True, kw_only=True)
class _Stored:
    """Messages never change, so a long history is serialised and hashed only once."""

    # `replace` keeps an InitVar, while `==`, `repr` and a user's own serialising leave it out.
    if TYPE_CHECKING:
        verbatim: VerbatimItems | None = None
    else:
        verbatim: InitVar[VerbatimItems | None] = None

    def __post_init__(self, verbatim: VerbatimItems | None = None) -> None:  # noqa: RUF033
        if verbatim:
            vars(self)["verbatim"] = verbatim

    @cached_property
    def stored(self) -> JsonObject:
        stored = self._encode()
        if sent := self.verbatim:
            items = abbreviate(sent.items, message_values(stored))
            stored["verbatim"] = {"api": sent.api, "items": items}
        return stored

    @cached_property
    def digest(self) -> str:
        return digest(self.stored)

    def _encode(self) -> JsonObject:
        raise NotImplementedError


@dataclass(frozen=True)
class SystemMessage(_Stored):
    """Instructions to the model."""

    role: ClassVar[str] = "system"
    text: str

    def _encode(self) -> JsonObject:
        return {"role": self.role, "text": self.text}


@dataclass(frozen=True)
class UserMessage(_Stored):
    """What the user says.

    `question` is set when the pipeline added to the text (sources, format instructions): it holds
    the user's own words, and is empty when there are none, as in a reprompt.
    """

    role: ClassVar[str] = "user"
    text: str
    attachments: tuple[Attachment, ...] = ()
    question: str | None = None

    @property
    def own_words(self) -> str:
        """The text without what the pipeline added."""
        return self.text if self.question is None else self.question

    def with_text(self, text: str) -> UserMessage:
        """Return this message with `text` around or in place of the user's own words."""
        return replace(self, text=text, question=self.own_words)

    def _encode(self) -> JsonObject:
        attachments = list(map(_encode_attachment, self.attachments))
        return without_blanks(
            role=self.role, text=self.text, attachments=attachments, question=self.question
        )


@dataclass(frozen=True)
class AiMessage(_Stored):
    """What the model says.

    `opaque`, here and on tool calls, holds provider fields such as signatures. They go back only to
    the server that `origin` names.
    """

    role: ClassVar[str] = "assistant"
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str | None = None
    origin: str | None = None
    opaque: JsonObject = field(default_factory=dict, hash=False)

    def _encode(self) -> JsonObject:
        calls = [
            without_blanks(id=call.id, name=call.name, arguments=call.arguments, opaque=call.opaque)
            for call in self.tool_calls
        ]
        return without_blanks(
            role=self.role,
            text=self.text,
            tool_calls=calls,
            reasoning=self.reasoning,
            origin=self.origin,
            opaque=self.opaque,
        )


@dataclass(frozen=True)
class ToolMessage(_Stored):
    """The result of one tool call, as the model reads it."""

    role: ClassVar[str] = "tool"
    call_id: str
    name: str
    text: str
    failed: bool = False
    attachments: tuple[Attachment, ...] = ()

    def _encode(self) -> JsonObject:
        return without_blanks(
            role=self.role,
            call_id=self.call_id,
            name=self.name,
            text=self.text,
            failed=self.failed or None,
            attachments=list(map(_encode_attachment, self.attachments)),
        )


Message: TypeAlias = SystemMessage | UserMessage | AiMessage | ToolMessage
"""A message of a conversation. Each kind has a `role` and a `text`."""


def attachments_of(message: Message) -> tuple[Attachment, ...]:
    return message.attachments if isinstance(message, UserMessage | ToolMessage) else ()


def message_from_stored(stored: JsonObject) -> Message:
    """Rebuild a message. Raises KeyError, TypeError or ValueError if the data is not a message."""
    message = _decode(stored)
    vars(message)["stored"] = stored  # keeps the keys that a later version added
    if sent := stored.get("verbatim"):
        items = expand(sent["items"], message_values(stored))
        vars(message)["verbatim"] = VerbatimItems(sent["api"], items)
    return message


def message_values(stored: JsonObject) -> JsonObject:
    """Name the values of a stored message that its protocol's spelling of it repeats."""
    keys = ("text", "reasoning", "call_id")
    values: JsonObject = {key: stored[key] for key in keys if key in stored}
    for number, call in enumerate(stored.get("tool_calls", ())):
        values |= {f"id.{number}": call["id"], f"arguments.{number}": call["arguments"]}
    for number, item in enumerate(stored.get("attachments", ())):
        if data := item.get("data"):
            values[f"data.{number}"] = data
            if (url_safe := data.replace("+", "-").replace("/", "_")) != data:  # as Google sends it
                values[f"url_safe_data.{number}"] = url_safe
            values[f"data_url.{number}"] = f"data:{item['media_type']};base64,{data}"
        elif url := item.get("url"):
            values[f"url.{number}"] = url
    return values


def _decode(stored: JsonObject) -> Message:
    text = stored.get("text", "")
    if not isinstance(text, str):
        raise TypeError("a message's text must be a string")
    attachments = tuple(map(_decode_attachment, stored.get("attachments", ())))
    match stored["role"]:
        case "system":
            return SystemMessage(text)
        case "user":
            return UserMessage(text, attachments, stored.get("question"))
        case "assistant":
            calls = tuple(
                ToolCall(call["id"], call["name"], call["arguments"], call.get("opaque", {}))
                for call in stored.get("tool_calls", ())
            )
            return AiMessage(
                text, calls, stored.get("reasoning"), stored.get("origin"), stored.get("opaque", {})
            )
        case "tool":
            failed = stored.get("failed", False)
            return ToolMessage(stored["call_id"], stored["name"], text, failed, attachments)
        case role:
            raise ValueError(f"unknown role {role!r}")


def _encode_attachment(item: Attachment) -> JsonObject:
    return without_blanks(
        media_type=item.media_type, name=item.name, url=item.url, data=item.base64
    )


def _decode_attachment(stored: JsonObject) -> Attachment:
    data = base64.b64decode(stored["data"]) if "data" in stored else None
    return Attachment(stored["media_type"], data, stored.get("url"), stored.get("name"))
