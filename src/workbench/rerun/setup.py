"""Finding what runs a recorded turn today: an assistant, a target, or only its messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import NoReturn

from workbench.core.chat import ChatRequest, ChatSettings
from workbench.core.errors import ReplayError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import without_blanks
from workbench.core.messages import SystemMessage, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput
from workbench.core.running import in_thread
from workbench.core.steps import (
    ApprovalStep,
    GuardrailStep,
    InvocationStep,
    PromptStep,
    RetrievalStep,
    Step,
)
from workbench.core.text import one_line
from workbench.models.protocols import ChatSink
from workbench.project.loading.assistant import Assistant, TurnRequest, open_assistant
from workbench.project.overrides import has_prompt, recorded_overrides
from workbench.project.project import Project
from workbench.project.recorded_models import (
    lost_model,
    no_same_model,
    recorded_server,
    same_model,
    server_of,
)
from workbench.rerun.edit import Edit, edited_arguments
from workbench.rerun.recorded import COMPARED_KINDS, recorded_plan, recorded_tool
from workbench.services.pipeline import invoke
from workbench.services.service import service_methods
from workbench.tools.execution import Approver


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How to run `turn` again."""

    turn: Step
    run: Callable[[], Awaitable[object]]
    other_model: bool = False
    """The edit names another model, so no recorded answer of the old one may stand in."""
    no_model: str | None = None
    """Why the recorded model is not at hand. Its answers stand, and no other model is asked."""
    compared_kinds: tuple[type[Step], ...] = ()
    codeless_tools: Collection[str] = ()
    guarded_tools: Collection[str] = ()
    """They need approval, and the rerun has no step that would ask for it."""
    remarks: tuple[str, ...] = ()


def set_up(
    project: Project,
    turn: Step,
    edit: Edit,
    *,
    offline: bool,
    start: Step | None = None,
    approver: Approver | None = None,
) -> Setup:
    details = InvocationInput(rerun_of=turn.id)
    if not edit.as_recorded:
        if target := edit.target or allowed_target(project, turn):
            if _takes_message(turn, edit):
                return _by_target(project, turn, edit, target, details, approver)
            if offline:
                raise UsageError(
                    f"The message is not an argument of {one_line(target)}, so a check cannot "
                    "replace it. Use --live."
                )
        elif edit.assistant or has_assistant(project, turn):
            return _by_assistant(project, turn, edit, details, approver, offline)
    if offline:
        raise UsageError(_why_no_check(project, turn), code="not_rerunnable")
    while start and not isinstance(start, InvocationStep):
        start = start.parent
    return _from_messages(project, start or turn, edit, details)


def has_assistant(project: Project, turn: Step) -> bool:
    name = Invocation(turn).input.assistant
    if project.config.assistants or name != "default":
        return name in project.config.assistants
    # The assistant of an empty config has no prompt, documents or guardrails of its own.
    invocation = Invocation(turn)
    rendered = [m for step in invocation.steps(PromptStep) for m in step.output.messages]
    has_prompt = any(isinstance(message, SystemMessage) for message in rendered)
    return not (
        (has_prompt and not Invocation(turn).overrides.as_json().keys() & {"system", "prompt"})
        or (Invocation(turn).input.tools and not project.config_path)
        or any(invocation.steps(kind) for kind in (RetrievalStep, GuardrailStep))
    )


def allowed_target(project: Project, turn: Step) -> str | None:
    """A trace never causes an import: its target counts only if the project names it too."""
    target: str | None = Invocation(turn).input.target
    if target is None or (":" not in target and has_prompt(project, target)):
        return target
    services = [config.service for config in project.config.assistants.values()]
    if target in services:
        return target
    # Only a method that asks a model: any other is plain code, and the trace gives its arguments.
    service, _, method = target.rpartition(".")
    is_declared = service in services and method in service_methods(project.load_object(service))
    return target if is_declared else None


def _takes_message(turn: Step, edit: Edit) -> bool:
    """A message that a template made is not an argument, so only recorded messages take it."""
    asked = Invocation(turn).user_message
    arguments = Invocation(turn).input.arguments
    return edit.message is None or (asked is not None and asked.text in arguments.values())


def _recorded(
    project: Project, turn: Step, edit: Edit, details: InvocationInput
) -> tuple[Overrides, str | None, InvocationInput]:
    """Return the turn's overrides, why no model may be asked, and the details of its rerun."""
    recorded, stored = recorded_overrides(project, turn), Invocation(turn).overrides
    edited = edit.over(recorded)
    if stored.prompt and edited.prompt is None and edited.system is None:
        raise UsageError(
            f"The turn ran with the prompt {one_line(stored.prompt)!r}, which is not in "
            "prompts/. Name a prompt with --prompt, or rerun with --live --as-recorded.",
            code="no_prompt",
        )
    lost = None if edit.model or edit.assistant else lost_model(project, turn)
    if lost:  # a rerun of the rerun must know it too
        named = without_blanks(model=stored.model, assistant=stored.assistant)
        named = named or {"model": Invocation(turn).model}
        details = details | InvocationInput(
            overrides=replace(edited.recorded(), **named),
            server=recorded_server(turn),
        )
    return recorded, lost, details


def _other_model(turn: Step, edit: Edit) -> bool:
    """Whether the edit names a model in place of one that a flag chose."""
    flagged = Invocation(turn).overrides.model
    return bool(flagged) and edit.model not in (None, flagged)


