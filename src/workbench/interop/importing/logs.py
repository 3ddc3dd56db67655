"""Logged calls: requests with their responses, and lists of messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.credentials import hide_credentials
from workbench.core.errors import ModelError
from workbench.core.failures import describe_failure
from workbench.core.json_fields import as_number, as_object, as_objects, as_text
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.message_lists import MessageList
from workbench.core.messages import AiMessage, UserMessage
from workbench.core.notes import WarningNote
from workbench.core.payloads import HttpInput
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import LATEST_TIME
from workbench.interop.importing.turns import TurnJoiner
from workbench.protocols.embeddings import embedding_input, embedding_output
from workbench.protocols.failures import AttemptError
from workbench.protocols.interface import WireProtocol
from workbench.protocols.messages import is_message, parse_embedded
from workbench.protocols.registry import DEFAULT_PROTOCOL, PROTOCOLS, protocol_serving
from workbench.protocols.request_reader import UNKNOWN_MODEL, RequestReader
from workbench.protocols.stream import DONE, EventReader
from workbench.traces.jsontext import write_json

MAX_LISTED_MESSAGES = 5000
MAX_SENT_MESSAGES = 10_000_000
"""In all requests together. Each request of a message list repeats the messages before it."""


@dataclass
class _Entry:
    place: str
    request: JsonObject | None = None
    response: Json = None
    path: str = ""


def emit_logs(
    records: Sequence[tuple[str, Json]], turns: TurnJoiner, seed: str, time: float
) -> None:
    """Tell the calls in `records`, each of which comes with its place in the file."""
    log = _Log(turns, seed, time)
    for _, record in records:
        hide_credentials(record)  # a trace takes none from here, but an answer may echo one
    if all(is_message(record) and not _author_of(record) for _, record in records):
        log.add(_Entry("", {"messages": [record for _, record in records]}))
    else:
        for entry in _entries(records):
            try:
                log.add(entry)
            except DataError as error:
                raise DataError(
                    f"{entry.place}: {error}" if entry.place else str(error), ""
                ) from None
    turns.close()


def _entries(records: Sequence[tuple[str, Json]]) -> list[_Entry]:
    """Pair a response with the request of the same `custom_id`, or else the one before it."""
    entries: list[_Entry] = []
    unanswered: dict[str, _Entry] = {}
    queued: dict[str, _Entry] = {}
    for place, record in records:
        entry = _entry(place, record)
        key = write_json(as_object(record).get("custom_id"))
        reply = as_object(entry.response)
        asked = None
        if entry.request is None:  # it may be the poll that fetched a background answer
            asked = queued.pop(as_text(reply.get("id")), None) or unanswered.pop(key, None)
        if asked:
            asked.response = entry.response
        else:
            entries.append(entry)
            unanswered.pop(key, None)
            if entry.response is None:
                unanswered[key] = entry
        if (author := _author_of(reply)) and (answer_id := author.background_id(reply)):
            queued[answer_id] = asked or entry
    return entries


def _entry(place: str, record: Json) -> _Entry:
    if type(record) is list and record and is_message(record[0]):
        return _Entry(place, {"messages": record})
    fields = _out_of_batch(as_object(record))
    if _is_response(fields) and not _speaker_of(fields) and "request" not in fields:
        return _Entry(place, response=fields)
    request = as_object(_body(fields.get("request", fields)))
    response = _body(fields.get("response"))
    if response is None and fields.get("error"):
        response = {"error": fields["error"]}
    if _speaker_of(request):
        holders = (fields, as_object(fields.get("request")))
        paths = (as_text(holder.get(key)) for holder in holders for key in ("path", "url"))
        path = next(filter(None, paths), "").partition("?")[0]
        return _Entry(place, request, fields if "choices" in fields else response, path)
    if _is_response(as_object(response)):
        return _Entry(place, response=response)
    raise DataError(
        f"{place or 'it'} is not a workbench trace, OpenAI request or response, list of messages, "
        "or OTLP JSON",
        "",
    )


def _out_of_batch(fields: JsonObject) -> JsonObject:
    """Unwrap a line of Anthropic's Message Batches."""
    if "custom_id" not in fields:
        return fields
    if result := as_object(fields.get("result")):
        ended = f"The batch ended this request as {as_text(result.get('type'))}."
        unanswered = {"type": "error", "error": {"type": "invalid_request_error", "message": ended}}
        return {"response": result.get("message") or result.get("error") or unanswered}
    params = as_object(fields.get("params"))
    return {"request": params, "path": "/v1/messages"} if params else fields


def _body(value: Json) -> Json:
    """Unwrap what logs and the Batch API put around a body."""
    value = parse_embedded(value)
    return parse_embedded(value["body"]) if "body" in as_object(value) else value


def _is_response(fields: JsonObject) -> bool:
    if fields.get("object") == "chat.completion.chunk":
        return False
    is_error = bool(fields.get("error")) and "input" not in fields
    is_reply = "response" not in fields and _author_of(fields) is not None
    return is_reply or is_error or _is_vectors(fields)


def _speaker_of(request: JsonObject) -> WireProtocol | None:
    return next((p for p in PROTOCOLS.values() if p.is_request(request)), None)


def _author_of(event: JsonObject) -> WireProtocol | None:
    return next((p for p in PROTOCOLS.values() if p.is_reply(event)), None)


def _is_vectors(fields: JsonObject) -> bool:
    return any("embedding" in item for item in as_objects(fields.get("data"))[:1])


