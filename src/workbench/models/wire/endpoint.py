"""One server: its address, and the key and headers that go to it and nowhere else."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.core.errors import ConfigError
from workbench.models.wire.keys import ApiKey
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
        self.timeout = timeout
        self.max_retries = max_retries
        self._headers = checked_headers(headers or {}, self)

    async def headers(self) -> dict[str, str]:
        if key := await self.key.read():
            return {"Authorization": f"Bearer {key}", **self._headers}
        if login := self.address.login:
            return {"Authorization": f"Basic {login}", **self._headers}
        return self._headers
