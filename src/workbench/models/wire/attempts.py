"""Requests to a server: each attempt is an `http` step, and passing failures are tried again."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from workbench.core import gate
from workbench.core.credentials import hide_credentials
from workbench.core.errors import ModelError
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import HttpInput, HttpOutput
from workbench.core.secrets import redact
from workbench.models.wire.backoff import Backoff
from workbench.models.wire.connection import open_reply
from workbench.models.wire.endpoint import Endpoint
from workbench.protocols.failures import AttemptError, needs_responses, reported, unexpected
from workbench.protocols.interface import ReplyReader
from workbench.protocols.stream import EventReader, has_content

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60
_KEEP_ALIVE_TIMEOUTS = 5
_MOST_ATTEMPTS = 30
_BUSY = (429, 503, 529)
_ADVICE = {
    "not_found": "Check the model's name, and base_url, which usually ends in /v1.",
    "bad_reply": "Check base_url, which usually ends in /v1.",
    "redirected": "If you trust that address, put it in base_url.",
    "unreachable": "Check that the server is running, and that base_url is right.",
    "timeout": "Raise the model's timeout if the server needs longer.",
    "context_length": "Send less: lower max_memory_tokens or max_tokens, or clear the memory.",
    "reply_too_long": "Set max_tokens.",
    "out_of_credit": "Add credit or raise the quota with the provider, or choose another model.",
    "bad_generation": "Make the prompt or the schema plainer, or choose another model.",
}


async def attempt(
    endpoint: Endpoint, path: str, body: bytes | None, reply: ReplyReader[T], recorded: HttpInput
) -> T:
    """Send one request. `recorded` is what `wire_body` needs to rebuild `body`."""
    await endpoint.key.read()  # without its key, nothing is attempted
    await endpoint.route.prepare()
    method = "GET" if body is None else "POST"
    url, parameters = f"{endpoint.address.url}/{path}", hide_credentials(recorded.parameters)
    with gate.span(replace(recorded, method=method, url=url, parameters=parameters)) as step:
        reader = EventReader()
        try:
            async with open_reply(endpoint, path, body) as (status, pieces):
                step.output = HttpOutput(status)
                await _read(pieces, reader, reply, endpoint.timeout)
        except AttemptError as error:
            endpoint.protocol.classify(error)
            if step.output == HttpOutput() and error.status:
                step.output = HttpOutput(error.status)
            if reply.patience is None or error.code not in ("cut_short", "timeout"):
                raise
        return reply.result(reader.head)


async def _read(
    pieces: AsyncIterator[bytes], reader: EventReader, reply: ReplyReader[object], timeout: float
) -> None:
    """Read to the very end, which keeps the connection usable, unless the server never ends."""
    last_content, patience = time.monotonic(), None
    try:
        async with asyncio.timeout(None) as deadline:
            async for piece in pieces:
                if events := reader.feed(piece):
                    reply.read(events)
                waited = time.monotonic() - last_content
                if reply.patience is None and waited < timeout / 10:
                    continue  # looking into every event would slow a healthy stream down
                if reply.patience != patience or any(map(has_content, events)):
                    last_content, patience = time.monotonic(), reply.patience
                    if patience is not None and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time() + patience)
                elif waited > timeout * _KEEP_ALIVE_TIMEOUTS:
                    message = f"The server sent only keep-alives for {waited:.0f} s."
                    raise AttemptError(message, code="timeout", transient=True)
    except TimeoutError:
        if not deadline.expired():
            raise
    reply.read(reader.close())


async def persist(
    endpoint: Endpoint,
    send: Callable[[], Awaitable[T]],
    *,
    adapt: Callable[[AttemptError], bool] = lambda error: False,
    may_repeat: Callable[[], bool] = lambda: True,
    has_fallback: bool = False,
) -> T:
    """Call `send` until it succeeds. `adapt` may fix a refused request, and says if it did.

    Calls at once to a busy server wait together, and for as long as it answers any of them.
    """
    first: AttemptError | None = None
    retries, strikes, renewed_key = 0, 0, False
    with Backoff.joined(endpoint.address.url) as (server, caller):
        while True:
            await server.wait_for_turn(caller, is_announced=bool(retries))
            try:
                result = await send()
            except AttemptError as error:
                first = first or error
                if not may_repeat():
                    raise _final(endpoint, error, first, retries) from None
                if adapt(error):
                    continue
                if error.status == 401 and not renewed_key and endpoint.key.renew():
                    renewed_key = True
                    continue
                is_busy = error.status in _BUSY or error.retry_after is not None
                added = server.strikes(caller) if is_busy else 1
                strikes = strikes + added if added else 1
                pause = _pause(error, strikes - 1)
                outwaits = error.status == 429 and endpoint.max_retries and not has_fallback
                has_tries = strikes <= endpoint.max_retries or (
                    outwaits and server.is_only_crowded(caller)
                )
                is_endless = retries >= max(_MOST_ATTEMPTS, endpoint.max_retries)
                may_retry = error.transient if error.should_retry is None else error.should_retry
                if not (may_retry and has_tries) or is_endless or pause > _LONGEST_PAUSE_SECONDS:
                    raise _final(endpoint, error, first, retries) from None
                gate.warn(f"{_sentence(error)} Trying again in {pause:.1f} s.")
            else:
                server.answered()
                return result
            retries += 1
            if is_busy:
                server.pause(caller, pause)
            else:
                await asyncio.sleep(pause)


def _pause(error: AttemptError, retries: int) -> float:
    if error.retry_after is not None:
        return error.retry_after
    return float(
        FIRST_PAUSE_SECONDS * 2 ** min(retries, 5) * random.SystemRandom().uniform(0.75, 1)
    )


def _final(
    endpoint: Endpoint, error: AttemptError, first: AttemptError, retries: int
) -> ModelError:
    if error.code == "too_many_files":  # the server has no part in it
        return ModelError(str(error), code=error.code)
    parts = [f"{endpoint.address.url}: {_sentence(error)}"]
    if str(first) != str(error):
        parts.append(f"(The first attempt: {_sentence(first)})")
    elif retries:
        parts.append(f"It was tried {retries + 1} times.")
    if error.retry_after:
        parts.append(f"It asks for a wait of {error.retry_after:.0f} s.")
    if error.code in ("unauthorized", "forbidden"):
        parts.append(endpoint.key.advice)
    elif error.code in _ADVICE:
        parts.append(_ADVICE[error.code])
    elif needs_responses(error) and endpoint.protocol.name == "chat":
        parts.append('A chat model that only Responses serves needs api = "responses".')
    elif "support" in error.detail and "tool" in error.detail:
        parts.append("Switch tools off, or choose a model that takes them.")
    return ModelError(redact(" ".join(parts)), code=error.code, status=error.status)


def _sentence(error: AttemptError) -> str:
    text = str(error)
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


class JsonReply:
    """A reply that is one JSON object."""

    patience: float | None = None

    def __init__(self) -> None:
        self._body: JsonObject = {}

    def read(self, events: list[JsonObject]) -> None:
        for event in events:
            if error := event.get("error"):
                raise reported(error)
            self._body = event

    def result(self, head: bytes) -> JsonObject:
        if not self._body:
            raise unexpected(head)
        return self._body
