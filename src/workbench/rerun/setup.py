"""Finding what runs a subject today: an assistant, a target, or only its recorded messages."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from itertools import pairwise

from workbench.core.concurrency import in_thread
from workbench.core.errors import UsageError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.messages import UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput
from workbench.core.steps import ApprovalStep, InvocationStep, Step
from workbench.core.text import one_line
from workbench.models.protocols import ChatModel
from workbench.project.loading.assistant import Assistant, TurnRequest, open_assistant
from workbench.project.loading.targets import names_code, refuse_paths, run_target
from workbench.project.overrides import recorded_overrides, refuse_overrides
from workbench.project.project import Project
from workbench.project.recorded_models import (
    HOW_TO_NAME,
    lost_model,
    recorded_assistant,
    recorded_server,
)
from workbench.rerun.models import AbsentModel, recorded_models
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.program_requests import offered_tools
from workbench.rerun.recorded import COMPARED_KINDS, recorded_plan, recorded_tool
from workbench.rerun.subjects import (
    NewTurn,
    RecordedTurn,
    Subject,
    allowed_target,
    has_assistant,
    message_variable,
    user_input,
)
from workbench.services.pipeline import invoke
from workbench.tools.tool import Tool

_NAME_IT = 'Give the case model = "NAME", or pass --model.'


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How to run a subject. `turn` is the recorded invocation that the run repeats."""

    turn: Step | None
    run: Callable[[], Awaitable[object]]
    other_model: bool = False
    """The overrides name another model, so no recorded answer of the old one may stand in."""
    no_model: str | None = None
    """Why the recorded model is not at hand. Its answers stand, and no other model is asked."""
    checks_model: bool = False
    """The project's files chose the recorded model, so a case is stale if they choose another."""
    compared_kinds: tuple[type[Step], ...] = ()
    codeless_tools: Collection[str] = ()
    guarded_tools: Collection[str] = ()
    remarks: tuple[str, ...] = ()


def set_up(
    project: Project, subject: Subject, overrides: Overrides, policy: RerunPolicy, *, offline: bool
) -> Setup:
    if isinstance(subject, NewTurn):
        return _new_turn(project, subject, overrides, offline)
    turn = subject.turn
    if not subject.as_recorded:
        if target := subject.target or allowed_target(project, turn):
            if overrides.message is None or message_variable(turn):
                return _recorded_target(project, turn, overrides, target)
            _refuse_lost_message(turn, overrides, target, offline)
        elif overrides.assistant or has_assistant(project, turn):
            return _recorded_assistant(project, turn, overrides, offline)
        if offline:
            raise UsageError(_why_no_check(project, turn), code="not_rerunnable")
    return _recorded_messages(project, subject, overrides, policy, offline)


def _new_turn(project: Project, subject: NewTurn, overrides: Overrides, offline: bool) -> Setup:
    turn = subject.recording.turn if subject.recording else None
    # A model that a flag chose is the recording's own affair, as long as the case names none.
    by_flag = turn and not overrides.model and Invocation(turn).overrides.model
    if turn and not offline and not overrides.model:
        if by_flag and lost_model(project, turn):
            problem = f"the model {one_line(by_flag)!r}, which is not under [models]"
            raise UsageError(f"It was recorded with {problem}. {_NAME_IT}", code="no_model")
        if subject.target and not overrides.assistant and (chosen := recorded_assistant(turn)):
            problem = f"the model of the assistant {one_line(chosen)!r}"
            raise UsageError(f"It was recorded with {problem}. {_NAME_IT}", code="no_model")
    details = InvocationInput(case=subject.case, context_digest=subject.context_digest)
    if subject.target:
        run = _target_run(project, subject.target, {}, overrides, details)
    else:
        model = AbsentModel.of(turn) if turn and by_flag and offline else None
        assistant = open_assistant(project, overrides)
        run = _assistant_run(assistant, subject, details, model, turn if offline else None)
    return Setup(turn=turn, run=run, checks_model=not by_flag)


