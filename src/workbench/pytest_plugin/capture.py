"""The `captured` fixture, and the trace that a failed test leaves."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from workbench.testing.captures import Capture

pytest_plugins = [f"workbench.pytest_plugin.{name}" for name in ("failures", "marker", "suites")]

_CAPTURE: pytest.StashKey[Capture] = pytest.StashKey()


@pytest.fixture
def captured(request: pytest.FixtureRequest) -> Iterator[Capture]:
    """The invocations of this test, on any thread. If it fails, they are saved as a trace."""
    from workbench.testing.captures import capture

    with capture(all_threads=True) as running:
        request.node.stash[_CAPTURE] = running
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    running = item.stash.get(_CAPTURE, None)
    if running and report.failed and running.invocations:
        from workbench.pytest_plugin.failures import add_trace

        add_trace(report, item, running.save)
    if report.when == "teardown" and running:
        del item.stash[_CAPTURE]  # pytest keeps its items until the run ends
    return report
