"""The frame of a request: its settings, tools and system prompt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.errors import ArgumentError
from workbench.core.json_fields import as_count
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.messages import AiMessage, Message, SystemMessage, UserMessage
from workbench.protocols import quirks
from workbench.protocols.anthropic import blocks, refusals
from workbench.protocols.anthropic.history import is_as_sent, prepared
from workbench.protocols.anthropic.schemas import output_schema
from workbench.protocols.dialect import Dialect
from workbench.protocols.roles import schema_instruction

DEFAULT_MAX_TOKENS = 32_000
"""The protocol needs a limit. Every model from Claude 4 on takes this one."""

_LACKING = ("seed", "presence_penalty", "frequency_penalty", "top_logprobs")
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 24_000}


def parameters(request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
    settings, known = request.settings, dialect.quirks
    limit = _default_limit(known) if settings.max_tokens is None else settings.max_tokens
    thinking, effort = _thinking(settings.reasoning_effort, limit, known)
    schema = _schema(request, dialect)
    choice = "any" if settings.tool_choice == "required" else settings.tool_choice
    # One of only white space is refused. It is enforced on the answer all the same.
    stops = [stop for stop in settings.stop_sequences or () if stop.strip()]
    return without_blanks(
        model=dialect.model,
        max_tokens=limit,
        stream=stream or None,
        temperature=settings.temperature,
        top_p=settings.top_p,
        stop_sequences=None if quirks.without("stop") in known else stops,
        metadata=None if quirks.without("user") in known else without_blanks(user_id=settings.user),
        thinking=thinking,
        output_config=without_blanks(
            effort=effort, format=schema and {"type": "json_schema", "schema": schema}
        ),
        tool_choice={"type": choice} if choice and request.tools else None,
        cache_control=_cache_control(request, known),  # it moves along with the last message
        container=_container(request, dialect),
    )


def content(request: ChatRequest, dialect: Dialect) -> tuple[JsonObject, Sequence[Message]]:
    leading = list(takewhile(_is_system_prompt, request.messages))
    texts = [message.text for message in leading]
    wanted = request.response_format
    is_told = request.verbatim or dialect.quirks & {quirks.NO_JSON_SCHEMA, quirks.NO_JSON_MODE}
    if wanted and wanted.schema and not is_told and not _schema(request, dialect):
        texts.append(schema_instruction(wanted.schema))
    text = blocks.BETWEEN_PARTS.join(filter(str.strip, texts))
    tools = list(map(_tool, request.tools))
    system: str | list[JsonObject] = text or []
    # A mark of its own lets other conversations share the cache of the tools and the prompt.
    if mark := _cache_control(request, dialect.quirks):
        system = blocks.text_blocks(text)
        for last in (system or tools)[-1:]:
            last["cache_control"] = mark
    history = prepared(request.messages[len(leading) :], dialect, is_ours=not request.verbatim)
    return without_blanks(system=system, tools=tools), history


def losses(request: ChatRequest, dialect: Dialect) -> Iterator[tuple[str, str]]:
    settings, known = request.settings, dialect.quirks
    for name in _LACKING:
        if getattr(settings, name) is not None:
            yield name, "left out; Anthropic Messages has no such setting"
    is_asked = request.response_format and not request.verbatim
    if is_asked and not _schema(request, dialect) and quirks.NO_JSON_MODE not in known:
        yield "response_format", "left out; the prompt asks for JSON"
    if settings.reasoning_effort and refusals.NO_THINKING in known:
        yield "reasoning_effort", "left out"
    elif settings.reasoning_effort not in (None, "none") and refusals.THINKING_BUDGET in known:
        yield "reasoning_effort", refusals.AS_BUDGET
    if refusals.NO_LATE_SYSTEM in known:
        leading = list(takewhile(_is_system_prompt, request.messages))
        if any(type(message) is SystemMessage for message in request.messages[len(leading) :]):
            yield "system role", refusals.AS_USER


def _is_system_prompt(message: Message) -> bool:
    return type(message) is SystemMessage and not is_as_sent(message)


def _default_limit(known: quirks.Quirks) -> int:
    named = (quirk.partition(refusals.DEFAULT_LIMIT)[2] for quirk in known)
    return min(filter(None, map(as_count, named)), default=DEFAULT_MAX_TOKENS)


def _thinking(
    effort: str | None, limit: int, known: quirks.Quirks
) -> tuple[JsonObject | None, str | None]:
    if effort is None or known & {refusals.NO_THINKING, quirks.without("reasoning_effort")}:
        return None, None
    if effort == "none":
        return {"type": "disabled"}, None
    if refusals.THINKING_BUDGET not in known:
        return {"type": "adaptive", "display": "summarized"}, effort
    if effort not in (*_BUDGETS, "max"):
        levels = ", ".join([*_BUDGETS, "max"])
        raise ArgumentError(f"reasoning_effort cannot be {effort!r}. It may be none, {levels}.")
    budget = min(_BUDGETS.get(effort, limit), limit * 7 // 8)  # the answer needs the rest
    return {"type": "enabled", "budget_tokens": max(budget, _LEAST_BUDGET)}, None


def _schema(request: ChatRequest, dialect: Dialect) -> JsonObject | None:
    if dialect.quirks & {quirks.NO_JSON_SCHEMA, quirks.NO_JSON_MODE}:
        return None
    return output_schema(request.response_format.schema) if request.response_format else None


def _cache_control(request: ChatRequest, known: quirks.Quirks) -> JsonObject | None:
    """Another program has placed its own marks, or chose to have none."""
    if request.verbatim or quirks.NO_PROMPT_CACHE in known:
        return None
    return {"type": "ephemeral"} | ({"ttl": "1h"} if quirks.LONG_PROMPT_CACHE in known else {})


def _container(request: ChatRequest, dialect: Dialect) -> str | None:
    """Hosted code goes on in its container within a turn. Later, that may have expired."""
    for message in reversed(request.messages):
        if type(message) is UserMessage:
            break
        if type(message) is AiMessage and (id := message.opaque.get("container")):
            return str(id) if message.origin == dialect.origin else None
    return None


def _tool(spec: ToolSpec) -> JsonObject:
    return without_blanks(
        name=spec.name,
        description=spec.description or None,
        input_schema={"type": "object", **spec.parameters},
    )
