"""Another program's request, read into the neutral form with all that it sent kept beside it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, repeat, takewhile
from operator import eq

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.credentials import hide_credentials
from workbench.core.json_fields import as_object, as_text
from workbench.core.jsondata import DataError, Json, JsonObject, digest
from workbench.core.message_lists import MessageList, MessageLists, same_start
from workbench.core.messages import Message, ToolMessage
from workbench.core.verbatim import HeldHistory, VerbatimBody, VerbatimItems
from workbench.protocols.interface import WireProtocol

UNKNOWN_MODEL = "unknown"
_REMEMBERED = 10_000
_SHARED_FRAMES = 32
_LINK_KEY = re.compile(r"(?i)ur[li]$")


class RequestReader:
    """Remembers answers, because a request may only point at its history."""

    def __init__(self) -> None:
        self._histories: dict[str, tuple[MessageList, JsonObject]] = {}
        self._lists = MessageLists()
        self._last: tuple[Message, ...] = ()
        self._last_starts = [0]
        """How many items came before each of those messages, and in all."""
        self._last_source: tuple[str | None, ...] = ()
        self._last_items: list[Json] = []
        self._frames: dict[tuple[str, str], tuple[JsonObject, ChatRequest]] = {}

    def read(
        self,
        protocol: WireProtocol,
        body: JsonObject,
        *,
        path: str = "",
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> ChatRequest:
        """Read what was sent to `path` on the server at `url`, or raise DataError."""
        addressed = protocol.addressed(path, body)
        model = addressed.model or UNKNOWN_MODEL
        origin = url and origin_of(protocol, model, url)
        key = protocol.history_key
        items = body.get(key, [])
        # The frame keeps the key, which says whether the history was a list, a bare text or absent.
        given = {**body, key: "" if type(items) is str else []} if key in body else body
        frame, head = self._shared_frame(protocol, given)
        pointers = {name: frame[name] for name in protocol.history_pointers if frame.get(name)}
        known = (self._histories[id] for id in _ids(pointers) if id in self._histories)
        history, root = next(known, ((), pointers))
        earlier = tuple(history)
        source = None if pointers or type(items) is not list else (protocol.name, origin)
        messages = self._read_on(protocol, items, origin) if source == self._last_source else None
        try:
            messages = messages or protocol.read_history(
                _without_signatures(items), earlier, origin
            )
        except DataError as error:
            raise error.within(key) from None
        held = HeldHistory(len(earlier), history_digest(earlier), root) if pointers else None
        self._keep_as_last(messages)
        self._last_source, self._last_items = source or (), list(items) if source else []
        features = protocol.features_in(headers or {})
        sent = VerbatimBody(protocol.name, frame, model, addressed.stream, origin, held, features)
        return head.with_shared(self._lists.share(head.messages + self._last), sent)

    def _read_on(
        self, protocol: WireProtocol, items: list[Json], origin: str | None
    ) -> tuple[Message, ...] | None:
        """Read only from the last answer that the request before had too, or return None."""
        same = sum(takewhile(bool, map(eq, items, self._last_items)))
        last, starts = self._last, self._last_starts
        for at in range(bisect_right(starts, same) - 2, 0, -1):
            is_answer = last[at].role == "assistant" and starts[at] < starts[at + 1]
            if is_answer and last[at - 1].role in ("user", "tool"):
                break
        else:
            return None
        try:
            read = protocol.read_history(
                _without_signatures(items[starts[at] :]), last[:at], origin
            )
        except DataError:  # its place is counted from the start
            return None
        has_stray_result = any(isinstance(m, ToolMessage) and not m.name for m in read[at:])
        return None if has_stray_result else read

    def _keep_as_last(self, messages: tuple[Message, ...]) -> None:
        same = same_start(messages, self._last)
        new = tuple(map(self._shared, messages[same:], chain(self._last[same:], repeat(None))))
        lengths = [len(message.verbatim.items) if message.verbatim else 0 for message in new]
        self._last_starts[same:] = accumulate(lengths, initial=self._last_starts[same])
        self._last = messages[:same] + new

    def _shared(self, message: Message, last: Message | None) -> Message:
        """`last` stood in its place in the request before. To compare is faster than to hash."""
        if last is message or (last and last == message and last.verbatim == message.verbatim):
            return last
        return self._lists.interned(message)

    def _shared_frame(
        self, protocol: WireProtocol, frame: JsonObject
    ) -> tuple[JsonObject, ChatRequest]:
        key = protocol.name, repr(frame)
        if (shared := self._frames.pop(key, None)) is None:
            frame = hide_credentials(frame)
            shared = frame, protocol.read_frame(frame)
        self._frames[key] = shared
        if len(self._frames) > _SHARED_FRAMES:
            del self._frames[next(iter(self._frames))]
        return shared

    def remember(self, protocol: WireProtocol, request: ChatRequest, answer: ChatResponse) -> None:
        if not protocol.history_pointers or (sent := request.verbatim) is None:
            return
        start = len(protocol.read_frame(sent.body).messages)
        history = self._lists.share((*request.messages[start:], answer.message))
        for id in filter(None, (answer.id, protocol.written_to(sent.body))):
            self._histories.pop(id, None)
            self._histories[id] = history, sent.held.root if sent.held else {}
        while len(self._histories) > _REMEMBERED:
            del self._histories[next(iter(self._histories))]


def origin_of(protocol: WireProtocol, model: str, base_url: str) -> str:
    """Name a model and its server, as `AiMessage.origin` does."""
    return f"{model} at {protocol.root(base_url)}"


def history_digest(messages: Sequence[Message]) -> str:
    return digest([message.digest for message in messages])


def keeping(api: str, items: list[JsonObject], messages: Sequence[Message]) -> list[Message]:
    """Return the `messages` that were read from `items`, with the items kept in the first."""
    return [
        replace(message, verbatim=VerbatimItems(api, [] if at else items))
        for at, message in enumerate(messages)
    ]


def _ids(pointers: JsonObject) -> list[str]:
    return [as_text(value) or as_text(as_object(value).get("id")) for value in pointers.values()]


def _without_signatures(value: Json) -> Json:
    """A message is the user's own text, but the link of an attachment may hold a key."""
    if type(value) is list:
        return [_without_signatures(item) for item in value]
    if type(value) is not dict:
        return value
    return {
        key: hide_credentials(item)
        if type(item) is str and item[:4].lower() == "http" and _LINK_KEY.search(key)
        else _without_signatures(item)
        for key, item in value.items()
    }
