"""One server: its address, and the key and headers that go to it and nowhere else."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from workbench.core.errors import ConfigError
from workbench.models.wire.keys import ApiKey
from workbench.protocols.interface import WireProtocol
from workbench.protocols.registry import DEFAULT_PROTOCOL
from workbench.transport.address import Address, checked_headers
from workbench.transport.routes import Route

DEFAULT_TIMEOUT = 300.0
DEFAULT_RETRIES = 2


class Endpoint:
    """How to reach a server, and how long and how often to try."""

    def __init__(
        self,
        address: Address,
        key: ApiKey,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        max_retries: int = DEFAULT_RETRIES,
        route: Route | None = None,
    ) -> None:
        if not timeout > 0:
            raise ConfigError(f"timeout must be a number of seconds above 0, not {timeout}.")
        if max_retries < 0:
            raise ConfigError(f"max_retries must be 0 or more, not {max_retries}.")
        self.address = address
        self.route = route or Route()
        self.key = key
        self.protocol = DEFAULT_PROTOCOL
        self._original: Endpoint | None = None
        self.timeout = timeout
        self.max_retries = max_retries
        self._headers = checked_headers(headers or {}, self)

    def speaking(self, protocol: WireProtocol) -> Endpoint:
        """Return this server, with its key sent and its errors read as `protocol` has them."""
        other = copy.copy(self)
        other.protocol = protocol
        other._original = self  # its headers stay hidden while it lives
        return other

    def with_features(self, headers: Mapping[str, str]) -> Endpoint:
        """Return this server, with a recorded request's features added to those in its headers."""
        other = self.speaking(self.protocol)
        other._headers = dict(self._headers)
        for name, features in self.protocol.features_in(headers).items():
            own = self._headers.get(name.title())
            other._headers[name.title()] = f"{own},{features}" if own else features
        return other

    def above(self, suffix: str) -> Endpoint:
        """Return this server, with `suffix` taken off the end of its address."""
        other = self.speaking(self.protocol)
        other.address = copy.copy(self.address)
        other.address.url = self.address.url.removesuffix(suffix)
        return other

    async def headers(self) -> dict[str, str]:
        key = await self.key.read()
        login = {"Authorization": f"Basic {self.address.login}"} if self.address.login else {}
        own = {name.title(): value for name, value in self.protocol.headers(key or None).items()}
        return ({} if key else login) | own | self._headers
