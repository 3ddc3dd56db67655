"""The factory's certificates and proxies, for a library that is built on `requests`."""

from __future__ import annotations

from typing import Any

import requests
from requests.adapters import HTTPAdapter

from workbench.transport.address import Address
from workbench.transport.clients import new_ssl_context, uses_proxies
from workbench.transport.errors import CERTIFICATE_ADVICE


def new_session(address: Address) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # or one variable's authorities would replace all others
    if uses_proxies(address):
        session.proxies = requests.utils.get_environ_proxies(address.url)
    if address.is_secure:
        session.mount("https://", _TrustingAdapter())
    return session


class _TrustingAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__()
        self._context = new_ssl_context()  # its own, since urllib3 adds to it

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": self._context}

    def send(self, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            return super().send(*args, **kwargs)
        except requests.exceptions.SSLError as error:
            if "certificate" not in str(error).lower():
                raise
            # As a connection error it would be tried again until time is up, and its cause lost.
            message = f"The server's certificate is not trusted. {CERTIFICATE_ADVICE}"
            raise requests.RequestException(message) from error
