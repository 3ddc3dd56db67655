"""Events to their stored form, in which each message and tool list appears once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import accumulate, compress, count, pairwise, repeat
from operator import attrgetter, ne
from typing import TypeAlias

from workbench.core.chat import ChatRequest, ChatResponse, ToolSpec, request_values
from workbench.core.event_fields import Payload
from workbench.core.events import Ended, Event, Noted, Started, Streamed, Unknown
from workbench.core.jsondata import Json, JsonObject, digest, without_blanks
from workbench.core.message_lists import same_start
from workbench.core.messages import Message
from workbench.core.payloads import ChatOutput
from workbench.core.secrets import redact
from workbench.core.verbatim import VerbatimBody, abbreviate
from workbench.traces.blocks import SHORT_LIST, FoldedHistory, HistoryFolder
from workbench.traces.coercion import readable
from workbench.traces.format import StoredMessage, stored_type

_LOWEST_LOGPROB = -9999.0  # stands for minus infinity, which JSON lacks
_SHORTEST_SLICE = 3
_digest_of = attrgetter("digest")
_List: TypeAlias = tuple[str, tuple[str, ...]]
"""A list's name, and those of its members."""


class Encoder:
    """Encodes events, and gathers what they refer to in `messages`, `tools` and `lists`.

    Entries are named m1, t1, l1 and so on, or with a store's `folder` after their content, so that
    it can share them between invocations. Whoever has written an entry may remove it.
    """

    def __init__(self, folder: HistoryFolder | None = None) -> None:
        self.messages: dict[str, Message] = {}
        self.tools: dict[str, list[JsonObject]] = {}
        self.lists: dict[str, list[Json]] = {}
        self.histories: dict[str, FoldedHistory] = {}
        """Those of the `lists` that are blocks already. Their messages are not in `messages`."""
        self._folder, self._by_digest = folder, folder is not None
        self._numbers = {prefix: count(1) for prefix in "mtl"}
        self._names: dict[str, str] = {}
        self._list_names: dict[bytes, str] = {}
        self._latest: _List = ("", ())
        self._last_named: tuple[Sequence[Message], tuple[str, ...]] = (), ()
        self._pairs: dict[tuple[str, ...], tuple[_List, int]] = {}
        """Where each two neighbours were last seen, in the lists before the latest."""
        self._last_tools: tuple[Sequence[ToolSpec] | None, str] = (None, "")

    def adopt(
        self,
        document: JsonObject,
        messages: Mapping[str, Message],
        lists: Mapping[str, Iterable[Message]],
    ) -> None:
        """Keep the entries of a loaded trace under their names, which unknown events may use."""
        self.messages = dict(messages)
        self.tools, self.lists = dict(document.get("tools", {})), dict(document.get("lists", {}))
        self._names.update((message.digest, name) for name, message in messages.items())
        self._names.update((digest(specs), name) for name, specs in self.tools.items())
        for name, members in lists.items():
            self._list_names[_list_key(self._members(tuple(members)))] = name

    def encode(self, events: Iterable[Event]) -> list[JsonObject]:
        """Return the stored events. A stream's pieces become one, in the place of the first."""
        encoded: list[JsonObject] = []
        streams: dict[tuple[str, str], tuple[JsonObject, list[Streamed]]] = {}
        answers: dict[str, ChatResponse] = {}
        for event in events:
            match event:
                case Streamed():
                    stream = streams.get((event.step, event.channel))
                    if stream is None:
                        stream = streams[event.step, event.channel] = ({}, [])
                        encoded.append(stream[0])
                    stream[1].append(event)
                case Started():
                    encoded.append(self._started(event))
                case Ended():
                    encoded.append(self._ended(event))
                    if isinstance(event.output, ChatOutput) and event.output.response:
                        answers[event.step] = event.output.response
                case Noted():
                    encoded.append(self._noted(event))
                case Unknown():
                    encoded.append(event.stored)
        for (step, _), (stored, pieces) in streams.items():
            stored.update(self._stream(pieces, answers.get(step)))
        return encoded

    def _started(self, event: Started) -> JsonObject:
        stored = _event("started", event)
        stored.update(parent=event.parent, kind=event.kind, name=str(event.name))
        _set(stored, "gated", event.gated)
        stored["input"] = self._payload(event.input, stored.get("input"))
        return stored

    def _ended(self, event: Ended) -> JsonObject:
        stored = _event("ended", event)
        stored["status"] = event.status
        _set(stored, "reused", event.reused)
        error = event.error
        known = error and {"code": error.code, "message": error.message, "type": error.type}
        if known and error and error.traceback:
            known["traceback"] = error.traceback
        _set(stored, "error", known and {**(stored.get("error") or {}), **known})
        stored["output"] = self._payload(event.output, stored.get("output"))
        return stored

    def _noted(self, event: Noted) -> JsonObject:
        stored = _event("noted", event)
        stored.update(kind=event.note.kind, data=self._payload(event.note, stored.get("data")))
        return stored

    def _stream(self, pieces: list[Streamed], answer: ChatResponse | None) -> JsonObject:
        first = pieces[0]
        texts = [piece.text for piece in pieces]
        text = "".join(texts)
        whole = answer and getattr(answer.message, first.channel)
        return {
            "event": "streamed",
            "step": first.step,
            "time": _rounded(first.time),
            "channel": first.channel,
            **(
                {"message": self._message(answer.message)}
                if answer and whole and redact(whole) == text
                else {"text": text}
            ),
            "offsets": [0, *accumulate(map(len, texts[:-1]))],
            "microseconds": [max(0, round((piece.time - first.time) * 1e6)) for piece in pieces],
        }

    def _payload(self, payload: Payload, read: JsonObject | None) -> JsonObject:
        """What was `read` from a file is written as it was, with any keys that we do not know."""
        data = payload.data()
        if not data and read is None:
            return data
        stored = dict(data if read is None else read)
        if "request" in data and "request" in stored:
            stored["request"] = self._request(data["request"], read and read["request"])
        if data.get("response"):
            stored["response"] = self._response(data["response"], read and read["response"])
        if stored.get("messages") is not None:
            stored["messages"] = self._list(data.get("messages", ()))
        if read is not None:
            return stored
        if "sources" in stored:
            stored["sources"] = [source.as_json() for source in stored["sources"]]
        fitted: JsonObject = readable(stored, stored_type(type(payload)))
        return fitted

    def _request(self, request: ChatRequest, read: JsonObject | None) -> JsonObject:
        wanted = request.response_format
        rest = read or without_blanks(
            settings=request.settings.as_json(),
            response_format=wanted and {"name": wanted.name, "schema": wanted.schema},
        )
        if request.verbatim and not rest.get("verbatim"):
            rest = rest | {"verbatim": _verbatim(request, request.verbatim)}
        names = {"messages": self._list(request.messages)}
        if request.tools or "tools" in rest:
            names["tools"] = self._tools(request.tools)
        return names | rest | names

    def _response(self, response: ChatResponse, read: JsonObject | None) -> JsonObject:
        rest = read or without_blanks(
            id=response.id,
            finish_reason=response.finish_reason,
            usage=response.usage and response.usage.as_json(),
            model=response.model,
            cost=response.cost,
            context_window=response.context_window,
            logprobs=[
                _logprob(item.token, item.logprob) | {"top": [_logprob(*top) for top in item.top]}
                for item in response.logprobs
            ],
            hosted_calls=[call.as_json() for call in response.hosted_calls],
            citations=[source.as_json() for source in response.citations],
        )
        name = {"message": self._message(response.message)}
        return name | rest | name

    def _message(self, message: Message) -> str:
        key = message.digest
        name = self._names.get(key)
        if name is None:
            name = self._names[key] = key if self._by_digest else self._unused("m", self.messages)
            self.messages[name] = message
        return name

    def _tools(self, tools: Sequence[ToolSpec]) -> str:
        if tools != self._last_tools[0]:
            specs = readable([tool.stored for tool in tools], list[ToolSpec])
            key = digest(specs)
            if key not in self._names:
                self._names[key] = key if self._by_digest else self._unused("t", self.tools)
                self.tools[self._names[key]] = specs
            self._last_tools = tools, self._names[key]
        return self._last_tools[1]

    def _list(self, messages: Sequence[Message]) -> str:
        messages, history = tuple(messages), None
        if self._folder and len(messages) > SHORT_LIST >= len(self._latest[1]):
            history = self._folder.fold(messages)
            self._last_named = messages, history.digests
        members = history.digests if history else self._members(messages)
        key = _list_key(members)
        if name := self._list_names.get(key):
            return name
        name = self._list_names[key] = self._unused("l", self.lists)
        if history:
            self.histories[name], self.lists[name] = history, history.parts
        else:
            is_short = len(members) < _SHORTEST_SLICE
            self.lists[name] = list(members) if is_short else self._parts(members)
            at = 0
            for part in self.lists[name]:  # a slice's messages came with the list that it is of
                if type(part) is str:
                    self._message(messages[at])
                at += 1 if type(part) is str else part["stop"] - part["start"]
        if len(members) >= _SHORTEST_SLICE:
            self._latest = name, members
        return name

    def _members(self, messages: tuple[Message, ...]) -> tuple[str, ...]:
        """Name the messages. Every request repeats its history, which is not gone through again."""
        name = _digest_of if self._by_digest else self._message
        if len(messages) < _SHORTEST_SLICE:
            return tuple(map(name, messages))
        earlier, names = self._last_named
        same = same_start(messages, earlier)
        self._last_named = messages, names[:same] + tuple(map(name, messages[same:]))
        return self._last_named[1]

    def _parts(self, members: tuple[str, ...]) -> list[Json]:
        """Cover `members` with slices of the lists in which their neighbours were last seen."""
        name, latest = self._latest
        if latest and members[: len(latest)] == latest:  # a history that grows, as most do
            at = len(latest)
            parts: list[Json] = [{"list": name, "start": 0, "stop": at}]
        else:
            places = zip(repeat(self._latest), count())
            self._pairs.update(zip(pairwise(latest), places, strict=False))
            at, parts = 0, []
        while self._pairs and at < len(members):
            length = 0
            if seen := self._pairs.get(members[at : at + 2]):
                (name, earlier), start = seen
                length = _common_length(members[at:], earlier[start:])
            if length >= _SHORTEST_SLICE:
                parts.append({"list": name, "start": start, "stop": start + length})
                at += length
            else:
                parts.append(members[at])
                at += 1
        return [*parts, *members[at:]]

    def _unused(self, prefix: str, entries: dict[str, Json]) -> str:
        while (name := f"{prefix}{next(self._numbers[prefix])}") in entries:
            pass
        return name


