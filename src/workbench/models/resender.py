"""A model that sends another program's requests again, once the user has cleared them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, ChatSink
from workbench.core.notes import AdaptedNote
from workbench.models.protocols import ChatModel, default_settings
from workbench.protocols import recorded_requests


class Resender:
    """Asks only when a request really goes out, and only once for each thing.

    `permit` gets an effect, worded to follow "would", and raises ReplayError to refuse it.
    `credential` gets a place in the body, and returns its value, or None if there is none to have.
    """

    def __init__(
        self,
        model: ChatModel,
        *,
        permit: Callable[[str], Awaitable[None]],
        credential: Callable[[str], Awaitable[str | None]],
    ) -> None:
        self.name = model.name
        self.settings = default_settings(model)
        self.api = getattr(model, "api", None)
        self.extra_body = getattr(model, "extra_body", None)
        self._model = model
        self._permit = permit
        self._credential = credential
        self._permitted: set[str] = set()
        self._given: dict[tuple[object, ...], str] = {}

    async def chat(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        if (sent := request.verbatim) is None:
            return await self._model.chat(request, sink)
        if sent.api != self.api:
            request, left_out = recorded_requests.translated(request, self.name)
            for name in left_out:
                gate.note(AdaptedNote(parameter=name, change="left out: the protocol is another"))
            return await self._model.chat(request, sink)
        effects = recorded_requests.side_effects(request)
        for effect in effects:
            if effect not in self._permitted:
                await self._permit(effect)
                self._permitted.add(effect)
        cleared = {}
        for place, hidden in recorded_requests.missing_credentials(request).items():
            key = (place, hidden, *effects)  # what was given for one server goes to no other
            if key not in self._given:
                self._given[key] = await self._credential(place) or ""
            cleared[place] = self._given[key]
        return await self._model.chat(
            replace(request, verbatim=replace(sent, cleared=cleared)), sink
        )