class _Log:
    def __init__(self, turns: TurnJoiner, seed: str, time: float) -> None:
        self._turns = turns
        self._seeds: Iterator[Json] = ([seed, number] for number in count())
        self._time = time
        self._requests = RequestReader()
        self._sent = 0

    def add(self, entry: _Entry) -> None:
        body = entry.request or {}
        if _is_vectors(as_object(entry.response)):
            self._add_embedding(body, entry.response)
            return
        if entry.response is not None:
            self._add_call(body, entry.response, entry.path)
            return
        protocol = protocol_serving(entry.path) or _speaker_of(body) or DEFAULT_PROTOCOL
        request = self._requests.read(protocol, body, path=entry.path)
        model = protocol.addressed(entry.path, body).model
        if not request.messages:
            raise DataError("is empty", protocol.history_key)
        if model and request.messages[-1].role != "assistant":
            self._add_unanswered(model, request)
        else:  # none of its calls was sent as this body
            messages = tuple(replace(message, verbatim=None) for message in request.messages)
            whole = replace(request, messages=messages, verbatim=None)
            self._add_transcript(model or UNKNOWN_MODEL, whole)

    def _add_call(self, body: JsonObject, logged: Json, path: str) -> None:
        events, head = _events(logged)
        author = next(filter(None, map(_author_of, events)), None)
        protocol = protocol_serving(path) or author or DEFAULT_PROTOCOL
        if not author or protocol.history_key not in body:
            protocol = protocol_serving(path) or _speaker_of(body) or protocol
        request = self._requests.read(protocol, body, path=path)
        reply = ChatReply(author or protocol, request)
        outcome: ChatResponse | AttemptError
        try:
            reply.read(events)
            outcome = reply.result(head)
        except AttemptError as error:
            if error.code == "bad_reply":
                known = " or ".join(each.title for each in [*PROTOCOLS.values()][::-1])
                raise DataError(f"is not a reply of {known}", "response") from None
            protocol.classify(outcome := error)
        response = outcome if isinstance(outcome, ChatResponse) else None
        first = events[0] if events else {}
        first = as_object(first.get("response")) or first
        created = as_number(first.get("created") or first.get("created_at"))
        time = created if created and 0 < created < LATEST_TIME else self._time
        model = protocol.addressed(path, body).model or (response and response.model)
        model = model or as_text(first.get("model")) or UNKNOWN_MODEL
        assert request.verbatim
        request = request.with_verbatim(replace(request.verbatim, model=model) if body else None)
        self._count(len(request.messages))
        call = self._turns.begin(next(self._seeds), time, model, request)
        if not body:
            call.step.note(WarningNote("The file holds this answer without its request."))
        elif author in (protocol, None):
            sent = call.step.child(time, HttpInput("POST", api=protocol.name))
            sent.end(output=reply.kept(None, head, response))
        if isinstance(outcome, AttemptError):
            self._turns.failed(call, time, describe_failure(outcome), may_repeat=outcome.transient)
        else:
            self._requests.remember(protocol, request, outcome)
            self._turns.answered(call, time, outcome)

    def _add_unanswered(self, model: str, request: ChatRequest) -> None:
        call = self._turns.begin(next(self._seeds), self._time, model, request)
        call.step.note(WarningNote("The file holds no answer to this request."))
        self._turns.abandoned(call, self._time)

    def _add_transcript(self, model: str, whole: ChatRequest) -> None:
        """Take each of the assistant's messages as the answer to all that precedes it."""
        messages = whole.messages
        if len(messages) > MAX_LISTED_MESSAGES:
            raise DataError(f"holds more than the limit of {MAX_LISTED_MESSAGES:,}", "messages")
        answers = [(at, item) for at, item in enumerate(messages) if isinstance(item, AiMessage)]
        self._count(sum(at for at, _ in answers))
        shared = MessageList(messages)
        for at, answer in answers:
            request = whole.with_shared(MessageList((), shared, 0, at), None)
            call = self._turns.begin(next(self._seeds), self._time, model, request)
            reason = "tool_calls" if answer.tool_calls else None
            self._turns.answered(call, self._time, ChatResponse(answer, reason))
        rest = messages[answers[-1][0] + 1 :] if answers else messages
        if not answers or any(isinstance(message, UserMessage) for message in rest):
            self._add_unanswered(model, whole)
        elif rest:
            self._turns.add_results(messages, self._time)
        self._turns.close()

    def _add_embedding(self, body: JsonObject, reply: JsonObject) -> None:
        input = embedding_input({"model": reply.get("model"), "input": [], **body})
        try:
            output = embedding_output(reply, b"{}")
        except ModelError:
            raise DataError("holds something other than vectors", "response", "data") from None
        call = self._turns.begin_embedding(next(self._seeds), self._time, input)
        self._turns.end_embedding(call, self._time, output)

    def _count(self, messages: int) -> None:
        self._sent += messages
        if self._sent > MAX_SENT_MESSAGES:
            raise DataError(
                f"pass the limit of {MAX_SENT_MESSAGES:,} messages in all", "the requests"
            )


def _events(logged: Json) -> tuple[list[JsonObject], bytes]:
    """Read a whole reply, a list of its chunks, or the text of its event stream."""
    if type(logged) is dict:
        return [logged], b"{}"
    if type(logged) is list and (chunks := as_objects(logged)):
        return [*chunks, DONE], b"[]"
    if type(logged) is str:
        reader = EventReader()
        try:
            if events := [*reader.feed(logged.encode(errors="replace")), *reader.close()]:
                return events, reader.head
        except AttemptError:
            pass
    raise DataError("must be a reply, a list of its chunks or its event stream", "response")
