"""Running suites into a grid, for `test --view` and for the lab."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.core import gate
from workbench.core.events import Event, Progressed
from workbench.core.jsondata import JsonObject
from workbench.core.overrides import Overrides
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.grid_builder import GridBuilder
from workbench.experiments.suites.live import LiveOptions, run_live
from workbench.experiments.suites.offline import check_cases
from workbench.experiments.suites.results import CaseResult
from workbench.project.consent import Consent
from workbench.project.project import Project
from workbench.rerun.policy import Asker
from workbench.tui.background.runner import Runner


class SuiteRun:
    """Cases to run, offline unless there are `live` options. A live run is stored as it ends.

    `GridScreen(session, run.grid, run.fill)` shows it.
    """

    def __init__(
        self,
        project: Project,
        cases: Sequence[Case],
        live: LiveOptions | None,
        report: Callable[[CaseResult], None] = lambda _: None,
    ) -> None:
        self._project, self._cases, self._live, self._report = project, cases, live, report
        variants, repeat = (live.variants, live.repeat) if live else ([Overrides()], 1)
        self.builder = GridBuilder(project, cases, variants, live=bool(live), repeat=repeat)
        self.grid = self.builder.grid
        self.seconds = 0.0

    async def fill(self, runner: Runner) -> None:
        asking_for: deque[str] = deque([""], maxlen=1)

        async def ask(tool: str, arguments: JsonObject) -> Consent:
            return await runner.ask_consent(tool, arguments, asking_for[0])

        def progress(event: Event) -> None:
            if isinstance(event, Progressed):
                runner.listener(event)

        started, project, cases = time.perf_counter(), self._project, self._cases
        try:
            if self._live is None:
                await check_cases(project, cases, self._add)
                return
            policy = replace(self._live.policy, ask=Asker(ask, asking_for.append))
            options = replace(self._live, policy=policy)
            with gate.listening(progress):
                self.builder.note(await run_live(project, cases, options, self._add))
        finally:
            self.seconds = time.perf_counter() - started
            if self._live:
                self.builder.note(self.builder.keep())

    def _add(self, result: CaseResult) -> None:
        self._report(result)
        self.builder.add(result)
