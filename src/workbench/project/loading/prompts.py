"""A project's prompts, tools, models and hooks, put together as a kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.core import gate
from workbench.core.errors import ConfigError, UsageError, suggest
from workbench.core.messages import Message
from workbench.core.overrides import Overrides
from workbench.core.payloads import PromptVersion
from workbench.models.protocols import ChatModel
from workbench.project.loading.hooks import project_hooks
from workbench.project.overrides import assistant_table
from workbench.project.project import LOCAL_MODEL, Project
from workbench.project.prompt_files import read_prompt
from workbench.project.prompt_history import count_run
from workbench.prompts.files import find_prompts, load_prompt
from workbench.prompts.formats import Functions
from workbench.prompts.prompt import (
    ExecutionSettings,
    InputVariable,
    Prompt,
    default_of,
    required_models,
)
from workbench.prompts.values import typed
from workbench.services.kernel.calls import KernelCall
from workbench.services.kernel.plugins import KernelFunction, Plugins, identifier
from workbench.services.kernel.selection import one_server, unknown_model
from workbench.services.kernel.time_plugin import time_plugin
from workbench.services.plan import Plan, text_format
from workbench.tools.execution import Approver, ToolPolicy


def open_prompt(project: Project, name: str, overrides: Overrides | None = None) -> ProjectPrompt:
    return ProjectPrompt(project, read_prompt(project, name, overrides or Overrides()), overrides)


class ProjectPrompt:
    """A prompt with the model and the functions that it has in a project."""

    role = "user"
    """That of its text without tags."""

    def __init__(
        self,
        project: Project,
        prompt: Prompt,
        overrides: Overrides | None = None,
    ) -> None:
        self.prompt = prompt
        self._project = project
        self._overrides = overrides or Overrides()
        assistant = assistant_table(project, self._overrides)[1]
        self._usual_model = assistant.model or LOCAL_MODEL
        self.model_problem: ConfigError | None = None
        """Why no model can answer it. It still renders."""
        candidates = prompt.execution_settings
        try:
            self.own_model, self.settings = self._select(candidates)
        except ConfigError as error:
            self.model_problem, self.settings = error, default_of(candidates)
            self.own_model = next(name for item in candidates for name in item.named_models)

    @property
    def model_name(self) -> str:
        return self._overrides.model or self.own_model or self._usual_model

    @property
    def model(self) -> ChatModel:
        if self.model_problem:
            raise self.model_problem
        return self._project.chat_model(self.model_name)

    @property
    def variables(self) -> list[InputVariable]:
        """Its own, and then those of the prompts that its template calls."""
        found: dict[str, InputVariable] = {}
        for function in self._plugins().reached_from(self._function):
            for variable in function.body.variables if isinstance(function.body, Prompt) else ():
                found.setdefault(variable.name.casefold(), variable)
        return list(found.values())

    def functions(self) -> Functions:
        """Return what its template may call."""
        return self._kernel().template_functions()

    def can_use(self, variable: str) -> bool:
        return self._plugins().can_use(self._function, variable)

    def plan(self, variables: Mapping[str, Any], approver: Approver | None = None) -> Plan:
        kernel = self._kernel(approver)
        return kernel.plan(self._function, self.prompt, _typed(variables), checked=variables)

    async def render(
        self,
        variables: Mapping[str, Any],
        approver: Approver | None = None,
        *,
        defaults: Mapping[str, Any] | None = None,
    ) -> tuple[Message, ...]:
        """Return the messages, with no model call. Native functions and hooks run."""
        if self.model_problem:
            gate.warn(str(self.model_problem))
        values = {**(defaults or {}), **_typed(variables)}
        return await self._kernel(approver).preview(
            self._function, self.settings, values, checked=variables, role=self.role
        )

    @property
    def _function(self) -> KernelFunction:
        return _function(self._project, self.prompt)

    def _kernel(self, approver: Approver | None = None) -> KernelCall:
        project = self._project

        def select(
            models: Mapping[str, ChatModel], candidates: Sequence[ExecutionSettings]
        ) -> tuple[ChatModel, ExecutionSettings]:
            name, settings = self._select(candidates)
            return project.chat_model(self._overrides.model or name or self._usual_model), settings

        hooks = project.cached("hooks", lambda: project_hooks(project))
        policy = ToolPolicy(approver=approver)
        return KernelCall({}, self._plugins(), select, hooks, policy, count_run=self._count_run)

    def count_run(self) -> PromptVersion | None:
        return self._count_run(self.prompt)

    def _count_run(self, prompt: Prompt) -> PromptVersion | None:
        if prompt.path is None or not prompt.texts:
            return None
        return count_run(self._project, prompt.path, prompt.texts)

    def _plugins(self) -> Plugins:
        """The project's tool files are run only for a prompt that may call something."""
        offers = self.settings.tool_choice is not None or self.settings.functions is not None
        if offers or self.prompt.template.calls_functions:
            return project_functions(self._project)
        return Plugins()

    def _select(
        self, candidates: Sequence[ExecutionSettings]
    ) -> tuple[str | None, ExecutionSettings]:
        """The kernel's order, on names, so that no model is made only to be passed over."""
        project, forced = self._project, self._overrides.model
        for settings in candidates:
            if settings.service_id in project.model_names() and forced in (
                None,
                settings.service_id,
            ):
                return settings.service_id, settings
        for settings in candidates:
            names = _models_called(project, settings.model_id) if settings.model_id else []
            if forced in names:
                return forced, settings
            if settings.model_id and names and not forced:
                models = {name: project.chat_model(name) for name in names}
                return one_server(settings.model_id, models), settings
        if not forced and (wanted := required_models(candidates)):
            raise unknown_model(wanted, project.model_names(), "name a model with --model")
        return None, default_of(candidates)


