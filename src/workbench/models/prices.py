"""What a call costs, in US dollars: by the configured prices, the server's word, or a catalogue."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.core.chat import Usage
from workbench.core.errors import ConfigError, suggest
from workbench.core.running import in_thread

_KINDS = ("input", "output", "cached")
_MILLION = 1_000_000

_is_loaded = False


@dataclass(frozen=True)
class Quote:
    cost: float | None = None
    context_window: int | None = None


class PriceList:
    """The prices of one model. `public_url` is None for a server that no catalogue can know."""

    def __init__(
        self, model: str, configured: Mapping[str, float] | None, public_url: str | None
    ) -> None:
        for kind, price in (configured or {}).items():
            if kind not in _KINDS:
                raise ConfigError(f"prices has no key {kind!r}. {suggest(kind, _KINDS)}")
            if type(price) not in (int, float) or not 0 <= price < float("inf"):
                raise ConfigError(f"prices.{kind} must be US dollars for a million tokens, as 0.5.")
        if configured and "input" not in configured:
            raise ConfigError("prices needs `input`, as in { input = 0.5, output = 2 }.")
        self._model = model
        self._configured = configured
        self._public_url = public_url
        self.is_listed = public_url is not None

    def load(self) -> None:
        """Do the slow import that the first quote would otherwise wait for."""
        global _is_loaded
        if self._public_url:
            importlib.import_module("genai_prices.data_snapshot").get_snapshot()
            _is_loaded = True

    def context_window(self) -> int | None:
        """Return the catalogue's figure. This blocks, for the import."""
        return self._listed(None, None).context_window

    async def quote(
        self, usage: Usage | None, answered_by: str | None = None, *, reported: float | None = None
    ) -> Quote:
        listed = Quote()
        if self._public_url:
            if not _is_loaded:
                await in_thread(self.load)
            listed = self._listed(usage, answered_by)
        if self._configured and usage and _covers(self._configured, usage):
            return Quote(_cost(usage, self._configured), listed.context_window)
        return listed if reported is None else Quote(reported, listed.context_window)

    def _listed(self, usage: Usage | None, answered_by: str | None) -> Quote:
        import genai_prices

        counted = usage or Usage(0, 0)
        tokens = genai_prices.Usage(
            input_tokens=counted.input_tokens,
            output_tokens=counted.output_tokens,
            cache_read_tokens=min(counted.cached_tokens or 0, counted.input_tokens),
        )
        for model in filter(None, (answered_by, self._model)):
            try:
                found = genai_prices.calc_price(tokens, model, provider_api_url=self._public_url)
            except (LookupError, ValueError):
                continue
            return Quote(float(found.total_price) if usage else None, found.model.context_window)
        return Quote()


def _covers(prices: Mapping[str, float], usage: Usage) -> bool:
    """Without a price for the output, a part of the cost would be shown as the whole."""
    return "output" in prices or not usage.output_tokens or not prices["input"]


def _cost(usage: Usage, prices: Mapping[str, float]) -> float:
    cached = min(usage.cached_tokens or 0, usage.input_tokens)
    return (
        (usage.input_tokens - cached) * prices["input"]
        + cached * prices.get("cached", prices["input"])
        + usage.output_tokens * prices.get("output", 0)
    ) / _MILLION
