"""Settings and the answer's format in Gemini's words, and what a model does not take of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat
from workbench.core.json_fields import as_count, as_number, as_object, as_text, as_texts
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.protocols import quirks
from workbench.protocols.dialect import Dialect
from workbench.protocols.gemini.addresses import generation
from workbench.protocols.gemini.fields import fields
from workbench.protocols.gemini.schemas import from_openapi, response_schema

_MOST_STOP_SEQUENCES = 5
_JSON = "application/json"
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_CHOICES = {mode: choice for choice, mode in _MODES.items()} | {"VALIDATED": "auto"}
# Before Gemini 3 there are no levels. The compatible endpoint turns them into these budgets too.
_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}
_EFFORTS = {budget: effort for effort, budget in _BUDGETS.items()}
_MAKES_MEDIA = re.compile(r"-(image|tts|audio)\b")


def parameters(request: ChatRequest, dialect: Dialect) -> JsonObject:
    unsent = quirks.left_out(dialect.quirks).union(_ignored(dialect.model))
    chosen = vars(request.settings).items()
    settings = ChatSettings(**{name: value for name, value in chosen if name not in unsent})
    has_logprobs = settings.top_logprobs is not None and "logprobs" not in unsent
    stops = () if "stop" in unsent else settings.stop_sequences or ()
    config = without_blanks(
        temperature=settings.temperature,
        topP=settings.top_p,
        maxOutputTokens=settings.max_tokens,
        presencePenalty=settings.presence_penalty,
        frequencyPenalty=settings.frequency_penalty,
        stopSequences=list(stops[:_MOST_STOP_SEQUENCES]),
        seed=settings.seed,
        responseLogprobs=has_logprobs or None,
        logprobs=settings.top_logprobs or None if has_logprobs else None,
        thinkingConfig=_thinking(settings.reasoning_effort, dialect, not request.verbatim),
        **_format(request.response_format, dialect),
    )
    mode = _MODES.get(settings.tool_choice or "") if request.tools else None
    calling = {"functionCallingConfig": {"mode": mode}} if mode else None
    return without_blanks(generationConfig=config, toolConfig=calling)


def losses(request: ChatRequest, dialect: Dialect) -> Iterator[tuple[str, str]]:
    settings = request.settings
    if settings.user is not None:
        yield "user", "left out"
    for name in _ignored(dialect.model):
        if getattr(settings, name) is not None:
            yield name, "ignored by this model" if request.verbatim else "left out"
    if len(settings.stop_sequences or ()) > _MOST_STOP_SEQUENCES:
        yield (
            "stop",
            f"sent as its first {_MOST_STOP_SEQUENCES}; the answer is cut here at the rest",
        )


def _ignored(model: str) -> tuple[str, ...]:
    """Google documents that 3.6 Flash ignores these. We assume it of its sibling and successors."""
    is_fixed = (generation(model) or 0) >= 3.6 or "gemini-3.5-flash-lite" in model
    return ("temperature", "top_p") if is_fixed else ()


def _thinking(effort: str | None, dialect: Dialect, wants_thoughts: bool) -> JsonObject:
    config: JsonObject = {}
    if effort in _BUDGETS and (effort == "none" or (generation(dialect.model) or 3) < 3):
        config["thinkingBudget"] = _BUDGETS[effort]
    elif effort:
        config["thinkingLevel"] = effort.upper()
    thinks = effort != "none" if effort else _thinks_unasked(dialect.model)
    if thinks and wants_thoughts and quirks.NO_REASONING_SUMMARY not in dialect.quirks:
        config["includeThoughts"] = True
    return config


def _thinks_unasked(model: str) -> bool:
    if (number := generation(model)) is None:
        return bool(re.search(r"gemini-.*latest", model))
    return number >= 2.5 and "2.5-flash-lite" not in model and not _MAKES_MEDIA.search(model)


def _format(wanted: ResponseFormat | None, dialect: Dialect) -> JsonObject:
    if wanted is None or quirks.NO_JSON_MODE in dialect.quirks:
        return {}
    if wanted.schema is None or quirks.NO_JSON_SCHEMA in dialect.quirks:
        return {"responseMimeType": _JSON}
    return {"responseMimeType": _JSON, "responseJsonSchema": response_schema(wanted.schema)}


def calling_config(frame: JsonObject) -> JsonObject:
    return fields(fields(fields(frame).get("toolConfig")).get("functionCallingConfig"))


def read_settings(frame: JsonObject) -> ChatSettings:
    config = fields(fields(frame).get("generationConfig"))
    thinking = fields(config.get("thinkingConfig"))
    level, budget = as_text(thinking.get("thinkingLevel")).lower(), thinking.get("thinkingBudget")
    effort = _EFFORTS.get(budget) if type(budget) is int else None
    top = as_count(config.get("logprobs")) or 0
    return ChatSettings(
        temperature=as_number(config.get("temperature")),
        top_p=as_number(config.get("topP")),
        max_tokens=as_count(config.get("maxOutputTokens")),
        presence_penalty=as_number(config.get("presencePenalty")),
        frequency_penalty=as_number(config.get("frequencyPenalty")),
        stop_sequences=as_texts(config.get("stopSequences")) or None,
        seed=config["seed"] if type(config.get("seed")) is int else None,
        reasoning_effort=level if level and "unspecified" not in level else effort,
        tool_choice=_CHOICES.get(as_text(calling_config(frame).get("mode")).upper()),
        top_logprobs=top if config.get("responseLogprobs") is True else None,
    )


def read_format(frame: JsonObject) -> ResponseFormat | None:
    config = fields(fields(frame).get("generationConfig"))
    if config.get("responseMimeType") != _JSON:
        return None
    schema = as_object(config.get("responseJsonSchema"))
    return ResponseFormat(schema or from_openapi(as_object(config.get("responseSchema"))) or None)
