"""The way that a model's requests take. Every way gives the reply as a stream of bytes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError
from workbench.core.secrets import register_secret
from workbench.transport.address import hide_secret_values
from workbench.transport.errors import connection_error, is_http_error
from workbench.transport.replies import HttpReply, HttpRequest

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

_loaded: dict[str, Callable[[HttpRequest, Any], Awaitable[HttpReply]]] = {}


class HttpClient(Protocol):
    """A `Client` or `AsyncClient`, of httpx2 or httpx."""

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def build_request(self) -> Callable[..., object]: ...

    @property
    def send(self) -> Callable[..., object]: ...


class Route:
    """Straight to the server, or through the openai SDK; on our client, or on the user's own."""

    def __init__(
        self,
        uses_sdk: bool = False,
        *,
        http_client: HttpClient | None = None,
        client: OpenAI | AsyncOpenAI | None = None,
    ) -> None:
        self._client = http_client if client is None else client
        self._sdk_client = client
        through_sdk = client is not None or (uses_sdk and http_client is None)
        way = "sdk" if through_sdk else "direct" if http_client is None else "httpx_client"
        self._module = f"workbench.transport.{way}"
        if client is not None:
            _require(client, "client", "openai", "OpenAI")
            hide_secret_values({k: v for k, v in client.default_headers.items() if type(v) is str})
            register_secret(client.api_key, self)
        elif http_client is not None:
            _require(http_client, "http_client", "httpx", "Client")
            hide_secret_values(http_client.headers, self)

    @property
    def client_timeout(self) -> float | None:
        """The seconds of silence that the user's SDK client allows."""
        timeout = self._sdk_client.timeout if self._sdk_client else None
        return timeout if timeout is None or isinstance(timeout, int | float) else timeout.read

    def load(self) -> None:
        """Do the slow import that a first request would otherwise wait for. This blocks."""
        _loaded[self._module] = import_module(self._module).send

    async def prepare(self) -> None:
        if self._module not in _loaded:
            await in_thread(self.load)

    @asynccontextmanager
    async def open(self, request: HttpRequest) -> AsyncIterator[HttpReply]:
        """Send a request, or raise StatusError or NetworkError. Leaving early hangs up."""
        await self.prepare()
        try:
            reply = await _loaded[self._module](request, self._client)
            if self._client is not None:  # it may fetch a new token for each request
                hide_secret_values(reply.sent_headers, self)
            try:
                await reply.raise_refusal()
                yield reply
            finally:
                await reply.close()
        except Exception as error:
            if is_http_error(error):
                raise connection_error(error) from None
            raise


def _require(given: object, option: str, package: str, name: str) -> None:
    """Go by names, since importing the classes to compare would be slow."""
    kinds = (kind for kind in type(given).__mro__ if kind.__module__.startswith(package))
    if not any(kind.__name__ in (name, f"Async{name}") for kind in kinds):
        raise ConfigError(
            f"{option} must be an {package}.{name} or {package}.Async{name}, "
            f"not {type(given).__name__}."
        )
