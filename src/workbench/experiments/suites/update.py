"""Replacing a case's recording with a live run, less its credentials."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from workbench.core import gate
from workbench.core.errors import UsageError
from workbench.core.events import Event
from workbench.experiments.suites.case import Case, shown_path
from workbench.experiments.suites.credentials import placeholders_for, without_credentials
from workbench.experiments.suites.offline import check_case, check_command
from workbench.experiments.suites.recordings import Recorded, write_recording
from workbench.experiments.suites.results import CaseResult, Outcome, Problem
from workbench.project.project import Project
from workbench.traces.file import Trace


async def update_recording(
    project: Project, result: CaseResult, events: Iterable[Event]
) -> CaseResult:
    case, trace = result.case, Trace.of(events)
    attached = (item.data.decode(errors="replace") for item in case.attachments if item.data)
    placeholders = placeholders_for(trace, spared="\n".join([repr(case.table), *attached]))
    try:
        trace = without_credentials(trace, placeholders)
        if placeholders.found:
            await require_outcome(project, case, trace, result.outcome)
    except UsageError as error:
        return replace(result, outcome="error", problems=(Problem("recording", str(error)),))
    write_recording(case.recording, trace.events)
    return replace(result, recorded=True, trace=shown_path(case.recording))


async def require_outcome(project: Project, case: Case, trace: Trace, wanted: Outcome) -> None:
    """Refuse a recording whose placeholders change what comes of its case."""
    with gate.sealed(offline=True):
        if case.table.command:
            checked = await check_command(project, case, trace)
        else:
            checked = await check_case(project, case, Recorded.of(trace, "The new recording"))
    if ("passed" if checked.outcome == "skipped" else checked.outcome) != wanted:
        why = f" ({checked.problems[0].message.rstrip('.')})" if checked.problems else ""
        raise UsageError(
            "The run holds a credential, which must not be committed, and with a placeholder "
            f"the case does not come out the same{why}. Run it without the credential, or with "
            "a placeholder such as sk-redacted000000000001.",
            code="no_case",
        )
