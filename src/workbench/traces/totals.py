"""What stored invocations took, from the totals in their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.chat import Usage
from workbench.core.steps import Step
from workbench.core.totals import Spent

COLUMNS = "id, origin, input_tokens, output_tokens, cost, uncounted, unpriced"


@dataclass(frozen=True)
class Reruns:
    """The other versions of some turns: their branches, their trials, and a branch's original."""

    count: int = 0
    spent: Spent = Spent()
    branches: frozenset[str] = frozenset()
    """Those of the turns themselves that are branches. What they reused was paid for once."""

    def with_turns(self, turns: Iterable[Step]) -> Spent:
        own = (Spent.afresh(t) if t.id in self.branches else Spent.on(t) for t in turns)
        return sum(own, self.spent)


def total_of(rows: Sequence[Any], load: Callable[[str], Sequence[Step]]) -> Spent:
    """Add up rows of COLUMNS. Only an invocation that lacks its totals is loaded."""
    sent, received, cost, uncounted, unpriced = (
        [row[column] for row in rows if row[column] is not None] for column in range(2, 7)
    )
    spent = Spent(
        Usage(int(sum(sent)), int(sum(received))) if sent else None,
        sum(cost) if cost else None,
        int(sum(uncounted)),
        int(sum(unpriced)),
    )
    for id, origin, *_ in (row for row in rows if row[-1] is None):
        spent += (Spent.afresh if origin else Spent.on)(*load(id))
    return spent
