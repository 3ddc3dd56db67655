"""A trace that answers in the server's place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import cast

from workbench.core.credentials import find_credentials
from workbench.core.errors import ModelError, UsageError
from workbench.core.events import Started
from workbench.core.jsondata import DataError, JsonObject
from workbench.core.payloads import ChatInput, EmbeddingInput
from workbench.core.steps import ChatStep, EmbeddingStep, HttpStep, Step
from workbench.core.text import one_line
from workbench.interop.importing.steps import last_question
from workbench.interop.proxy.exchange import Headers, Reply, Request
from workbench.interop.proxy.recorded_replies import recorded_reply
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.embeddings import UNCOMPARED_KEYS, packed_vector
from workbench.protocols.reading import RequestReader
from workbench.protocols.registry import PROTOCOLS
from workbench.traces.changes import Change, input_changes, request_changes
from workbench.traces.file import Trace
from workbench.traces.fingerprints import canonical, fingerprint

NOT_RECORDED = "not_recorded"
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
        self.apis = {http.input.api for step in self._steps for http in step.children_of(HttpStep)}
        self._used: set[Step] = set()
        self._sent = {step: _unnamed(_as_sent(step)) for step in self._steps}
        self._alike: dict[str, list[_Call]] = defaultdict(list)
        for step, sent in self._sent.items():
            self._alike[fingerprint(sent)].append(step)

    async def prepare(self) -> None:
        pass

    def route(self, headers: Headers) -> RecordedServer:
        return self

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        if request.call is None or request.body is None:
            raise self._miss(request, "A trace holds only chat and embedding calls.")
        asked = _unnamed(request.call.input)
        body, alike = request.body, self._alike.get(fingerprint(asked), [])
        unused = (step for step in alike if step not in self._used)
        ranked = chain(unused, (step for step in reversed(alike) if step in self._used))
        step = next((step for step in ranked if not self._spelling(step, asked, body)), None)
        if step is None:
            raise self._miss(request, self._difference(asked, body), _subject(asked))
        self._used.add(step)
        self.answers += 1
        try:
            reply = recorded_reply(step, request)
        except DataError as error:
            self.answers -= 1
            raise self._miss(request, f"The reply of {step.address} {error.args[0]}.") from None
        yield reply

    async def close(self) -> None:
        pass

    def _miss(self, request: Request, why: str, subject: str = "") -> ModelError:
        self.misses += 1
        what = f"{request.method} {one_line(request.path)}"
        what += f' for "{one_line(subject, 60)}"' if subject else ""
        message = f"The request {what} was not recorded. {why}"
        self._report(message)
        return ModelError(message, code=NOT_RECORDED, status=404)  # which no SDK tries again

    def _spelling(self, recorded: _Call, asked: _Call, body: JsonObject) -> list[Change]:
        """Return how two requests differ in what their fingerprints do not cover."""
        if isinstance(recorded, ChatStep):
            return request_changes(self._sent[recorded], asked)
        sent = next((http.input.parameters for http in recorded.children_of(HttpStep)), None)
        if sent is None:
            return []
        before, after = (
            {key: canonical(v) for key, v in side.items() if key not in UNCOMPARED_KEYS}
            for side in (sent, find_credentials(body)[0])
        )
        keys = (key for key in before | after if before.get(key) != after.get(key))
        return [Change(key, before.get(key), after.get(key)) for key in keys]

    def _difference(self, asked: _Call, body: JsonObject) -> str:
        candidates = [step for step in self._steps if type(step) is type(asked)]
        if not candidates:
            return f"The trace holds no {asked.kind} call."
        subject, length = _subject(asked), _length(asked)
        alike = set(self._alike.get(fingerprint(asked), ()))
        nearest = min(
            candidates,
            key=lambda s: (
                s not in alike,
                _subject(s) != subject,
                _length(s) != length,
                s in self._used,
            ),
        )
        changes = input_changes(self._sent[nearest], asked) or self._spelling(nearest, asked, body)
        shown = "; ".join(map(str, changes[:_SHOWN_CHANGES]))
        more = f"; and {len(changes) - _SHOWN_CHANGES} more" if changes[_SHOWN_CHANGES:] else ""
        return f"The nearest is {one_line(nearest.address)}, where {shown}{more}."


def _can_answer(step: _Call) -> bool:
    if step.error:
        return step.error.code != NOT_RECORDED
    if isinstance(step, ChatStep):
        return step.response is not None
    return bool(step.output.vectors and all(map(packed_vector, step.output.vectors)))


def _as_sent(step: _Call) -> ChatInput | EmbeddingInput:
    """A call of our own client is read from its body, as the program's request is."""
    if not isinstance(step, ChatStep) or step.input.reconstructed:
        return step.input
    http = next(reversed(step.children_of(HttpStep)), None)
    if http and http.input.parameters is not None and http.input.api in PROTOCOLS:
        protocol = PROTOCOLS[http.input.api]
        with suppress(UsageError, DataError):
            request = RequestReader().read(protocol, wire_body(http))
            if not (request.verbatim and request.verbatim.held):
                return ChatInput(step.input.model, 1, request, protocol.name)
    return step.input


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
