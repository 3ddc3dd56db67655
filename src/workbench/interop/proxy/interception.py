"""Sending this process's own model calls to the proxy, whatever address their client was given.

It hooks the HTTP libraries under the SDKs, so a client that was made earlier is covered too.
"""

from __future__ import annotations

import json
import re
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias
from urllib.parse import urlsplit, urlunsplit

from workbench.interop.proxy.exchange import Request
from workbench.protocols.embeddings import is_embedding
from workbench.protocols.registry import PROTOCOLS, protocol_serving
from workbench.transport.address import Address
from workbench.transport.direct import ModelServerClient

SERVER_HEADER = "x-workbench-server"
_VERSIONED = re.compile(r"(.*/v\d\w*)(/.*)")
_NAMES_MODEL = re.compile(r"/(deployments|models)/")

Divert: TypeAlias = Callable[[str, str, Callable[[], object]], str | None]
"""Gets a request's method, its URL and what reads its body. Returns the proxy's address or None."""
Hook: TypeAlias = Callable[[Any, Divert], Any]
"""Gets a library's method, and returns the one to put in its place."""


def split_url(url: str) -> tuple[str, str]:
    """Return the server's base address, which ends with the API's version, and the path."""
    parts = urlsplit(url)
    base, path = found.groups() if (found := _VERSIONED.fullmatch(parts.path)) else ("", parts.path)
    return urlunsplit((parts.scheme, parts.netloc, base, "", "")), path


def is_model_call(method: str, url: str, read_body: Callable[[], object]) -> bool:
    """Other services have a `/messages` too, so the request must also name a model."""
    path = split_url(url)[1]
    if method != "POST" or not (protocol_serving(path) or is_embedding(path)):
        return False
    if _NAMES_MODEL.search(path):
        return True
    body = read_body()
    if isinstance(body, str | bytes):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return False
    elif body is not None and not isinstance(body, dict | list):
        return True  # a stream, which cannot be read twice
    return isinstance(body, dict) and ("model" in body or "prompt" in body)


def is_poll(method: str, url: str) -> bool:
    return any(each.polled(method, split_url(url)[1]) for each in PROTOCOLS.values())


def server_named(request: Request) -> str | None:
    named = (value for name, value in request.headers if name.lower() == SERVER_HEADER.encode())
    return next(named, b"").decode() or None


def intercepting(divert: Divert) -> AbstractContextManager[None]:
    return hooked_by(_hooks(), divert)


@contextmanager
def hooked_by(hooks: Iterable[tuple[type, str, Hook]], divert: Divert) -> Iterator[None]:
    """A hook that an instrumentation has wrapped meanwhile stays in place, and does nothing."""
    placed: list[tuple[type, str, object, object]] = []

    def while_placed(method: str, url: str, read_body: Callable[[], object]) -> str | None:
        return divert(method, url, read_body) if placed else None

    try:
        for owner, name, hook in hooks:
            before = vars(owner)[name]
            setattr(owner, name, ours := hook(getattr(owner, name), while_placed))
            placed.append((owner, name, before, ours))
        yield
    finally:
        while placed:
            owner, name, before, ours = placed.pop()
            if vars(owner).get(name) is ours:
                setattr(owner, name, before)


def _hooks() -> Iterator[tuple[type, str, Hook]]:
    yield urllib.request.OpenerDirector, "open", _urllib_hook
    if find_spec("aiohttp"):
        yield import_module("aiohttp").ClientSession, "_request", _aiohttp_hook
    yield ModelServerClient, "send", _direct_hook
    for name in filter(find_spec, ("httpx", "httpx2")):
        yield import_module(name).HTTPTransport, "handle_request", _httpx_hook
        yield import_module(name).AsyncHTTPTransport, "handle_async_request", _async_httpx_hook
    if find_spec("requests"):
        yield import_module("requests.adapters").HTTPAdapter, "send", _requests_hook


def _diverted(proxy: str, url: str, headers: Any) -> tuple[str, dict[str, str]]:
    """Return the URL and the headers that the proxy gets."""
    (server, path), query = split_url(url), urlsplit(url).query
    given = dict(headers or {}).items()
    kept = {name: value for name, value in given if name.lower() not in ("host", "connection")}
    kept |= {SERVER_HEADER: server, "Host": urlsplit(proxy).netloc, "Connection": "close"}
    return proxy + path + (query and f"?{query}"), kept


def _httpx_parts(name: str, proxy: str, request: Any) -> tuple[Any, Any]:
    """The client's own transport may be bound to an HTTP proxy or to a socket file."""
    library = import_module(type(request).__module__.partition(".")[0])
    url, headers = _diverted(proxy, str(request.url), request.headers)
    new = library.Request(
        request.method, url, headers=headers, stream=request.stream, extensions=request.extensions
    )
    return getattr(library, name)(verify=False), new  # plain HTTP needs no authorities loaded


def _httpx_body(request: Any) -> object:
    try:
        return request.content
    except RuntimeError:  # RequestNotRead
        return request.stream


def _httpx_hook(send: Any, divert: Divert) -> Any:
    def hooked(self: Any, request: Any) -> Any:
        if proxy := divert(request.method, str(request.url), lambda: _httpx_body(request)):
            self, request = _httpx_parts("HTTPTransport", proxy, request)
        return send(self, request)

    return hooked


def _async_httpx_hook(send: Any, divert: Divert) -> Any:
    async def hooked(self: Any, request: Any) -> Any:
        if proxy := divert(request.method, str(request.url), lambda: _httpx_body(request)):
            self, request = _httpx_parts("AsyncHTTPTransport", proxy, request)
        return await send(self, request)

    return hooked


def _direct_hook(send: Any, divert: Divert) -> Any:
    async def hooked(self: Any, url: str, headers: Any, body: bytes | None, timeout: float) -> Any:
        if proxy := divert("GET" if body is None else "POST", url, lambda: body):
            self = ModelServerClient(Address(proxy))
            url, headers = _diverted(proxy, url, headers)
        return await send(self, url, headers, body, timeout)

    return hooked


def _requests_hook(send: Any, divert: Divert) -> Any:
    def hooked(self: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if proxy := divert(request.method, request.url, lambda: request.body):
            url, headers = _diverted(proxy, request.url, request.headers)
            request = request.copy()
            request.url = url
            request.prepare_headers(headers)
            options["proxies"] = {}
        return send(self, request, *arguments, **options)

    return hooked


def _aiohttp_hook(send: Any, divert: Divert) -> Any:
    async def hooked(self: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        url = str(self._build_url(str_or_url))
        if proxy := divert(method.upper(), url, lambda: options.get("json") or options.get("data")):
            url, options["headers"] = _diverted(proxy, url, options.get("headers"))
            str_or_url, options["proxy"] = import_module("yarl").URL(url, encoded=True), None
        return await send(self, method, str_or_url, **options)

    return hooked


def _urllib_hook(send: Any, divert: Divert) -> Any:
    def hooked(self: Any, fullurl: Any, data: Any = None, *arguments: Any, **options: Any) -> Any:
        asked = urllib.request.Request(fullurl) if isinstance(fullurl, str) else fullurl
        body = asked.data if data is None else data
        method = getattr(asked, "method", None) or ("GET" if body is None else "POST")
        if proxy := divert(method, asked.full_url, lambda: body):
            url, headers = _diverted(proxy, asked.full_url, asked.header_items())
            fullurl = urllib.request.Request(url, body, headers, method=method)
            self = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return send(self, fullurl, data, *arguments, **options)

    return hooked
