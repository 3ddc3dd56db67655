"""A stored trace back to events. It may be damaged or a stranger's, so all of it is checked."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import count
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from workbench.core.chat import (
    ChatRequest,
    ChatResponse,
    ChatSettings,
    TokenLogprobs,
    request_values,
)
from workbench.core.event_fields import Payload
from workbench.core.events import Ended, Event, Noted, Started, Streamed, Unknown
from workbench.core.jsondata import DataError, JsonObject
from workbench.core.message_lists import MessageList
from workbench.core.messages import AiMessage, Message, message_from_stored
from workbench.core.notes import NOTE_KINDS, UnknownNote
from workbench.core.payloads import UnknownInput, UnknownOutput
from workbench.core.steps import STEP_KINDS, InferenceStep, Step
from workbench.core.verbatim import VerbatimBody, expand
from workbench.traces.format import (
    MAX_BYTES,
    MAX_REFERENCES,
    MAX_STEP_DEPTH,
    ListSlice,
    StoredEnded,
    StoredLogprobs,
    StoredNoted,
    StoredPayload,
    StoredRequest,
    StoredResponse,
    StoredStarted,
    StoredStreamed,
    StoredTrace,
    checked,
    stored_type,
)

T = TypeVar("T")
P = TypeVar("P", bound=Payload)

_NO_SETTINGS = ChatSettings()
_NO_SUCH_VALUE = "names a value that it does not hold"
_text_of = attrgetter("text")


class Decoder:
    """Reads one document. Whatever is wrong with it raises DataError."""

    def __init__(self, document: JsonObject) -> None:
        whole = checked(document, StoredTrace)
        self._stored_events: list[JsonObject] = document["events"]
        self.messages = {
            name: _message(name, stored) for name, stored in document.get("messages", {}).items()
        }
        self._tools = {name: tuple(specs) for name, specs in whole.tools.items()}
        for name, specs in self._tools.items():
            for spec, stored in zip(specs, document["tools"][name], strict=True):
                vars(spec)["stored"] = stored  # keeps the keys that a later version added
        self.lists: dict[str, MessageList] = {}
        self._longest_text = max(map(len, map(_text_of, self.messages.values())), default=0)
        self._references = 0
        lists = whole.lists
        for name in _in_order_of_use(lists):
            try:
                self.lists[name] = self._expand(lists[name])
            except DataError as error:
                raise error.within("lists", name) from None
        self._steps: dict[str, tuple[type[Step], int]] = {}
        self._time = 0.0

    def events(self) -> list[Event]:
        """Return the events, with the pieces of streams put back among the others by their time."""
        events: list[Event] = []
        waiting: list[tuple[float, int, Streamed]] = []
        order = count()
        last_pieces: dict[str, float] = {}
        for index, stored in enumerate(self._stored_events):
            try:
                if stored["event"] == "streamed":
                    for piece in self._pieces(checked(stored, StoredStreamed)):
                        heapq.heappush(waiting, (piece.time, next(order), piece))
                        last_pieces[piece.step] = max(piece.time, last_pieces.get(piece.step, 0))
                    continue
                event = self._event(stored)
            except DataError as error:
                raise error.within("events", index) from None
            self._time = until = event.time
            if type(event) is Ended:
                until = max(until, last_pieces.get(event.step, 0))
            while waiting and waiting[0][0] <= until:
                events.append(heapq.heappop(waiting)[2])
            events.append(event)
        events.extend(piece for _, _, piece in sorted(waiting))
        return events

    def _event(self, stored: JsonObject) -> Event:
        match stored["event"]:
            case "started":
                start = checked(stored, StoredStarted)
                kind = self._begin(start)
                input = (
                    UnknownInput(start.kind, self._unknown(start.input, "input"))
                    if kind is Step
                    else self._payload(kind.input_type, _upgraded(kind, start.input), "input")
                )
                return Started(
                    start.step, start.time, start.parent, start.name, input, start.gated, stored
                )
            case "ended":
                end = checked(stored, StoredEnded)
                kind = self._kind(end.step)
                output = (
                    UnknownOutput(self._unknown(end.output, "output"))
                    if kind is Step
                    else self._payload(type(kind.no_output), end.output, "output")
                )
                return Ended(end.step, end.time, end.status, output, end.error, end.reused, stored)
            case "noted":
                noted = checked(stored, StoredNoted)
                self._kind(noted.step)
                note = (
                    self._payload(NOTE_KINDS[noted.kind], noted.data, "data")
                    if noted.kind in NOTE_KINDS
                    else UnknownNote(noted.kind, self._unknown(noted.data, "data"))
                )
                return Noted(noted.step, noted.time, note, stored)
            case _:
                step = stored.get("step")
                return Unknown(step if isinstance(step, str) else "", self._time, stored)

    def _begin(self, start: StoredStarted) -> type[Step]:
        if start.step in self._steps:
            raise DataError("has started before", "step")
        depth = self._steps[start.parent][1] + 1 if start.parent in self._steps else 1
        if depth > MAX_STEP_DEPTH:
            raise DataError(f"lies more than the limit of {MAX_STEP_DEPTH} steps deep")
        kind = STEP_KINDS.get(start.kind, Step)
        self._steps[start.step] = kind, depth
        return kind

    def _kind(self, step: str) -> type[Step]:
        return _named(self._steps, step, "step")[0]

    def _pieces(self, stored: StoredStreamed) -> Iterator[Streamed]:
        text, offsets, delays = stored.text, stored.offsets, stored.microseconds
        self._kind(stored.step)
        if stored.message is not None:
            answer = self._answer(stored.message)
            text = answer.text if stored.channel == "text" else answer.reasoning or ""
            self._count(len(text) // 16)  # many streams could each copy one huge message
        if len(offsets) != len(delays) or offsets != sorted(offsets):
            raise DataError("must rise, and be as many as its microseconds", "offsets")
        delay = 0
        for start, stop, stated in zip(offsets, [*offsets[1:], None], delays, strict=False):
            delay = max(delay, stated)  # so that no piece overtakes an earlier one
            yield Streamed(stored.step, stored.time + delay / 1e6, stored.channel, text[start:stop])

    def _payload(self, kind: type[P], data: JsonObject, key: str) -> P:
        return kind(**self._fields(stored_type(kind), data, key))

    def _unknown(self, data: JsonObject, key: str) -> JsonObject:
        known = self._fields(StoredPayload, data, key)
        return data | {name: value for name, value in known.items() if value is not None}

    def _fields(self, kind: type[Struct], data: JsonObject, key: str) -> dict[str, Any]:
        """Check `data`, and put messages in the place of their names."""
        try:
            fields = asdict(checked(data, kind))
            if (messages := fields.pop("messages", None)) is not None:
                fields["messages"] = _named(self.lists, messages, "messages").whole()
            if request := fields.pop("request", None):
                fields["request"] = self._request(request)
            if response := fields.pop("response", None):
                fields["response"] = self._response(response)
        except DataError as error:
            raise error.within(key) from None
        return fields

    def _request(self, stored: StoredRequest) -> ChatRequest:
        messages = _named(self.lists, stored.messages, "request", "messages")
        request = ChatRequest(
            messages.whole(),
            () if stored.tools is None else _named(self._tools, stored.tools, "request", "tools"),
            stored.settings or _NO_SETTINGS,
            stored.response_format,
        )
        if (sent := stored.verbatim) is None:
            return request.with_shared(messages, None)
        known = request_values(request)
        try:
            body = {key: expand(value, known) for key, value in sent.body.items()}
        except KeyError:
            raise DataError(_NO_SUCH_VALUE, "request", "verbatim") from None
        verbatim = VerbatimBody(
            sent.api, body, sent.model, sent.stream, sent.origin, sent.held, sent.headers
        )
        return request.with_shared(messages, verbatim)

    def _response(self, stored: StoredResponse) -> ChatResponse:
        return ChatResponse(
            self._answer(stored.message),
            stored.finish_reason,
            stored.usage,
            stored.model,
            stored.cost,
            stored.context_window,
            tuple(map(_logprobs, stored.logprobs)),
            stored.id,
            stored.hosted_calls,
            stored.citations,
        )

    def _answer(self, name: str) -> AiMessage:
        message = _named(self.messages, name, "message")
        if not isinstance(message, AiMessage):
            raise DataError("must name a message of the assistant", "message")
        return message

    def _expand(self, parts: list[str | ListSlice]) -> MessageList:
        """Its longest slice stays a reference to the list that it is of."""
        slices = (part for part in parts if not isinstance(part, str))
        longest = max(slices, key=lambda part: part.stop - part.start, default=None)
        head: list[Message] = []
        tail: list[Message] = []
        members, base, start, stop = head, None, 0, 0
        for index, part in enumerate(parts):
            if isinstance(part, str):
                members.append(_named(self.messages, part, index))
                continue
            earlier = _named(self.lists, part.list, index, "list")
            if not part.start <= part.stop <= len(earlier):
                raise DataError("reaches outside the list that it names", index)
            self._count(part.stop - part.start)
            if part is longest:
                members, base, start, stop = tail, earlier, part.start, part.stop
            else:
                members += earlier.whole()[part.start : part.stop]
        whole = MessageList(head, base, start, stop, tail)
        may_be_long = len(whole) * self._longest_text > MAX_BYTES
        if may_be_long and sum(map(len, map(_text_of, whole))) > MAX_BYTES:
            raise DataError("repeats messages to more text than a trace may hold")
        return whole

    def _count(self, references: int) -> None:
        self._references += references
        if self._references > MAX_REFERENCES:
            raise DataError(f"passes the limit of {MAX_REFERENCES:,} references to messages")


def _in_order_of_use(lists: dict[str, list[str | ListSlice]]) -> Iterable[str]:
    """A tool that sorts keys may have put a list before the one that it takes a slice of."""
    uses = {
        name: used
        for name, parts in lists.items()
        if (used := [part.list for part in parts if not isinstance(part, str)])
    }
    if not uses:
        return lists
    try:
        ordered = [*TopologicalSorter(uses).static_order(), *lists]
    except CycleError:
        raise DataError("take slices of each other in a circle", "lists") from None
    return [name for name in dict.fromkeys(ordered) if name in lists]


def _named(entries: Mapping[str, T], name: str, *path: str | int) -> T:
    try:
        return entries[name]
    except KeyError:
        raise DataError(f"names {name[:40]!r}, which is not defined", *path) from None


def _message(name: str, stored: JsonObject) -> Message:
    try:
        return message_from_stored(stored)
    except ValueError:
        raise DataError("has an attachment whose data is not base64", "messages", name) from None
    except (KeyError, TypeError, AttributeError):
        raise DataError(_NO_SUCH_VALUE, "messages", name) from None


def _logprobs(stored: StoredLogprobs) -> TokenLogprobs:
    top = tuple((item.token, item.logprob) for item in stored.top)
    return TokenLogprobs(stored.token, stored.logprob, top)


def _upgraded(kind: type[Step], input: JsonObject) -> JsonObject:
    """The first release wrote the options of an inference beside its prompt."""
    if kind is InferenceStep and "prompt" in input and "options" not in input:
        options = {key: value for key, value in input.items() if key != "prompt"}
        return {"prompt": input["prompt"], "options": options}
    return input
