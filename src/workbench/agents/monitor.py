"""The tree of agents, as a view of their steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from msgspec import UNSET

from workbench.core import forks
from workbench.core.chat import Usage
from workbench.core.events import Event, Failure, Started
from workbench.core.jsondata import Json, JsonObject
from workbench.core.payloads import AgentInput
from workbench.core.steps import AgentStep, DecisionStep, Step, StepTree
from workbench.core.totals import Spent
from workbench.models.decisions.protocol import DecisionResponse


@dataclass(frozen=True, repr=False)
class AgentRun:
    """One attempt of one agent, running or ended. Its values are JSON data."""

    step: AgentStep

    @classmethod
    def below(cls, step: Step) -> list[AgentRun]:
        """Return the nearest agents below `step`."""
        return [cls(found) for found in _own_steps(step) if isinstance(found, AgentStep)]

    def __repr__(self) -> str:
        return f"<AgentRun {self.name} {self.status}>"

    @property
    def name(self) -> str:
        """The agent's name."""
        return self.step.name

    @property
    def kind(self) -> str:
        """`service`, `decision`, `function`, `human`, or the workflow's kind, such as `loop`."""
        return self.step.input.type

    @property
    def description(self) -> str:
        """The agent's description."""
        return self.step.input.description

    @property
    def status(self) -> str:
        """`running`, `ok`, `skipped`, `failed` or `cancelled`."""
        return "skipped" if self.skipped else self.step.status

    @property
    def skipped(self) -> str | None:
        """Why it was skipped, if it was."""
        return self.step.output.skipped

    @property
    def error(self) -> Failure | None:
        """The `code` and `message` of its failure."""
        return self.step.error

    @property
    def inputs(self) -> JsonObject:
        """The arguments that it got."""
        return dict(self.step.input.arguments)

    @property
    def output(self) -> Json:
        """Its answer, or None if it has given none."""
        return None if self.step.output.value is UNSET else self.step.output.value

    @property
    def seconds(self) -> float | None:
        """The time that it took."""
        return self.step.seconds

    @property
    def usage(self) -> Usage | None:
        """The tokens of all its model calls, those of its members too."""
        return Spent.on(self.step).usage

    @property
    def cost(self) -> float | None:
        """The cost in US dollars of all its model calls, if each has a price."""
        return Spent.on(self.step).cost

    @property
    def decisions(self) -> list[DecisionResponse]:
        """What decision models answered to this agent itself."""
        own = [s for s in _own_steps(self.step) if isinstance(s, DecisionStep) and s.status == "ok"]
        return [DecisionResponse.of(step.output) for step in own]

    @property
    def children(self) -> list[AgentRun]:
        """The runs of the agents right below it."""
        return self.below(self.step)

    def walk(self) -> Iterator[AgentRun]:
        """Yield this run and all below it, depth first."""
        yield self
        yield from (AgentRun(step) for step in self.step.walk() if isinstance(step, AgentStep))


def _own_steps(step: Step) -> Iterator[Step]:
    for child in step.children:
        yield child
        if not isinstance(child, AgentStep):
            yield from _own_steps(child)


class Monitor:
    """A listener that keeps the latest `keep` runs of the agents that it listens to."""

    def __init__(self, keep: int = 100) -> None:
        self._keep = keep
        self._trees: deque[StepTree] = deque()
        self._by_step: dict[str, StepTree] = {}
        self._lock = forks.Lock()

    @property
    def runs(self) -> list[AgentRun]:
        """The outermost runs, oldest first, also those that are still running."""
        with self._lock:
            return [AgentRun(cast(AgentStep, tree.roots[0])) for tree in self._trees]

    def __call__(self, event: Event) -> None:
        with self._lock:
            tree = self._tree_for(event) if isinstance(event, Started) else None
            if tree := tree or self._by_step.get(event.step):
                tree.add(event)
                self._by_step[event.step] = tree
            while len(self._trees) > self._keep:
                for step_id in self._trees.popleft().steps:
                    del self._by_step[step_id]

    def _tree_for(self, event: Started) -> StepTree | None:
        tree = self._by_step.get(event.parent or "")
        if tree is None and isinstance(event.input, AgentInput):
            self._trees.append(tree := StepTree())
        return tree
