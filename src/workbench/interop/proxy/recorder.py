"""The steps of the calls that pass through the proxy."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.credentials import hide_credentials
from workbench.core.errors import ModelError
from workbench.core.events import Channel, Failure, Listener
from workbench.core.finish_reasons import QUEUED
from workbench.core.gate import describe_failure
from workbench.core.jsondata import JsonObject, digest
from workbench.core.messages import AiMessage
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
from workbench.protocols.embeddings import embedding_input, embedding_output, without_vectors
from workbench.protocols.failures import AttemptError, refusal
from workbench.protocols.interface import WireProtocol
from workbench.protocols.reading import RequestReader
from workbench.protocols.stream import EventReader
from workbench.transport.address import joined

_ERROR_BYTES = 16_000

Prices = Callable[[str, str], Mapping[str, float] | None]
"""Gives the configured prices of a model on the server at an address."""


class Origin(Protocol):
    """Where a reply comes from. `url` names it in traces."""

    url: str
    is_public: bool
    is_recording: bool


class Recorder:
    """Tells `listener` of one run of a program, whose turns make up one conversation.

    If `by_user`, the calls of each `user` that requests name are a conversation of their own.
    """

    def __init__(
        self,
        listener: Listener,
        program: str,
        *,
        prices: Prices | None = None,
        by_user: bool = False,
    ) -> None:
        self.id = os.urandom(8).hex()
        self.calls = 0
        self._listener, self._program, self._by_user = listener, program, by_user
        self.turns = self._conversation(self.id)
        self._users: dict[str, TurnJoiner] = {}
        self.requests = RequestReader()
        self.in_background: dict[str, ChatCall] = {}
        self._prices = prices

    def begin(
        self,
        protocol: WireProtocol | None,
        path: str,
        body: JsonObject,
        headers: Mapping[str, str],
        server: Origin,
    ) -> RecordedCall:
        """Open the steps of a request, or raise DataError. With no `protocol`, it is to embed."""
        seed = [self.id, self.calls]
        call: RecordedCall
        if protocol:
            request = self.requests.read(protocol, body, path=path, url=server.url, headers=headers)
            call = self._chat_call()(self, seed, protocol, request, path, server)
        else:
            call = _EmbeddingCall(self, seed, hide_credentials(body), path, server)
        self.calls += 1
        return call

    def input_of(
        self, protocol: WireProtocol | None, path: str, body: JsonObject, headers: Mapping[str, str]
    ) -> ChatInput | EmbeddingInput:
        """Read a request as `begin` does, and open no step."""
        if protocol is None:
            return embedding_input(hide_credentials(body), path)
        request = self.requests.read(protocol, body, path=path, headers=headers)
        assert request.verbatim
        return chat_input(request.verbatim.model, request)

    def poll(self, answer_id: str, method: str, path: str, server: Origin) -> RecordedCall | None:
        """Open the step of a request that fetches or cancels an answer, if a call waits for it."""
        chat = self.in_background.get(answer_id)
        return chat and _Poll(chat, HttpInput(method, joined(server.url, path)))

    def price_list(self, model: str, server: Origin) -> PriceList:
        configured = self._prices(model, server.url) if self._prices else None
        if server.is_recording:
            return PriceList(model, None, None)
        return PriceList(model, configured, server.url if server.is_public else None)

    def close(self) -> None:
        for answer_id, chat in list(self.in_background.items()):
            chat.answered(ChatResponse(AiMessage(), QUEUED, id=answer_id))
        for turns in (self.turns, *self._users.values()):
            turns.close()

    def turns_of(self, user: str | None) -> TurnJoiner:
        if not (self._by_user and user):
            return self.turns
        if user not in self._users:
            self._users[user] = self._conversation(digest([self.id, user])[:16])
        return self._users[user]

    def _conversation(self, id: str) -> TurnJoiner:
        details = InvocationInput(conversation=id, recorded_by="record")
        return TurnJoiner(self._listener, self._program, details)

    def _chat_call(self) -> type[ChatCall]:
        return ChatCall


class RecordedCall(ABC):
    """Hears one reply. Whatever it hears, it raises nothing, and its steps end once."""

    def __init__(
        self, step: ImportedStep, input: ChatInput | EmbeddingInput, http: HttpInput
    ) -> None:
        self.input = input
        self._begin(step, http)

    def _begin(self, step: ImportedStep, http: HttpInput, name: str = "") -> None:
        self._http = step.child(time.time(), http, name)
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
            self._end_http(_marked(heard, was_dropped), failure)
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


class _ChatReplyCall(RecordedCall):
    """Hears a reply in a chat protocol."""

    protocol: WireProtocol
    _reply: ChatReply

    @property
    def _is_whole(self) -> bool:
        return self._reply.is_whole

    def _heard(self) -> HttpOutput:
        return self._reply.kept(self._status, self._reader.head, None)

    def _classify(self, error: AttemptError) -> None:
        self.protocol.classify(error)

    def _read(self, events: list[JsonObject]) -> bool:
        self._reply.read(events)
        return any(map(self.protocol.ends_stream, events))


class ChatCall(_ChatReplyCall):
    """If the answer is made in the background, its step stays open until a poll brings it."""

    def __init__(
        self,
        recorder: Recorder,
        seed: object,
        protocol: WireProtocol,
        request: ChatRequest,
        path: str,
        server: Origin,
    ) -> None:
        assert request.verbatim
        model, origin = request.verbatim.model, request.verbatim.origin
        self._recorder, self.protocol, self.request = recorder, protocol, request
        self._prices, self._is_reused = recorder.price_list(model, server), server.is_recording
        self._turns = recorder.turns_of(request.settings.user)
        self.open = self._turns.begin(seed, time.time(), model, request)
        self._reply = ChatReply(protocol, request, self)
        self._redactors: dict[Channel, StreamRedactor] = defaultdict(StreamRedactor)
        self._streamed: dict[Channel, int] = defaultdict(int)
        self._background: str | None = None
        self._has_begun = False
        http = HttpInput("POST", joined(server.url, path), protocol.name, origin)
        super().__init__(self.open.step, chat_input(model, request), http)

    def text(self, piece: str) -> None:
        self._stream("text", piece)

    def reasoning(self, piece: str) -> None:
        self._stream("reasoning", piece)

    @property
    def is_waiting(self) -> bool:
        return self._recorder.in_background.get(self._background or "") is self

    async def priced(self, response: ChatResponse) -> ChatResponse:
        quote = await self._prices.quote(response.usage, response.model, reported=response.cost)
        return replace(response, cost=quote.cost, context_window=quote.context_window)

    def answered(self, response: ChatResponse) -> None:
        if self.is_waiting:
            self.reasoning((response.message.reasoning or "")[self._streamed["reasoning"] :])
            self.text(response.message.text[self._streamed["text"] :])
        self._flush()
        self._recorder.requests.remember(self.protocol, self.request, response)
        self._turns.answered(self.open, time.time(), response, reused=self._is_reused)

    def failed(self, error: Failure, may_repeat: bool) -> None:
        self._flush()
        self._turns.failed(self.open, time.time(), error, may_repeat=may_repeat)

    def fail(self, error: ModelError, *, was_dropped: bool = False) -> None:
        if error.code != "cut_short" or not self._wait(was_dropped=was_dropped):
            super().fail(error, was_dropped=was_dropped)

    async def abandon(self) -> None:
        if self._is_whole or not self._wait():
            await super().abandon()

    def _wait(self, *, was_dropped: bool = False) -> bool:
        """End this request, and leave the call open, if the provider goes on by itself."""
        if self._is_over or not self._background:
            return False
        self._end_http(_marked(self._heard(), was_dropped))
        if earlier := self._recorder.in_background.get(self._background):  # a replay repeats ids
            earlier.answered(ChatResponse(AiMessage(), QUEUED, id=self._background))
        self._recorder.in_background[self._background] = self
        return True

    def _stream(self, channel: Channel, piece: str) -> None:
        self._streamed[channel] += len(piece)
        self.open.step.stream(time.time(), channel, self._redactors[channel].feed(piece))

    def _flush(self) -> None:
        if self.is_waiting:
            del self._recorder.in_background[self._background or ""]
        for channel, redactor in self._redactors.items():
            self.open.step.stream(time.time(), channel, redactor.flush())

    def _read(self, events: list[JsonObject]) -> bool:
        if events and not self._has_begun:
            self._has_begun, self._background = True, self.protocol.background_id(events[0])
        return super()._read(events)

    async def _succeed(self) -> None:
        response = self._reply.result(self._reader.head)
        if response.finish_reason != QUEUED or not self._wait():
            response = await self.priced(response)
            self._flush()
            self._end_http(self._reply.kept(self._status, self._reader.head, response))
            self.answered(response)

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        self.failed(error, may_repeat)

    def _abandoned(self) -> None:
        self._flush()
        self._turns.abandoned(self.open, time.time())


class _Poll(_ChatReplyCall):
    """A request for the answer that `chat` waits for. That it fails says nothing of the answer."""

    def __init__(self, chat: ChatCall, http: HttpInput) -> None:
        self._chat, self.protocol = chat, chat.protocol
        self._reply = ChatReply(chat.protocol, chat.request)
        super().__init__(chat.open.step, chat.input, http)

    async def abandon(self) -> None:
        if not (self._is_over or self._is_whole or self._is_refused):
            self._end_http(self._heard(), cancelled=True)
        await super().abandon()

    async def _succeed(self) -> None:
        response = self._reply.result(self._reader.head)
        if response.finish_reason == QUEUED:
            self._end_http(self._heard())
            return
        response = await self._chat.priced(self._reply.whole_result(self._reader.head))
        if self._chat.is_waiting:
            self._end_http(self._reply.kept(self._status, self._reader.head, response))
            self._chat.answered(response)
        else:
            self._end_http(self._heard())

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        is_verdict = self._status == 200 and error.code not in ("cut_short", "bad_reply")
        if is_verdict and self._chat.is_waiting:
            self._chat.failed(error, may_repeat)

    def _abandoned(self) -> None:
        return


def _marked(heard: HttpOutput, was_dropped: bool) -> HttpOutput:
    if was_dropped and heard.stream:
        heard.stream["dropped"] = True
    return heard


class _EmbeddingCall(RecordedCall):
    def __init__(
        self, recorder: Recorder, seed: object, body: JsonObject, path: str, server: Origin
    ) -> None:
        input = embedding_input(body, path)
        self._invocation, self._step = recorder.turns.begin_embedding(seed, time.time(), input)
        self._prices = recorder.price_list(input.model, server)
        self._is_reused = server.is_recording
        self._reply: JsonObject = {}
        http = HttpInput(
            "POST",
            joined(server.url, path),
            parameters={key: value for key, value in body.items() if key != "input"},
            texts=TextsSlice("input", 0, len(input.texts)) if "input" in body else None,
        )
        super().__init__(self._step, input, http)

    def _read(self, events: list[JsonObject]) -> bool:
        self._reply = events[-1] if events else self._reply
        return False

    async def _succeed(self) -> None:
        output = embedding_output(self._reply, self._reader.head)
        quote = await self._prices.quote(output.usage, reported=output.cost)
        rest = without_vectors(self._reply)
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
