"""What a server does not take, learnt from its refusals. A quirk is a word, stored in traces."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from workbench.core.chat import ChatRequest
from workbench.core.json_fields import as_object
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage, SystemMessage
from workbench.protocols.failures import AttemptError

Quirks: TypeAlias = frozenset[str]

NEW_LIMIT_NAME = "max_completion_tokens"
NO_STREAM = "no_stream"
NO_STRICT = "no_strict"
NO_JSON_SCHEMA = "no_json_schema"
NO_JSON_MODE = "no_json_mode"
NO_ECHO = "no_echo"
ALWAYS_ECHO_REASONING = "always_echo_reasoning"
NO_REASONING_SUMMARY = "no_reasoning_summary"
DEVELOPER_ROLE = "developer_role"
NO_SYSTEM_ROLE = "no_system_role"
ALTERNATING_ROLES = "alternating_roles"
NO_NULL_CONTENT = "no_null_content"
NAMED_RESULTS = "named_results"
SHORT_CALL_IDS = "short_call_ids"
RANDOM_SEED = "random_seed"
NO_EMPTY_RESULTS = "no_empty_results"
PLACEHOLDER_SIGNATURE = "placeholder_signature"
NO_TEXT_FORMAT = "no_text_format"
ONLY_RESPONSES = "only_responses"
CUTS_PROMPTS = "cuts_prompts"
NO_OLLAMA_API = "no_ollama_api"
NO_FILES = "no_files"
NO_PROMPT_CACHE = "no_prompt_cache"
LONG_PROMPT_CACHE = "long_prompt_cache"

_OPTIONAL = {
    "stream_options": r"stream.options|include_usage",
    "temperature": r"temperature",
    "top_p": r"top.p",
    "presence_penalty": r"presence.?penalty|penalty is not",
    "frequency_penalty": r"frequency.?penalty|penalty is not",
    "stop": r"stop(.sequences)?",
    "seed": r"seed",
    "user": r"(?<=['\"`.])user(?!['\"`]? (role|message|after))|(?<=: )user",
    "reasoning_effort": r"reasoning.?effort|support thinking",
    "reasoning": r"reasoning(\.effort)?(?![.\w])",
    "tool_choice": r"tool.choice",
    "top_logprobs": r"top_logprobs",
    "logprobs": r"(top_)?log.?probs",
    "include": r"include(?!.*logprobs)|encrypted.content(?= is not)",
}
_BAD_VALUE = re.compile(
    r"too (large|big|long|small|high|low|many)|at (most|least)|between|(less|greater) than|exceed"
    r"|maximum|minimum|\brange\b|[<>]=? ?-?\d|must be (in|positive|non-negative)",
    re.I,
)
_UNWANTED = re.compile(
    r"support|unknown|unrecogni|unexpected|extra|not (permitted|allowed)|forbid|additional", re.I
)
_ABOUT_THE_VALUE = re.compile(
    r"^(?!.*only the default).*(invalid|unsupported.value|must be|one of|should be)", re.I
)
_WANTED = re.compile(r"missing|must be (passed|provided|sent)|required", re.I)
_THIS_REQUEST = re.compile(
    r"invalid schema|schema is invalid|in context=|(invalid|corrupt).*signature|decrypt"
    r"|not be verified|signature is not valid|together|\bboth\b"
    r"|combin|(with|when) (using )?(tool|function)|(tools?|function calling) with",
    re.I,
)


def without(parameter: str) -> str:
    """Return the quirk of a server that does not take `parameter`."""
    return f"without_{parameter}"


def in_force(known: Quirks, request: ChatRequest) -> Quirks:
    """Return the quirks that hold for `request`. One written `quirk@case` holds in that case."""
    if not known:
        return known
    cases = {"", *_cases(request, known).values()}
    if request.tools and request.settings.tool_choice != "none":
        cases.add("tools")
    parts = (word.partition("@") for word in known)
    return frozenset(quirk for quirk, _, case in parts if case in cases)


def to_remember(quirk: str, request: ChatRequest, known: Quirks) -> str:
    """A server that refuses one value of a setting may well take the others."""
    case = _cases(request, known).get(quirk)
    return f"{quirk}@{case}" if case else quirk


def _cases(request: ChatRequest, known: Quirks) -> dict[str, str]:
    settings, wanted = request.settings, request.response_format
    effort = f"reasoning_effort={settings.reasoning_effort or ''}"
    is_any_object = wanted and (wanted.schema is None or NO_JSON_SCHEMA in known)
    return {
        without("reasoning_effort"): effort,
        without("reasoning"): effort,
        without("tool_choice"): f"tool_choice={settings.tool_choice or ''}",
        NO_JSON_MODE: "json_object" if is_any_object else "",
    }


_LEFT_OUT = "left out"
# What the trace says of each quirk that weakens a request: the parameter, and the change.
_LOSSES = {
    **{without(name): (name, _LEFT_OUT) for name in _OPTIONAL},
    without("stop"): ("stop", "left out; the answer is cut here"),
    without("tool_choice"): ("tool_choice", "left out; it is enforced here"),
    NO_REASONING_SUMMARY: ("reasoning.summary", _LEFT_OUT),
    NO_STREAM: ("stream", "switched off"),
    NO_STRICT: ("response_format", "sent without strict"),
    NO_JSON_SCHEMA: ("response_format", "sent as json_object; the prompt holds the schema"),
    NO_JSON_MODE: ("response_format", "left out; the prompt asks for JSON"),
    NO_SYSTEM_ROLE: ("system role", "put into the user's message"),
    NO_ECHO: ("reasoning", "not sent back"),
}


def left_out(quirks: Quirks) -> set[str]:
    """Return the parameters not to send. No stored word can name one that must be sent."""
    return {name for name in _OPTIONAL if without(name) in quirks} if quirks else set()


def losses(
    request: ChatRequest, quirks: Quirks, parameters: Callable[[Quirks], JsonObject]
) -> Iterator[tuple[str, str]]:
    """Yield each parameter that `quirks` take from this request, with the change in words."""
    if NO_JSON_MODE in quirks:  # it covers the lesser two
        quirks -= {NO_JSON_SCHEMA, NO_STRICT}
    for quirk in sorted(quirks & _LOSSES.keys()):
        if quirk == NO_SYSTEM_ROLE:
            applies = any(isinstance(message, SystemMessage) for message in request.messages)
        elif quirk == NO_ECHO:
            applies = _has_opaque_fields(request)
        else:
            applies = parameters(quirks - {quirk}) != parameters(quirks)
        if applies:
            yield _LOSSES[quirk]


@dataclass(frozen=True)
class Adaptation:
    """A change that may get a request accepted: `quirk` is switched on, or off if it was on."""

    parameter: str
    change: str
    quirk: str
    lasting: bool = True
    """False when the refusal was about this one request, and so says nothing of the next."""
    case: str = ""
    """The only requests that it is remembered for, as `in_force` names them."""


def giving_up(quirk: str, *, lasting: bool = True, case: str = "") -> Adaptation:
    """Return the change to a quirk that weakens a request."""
    return Adaptation(*_LOSSES[quirk], quirk, lasting, case)


def adaptations(
    error: AttemptError, request: ChatRequest, parameters: JsonObject, quirks: Quirks
) -> list[Adaptation]:
    """Return the changes that the refusal asks for, the likeliest first."""
    if error.code not in ("refused", "server_error", "not_found"):
        return []
    words = f"'{error.parameter}' {error.detail}" if error.parameter else error.detail
    if error.code != "refused" and not re.search(rf"{_UNWANTED.pattern}|role|must", words, re.I):
        return []  # some servers refuse with a 500, but most of those are only crashes
    lasting = not _THIS_REQUEST.search(words)
    candidates = [
        *_of_parameters(words, parameters, quirks),
        *_of_format(words, request, quirks),
        *_of_messages(words, request, quirks),
    ]
    # What is learnt of these would be held against every other value.
    by_value = set(map(without, _OPTIONAL)) - _cases(request, quirks).keys()
    passing = by_value - {without("stream_options"), without("include")}
    passing = passing if _ABOUT_THE_VALUE.search(words) and not _is_unknown(words) else set()
    found = [
        (
            match.start(),
            order,
            Adaptation(parameter, change, quirk, lasting and quirk not in passing),
        )
        for order, (pattern, parameter, change, quirk) in enumerate(candidates)
        if (match := re.search(rf"(?<!\w)(?:{pattern})(?!\w)", words, re.I))
    ]
    return [adaptation for _, _, adaptation in sorted(found)]


_Candidate: TypeAlias = tuple[str, str, str, str]
"""How a refusal names it, the parameter, the change in words, and the quirk."""


def _loss(pattern: str, quirk: str) -> _Candidate:
    return pattern, *_LOSSES[quirk], quirk


def _is_unknown(words: str) -> bool:
    return bool(_UNWANTED.search(re.sub(r"unsupported.value|not support", "", words, flags=re.I)))


def _has_opaque_fields(request: ChatRequest) -> bool:
    answers = [message for message in request.messages if isinstance(message, AiMessage)]
    return any(one.opaque or any(call.opaque for call in one.tool_calls) for one in answers)


def _of_parameters(words: str, parameters: JsonObject, quirks: Quirks) -> Iterator[_Candidate]:
    if _BAD_VALUE.search(words) and not _UNWANTED.search(words.replace("supports at", "")):
        return  # the user should hear that a value is wrong, rather than lose the setting
    if "max_tokens" in parameters:
        yield "max_tokens", "max_tokens", "sent as max_completion_tokens", NEW_LIMIT_NAME
    if "max_completion_tokens" in parameters:
        yield NEW_LIMIT_NAME, NEW_LIMIT_NAME, "sent as max_tokens", NEW_LIMIT_NAME
    if "summary" in as_object(parameters.get("reasoning")):
        yield _loss(r"reasoning.summar(y|ies)|summary", NO_REASONING_SUMMARY)
    if "top_logprobs" in parameters and "logprobs" not in parameters:
        yield _loss("logprobs", without("top_logprobs"))
    for name, pattern in _OPTIONAL.items():
        if name in parameters and without(name) not in quirks:
            yield _loss(pattern, without(name))
    if parameters.get("stream") and re.search(rf"{_UNWANTED.pattern}|verif|false", words, re.I):
        yield _loss(r"stream(?! options)|streaming", NO_STREAM)


def _of_format(words: str, request: ChatRequest, quirks: Quirks) -> Iterator[_Candidate]:
    if request.response_format is None or NO_JSON_MODE in quirks:
        return
    pattern = (
        r"response.?format|text\.format|json.(schema|object|mode)|structured outputs?|schema"
        r"|grammar|response.mime.type"
    )
    if request.response_format.schema is None or NO_JSON_SCHEMA in quirks:
        yield _loss(pattern, NO_JSON_MODE)
        return
    if NO_STRICT not in quirks and re.search(r"strict|invalid schema", words, re.I):
        yield _loss(f"{pattern}|strict", NO_STRICT)
    yield _loss(pattern, NO_JSON_SCHEMA)


def _of_messages(words: str, request: ChatRequest, quirks: Quirks) -> Iterator[_Candidate]:
    answers = [message for message in request.messages if isinstance(message, AiMessage)]
    calls = [call for answer in answers for call in answer.tool_calls]
    possible: list[_Candidate] = []
    if answers and _WANTED.search(words):
        change = "sent with every earlier answer"
        possible.append(("reasoning_content", "reasoning_content", change, ALWAYS_ECHO_REASONING))
        change = "sent as a placeholder where another model made the call"
        possible.append(("thought.signature", "thought_signature", change, PLACEHOLDER_SIGNATURE))
    elif _has_opaque_fields(request):
        names = {re.escape(name) for call in calls for name in call.opaque if name != "function"}
        known = r"reasoning(_content|_details|_text)?|thinking\w*|\w*signature|encrypted.content"
        pattern = "|".join([known, "extra_content", *names])
        possible.append(_loss(pattern, NO_ECHO))
    if any(isinstance(message, SystemMessage) for message in request.messages):
        if re.search(r"use.{0,12}developer", words, re.I):
            possible.append(("system", "system role", "sent as developer", DEVELOPER_ROLE))
        if re.search(r"role|message|instruction|prompt", words, re.I):
            pattern = r"system|developer|only user and assistant|messages\W+0\W+role"
            possible.append(_loss(pattern, NO_SYSTEM_ROLE))
    pattern = r"alternat\w+|successive|consecutive|after role .tool"
    possible.append((pattern, "roles", "made to alternate", ALTERNATING_ROLES))
    if calls:
        pattern = r"(tool.)?call.id.*(length|characters|pattern|too long)|id\W+string too long"
        possible.append((pattern, "tool call ids", "sent as nine characters", SHORT_CALL_IDS))
        if re.search(r"null|none|string|required", words, re.I):
            possible.append(("content", "content", "sent as empty text, not null", NO_NULL_CONTENT))
        if re.search(r"empty|blank|at least 1 char|whitespace", words, re.I):
            change = "sent as (empty) where a tool returned no text"
            possible.append(("content|text|output", "content", change, NO_EMPTY_RESULTS))
        if re.search(rf"{_WANTED.pattern}|empty", words, re.I):
            possible.append(("name", "name", "sent with each tool result", NAMED_RESULTS))
    yield from (candidate for candidate in possible if candidate[3] not in quirks)
