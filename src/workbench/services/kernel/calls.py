"""One call of the kernel, with all that it calls in turn: from templates, and from the model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from datetime import date, time, timedelta
from functools import partial
from typing import Any

from workbench.core import gate
from workbench.core.chat import ToolSpec
from workbench.core.concurrency import call_user
from workbench.core.context import InvocationContext
from workbench.core.errors import (
    ArgumentError,
    ConfigError,
    DeclarationError,
    TemplateError,
    ToolError,
)
from workbench.core.failures import call_failure
from workbench.core.hooks import (
    NO_RESULT,
    FunctionInvoked,
    FunctionInvoking,
    Hooks,
    PromptRendered,
    PromptRendering,
)
from workbench.core.jsondata import JsonObject, to_json, without_blanks
from workbench.core.messages import Message, SystemMessage, ToolCall
from workbench.core.payloads import (
    FunctionInput,
    FunctionOutput,
    InvocationInput,
    InvocationOutput,
    PromptVersion,
)
from workbench.models.protocols import ChatModel
from workbench.prompts.formats import Functions, TemplateFunction, respelled
from workbench.prompts.prompt import ExecutionSettings, Prompt, default_of
from workbench.prompts.values import is_structure, messages_in, text_of
from workbench.services.kernel.plugins import KernelFunction, Plugins
from workbench.services.kernel.selection import ModelSelector, model_named
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan, text_format
from workbench.services.result import Result, whole_output
from workbench.tools.execution import ToolPolicy, execute, require_approval
from workbench.tools.results import readable_data
from workbench.tools.tool import Tool

MAX_DEPTH = 10
"""How many prompt functions may be running inside each other."""
_UNMENDABLE = ("no_model", "unknown_function", "unknown_key")


@dataclass(frozen=True)
class KernelCall:
    """With `asks_models` off, a prompt that a template calls is named in place of its answer."""

    models: Mapping[str, ChatModel]
    plugins: Plugins
    selector: ModelSelector
    hooks: Hooks
    tool_policy: ToolPolicy
    asks_models: bool = True
    named_model: ExecutionSettings | None = None
    """Names the model that the outermost call chose, for inner prompts that name none."""
    count_run: Callable[[Prompt], PromptVersion | None] | None = None

    async def invoke(
        self,
        function: KernelFunction,
        arguments: Mapping[str, Any],
        settings: ExecutionSettings | None = None,
        on_text: Callable[[str], None] | None = None,
        *,
        checked: Collection[str] = (),
    ) -> Result[Any]:
        if isinstance(function.body, Prompt):
            plan = self.plan(function, function.body, arguments, settings, checked=checked)
            return await invoke(replace(plan, on_text=on_text))
        return await self._invoke_native(function, function.body, arguments)

    def plan(
        self,
        function: KernelFunction,
        prompt: Prompt,
        arguments: Mapping[str, Any],
        overrides: ExecutionSettings | None = None,
        *,
        checked: Collection[str] = (),
    ) -> Plan:
        """`checked` names the arguments that the prompt must have a use for."""
        _refuse_runaway(function)
        model, settings = self.select(prompt, overrides)
        inner = self
        if overrides and (overrides.service_id or overrides.model_id):
            named = ExecutionSettings(service_id=model_named(self.models, overrides))
            inner = replace(self, named_model=named)
        tools = inner._offered(settings, function)
        if settings.tool_choice == "required" and not tools:
            raise DeclarationError(
                f"{function.full_name} requires a function call, and has none to offer."
            )
        policy = replace(self.tool_policy, on_error=self._tool_failed)
        if settings.max_tool_rounds is not None:
            policy = replace(policy, max_rounds=settings.max_tool_rounds)
        return Plan(
            service=function.plugin or function.name,
            method=function.name if function.plugin else "",
            arguments=arguments,
            render=partial(inner.render, function, settings, checked=checked),
            model=model,
            settings=settings.chat if tools else replace(settings.chat, tool_choice=None),
            output=text_format(settings.response_format),
            tools=tools,
            tool_policy=policy,
            hooks=self.hooks,
            details=InvocationInput(prompt=prompt.name),
            versions=(partial(self.count_run, prompt),) if self.count_run else (),
        )

    def select(
        self, prompt: Prompt, overrides: ExecutionSettings | None = None
    ) -> tuple[ChatModel, ExecutionSettings]:
        """A model that the call names is used, with the prompt's settings for that model."""
        overrides = overrides or ExecutionSettings()
        candidates = prompt.execution_settings
        named = overrides if overrides.service_id or overrides.model_id else None
        if not any(settings.named_models for settings in candidates):
            named = named or self.named_model
        models = self.models
        if named:
            service_id = model_named(models, named)
            models = {service_id: models[service_id]}
        try:
            model, settings = self.selector(models, candidates)
        except ConfigError as error:
            if not named or error.code != "no_model":
                raise
            model, settings = models[service_id], default_of(candidates)
        # The prompt's own service id says which part of its file is in use.
        return model, replace(settings | overrides, service_id=settings.service_id)

    def settings_for(self, prompt: Prompt) -> ExecutionSettings:
        """Rendering needs no model, so there may be none to select."""
        with suppress(ConfigError):
            if self.models:
                return self.select(prompt)[1]
        return default_of(prompt.execution_settings)

    async def preview(
        self,
        function: KernelFunction,
        settings: ExecutionSettings,
        arguments: Mapping[str, Any],
        *,
        checked: Collection[str] = (),
        role: str = "user",
    ) -> tuple[Message, ...]:
        """Render as an invocation would, hooks included, but ask no model."""
        name = function.full_name
        given = await self.hooks.fire(PromptRendering(name, arguments))
        previewing = replace(self, asks_models=False)
        messages = await previewing.render(
            function, settings, given.arguments, checked=checked, role=role
        )
        return tuple((await self.hooks.fire(PromptRendered(name, messages))).messages)

    async def render(
        self,
        function: KernelFunction,
        settings: ExecutionSettings,
        arguments: Mapping[str, Any],
        *,
        checked: Collection[str] = (),
        role: str = "user",
    ) -> tuple[Message, ...]:
        prompt = function.body
        assert isinstance(prompt, Prompt)
        # A hook has had its turn, and may have taken some away.
        self.plugins.refuse_unused(function, [name for name in checked if name in arguments])
        try:
            messages = await prompt.render(
                arguments,
                self.template_functions() if prompt.template.calls_functions else None,
                role=role,
                service_id=settings.service_id,
                preview=not self.asks_models,
            )
        except TemplateError as error:
            if error.code != "unknown_function" or not self.plugins.problems:
                raise
            raise TemplateError(self.plugins.explained(str(error)), code=error.code) from None
        return with_system_prompt(messages, settings)

    def template_functions(self) -> Functions:
        return {
            name: TemplateFunction(
                function.parameters,
                partial(self._call_from_template, function),
                partial(self.plugins.can_use, function)
                if isinstance(function.body, Prompt)
                else None,
                self.plugins.code_of(function),
            )
            for name, function in self.plugins.items()
        }

    async def _call_from_template(
        self, function: KernelFunction, arguments: dict[str, Any]
    ) -> object:
        if isinstance(function.body, Tool):
            result = await self._run_native(function, function.body, arguments)
            return result if _has_own_text(result) else readable_data(result, function.full_name)
        if not self.asks_models:
            gate.warn(f"{function.full_name} is a prompt, and was not run.")
            return f"‹the answer of {function.full_name}›"
        return whole_output(await self.invoke(function, arguments))

    async def _invoke_native(
        self, function: KernelFunction, tool: Tool, arguments: Mapping[str, Any]
    ) -> Result[Any]:
        arguments = respelled(arguments, function.parameters)
        if "input" in arguments and "input" not in function.parameters:
            unset = [name for name in function.parameters[:1] if name not in arguments]
            arguments |= {name: arguments.pop("input") for name in unset}
        results: list[object] = []

        async def run(step: gate.OpenStep) -> FunctionOutput:
            results.append(await self._run_native(function, tool, arguments))
            return FunctionOutput(to_json(results[0]))

        names = (function.plugin, function.name) if function.plugin else (function.name, "")
        with gate.invocation(*names, arguments, details=InvocationInput(returns="structured")) as (
            step,
            view,
        ):
            given = FunctionInput(to_json(arguments), tool.code)
            recorded = (await gate.perform(given, run, function.full_name)).result
            step.output = InvocationOutput(text=text_of(recorded), value=recorded)
        return Result(results[0] if results else recorded, view)

    async def _run_native(
        self, function: KernelFunction, tool: Tool, arguments: Mapping[str, Any]
    ) -> object:
        name = function.full_name
        invoking = await self.hooks.fire(FunctionInvoking(name, arguments))
        arguments, result = invoking.arguments, invoking.result
        if result is NO_RESULT:
            result = await self._execute(name, tool, arguments)
        return (await self.hooks.fire(FunctionInvoked(name, arguments, result))).result

    async def _execute(self, name: str, tool: Tool, arguments: Mapping[str, Any]) -> object:
        try:
            checked = tool.checked(arguments)
        except ToolError as error:
            raise ArgumentError(str(error), code=error.code) from None
        if tool.approval:
            await require_approval(name, to_json(dict(arguments)), self.tool_policy.approver)
        context = gate.current_context() or InvocationContext("", None, name, "", arguments)
        context = replace(context, tool_context=gate.current_tool_context())
        try:
            return await execute(tool, checked, context)
        except Exception as error:
            if (result := await self.hooks.recover(name, arguments, error)) is NO_RESULT:
                raise
            return result

    def _offered(self, settings: ExecutionSettings, caller: KernelFunction) -> list[Tool]:
        if settings.functions is not None:
            functions = self.plugins.chosen(settings.functions)
        elif settings.tool_choice is not None:
            functions = [f for f in self.plugins.offered() if f.full_name != caller.full_name]
        else:
            return []
        return [self._as_tool(function) for function in functions]

    def _as_tool(self, function: KernelFunction) -> Tool:
        """Servers take no dot in a tool's name, so the model sees `plugin-name`."""
        name, body = function.full_name.replace(".", "-")[-64:], function.body
        if isinstance(body, Tool):
            return replace(body, spec=replace(body.spec, name=name))

        async def answer(arguments: dict[str, Any], context: InvocationContext) -> object:
            return whole_output(await self.invoke(function, arguments, checked=list(arguments)))

        spec = ToolSpec(name, body.description, _schema(body))
        return Tool(spec, answer, convert=dict, code=self.plugins.code_of(function))

    async def _tool_failed(self, error: Exception, call: ToolCall) -> str:
        # If the model were told of the limit, it could try again at every level, without end.
        if isinstance(error, TemplateError) and error.code == "too_deep":
            raise error
        # Nor can it fix a prompt's settings. It would answer in that prompt's place.
        if (
            isinstance(error, ConfigError | DeclarationError | TemplateError)
            and error.code in _UNMENDABLE
        ):
            raise error
        if handler := self.tool_policy.on_error:
            return str(await call_user(handler, error, call))
        return call_failure(error).described


