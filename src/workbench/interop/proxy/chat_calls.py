"""A chat call that passes through the proxy, and the polls for its answer."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import ModelError
from workbench.core.events import Channel, Failure
from workbench.core.finish_reasons import QUEUED
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage
from workbench.core.payloads import (
    HttpInput,
    HttpOutput,
)
from workbench.core.secrets import StreamRedactor
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import chat_input
from workbench.interop.importing.turns import TurnJoiner
from workbench.interop.proxy.calls import Origin, Prices, RecordedCall, price_list
from workbench.protocols.failures import AttemptError
from workbench.protocols.interface import WireProtocol
from workbench.protocols.request_reader import RequestReader
from workbench.transport.address import joined


@dataclass
class RunState:
    """What the chat calls of one run of a program share."""

    prices: Prices | None
    requests: RequestReader = field(default_factory=RequestReader)
    in_background: dict[str, ChatCall] = field(default_factory=dict)
    """The calls that wait for a poll, by the ids of their answers."""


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
        run: RunState,
        turns: TurnJoiner,
        seed: object,
        protocol: WireProtocol,
        request: ChatRequest,
        path: str,
        server: Origin,
    ) -> None:
        assert request.verbatim
        model, origin = request.verbatim.model, request.verbatim.origin
        self._run, self._turns = run, turns
        self.protocol, self.request = protocol, request
        self._prices, self._is_reused = price_list(run.prices, model, server), server.is_recording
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
        return self._run.in_background.get(self._background or "") is self

    async def priced(self, response: ChatResponse) -> ChatResponse:
        quote = await self._prices.quote(response.usage, response.model, reported=response.cost)
        if (quote.cost, quote.context_window) == (response.cost, response.context_window):
            return response
        return replace(response, cost=quote.cost, context_window=quote.context_window)

    def answered(self, response: ChatResponse) -> None:
        if self.is_waiting:
            self.reasoning((response.message.reasoning or "")[self._streamed["reasoning"] :])
            self.text(response.message.text[self._streamed["text"] :])
        self._flush()
        self._run.requests.remember(self.protocol, self.request, response)
        self._turns.answered(self.open, time.time(), response, reused=self._is_reused)

    def leave_queued(self) -> None:
        """End a call whose background answer was never fetched."""
        self.answered(ChatResponse(AiMessage(), QUEUED, id=self._background))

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
        self._end_http(self._heard(), was_dropped=was_dropped)
        if earlier := self._run.in_background.get(self._background):  # a replay repeats ids
            earlier.leave_queued()
        self._run.in_background[self._background] = self
        return True

    def _stream(self, channel: Channel, piece: str) -> None:
        self._streamed[channel] += len(piece)
        self.open.step.stream(time.time(), channel, self._redactors[channel].feed(piece))

    def _flush(self) -> None:
        if self.is_waiting:
            del self._run.in_background[self._background or ""]
        for channel, redactor in self._redactors.items():
            self.open.step.stream(time.time(), channel, redactor.flush())
        self._redactors.clear()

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


class Poll(_ChatReplyCall):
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
