"""Google's errors, which are the same on Gemini's native and on its compatible endpoint."""

from __future__ import annotations

import json
import re

from workbench.core.json_fields import as_object, as_objects, as_text
from workbench.core.jsondata import JsonObject
from workbench.protocols.failures import AttemptError

_SECONDS = re.compile(r"(\d{1,9}(?:\.\d+)?)s")
_TOO_LONG = re.compile(r"input token count.* (exceeds the maximum|model only supports)", re.I)
_USED_UP = re.compile(r"per_?day|daily|limit: 0\b|credits are depleted|spend(ing)? cap", re.I)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)|pass a valid API key")
STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def classify_google_error(error: AttemptError) -> None:
    """Leave an error alone unless it has Google's form or words."""
    outer = next(iter(as_objects(error.body)), {})  # a stream's error comes in a list
    fields = as_object(outer.get("error")) or outer
    message, details = as_text(fields.get("message")), as_objects(fields.get("details"))
    if fields.get("status") == STATUS_NAMES[429]:
        _classify_quota(error, message, details)
    elif _TOO_LONG.search(error.detail):
        error.code, error.transient = "context_length", False
    elif error.status == 400 and _BAD_KEY.search(f"{error.detail} {json.dumps(details)}"):
        error.code = "unauthorized"


def _classify_quota(error: AttemptError, message: str, details: list[JsonObject]) -> None:
    """Every quota is worded as a matter of billing, and even a day's comes with a short delay."""
    violations = [item for detail in details for item in as_objects(detail.get("violations"))]
    quotas = " ".join(f"{item.get('quotaId')} {item.get('quotaMetric')}" for item in violations)
    delays = [as_text(detail.get("retryDelay")) for detail in details]
    delays.append(message.partition("Please retry in ")[2])
    waits = [float(found[1]) for found in map(_SECONDS.match, delays) if found]
    if _USED_UP.search(f"{message} {quotas}"):
        error.code, error.transient, error.retry_after = "out_of_credit", False, None
    elif waits or violations:
        error.code, error.transient = "rate_limited", True
        error.retry_after = max(waits, default=error.retry_after)
