"""The HTTP server that a recorded program talks to."""

from __future__ import annotations

import asyncio
import gc
import hmac
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from urllib.parse import parse_qsl

from jiter import from_json

from workbench.core.errors import ModelError
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.text import one_line
from workbench.interop.incoming import Incoming
from workbench.interop.loopback import listening
from workbench.interop.proxy.calls import RecordedCall
from workbench.interop.proxy.exchange import (
    JSON_TYPE,
    Answerer,
    Headers,
    Reply,
    Request,
    Router,
    error_body,
)
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.upstream import Upstream
from workbench.protocols.embeddings import is_embedding
from workbench.protocols.registry import PROTOCOLS, protocol_serving
from workbench.storage.files import MEGABYTE
from workbench.traces.format import MAX_NESTING, MAX_VALUES
from workbench.traces.jsontext import read_json
from workbench.transport.address import hide_secret_values
from workbench.transport.errors import NetworkError

MAX_REQUEST_BYTES = 128 * MEGABYTE
_LAST_SECONDS = 0.5  # for replies that are still under way when the program has ended
_OF_ONE_CONNECTION = frozenset(
    {
        "accept-encoding",
        "connection",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


@asynccontextmanager
async def serving(
    router: Router, recorder: Recorder, report: Callable[[str], None], version: str = "/v1"
) -> AsyncIterator[str]:
    """Serve on loopback, and give the base address. Without its random path, nothing answers."""
    base = f"/{secrets.token_hex(16)}{version}"
    async with (
        aclosing(_Proxy(router, recorder, report, base)) as proxy,
        listening(proxy.handle, 0, _LAST_SECONDS) as port,
    ):
        yield f"http://127.0.0.1:{port}{base}"


@asynccontextmanager
async def serving_at(
    port: int, routers: Mapping[str, Router], recorder: Recorder, report: Callable[[str], None]
) -> AsyncIterator[None]:
    """Serve each router at its base path."""

    async def handle(incoming: Incoming) -> None:
        proxy = next((proxy for proxy in proxies if proxy.serves(incoming)), None)
        await (proxy.handle(incoming) if proxy else incoming.respond(404))

    proxies = [_Proxy(router, recorder, report, base) for base, router in routers.items()]
    async with AsyncExitStack() as stack:
        for proxy in proxies:
            stack.push_async_callback(proxy.aclose)
        await stack.enter_async_context(listening(handle, port, _LAST_SECONDS))
        yield


class _Proxy:
    def __init__(
        self, router: Router, recorder: Recorder, report: Callable[[str], None], base: str
    ) -> None:
        self.base = base
        self._router = router
        self._recorder = recorder
        self._report = report
        self._last_headers: set[tuple[bytes, bytes]] = set()
        self._prepared = asyncio.create_task(router.prepare())

    async def aclose(self) -> None:
        self._prepared.cancel()
        self._recorder.close()
        await self._router.close()

    def serves(self, incoming: Incoming) -> bool:
        given = incoming.target[: len(self.base) + 1]
        return hmac.compare_digest(given.encode(errors="replace"), f"{self.base}/".encode())

    async def handle(self, incoming: Incoming) -> None:
        if not self.serves(incoming):
            await incoming.respond(404)
            return
        path, _, query = incoming.target[len(self.base) :].partition("?")
        self._hide_keys(incoming.headers, query)
        request = answerer = None
        calls: list[RecordedCall | None] = []

        def begun() -> RecordedCall | None:
            if not calls and request and answerer:
                calls.append(self._begin(request, answerer))
            return calls[0] if calls else None

        try:
            if not self._prepared.done():
                await asyncio.shield(self._prepared)
            request = await self._read(incoming, path, query)
            answerer = self._router.route(request)
            if isinstance(answerer, Upstream):
                # It needs no steps, so it goes out first, and they open while the server works.
                asyncio.get_running_loop().call_soon(begun)
            else:
                request = replace(request, call=begun())
            async with answerer.answer(request) as reply:
                await _relay(incoming, reply, begun())
        except ModelError as error:
            if call := begun():
                call.fail(error, was_dropped=error.status is None)
            if error.status is None or incoming.has_started:
                incoming.break_off()  # the reply broke off, and so must ours
            else:
                body = error_body(protocol_serving(path), str(error), error.code, error.status)
                await incoming.respond(error.status, body, JSON_TYPE)
        finally:
            if call := begun():
                await call.abandon()

    def _hide_keys(self, headers: Headers, query: str) -> None:
        earlier, self._last_headers = self._last_headers, set(headers)
        new = self._last_headers - earlier  # most come again with each request
        values = [(name.decode(), value.decode(errors="replace")) for name, value in new]
        for name, value in values + parse_qsl(query) if query else values:
            if "idempotency" not in name.lower():  # a new one with every request, and no secret
                hide_secret_values({name: value})

    async def _read(self, incoming: Incoming, path: str, query: str) -> Request:
        if "websocket" in incoming.named.get("upgrade", "").lower():
            raise self._refusal("workbench record does not carry WebSockets.", 501)
        protocol = protocol_serving(path)
        is_traced = incoming.method == "POST" and (protocol or is_embedding(path))
        dropped = _OF_ONE_CONNECTION
        if is_traced and incoming.is_deflated:  # it is undone
            dropped |= {"content-encoding", "content-length"}
        headers = [h for h in incoming.headers if h[0].decode().lower() not in dropped]
        if not is_traced:
            content = incoming.pieces() if incoming.has_body else b""
            polls = ((each, each.polled(incoming.method, path)) for each in PROTOCOLS.values())
            protocol, polled = next((poll for poll in polls if poll[1]), (None, None))
            return Request(incoming.method, path, query, headers, content, protocol, None, polled)
        data = await self._body(incoming)
        try:
            body = _parsed(data)
        except ValueError as error:
            self._not_traced(path, error)
            return Request("POST", path, query, headers, data)
        return Request("POST", path, query, headers, data, protocol, body)

    def _begin(self, request: Request, server: Answerer) -> RecordedCall | None:
        if request.polled:
            return self._recorder.poll(request.polled, request.method, request.path, server)
        if request.body is not None:
            try:
                return self._recorder.begin(
                    request.protocol, request.path, request.body, request.named_headers, server
                )
            except ValueError as error:
                self._not_traced(request.path, error)
        return None

    def _not_traced(self, path: str, error: ValueError) -> None:
        problem = error if isinstance(error, DataError) else f"it {error}"
        self._report(f"A request to {one_line(path)} is not traced: {problem}.")

    async def _body(self, incoming: Incoming) -> bytes:
        try:
            data = await incoming.read(MAX_REQUEST_BYTES)
        except NetworkError:
            raise self._refusal("The request is not compressed as it says.", 400) from None
        if data is None:
            limit = MAX_REQUEST_BYTES / MEGABYTE
            raise self._refusal(f"The request is larger than the limit of {limit:g} MB.", 413)
        return data

    def _refusal(self, message: str, status: int) -> ModelError:
        self._report(message)
        return ModelError(message, code="refused", status=status)


def _parsed(data: bytes) -> JsonObject:
    """jiter is quicker. What it refuses, `read_json` accepts or explains."""
    try:
        is_small = len(data) < MAX_VALUES
        body = from_json(data, allow_inf_nan=False, cache_mode="keys") if is_small else None
    except ValueError:
        body = None
    if body is None or _may_be_too_deep(body):
        body = read_json(data.decode("utf-8-sig", errors="replace"))
    if type(body) is not dict:
        raise DataError("is not a JSON object")
    return body


def _may_be_too_deep(parsed: Json) -> bool:
    """What parsed JSON refers to is its members, so each level of a long history takes one call."""
    level = [parsed]
    for _ in range(MAX_NESTING):
        level = gc.get_referents(*level)
        if not level:
            break
    return bool(level)


async def _relay(incoming: Incoming, reply: Reply, call: RecordedCall | None) -> None:
    """Record each piece before the program gets it, since only that tells if it is the last."""
    headers = [header for header in reply.headers if header[0] not in _OF_ONE_CONNECTION]
    incoming.start(reply.status, headers)
    named = dict(headers)
    left = int(named["content-length"]) if "content-length" in named else None
    if call:
        call.respond(reply.status, named)
    async for piece in reply.pieces:
        if call:
            await call.feed(piece)
            if left is not None and (left := left - len(piece)) <= 0:
                await call.end()
        await incoming.write(piece)
    if call:
        await call.end()
