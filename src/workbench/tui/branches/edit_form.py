"""What the rerun dialog opens with, and what it closes with."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from workbench.core.errors import WorkbenchError
from workbench.core.jsondata import JsonObject
from workbench.core.messages import SystemMessage
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep, Step
from workbench.project.loading.assistant import open_assistant
from workbench.project.loading.prompts import open_prompt
from workbench.project.loading.targets import names_code
from workbench.project.overrides import recorded_overrides
from workbench.project.project import Project
from workbench.project.prompt_files import draft_names, named_version, prompt_files
from workbench.prompts.files import find_prompts
from workbench.rerun.subjects import allowed_target, has_assistant, typed_message, variables_of
from workbench.tui.background.session import PromptEdit
from workbench.tui.turns import Turn
from workbench.view.program_agents import ProgramAgents, instructions_of
from workbench.view.turns import question


@dataclass(frozen=True)
class Edit:
    """Models are asked again from the step `start` on."""

    overrides: Overrides
    start: str | None = None
    prompt: PromptEdit | None = None
    """Where the unsaved text in `overrides` came from."""
    agent_calls: tuple[str, ...] = ()
    """The ids of one agent's calls, if the new prompt is for those alone."""


@dataclass(frozen=True, kw_only=True)
class EditForm:
    """What a rerun would run with today, so that an edit is laid on that and on nothing older."""

    message: str | None
    """None where the variables make the message."""
    variables: dict[str, str] = field(default_factory=dict)
    system: str
    system_label: str = "System prompt, as it was sent"
    file: PromptEdit | None = None
    """The prompt file whose text `system` is."""
    agent_calls: tuple[str, ...] = ()
    """Where several agents of a recorded program share the turn, those of the one with `system`."""
    models: list[str]
    prompts: list[str]


def read_form(project: Project, turn: Turn, step: Step, earlier: PromptEdit | None) -> EditForm:
    """`earlier` is the unsaved text that the user ran this turn with. This reads files."""
    project.refresh()
    chats = turn.invocation.chat_calls or turn.steps(ChatStep)
    sent = chats[0].request.messages if chats else ()
    asked = question(turn.root)
    form = EditForm(
        message=asked.text if asked else "",
        system="\n\n".join(m.text for m in sent if isinstance(m, SystemMessage)),
        models=project.model_names(),
        prompts=list(find_prompts(project.prompts_folder)),
    )
    with suppress(WorkbenchError):  # the rerun reports it, unless the edit is its cure
        if target := allowed_target(project, turn.root):
            form = _with_variables(form, variables_of(turn.root))
            recorded = recorded_overrides(project, turn.root)
            own = None if names_code(target) else target
            if recorded.system is None and (name := recorded.prompt or own):
                form = _with_file(form, project, name, earlier, is_system=name != own)
            if own:  # those that were left to their defaults
                declared = {item.name: item.default for item in open_prompt(project, own).variables}
                form = _with_variables(form, declared | variables_of(turn.root))
        elif has_assistant(project, turn.root):
            form = replace(form, message=typed_message(turn.root))
            assistant = open_assistant(project, recorded_overrides(project, turn.root))
            if name := assistant.prompt_name:
                form = _with_file(form, project, name, earlier, is_system=True)
                form = replace(form, variables=_as_text(assistant.variables))
            elif assistant.overrides.system is None and assistant.config.system is not None:
                label = f"System prompt, as {project.config_name} has it now"
                form = replace(form, system=assistant.config.system, system_label=label)
        elif agent := ProgramAgents([turn.root], of_any_turn=True).at(step):
            form = replace(
                form,
                system=instructions_of(agent.calls[0].request),
                system_label=f"System prompt of the agent {agent.name}, as it was sent",
                agent_calls=tuple(call.id for call in agent.calls),
            )
    return form


def _with_variables(form: EditForm, variables: JsonObject) -> EditForm:
    return replace(form, message=None, variables=_as_text(variables)) if variables else form


def _with_file(
    form: EditForm, project: Project, name: str, earlier: PromptEdit | None, *, is_system: bool
) -> EditForm:
    files, texts = prompt_files(project, name)
    path, saved = draft_names(project, name)[files.template], texts[files.template]
    version = named_version(project, name)
    file = PromptEdit(name, path, saved, saved)
    state = f"as it was in {version.label}" if version else "as it is saved now"
    if earlier and earlier.path == path and earlier.text != saved:
        if earlier.saved == saved:
            file, state = earlier, "with this branch's unsaved edit"
        else:
            state = "saved since, without this branch's edit"
    label = f"{'System prompt' if is_system else 'Prompt'} {path}, {state}"
    return replace(form, system=file.text, system_label=label, file=file)


def _as_text(variables: JsonObject) -> dict[str, str]:
    """Write each value as `--var` would take it."""

    def written(value: object) -> str:
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )

    return {name: "" if value is None else written(value) for name, value in variables.items()}
