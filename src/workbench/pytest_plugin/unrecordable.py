"""Noticing the model calls that the marker cannot record, so that none is sent in silence."""

from __future__ import annotations

import http.client
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn
from urllib.parse import urlsplit

from workbench.experiments.suites.credentials import hidden
from workbench.interop.proxy.interception import Divert, Hook, hooked_by, is_model_call

_ADVICE = (
    "Replace that client with a mock, or let the call reach its server in every run: add a "
    "pattern for its address to workbench_passthrough in pytest's configuration."
)
_MODEL_PATH = re.compile(
    r"""/model/.+/(invoke|converse)[a-z-]*$ | /retrieveAndGenerate | /agentAliases/.+/text$
    | /(endpoints|runtimes)/.+/invocations[a-z-]*$ | /deployments/.+/completions$
    | /(models|endpoints)/.+:\w*([pP]redict|[gG]enerate|[eE]mbed)\w*$
    | /audio/(speech|transcriptions|translations)$ | /images/(generations|edits|variations)$""",
    re.VERBOSE,
)
_COUNTING_PATH = re.compile(r"(?i)(count_?tokens|input_tokens|tokenize)$")
_MODEL_SOCKET = re.compile(r"/(realtime|responses)$|BidiGenerate")
_MODEL_METHOD = re.compile(r"Predict|Generat|Infer|Embed|Completion|Rerank|[./]Chat/")
_INPUTS = {"messages", "prompt", "input", "inputs", "contents", "texts", "documents"}


class RefusedCall(RuntimeError):
    """The program gets this in place of an answer. The test fails even if it is caught."""


class Refusals:
    def __init__(self, passthrough: Sequence[re.Pattern[str]]) -> None:
        self._passthrough = passthrough
        self._reasons: dict[str, None] = {}

    def lets_pass(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._passthrough)

    def refuse(self, url: str, why: str) -> NoReturn:
        parts = urlsplit(url)
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        reason = hidden(f"A model call to {shown} was stopped, because {why}.")
        self.note(reason)
        raise RefusedCall(reason)

    def note(self, reason: str) -> None:
        self._reasons[reason] = None

    def take(self) -> str:
        """Return the report of those refused since the last time, or an empty text."""
        reasons, self._reasons = self._reasons, {}
        return "\n".join([*reasons, _ADVICE]) if reasons else ""


def why_unrecordable(method: str, url: str, read_body: Callable[[], object]) -> str | None:
    """Return None for a request that does not look like a model call."""
    parts = urlsplit(url)
    if parts.scheme == "grpc":
        return "the marker cannot record gRPC" if _MODEL_METHOD.search(parts.path) else None
    if method == "GET" and parts.scheme in ("ws", "wss") and _MODEL_SOCKET.search(parts.path):
        return "the marker cannot record a WebSocket"
    if method != "POST" or _COUNTING_PATH.search(parts.path):
        return None
    if is_model_call(method, url, read_body):
        return "the marker records only from httpx, httpx2, requests, aiohttp and urllib"
    if _MODEL_PATH.search(parts.path) or _names_model_and_input(read_body()):
        return "the marker cannot record this API"
    return None


def _names_model_and_input(body: object) -> bool:
    if isinstance(body, str | bytes):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return False
    return isinstance(body, dict) and "model" in body and not _INPUTS.isdisjoint(body)


def watching(check: Divert) -> AbstractContextManager[None]:
    """Show `check` the requests of the libraries that cannot be diverted. It may raise."""
    return hooked_by(_hooks(), check)


def _hooks() -> Iterator[tuple[type, str, Hook]]:
    yield http.client.HTTPConnection, "request", _http_hook
    if find_spec("urllib3"):  # botocore is built on it
        yield import_module("urllib3").HTTPConnectionPool, "urlopen", _http_hook
    if find_spec("websockets"):
        yield import_module("websockets.client").ClientProtocol, "send_request", _websocket_hook
    if find_spec("grpc"):
        for module in map(import_module, ("grpc._channel", "grpc.aio._channel")):
            for name, owner in vars(module).items():
                if name.endswith("MultiCallable"):
                    calls = vars(owner).keys() & {"__call__", "with_call", "future"}
                    yield from ((owner, call, _grpc_hook) for call in calls)


def _http_hook(send: Any, check: Divert) -> Any:
    def hooked(self: Any, method: str, url: str, body: Any = None, *rest: Any, **more: Any) -> Any:
        scheme = getattr(self, "scheme", None) or ("https" if self.default_port == 443 else "http")
        host = f"[{self.host}]" if ":" in self.host else self.host
        server = f"{scheme}://{host}" + (f":{self.port}" if self.port not in (None, 443) else "")
        check(method.upper(), server + url if url.startswith("/") else url, lambda: body)
        return send(self, method, url, body, *rest, **more)

    return hooked


def _websocket_hook(send: Any, check: Divert) -> Any:
    def hooked(self: Any, request: Any) -> Any:
        check("GET", f"ws://{request.headers.get_all('Host')[0]}{request.path}", lambda: None)
        return send(self, request)

    return hooked


def _grpc_hook(send: Any, check: Divert) -> Any:
    def hooked(self: Any, *arguments: Any, **options: Any) -> Any:
        method = self._method.decode() if isinstance(self._method, bytes) else self._method
        check("POST", f"grpc:{method}", lambda: None)
        return send(self, *arguments, **options)

    return hooked
