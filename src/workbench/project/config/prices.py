"""The `prices` of the config's models, for the calls that another program makes to them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from workbench.core.errors import ConfigError
from workbench.models.wire.location import locate
from workbench.project.config.file import Config
from workbench.transport.address import Address


class ConfiguredPrices:
    """A table's prices hold for its model on its server, since another may charge otherwise."""

    def __init__(self, config: Config) -> None:
        self._prices: dict[tuple[str, str], Mapping[str, float]] = {}
        for table in config.models.values():
            if table.prices:
                with suppress(ConfigError):  # it is reported where the model is used
                    found = locate(
                        table.model, {"base_url": table.base_url, "prices": table.prices}
                    )
                    key = found.model, _site(found.endpoint.address)
                    self._prices.setdefault(key, table.prices)

    def __call__(self, model: str, url: str) -> Mapping[str, float] | None:
        if not self._prices or not url.startswith("http"):
            return None
        return self._prices.get((model, _site(Address(url))))


def _site(address: Address) -> str:
    return address.site.replace("://localhost", "://127.0.0.1")
