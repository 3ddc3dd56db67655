"""Token counts, under whichever names and in however many parts a server reports them."""

from __future__ import annotations

from workbench.core.chat import Usage
from workbench.core.json_fields import as_count, as_number, as_object
from workbench.core.jsondata import Json, JsonObject

_NAMES = {
    "prompt_tokens": "input",
    "input_tokens": "input",
    "promptTokens": "input",
    "promptTokenCount": "input",
    "completion_tokens": "output",
    "output_tokens": "output",
    "completionTokens": "output",
    "candidatesTokenCount": "output",
    "total_tokens": "total",
    "totalTokenCount": "total",
    "cached_tokens": "cached",
    "num_cached_tokens": "cached",
    "prompt_cache_hit_tokens": "cached",
    "cache_read_input_tokens": "cached",
    "cachedContentTokenCount": "cached",
    "cache_write_tokens": "written",
    "cache_creation_input_tokens": "written",
    "reasoning_tokens": "reasoning",
    "thoughtsTokenCount": "reasoning",
}


class UsageTally:
    """Reports are running totals, never increments, so the highest of each count holds."""

    def __init__(self) -> None:
        self.cost: float | None = None
        """What the server says that the call cost, as routers do."""
        self._counts: dict[str, int] = {}
        self._timings: JsonObject = {}

    def add(self, report: Json) -> None:
        report = as_object(report)
        for name, value in report.items():
            if name in _NAMES:
                self._raise(_NAMES[name], value)
            elif name.endswith("_details"):
                self._raise("cached", as_object(value).get("cached_tokens"))
                self._raise("written", as_object(value).get("cache_write_tokens"))
                self._raise("reasoning", as_object(value).get("reasoning_tokens"))
                self._raise("reasoning", as_object(value).get("thinking_tokens"))
        self._raise("1h", as_object(report.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        self._raise("searches", as_object(report.get("server_tool_use")).get("web_search_requests"))
        if "input_tokens" in report:  # Anthropic's count leaves out what the cache held or took
            parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
            self._raise("input", sum(as_count(report.get(part)) or 0 for part in parts))
        if (cost := as_number(report.get("cost"))) is not None and cost >= 0:
            self.cost = cost
            if report.get("is_byok") is True:  # then it is only OpenRouter's own fee
                upstream = as_object(report.get("cost_details")).get("upstream_inference_cost")
                charged = as_number(upstream)
                self.cost = None if charged is None or charged < 0 else cost + charged

    def add_timings(self, timings: Json) -> None:
        """Take llama.cpp's own counts, which serve when no usage comes."""
        self._timings = as_object(timings)

    def total(self) -> Usage | None:
        counts = self._counts
        sent, received = counts.get("input", 0), counts.get("output", 0)
        if sent:  # Gemini and others count reasoning in the total alone
            received = max(received, counts.get("total", 0) - sent)
        if sent or received:
            charged = (counts.get(name) or None for name in ("written", "1h", "searches"))
            return Usage(sent, received, counts.get("cached"), counts.get("reasoning"), *charged)
        read, cached, written = (
            as_count(self._timings.get(name)) for name in ("prompt_n", "cache_n", "predicted_n")
        )
        return Usage((read or 0) + (cached or 0), written, cached) if written else None

    def _raise(self, name: str, value: Json) -> None:
        if (count := as_count(value)) is not None:
            self._counts[name] = max(count, self._counts.get(name, 0))
