"""What to change in a request that Gemini refused."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.protocols import quirks
from workbench.protocols.failures import AttemptError

_UNWANTED = re.compile(r"not (enabled|support)|unsupported|only enabled|unknown name|invalid", re.I)
_OUT_OF_RANGE = re.compile(r"range|between|must be|\(inclusive\)", re.I)
_HINTS = {
    "temperature": r"temperature",
    "top_p": r"top_?p\b",
    "presence_penalty": r"presence.?penalty|^penalty is not",
    "frequency_penalty": r"frequency.?penalty|^penalty is not",
    "seed": r"\bseed\b",
    "logprobs": r"logprobs",
}


def adaptations(error: AttemptError, known: quirks.Quirks) -> list[quirks.Adaptation]:
    """The caller passes over a change that leaves the request as it is."""
    if error.code != "refused":
        return []
    return [change for change in _changes(error.detail) if change.quirk not in known]


def _changes(words: str) -> Iterator[quirks.Adaptation]:
    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words, re.I))

    if says(r"missing a thought.?signature"):
        change = "sent as a placeholder where a call has none"
        yield quirks.Adaptation("thought_signature", change, quirks.PLACEHOLDER_SIGNATURE)
    elif says(r"thought.?signature"):
        yield quirks.giving_up(quirks.NO_ECHO, lasting=False)
    if says(r"(developer|system).instruction is not (enabled|supported)"):
        yield quirks.giving_up(quirks.NO_SYSTEM_ROLE)
    if says(r"alternate between|turn comes immediately after"):
        yield quirks.Adaptation("roles", "made to alternate", quirks.ALTERNATING_ROLES)
    if says(r"^function calling with a response mime type"):  # before Gemini 3
        yield quirks.giving_up(quirks.NO_JSON_MODE, case="tools")
    elif says(r"response.mime.type|json mode|controlled generation"):
        yield quirks.giving_up(quirks.NO_JSON_MODE, lasting=says(r"is not enabled"))
    elif says(r"schema") and not says(r"function_?declarations"):
        yield quirks.giving_up(quirks.NO_JSON_SCHEMA, lasting=False)
    if not _UNWANTED.search(words) or _OUT_OF_RANGE.search(words):
        return  # the user should hear that a value is wrong, rather than lose the setting
    if says(r"thinking|budget|include_?thoughts"):
        if not says(r"include_?thoughts"):
            yield quirks.giving_up(quirks.without("reasoning_effort"))
        if not says(r"level|budget"):
            is_lasting = not says(r"only enabled when")
            yield quirks.giving_up(quirks.NO_REASONING_SUMMARY, lasting=is_lasting)
    if not says(r"invalid value"):
        yield from (quirks.giving_up(quirks.without(n)) for n, name in _HINTS.items() if says(name))
