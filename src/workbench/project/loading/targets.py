"""What `workbench run` runs: a prompt, or `module:object[.method]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.core.concurrency import in_thread
from workbench.core.errors import UsageError
from workbench.core.events import Listener
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput
from workbench.core.text import one_line
from workbench.models.protocols import ChatModel
from workbench.project.loading.applier import Applier
from workbench.project.loading.arguments import bind_arguments, parameter_hints
from workbench.project.loading.entry_points import call_as_invocation, entry_point
from workbench.project.loading.prompts import ProjectPrompt, open_prompt
from workbench.project.overrides import refuse_overrides, refuse_unread_drafts
from workbench.project.project import Project
from workbench.prompts.prompt import Prompt
from workbench.services.parameters import holds_attachments
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.services.plan_overrides import overriding_plans
from workbench.services.result import Result
from workbench.services.service import service_method
from workbench.tools.execution import Approver


def names_code(target: str) -> bool:
    """Whether a target is `module:object`. A prompt's path may hold a colon too: `C:\\a.md`."""
    _, colon, attributes = target.rpartition(":")
    return bool(colon) and all(part.isidentifier() for part in attributes.split("."))


async def run_target(
    project: Project,
    target: str,
    variables: Mapping[str, Any],
    overrides: Overrides | None = None,
    *,
    listeners: Sequence[Listener] = (),
    approver: Approver | None = None,
    on_text: Callable[[str], None] | None = None,
    details: InvocationInput | None = None,
    model: ChatModel | None = None,
) -> Result[Any]:
    """Run `target` as one invocation that records it, so that a rerun can find it again.

    `variables` are text or JSON data. Nothing is stored unless `listeners` has the project's.
    `model` answers in place of the target's own.
    """
    overrides = overrides or Overrides()
    subject = f"{one_line(target)}, which is not an assistant"
    refuse_overrides(overrides, subject, "keys", "message")
    read = [None if names_code(target) else target, overrides.prompt]
    refuse_unread_drafts(project, overrides, subject, read)
    # They are recorded as the invocation's arguments.
    variables, overrides = {**variables, **overrides.variables}, replace(overrides, variables={})
    own = InvocationInput(target=target, overrides=overrides.recorded())
    details = own | (details or InvocationInput())
    # The project's code is imported on a thread, where it may make sync calls of its own.
    found = await in_thread(_prepared, project, target, variables, overrides, approver)
    model = project.chat_model(overrides.model) if overrides.model else model
    with overriding_plans(Applier(project, overrides, approver, model).plan_of_code):
        if not isinstance(found, Plan):
            call, arguments = bind_arguments(found, target, variables)
            return await call_as_invocation(
                found, target, call, arguments, details=details, listeners=listeners
            )
        listeners, details = (*found.listeners, *listeners), found.details | details
        return await invoke(replace(found, listeners=listeners, on_text=on_text, details=details))


def refuse_paths(project: Project, target: str, recorded: Mapping[str, Any]) -> None:
    """A trace holds an attachment itself. A path in its place would send a file of this machine."""
    found = project.load_object(target) if names_code(target) else None
    if found is None or isinstance(found, Prompt):
        return
    hints = parameter_hints(entry_point(found, target))
    attaching = {name for name, hint in hints.items() if holds_attachments(hint)}
    for name, value in recorded.items():
        # `input` may stand for any parameter.
        may_attach = name in attaching or (name not in hints and attaching)
        if may_attach and any(
            isinstance(v, str) for v in (value if type(value) is list else [value])
        ):
            raise UsageError(
                f"The trace gives a path for the attachment {one_line(name)!r}, and a trace never "
                "chooses a file to read.",
                code="bad_trace",
            )


def _prepared(
    project: Project,
    target: str,
    variables: Mapping[str, Any],
    overrides: Overrides,
    approver: Approver | None,
) -> Plan | Callable[..., Any]:
    if not names_code(target):
        return open_prompt(project, target, overrides).plan(variables, approver)
    found = project.load_object(target)
    if isinstance(found, Prompt):
        return ProjectPrompt(project, found, overrides).plan(variables, approver)
    if overrides.assistant and not overrides.model:
        raise UsageError(
            f"{target} is code, which has its own model, so the assistant would have no effect. "
            "Leave it out, or name a model with --model."
        )
    function = entry_point(found, target)
    if method := service_method(function):
        call, _ = bind_arguments(function, target, variables)
        return method.plan(method.declared.parameters.bind(call.args, call.kwargs))
    return function
