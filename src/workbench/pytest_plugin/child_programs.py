"""The programs that a test starts without `subprocess=True`, whose model calls are refused."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from workbench.interop.proxy.interception import Divert, hooked_by
from workbench.interop.proxy.program import pointed_at
from workbench.interop.proxy.providers import OFFLINE_VARIABLES
from workbench.interop.proxy.recorder import Recorder
from workbench.pytest_plugin.proxy_thread import ProxyThread
from workbench.pytest_plugin.unrecordable import Refusals

_WHY = (
    "a program that the test started made it. To record it: @pytest.mark.workbench(subprocess=True)"
)


class ChildPrograms:
    """Points each one's address variables at a proxy that answers nothing."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._proxy: ProxyThread | None = None
        self._lock = threading.Lock()

    @contextmanager
    def refused(self) -> Iterator[None]:
        try:
            with hooked_by([(subprocess.Popen, "__init__", self._hook)], lambda *_: "hooked"):
                yield
        finally:
            proxy, self._proxy = self._proxy, None
            if proxy:
                proxy.stop()
                if proxy.unanswered:
                    self._refusals.note(f"A model call was stopped, because {_WHY}")

    def _hook(self, start: Any, is_hooked: Divert) -> Any:
        def hooked(child: Any, *arguments: Any, **options: Any) -> None:
            if is_hooked("", "", object) and not isinstance(
                threading.current_thread(), ProxyThread
            ):
                given = options.get("env")
                options["env"] = self._pointed(os.environ if given is None else given)
            start(child, *arguments, **options)

        return hooked

    def _pointed(self, environment: Mapping[str, str]) -> dict[str, str]:
        with self._lock:
            self._proxy = self._proxy or ProxyThread(
                Recorder(lambda event: None, "program"),
                lambda words: None,
                None,
                may_ask=False,
                environment=dict(os.environ),
            )
        addresses = dict.fromkeys(OFFLINE_VARIABLES, self._proxy.url) | self._proxy.variables
        variables = {
            name: address
            for name, address in addresses.items()
            if not (name in environment and self._refusals.lets_pass(environment[name]))
        }
        return pointed_at(variables, environment)