def _recorded_assistant(project: Project, turn: Step, edit: Overrides, offline: bool) -> Setup:
    recorded, lost, details = _recorded(project, turn, edit)
    assistant = open_assistant(project, recorded | edit)
    asked = user_input(turn)
    again = NewTurn(
        message=asked.text,
        attachments=asked.attachments,
        memory_id=str(Invocation(turn).input.memory_id),
    )
    model = AbsentModel.of(turn) if lost else None
    flagged = Invocation(turn).overrides.model
    return Setup(
        turn=turn,
        run=_assistant_run(assistant, again, details, model, turn if offline else None),
        other_model=(bool(flagged) and edit.model not in (None, flagged))
        or (not lost and assistant.model_name != open_assistant(project, recorded).model_name),
        no_model=lost,
    )


def _recorded_target(project: Project, turn: Step, edit: Overrides, target: str) -> Setup:
    recorded, lost, details = _recorded(project, turn, edit)
    # Code has its own model, and the arguments hold the variables as they were applied.
    assistant = None if names_code(target) else recorded.assistant
    recorded = replace(recorded, assistant=assistant, variables={})
    if edit.message is not None and (name := message_variable(turn)):
        if name in edit.variables:
            raise UsageError(f"The message is the variable {one_line(name)!r}. Give it only once.")
        edit = replace(edit, message=None, variables={**edit.variables, name: edit.message})
    arguments = Invocation(turn).input.arguments
    model = AbsentModel.of(turn) if lost and Invocation(turn).chat_calls else None
    call = _target_run(project, target, arguments, recorded | edit, details, model)

    async def run() -> object:
        await in_thread(refuse_paths, project, target, arguments)
        return await call()

    other_model = edit.model not in (None, recorded.model)
    return Setup(turn=turn, run=run, other_model=other_model, no_model=lost)


def _recorded_messages(
    project: Project,
    subject: RecordedTurn,
    overrides: Overrides,
    policy: RerunPolicy,
    offline: bool,
) -> Setup:
    inner = subject.start if subject.start and subject.start.root is subject.turn else None
    while inner and not isinstance(inner, InvocationStep):
        inner = inner.parent
    turn = inner or subject.turn
    if subject.case is None:  # a case may have its assistant from its suite, for its judges
        refuse_overrides(overrides, "recorded messages", "assistant")
    models = recorded_models(project, turn, overrides, offline=offline)
    if models.problem and subject.case and not offline:
        raise UsageError(models.problem.replace(HOW_TO_NAME, _NAME_IT), code="no_model")
    details = InvocationInput(case=subject.case, server=models.server)
    if subject.case:  # its new recording still holds another program's messages
        old = Invocation(turn)
        names = [*(old.input.tools or ()), *(spec.name for spec in offered_tools(old.chat_calls))]
        details |= InvocationInput(
            recorded_by=Invocation(subject.turn).input.recorded_by,
            tools={name: overrides.allows(name) for name in names},
        )
    else:
        details |= InvocationInput(rerun_of=subject.turn.id)
    is_new = subject.start is not None or models.is_other
    only = subject.agent_calls
    plan = recorded_plan(project, turn, overrides, models, policy, is_new=is_new, only=only)
    own = project.tool_files.tools if plan.tools and not offline else {}
    tools = [
        replace(own[tool.name], spec=tool.spec, approval=False) if tool.name in own else tool
        for tool in plan.tools
    ]
    return Setup(
        turn=turn,
        run=lambda: invoke(replace(plan, tools=tools, details=details)),
        other_model=models.is_namesake,
        no_model=models.problem,
        compared_kinds=COMPARED_KINDS,
        codeless_tools={tool.name for tool in tools} - own.keys(),
        guarded_tools={name for name, tool in own.items() if tool.approval},
        remarks=(
            "Rerun from the recorded messages and tool schemas, without the code that made them.",
        ),
    )


