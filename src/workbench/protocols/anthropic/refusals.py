"""What Anthropic's errors mean, and the changes that get a refused request accepted."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.chat import ChatRequest
from workbench.core.json_fields import as_object, as_text
from workbench.core.jsondata import JsonObject
from workbench.protocols import quirks
from workbench.protocols.failures import AttemptError
from workbench.protocols.quirks import Adaptation

THINKING_BUDGET = "thinking_budget"
NO_THINKING = "no_thinking"
NO_HOSTED_HISTORY = "no_hosted_history"
NO_LATE_SYSTEM = "no_late_system"
DEFAULT_LIMIT = "default_max_tokens_"
"""With a number after it: the `max_tokens` of a request that sets none."""

AS_BUDGET = "sent as a budget of thinking tokens"
AS_USER = "sent as the user's, after the first"
_SMALL_LIMIT = 4096
# An error inside a stream has no status, only its type.
_KINDS = {
    "invalid_request_error": ("refused", False),
    "request_too_large": ("refused", False),
    "authentication_error": ("unauthorized", False),
    "permission_error": ("forbidden", False),
    "not_found_error": ("not_found", False),
    "rate_limit_error": ("rate_limited", True),
}
_SPEND_LIMIT = re.compile(r"billing_error|spend.limit|specified (workspace )?API usage limits")
_HINTS = ("temperature", "top_p")


def classify(error: AttemptError) -> None:
    fields = as_object(as_object(error.body).get("error")) or as_object(error.body)
    kind = as_text(fields.get("type"))
    if _SPEND_LIMIT.search(f"{kind} {fields.get('details')} {error.detail}"):
        error.code, error.transient = "out_of_credit", False
    elif "exceed context limit" in error.detail:
        error.code, error.transient = "context_length", False
    elif error.status is None and error.code == "server_error" and kind in _KINDS:
        error.code, error.transient = _KINDS[kind]


def adaptations(
    error: AttemptError, request: ChatRequest, parameters: JsonObject, known: quirks.Quirks
) -> list[Adaptation]:
    words = error.detail.replace("`", "")
    found = list(_of_limit(words, request)) if error.code in ("refused", "context_length") else []
    if error.code == "refused":
        found += _of_words(words, parameters)
    # The general rules know the settings by the names that Chat Completions gives them.
    names = {"stop_sequences": "stop", "metadata": "user"}
    general = {names.get(key, key): value for key, value in parameters.items()}
    general.pop("max_tokens", None)
    is_passing = re.search(r"when thinking|thinking is enabled|recursi|too complex", words, re.I)
    for change in quirks.adaptations(error, request, general, known):
        found.append(replace(change, lasting=False) if is_passing else change)
    return [change for change in found if change.quirk not in known]


def _of_limit(words: str, request: ChatRequest) -> Iterator[Adaptation]:
    """The protocol needs a limit. Ours may be lowered to what fits; the user's never is."""
    if request.settings.max_tokens is not None or not re.search(r"max_\w*tokens", words):
        return
    most = re.search(r"max_tokens: \d+ > (\d{1,9})", words)
    room = re.search(r"(\d{1,9}) \+ \d+ > (\d{1,9})", words)
    limit = int(most[1]) if most else int(room[2]) - int(room[1]) if room else _SMALL_LIMIT
    if limit > 0:
        change = f"not set, and sent as {limit:,}"
        yield Adaptation("max_tokens", change, f"{DEFAULT_LIMIT}{limit}", lasting=bool(most))


def _of_words(words: str, parameters: JsonObject) -> Iterator[Adaptation]:
    def says(pattern: str) -> bool:
        return re.search(pattern, words, re.I) is not None

    if says(r"invalid.*(signature|redacted_thinking)|thinking.*cannot be modified"):
        yield Adaptation("reasoning", "not sent back", quirks.NO_ECHO, lasting=False)
    if says(r"without a corresponding \w+_tool_result|invalid encrypted_|(server|mcp)_tool_use"):
        yield Adaptation("hosted tool calls", "not sent back", NO_HOSTED_HISTORY, lasting=False)
    if says(r"role\W+system|system\W+(role|message)"):
        yield Adaptation(
            "system role", AS_USER, NO_LATE_SYSTEM, lasting=says(r"support|unexpected")
        )
    if says(r"cache_control") and not says(r"maximum|ttl"):
        yield Adaptation("cache_control", "left out", quirks.NO_PROMPT_CACHE)
    if says(r"output_config\.format|output.format") and not says(r"effort"):
        change = "left out; the prompt asks for JSON"
        lasting = says(r"does not support output|not permitted")
        yield Adaptation("response_format", change, quirks.NO_JSON_MODE, lasting=lasting)
    if "thinking" not in parameters or any(hint in words for hint in _HINTS):
        return
    if says(r"adaptive thinking is not|'adaptive'|the effort parameter|effort: extra"):
        yield Adaptation("reasoning_effort", AS_BUDGET, THINKING_BUDGET)
    elif says(r"thinking.*forces tool use|expected thinking|must start with a thinking"):
        yield Adaptation("reasoning_effort", "left out", NO_THINKING, lasting=False)
    elif says(r"not support (extended )?thinking|thinking: extra"):
        yield Adaptation("reasoning_effort", "left out", NO_THINKING)