def stored_message(message: Message) -> JsonObject:
    stored: JsonObject = readable(message.stored, StoredMessage)
    return stored


def _verbatim(request: ChatRequest, sent: VerbatimBody) -> JsonObject:
    rest = without_blanks(
        model=sent.model,
        stream=sent.stream or None,
        origin=sent.origin,
        held=sent.held and without_blanks(**vars(sent.held)),
        headers=sent.headers,
    )
    known = request_values(request)
    body = {key: abbreviate(value, known) for key, value in sent.body.items()}
    return {"api": sent.api, **rest, "body": body}


def _event(tag: str, event: Started | Ended | Noted) -> JsonObject:
    return {**(event.stored or {}), "event": tag, "step": event.step, "time": _rounded(event.time)}


def _rounded(time: float) -> float:
    return round(time * 1e6) / 1e6  # `round(time, 6)` goes through decimal text, which is slow


def _set(stored: JsonObject, key: str, value: Json) -> None:
    if value:
        stored[key] = value
    else:
        stored.pop(key, None)


def _logprob(token: str, logprob: float) -> JsonObject:
    return {"token": token, "logprob": max(_LOWEST_LOGPROB, logprob)}


def _list_key(names: Sequence[str]) -> bytes:
    """Keeping each list itself would take memory by the square of a conversation's length."""
    return sha256(" ".join(names).encode()).digest()


def _common_length(one: Sequence[str], other: Sequence[str]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
