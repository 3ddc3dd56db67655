"""A trace that answers in the server's place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import cast

from workbench.core.credentials import find_credentials
from workbench.core.errors import ModelError, UsageError
from workbench.core.events import Started
from workbench.core.jsondata import DataError, JsonObject
from workbench.core.messages import ToolMessage, UserMessage
from workbench.core.payloads import ChatInput, EmbeddingInput
from workbench.core.shell import quoted
from workbench.core.steps import ChatStep, EmbeddingStep, HttpStep, Step
from workbench.core.text import one_line
from workbench.interop.importing.steps import last_question
from workbench.interop.proxy.chat_calls import ChatCall
from workbench.interop.proxy.exchange import Reply, Request
from workbench.interop.proxy.ignore_patterns import Patterns, fewest_patterns, mask_of
from workbench.interop.proxy.recorded_replies import polled_reply, polls_of, recorded_reply
from workbench.models.wire.rebuild import wire_body
from workbench.protocols.embeddings import UNCOMPARED_KEYS, packed_vector
from workbench.protocols.gemini import embeddings as gemini
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import RequestReader
from workbench.traces.changes import Change, input_changes, request_changes
from workbench.traces.file import Trace
from workbench.traces.fingerprints import Mask, canonical, fingerprint
from workbench.traces.redaction import mask_for

NOT_RECORDED = "not_recorded"
_SHOWN_CHANGES = 3
_NOT_TRACED = "A trace holds only chat and embedding calls."
_NO_OLLAMA = "Ollama's own API cannot be recorded. Its OpenAI-compatible one, under /v1, can."
_Call = ChatStep | EmbeddingStep


@dataclass(frozen=True)
class Difference:
    """How a request differs from the nearest recorded one, and the patterns that would mend it."""

    nearest: Step
    changes: Sequence[Change]
    needed: Patterns


class RecordedServer:
    """Equal requests get their answers in the recorded order, and after that the last again.

    What the `ignore` patterns find is not compared. If it `is_partial`, a server stands behind it:
    then each answer is given once, and only if its call began `before` that step.
    """

    url = "recording:"
    is_public = False
    is_recording = True

    def __init__(
        self,
        trace: Trace,
        name: str,
        report: Callable[[str], None],
        *,
        ignore: Sequence[str] = (),
        is_partial: bool = False,
        before: Step | None = None,
    ) -> None:
        self.answers = self.misses = 0
        self.is_partial = is_partial
        self._report = report
        self.differences: list[Difference] = []
        self.repeats: list[_Call] = []
        """The calls whose answer was given again."""
        self._unredacted = mask_for(trace.tree.roots)
        self._ignore, self._mask = tuple(ignore), self._mask_of(ignore)
        calls = (s for s in trace.tree.steps.values() if isinstance(s, ChatStep | EmbeddingStep))
        self._steps = list(filter(_can_answer, calls))
        if not self._steps:
            raise UsageError(f"{name} holds no answered model call, so it cannot answer any.")
        attempts = (http.input for step in self._steps for http in step.children_of(HttpStep))
        self.addresses = {
            ("gemini" if gemini.is_embedding(http.url) else http.api, http.url) for http in attempts
        }
        """The protocol and the URL of each recorded request."""
        self._withheld = _withheld(trace, self._steps, before) if is_partial else set()
        self._used: set[Step] = set()
        self._sent = {step: _unnamed(_as_sent(step)) for step in self._steps}
        self._alike: dict[tuple[Patterns, int], dict[str, list[_Call]]] = {}
        self._polls: dict[str, list[HttpStep]] = defaultdict(list)
        for answer_id, poll in chain.from_iterable(map(polls_of, self._steps)):
            self._polls[answer_id].append(poll)
        self._has_parted = False

    @property
    def unasked(self) -> list[_Call]:
        """The recorded calls that no request has taken."""
        return [step for step in self._steps if step not in self._used]

    @property
    def available(self) -> int:
        """How many of its calls it may answer."""
        return len(self._steps) - len(self._withheld)

    async def prepare(self) -> None:
        pass

    def route(self, request: Request) -> RecordedServer:
        return self

    def server_for(self, input: ChatInput | EmbeddingInput, request: Request) -> str | None:
        """Return the address of the server whose answer `request` would get, if it has one.

        The first request that parts from the recording is reported.
        """
        asked, body = _unnamed(input), request.body or {}
        if step := self._next(asked, body):
            origins = (http.input.origin or "" for http in reversed(step.children_of(HttpStep)))
            url = next(origins, "").partition(" at ")[2]
            return url if url.startswith("http") else self.url
        if not self._has_parted and not any(self._equal(asked, body)):
            why = self._difference(asked, body)
            self._report(f"{_named(request, asked)} was not recorded, so it goes live. {why}")
        self._has_parted = True
        return None

    def has_given(self, answer_id: str) -> bool:
        """Whether it has handed out this background answer, and holds the polls for it."""
        return any(poll.parent in self._used for poll in self._polls.get(answer_id, ()))

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        step = self._poll(request) if request.polled else self._call(request)
        if step in self._used and not isinstance(step, HttpStep):
            self.repeats.append(step)
        self._used.add(step)
        try:
            if isinstance(step, HttpStep):
                reply = polled_reply(step, request)
            else:
                reply = recorded_reply(step, request)
                self.answers += 1
                if isinstance(request.call, ChatCall):
                    for note in step.edits:
                        request.call.open.step.note(note)
        except DataError as error:
            raise self._miss(request, f"The reply of {step.address} {error.args[0]}.") from None
        yield reply

    async def close(self) -> None:
        pass

    def _call(self, request: Request) -> _Call:
        if request.call is None or request.body is None:
            is_ollama = request.path.startswith("/api/")
            raise self._miss(request, _NO_OLLAMA if is_ollama else _NOT_TRACED)
        asked = _unnamed(request.call.input)
        if step := self._next(asked, request.body):
            return step
        raise self._miss(request, self._difference(asked, request.body), asked)

    def _poll(self, request: Request) -> HttpStep:
        recorded = self._polls.get(request.polled or "", ())
        polls = [poll for poll in recorded if poll.input.method == request.method]
        if not polls:
            raise self._miss(request, "The trace holds no such request for a background answer.")
        return next((poll for poll in polls if poll not in self._used), polls[-1])

    def _next(self, asked: _Call, body: JsonObject) -> _Call | None:
        """An answer that is not yet used wins, and of those one that needs no text ignored."""
        for step in self._equal(asked, body):
            if step not in self._used and step not in self._withheld:
                return step
        used = list(self._matches(asked, body, ())) or list(self._equal(asked, body))
        return used[-1] if used and not self.is_partial else None

    def _equal(self, asked: _Call, body: JsonObject) -> Iterator[_Call]:
        yield from self._matches(asked, body, ())
        if self._ignore:
            yield from self._matches(asked, body, self._ignore)

    def _matches(self, asked: _Call, body: JsonObject, ignore: Patterns) -> Iterator[_Call]:
        mask = self._mask if ignore == self._ignore else self._mask_of(ignore)
        length = _length(asked)
        if (alike := self._alike.get((ignore, length))) is None:
            alike = defaultdict(list)
            for step, sent in self._sent.items():
                if _length(sent) == length:
                    alike[fingerprint(sent, mask=mask)].append(step)
            self._alike[ignore, length] = alike
        for step in alike.get(fingerprint(asked, mask=mask), ()):
            # A pattern for ids would also find the hashes by which files are compared.
            has_same_files = not mask or _files(self._sent[step]) == _files(asked)
            if has_same_files and not self._spelling(step, asked, body, mask):
                yield step

    def _mask_of(self, ignore: Sequence[str]) -> Mask | None:
        """A placeholder in a redacted trace also equals the value that the program sends."""
        first, then = self._unredacted, mask_of(ignore)
        if not then:
            return first

        def mask(text: str) -> str:
            try:
                return then(first(text) if first else text)
            except UsageError as slow:  # whether the request was recorded cannot be told
                self.misses += 1
                self._report(str(slow))
                raise ModelError(str(slow), code=slow.code, status=400) from None

        return mask

    def _miss(self, request: Request, why: str, asked: _Call | None = None) -> ModelError:
        self.misses += 1
        message = f"{_named(request, asked)} was not recorded. {why}"
        self._report(message)
        return ModelError(message, code=NOT_RECORDED, status=404)  # which no SDK tries again

    def _spelling(
        self, recorded: _Call, asked: _Call, body: JsonObject, mask: Mask | None
    ) -> list[Change]:
        """Return how two requests differ in what their fingerprints do not cover."""
        if isinstance(recorded, ChatStep):
            return request_changes(self._sent[recorded], asked, mask)
        sent = next((http.input.parameters for http in recorded.children_of(HttpStep)), None)
        if sent is None:
            return []
        before, after = (
            {key: canonical(v, mask) for key, v in side.items() if key not in UNCOMPARED_KEYS}
            for side in (sent, find_credentials(body)[0])
        )
        keys = (key for key in before | after if before.get(key) != after.get(key))
        return [Change(key, before.get(key), after.get(key)) for key in keys]

    def _difference(self, asked: _Call, body: JsonObject) -> str:
        candidates = [step for step in self._steps if type(step) is type(asked)]
        if not candidates:
            return f"The trace holds no {asked.kind} call."
        mask, given = self._mask, self._ignore
        needed = fewest_patterns(given, lambda ignore: any(self._matches(asked, body, ignore)))
        candidates = list(self._matches(asked, body, given + needed)) or candidates
        alike = self._alike[given, _length(asked)].get(fingerprint(asked, mask=mask), ())
        subject, length = _subject(asked, mask), _length(asked)
        nearest = min(
            candidates,
            key=lambda s: (
                s not in alike,
                _subject(s, mask) != subject,
                _length(s) != length,
                s in self._used,
            ),
        )
        changes = input_changes(self._sent[nearest], asked, mask)
        changes = changes or self._spelling(nearest, asked, body, mask)
        changes = changes or input_changes(self._sent[nearest], asked)
        self.differences.append(Difference(nearest, changes, needed))
        shown = "; ".join(map(str, changes[:_SHOWN_CHANGES]))
        more = f"; and {len(changes) - _SHOWN_CHANGES} more" if changes[_SHOWN_CHANGES:] else ""
        flags = " ".join(f"--ignore {quoted(pattern)}" for pattern in needed)
        hint = f" Only a time or an id differs. To leave it out, add: {flags}" if needed else ""
        return f"The nearest is {one_line(nearest.address)}, where {shown}{more}.{hint}"


def _withheld(trace: Trace, calls: list[_Call], start: Step | None) -> set[Step]:
    """Return the calls to ask again: those from `start` on, or else the ones that failed a turn."""
    if start is None:
        return {call for call in calls if call.error and call.root.error}
    order = {step: (step.start.time, at) for at, step in enumerate(trace.tree.steps.values())}
    return {call for call in calls if order[call] >= order[start]}


def _named(request: Request, asked: _Call | None) -> str:
    subject = one_line(_subject(asked), 60) if asked else ""
    about = f' for "{subject}"' if subject else ""
    return f"The request {request.method} {one_line(request.path)}{about}"


def _files(step: _Call) -> list[bytes | None]:
    messages = step.request.messages if isinstance(step, ChatStep) else ()
    holders = (each for each in messages if isinstance(each, UserMessage | ToolMessage))
    return [file.data for message in holders for file in message.attachments]


def _can_answer(step: _Call) -> bool:
    if step.error:
        return step.error.code != NOT_RECORDED
    if isinstance(step, ChatStep):
        return step.status == "ok" and step.response is not None
    return bool(step.output.vectors and all(map(packed_vector, step.output.vectors)))


def _as_sent(step: _Call) -> ChatInput | EmbeddingInput:
    """A call of our own client is read from its body, as the program's request is."""
    if not isinstance(step, ChatStep) or step.input.reconstructed:
        return step.input
    http = next(reversed(step.children_of(HttpStep)), None)
    if http and http.input.parameters is not None and (api := http.input.api or "") in PROTOCOLS:
        protocol = PROTOCOLS[api]
        with suppress(UsageError, DataError):
            request = RequestReader().read(protocol, wire_body(http))
            if not (request.verbatim and request.verbatim.held):
                return ChatInput(step.input.model, 1, request, protocol.name)
    return step.input


def _unnamed(input: ChatInput | EmbeddingInput) -> _Call:
    """A request does not tell which component made it."""
    return cast(_Call, Step.of(Started("", 0, None, "", input)))


def _subject(step: _Call, mask: Mask | None = None) -> str:
    if isinstance(step, EmbeddingStep):
        text = "".join(step.input.texts[:1])
    else:
        asked = last_question(step.request.messages)
        text = "" if asked < 0 else step.request.messages[asked].text
    return mask(text) if mask else text


def _length(step: _Call) -> int:
    return len(step.request.messages if isinstance(step, ChatStep) else step.input.texts)
