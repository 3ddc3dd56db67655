"""The one place where overrides change a run: its plan, or a request that was recorded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatSettings
from workbench.core.concurrency import call_user
from workbench.core.messages import Message, SystemMessage, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import FunctionInput, GuardrailInput, RetrievalInput, ToolInput
from workbench.models.protocols import ChatModel
from workbench.project.overrides import refuse_overrides, refuse_unread_drafts
from workbench.project.project import Project
from workbench.protocols.recorded_requests import without_hosted_tools
from workbench.services.plan import Plan
from workbench.tools.execution import Approver
from workbench.tools.functions import collect_tools
from workbench.tools.tool import Tool, ToolProvider, ToolRequest

if TYPE_CHECKING:
    from workbench.project.loading.prompts import SystemPrompt

_SERVING_ANOTHER = (ToolInput, FunctionInput, GuardrailInput, RetrievalInput)


@dataclass(frozen=True)
class Applier:
    """Applies `overrides`. `model` answers in place of any that they, or their prompt, name."""

    project: Project
    overrides: Overrides
    approver: Approver | None = None
    model: ChatModel | None = None
    _rendered: list[tuple[Message, ...] | None] = field(default_factory=list, init=False)

    @cached_property
    def prompt(self) -> SystemPrompt | None:
        """The prompt file that gives the system message."""
        if self.overrides.system is not None or not self.overrides.prompt:
            return None
        from workbench.project.loading.prompts import SystemPrompt

        return SystemPrompt(self.project, self.overrides.prompt, self.overrides)

    @property
    def model_name(self) -> str | None:
        """The model that they or their prompt name. None leaves the run its own."""
        return self.overrides.model or (self.prompt.own_model if self.prompt else None)

    def chosen_model(self) -> ChatModel | None:
        if self.model:
            return self.model
        if self.prompt and self.prompt.model_problem:
            raise self.prompt.model_problem
        return self.project.chat_model(name) if (name := self.model_name) else None

    def plan(self, plan: Plan) -> Plan:
        """Return `plan` with everything changed. The variables fill the system prompt."""
        return self._switched(self._answering(plan, self.overrides.variables))

    def plan_of_code(self, plan: Plan) -> Plan:
        """Change one of the plans that a developer's own code makes, whose arguments fill a prompt.

        Toggles and approval reach every invocation. The model, the system message and the settings
        reach only those that answer, and not one that serves another as a tool or a judge.
        """
        return self._switched(self._answering(plan, None) if _answers() else plan)

    async def request(self, request: ChatRequest) -> ChatRequest:
        """Return a recorded request with everything changed but the model, which is not in it."""
        overrides, prompt = self.overrides, self.prompt
        subject = "recorded messages"
        refuse_overrides(overrides, subject, "keys", *(() if prompt else ("variables",)))
        refuse_unread_drafts(self.project, overrides, subject, [overrides.prompt])
        if not self._rendered:  # a turn has several requests, and the prompt's functions run once
            self._rendered.append(await self._system(overrides.variables))
        messages = _with_system(self._rendered[0], _with_question(request.messages, overrides))
        match request.messages, messages:
            case [SystemMessage() as old, *_], [SystemMessage() as new, *rest] if old.verbatim:
                messages = (replace(old, text=new.text), *rest)  # spelt as it was sent
        if not overrides.tools_on:
            request = without_hosted_tools(request)
        tools = tuple(spec for spec in request.tools if overrides.allows(spec.name))
        if prompt:
            chosen = prompt.chosen_tools([spec.name for spec in tools], "the recorded request")
            tools = tuple(spec for spec in tools if spec.name in chosen)
        settings = self._settings(request.settings)
        is_untouched = not request.tools and settings.tool_choice == request.settings.tool_choice
        is_untouched &= overrides.tools_on
        return replace(
            request,
            messages=messages,
            tools=tools,
            settings=settings if tools or is_untouched else replace(settings, tool_choice=None),
            response_format=request.response_format
            or (prompt.settings.response_format if prompt else None),
        )

    def _answering(self, plan: Plan, variables: Mapping[str, Any] | None) -> Plan:
        async def render(arguments: Mapping[str, Any]) -> Sequence[Message]:
            own = await plan.render(arguments)
            return _with_system(
                await self._system(arguments if variables is None else variables), own
            )

        changed = replace(
            plan,
            render=render,
            model=self.chosen_model() or plan.model,
            settings=self._settings(plan.settings),
        )
        return self.prompt.applied_to(changed) if self.prompt else changed

    def _switched(self, plan: Plan) -> Plan:
        overrides = self.overrides
        tools = [tool for tool in plan.tools if overrides.allows(tool.name)]
        provider = plan.tool_provider if overrides.tools_on else None
        has_tools = bool(tools or provider)
        return replace(
            plan,
            tools=tools,
            tool_provider=self._filtered(provider) if provider else None,
            tool_policy=replace(
                plan.tool_policy, approver=self.approver or plan.tool_policy.approver
            ),
            settings=plan.settings if has_tools else replace(plan.settings, tool_choice=None),
            memory=plan.memory if overrides.memory_on else None,
            augmentor=plan.augmentor if overrides.retrieval_on else None,
        )

    def _settings(self, own: ChatSettings) -> ChatSettings:
        return (own | self.prompt.settings.chat if self.prompt else own) | self.overrides.settings

    async def _system(self, variables: Mapping[str, Any]) -> tuple[Message, ...] | None:
        """Return what takes the place of the system messages, or None if they stay."""
        if self.prompt:
            return await self.prompt.messages(variables, self.approver)
        if (text := self.overrides.system) is None:
            return None
        return (SystemMessage(text),) if text else ()

    def _filtered(self, provider: ToolProvider) -> ToolProvider:
        async def allowed(request: ToolRequest) -> list[Tool]:
            provided = collect_tools(await call_user(provider, request) or ())
            return [tool for tool in provided if self.overrides.allows(tool.name)]

        return allowed


def _with_system(
    system: tuple[Message, ...] | None, messages: Sequence[Message]
) -> tuple[Message, ...]:
    if system is None:
        return tuple(messages)
    return (*system, *(m for m in messages if not isinstance(m, SystemMessage)))


def _with_question(messages: Sequence[Message], overrides: Overrides) -> list[Message]:
    """Recorded messages hold the history and the sources, so the toggles take those out."""
    edited, new = list(messages), overrides.message
    asked = [(index, m) for index, m in enumerate(messages) if isinstance(m, UserMessage)]
    # A reprompt after a rejected answer has an empty question, and is not the user's.
    asked = [(index, m) for index, m in asked if m.question != ""] or asked
    if not asked:
        return edited if new is None else [*edited, UserMessage(new)]
    index, user = asked[-1]
    question = user.question or user.text
    if not overrides.retrieval_on:
        user = replace(user, text=question, question=None)
    if new is not None:
        text = user.text.replace(question, new, 1) if question in user.text else None
        user = replace(user, text=text or new, question=user.question and new)
    edited[index] = user
    if not overrides.memory_on:
        edited[:index] = [m for m in edited[:index] if isinstance(m, SystemMessage)]
    return edited


def _answers() -> bool:
    return not any(isinstance(step.input, _SERVING_ANOTHER) for step in gate.open_steps())
