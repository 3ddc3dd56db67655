"""The steps of the calls that pass through the proxy."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from workbench.core.chat import ChatRequest
from workbench.core.credentials import hide_credentials
from workbench.core.errors import ModelError
from workbench.core.events import Channel, Failure, Listener
from workbench.core.gate import describe_failure
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import (
    ChatInput,
    EmbeddingInput,
    EmbeddingOutput,
    HttpInput,
    HttpOutput,
    InvocationInput,
    TextsSlice,
)
from workbench.core.secrets import StreamRedactor, redact_error
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import ImportedStep, chat_input
from workbench.interop.importing.turns import TurnJoiner
from workbench.models.prices import PriceList
from workbench.protocols.embeddings import embedding_input, embedding_output
from workbench.protocols.failures import AttemptError, refusal
from workbench.protocols.interface import WireProtocol
from workbench.protocols.reading import RequestReader
from workbench.protocols.stream import EventReader
from workbench.transport.address import joined

_ERROR_BYTES = 16_000


class Recorder:
    """Tells `listener` of one run of a program, whose turns make up one conversation."""

    def __init__(self, listener: Listener, program: str, *, replaying: bool = False) -> None:
        self.id = os.urandom(8).hex()
        self.calls = 0
        self.replaying = replaying
        self.turns = TurnJoiner(
            listener, program, InvocationInput(conversation=self.id, recorded_by="record")
        )
        self.requests = RequestReader()

    def begin(
        self,
        protocol: WireProtocol | None,
        path: str,
        body: JsonObject,
        url: str,
        *,
        is_public: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> RecordedCall:
        """Open the steps of a request to the server at `url`, or raise DataError.

        With no `protocol`, it asks for embeddings.
        """
        seed, priced_at = [self.id, self.calls], url if is_public else None
        call: RecordedCall
        if protocol:
            request = self.requests.read(protocol, body, path=path, url=url, headers=headers)
            call = _ChatCall(self, seed, protocol, request, joined(url, path), priced_at)
        else:
            call = _EmbeddingCall(self, seed, hide_credentials(body), joined(url, path), priced_at)
        self.calls += 1
        return call

    def close(self) -> None:
        self.turns.close()


class RecordedCall(ABC):
    """Hears one reply. Whatever it hears, it raises nothing, and its steps end once."""

    def __init__(
        self, step: ImportedStep, input: ChatInput | EmbeddingInput, http: HttpInput
    ) -> None:
        self.input = input
        self._http = step.child(time.time(), http)
        self._reader = EventReader()
        self._status: int | None = None
        self._headers: Mapping[str, str] = {}
        self._refusal = b""
        self._is_over = False

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        self._status, self._headers = status, headers

    async def feed(self, piece: bytes) -> None:
        if self._is_refused:
            self._refusal += piece[: _ERROR_BYTES - len(self._refusal)]
        elif not self._is_over:
            try:
                # The program may send its next request as soon as it has seen the last event.
                if self._read(self._reader.feed(piece)):
                    await self.end()
            except ModelError as error:
                self.fail(error)

    async def end(self) -> None:
        if self._is_over:
            return
        try:
            if self._is_refused:
                raise refusal(self._status or 0, self._headers, self._refusal)
            self._read(self._reader.close())
            await self._succeed()
        except ModelError as error:
            self.fail(error)

    def fail(self, error: ModelError, *, was_dropped: bool = False) -> None:
        """`was_dropped` says that the server's connection broke, and so the program's did."""
        if not self._is_over:
            if isinstance(error, AttemptError):
                self._classify(error)
            failure = describe_failure(error)
            body = redact_error(hide_credentials(self._refusal.decode(errors="replace")))
            heard = HttpOutput(self._status, body) if body else self._heard()
            if was_dropped and heard.stream:
                heard.stream["dropped"] = True
            self._end_http(heard, failure)
            self._failed(failure, isinstance(error, AttemptError) and error.transient)

    async def abandon(self) -> None:
        """The program hung up, perhaps because it had all that it wanted."""
        if self._is_whole or self._is_refused:
            await self.end()
        elif not self._is_over:
            self._end_http(HttpOutput(self._status), cancelled=True)
            self._abandoned()

    @property
    def _is_refused(self) -> bool:
        return (self._status or 0) >= 300

    @property
    def _is_whole(self) -> bool:
        return False

    def _heard(self) -> HttpOutput:
        return HttpOutput(self._status)

    def _classify(self, error: AttemptError) -> None:
        return

    def _end_http(
        self, output: HttpOutput, error: Failure | None = None, *, cancelled: bool = False
    ) -> None:
        self._is_over = True
        self._http.end(time.time(), output, error, cancelled=cancelled)

    @abstractmethod
    def _read(self, events: list[JsonObject]) -> bool:
        """Take events, and say whether they were the last of a stream."""

    @abstractmethod
    async def _succeed(self) -> None: ...

    @abstractmethod
    def _failed(self, error: Failure, may_repeat: bool) -> None: ...

    @abstractmethod
    def _abandoned(self) -> None: ...


class _ChatCall(RecordedCall):
    def __init__(
        self,
        recorder: Recorder,
        seed: object,
        protocol: WireProtocol,
        request: ChatRequest,
        url: str,
        priced_at: str | None,
    ) -> None:
        assert request.verbatim
        model, origin = request.verbatim.model, request.verbatim.origin
        self._recorder, self._protocol, self._request = recorder, protocol, request
        self._prices = PriceList(model, None, priced_at)
        self._open = recorder.turns.begin(seed, time.time(), model, request)
        self._reply = ChatReply(protocol, request, self)
        self._redactors: dict[Channel, StreamRedactor] = defaultdict(StreamRedactor)
        http = HttpInput("POST", url, protocol.name, origin)
        super().__init__(self._open.step, chat_input(model, request), http)

    def text(self, piece: str) -> None:
        self._stream("text", piece)

    def reasoning(self, piece: str) -> None:
        self._stream("reasoning", piece)

    def _stream(self, channel: Channel, piece: str) -> None:
        self._open.step.stream(time.time(), channel, self._redactors[channel].feed(piece))

    def _flush(self) -> None:
        for channel, redactor in self._redactors.items():
            self._open.step.stream(time.time(), channel, redactor.flush())

    @property
    def _is_whole(self) -> bool:
        return self._reply.is_whole

    def _heard(self) -> HttpOutput:
        return self._reply.kept(self._status, self._reader.head, None)

    def _classify(self, error: AttemptError) -> None:
        self._protocol.classify(error)

    def _read(self, events: list[JsonObject]) -> bool:
        self._reply.read(events)
        return any(map(self._protocol.ends_stream, events))

    async def _succeed(self) -> None:
        response = self._reply.result(self._reader.head)
        quote = await self._prices.quote(response.usage, response.model, reported=response.cost)
        response = replace(response, cost=quote.cost, context_window=quote.context_window)
        self._flush()
        self._end_http(self._reply.kept(self._status, self._reader.head, response))
        recorder = self._recorder
        recorder.requests.remember(self._protocol, self._request, response)
        recorder.turns.answered(self._open, time.time(), response, reused=recorder.replaying)

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        self._flush()
        self._recorder.turns.failed(self._open, time.time(), error, may_repeat=may_repeat)

    def _abandoned(self) -> None:
        self._flush()
        self._recorder.turns.abandoned(self._open, time.time())


class _EmbeddingCall(RecordedCall):
    def __init__(
        self, recorder: Recorder, seed: object, body: JsonObject, url: str, priced_at: str | None
    ) -> None:
        input = embedding_input(body)
        self._invocation, self._step = recorder.turns.begin_embedding(seed, time.time(), input)
        self._prices = PriceList(input.model, None, priced_at)
        self._is_reused = recorder.replaying
        self._reply: JsonObject = {}
        http = HttpInput(
            "POST",
            url,
            parameters={key: value for key, value in body.items() if key != "input"},
            texts=TextsSlice("input", 0, len(input.texts)),
        )
        super().__init__(self._step, input, http)

    def _read(self, events: list[JsonObject]) -> bool:
        self._reply = events[-1] if events else self._reply
        return False

    async def _succeed(self) -> None:
        output = embedding_output(self._reply, self._reader.head)
        quote = await self._prices.quote(output.usage, reported=output.cost)
        rest = {key: value for key, value in self._reply.items() if key != "data"}
        self._end_http(HttpOutput(self._status, reply=hide_credentials(rest) or None))
        self._step.end(
            time.time(),
            EmbeddingOutput(output.usage, quote.cost, output.vectors),
            reused=self._is_reused,
        )
        self._invocation.end()

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        self._step.end(time.time(), error=error)
        self._invocation.end(error=error)

    def _abandoned(self) -> None:
        self._step.end(time.time(), cancelled=True)
        self._invocation.end(cancelled=True)