def _assistant_run(
    assistant: Assistant,
    turn: NewTurn,
    details: InvocationInput,
    model: ChatModel | None,
    checked: Step | None,
) -> Callable[[], Awaitable[object]]:
    request = TurnRequest(
        message=UserMessage(turn.message, turn.attachments),
        memory=assistant.new_memory(),
        memory_id=turn.memory_id,
        details=details,
        model=model,
    )
    if checked and assistant.project.mcp and not assistant.config.service:
        return lambda: _answer_without_servers(assistant, request, checked)
    return lambda: assistant.answer(request)


def _target_run(
    project: Project,
    target: str,
    arguments: JsonObject,
    overrides: Overrides,
    details: InvocationInput,
    model: ChatModel | None = None,
) -> Callable[[], Awaitable[object]]:
    return lambda: run_target(project, target, arguments, overrides, details=details, model=model)


def _recorded(
    project: Project, turn: Step, edit: Overrides
) -> tuple[Overrides, str | None, InvocationInput]:
    """Return the turn's overrides, why no model may be asked, and the details of its rerun."""
    recorded, stored = recorded_overrides(project, turn, edit), Invocation(turn).overrides
    edited = recorded | edit
    if stored.prompt and edited.prompt is None and edited.system is None:
        raise UsageError(
            f"The turn ran with the prompt {one_line(stored.prompt)!r}, which is not in "
            "prompts/. Name a prompt with --prompt, or rerun with --live --as-recorded.",
            code="no_prompt",
        )
    details = InvocationInput(rerun_of=turn.id)
    lost = None if edit.model or edit.assistant else lost_model(project, turn)
    if lost:  # a rerun of the rerun must know it too
        named = Overrides(model=stored.model, assistant=stored.assistant)
        named = named or Overrides(model=Invocation(turn).chosen_model)
        kept = (edited | named).recorded()
        details |= InvocationInput(overrides=kept, server=recorded_server(turn))
    return recorded, lost, details


def _refuse_lost_message(turn: Step, edit: Overrides, target: str, offline: bool) -> None:
    """A message that a template made is not an argument, so only recorded messages take it."""
    names = ", ".join(Invocation(turn).input.arguments)
    variables = f"--var NAME=VALUE changes a variable ({one_line(names, 200) or 'it had none'})"
    if edit.variables:
        raise UsageError("A new message would replace what the variables make. Give only one.")
    if offline:
        raise UsageError(
            f"The message is not an argument of {one_line(target)}, so a check cannot replace it. "
            f"Use --live; or {variables}."
        )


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


async def _answer_without_servers(assistant: Assistant, request: TurnRequest, turn: Step) -> object:
    """A check starts no MCP server, so their tools come from the recording."""
    plan, invocation = assistant.plan(request), Invocation(turn)
    recorded, calls = invocation.input, invocation.chat_calls
    own = {tool.name for tool in plan.tools} | (set(recorded.tools or ()) - {*recorded.mcp_tools})
    approved = {step.name for step in turn.children if isinstance(step, ApprovalStep)}
    instructions = {name: item.text for item in recorded.mcp_instructions for name in item.tools}
    # A server's list may have changed after any round of calls.
    later = (b for a, b in pairwise(calls) if a.response and a.response.message.tool_calls)
    requests = deque(call.request for call in (*calls[:1], *later) if call.request)

    def offered(_: object) -> list[Tool]:
        served = [
            replace(
                recorded_tool(spec, turn, approval=spec.name in approved),
                instructions=instructions.get(spec.name, ""),
                is_outdated=lambda: bool(requests),
            )
            for spec in (requests.popleft().tools if requests else ())
            if spec.name not in own and assistant.overrides.allows(spec.name)
        ]
        return [*served, *plan.tools]

    return await invoke(
        replace(plan, tools=(), tool_provider=offered if plan.tools or recorded.mcp_tools else None)
    )
