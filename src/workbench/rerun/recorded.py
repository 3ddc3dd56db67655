"""A turn rebuilt from its recorded messages and tool schemas, for when its code is not at hand."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NoReturn

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.errors import ReplayError, ToolError, UsageError
from workbench.core.finish_reasons import INCOMPLETE_CODES, incomplete
from workbench.core.hooks import PreChatCompletion
from workbench.core.invocation import Invocation
from workbench.core.messages import AiMessage, Message, ToolCall, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict
from workbench.interop.importing.final_answers import final_calls, final_value
from workbench.interop.importing.steps import tool_input
from workbench.models.resender import Resender
from workbench.project.loading.applier import Applier
from workbench.project.overrides import refuse_overrides
from workbench.project.project import Project
from workbench.rerun.models import AbsentModel, ModelSequence, RecordedModels
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.program_requests import following_hooks, guessed_tools, offered_tools
from workbench.services.plan import OutputFormat, Plan
from workbench.tools.execution import ToolPolicy
from workbench.tools.tool import Tool
from workbench.view.program_agents import instructions_of

COMPARED_KINDS = (ChatStep, ToolStep)
"""The steps that such a rerun repeats. Templates, retrieval and guardrails are in the messages."""
_OF_A_PROMPT = ("system", "prompt", "variables", "drafts", "results")


def recorded_plan(
    project: Project,
    turn: Step,
    overrides: Overrides,
    models: RecordedModels,
    policy: RerunPolicy,
    *,
    is_new: bool,
    only: Collection[Step] | None = None,
) -> Plan:
    """`is_new` says that the requests are not the recorded ones, whatever the overrides are.

    With `only`, the overrides are for those calls, and not for the other agents of the turn.
    """
    invocation = Invocation(turn)
    calls = invocation.chat_calls
    request = calls[0].request if calls else None
    if request is None:
        raise UsageError(
            f"{one_line(turn.address)} asked no chat model itself, so its messages cannot be sent "
            "again. Name its code with --target, or an invocation inside it with --from.",
            code="not_rerunnable",
        )
    applier = Applier(project, overrides)
    unused = () if applier.prompt else ("variables", "drafts")
    refuse_overrides(overrides, "recorded messages", "keys", *unused)
    offered = offered_tools(calls)
    guessed = guessed_tools(turn, offered)
    # Guessed schemas change the request, so they are sent only when it is a new one anyway.
    added = guessed if is_new or overrides.only("message", "system", "prompt") else []

    spared = {instructions_of(c.request) for c in calls if only is not None and c not in only}
    own = {instructions_of(call.request) for call in calls if only and call in only}
    if spared and (spared & own or overrides != overrides.only(*_OF_A_PROMPT)):
        raise UsageError(
            f"Other agents share {one_line(turn.address)}, so --agent can change only a prompt "
            "of its own there, with --system or --prompt."
        )

    async def render(arguments: Mapping[str, Any]) -> Sequence[Message]:
        return (await edited(request)).messages

    async def edited(recorded: ChatRequest) -> ChatRequest:
        if instructions_of(recorded) in spared:
            return recorded
        return await applier.request(replace(recorded, tools=(*recorded.tools, *added)))

    senders = {
        id(one): one
        if isinstance(one, AbsentModel)
        else Resender(one, permit=policy.permit_resending, credential=policy.credential)
        for one in models.each
    }
    model = ModelSequence([senders[id(one)] for one in models.each])
    ending = _Ending.of(turn)
    hooks = following_hooks(calls, edited, ends_in_call=ending.is_value)
    hooks.add(PreChatCompletion, _advancing(model))
    asked = [m.question or m.text for m in request.messages if isinstance(m, UserMessage)][-1:]
    new = overrides.message
    rejections = _rejections(calls)
    was_cut = turn.error is not None and turn.error.code in INCOMPLETE_CODES
    return Plan(
        versions=(applier.prompt.count_run,) if applier.prompt else (),
        service=invocation.input.service or turn.name,
        method=invocation.input.method,
        arguments={
            name: new if new is not None and value in asked else value
            for name, value in invocation.input.arguments.items()
        },
        memory_id=str(invocation.input.memory_id),
        render=render,
        model=model,
        settings=request.settings | overrides.settings,
        output=OutputFormat(
            response_format=request.response_format,
            needs_whole=was_cut,
            follows_cut_calls=any(
                c.response and incomplete(c.response.finish_reason) for c in calls[:-1]
            ),
            is_answer=ending.is_answer,
            parse=ending.parse,
        ),
        tools=[recorded_tool(s, turn) for s in (*offered, *guessed) if overrides.allows(s.name)],
        unlisted_tools=[spec.name for spec in guessed],
        hooks=hooks,
        tool_policy=ToolPolicy(max_rounds=max(ToolPolicy.max_rounds, len(calls))),
        output_guardrails=[_as_recorded(rejections)] if rejections else [],
        max_output_retries=calls[-1].input.attempt - 1 if rejections else 0,
    )


@dataclass(frozen=True)
class _Ending:
    """The tools whose call ended the recorded turn, since its program sent no result for it."""

    names: frozenset[str] = frozenset()
    is_value: bool = False
    answered: tuple[ToolStep, ...] = ()
    """Their earlier calls that got a result, as when the program rejected the arguments."""

    @classmethod
    def of(cls, turn: Step) -> _Ending:
        last = turn.children[-1]
        if not (isinstance(last, ChatStep) and last.response and turn.status == "ok"):
            return cls()
        answer, ran = last.response.message, tuple(turn.children_of(ToolStep))
        finals = final_calls(last.request, answer)
        has_value = Invocation(turn).output != Invocation(turn).text
        names = frozenset(call.name for call in finals or answer.tool_calls)
        return cls(names, bool(finals or (names and has_value)), ran)

    def is_answer(self, message: AiMessage) -> bool:
        return not message.tool_calls or bool(self._final(message))

    def parse(self, message: AiMessage) -> Any:
        calls = self._final(message)
        return final_value(calls) if calls and self.is_value else message.text

    def _final(self, message: AiMessage) -> tuple[ToolCall, ...]:
        answered = [(step.name, step.input.arguments) for step in self.answered]
        return tuple(
            call
            for call in message.tool_calls
            if call.name in self.names and (call.name, tool_input(call).arguments) not in answered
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


def _advancing(model: ModelSequence) -> Callable[[PreChatCompletion], Awaitable[None]]:
    async def next_model(point: PreChatCompletion) -> None:
        model.advance()

    return next_model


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
