"""HTTP through the openai SDK. Its import is slow, so `attempts` does it on first use."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import httpx2
import openai

from workbench.core import forks
from workbench.core.errors import ConfigError
from workbench.core.running import in_thread
from workbench.core.text import one_line
from workbench.models.wire.endpoint import Address, Endpoint
from workbench.models.wire.failures import AttemptError, cut_short, refusal

_CONNECT_SECONDS = 10
_ERROR_BYTES = 64_000
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "User-Agent": "assistant-workbench",
}


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        # The SDK's own would carry OPENAI_ORG_ID and OPENAI_CUSTOM_HEADERS to any server.
        return dict(_HEADERS)


class _LoopClients:
    """The clients of one event loop, one for each site. They close when the loop shuts down."""

    def __init__(self) -> None:
        self._clients: dict[str, _Client] = {}
        self._lock = asyncio.Lock()
        self._lifetime: AsyncGenerator[None] | None = None

    async def client(self, address: Address) -> _Client:
        if address.site not in self._clients:
            async with self._lock:
                if self._lifetime is None:
                    self._lifetime = self._close_with_loop()
                    await anext(self._lifetime)
                if address.site not in self._clients:
                    self._clients[address.site] = await in_thread(_new_client, address)
        return self._clients[address.site]

    async def _close_with_loop(self) -> AsyncGenerator[None]:
        """A loop has no hook for its end, but it closes the async generators that it started."""
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            if _by_loop.get(loop) is self:
                del _by_loop[loop]
                for client in self._clients.values():
                    await client.close()


_by_loop: dict[asyncio.AbstractEventLoop, _LoopClients] = {}


def _forget_clients() -> None:
    """A child that used its parent's connections would read answers meant for another process."""
    forks.abandon(*_by_loop.items())
    _by_loop.clear()


forks.reset_in_child(_forget_clients)


def _loop_clients() -> _LoopClients:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for other in list(_by_loop):
            if other.is_closed():  # without shutting down: its sockets go with their objects
                _by_loop.pop(other, None)
        _by_loop[loop] = _LoopClients()
    return _by_loop[loop]


def _new_client(address: Address) -> _Client:
    places = tuple((name, os.environ[name]) for name in _CA_VARIABLES if os.environ.get(name))
    try:
        http_client = httpx2.AsyncClient(
            # Loading authorities takes tens of milliseconds, which plain HTTP can do without.
            verify=_trusting(places)
            if address.is_secure
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not address.is_loopback,  # a proxy cannot reach this machine's loopback
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
            event_hooks={"response": [_raise_refusal]},
        )
    except (ValueError, ImportError, httpx2.InvalidURL) as error:
        raise ConfigError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. It must be an "
            "http:// or https:// address, or socks5:// with the socksio package installed."
        ) from error
    return _Client(api_key="unused", base_url=address.site, http_client=http_client, max_retries=0)


@lru_cache(maxsize=4)
def _trusting(places: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Trust the system's certificate authorities, and those that the variables name."""
    context = httpx2.create_ssl_context(trust_env=False)
    for variable, place in places:
        try:
            if variable == "SSL_CERT_DIR" or os.path.isdir(place):
                context.load_verify_locations(capath=place)
            else:
                context.load_verify_locations(cafile=place)
        except OSError as error:
            message = f"{variable} names {place}, which is not a readable file of PEM certificates."
            raise ConfigError(message) from error
    return context


async def _raise_refusal(response: httpx2.Response) -> None:
    """Read an error here, because the SDK would read its body without a limit."""
    if response.is_success:
        return
    body = b""
    with suppress(httpx2.HTTPError):
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > _ERROR_BYTES:
                break
    raise refusal(response.status_code, response.headers, body[:_ERROR_BYTES])


@asynccontextmanager
async def open_reply(
    endpoint: Endpoint, path: str, body: bytes | None
) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
    """Send a request; give the reply's status and bytes. Leaving early closes the connection."""
    address = endpoint.address
    headers: dict[str, Any] = {"Authorization": openai.omit, **await endpoint.headers()}
    client = await _loop_clients().client(address)
    url = f"{address.url}/{path}{address.query}"
    timeout = httpx2.Timeout(endpoint.timeout, connect=min(endpoint.timeout, _CONNECT_SECONDS))
    options: openai.RequestOptions = {"headers": headers, "timeout": timeout}
    try:
        send: Any = client.get if body is None else partial(client.post, content=body)
        # Asked for the response itself, the SDK leaves the bytes alone, though its types disagree.
        response: httpx2.Response = await send(
            url, cast_to=httpx2.Response, options=options, stream=True
        )
        async with aclosing(response):
            yield response.status_code, response.aiter_bytes()
    except openai.APIConnectionError as error:
        raise _described(error.__cause__ or error, endpoint) from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
        raise _described(error, endpoint) from None


def _described(error: BaseException, endpoint: Endpoint) -> AttemptError:
    if isinstance(error, httpx2.ReadTimeout | httpx2.WriteTimeout):
        message = f"The server sent nothing for {endpoint.timeout:g} s."
        return AttemptError(message, code="timeout", transient=True)
    reason = one_line(str(error), 200) or "it did not answer in time"
    if "CERTIFICATE_VERIFY_FAILED" in reason or "certificate" in reason:
        return AttemptError(f"The server's certificate is not trusted: {reason}", code="untrusted")
    if isinstance(error, httpx2.ProxyError):
        return AttemptError(f"The proxy refused the connection: {reason}", code="unreachable")
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
        transient = not endpoint.address.is_loopback and "SSL" not in reason
        message = f"Cannot connect to the server: {reason}"
        return AttemptError(message, code="unreachable", transient=transient)
    return cut_short()