class SystemPrompt(ProjectPrompt):
    """A prompt that goes before a conversation. Its text without tags is the system message."""

    role = "system"

    def __init__(self, project: Project, name: str, overrides: Overrides) -> None:
        super().__init__(project, read_prompt(project, name, overrides), overrides)

    def chosen_tools(self, names: Sequence[str], owner: str) -> Collection[str]:
        """Return those of the tools of `owner` that this prompt offers."""
        if self.settings.functions is None:
            return names
        chosen = [item.name for item in self._plugins().chosen(self.settings.functions)]
        for name in chosen:
            if name not in names and self._overrides.allows(name):
                raise ConfigError(
                    f"{self.prompt.template.origin} names the function {name!r}, which is not "
                    f"a tool of {owner}. Add it there, or take it out of the prompt."
                )
        return chosen

    def applied_to(self, plan: Plan) -> Plan:
        """Return `plan` with this prompt's choice of tools and its response format."""
        settings = self.settings
        chosen = self.chosen_tools([tool.name for tool in plan.tools], plan.service)
        if settings.max_tool_rounds is not None:
            rounds = min(settings.max_tool_rounds, plan.tool_policy.max_rounds)
            plan = replace(plan, tool_policy=replace(plan.tool_policy, max_rounds=rounds))
        if settings.response_format and plan.output.returns == "text":
            plan = replace(plan, output=text_format(settings.response_format))
        tools = [tool for tool in plan.tools if tool.name in chosen]
        return replace(plan, tools=tools, versions=(*plan.versions, self.count_run))

    async def messages(
        self, variables: Mapping[str, Any], approver: Approver | None = None
    ) -> tuple[Message, ...]:
        kernel = self._kernel(approver)
        return await kernel.render(self._function, self.settings, variables, role=self.role)


def refuse_unused_variables(
    project: Project,
    assistant: str,
    prompts: Collection[str],
    variables: Collection[str],
    overrides: Overrides,
) -> None:
    """Each of an assistant's variables must be of use to one of `prompts`."""
    unused, known = list(variables), set[str]()
    for name in prompts:
        if unused:
            prompt = SystemPrompt(project, name, overrides.only("drafts"))
            unused = [variable for variable in unused if not prompt.can_use(variable)]
            known |= {variable.name for variable in prompt.variables}
    for variable in unused:
        hint = suggest(variable, known) if prompts else "It has no prompt file."
        raise ConfigError(
            f"The assistant {assistant!r} has no use for the variable {variable!r}. {hint}",
            code="unknown_variable",
        )


def project_functions(project: Project) -> Plugins:
    """Return the tools and prompts as functions, and why any is left out.

    A tool's plugin is its file, and a prompt's is its folder. `time` is built in.
    """

    def build() -> Plugins:
        files = project.tool_files
        problems = [("", problem) for problem in files.problems]
        functions = [
            KernelFunction(identifier(files.homes[name].stem), name, tool)
            for name, tool in files.tools.items()
        ]
        for path in find_prompts(project.prompts_folder).values():
            try:
                functions.append(_function(project, load_prompt(path)))
            except UsageError as error:
                problems.append(
                    (identifier(path.parent.name), f"A prompt cannot be called: {error}")
                )
        times = [KernelFunction("time", t.name, t, is_offered=False) for t in time_plugin()]
        return Plugins([*times, *functions], problems)

    return project.cached("functions", build) if project.config_path else build()


def _function(project: Project, prompt: Prompt) -> KernelFunction:
    folder = prompt.path.resolve().parent if prompt.path else project.root
    prompts = project.prompts_folder.resolve()
    plugin = folder.name if prompts in folder.parents else ""
    return KernelFunction(identifier(plugin), identifier(prompt.name), prompt)


def _models_called(project: Project, model_id: str) -> list[str]:
    """Return the project's names for a model id. A bare `gpt-4` never chooses a server."""
    if model_id in project.model_names():
        return [model_id]
    if names := [name for name, entry in project.config.models.items() if entry.model == model_id]:
        return names
    try:
        project.chat_model(model_id)
    except ConfigError:
        return []
    return [model_id]


def _typed(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: typed(item) if type(item) is str else item for name, item in variables.items()}