def _why_no_check(project: Project, turn: Step) -> str:
    if target := Invocation(turn).input.target:
        shown = one_line(target, 200)
        return (
            f"This trace is of {shown!r}, and a trace never causes an import. "
            "If that is your code, name it with --target."
        )
    if name := Invocation(turn).input.assistant:
        where = f"{project.config_path} has no" if project.config_path else "no config names the"
        return (
            f"A check runs today's assistant, and {where} assistant {one_line(name)!r}. "
            "Run it in the trace's project, or give --config or --assistant."
        )
    return (
        f"A check runs today's code, and the trace does not say where {one_line(turn.name)!r} is. "
        "Name it with --target module:object.method, or use `with replay(path):` in Python."
    )


def _by_assistant(
    project: Project,
    turn: Step,
    edit: Edit,
    details: InvocationInput,
    approver: Approver | None,
    offline: bool,
) -> Setup:
    recorded, lost, details = _recorded(project, turn, edit, details)
    assistant = open_assistant(project, edit.over(recorded))
    request = TurnRequest(
        message=recorded_message(turn, edit),
        memory=assistant.new_memory(),
        memory_id=str(Invocation(turn).input.memory_id),
        approver=approver,
        details=details,
        model=AbsentModel(turn) if lost else None,
    )

    async def run() -> object:
        if offline and project.mcp and not assistant.config.service:
            return await answer_without_servers(assistant, request, turn)
        return await assistant.answer(request)

    return Setup(
        turn=turn,
        run=run,
        other_model=_other_model(turn, edit)
        or (not lost and assistant.model_name != open_assistant(project, recorded).model_name),
        no_model=lost,
    )


def recorded_message(turn: Step, edit: Edit) -> UserMessage:
    asked = Invocation(turn).user_message or UserMessage("")
    texts = [value for value in Invocation(turn).input.arguments.values() if isinstance(value, str)]
    given = Invocation(turn).input.arguments.get("message", texts[0] if len(texts) == 1 else None)
    if (typed := Invocation(turn).input.message) is not None:
        given = typed
    recorded = given if isinstance(given, str) else asked.question or asked.text
    return UserMessage(recorded if edit.message is None else edit.message, asked.attachments)


async def answer_without_servers(assistant: Assistant, request: TurnRequest, turn: Step) -> object:
    """A check starts no MCP server, so their tools come from the recording."""
    plan, calls = assistant.plan(request), Invocation(turn).chat_calls
    known = {tool.name for tool in plan.tools}
    approved = {step.name for step in turn.children if isinstance(step, ApprovalStep)}
    specs = calls[0].request.tools if calls and calls[0].request else ()
    missing = [
        recorded_tool(spec, turn, approval=spec.name in approved)
        for spec in specs
        if spec.name in Invocation(turn).input.mcp_tools
        and spec.name not in known
        and assistant.overrides.allows(spec.name)
    ]
    return await invoke(replace(plan, tools=[*plan.tools, *missing]))


def _by_target(
    project: Project,
    turn: Step,
    edit: Edit,
    target: str,
    details: InvocationInput,
    approver: Approver | None,
) -> Setup:
    from workbench.project.loading.targets import names_code, refuse_paths, run_target

    recorded, lost, details = _recorded(project, turn, edit, details)
    if names_code(target):  # code has its own model
        recorded = replace(recorded, assistant=None)
    asked = Invocation(turn).user_message
    arguments = edited_arguments(turn, asked.text if asked else None, edit.message)

    async def run() -> object:
        await in_thread(refuse_paths, project, target, Invocation(turn).input.arguments)
        return await run_target(
            project,
            target,
            arguments,
            edit.over(recorded),
            approver=approver,
            details=details,
            model=AbsentModel(turn) if lost and Invocation(turn).chat_calls else None,
        )

    return Setup(
        turn=turn, run=run, other_model=edit.model not in (None, recorded.model), no_model=lost
    )


def _from_messages(project: Project, turn: Step, edit: Edit, details: InvocationInput) -> Setup:
    name = edit.model or _prompts_model(project, edit) or same_model(project, turn)
    model = project.chat_model(name) if name else AbsentModel(turn, with_settings=False)
    other_server = bool(name) and recorded_server(turn) not in (None, server_of(model))
    details = details | InvocationInput(
        server=server_of(model) if other_server else recorded_server(turn)
    )
    plan = recorded_plan(
        project, turn, replace(edit, model=edit.model or (name if edit.prompt else None)), model
    )
    own = project.tool_files.tools if plan.tools else {}
    tools = [
        replace(own[tool.name], spec=tool.spec, approval=False) if tool.name in own else tool
        for tool in plan.tools
    ]
    return Setup(
        turn=turn,
        run=lambda: invoke(replace(plan, tools=tools, details=details)),
        other_model=other_server and model.name == Invocation(turn).model,
        no_model=None if name else no_same_model(project, turn),
        compared_kinds=COMPARED_KINDS,
        codeless_tools={tool.name for tool in tools} - own.keys(),
        guarded_tools={name for name, tool in own.items() if tool.approval},
        remarks=(
            "Rerun from the recorded messages and tool schemas, without the code that made them.",
        ),
    )


def _prompts_model(project: Project, edit: Edit) -> str | None:
    if edit.prompt is None:
        return None
    from workbench.project.loading.prompts import SystemPrompt

    prompt = SystemPrompt(project, edit.prompt, Overrides())
    if prompt.model_problem:
        raise prompt.model_problem
    return prompt.own_model


class AbsentModel:
    """Has the name and settings of a recorded model, for a rerun that never calls it."""

    def __init__(self, turn: Step, *, with_settings: bool = True) -> None:
        invocation = Invocation(turn)
        requests = [call.request for call in invocation.chat_calls if call.request]
        self.name = invocation.model or ""
        self.settings = requests[0].settings if requests and with_settings else ChatSettings()

    async def chat(self, request: ChatRequest, sink: ChatSink) -> NoReturn:
        raise ReplayError("The recorded model cannot be called.")
