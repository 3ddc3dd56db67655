"""A request, and its response as one kind of stream of bytes, whichever client sent it."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.concurrency import in_thread
from workbench.transport.address import Address
from workbench.transport.errors import ERROR_BYTES, NetworkError, StatusError, is_http_error
from workbench.transport.reuse import closes_after, retire_connection

HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "User-Agent": "assistant-workbench",
}


@dataclass(frozen=True)
class HttpRequest:
    """A POST of JSON, or without a `body` a GET. `timeout` is in seconds of silence."""

    address: Address
    path: str
    headers: Mapping[str, str]
    body: bytes | None
    timeout: float

    @property
    def url(self) -> str:
        query = self.address.query.replace("?", "&", 1) if "?" in self.path else self.address.query
        return f"{self.address.url}/{self.path}{query}"


class HttpReply(ABC):
    """An open response. Its `headers` are found by their names in lower case."""

    def __init__(
        self, status: int, headers: Mapping[str, str], sent_headers: Mapping[str, str]
    ) -> None:
        self.status = status
        self.headers = headers
        self.sent_headers = sent_headers

    @abstractmethod
    def pieces(self) -> AsyncIterator[bytes]: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def raise_refusal(self) -> None:
        """Raise StatusError unless the status is one of success. An endless body is not read."""
        if 200 <= self.status < 300:
            return
        body = b""
        try:
            async for piece in self.pieces():
                body += piece
                if len(body) > ERROR_BYTES:
                    break
        except Exception as error:
            if not (is_http_error(error) or isinstance(error, NetworkError)):
                raise
        raise StatusError(self.status, self.headers, body)


class HttpxReply(HttpReply):
    """A sync client's is read on other threads, so that the loop never waits."""

    def __init__(self, response: Any, *, is_async: bool) -> None:
        super().__init__(response.status_code, response.headers, response.request.headers)
        self._response = response
        self._is_async = is_async
        if is_async and closes_after(response.headers):
            retire_connection(response)

    def pieces(self) -> AsyncIterator[bytes]:
        response = self._response
        return response.aiter_bytes() if self._is_async else _in_threads(response.iter_bytes())

    async def close(self) -> None:
        if self._is_async:
            await self._response.aclose()
        else:
            self._response.close()


async def reply_from(send: Callable[..., Any], *args: Any, **kwargs: Any) -> HttpReply:
    """Call a sync or async client's method that gives a streamed response."""
    if inspect.iscoroutinefunction(inspect.unwrap(send)):
        return HttpxReply(await send(*args, **kwargs), is_async=True)
    return HttpxReply(await in_thread(send, *args, **kwargs), is_async=False)


async def _in_threads(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (piece := await in_thread(lambda: next(pieces, None))) is not None:
        yield piece
