"""The ways in which a request fails, and what a server's error says, whatever its shape."""

from __future__ import annotations

import html
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from workbench.core.errors import ModelError
from workbench.core.json_fields import as_count, as_object, as_text, whole_characters
from workbench.core.jsondata import Json, JsonObject
from workbench.core.secrets import redact_error
from workbench.core.text import one_line

_DETAIL_WIDTH = 600
_MESSAGE_KEYS = ("error", "errors", "message", "msg", "detail", "error_description", "title")
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|prompt is too long|too many (input )?tokens", re.I
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|current quota.*billing|credit balance", re.I)
_BAD_GENERATION = re.compile(r"(tool_use|json_validate|output_parse)_failed")  # Groq's codes
_NEEDS_RESPONSES = re.compile(
    r"chatCompletion operation does not work|requested operation is unsupported"
    r"|(use|only (supported|available) (in|on|with|via)) (the )?(/?v1/responses|responses api)",
    re.I,
)
_WAIT_IN_WORDS = re.compile(
    r"(?:try again in|retry after) (\d+(?:\.\d+)?) ?(ms|s|seconds?)\b", re.I
)
_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 429: "rate_limited"}


class AttemptError(ModelError):
    """One HTTP attempt failed. `detail` is the server's own words, `parameter` what it blames."""

    def __init__(
        self,
        message: str,
        *,
        code: str,
        status: int | None = None,
        transient: bool = False,
        detail: str = "",
        parameter: str = "",
    ) -> None:
        super().__init__(whole_characters(redact_error(message)), code=code, status=status)
        self.transient = transient
        self.detail = detail
        self.parameter = parameter
        self.retry_after: float | None = None
        self.should_retry: bool | None = None
        """What the server's `x-should-retry` says, which counts for more than `transient`."""
        self.body: Json = None
        """The server's error as JSON, where it sent one."""


def refusal(status: int, headers: Mapping[str, str], body: bytes) -> AttemptError:
    """Describe a reply whose status is not one of success."""
    if status < 400:
        target = one_line(headers.get("location", "another address").partition("?")[0], 200)
        message = f"The server redirects to {target}. Redirects are not followed."
        return AttemptError(message, code="redirected", status=status)
    error = _described(f"The server answered {status}", status, _parsed(body))
    if (seconds := _seconds_to_wait(headers)) is not None:
        error.retry_after = seconds
    error.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return error


def reported(error: Json, *, is_lasting: bool = False) -> AttemptError:
    """Describe an error that came inside a reply whose status was one of success."""
    fields = as_object(error)
    numbers = (as_count(fields.get(key)) for key in ("code", "status", "status_code"))
    status = next((number for number in numbers if number and 400 <= number < 600), None)
    kind = f"{fields.get('type')} {fields.get('code')}"
    if status is None and (is_lasting or "invalid" in kind):
        status = 400
    elif status is None and re.search("rate_limit|too_many_requests", kind):
        status = 429
    return _described("The server reported an error", status, error)


def needs_responses(error: AttemptError) -> bool:
    """Whether Chat Completions was refused for a model that only the Responses API serves."""
    return error.status in (400, 404) and bool(_NEEDS_RESPONSES.search(error.detail))


def is_bare_error(chunk: JsonObject) -> bool:
    """Whether an event is an error itself, rather than holding one under `error`."""
    if "error" in (chunk.get("object"), chunk.get("type")) or chunk.get("errors"):
        return True
    is_explained = as_text(chunk.get("message")) or chunk.get("detail")
    return bool(is_explained) and any(key in chunk for key in ("code", "status", "detail"))


def unexpected(body: bytes) -> AttemptError:
    """Describe a successful reply that holds no answer, such as a proxy's sign-in page."""
    if not (text := body.decode(errors="replace").strip()) or text.startswith(("data:", ":")):
        return AttemptError("The server sent an empty reply.", code="cut_short", transient=True)
    detail = _detail(_words(_parsed(body)) or text)
    return AttemptError(f"The server's reply holds no answer: {detail}", code="bad_reply")


def cut_short() -> AttemptError:
    return AttemptError("The reply broke off before its end.", code="cut_short", transient=True)


def _described(lead: str, status: int | None, body: Json) -> AttemptError:
    detail = _detail(_words(body) or (json.dumps(body) if body else ""))
    fields = as_object(as_object(body).get("error")) or as_object(body)
    labelled = f"{as_text(fields.get('code'))} {as_text(fields.get('type'))} {detail}"
    transient = status is None or status in (408, 409, 429) or (status >= 500 and status != 501)
    code = _CODES.get(status or 0, "server_error" if transient else "refused")
    if _BAD_GENERATION.match(labelled):  # the request was fine, and the next sample may be too
        code, transient, lead = "bad_generation", True, "The server rejected what the model wrote"
        if written := as_text(fields.get("failed_generation")):
            detail = f"{detail} The model wrote: {_detail(written)}"
    elif status == 402 or _OUT_OF_CREDIT.search(labelled):
        code, transient = "out_of_credit", False
    elif detail.startswith("Request too large") if status == 429 else _TOO_LONG.search(labelled):
        # With a 429, it needs more than a whole minute's tokens, so no wait would help.
        code, transient = "context_length", False
    error = AttemptError(
        f"{lead}: {detail}" if detail else f"{lead}.",
        code=code,
        status=status,
        transient=transient,
        detail=detail,
        parameter=as_text(fields.get("param")),
    )
    error.body = body
    if code == "rate_limited" and (wait := _WAIT_IN_WORDS.search(detail)):
        error.retry_after = float(wait[1]) / (1000 if wait[2].lower() == "ms" else 1)
    return error


def _detail(text: str) -> str:
    """Keys are hidden before the cut, since a part of one would not be found."""
    return one_line(redact_error(text[: 100 * _DETAIL_WIDTH]), _DETAIL_WIDTH)


def _parsed(body: bytes) -> Json:
    text = body.decode("utf-8-sig", errors="replace").strip()
    with suppress(ValueError, RecursionError):
        return json.loads(text.removeprefix("data:"))
    if text.startswith("<"):
        text = re.sub(r"<(script|style)\b.*?(</\1>|\Z)", " ", text, flags=re.I | re.S)
        return html.unescape(re.sub(r"<[^<>]*>", " ", text))
    return text


def _words(body: Json, depth: int = 0) -> str:
    """Find the message. The rest of an error often echoes the request, and would mislead."""
    if type(body) is str:
        return body
    if depth > 8 or not body:
        return ""
    if type(body) is list:
        return "; ".join(filter(None, (_words(item, depth + 1) for item in body[:10])))
    fields = as_object(body)
    parts = [_words(fields.get(key), depth + 1) for key in _MESSAGE_KEYS]
    parts.append(as_text(as_object(fields.get("metadata")).get("raw")))  # a router's upstream
    if type(place := fields.get("loc")) is list:  # pydantic's validation errors
        parts = [".".join(map(str, place)), as_text(fields.get("msg") or fields.get("type"))]
    return ": ".join(dict.fromkeys(filter(None, parts)))


def _seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError, OverflowError):
        from email.utils import parsedate_to_datetime

        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
