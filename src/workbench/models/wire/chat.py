"""A chat model on a server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings, TokenLogprobs
from workbench.core.credentials import find_credentials
from workbench.core.errors import ConfigError
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.notes import AdaptedNote
from workbench.core.payloads import ChatInput, HttpInput, InferenceInput
from workbench.core.secrets import redact
from workbench.models import enforcement
from workbench.models.prices import PriceList
from workbench.models.protocols import NO_SINK, ChatSink
from workbench.models.wire.attempts import attempt, persist
from workbench.models.wire.endpoint import Endpoint
from workbench.models.wire.quirk_memory import QuirkMemory
from workbench.protocols import quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.body import encode_body, parameters_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError
from workbench.protocols.reading import origin_of
from workbench.protocols.registry import protocol_named
from workbench.protocols.resending import with_credentials

_NOT_EXTRA = ("messages", "input", "model", "stream", "n")


class ServerChatModel:
    """Speaks one of the protocols, and adapts to what the server refuses."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        prices: PriceList,
        *,
        api: str,
        settings: ChatSettings,
        stream: bool,
        extra_body: Mapping[str, Json],
        context_window: int | None,
        known_quirks: quirks.Quirks,
        quirks_file: Path | None,
    ) -> None:
        self.protocol = protocol = protocol_named(api)
        if taken := next((k for k in (*_NOT_EXTRA, protocol.history_key) if k in extra_body), None):
            raise ConfigError(f"extra_body cannot set {taken!r}. Take it out.")
        self.name = name
        self.endpoint = endpoint.speaking(protocol)
        self.prices = prices
        self.api = api
        self.settings = settings
        self.context_window = context_window
        self.origin = origin_of(protocol, name, endpoint.address.url)
        self._stream = stream
        # A server that is known to need no `strict` enforces a schema without it.
        self._harmless = known_quirks & {quirks.NO_STRICT}
        self._extra_body: JsonObject = to_json(dict(extra_body))
        self.extra_body: JsonObject = find_credentials(self._extra_body)[0]
        """As a trace may hold it."""
        self._memory = QuirkMemory(f"{self.origin} ({api})", known_quirks, quirks_file)

    def __repr__(self) -> str:
        return f"<chat model {self.origin}>"

    async def chat(self, request: ChatRequest, sink: ChatSink = NO_SINK) -> ChatResponse:
        request = replace(request, settings=self.settings | request.settings)
        exchange = _Exchange(self, request, sink, self._memory.recall())
        for parameter, change in quirks.losses(
            request, exchange.quirks - self._harmless, exchange.parameters
        ):
            gate.note(AdaptedNote(parameter=parameter, change=change))
        dialect = Dialect(self.api, self.origin, exchange.quirks)
        for parameter, change in self.protocol.losses(request, dialect):
            gate.note(AdaptedNote(parameter=parameter, change=change))
        response = await persist(
            self.endpoint, exchange.send, adapt=exchange.adapt, may_repeat=exchange.may_repeat
        )
        if learnt := exchange.learnt:  # only now is it known that the changes were the right ones
            await self._memory.switch(on=learnt & exchange.quirks, off=learnt - exchange.quirks)
        quote = await self.prices.quote(response.usage, response.model, reported=response.cost)
        priced = replace(
            response,
            model=response.model or self.name,
            cost=quote.cost,
            logprobs=() if _spells_a_secret(response) else response.logprobs,
            context_window=self.context_window or quote.context_window,
        )
        enforcement.enforce_tool_choice(self.name, request, priced)
        step = gate.current_step()
        # A decision can do without these two.
        if step is None or not isinstance(step.input, InferenceInput):
            enforcement.enforce_max_tokens(self.name, request, priced)
            enforcement.enforce_logprobs(self.name, request, priced)
        return priced

    def parameters(self, request: ChatRequest, dialect: Dialect) -> JsonObject:
        """Return the body without its messages and tools. None in `extra_body` takes a key out."""
        made = parameters_of(request, dialect, self.streams(request, dialect))
        return _merged(made, self._extra_body)

    def streams(self, request: ChatRequest, dialect: Dialect) -> bool:
        is_wanted = request.verbatim.stream if request.verbatim else True
        return is_wanted and self._stream and quirks.NO_STREAM not in dialect.quirks


