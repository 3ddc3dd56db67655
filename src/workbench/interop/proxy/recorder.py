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
from workbench.core.json_fields import as_count, as_object, as_objects, as_text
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
from workbench.core.secrets import StreamRedactor, redact, redact_error
from workbench.interop.importing.replies import ChatReply, embedding_output
from workbench.interop.importing.requests import (
    RequestReader,
    embedding_input,
    is_function,
    model_of,
)
from workbench.interop.importing.steps import ImportedStep
from workbench.interop.importing.turns import TurnJoiner
from workbench.interop.proxy.answers import completion_of
from workbench.models.prices import PriceList
from workbench.models.wire.failures import AttemptError, refusal
from workbench.models.wire.stream import DONE, EventReader

PATHS = {"chat": "/chat/completions", "responses": "/responses", "embeddings": "/embeddings"}
_ERROR_BYTES = 16_000
_IN_THE_REQUEST = ("messages", "input", "instructions", "tools", "functions")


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
        self, api: str, body: JsonObject, url: str, *, is_public: bool = False
    ) -> RecordedCall:
        """Open the steps of a request to the server at `url`, or raise DataError."""
        body = hide_credentials(body)
        prices = PriceList(model_of(body), None, url if is_public else None)
        seed = [self.id, self.calls]
        call = (
            _EmbeddingCall(self, seed, body, url, prices)
            if api == "embeddings"
            else _ChatCall(self, seed, body, url, prices, api)
        )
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

    def fail(self, error: ModelError) -> None:
        if not self._is_over:
            failure = describe_failure(error)
            body = redact_error(hide_credentials(self._refusal.decode(errors="replace")))
            self._end_http(failure, body=body or None)
            self._failed(failure, isinstance(error, AttemptError) and error.transient)

    async def abandon(self) -> None:
        """The program hung up, perhaps because it had all that it wanted."""
        if self._is_whole or self._is_refused:
            await self.end()
        elif not self._is_over:
            self._end_http(cancelled=True)
            self._abandoned()

    @property
    def _is_refused(self) -> bool:
        return (self._status or 0) >= 300

    @property
    def _is_whole(self) -> bool:
        return False

    def _end_http(
        self,
        error: Failure | None = None,
        *,
        cancelled: bool = False,
        body: str | None = None,
        reply: JsonObject | None = None,
    ) -> None:
        self._is_over = True
        output = HttpOutput(self._status, body, reply or None)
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
        body: JsonObject,
        url: str,
        prices: PriceList,
        api: str,
    ) -> None:
        model = model_of(body)
        origin = f"{model} at {url}"
        self._request: ChatRequest = recorder.requests.read(body, origin)
        self._recorder, self._body, self._prices, self._api = recorder, body, prices, api
        self._open = recorder.turns.begin(seed, time.time(), model, self._request)
        self._reply = ChatReply(api, self._request, origin, self)
        self._whole: JsonObject = {}
        self._redactors: dict[Channel, StreamRedactor] = defaultdict(StreamRedactor)
        self._contents: dict[int, list[str]] = defaultdict(list)
        parameters = {key: value for key, value in body.items() if key not in _IN_THE_REQUEST}
        if built_in := [tool for tool in as_objects(body.get("tools")) if not is_function(tool)]:
            parameters["tools"] = built_in
        http = HttpInput("POST", url + PATHS[api], api, origin, parameters=parameters)
        super().__init__(self._open.step, ChatInput(model, request=self._request), http)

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

    def _read(self, events: list[JsonObject]) -> bool:
        for event in events:
            whole = as_object(event.get("response")) or event
            choices = as_objects(event.get("choices"))
            if "output" in whole or any("delta" not in choice for choice in choices):
                self._whole = whole
            for choice in choices:
                content = as_text(as_object(choice.get("delta")).get("content"))
                self._contents[as_count(choice.get("index")) or 0].append(content)
        self._reply.read(events)
        if self._api == "responses":
            return self._is_whole
        return any(event is DONE for event in events)

    async def _succeed(self) -> None:
        response = self._reply.result(self._reader.head)
        quote = await self._prices.quote(response.usage, response.model, reported=response.cost)
        response = replace(response, cost=quote.cost, context_window=quote.context_window)
        # A replay must say what the program read, which the neutral answer may have tidied.
        kept = {k: v for k, v in self._whole.items() if k not in ("tools", "instructions")}
        contents = ["".join(self._contents[index]) for index in sorted(self._contents)]
        if not kept and contents not in ([], [response.message.text]):
            kept = completion_of(response, contents)
        spelt = "".join(item.token for item in response.logprobs)
        if redact(spelt) != spelt:  # token by token, a key would not be recognised
            response, kept = replace(response, logprobs=()), {}
        self._flush()
        self._end_http(reply=hide_credentials(kept))
        recorder = self._recorder
        recorder.requests.remember(self._body, self._request, self._reply.id, response.message)
        recorder.turns.answered(self._open, time.time(), response, reused=recorder.replaying)

    def _failed(self, error: Failure, may_repeat: bool) -> None:
        self._flush()
        self._recorder.turns.failed(self._open, time.time(), error, may_repeat=may_repeat)

    def _abandoned(self) -> None:
        self._flush()
        self._recorder.turns.abandoned(self._open, time.time())


class _EmbeddingCall(RecordedCall):
    def __init__(
        self, recorder: Recorder, seed: object, body: JsonObject, url: str, prices: PriceList
    ) -> None:
        input = embedding_input(body)
        self._invocation, self._step = recorder.turns.begin_embedding(seed, time.time(), input)
        self._prices, self._is_reused = prices, recorder.replaying
        self._reply: JsonObject = {}
        http = HttpInput(
            "POST",
            url + PATHS["embeddings"],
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
        self._end_http()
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