def with_system_prompt(
    messages: Sequence[Message], settings: ExecutionSettings
) -> tuple[Message, ...]:
    if settings.chat_system_prompt and not any(m.role == "system" for m in messages):
        return (SystemMessage(settings.chat_system_prompt), *messages)
    return tuple(messages)


def _has_own_text(value: object) -> bool:
    """Whether a template writes it better than its JSON would."""
    if messages_in(value) or isinstance(value, date | time | timedelta):
        return True
    return is_dataclass(value) and not is_structure(value) and not isinstance(value, Result)


def _schema(prompt: Prompt) -> JsonObject:
    variables = prompt.variables
    properties = {
        item.name: without_blanks(type="string", description=item.description or None)
        for item in variables
    }
    required = [item.name for item in variables if item.fallback is None]
    return {"type": "object", "properties": properties, "required": required}


def _refuse_runaway(function: KernelFunction) -> None:
    callers = [
        step.name
        for step in gate.open_steps()
        if isinstance(step.input, InvocationInput) and step.input.prompt is not None
    ]
    if len(callers) >= MAX_DEPTH:
        chain = " → ".join([*reversed(callers[:3]), function.full_name])
        raise TemplateError(
            f"Prompts call each other more than {MAX_DEPTH} deep: … → {chain}.", code="too_deep"
        )