class _Exchange:
    """The attempts at one request."""

    def __init__(
        self, model: ServerChatModel, request: ChatRequest, sink: ChatSink, known: quirks.Quirks
    ) -> None:
        self.quirks = known
        self.learnt: quirks.Quirks = frozenset()
        self._model = model
        self._request = request
        self._sink = sink
        self._answer: AnswerBuffer | None = None
        self._parameters: JsonObject = {}
        self._tried = {known}

    async def send(self) -> ChatResponse:
        model, request = self._model, self._to_send(self.quirks)
        filled = with_credentials(request)
        dialect = Dialect(model.api, model.origin, self.quirks)
        self._parameters = model.parameters(filled, dialect)
        self._answer = AnswerBuffer(self._sink, request.settings.stop_sequences or ())
        outer = gate.current_step()
        asked = outer.input if outer else None
        is_outer = isinstance(asked, ChatInput | InferenceInput) and asked.request == request
        recorded = HttpInput(
            api=model.api,
            origin=model.origin,
            quirks=tuple(sorted(self.quirks)),
            parameters=self._parameters,
            request=None if is_outer else request,  # a model that wraps this one has its own way
        )
        body = encode_body(filled, dialect, self._parameters)
        reply = model.protocol.reader(request, self._answer, model.origin)
        url, stream = model.endpoint.address.url, model.streams(request, dialect)
        path = model.protocol.path(url, model.name, stream)
        response = await attempt(model.endpoint, path, body, reply, recorded)
        if not self._answer.was_cut:
            return response
        if "stop" in self._parameters:
            gate.note(AdaptedNote(parameter="stop", change="ignored, so the answer is cut here"))
        return _stopped(response)

    def parameters(self, known: quirks.Quirks) -> JsonObject:
        model = self._model
        return model.parameters(self._request, Dialect(model.api, model.origin, known))

    def may_repeat(self) -> bool:
        return self._answer is None or not self._answer.was_shown

    def adapt(self, error: AttemptError) -> bool:
        refused = self._body(self.quirks)
        protocol = self._model.protocol
        for change in protocol.adaptations(error, self._request, self._parameters, self.quirks):
            changed = self.quirks ^ {change.quirk}
            if changed not in self._tried and self._body(changed) != refused:
                self._tried.add(changed)
                self.quirks = changed
                if change.lasting:
                    self.learnt |= {change.quirk}
                gate.note(AdaptedNote(parameter=change.parameter, change=change.change))
                return True
        return False

    def _body(self, known: quirks.Quirks) -> tuple[bytes, bool]:
        model, request = self._model, self._to_send(known)
        dialect = Dialect(model.api, model.origin, known)
        body = encode_body(request, dialect, model.parameters(request, dialect))
        return body, model.streams(request, dialect)  # which some protocols say in the path

    def _to_send(self, known: quirks.Quirks) -> ChatRequest:
        """A server that cannot be told to call no tool is offered none."""
        request = self._request
        if request.settings.tool_choice == "none" and quirks.without("tool_choice") in known:
            return replace(request, tools=())
        return request


def _stopped(response: ChatResponse) -> ChatResponse:
    """Take out the rest of what a server that had stopped at the sequence would not have sent."""
    logprobs: list[TokenLogprobs] = []
    written = "".join(item.token for item in response.logprobs)
    left = max(written.find(response.message.text), 0) + len(response.message.text)
    for item in response.logprobs:
        if left > 0:
            logprobs.append(item)
        left -= len(item.token)
    message = replace(response.message, tool_calls=())
    return replace(response, message=message, finish_reason="stop", logprobs=tuple(logprobs))


def _spells_a_secret(response: ChatResponse) -> bool:
    """Redaction would miss a key that the log-probabilities hold token by token."""
    spelt = "".join(item.token for item in response.logprobs)
    return redact(spelt) != spelt


def _merged(body: JsonObject, extra: JsonObject) -> JsonObject:
    merged = dict(body)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged
