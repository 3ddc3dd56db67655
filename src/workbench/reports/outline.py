"""The steps of a trace by address, which is how `replay --from` names them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench.core.jsondata import JsonObject
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.view.figures import duration
from workbench.view.lines import Line
from workbench.view.program_agents import ProgramAgents
from workbench.view.steps import is_reconstructed, step_view

_WIDEST_ADDRESS = 60


def outline_lines(turns: Sequence[Step]) -> Iterator[Line]:
    steps = [(one_line(step.address, 400), step) for step in _all(turns)]
    width = min(max((len(address) for address, _ in steps), default=0), _WIDEST_ADDRESS)
    agents = ProgramAgents(turns)
    for address, step in steps:
        name = agents.name_of(step)
        view = step_view(step, 70)
        yield [
            (address.ljust(width), "" if step.parent else "bold"),
            (f"  {duration(step.seconds):>7}  ", "dim"),
            ("" if step.status == "ok" else f"{view.state}  ", "red"),
            ("reconstructed  " * is_reconstructed(step), "dim"),
            (f"{name}  " if name else "", "blue"),
            (view.summary if step.parent else view.arguments or "", ""),
        ]


def step_summaries(turns: Sequence[Step]) -> list[JsonObject]:
    agents = ProgramAgents(turns)
    return [
        {"address": s.address, "id": s.id, "status": _status(s), "seconds": s.seconds}
        | ({"agent": name} if (name := agents.name_of(s)) else {})
        for s in _all(turns)
    ]


def _all(turns: Sequence[Step]) -> Iterator[Step]:
    return (step for turn in turns for step in (turn, *turn.walk()))


def _status(step: Step) -> str:
    return step.status if step.end else step.unfinished
