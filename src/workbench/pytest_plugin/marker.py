"""`@pytest.mark.workbench`: a test's model calls are recorded once, and replayed after that."""

from __future__ import annotations

import inspect
import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from workbench.pytest_plugin.failures import add_replay_line, add_trace

if TYPE_CHECKING:
    from workbench.pytest_plugin.marked_test import MarkedTest

_RUNNING: pytest.StashKey[MarkedTest | None] = pytest.StashKey()
_WRITTEN = "workbench recorded"
_SET_IN_CI = ("CI", "BUILD_NUMBER", "TF_BUILD", "CODEBUILD_BUILD_ID", "GITHUB_ACTIONS")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workbench").addoption(
        "--workbench-record",
        choices=("missing", "changed", "all", "none"),
        help="Which tests marked `workbench` may ask the model. Default: missing, and none in CI.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "workbench(ignore=[], subprocess=False): record the test's model calls, then replay them",
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """A module may make its client as it is imported, and SDKs refuse to without a key."""
    is_module = isinstance(collector, pytest.Module)
    files = sorted(_folder_of(collector.path).glob("*.trace.json")) if is_module else []
    if not files or _mode(collector.config) in ("changed", "all"):
        return (yield)
    from workbench.pytest_plugin.recording import environment_with, keys_for_import

    with environment_with(keys_for_import(files)):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_RUNNING] = None
    fault = _begin(item) if item.get_closest_marker("workbench") else ""
    if fault:
        pytest.fail(fault, pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    fault = _begin(item, "-teardown") if item.config.stash.get(_RUNNING, None) else ""
    yield
    if fault:
        pytest.fail(fault, pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    test = request.config.stash.get(_RUNNING, None)
    if test is None or fixturedef.scope == "function":
        return (yield)
    # One of a module or a class runs again for each, perhaps with other inputs.
    node, is_shared = request.node, fixturedef.scope in ("session", "package")
    defined = inspect.getsourcefile(inspect.unwrap(fixturedef.func)) if is_shared else None
    is_own = defined and Path(defined).is_relative_to(request.config.rootpath)
    file = node.path / "conftest" if is_shared else node.path
    file = Path(defined) if defined and is_own else file
    owner = f"{node.name}." if fixturedef.scope == "class" else ""
    index = f"[{getattr(request, 'param_index', 0)}]" if hasattr(request, "param") else ""
    with test.fixture(file, f"fixture {owner}{fixturedef.argname}{index}"):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    test = item.config.stash.get(_RUNNING, None)
    if test is None or (report.when == "setup" and report.passed):
        return report
    recording, fault = test.end(has_passed=report.passed)
    if fault:  # the SDK's traceback would only bury it, and the program may have swallowed that
        report.outcome, report.longrepr = "failed", fault
        vars(report).pop("wasxfail", None)
    if report.failed and recording:
        if recording.may_ask and recording.has_calls:
            add_trace(report, item, recording.save)
        elif recording.path.exists():
            add_replay_line(report, item, recording.path)
    report.sections += [(_WRITTEN, str(path)) for path in test.written]
    test.written.clear()
    if report.when == "teardown":
        item.config.stash[_RUNNING] = None
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    if test := session.config.stash.get(_RUNNING, None):  # it was interrupted
        test.end(has_passed=False)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    sections = (section for report in reports for section in getattr(report, "sections", ()))
    if written := {text for name, text in sections if name == _WRITTEN}:
        count = f"{len(written):,} recording{'s' * (len(written) > 1)}"
        terminalreporter.line(f"workbench: {count} changed, in {os.path.commonpath(list(written))}")


def _begin(item: pytest.Item, suffix: str = "") -> str:
    """Return what keeps the test from being recorded, if anything."""
    from workbench.core.errors import UsageError
    from workbench.pytest_plugin.marked_test import MarkedTest

    try:
        test = item.config.stash[_RUNNING] or MarkedTest(item, _mode(item.config), _folder_of)
        test.begin(suffix)
    except UsageError as error:
        is_file = error.code == "bad_trace"
        return f"{error}{' To record it again: pytest --workbench-record=all' * is_file}"
    item.config.stash[_RUNNING] = test
    return ""


def _mode(config: pytest.Config) -> str:
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _SET_IN_CI)
    return str(config.getoption("--workbench-record") or ("none" if is_ci else "missing"))


def _folder_of(file: Path) -> Path:
    return file.parent / "recordings" / file.stem
