"""A chat model on a server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings, with_defaults
from workbench.core.credentials import find_credentials
from workbench.core.errors import ConfigError
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.payloads import InferenceInput
from workbench.core.secrets import redact
from workbench.models import enforcement
from workbench.models.fallback import FallsBack
from workbench.models.prices import PriceList
from workbench.models.protocols import ChatModel, ChatSink
from workbench.models.wire.endpoint import Endpoint
from workbench.models.wire.exchange import Exchange, ServedModel
from workbench.models.wire.quirk_memory import QuirkMemory
from workbench.protocols import quirks
from workbench.protocols.registry import protocol_named
from workbench.protocols.request_reader import origin_of

_NOT_EXTRA = ("messages", "input", "model", "stream", "n")


class ServerChatModel(FallsBack):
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
        may_change_api: bool = False,
        fallback: tuple[ChatModel, ...] = (),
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
        self.fallback = fallback
        given: JsonObject = to_json(dict(extra_body))
        self.extra_body: JsonObject = find_credentials(given)[0]
        """As a trace may hold it."""
        self._server = ServedModel(
            name=name,
            endpoint=self.endpoint,
            origin=self.origin,
            stream=stream,
            extra_body=given,
            context_window=context_window,
            may_change_api=may_change_api,
            memory=QuirkMemory(f"{self.origin} ({api})", known_quirks, quirks_file),
            harmless=known_quirks & {quirks.NO_STRICT},
        )

    def __repr__(self) -> str:
        return f"<chat model {self.origin}>"

    async def chat_alone(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        request = with_defaults(request, self.settings)
        response = await Exchange(self._server, request, sink).run(has_fallback=bool(self.fallback))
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


def _spells_a_secret(response: ChatResponse) -> bool:
    """Redaction would miss a key that the log-probabilities hold token by token."""
    spelt = "".join(item.token for item in response.logprobs)
    return redact(spelt) != spelt
