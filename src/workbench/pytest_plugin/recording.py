"""The model calls of one test or fixture: answered from its file, or recorded into it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.events import Event
from workbench.experiments.suites.credentials import hidden, placeholders_for, without_credentials
from workbench.experiments.suites.program_recordings import miscounts, misses, outages
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.interception import is_model_call, is_poll, split_url
from workbench.interop.proxy.playback import RecordedServer
from workbench.interop.proxy.program import pointed_at
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.redirect import stand_in_keys
from workbench.pytest_plugin.proxy_thread import ProxyThread
from workbench.traces.file import Trace, load_trace, save_trace

_AGAIN = "If the change is meant, record it with: pytest --workbench-record=changed"


@dataclass(frozen=True)
class MarkerOptions:
    """The marker's keywords, and `--workbench-record`."""

    mode: str
    ignore: Sequence[str] = ()
    subprocess: bool = False


class CallRecording:
    """Its proxy starts with the first call, since most fixtures make none."""

    def __init__(self, path: Path, name: str, options: MarkerOptions) -> None:
        self.path = path
        self.was_written = False
        self._options = options
        self._events: list[Event] = []
        self._said: list[str] = []
        self._recorder = Recorder(self._events.append, name)
        self._playback = None
        if options.mode != "all" and path.exists():
            self._playback = RecordedServer(
                load_trace(path),
                str(path),
                self._said.append,
                ignore=options.ignore,
                is_partial=options.mode == "changed",
            )
        self.may_ask = options.mode in ("all", "changed") or (
            options.mode == "missing" and not self._playback
        )
        addresses = self._playback.addresses if self._playback else ()
        self._servers = {split_url(url)[0] for _, url in addresses}
        self._proxy: ProxyThread | None = None
        self._lock = threading.Lock()

    @property
    def has_calls(self) -> bool:
        return bool(self._events)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            variables = {} if self.may_ask else missing_keys(self._playback)
            if self._options.subprocess:
                with self._lock:
                    variables |= pointed_at(self._started().variables, os.environ)
            with environment_with(variables):
                yield
        finally:
            if self._proxy:
                self._proxy.stop()

    def is_own(self, url: str) -> bool:
        """Say whether a request is already on its way to the proxy."""
        own = (self._proxy.url, *self._proxy.variables.values()) if self._proxy else ()
        return any(url.startswith(address) for address in own if address.startswith("http"))

    def divert(self, method: str, url: str, read_body: Callable[[], object]) -> str | None:
        """A replay also takes the other requests to its servers, so that none of them is sent."""
        if is_model_call(method, url, read_body):
            self._servers.add(split_url(url)[0])
        elif split_url(url)[0] not in self._servers or (self.may_ask and not is_poll(method, url)):
            return None
        with self._lock:
            return self._started().url

    def conclude(self, *, has_passed: bool) -> str:
        """Return what is wrong with the calls. Those of a test that passed become its recording."""
        if self._proxy and self._proxy.unanswered:
            return (
                f"There is no recording at {self.path}, and this run may make none. Record it "
                "with pytest --workbench-record=missing, and commit the file."
            )
        if self._playback and not self.may_ask:
            stale = [*misses(self._playback, self._said, in_python=True)]
            stale = stale or [*miscounts(self._playback)] * has_passed
            lines = [line for p in stale for line in (p.message, *(f"  {c}" for c in p.changes))]
            return hidden("\n".join(["The recording is stale.", *lines, _AGAIN])) if stale else ""
        if not (has_passed and self.may_ask):
            return ""
        for error in outages(Trace.of(self._events).tree.roots):
            return f"Nothing was recorded, because the server gave no answer. {error}"
        self._write()
        return ""

    def save(self, path: Path) -> Path:
        """Write today's calls, without credentials."""
        trace = Trace.of(self._events)
        save_trace(without_credentials(trace, placeholders_for(trace)), path)
        return path

    def _write(self) -> None:
        old = self._playback
        if not self._events:
            self.was_written = self.path.exists()
            self.path.unlink(missing_ok=True)
        elif not old or old.unasked or old.answers != self._recorder.calls:
            self.save(self.path)
            self.was_written = True

    def _started(self) -> ProxyThread:
        self._proxy = self._proxy or ProxyThread(
            self._recorder,
            self._said.append,
            self._playback,
            may_ask=self.may_ask,
            environment=dict(os.environ) if self._options.subprocess else None,
        )
        return self._proxy


def missing_keys(playback: RecordedServer | None) -> dict[str, str]:
    """A stand-in would keep `load_dotenv()` from loading the real key, so a file's counts too."""
    if playback is None:
        return {}
    files = (file.values for file in find_env_files([]) if file.is_likely)
    return stand_in_keys(playback, {k: v for held in (*files, os.environ) for k, v in held.items()})


def keys_for_import(files: Sequence[Path]) -> dict[str, str]:
    """Return the keys without which the clients of these recordings could not be made."""
    keys: dict[str, str] = {}
    for file in files:
        with suppress(FileError):  # its test will say so
            keys |= missing_keys(RecordedServer(load_trace(file), str(file), print))
    return keys


@contextmanager
def environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """What the test's own code sets meanwhile stays."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == variables[name]:
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})
