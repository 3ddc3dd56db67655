"""A server's address and headers, checked, with the secrets in them hidden."""

from __future__ import annotations

import base64
import ipaddress
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from workbench.core.errors import ConfigError
from workbench.core.keyforms import is_dummy, may_be_ordinary, names_a_secret
from workbench.core.secret_names import without_scheme
from workbench.core.secrets import register_secret
from workbench.core.text import one_line

_VERSION = re.compile(r"/v\d+(alpha|beta)?\d*(?![^/])")
_PASTED_PATH = re.compile(r"/(chat/completions|responses|embeddings|rerank|moderations)$")


def joined(base_url: str, path: str) -> str:
    """Put a client's path after a base address. Clients differ on which holds the API's version."""
    if _VERSION.match(path):
        base_url = re.sub(rf"(?<!/){_VERSION.pattern}$", "", base_url.removesuffix(path))
    return base_url + path


class Address:
    """A base URL. `url` is safe to store and show: it has no password and no query."""

    def __init__(self, base_url: str) -> None:
        try:
            parts = urlsplit(base_url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[\s\x00-\x1f]", base_url.strip()):
            shown = one_line(re.sub(r"[^/]*@|\?.*", "", base_url))
            raise ConfigError(
                f"The base_url {shown!r} is not an address. Write it as in http://127.0.0.1:8080/v1."
            )
        self.host = parts.hostname or ""
        self.is_secure = parts.scheme == "https"
        self.site = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
        self.url = self.site + _PASTED_PATH.sub("", parts.path.rstrip("/"))
        self.query = f"?{parts.query}" if parts.query else ""
        self.login: str | None = None
        if parts.username is not None:
            password = unquote(parts.password or "")
            self.login = base64.b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
            hide_login(unquote(parts.username), password, self)
            register_secret(self.login, self)
        hide_secret_values(dict(parse_qsl(parts.query)), self)

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def checked_headers(headers: Mapping[str, str], holder: object = None) -> dict[str, str]:
    """Refuse what HTTP cannot carry, without showing it, and hide the values that are keys."""
    for name, value in headers.items():
        is_text = isinstance(value, str) and value.isascii() and value.strip().isprintable()
        if not (is_text and re.fullmatch(r"[\w.-]+", name, re.A)):
            raise ConfigError(f"The header {name!r} needs a plain name and a line of ASCII text.")
    hide_secret_values(headers, holder)
    return {name.title(): value.strip() for name, value in headers.items()}


def hide_secret_values(values: Mapping[str, str], holder: object = None) -> None:
    """Register the values whose names say that they are keys, unless they name a key's file."""
    for name, value in values.items():
        if not names_a_secret(name) or (os.path.isabs(value) and os.path.exists(value)):
            continue
        bare = without_scheme(value)
        register_secret(bare, holder)
        if value.strip().lower().startswith("basic "):
            with suppress(ValueError):
                user, _, password = base64.b64decode(bare).decode().partition(":")
                hide_login(user, password, holder)


def hide_login(user: str, password: str, holder: object = None) -> None:
    """With no password, the user's name is the key. A word is one only beside its user."""
    register_secret(password or user, holder)
    if password and may_be_ordinary(password) and not is_dummy(password):
        register_secret(f"{user}:{password}", holder)
