"""A chat model that runs in this process."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from workbench.core import forks
from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings
from workbench.core.concurrency import in_thread
from workbench.core.errors import ArgumentError, ModelError
from workbench.core.messages import AiMessage, Message, ToolMessage, UserMessage
from workbench.models.decisions import DecisionModel, DecisionRequest, DecisionResponse
from workbench.models.decisions.logprobs import LogprobDecisions
from workbench.models.local import weights
from workbench.models.local.decisions import CalibratedDecisions
from workbench.models.local.runtime import Runtime, runtime_for
from workbench.models.local.tool_emulation import ToolEmulator
from workbench.models.prices import PriceList
from workbench.models.protocols import NO_SINK, ChatModel, ChatSink
from workbench.models.wire.chat import ServerChatModel
from workbench.protocols import quirks
from workbench.protocols.dialect import attached_name, attached_text
from workbench.protocols.failures import AttemptError

# A tiny model rambles when it samples, and may never stop by itself.
_DEMO_SETTINGS = ChatSettings(temperature=0, max_tokens=512)


def embedded_model(
    name: str, *, settings: ChatSettings = ChatSettings(), context_window: int | None = None
) -> EmbeddedModel:
    """Return `local`, `hf:OWNER/REPO` or a `.gguf` file as a model. Its first use loads it."""
    weights.check_name(name)
    return EmbeddedModel(name, settings, context_window)


class EmbeddedModel:
    """Runs a GGUF file with its own chat template. Tools are emulated where that has none."""

    def __init__(self, name: str, settings: ChatSettings, context_window: int | None) -> None:
        self.name = name
        self.settings = settings
        self.context_window = context_window
        self._loaded: tuple[Runtime, ChatModel] | None = None
        self._decider: DecisionModel | None = None
        forks.reset_in_child(self._unload)

    def __repr__(self) -> str:
        return f"<chat model {self.name} in this process>"

    def preload(self) -> None:
        """Load the model if it is on this machine. This blocks, and never downloads."""
        if weights.cached_gguf(self.name):
            self._load()

    async def chat(self, request: ChatRequest, sink: ChatSink = NO_SINK) -> ChatResponse:
        request = replace(request, settings=self.settings | request.settings)
        self._refuse_media(request)
        runtime, model = self._loaded or await in_thread(self._load)
        if self.name == weights.LOCAL:
            request = replace(request, settings=_DEMO_SETTINGS | request.settings)
        if runtime.takes_tools and not runtime.shows_calls:
            request = replace(request, messages=tuple(map(_with_calls_as_text, request.messages)))
        try:
            response = await model.chat(request, sink)
        except ModelError as error:
            raise self._explained(error, runtime) from None
        return replace(
            response,
            message=replace(response.message, origin=None),  # it would name this process's port
            model=self.name,
            context_window=runtime.window,
        )

    async def decide(self, request: DecisionRequest) -> DecisionResponse:
        runtime, _ = self._loaded or await in_thread(self._load)
        if self._decider is None:
            is_tiny = self.name == weights.LOCAL
            self._decider = (
                CalibratedDecisions(self.name, runtime) if is_tiny else LogprobDecisions(self)
            )
        try:
            return await self._decider.decide(request)
        except AttemptError as error:
            raise self._explained(error, runtime) from None

    def _load(self) -> tuple[Runtime, ChatModel]:
        if self._loaded is None:
            runtime = runtime_for(weights.gguf_path(self.name), self.context_window)
            server = ServerChatModel(
                self.name,
                runtime.endpoint,
                PriceList(self.name, None, None),
                api="chat",
                settings=ChatSettings(),
                stream=True,
                extra_body={},
                context_window=runtime.window,
                known_quirks=frozenset({quirks.NO_STRICT}),
                quirks_file=None,
            )
            self._loaded = runtime, server if runtime.takes_tools else ToolEmulator(runtime, server)
        return self._loaded

    def _unload(self) -> None:
        """A forked child loads its own, since the parent's server ends with the parent."""
        self._loaded = self._decider = None

    def _refuse_media(self, request: ChatRequest) -> None:
        for message in request.messages:
            if not isinstance(message, UserMessage | ToolMessage):
                continue
            for attachment in message.attachments:
                if attached_text(attachment) is None:
                    raise ArgumentError(
                        f"{self.name} reads only text, and {attached_name(attachment)} is "
                        f"{attachment.media_type}. Choose a model on a server that takes it."
                    )

    def _explained(self, error: ModelError, runtime: Runtime) -> ModelError:
        """Speak of the model, since its user knows of no server and no address."""
        if error.code != "context_length":
            message = str(error).removeprefix(f"{runtime.endpoint.address.url}: ")
            return ModelError(f"{self.name}: {message}", code=error.code, status=error.status)
        counted = re.search(r"\((\d+) tokens\)", str(error))
        size = f"has {int(counted[1]):,} tokens" if counted else "is too long"
        return ModelError(
            f"The request {size}, and {self.name} reads at most {runtime.window:,}. Shorten the "
            "message, clear the memory, lower max_memory_tokens or top_k, or choose a "
            "larger model.",
            code=error.code,
            status=error.status,
        )


def _with_calls_as_text(message: Message) -> Message:
    """SmolLM3's template leaves out earlier calls, so the model would see a result of nothing."""
    if not isinstance(message, AiMessage) or not message.tool_calls:
        return message
    written = (
        f'<tool_call>\n{{"name": {json.dumps(call.name)}, "arguments": {call.arguments or "{}"}}}'
        "\n</tool_call>"
        for call in message.tool_calls
    )
    return replace(message, text="\n".join(filter(None, (message.text, *written))))
