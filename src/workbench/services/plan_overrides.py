"""Changing the plans that some code makes, without a hand in that code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.services.plan import Plan

_adjustment: ContextVar[Callable[[Plan], Plan] | None] = ContextVar("adjustment", default=None)
_watcher: ContextVar[Callable[[Plan], Plan] | None] = ContextVar("watcher", default=None)


@contextmanager
def overriding_plans(change: Callable[[Plan], Plan]) -> Iterator[None]:
    """Pass the plan of each invocation that starts inside the block through `change`."""
    token = _adjustment.set(change)
    try:
        yield
    finally:
        _adjustment.reset(token)


@contextmanager
def watching_plans(watch: Callable[[Plan], Plan]) -> Iterator[None]:
    """Pass each plan through `watch` first, whatever overrides begin inside the block."""
    token = _watcher.set(watch)
    try:
        yield
    finally:
        _watcher.reset(token)


def overridden(plan: Plan) -> Plan:
    for change in (_watcher.get(), _adjustment.get()):
        plan = change(plan) if change else plan
    return plan
