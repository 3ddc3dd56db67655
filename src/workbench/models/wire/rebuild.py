"""The exact body of a recorded HTTP request, which a trace does not store a second time."""

from __future__ import annotations

import json

from workbench.core.errors import UsageError
from workbench.core.jsondata import JsonObject
from workbench.core.steps import HttpStep
from workbench.protocols.body import encode_body, parameters_of
from workbench.protocols.dialect import Dialect
from workbench.protocols.openai_chat import ollama


def wire_body(http_step: HttpStep) -> JsonObject:
    """Return the JSON that an `http` step sent. It is empty for a request without a body."""
    recorded = http_step.input
    outer = http_step.parent.input.fields() if http_step.parent else {}
    try:
        body: JsonObject = dict(recorded.parameters or {})
        if recorded.api:
            origin = recorded.origin or outer.get("model", "")  # a log names no server
            dialect = Dialect(recorded.api, origin, frozenset(recorded.quirks))
            request = recorded.request or outer["request"]
            if recorded.parameters is None and request.verbatim:  # another program sent it
                body = parameters_of(request, dialect, request.verbatim.stream)
            body = json.loads(encode_body(request, dialect, body))
            if context := ollama.context_in(dialect.quirks):
                body = ollama.native_body(body, context)
        elif texts := recorded.texts:
            body[texts.key] = list(outer["texts"][texts.start : texts.end])
    except (LookupError, TypeError, ValueError, AttributeError):
        message = f"The trace does not hold enough to rebuild the request of {http_step.address}."
        raise UsageError(message, code="no_wire_body") from None
    return body
