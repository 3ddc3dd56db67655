"""Making a case with a `command`, and its recording, from a program's run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from workbench.core.errors import UsageError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject, without_blanks
from workbench.core.shell import command_line, split_command_line
from workbench.core.text import one_line
from workbench.experiments.suites.case import Case
from workbench.experiments.suites.credentials import hidden, placeholders_for, without_credentials
from workbench.experiments.suites.new_cases import append_case, expected_of
from workbench.experiments.suites.program_recordings import judged_turns, with_printed
from workbench.experiments.suites.program_tools import tools_called
from workbench.experiments.suites.recordings import own_turns, write_recording
from workbench.experiments.suites.results import CaseResult
from workbench.interop.proxy.playback import RecordedServer
from workbench.project.project import Project
from workbench.traces.file import Trace, load_trace

_OF_A_SHELL = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def command_words(line: str) -> list[str]:
    """Split a command as a shell does. No shell runs it, so what needs one is refused."""
    try:
        words = split_command_line(line)
    except ValueError as error:
        raise UsageError(f"--command cannot be read: {str(error).lower()}.") from None
    if not words:
        raise UsageError('--command is empty. Give one such as "python app.py".')
    if "=" in words[0] or _OF_A_SHELL & {*words} & {*line.split()}:
        raise UsageError(
            "No shell runs --command, so it takes no pipe, redirection or variable. "
            """Name one, as in --command "sh -c '…'"."""
        )
    if any(hidden(word) != word for word in (*words, " ".join(words))):
        raise UsageError(
            "--command holds a credential, which must not be committed. "
            "Have the program read it from the environment."
        )
    return words


def add_program(
    project: Project,
    trace: Trace,
    command: Sequence[str],
    *,
    suite: Path | None = None,
    name: str | None = None,
    contains: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Case:
    """Keep all of `trace`'s turns as one case, which may run the tools that they call."""
    trace = trace.only(*own_turns(trace))
    if any(turn.status == "running" for turn in trace.tree.roots):
        raise UsageError("This run has not finished, so it makes no case.", code="no_case")
    RecordedServer(trace, "The trace", print, ignore=ignore)  # it refuses what cannot be replayed
    placeholders = placeholders_for(trace)
    placeholders.learn_data([name, *contains])
    trace = without_credentials(trace, placeholders)
    whole = Invocation(judged_turns(trace, as_one=True)[0])
    expect = expected_of(whole, list(map(placeholders.hide, contains)))
    folder = os.path.relpath(Path.cwd().resolve(), project.root.resolve())
    keys: JsonObject = without_blanks(
        command=list(command),
        cwd=None if folder == "." else Path(folder).as_posix(),
        ignore=list(ignore),
        run_tools=True if tools_called(trace) else None,
        expect=expect,
    )
    title = one_line(command_line(command), 60)
    return append_case(project, suite, name and placeholders.hide(name), title, keys, trace)


def keep_printed(result: CaseResult) -> None:
    """`record` leaves a program its terminal, so its output is known from the case's first run."""
    if result.stdout is not None:
        path = result.case.recording
        write_recording(path, with_printed(load_trace(path), result.stdout).events)
