"""A finished invocation in the form that tests get from `capture`, with all its assertions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.core.context import InvocationContext
from workbench.core.gate import OpenStep
from workbench.core.invocation import Invocation
from workbench.core.steps import InvocationStep, Step
from workbench.traces.failures import recorded_error

if TYPE_CHECKING:
    from workbench.testing.assertions import CapturedInvocation


def context_of(invocation: Step) -> InvocationContext:
    above = invocation.parent
    while above and not isinstance(above, InvocationStep):
        above = above.parent
    input = Invocation(invocation).input
    return InvocationContext(
        invocation.id,
        above.id if above else None,
        input.service,
        input.method,
        input.arguments,
        str(input.memory_id),
    )


def as_captured(turn: Step) -> CapturedInvocation:
    """It is made from events alone, so that a live run and a recording look the same."""
    from workbench.testing.assertions import CapturedInvocation

    stand_ins = {}
    for step in (turn, *turn.walk()):
        if isinstance(step, InvocationStep):
            stand_in = stand_ins[step.id] = OpenStep(step.input, step.name)
            stand_in.context = context_of(step)
            stand_in.error = recorded_error(step.error) if step.error else None
    return CapturedInvocation(turn, stand_ins, set())
