"""What a search may cost, and what it would have the provider do, before it starts."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.memory.trimming import tokens_of
from workbench.project.recorded_models import server_of
from workbench.protocols.recorded_requests import side_effects
from workbench.protocols.registry import PROTOCOLS
from workbench.rerun.calls import ModelAlone
from workbench.view.figures import dollars

_MUCH_COST, _MANY_TOKENS = 0.5, 500_000


@dataclass(frozen=True)
class Forecast:
    """The figures are those of the whole budget, were each call like the recorded one."""

    model: str
    calls: int
    tokens: int
    cost: float | None
    effects: tuple[str, ...]
    """Each is worded to follow "would"."""

    @classmethod
    def of(cls, call: ChatStep, model: ModelAlone, budget: int, good: ChatStep | None) -> Forecast:
        calls = [call, good] if good else [call]
        tokens = max(
            c.usage.total_tokens if c.usage else tokens_of(c.request.messages) for c in calls
        )
        costs = [c.cost for c in calls if c.cost is not None]
        cost = max(costs) * budget if len(costs) == len(calls) else None
        if model.name != call.input.model:
            cost = None if server_of(model.model) else 0
        return cls(model.name, budget, tokens * budget, cost, _effects(call, model))

    @property
    def is_much(self) -> bool:
        return self.tokens > _MANY_TOKENS if self.cost is None else self.cost > _MUCH_COST

    @property
    def words(self) -> str:
        price = "at an unknown price" if self.cost is None else f"or {dollars(self.cost)}"
        price = "at no cost" if self.cost == 0 else price
        asked = f"This asks {one_line(self.model)} at most {self.calls} times"
        return f"{asked}: up to about {self.tokens:,} tokens, {price}."

    @property
    def warning(self) -> str | None:
        return f"Each trial would {', and '.join(self.effects)}." if self.effects else None


def _effects(call: ChatStep, model: ModelAlone) -> tuple[str, ...]:
    sent = call.request.verbatim
    bodies = [(model.api, model.extra_body), (sent.api, sent.body) if sent else (None, None)]
    hosted = [
        f"let the provider run its tool {one_line(tool.name, 40)}"
        for api, body in bodies
        if body and api and api in PROTOCOLS
        for tool in PROTOCOLS[api].hosted_tools(body)
        if not (tool.server and sent and body is sent.body)  # side_effects names the server too
    ]
    if model.extra_body and model.api and model.api in PROTOCOLS:
        stored = PROTOCOLS[model.api].written_to(model.extra_body)
        hosted += [f"add to the stored conversation {one_line(stored)}"] if stored else []
    return tuple(dict.fromkeys([*hosted, *side_effects(call.request)]))
