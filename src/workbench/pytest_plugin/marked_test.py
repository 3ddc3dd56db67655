"""A test with the marker: which recording gets each call, and what its report says of them."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from workbench.core.errors import UsageError
from workbench.core.jsondata import digest
from workbench.experiments.suites.credentials import hidden
from workbench.interop.proxy.ignore_patterns import mask_of
from workbench.interop.proxy.interception import intercepting, is_model_call
from workbench.pytest_plugin.child_programs import ChildPrograms
from workbench.pytest_plugin.proxy_thread import ProxyThread
from workbench.pytest_plugin.recording import CallRecording, MarkerOptions
from workbench.pytest_plugin.unrecordable import Refusals, watching, why_unrecordable

_USAGE = "@pytest.mark.workbench takes only ignore=[REGEX, ...] and subprocess=True."


class MarkedTest:
    """The set-up and the body share a recording. A fixture that outlives the test has its own."""

    def __init__(
        self, item: pytest.Item, mode: str, folder_of: Callable[[Path], Path], refusals: Refusals
    ) -> None:
        self.written: list[Path] = []
        self._item, self._refusals = item, refusals
        self._folder_of = folder_of
        self._options = _options(item, mode)
        self._open: list[CallRecording] = []
        self._phase = ExitStack()
        self._has_passed = True
        chain = item.listchain()
        inner = [node.name for node in chain if not isinstance(node, pytest.File)]
        self._name = ".".join(inner[sum(node.path != item.path for node in chain) :])

    def begin(self, suffix: str = "") -> None:
        with ExitStack() as stack:
            stack.enter_context(intercepting(self._divert))
            stack.enter_context(watching(self._check))
            if not self._options.subprocess:
                stack.enter_context(ChildPrograms(self._refusals).refused())
            stack.enter_context(self._recording(self._item.path, self._name + suffix))
            self._phase = stack.pop_all()

    def end(self, *, has_passed: bool) -> tuple[CallRecording | None, str]:
        """Return the recording that `begin` opened, and what is wrong with its calls."""
        recording = self._open[0] if self._open else None
        self._phase.close()
        self._has_passed &= has_passed  # after a failure, a teardown's calls say nothing
        fault = self._concluded(recording, self._has_passed) if recording else ""
        self._has_passed &= not fault
        return recording, fault

    @contextmanager
    def fixture(self, file: Path, name: str) -> Iterator[None]:
        """Its calls would otherwise belong to whichever test comes first."""
        recording, has_passed = None, False
        try:
            with self._recording(file, name) as recording:
                yield
            has_passed = True
        finally:
            if recording and (fault := self._concluded(recording, has_passed)):
                pytest.fail(f"{name}: {fault}", pytrace=False)

    @contextmanager
    def _recording(self, file: Path, name: str) -> Iterator[CallRecording]:
        name = hidden(name)  # a parameter may be a key
        words = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80]
        path = self._folder_of(file) / f"{words}-{digest(name)[:6]}.trace.json"
        recording = CallRecording(path, name, self._options)
        self._open.append(recording)
        try:
            with recording.running():
                yield recording
        finally:
            self._open.remove(recording)

    def _concluded(self, recording: CallRecording, has_passed: bool) -> str:
        if refused := self._refusals.take():
            return refused
        try:
            fault = recording.conclude(has_passed=has_passed)
        except UsageError as error:
            return str(error)
        self.written += [recording.path] * recording.was_written
        return fault

    def _divert(self, method: str, url: str, read_body: Callable[[], object]) -> str | None:
        if not is_model_call(method, url, read_body):
            self._check(method, url, read_body)
        recording = self._taking(url)
        return recording.divert(method, url, read_body) if recording else None

    def _check(self, method: str, url: str, read_body: Callable[[], object]) -> None:
        """Also while it records, since the test would ask that server in every later run."""
        if self._taking(url) and (why := why_unrecordable(method, url, read_body)):
            self._refusals.refuse(url, why)

    def _taking(self, url: str) -> CallRecording | None:
        opened = self._open[:]
        if isinstance(threading.current_thread(), ProxyThread) or self._refusals.lets_pass(url):
            return None
        return opened[-1] if opened and not any(each.is_own(url) for each in opened) else None


def _options(item: pytest.Item, mode: str) -> MarkerOptions:
    """The markers of the test, its class and its module add up."""
    ignore: list[str] = []
    subprocess = False
    for marker in item.iter_markers("workbench"):
        given = marker.kwargs.get("ignore", ())
        patterns = given if isinstance(given, list | tuple) else [given]
        are_texts = all(isinstance(pattern, str) for pattern in patterns)
        if marker.args or marker.kwargs.keys() - {"ignore", "subprocess"} or not are_texts:
            raise UsageError(_USAGE)
        ignore += patterns
        subprocess |= bool(marker.kwargs.get("subprocess"))
    mask_of(ignore)  # it refuses a broken pattern
    return MarkerOptions(mode, ignore, subprocess)
