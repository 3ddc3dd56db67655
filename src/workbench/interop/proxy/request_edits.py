"""A held request, edited. The edit is a patch on what the program sent, in any protocol."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote

from workbench.core.chat import ChatRequest
from workbench.core.errors import UsageError
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage
from workbench.core.notes import HookChange
from workbench.core.text import one_line
from workbench.core.verbatim import VerbatimBody
from workbench.interop.proxy.editable_parts import EditablePart, call_text, changes_in, read_call
from workbench.protocols.body import encode_body, parameters_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.interface import WireProtocol
from workbench.protocols.request_reader import origin_of

_NEW_SYSTEM = "system"
_SETTINGS: dict[str, tuple[type, str]] = {
    "temperature": (float, "a number"),
    "max_tokens": (int, "a whole number"),
    "top_p": (float, "a number"),
    "seed": (int, "a whole number"),
    "tool_choice": (str, "auto, none or required"),
    "reasoning_effort": (str, "a word such as low or high"),
    "stop_sequences": (list, 'a list such as ["END"]'),
    "presence_penalty": (float, "a number"),
    "frequency_penalty": (float, "a number"),
}


@dataclass(frozen=True)
class Outgoing:
    """A request on its way to the server at `url`. `body` has the program's credentials."""

    protocol: WireProtocol
    url: str
    path: str
    body: JsonObject
    model: str
    request: ChatRequest
    is_edited: bool = False

    @property
    def origin(self) -> str:
        return origin_of(self.protocol, self.model, self.url)

    @property
    def sent(self) -> VerbatimBody:
        assert self.request.verbatim
        return self.request.verbatim

    def becoming(self, model: str, request: ChatRequest) -> Outgoing:
        # Gemini and Azure name the model in the path.
        old, new = (quote(name, safe="/@") for name in (self.model, model))
        path = re.sub(rf"(?<=/){re.escape(old)}(?=[/:%])", lambda _: new, self.path)
        edited = replace(self, path=path, model=model, request=request, is_edited=True)
        return replace(edited, body=_merged(self.body, self._written(), edited._written()))

    def points_at(self, answer_ids: Collection[str]) -> bool:
        pointers = (self.body.get(key) for key in self.protocol.history_pointers)
        return any(type(pointer) is str and pointer in answer_ids for pointer in pointers)

    def with_whole_history(self) -> Outgoing:
        """Send the messages in place of the key that points at the server's copy of them."""
        assert self.sent.held
        sent = replace(self.sent, held=replace(self.sent.held, digest=""))
        return self.becoming(self.model, replace(self.request, verbatim=sent))

    def _written(self) -> Json:
        dialect = Dialect(self.protocol.name, self.origin, frozenset())
        parameters = parameters_of(self.request, dialect, self.sent.stream)
        return json.loads(encode_body(self.request, dialect, parameters))


@dataclass(frozen=True)
class RequestEdit:
    outgoing: Outgoing
    changes: tuple[HookChange, ...]


def request_parts(outgoing: Outgoing) -> list[EditablePart]:
    request, settings = outgoing.request, outgoing.request.settings.as_json()
    has_system = any(isinstance(message, SystemMessage) for message in request.messages)
    parts = [] if has_system else [EditablePart(_NEW_SYSTEM, "", "There is none. Write one here.")]
    for at, message in enumerate(request.messages):
        parts += _message_parts(at, message)
    parts.append(EditablePart("model", outgoing.model))
    for name, (_, form) in _SETTINGS.items():
        value = settings.get(name, "")
        text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
        parts.append(EditablePart(name, text, f"Not set. It takes {form}."))
    return parts + [EditablePart(f"description of {t.name}", t.description) for t in request.tools]


def latest_part(outgoing: Outgoing) -> str:
    """Name the part that is new in this request: its last message."""
    numbered = list(enumerate(outgoing.request.messages))[-1:]
    return next((part.name for last in numbered for part in _message_parts(*last)), "model")


