"""A trace that answers in the server's place."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import cast

from workbench.core.errors import ModelError, UsageError
from workbench.core.events import Started
from workbench.core.json_fields import as_object, as_text
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import ChatInput, EmbeddingInput, HttpOutput
from workbench.core.steps import ChatStep, EmbeddingStep, HttpStep, Step
from workbench.core.text import one_line
from workbench.interop.importing.replies import packed_vector
from workbench.interop.importing.steps import last_question
from workbench.interop.proxy import answers
from workbench.interop.proxy.exchange import Headers, Reply, Request, error_body
from workbench.traces.changes import input_changes
from workbench.traces.file import Trace
from workbench.traces.fingerprints import fingerprint

NOT_RECORDED = "not_recorded"
_JSON = "application/json"
_SHOWN_CHANGES = 3
_Call = ChatStep | EmbeddingStep


class RecordedServer:
    """Equal requests get their answers in the recorded order, and after that the last again."""

    url = "recording:"
    is_public = False

    def __init__(self, trace: Trace, name: str, report: Callable[[str], None]) -> None:
        self.answers = self.misses = 0
        self._report = report
        calls = (s for s in trace.tree.steps.values() if isinstance(s, ChatStep | EmbeddingStep))
        self._steps = list(filter(_can_answer, calls))
        if not self._steps:
            raise UsageError(f"{name} holds no answered model call, so it cannot answer any.")
        self._used: set[Step] = set()
        self._alike: dict[str, deque[_Call]] = defaultdict(deque)
        for step in self._steps:
            self._alike[fingerprint(_unnamed(step.input))].append(step)

    async def prepare(self) -> None:
        pass

    def route(self, headers: Headers) -> RecordedServer:
        return self

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        if request.call is None or request.body is None:
            raise self._miss(request, "A trace holds only chat, Responses and embedding calls.")
        asked = _unnamed(request.call.input)
        alike = self._alike.get(fingerprint(asked))
        if not alike:
            raise self._miss(request, self._difference(asked), _subject(asked))
        step = alike.popleft() if len(alike) > 1 else alike[0]
        self._used.add(step)
        self.answers += 1
        yield _refusal(step) if step.error else _reply(step, request.api, request.body)

    async def close(self) -> None:
        pass

    def _miss(self, request: Request, why: str, subject: str = "") -> ModelError:
        self.misses += 1
        what = f"{request.method} {one_line(request.path)}"
        what += f' for "{one_line(subject, 60)}"' if subject else ""
        message = f"The request {what} was not recorded. {why}"
        self._report(message)
        return ModelError(message, code=NOT_RECORDED, status=404)  # which no SDK tries again

    def _difference(self, asked: _Call) -> str:
        candidates = [step for step in self._steps if type(step) is type(asked)]
        if not candidates:
            return f"The trace holds no {asked.kind} call."
        subject, length = _subject(asked), _length(asked)
        nearest = min(
            candidates,
            key=lambda s: (_subject(s) != subject, _length(s) != length, s in self._used),
        )
        changes = input_changes(nearest, asked)
        shown = "; ".join(map(str, changes[:_SHOWN_CHANGES]))
        more = f"; and {len(changes) - _SHOWN_CHANGES} more" if changes[_SHOWN_CHANGES:] else ""
        return f"The nearest is {one_line(nearest.address)}, where {shown}{more}."


def _can_answer(step: _Call) -> bool:
    if step.error:
        return step.error.code != NOT_RECORDED
    if isinstance(step, ChatStep):
        return step.response is not None
    return bool(step.output.vectors and all(map(packed_vector, step.output.vectors)))


def _unnamed(input: ChatInput | EmbeddingInput) -> _Call:
    """A request does not tell which component made it."""
    return cast(_Call, Step.of(Started("", 0, None, "", input)))


def _subject(step: _Call) -> str:
    if isinstance(step, EmbeddingStep):
        return "".join(step.input.texts[:1])
    asked = last_question(step.request.messages)
    return "" if asked < 0 else step.request.messages[asked].text


def _length(step: _Call) -> int:
    return len(step.request.messages if isinstance(step, ChatStep) else step.input.texts)


def _refusal(step: Step) -> Reply:
    assert step.error
    http = next((sent.output for sent in reversed(step.children_of(HttpStep))), HttpOutput())
    status, body = http.status or 0, (http.body or "").encode(errors="replace")
    body = body or error_body(step.error.message, step.error.code)
    return Reply.of(status if 400 <= status < 600 else 502, _JSON, [body], retry_after_ms="1")


def _reply(step: _Call, api: str | None, body: JsonObject) -> Reply:
    if isinstance(step, EmbeddingStep):
        as_base64 = body.get("encoding_format") == "base64"
        whole = answers.embeddings_of(as_text(body.get("model")), step.output.data(), as_base64)
        return Reply.of(200, _JSON, [json.dumps(whole).encode()])
    assert step.response
    sent = step.children_of(HttpStep)
    whole = (sent[-1].output.reply if sent and sent[-1].input.api == api else None) or {}
    pieces = [piece.text for piece in step.pieces if piece.channel == "text"]
    if api == "responses":
        whole = {"tools": body.get("tools") or [], **(whole or answers.response_of(step.response))}
        events = answers.response_events(whole, pieces)
    else:
        whole = whole or answers.completion_of(step.response)
        with_usage = bool(as_object(body.get("stream_options")).get("include_usage"))
        events = answers.completion_events(whole, pieces, with_usage)
    if body.get("stream"):
        return Reply.of(200, "text/event-stream", events)
    return Reply.of(200, _JSON, [json.dumps(whole).encode()])
