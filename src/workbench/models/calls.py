"""Calls to models, each through the gate. Nothing else calls a model's own methods."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, Usage, with_defaults
from workbench.core.events import Event, Listener, Streamed
from workbench.core.messages import AiMessage
from workbench.core.notes import StubbedNote
from workbench.core.payloads import (
    ChatInput,
    ChatOutput,
    EmbeddingInput,
    EmbeddingOutput,
    ModerationInput,
    ModerationOutput,
    ScoringInput,
    ScoringOutput,
)
from workbench.core.vectors import read_vector, vector_bytes
from workbench.models.enforcement import check_tool_choice, enforce_tool_choice, require_whole
from workbench.models.fallback import FallsBack
from workbench.models.protocols import (
    ChatModel,
    EmbeddingModel,
    Moderation,
    ModerationModel,
    ScoringModel,
)
from workbench.protocols.recorded_requests import has_hosted_tools


async def call_chat(
    model: ChatModel,
    request: ChatRequest,
    *,
    purpose: str = "",
    attempt: int = 1,
    on_text: Callable[[str], None] | None = None,
) -> ChatResponse:
    """Ask `model`. A component names its `purpose`, such as "judge"; a service leaves it empty.

    A component gets a whole answer, or an OutputError.
    """
    asked, request = request, _as_sent(model, request)

    async def ask(step: gate.OpenStep) -> ChatOutput:
        # One model's default settings are not those of its fallback.
        response = await model.chat(asked if isinstance(model, FallsBack) else request, step)
        if not step.has_streamed("text"):  # a model need not stream
            step.text(response.message.text)
        enforce_tool_choice(model.name, request, response)
        return ChatOutput(response)

    api, extra_body = getattr(model, "api", None), getattr(model, "extra_body", None)
    if type(api) is not str or type(extra_body) is not dict:  # it is not a model on a server
        api = extra_body = None
    input = ChatInput(model.name, attempt, request, api, extra_body or None)
    listeners = (_own_text_to(on_text),) if on_text else ()
    output = await gate.perform(input, ask, purpose, listeners=listeners)
    assert output.response
    if purpose:
        require_whole(output.response, f"The answer of {model.name} ({purpose})")
    return output.response


def record_supplied(
    model: ChatModel,
    request: ChatRequest,
    supplied: ChatResponse | str,
    *,
    attempt: int = 1,
    on_text: Callable[[str], None] | None = None,
) -> ChatResponse:
    """Record a hook's answer as the call that it stands for, which cost nothing.

    No recording is asked, since the hook is today's code. But a later replay finds the call, if
    the hook then lets it pass, as a cache does that has been emptied.
    """
    if isinstance(supplied, str):
        supplied = ChatResponse(AiMessage(supplied), "stop")
    response = replace(supplied, usage=Usage(0, 0), cost=0.0)
    input = ChatInput(model.name, attempt, _as_sent(model, request))
    listeners = (_own_text_to(on_text),) if on_text else ()
    with gate.OpenStep(input, gated=True, listeners=listeners) as step:
        step.note(StubbedNote())
        step.text(response.message.text)
        step.output = ChatOutput(response)
    return response


def _as_sent(model: ChatModel, request: ChatRequest) -> ChatRequest:
    check_tool_choice(
        request.settings.tool_choice, has_tools=bool(request.tools) or has_hosted_tools(request)
    )
    if defaults := getattr(model, "settings", None):
        check_tool_choice(defaults.tool_choice, has_tools=True)  # it is for the calls with tools
        return with_defaults(request, defaults)
    return request


async def call_embedding(model: EmbeddingModel, texts: Sequence[str]) -> list[list[float]]:
    """Embed `texts`. The vectors are recorded as base64 of little-endian 32-bit floats."""

    async def embed(step: gate.OpenStep) -> EmbeddingOutput:
        made = await model.embed(texts)
        vectors = (base64.b64encode(vector_bytes(vector)).decode() for vector in made.vectors)
        return EmbeddingOutput(made.usage, made.cost, tuple(vectors))

    output = await gate.perform(EmbeddingInput(model.name, tuple(texts)), embed)
    return [read_vector(base64.b64decode(vector)) for vector in output.vectors or ()]


async def call_scoring(model: ScoringModel, query: str, texts: Sequence[str]) -> list[float]:
    async def score(step: gate.OpenStep) -> ScoringOutput:
        made = await model.score(query, texts)
        return ScoringOutput(made.usage, made.cost, tuple(map(float, made.scores)))

    input = ScoringInput(model.name, query, tuple(texts))
    return list((await gate.perform(input, score)).scores or ())


async def call_moderation(model: ModerationModel, texts: Sequence[str]) -> Moderation:
    async def moderate(step: gate.OpenStep) -> ModerationOutput:
        made = await model.moderate(texts)
        return ModerationOutput(flagged=made.flagged, categories=tuple(made.categories))

    output = await gate.perform(ModerationInput(model.name, tuple(texts)), moderate)
    return Moderation(bool(output.flagged), output.categories)


def _own_text_to(on_text: Callable[[str], None]) -> Listener:
    """Listen to events rather than to the model, so that a recording's answer streams too."""
    own_step = ""

    def listen(event: Event) -> None:
        nonlocal own_step
        own_step = own_step or event.step
        if type(event) is Streamed and event.channel == "text" and event.step == own_step:
            on_text(event.text)

    return listen
