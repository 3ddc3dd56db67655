"""The `captured` fixture, and the trace that a failed test leaves."""

from __future__ import annotations

import re
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from workbench.testing.capturing import Capture

pytest_plugins = ["workbench.pytest_plugin.suites"]

_CAPTURE: pytest.StashKey[Capture] = pytest.StashKey()
_TITLE = "workbench trace"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workbench").addoption(
        "--workbench-traces",
        metavar="FOLDER",
        help="Where the traces of failed tests go. Default: workbench/ in pytest's cache.",
    )


@pytest.fixture
def captured(request: pytest.FixtureRequest) -> Iterator[Capture]:
    """The invocations of this test, on any thread. If it fails, they are saved as a trace."""
    from workbench.testing.capturing import capture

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
        from workbench.core.errors import FileError

        try:
            path = running.save(_folder(item.config) / _file_name(item.nodeid))
            line = f"workbench replay {shlex.quote(_shortest(path, item.config))}"
        except FileError as error:
            line = f"The trace was not saved. {error}"
        report.sections.append((_TITLE, line))
    if report.when == "teardown" and running:
        del item.stash[_CAPTURE]  # pytest keeps its items until the run ends
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Reports carry the line, so it also arrives from the workers of a parallel run."""
    reports = [*terminalreporter.getreports("failed"), *terminalreporter.getreports("error")]
    lines = {text: None for report in reports for name, text in report.sections if name == _TITLE}
    if lines:
        terminalreporter.section("traces of failed tests")
        for line in lines:
            terminalreporter.line(line)


def _folder(config: pytest.Config) -> Path:
    if chosen := config.getoption("--workbench-traces"):
        return config.invocation_params.dir / str(chosen)
    cache: pytest.Cache | None = getattr(config, "cache", None)
    return cache.mkdir("workbench") if cache else config.rootpath / "workbench-traces"


def _file_name(node_id: str) -> str:
    from workbench.core.jsondata import digest

    name = re.sub(r"[^A-Za-z0-9_]+", "-", node_id.partition("::")[2]).strip("-")[:80]
    return f"{name}-{digest(node_id)[:6]}.json"


def _shortest(path: Path, config: pytest.Config) -> str:
    start = config.invocation_params.dir
    return str(path.relative_to(start) if path.is_relative_to(start) else path)
