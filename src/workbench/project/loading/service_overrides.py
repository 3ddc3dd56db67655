"""Flags, toggles and approval, applied to the services in a developer's own code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.core import gate
from workbench.core.messages import Message, SystemMessage
from workbench.core.payloads import FunctionInput, GuardrailInput, RetrievalInput, ToolInput
from workbench.core.running import call_user
from workbench.models.protocols import ChatModel
from workbench.project.loading.prompts import SystemPrompt
from workbench.project.overrides import Overrides
from workbench.project.project import Project
from workbench.services.plan import Plan
from workbench.tools.execution import Approver
from workbench.tools.functions import collect_tools
from workbench.tools.tool import Tool, ToolProvider, ToolRequest

_SERVING_ANOTHER = (ToolInput, FunctionInput, GuardrailInput, RetrievalInput)


@dataclass(frozen=True)
class ServiceOverrides:
    """Changes each plan of a run.

    Toggles and approval reach every invocation. The model, the system message and the settings
    reach only those that answer, and not one that serves another as a tool or a judge.
    """

    project: Project
    overrides: Overrides
    approver: Approver | None
    model: ChatModel | None

    def __call__(self, plan: Plan) -> Plan:
        overrides = self.overrides
        if _answers():
            plan = self._answering_otherwise(plan)
        tools = [tool for tool in plan.tools if overrides.allows(tool.name)]
        provider = plan.tool_provider if overrides.tools else None
        has_tools = bool(tools or provider)
        return replace(
            plan,
            tools=tools,
            tool_provider=self._filtered(provider) if provider else None,
            tool_policy=replace(
                plan.tool_policy, approver=self.approver or plan.tool_policy.approver
            ),
            settings=plan.settings if has_tools else replace(plan.settings, tool_choice=None),
            memory=plan.memory if overrides.memory else None,
            augmentor=plan.augmentor if overrides.retrieval else None,
        )

    def _answering_otherwise(self, plan: Plan) -> Plan:
        overrides, model, prompt = self.overrides, self.model, None
        if overrides.system is None and overrides.prompt:
            prompt = SystemPrompt(self.project, overrides.prompt, overrides)
            plan = prompt.applied_to(replace(plan, settings=plan.settings | prompt.settings.chat))
            if prompt.own_model and not overrides.model:
                model = prompt.model

        async def with_other_system(arguments: Mapping[str, Any]) -> Sequence[Message]:
            system: Sequence[Message] = (
                [SystemMessage(overrides.system)] if overrides.system else []
            )
            if prompt:
                system = await prompt.messages(arguments, self.approver)
            return (*system, *(m for m in await plan.render(arguments) if m.role != "system"))

        keeps_system = overrides.system is None and overrides.prompt is None
        return replace(
            plan,
            render=plan.render if keeps_system else with_other_system,
            model=model or plan.model,
            settings=plan.settings | overrides.settings,
        )

    def _filtered(self, provider: ToolProvider) -> ToolProvider:
        async def allowed(request: ToolRequest) -> list[Tool]:
            provided = collect_tools(await call_user(provider, request) or ())
            return [tool for tool in provided if self.overrides.allows(tool.name)]

        return allowed


def _answers() -> bool:
    step = gate.current_step()
    while step and not isinstance(step.input, _SERVING_ANOTHER):
        step = step.parent
    return step is None
