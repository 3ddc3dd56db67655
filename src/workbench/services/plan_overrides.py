"""Changing the plans that some code makes, without a hand in that code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.services.plan import Plan

_adjustment: ContextVar[Callable[[Plan], Plan] | None] = ContextVar("adjustment", default=None)


@contextmanager
def overriding_plans(change: Callable[[Plan], Plan]) -> Iterator[None]:
    """Pass the plan of each invocation that starts inside the block through `change`."""
    token = _adjustment.set(change)
    try:
        yield
    finally:
        _adjustment.reset(token)


def overridden(plan: Plan) -> Plan:
    change = _adjustment.get()
    return change(plan) if change else plan