def edit_request(outgoing: Outgoing, texts: Mapping[str, str]) -> RequestEdit | None:
    """Put `texts` in the place of the parts of these names, or raise UsageError."""
    changes = changes_in(request_parts(outgoing), texts)
    if not changes:
        return None
    changed = {change.path: change.after for change in changes}
    edited = _edited(outgoing, changed)
    for name in changed.keys() & {"model", *_SETTINGS}:
        without = _edited(outgoing, {key: text for key, text in changed.items() if key != name})
        is_same = (without.model, without.request) == (edited.model, edited.request)
        if not is_same and (without.path, without.body) == (edited.path, edited.body):
            raise UsageError(f"A request of {outgoing.protocol.title} cannot carry this {name}.")
    return RequestEdit(edited, changes)


def _message_parts(at: int, message: Message) -> Iterator[EditablePart]:
    calls = message.tool_calls if isinstance(message, AiMessage) else ()
    if message.text or not calls:
        yield EditablePart(_message_name(at, message), message.text)
    for number, call in enumerate(calls):
        yield EditablePart(_call_name(at, number), call_text(call))


def _message_name(at: int, message: Message) -> str:
    is_result = isinstance(message, ToolMessage)
    kind = f"result of {message.name or 'a tool'}" if is_result else message.role  # type: ignore[union-attr]
    return f"{at + 1} {kind}"


def _call_name(at: int, number: int) -> str:
    return f"{at + 1} tool call {number + 1}"


def _edited(outgoing: Outgoing, texts: Mapping[str, str]) -> Outgoing:
    request = outgoing.request
    messages: list[Message] = [SystemMessage(texts[_NEW_SYSTEM])] if _NEW_SYSTEM in texts else []
    for at, message in enumerate(request.messages):
        if (text := texts.get(_message_name(at, message))) is not None:
            if isinstance(message, SystemMessage) and not text:
                continue
            message = replace(message, text=text)
        if isinstance(message, AiMessage):
            calls = tuple(
                read_call(texts[name], call) if (name := _call_name(at, n)) in texts else call
                for n, call in enumerate(message.tool_calls)
            )
            message = message if calls == message.tool_calls else replace(message, tool_calls=calls)
        messages.append(message)
    tools = tuple(
        replace(tool, description=texts.get(f"description of {tool.name}", tool.description))
        for tool in request.tools
    )
    chosen = {name: _setting(name, texts[name].strip()) for name in _SETTINGS if name in texts}
    if not (model := texts.get("model", outgoing.model).strip()) or not model.isprintable():
        raise UsageError("The model needs a name, on one line.")
    settings = replace(request.settings, **chosen)
    edited = replace(request, messages=tuple(messages), tools=tools, settings=settings)
    return outgoing.becoming(model, edited)


def _setting(name: str, text: str) -> Json:
    kind, form = _SETTINGS[name]
    if not text:
        return None
    try:
        value: Json = json.loads(text) if kind is list else kind(text)
    except (ValueError, RecursionError):
        value = None
    is_of_kind = type(value) is kind
    if (
        not is_of_kind
        or (kind is float and not math.isfinite(value))
        or (kind is list and not all(type(item) is str for item in value))
        or (name == "tool_choice" and value not in ("auto", "none", "required"))
    ):
        raise UsageError(f"{name} takes {form}, not {one_line(text, 30)}.")
    return value


def _merged(sent: Json, before: Json, after: Json) -> Json:
    """Return `after`, with what was `sent` wherever the edit left `before` alone.

    The two that we wrote lack the credentials, which a request loses when it is read.
    """
    if before == after:
        return sent
    if type(sent) is type(before) is type(after) is dict:
        keys = (key for key in sent | after if key in after or key not in before)
        merged = {key: _merged(sent.get(key), before.get(key), after.get(key)) for key in keys}
        return {key: value for key, value in merged.items() if key in sent or value is not None}
    if type(sent) is type(before) is type(after) is list and len(sent) == len(before):
        if len(after) == len(before):
            return list(map(_merged, sent, before, after))
        own = {repr(ours): theirs for ours, theirs in zip(before, sent, strict=True)}
        return [own.get(repr(item), item) for item in after]
    return after
