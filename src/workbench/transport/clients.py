"""The HTTP client factory. Models, `record`, MCP, downloads and telemetry all connect this way."""

from __future__ import annotations

import os
import platform
import ssl
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from workbench.core.errors import ConfigError
from workbench.transport.address import Address

CONNECT_SECONDS = 10
IDLE_CONNECTIONS = 32
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_Client = TypeVar("_Client")


def new_client(kind: type[_Client], address: Address, **options: Any) -> _Client:
    """Make a sync or async client, of httpx2 or httpx, for the server at `address`.

    Unless `options` say otherwise, it follows no redirect, and only connecting has a time limit.
    """
    library = library_of(kind)
    # Loading authorities takes tens of milliseconds, which plain HTTP can do without.
    may_use_tls = address.is_secure or options.get("follow_redirects")
    defaults = {
        "verify": shared_ssl_context() if may_use_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "trust_env": uses_proxies(address),
        "timeout": library.Timeout(None, connect=CONNECT_SECONDS),
        "limits": library.Limits(max_connections=None, max_keepalive_connections=IDLE_CONNECTIONS),
    }
    try:
        return kind(**defaults | options)
    except (ValueError, ImportError, library.InvalidURL) as error:
        raise ConfigError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. It must be an "
            "http:// or https:// address, or socks5:// with the socksio package installed."
        ) from error


def library_of(kind: type) -> ModuleType:
    """Return httpx2 or httpx, whichever a class of client is built on."""
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return import_module(next(name for name in packages if name in ("httpx2", "httpx")))


def uses_proxies(address: Address) -> bool:
    """Whether the proxy variables apply. A proxy cannot reach this machine's loopback."""
    return not address.is_loopback


def is_proxied(address: Address) -> bool:
    """Whether a proxy may stand in between. Only httpx knows SOCKS, ALL_PROXY and NO_PROXY."""
    is_named = any(name.lower().endswith("_proxy") for name in os.environ)
    if not uses_proxies(address) or (platform.system() == "Linux" and not is_named):
        return False  # other systems also have a setting of their own
    from urllib.request import getproxies

    return bool(getproxies().keys() & {"http", "https", "all"})


def shared_ssl_context() -> ssl.SSLContext:
    """As `new_ssl_context`, for those who do not change it."""
    return _shared_context(_authorities())


def new_ssl_context() -> ssl.SSLContext:
    """Trust the system's certificate authorities, and those that the variables name."""
    return _context(_authorities())


def _authorities() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in _CA_VARIABLES if os.environ.get(name))


def _context(authorities: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    context = _system_context()
    # The variables often name the same large file, which is read once.
    for path, variable in {path: variable for variable, path in authorities}.items():
        try:
            if variable == "SSL_CERT_DIR" or os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
        except OSError as error:
            message = f"{variable} names {path}, which is not a readable file of PEM certificates."
            raise ConfigError(message) from error
    return context


def _system_context() -> ssl.SSLContext:
    """What httpx trusts. Its import is slow, so it is asked only where the system is unusual."""
    if platform.system() in ("Darwin", "Windows"):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    paths = ssl.get_default_verify_paths()
    file, folder = Path(paths.openssl_cafile), Path(paths.openssl_capath)
    if file.is_file() or any(folder.glob("*.0")):
        cafile, capath = file if file.is_file() else None, folder if folder.is_dir() else None
        return ssl.create_default_context(cafile=cafile, capath=capath)
    import httpx2

    return httpx2.create_ssl_context(trust_env=False)


_shared_context = lru_cache(maxsize=4)(_context)
