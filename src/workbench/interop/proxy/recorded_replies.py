"""What a program gets in the server's place: the recorded reply, whole or streamed."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from workbench.core.jsondata import DataError, JsonObject
from workbench.core.payloads import HttpOutput
from workbench.core.steps import ChatStep, EmbeddingStep, HttpStep, Step
from workbench.interop.proxy.exchange import JSON_TYPE, Reply, Request, error_body, given
from workbench.protocols import stored_replies
from workbench.protocols.embeddings import embedding_reply
from workbench.protocols.failures import cut_short, reported
from workbench.protocols.interface import WireProtocol
from workbench.protocols.registry import PROTOCOLS


def recorded_reply(step: ChatStep | EmbeddingStep, request: Request) -> Reply:
    """Raises DataError if the trace's copy of it is damaged."""
    body, protocol = request.body or {}, request.protocol
    polls = [poll for _, poll in polls_of(step)]
    http = next((h for h in reversed(step.children_of(HttpStep)) if h not in polls), None)
    heard = http.output if http else HttpOutput()
    if isinstance(step, EmbeddingStep) or protocol is None:
        if step.error:
            return _refusal(step, heard, None)
        return Reply.of_json(
            embedding_reply(request.path, body, step.output.data(), heard.reply or {})
        )
    if http and http.input.api != protocol.name:
        heard = HttpOutput(heard.status)
    known = stored_replies.reply_values(step.request, step.response)
    wants_stream = protocol.addressed(request.path, body).stream
    events = stored_replies.unpack_stream(heard.stream, known) if heard.stream else None
    sent = step.request.verbatim
    is_same = sent and sent.body.get("stream_options") == body.get("stream_options")
    if events and wants_stream and (is_same or step.error or polls):
        drops = bool(heard.stream and heard.stream.get("dropped"))
        return _stream(*protocol.encode_stream(events, request.query), drops=drops)
    whole = heard.reply and stored_replies.unpack_reply(heard.reply, known)
    if step.error or step.response is None:
        if whole and heard.status and not wants_stream:  # an error with the status of success
            return Reply.of_json(whole)
        return _refusal(step, heard, protocol, whole)
    whole = whole or (protocol.join_stream(events) if events else None)
    whole = whole or protocol.write_reply(step.response)
    if not wants_stream:
        return Reply.of_json(whole)
    pieces = [piece.text for piece in step.pieces if piece.channel == "text"]
    return _stream(
        *protocol.encode_stream(protocol.split_reply(whole, pieces, body), request.query)
    )


def polls_of(step: Step) -> Iterator[tuple[str, HttpStep]]:
    """Yield the requests that fetched or cancelled a background answer, each with its id."""
    attempts = step.children_of(HttpStep)
    if attempts and (protocol := PROTOCOLS.get(attempts[0].input.api or "")):
        for http in attempts[1:]:
            if answer_id := protocol.polled(http.input.method, http.input.url):
                yield answer_id, http


def polled_reply(poll: HttpStep, request: Request) -> Reply:
    """Raises DataError if the trace's copy of it is damaged."""
    chat, heard, protocol = poll.parent, poll.output, request.protocol
    assert isinstance(chat, ChatStep)
    assert protocol
    known = stored_replies.reply_values(chat.request, chat.response)
    if heard.stream:
        encoded = protocol.encode_stream(
            stored_replies.unpack_stream(heard.stream, known), request.query
        )
        return _stream(*encoded, drops=bool(heard.stream.get("dropped")))
    if heard.reply:
        return Reply.of_json(stored_replies.unpack_reply(heard.reply, known))
    if not poll.error:
        raise DataError("never came")
    return _refusal(poll, heard, protocol)


def _stream(media_type: str, encoded: Iterable[bytes], *, drops: bool = False) -> Reply:
    return Reply.of(200, media_type, encoded, cut_short() if drops else None)


def _refusal(
    step: Step,
    heard: HttpOutput,
    protocol: WireProtocol | None,
    logged: JsonObject | None = None,
) -> Reply:
    assert step.error
    status = heard.status or (logged and reported(logged.get("error")).status) or 0
    status = status if 400 <= status < 600 else 502
    body = (json.dumps(logged) if logged else heard.body or "").encode(errors="replace")
    body = body or error_body(protocol, step.error.message, step.error.code, status)
    return Reply(
        status, [("content-type", JSON_TYPE), ("retry-after-ms", "1")], given([body], None)
    )
