"""Stopping a live run once a model's quota is gone, since every further case would fail too."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from workbench.core import gate
from workbench.core.errors import ModelError
from workbench.core.events import Ended, Event, Failure
from workbench.experiments.suites.offline import broken
from workbench.experiments.suites.results import CaseResult

# How many cases in a row must end so. A rate limit may be about one large request.
_ENOUGH = {"out_of_credit": 1, "rate_limited": 3}


class Quota:
    """Watches the cases of one model, and the judges that they ask."""

    def __init__(self) -> None:
        self._in_a_row = 0
        self.gone = ""
        """The server's reason, once it has given one."""
        self.skipped = 0

    async def run(self, result: CaseResult, run: Callable[[], Awaitable[CaseResult]]) -> CaseResult:
        if self.gone:
            self.skipped += 1
            return broken(result, ModelError(f"Not run: the quota is gone. {self.gone}"))
        failures: list[Failure] = []

        def hear(event: Event) -> None:
            if type(event) is Ended and event.error and event.error.type == ModelError.__name__:
                failures.append(event.error)

        with gate.listening(hear):
            result = await run()
        if result.outcome == "error" and failures and failures[-1].code in _ENOUGH:
            self._in_a_row += 1
            if self._in_a_row >= _ENOUGH[failures[-1].code]:
                self.gone = self.gone or failures[-1].message
        else:
            self._in_a_row = 0
        return result
