"""What the proxy's server and whoever answers for it hand each other."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from workbench.core.errors import ModelError
from workbench.core.jsondata import JsonObject
from workbench.interop.proxy.calls import Origin, RecordedCall
from workbench.protocols.interface import WireProtocol
from workbench.protocols.registry import DEFAULT_PROTOCOL

Headers = Sequence[tuple[bytes, bytes]]
JSON_TYPE = "application/json"


@dataclass(frozen=True)
class Request:
    """A program's request. `path` and `query` are as they were sent, after the base address."""

    method: str
    path: str
    query: str
    headers: Headers
    content: bytes | AsyncIterator[bytes]
    protocol: WireProtocol | None = None
    body: JsonObject | None = None
    """Set for a chat or embedding request."""
    polled: str | None = None
    """The id of an answer from an earlier request, if this one fetches or cancels it."""
    call: RecordedCall | None = None
    """Set for a request that is traced, unless it goes straight to the real server."""

    @property
    def named_headers(self) -> dict[str, str]:
        """By their names in lower case, with the values of a repeated one joined."""
        named: dict[str, str] = {}
        for raw, value in self.headers:
            name, text = raw.decode("latin-1").lower(), value.decode("latin-1")
            named[name] = f"{named[name]},{text}" if name in named else text
        return named


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Sequence[tuple[str, str]]
    pieces: AsyncIterator[bytes]

    @classmethod
    def of(
        cls, status: int, media_type: str, pieces: Iterable[bytes], error: ModelError | None = None
    ) -> Reply:
        return cls(status, [("content-type", media_type)], given(pieces, error))

    @classmethod
    def of_json(cls, body: JsonObject) -> Reply:
        return cls.of(200, JSON_TYPE, [json.dumps(body).encode()])


async def given(pieces: Iterable[bytes], error: ModelError | None) -> AsyncIterator[bytes]:
    """Yield `pieces`, and then break off with `error` if there is one."""
    for piece in pieces:
        yield piece
    if error:
        raise error


class Answerer(Origin, Protocol):
    """The real server, or a recording."""

    def answer(self, request: Request) -> AbstractAsyncContextManager[Reply]:
        """Give the reply. A ModelError, also from its pieces, means that there is none."""


class Router(Protocol):
    """Chooses who answers each request."""

    async def prepare(self) -> None:
        """Do what the first request would otherwise wait for."""

    def route(self, request: Request) -> Answerer:
        """A ModelError means that nobody may get the request."""

    async def close(self) -> None: ...


def error_body(protocol: WireProtocol | None, message: str, code: str, status: int) -> bytes:
    """Return an error as the provider writes it, so that the program's SDK shows its message."""
    return json.dumps((protocol or DEFAULT_PROTOCOL).error_body(message, code, status)).encode()
