"""What a case runs: an assistant, a target, or the messages of its recording."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from workbench.core.errors import FileError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.messages import UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput
from workbench.core.steps import Step
from workbench.core.text import one_line
from workbench.experiments.suites.case import Case, shown_path
from workbench.project.loading.assistant import TurnRequest, open_assistant
from workbench.project.loading.targets import run_target
from workbench.project.project import Project
from workbench.project.recorded_models import HOW_TO_NAME, lost_model, recorded_assistant
from workbench.rerun.edit import Edit
from workbench.rerun.recorded import recorded_plan
from workbench.rerun.setup import AbsentModel, answer_without_servers, set_up
from workbench.services.pipeline import invoke

_NAME_IT = 'Give the case model = "NAME", or pass --model.'


@dataclass(frozen=True)
class Subject:
    """`knows_model` is false where the recorded model was not the choice of the project's files."""

    run: Callable[[], Awaitable[object]]
    knows_model: bool = True
    codeless_tools: frozenset[str] = frozenset()
    guarded_tools: frozenset[str] = frozenset()


def subject_of(
    project: Project, case: Case, overrides: Overrides, recorded: Step | None, *, offline: bool
) -> Subject:
    table = case.table
    if table.as_recorded:
        return _recorded_messages(project, case, overrides, recorded, offline)
    details = InvocationInput(case=case.name)
    # A model that a flag chose is the recording's own affair, as long as the case names none.
    by_flag = recorded and not overrides.model and Invocation(recorded).overrides.model
    if recorded and by_flag and not offline and lost_model(project, recorded):
        raise UsageError(
            f"It was recorded with the model {one_line(by_flag)!r}, which is not under [models]. "
            f"{_NAME_IT}",
            code="no_model",
        )
    if target := table.target:
        chosen = recorded_assistant(recorded) if recorded and not offline else None
        if chosen and not (overrides.model or overrides.assistant):
            problem = f"It was recorded with the model of the assistant {one_line(chosen)!r}."
            raise UsageError(f"{problem} {_NAME_IT}", code="no_model")
        variables = table.variables | ({} if table.input is None else {"input": table.input})
        return Subject(
            lambda: run_target(project, target, variables, overrides, details=details), not by_flag
        )

    assistant = open_assistant(project, overrides)
    if table.variables:
        variables = assistant.config.variables | table.variables
        assistant.config = assistant.config.model_copy(update={"variables": variables})
    request = TurnRequest(
        message=UserMessage(table.input or "", case.attachments),
        memory=assistant.new_memory(),
        details=details,
        model=AbsentModel(recorded) if recorded and by_flag and offline else None,
    )
    if recorded and offline and project.config.mcp and not assistant.config.service:
        return Subject(lambda: answer_without_servers(assistant, request, recorded), not by_flag)
    return Subject(lambda: assistant.answer(request), not by_flag)


def _recorded_messages(
    project: Project, case: Case, overrides: Overrides, recorded: Step | None, offline: bool
) -> Subject:
    if recorded is None:
        raise FileError(
            f"With as_recorded, the messages are in {shown_path(case.recording)}, which is missing "
            "or damaged. Restore it, or add the trace again."
        )
    edit = Edit(
        message=case.table.input,
        system=overrides.system,
        prompt=overrides.prompt,
        model=overrides.model,
        settings=overrides.settings,
        tools=overrides.tools,
        memory=overrides.memory,
        retrieval=overrides.retrieval,
        tools_off=overrides.tools_off,
        as_recorded=True,
    )
    if offline:
        absent = AbsentModel(recorded, with_settings=False)  # each request brings its own
        model = project.chat_model(edit.model) if edit.model else absent
        plan = replace(
            recorded_plan(project, recorded, edit, model), details=InvocationInput(case=case.name)
        )
        return Subject(lambda: invoke(plan), knows_model=bool(edit.model))
    setup = set_up(project, recorded, edit, offline=False)
    if setup.no_model:
        raise UsageError(setup.no_model.replace(HOW_TO_NAME, _NAME_IT), code="no_model")
    return Subject(
        setup.run,
        codeless_tools=frozenset(setup.codeless_tools),
        guarded_tools=frozenset(setup.guarded_tools),
    )
