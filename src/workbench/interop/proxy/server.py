"""The HTTP server that a recorded program talks to."""

from __future__ import annotations

import asyncio
import hmac
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from functools import cache, partial
from urllib.parse import parse_qsl

from aiohttp import web

from workbench.core.errors import ModelError
from workbench.core.jsondata import DataError
from workbench.core.text import one_line
from workbench.interop.loopback import listening
from workbench.interop.proxy.calls import RecordedCall
from workbench.interop.proxy.exchange import JSON_TYPE, Answerer, Reply, Request, Router, error_body
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.upstream import Upstream
from workbench.protocols.embeddings import is_embedding
from workbench.protocols.registry import PROTOCOLS, protocol_serving
from workbench.storage.files import MEGABYTE
from workbench.traces.jsontext import read_json
from workbench.transport.address import hide_secret_values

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

    async def handle(incoming: web.BaseRequest) -> web.StreamResponse:
        proxy = next((proxy for proxy in proxies if proxy.serves(incoming)), None)
        return await proxy.handle(incoming) if proxy else web.Response(status=404)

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
        self._last_values: set[tuple[str, str]] = set()
        self._prepared = asyncio.create_task(router.prepare())

    async def aclose(self) -> None:
        self._prepared.cancel()
        self._recorder.close()
        await self._router.close()

    def serves(self, incoming: web.BaseRequest) -> bool:
        given = incoming.raw_path[: len(self.base) + 1]
        return hmac.compare_digest(given.encode(errors="replace"), f"{self.base}/".encode())

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        if not self.serves(incoming):
            return web.Response(status=404)
        path, _, query = incoming.raw_path[len(self.base) :].partition("?")
        self._hide_keys(incoming.headers, query)
        begun = None
        try:
            await asyncio.shield(self._prepared)
            request = await self._read(incoming, path, query)
            answerer = self._router.route(request)
            begun = cache(partial(self._begin, request, answerer))
            if isinstance(answerer, Upstream):
                # It needs no steps, so it goes out first, and they open while the server works.
                asyncio.get_running_loop().call_soon(begun)
            else:
                request = replace(request, call=begun())
            async with answerer.answer(request) as reply:
                return await _relay(incoming, reply, begun())
        except ModelError as error:
            if begun and (call := begun()):
                call.fail(error, was_dropped=error.status is None)
            if error.status is None and incoming.transport:
                incoming.transport.close()  # the reply broke off, and so must ours
            body = error_body(protocol_serving(path), str(error), error.code, error.status or 502)
            return web.Response(status=error.status or 502, body=body, content_type=JSON_TYPE)
        finally:
            if begun and (call := begun()):
                await call.abandon()

    def _hide_keys(self, headers: Mapping[str, str], query: str) -> None:
        values = {*headers.items(), *(parse_qsl(query) if query else ())}
        for name, value in values - self._last_values:  # most come again with each request
            if "idempotency" not in name.lower():  # a new one with every request, and no secret
                hide_secret_values({name: value})
        self._last_values = values

    async def _read(self, incoming: web.BaseRequest, path: str, query: str) -> Request:
        if "websocket" in incoming.headers.get("Upgrade", "").lower():
            raise self._refusal("workbench record does not carry WebSockets.", 501)
        if incoming.headers.get("Expect", "").lower() == "100-continue":
            await incoming.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        dropped = _OF_ONE_CONNECTION
        if "Content-Encoding" in incoming.headers:  # aiohttp has undone it
            dropped |= {"content-encoding", "content-length"}
        headers = [h for h in incoming.raw_headers if h[0].decode("latin-1").lower() not in dropped]
        protocol = protocol_serving(path)
        is_traced = protocol or is_embedding(path)
        if not is_traced or incoming.method != "POST":
            content = incoming.content.iter_any() if incoming.body_exists else b""
            polls = ((each, each.polled(incoming.method, path)) for each in PROTOCOLS.values())
            protocol, polled = next((poll for poll in polls if poll[1]), (None, None))
            return Request(incoming.method, path, query, headers, content, protocol, None, polled)
        data = await self._body(incoming)
        try:
            body = read_json(data.decode("utf-8-sig", errors="replace"))
            if type(body) is not dict:
                raise DataError("is not a JSON object")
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

    async def _body(self, incoming: web.BaseRequest) -> bytes:
        data = bytearray()
        async for piece in incoming.content.iter_any():
            data += piece
            if max(len(data), incoming.content_length or 0) > MAX_REQUEST_BYTES:
                limit = MAX_REQUEST_BYTES / MEGABYTE
                raise self._refusal(f"The request is larger than the limit of {limit:g} MB.", 413)
        return bytes(data)

    def _refusal(self, message: str, status: int) -> ModelError:
        self._report(message)
        return ModelError(message, code="refused", status=status)


async def _relay(
    incoming: web.BaseRequest, reply: Reply, call: RecordedCall | None
) -> web.StreamResponse:
    """Record each piece before the program gets it, so that its next call finds this one stored."""
    headers = [header for header in reply.headers if header[0] not in _OF_ONE_CONNECTION]
    response = web.StreamResponse(status=reply.status, headers=headers)
    left = response.content_length
    if call:
        call.respond(reply.status, dict(headers))
    await response.prepare(incoming)
    async for piece in reply.pieces:
        if call:
            await call.feed(piece)
            if left is not None and (left := left - len(piece)) <= 0:
                await call.end()
        await response.write(piece)
    if call:
        await call.end()
    return response
