"""The traces that failed tests leave, and the lines that open them."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

import pytest

from workbench.core.shell import quoted

_TITLE = "workbench trace"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workbench").addoption(
        "--workbench-traces",
        metavar="FOLDER",
        help="Where the traces of failed tests go. Default: workbench/ in pytest's cache.",
    )


def add_trace(report: pytest.TestReport, item: pytest.Item, save: Callable[[Path], Path]) -> None:
    from workbench.core.errors import UsageError

    try:
        add_replay_line(report, item, save(_folder(item.config) / _file_name(item.nodeid)))
    except UsageError as error:
        report.sections.append((_TITLE, f"The trace was not saved. {error}"))


def add_replay_line(report: pytest.TestReport, item: pytest.Item, path: Path) -> None:
    line = f"workbench replay {quoted(_shortest(path, item.config))}"
    report.sections.append((_TITLE, line))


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
    from workbench.experiments.suites.credentials import hidden

    own = hidden(node_id.partition("::")[2])  # a parameter may be a key
    name = re.sub(r"[^A-Za-z0-9_]+", "-", own).strip("-")[:80]
    return f"{name}-{digest(node_id)[:6]}.json"


def _shortest(path: Path, config: pytest.Config) -> str:
    start = config.invocation_params.dir
    return str(path.relative_to(start) if path.is_relative_to(start) else path)
