"""A turn rebuilt from its recorded messages and tool schemas, for when its code is not at hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NoReturn

from workbench.core.chat import ChatRequest, ChatSettings, ToolSpec
from workbench.core.errors import ReplayError, ToolError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.messages import Message, SystemMessage, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict
from workbench.models.protocols import ChatModel
from workbench.project.project import Project
from workbench.rerun.edit import Edit, edited_arguments
from workbench.rerun.following import following_hooks, guessed_tools, offered_tools
from workbench.services.plan import OutputFormat, Plan
from workbench.tools.execution import ToolPolicy
from workbench.tools.tool import Tool

COMPARED_KINDS = (ChatStep, ToolStep)
"""The steps that such a rerun repeats. Templates, retrieval and guardrails are in the messages."""


def recorded_plan(project: Project, turn: Step, edit: Edit, model: ChatModel) -> Plan:
    calls = Invocation(turn).chat_calls
    request = calls[0].request if calls else None
    if request is None:
        raise UsageError(
            f"{one_line(turn.address)} asked no chat model itself, so its messages cannot be sent "
            "again. Name its code with --target, or an invocation inside it with --from.",
            code="not_rerunnable",
        )
    messages, question = _edited_messages(request.messages, edit)
    prompt, prompt_settings, response_format = None, ChatSettings(), None
    if edit.prompt is not None:
        from workbench.project.loading.prompts import SystemPrompt

        prompt = SystemPrompt(project, edit.prompt, edit.over(Overrides()))
        prompt_settings, response_format = prompt.settings.chat, prompt.settings.response_format
        if not request.tools:
            prompt_settings = replace(prompt_settings, tool_choice=None)

    async def render(arguments: Mapping[str, Any]) -> Sequence[Message]:
        return (*(await prompt.messages({}) if prompt else ()), *messages)

    offered = offered_tools(calls)
    guessed = guessed_tools(turn, offered)
    # Guessed schemas change the request, so they are sent only when it is a new one anyway.
    changes = edit.message, edit.system, edit.prompt, edit.start
    is_new = any(change is not None for change in changes) or bool(
        edit.model and model.name != Invocation(turn).model
    )

    def allowed(specs: Iterable[ToolSpec]) -> tuple[ToolSpec, ...]:
        off = edit.tools_off or ()
        return () if edit.tools is False else tuple(s for s in specs if s.name not in off)

    def edited(recorded: ChatRequest) -> ChatRequest:
        return replace(
            recorded,
            messages=tuple(_edited_messages(recorded.messages, edit)[0]),
            tools=allowed([*recorded.tools, *(guessed if is_new else ())]),
            settings=recorded.settings | prompt_settings | edit.settings,
            response_format=recorded.response_format or response_format,
        )

    rejections = _rejections(calls)
    return Plan(
        service=Invocation(turn).input.service or turn.name,
        method=Invocation(turn).input.method,
        arguments=edited_arguments(turn, question, edit.message),
        memory_id=str(Invocation(turn).input.memory_id),
        render=render,
        model=model,
        settings=request.settings | prompt_settings | edit.settings,
        output=OutputFormat(response_format=request.response_format),
        tools=[recorded_tool(spec, turn) for spec in allowed([*offered, *guessed])],
        unlisted_tools=[spec.name for spec in guessed],
        hooks=following_hooks(calls, edited, len(messages)),
        tool_policy=ToolPolicy(max_rounds=max(ToolPolicy.max_rounds, len(calls))),
        output_guardrails=[_as_recorded(rejections)] if rejections else [],
        max_output_retries=calls[-1].input.attempt - 1 if rejections else 0,
    )


def recorded_tool(spec: ToolSpec, turn: Step, *, approval: bool = False) -> Tool:
    """Return a tool with no code, which refuses the calls that were refused in `turn`.

    With `approval`, a call that a person refused is left for the approval step to refuse.
    """
    refused = [
        s for s in turn.children if isinstance(s, ToolStep) and s.name == spec.name and s.error
    ]
    refused = [s for s in refused if not (approval and s.error and s.error.code == "denied")]

    def convert(arguments: Mapping[str, Any]) -> dict[str, Any]:
        for step in refused:
            if step.error and not step.start.gated and step.input.arguments == arguments:
                raise ToolError(step.error.message, code=step.error.code)
        return dict(arguments)

    def execute(*_: object) -> NoReturn:
        raise ReplayError(f"The trace has only the schema of {spec.name}, not its code.")

    return Tool(spec, execute, approval=approval, convert=convert)


def _edited_messages(messages: Sequence[Message], edit: Edit) -> tuple[list[Message], str | None]:
    """Return the messages to send, and the user's own words as they were recorded."""
    edited, question = list(messages), None
    asked = [(index, m) for index, m in enumerate(messages) if isinstance(m, UserMessage)]
    if asked:
        index, user = asked[-1]
        question = user.question or user.text
        if edit.retrieval is False:
            user = UserMessage(question, user.attachments)
        if edit.message is not None:
            text = user.text.replace(question, edit.message, 1) if question in user.text else None
            user = replace(user, text=text or edit.message, question=user.question and edit.message)
        edited[index] = user
        if edit.memory is False:
            edited[:index] = [m for m in edited[:index] if isinstance(m, SystemMessage)]
    elif edit.message is not None:
        edited.append(UserMessage(edit.message))
    if edit.system is not None or edit.prompt is not None:
        edited = [message for message in edited if not isinstance(message, SystemMessage)]
        edited[:0] = [SystemMessage(edit.system)] if edit.system else []
    return edited, question


def _rejections(calls: Sequence[ChatStep]) -> dict[tuple[int, str], Verdict]:
    """Return what followed each answer that was not accepted, by its attempt and text."""
    rejections = {}
    for call, following in pairwise(calls):
        attempt = call.input.attempt
        if call.response and following.input.attempt > attempt:
            last = (following.request or ChatRequest(())).messages[-1:]
            reason = "This answer was rejected in the recording."
            reprompted = last and isinstance(last[0], UserMessage) and last[0].question == ""
            verdict = (
                Verdict.reprompt(reason, last[0].text) if reprompted else Verdict.retry(reason)
            )
            rejections[attempt, call.response.message.text] = verdict
    return rejections


def _as_recorded(rejections: Mapping[tuple[int, str], Verdict]) -> Guardrail:
    async def as_recorded(request: GuardrailRequest) -> Verdict | None:
        return rejections.get((request.attempt, request.text))

    return as_recorded
