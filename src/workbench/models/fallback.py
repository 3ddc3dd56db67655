"""Asking other models when the first one stays down or overloaded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.errors import ModelError
from workbench.core.notes import FallbackNote
from workbench.models.protocols import NO_SINK, ChatModel, ChatSink

# Any other failure lies in the request or the setup, and another model's answer would hide it.
_OUTAGES = ("unreachable", "timeout", "cut_short", "server_error", "rate_limited", "out_of_credit")


class FallsBack(ABC):
    """A model with a list of others. Each puts its own default settings under the request's."""

    name: str
    fallback: tuple[ChatModel, ...] = ()

    @abstractmethod
    async def chat_alone(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        """Answer as this model, or fail."""

    async def chat(self, request: ChatRequest, sink: ChatSink = NO_SINK) -> ChatResponse:
        # Another program's request was cleared, with its credentials, for one server only.
        if not self.fallback or request.verbatim:
            return await self.chat_alone(request, sink)
        watched, failures = _Watched(sink), list[str]()
        name, ask, waiting = self.name, self.chat_alone, list(self.fallback)
        while True:
            try:
                response = await ask(request, watched)
            except ModelError as error:
                is_last = not waiting or watched.has_shown or error.code not in _OUTAGES
                if is_last and not failures:
                    raise
                failures.append(f"The fallback {name} failed: {error}" if failures else str(error))
                if is_last:
                    message = " ".join(failures)
                    raise ModelError(message, code=error.code, status=error.status) from None
                model = waiting.pop(0)
                gate.note(FallbackNote(failed=name, model=model.name, reason=error.code))
                name, ask = model.name, model.chat
            else:
                return replace(response, model=response.model or name)


class _Watched:
    """Once a piece has been shown, a second answer would follow half of the first."""

    def __init__(self, sink: ChatSink) -> None:
        self.has_shown = False
        self._sink = sink

    def text(self, piece: str) -> None:
        self.has_shown = True
        self._sink.text(piece)

    def reasoning(self, piece: str) -> None:
        self.has_shown = True
        self._sink.reasoning(piece)
