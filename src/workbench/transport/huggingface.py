"""The factory's client, lent to huggingface-hub, which has one client for the whole process."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx2
from huggingface_hub import set_client_factory
from huggingface_hub.utils import _http

from workbench.core import forks
from workbench.transport.address import Address
from workbench.transport.clients import CONNECT_SECONDS, new_client
from workbench.transport.errors import connection_error

_TIMEOUT = httpx2.Timeout(60, connect=CONNECT_SECONDS)

_lock = forks.Lock()
_borrowers: set[object] = set()


@contextmanager
def hub_connection(address: Address, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Inside, the hub is reached with our client, unless the program has set its own."""
    borrower = object()
    with _lock:
        if _borrowers or _http._GLOBAL_CLIENT_FACTORY is _http.default_client_factory:
            if not _borrowers:
                set_client_factory(partial(_new_hub_client, address))
            _borrowers.add(borrower)
    try:
        with _quiet_log(on_wait):
            yield
    finally:
        with _lock:
            if _borrowers == {borrower}:
                set_client_factory(_http.default_client_factory)
            _borrowers.discard(borrower)


class _HubClient(httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.extensions["timeout"]["read"] is None:  # the hub would wait for ever
            request.extensions["timeout"] = _TIMEOUT.as_dict()
        try:
            return super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            # With no network or a wrong certificate, the hub would try again for half a minute.
            raise connection_error(error) from None


def _new_hub_client(address: Address) -> httpx2.Client:
    return new_client(
        _HubClient,
        address,
        follow_redirects=True,  # to the files' host, which is not sent the token
        event_hooks={"request": [_http.hf_request_event_hook]},  # it enforces HF_HUB_OFFLINE
    )


@contextmanager
def _quiet_log(on_wait: Callable[[str], None]) -> Iterator[None]:
    """The hub logs to standard error, across the screen. Of this thread's, only waits are news."""
    thread, handlers = threading.get_ident(), list(logging.getLogger("huggingface_hub").handlers)

    def is_shown(record: logging.LogRecord) -> bool:
        if record.thread != thread or record.levelno < logging.WARNING:
            return True
        if "[Retry " in (message := record.getMessage()):
            on_wait(f"Hugging Face: {message}")
        return False

    for handler in handlers:
        handler.addFilter(is_shown)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_shown)
