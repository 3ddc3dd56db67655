"""A call that passes through the proxy, heard into steps."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Protocol

from workbench.core.credentials import hide_credentials
from workbench.core.errors import ModelError
from workbench.core.events import Failure
from workbench.core.failures import describe_failure
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import (
    ChatInput,
    EmbeddingInput,
    EmbeddingOutput,
    HttpInput,
    HttpOutput,
    TextsSlice,
)
from workbench.core.secrets import redact_error
from workbench.interop.importing.steps import ImportedStep
from workbench.interop.importing.turns import TurnJoiner
from workbench.models.prices import PriceList
from workbench.protocols.embeddings import embedding_input, embedding_output, without_vectors
from workbench.protocols.failures import AttemptError, refusal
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


def price_list(prices: Prices | None, model: str, server: Origin) -> PriceList:
    if server.is_recording:
        return PriceList(model, None, None)
    configured = prices(model, server.url) if prices else None
    return PriceList(model, configured, server.url if server.is_public else None)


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
            self._end_http(heard, failure, was_dropped=was_dropped)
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
        self,
        output: HttpOutput,
        error: Failure | None = None,
        *,
        cancelled: bool = False,
        was_dropped: bool = False,
    ) -> None:
        self._is_over = True
        if was_dropped and output.stream:
            output.stream["dropped"] = True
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


class EmbeddingCall(RecordedCall):
    def __init__(
        self,
        turns: TurnJoiner,
        prices: Prices | None,
        seed: object,
        body: JsonObject,
        path: str,
        server: Origin,
    ) -> None:
        input = embedding_input(body, path)
        self._turns, self._open = turns, turns.begin_embedding(seed, time.time(), input)
        self._prices = price_list(prices, input.model, server)
        self._is_reused = server.is_recording
        self._reply: JsonObject = {}
        http = HttpInput(
            "POST",
            joined(server.url, path),
            parameters={key: value for key, value in body.items() if key != "input"},
            texts=TextsSlice("input", 0, len(input.texts)) if "input" in body else None,
        )
        super().__init__(self._open.step, input, http)

    def _read(self, events: list[JsonObject]) -> bool:
        self._reply = events[-1] if events else self._reply
        return False

    async def _succeed(self) -> None:
        output = embedding_output(self._reply, self._reader.head)
        quote = await self._prices.quote(output.usage, reported=output.cost)
        rest = without_vectors(self._reply)
        self._end_http(HttpOutput(self._status, reply=hide_credentials(rest) or None))
        output = EmbeddingOutput(output.usage, quote.cost, output.vectors)
        self._turns.end_embedding(self._open, time.time(), output, reused=self._is_reused)

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        self._turns.end_embedding(self._open, time.time(), error)

    def _abandoned(self) -> None:
        self._turns.end_embedding(self._open, time.time(), None)
