"""Replies that are not a whole answer: cut off, refused or filtered."""

from workbench.core.events import Failure

PAUSED = "paused"
"""The provider broke off a long turn, and goes on when it is sent the answer so far."""
QUEUED = "queued"
"""The provider works on the answer in the background, for the program to fetch."""

_INCOMPLETE = {
    "length": ("output_cut_off", "was cut off at the token limit. Raise max_tokens for more."),
    "content_filter": ("output_filtered", "was stopped by the provider's content filter."),
    QUEUED: ("output_queued", "was not fetched: the provider was still working on it."),
    "refusal": ("output_refused", "is a refusal: the model declined the request."),
    "schema_enforcement_failed": ("output_off_schema", "does not fit its schema, the server says."),
    "malformed_call": ("output_broken", "is a tool call that the provider rejected as invalid."),
    "interrupted": ("output_broken", "was stopped by the provider before its end."),
}
INCOMPLETE_CODES = frozenset(code for code, _ in _INCOMPLETE.values())


def incomplete(finish_reason: str | None, subject: str = "The answer") -> Failure | None:
    """Say why a reply that ended for this reason is not whole, or return None if it is."""
    if finish_reason not in _INCOMPLETE:
        return None
    code, words = _INCOMPLETE[finish_reason]
    return Failure(code, f"{subject} {words}", "OutputError")
