"""Refusing a name in a case's `tools_off` that is no tool's, where only a run shows the tools."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.core.concurrency import call_user, in_thread
from workbench.core.errors import ConfigError, suggest
from workbench.core.invocation import Invocation
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep, InvocationStep, Step, ToolStep
from workbench.experiments.suites.format import CaseTable
from workbench.project.config.file import AssistantConfig
from workbench.project.loading.targets import names_code
from workbench.project.project import Project
from workbench.services.plan import Plan
from workbench.tools.functions import collect_tools
from workbench.tools.tool import Tool, ToolRequest


class ToolsOffCheck:
    """Learns the tools of one run of a case, from each plan before any is switched off."""

    def __init__(self, project: Project, table: CaseTable) -> None:
        self._project, self._table = project, table
        self._known: set[str] = set()

    def watch(self, plan: Plan) -> Plan:
        self._known.update(tool.name for tool in plan.tools)
        if not (self._table.tools_off and (provider := plan.tool_provider)):
            return plan

        async def provide(request: ToolRequest) -> Sequence[Tool]:
            provided = collect_tools(await call_user(provider, request) or ())
            self._known.update(tool.name for tool in provided)
            return provided

        return replace(plan, tool_provider=provide)

    async def refuse_unknown(self, turns: Sequence[Step], recorded: Sequence[Step]) -> None:
        table = self._table
        if not (table.tools_off and table.tools):
            return
        if not any(isinstance(step, ChatStep) for turn in turns for step in turn.walk()):
            return  # it ended before a provider was asked for its tools
        if table.as_recorded and any(map(_has_lost_its_tools, recorded)):
            return
        known = self._known | {name for turn in (*turns, *recorded) for name in _names_in(turn)}
        if not known.issuperset(table.tools_off):
            known |= await in_thread(self._of_other_runs)
        for name in table.tools_off:
            if name not in known:
                raise ConfigError(
                    f"tools_off names {name!r}, which is not a tool of this case. "
                    f"{suggest(name, known)}"
                )

    def _of_other_runs(self) -> set[str]:
        """A suite's `tools_off` may be meant for tools that only its other cases reach."""
        from workbench.project.loading.service_assistant import ServiceAssistant

        names, target = set(self._project.tool_files.tools), self._table.target
        if target and names_code(target) and callable(self._project.load_object(target)):
            config = AssistantConfig(service=target)
            code = ServiceAssistant(self._project, target, config, Overrides())
            names.update(tool.name for tool in code.tools())
        return names


def _names_in(turn: Step) -> Iterator[str]:
    for step in (turn, *turn.walk()):
        match step:
            case InvocationStep():
                yield from step.input.tools or ()
            case ChatStep() if step.request:
                yield from (spec.name for spec in step.request.tools)
            case ToolStep():
                yield step.name


def _has_lost_its_tools(turn: Step) -> bool:
    """An earlier release recorded a case anew with no word of the tools that were off."""
    input = Invocation(turn).input
    return input.case is not None and input.tools is None
