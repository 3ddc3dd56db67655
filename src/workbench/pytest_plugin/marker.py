"""`@pytest.mark.workbench`: a test's model calls are recorded once, and replayed after that."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Generator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from workbench.pytest_plugin.failures import add_replay_line, add_trace

if TYPE_CHECKING:
    from workbench.pytest_plugin.marked_test import MarkedTest
    from workbench.pytest_plugin.unrecordable import Refusals

_HAS_RECORDINGS: pytest.StashKey[bool] = pytest.StashKey()
_RUNNING: pytest.StashKey[MarkedTest | None] = pytest.StashKey()
_WRITTEN = "workbench recorded"
_SET_IN_CI = ("CI", "BUILD_NUMBER", "TF_BUILD", "CODEBUILD_BUILD_ID", "GITHUB_ACTIONS")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("workbench").addoption(
        "--workbench-record",
        choices=("missing", "changed", "all", "none"),
        help="Which tests marked `workbench` may ask the model. Default: missing, and none in CI.",
    )
    parser.addini(
        "workbench_passthrough",
        "Patterns for the addresses that tests marked `workbench` really ask, in every run.",
        type="linelist",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "workbench(ignore=[], subprocess=False): record the test's model calls, then replay them",
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """conftest.py may be the first to import a module that the marked tests use."""
    early_config.stash[_HAS_RECORDINGS] = _has_recordings(early_config)
    if not early_config.stash[_HAS_RECORDINGS]:
        return (yield)
    from workbench.pytest_plugin.import_calls import refusing_calls

    refusals = _refusals(early_config)
    try:
        with refusing_calls(refusals):
            return (yield)
    finally:
        if refused := refusals.take():
            raise pytest.UsageError(refused)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """A module may make its client as it is imported, and SDKs refuse to without a key."""
    config, is_module = collector.config, isinstance(collector, pytest.Module)
    files = sorted(_folder_of(collector.path).glob("*.trace.json")) if is_module else []
    is_marked = bool(files) or (is_module and _names_marker(collector.path))
    may_import = is_module or isinstance(collector, pytest.Directory)
    if not (is_marked or (may_import and config.stash.get(_HAS_RECORDINGS, False))):
        return (yield)
    from workbench.pytest_plugin.import_calls import refusing_calls
    from workbench.pytest_plugin.recording import environment_with, keys_for_import

    keys = {} if _mode(config) in ("changed", "all") else keys_for_import(files)
    refusals, unmarked = _refusals(config), collector.path if is_module and not is_marked else None
    with environment_with(keys), refusing_calls(refusals, unmarked):
        report = yield
    if refused := refusals.take():
        return pytest.CollectReport(report.nodeid, "failed", refused, [])
    return report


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
        test = item.config.stash[_RUNNING] or MarkedTest(
            item, _mode(item.config), _folder_of, _refusals(item.config)
        )
        test.begin(suffix)
    except UsageError as error:
        is_file = error.code == "bad_trace"
        return f"{error}{' To record it again: pytest --workbench-record=all' * is_file}"
    item.config.stash[_RUNNING] = test
    return ""


def _refusals(config: pytest.Config) -> Refusals:
    from workbench.pytest_plugin.unrecordable import Refusals

    try:
        return Refusals(list(map(re.compile, config.getini("workbench_passthrough"))))
    except re.error as error:
        problem = f"workbench_passthrough has a broken pattern, {error.pattern!r}: {error}."
        raise pytest.UsageError(problem) from None


def _names_marker(file: Path) -> bool:
    with suppress(OSError):
        return b"mark.workbench" in file.read_bytes()
    return False


def _has_recordings(config: pytest.Config) -> bool:
    """Look where pytest is about to collect."""
    start = config.invocation_params.dir
    named = [start / word.partition("::")[0] for word in config.known_args_namespace.file_or_dir]
    configured = [config.rootpath / name for name in config.getini("testpaths")]
    skipped = config.getini("norecursedirs")
    for path in filter(os.path.exists, named or configured or [start]):
        if os.path.isfile(path) and any(_folder_of(path).glob("*.trace.json")):
            return True
        for folder, inner, files in os.walk(path):
            is_ours = os.path.basename(os.path.dirname(folder)) == "recordings"
            if is_ours and any(name.endswith(".trace.json") for name in files):
                return True
            is_environment = "pyvenv.cfg" in files or "conda-meta" in inner
            inner[:] = [] if is_environment else [n for n in inner if not _fits(n, skipped)]
    return False


def _fits(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _mode(config: pytest.Config) -> str:
    is_ci = any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _SET_IN_CI)
    return str(config.getoption("--workbench-record") or ("none" if is_ci else "missing"))


def _folder_of(file: Path) -> Path:
    return file.parent / "recordings" / file.stem
