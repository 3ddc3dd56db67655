"""What a call costs, in US dollars: by the configured prices, the server's word, or a catalogue."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.core.chat import Usage
from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError, suggest

_KINDS = ("input", "output", "cached", "cache_write", "cache_write_1h", "web_search")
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
                unit = "a search" if kind == "web_search" else "a million tokens"
                raise ConfigError(f"prices.{kind} must be US dollars for {unit}, as 0.5.")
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
        if usage and usage.extra_tokens:  # without their price, a part would be shown as the whole
            return Quote(reported, listed.context_window)
        if self._configured and usage and _covers(self._configured, usage):
            return Quote(_cost(usage, self._configured), listed.context_window)
        return listed if reported is None else Quote(reported, listed.context_window)

    def _listed(self, usage: Usage | None, answered_by: str | None) -> Quote:
        import genai_prices

        counted = usage or Usage(0, 0)
        read, written, for_an_hour = _cache_counts(counted)
        tokens = genai_prices.Usage(
            input_tokens=counted.input_tokens,
            output_tokens=counted.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=for_an_hour,
            web_searches=counted.web_searches or 0,
        )
        for model in filter(None, (answered_by, self._model)):
            try:
                name = model.removeprefix("models/")  # as Google lists its models
                found = genai_prices.calc_price(tokens, name, provider_api_url=self._public_url)
            except (LookupError, ValueError):
                continue
            return Quote(float(found.total_price) if usage else None, found.model.context_window)
        return Quote()


def _covers(prices: Mapping[str, float], usage: Usage) -> bool:
    """Without a price for the output, a part of the cost would be shown as the whole."""
    used = {"output": usage.output_tokens, "web_search": usage.web_searches}
    return not prices["input"] or all(kind in prices for kind, count in used.items() if count)


def _cache_counts(usage: Usage) -> tuple[int, int, int]:
    """Return the tokens read, written, and written for an hour, each within its whole."""
    read = min(usage.cached_tokens or 0, usage.input_tokens)
    written = min(usage.cache_write_tokens or 0, usage.input_tokens - read)
    return read, written, min(usage.cache_write_1h_tokens or 0, written)


def _cost(usage: Usage, prices: Mapping[str, float]) -> float:
    read, written, for_an_hour = _cache_counts(usage)
    write_price = prices.get("cache_write", prices["input"])
    for_tokens = (
        (usage.input_tokens - read - written) * prices["input"]
        + read * prices.get("cached", prices["input"])
        + (written - for_an_hour) * write_price
        + for_an_hour * prices.get("cache_write_1h", write_price)
        + usage.output_tokens * prices.get("output", 0)
    )
    return for_tokens / _MILLION + (usage.web_searches or 0) * prices.get("web_search", 0)
