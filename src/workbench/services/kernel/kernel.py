"""The kernel's public face."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from workbench.core import gate
from workbench.core.concurrency import run_sync
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.core.hooks import Hooks
from workbench.core.messages import Message
from workbench.core.settings_checks import settings_fault
from workbench.models.protocols import ChatModel
from workbench.prompts.prompt import DEFAULT_SERVICE, ExecutionSettings, Prompt
from workbench.prompts.values import messages_in
from workbench.services.given_model import as_chat_model
from workbench.services.kernel.calls import KernelCall, with_system_prompt
from workbench.services.kernel.plugins import KernelFunction, Plugins, read_plugin
from workbench.services.kernel.selection import ModelSelector, model_named, select_model
from workbench.services.pipeline import invoke
from workbench.services.result import Result
from workbench.tools.execution import Approver, ToolPolicy

Arguments: TypeAlias = Mapping[str, Any] | str | None
"""By name. A string alone is the argument `input`."""


class Kernel:
    """Holds models by service id, plugins and hooks, and invokes functions with them."""

    def __init__(
        self,
        models: ChatModel | str | Mapping[str, ChatModel | str] | None = None,
        *,
        selector: ModelSelector = select_model,
        hooks: Hooks | None = None,
        approver: Approver | None = None,
    ) -> None:
        if models is not None and not isinstance(models, Mapping):
            models = {DEFAULT_SERVICE: models}
        self.hooks: Hooks = Hooks() if hooks is None else _checked_hooks(hooks)
        """The hooks that run for every call."""
        self._models = {key: as_chat_model(model) for key, model in (models or {}).items()}
        self._plugins = Plugins()
        self._selector = selector
        self._policy = ToolPolicy(approver=approver)

    @property
    def functions(self) -> list[str]:
        """The names of its functions, as `plugin.name`."""
        return list(self._plugins)

    def add_model(self, model: ChatModel | str, service_id: str | None = None) -> None:
        """Add a model under `service_id`, or else under its own name."""
        model = as_chat_model(model)
        if not service_id and self._models.get(model.name, model) is not model:
            problem = f"The kernel has a model {model.name!r} already."
            raise DeclarationError(f"{problem} Give this one a service id.")
        self._models[service_id or model.name] = model

    def model(self, service_id: str = DEFAULT_SERVICE) -> ChatModel:
        """Return the model with that service id or, failing that, model id."""
        wanted = ExecutionSettings(service_id=service_id, model_id=service_id)
        return self._models[model_named(self._models, wanted)]

    def add_plugin(self, source: object, name: str | None = None) -> None:
        """Add the functions of `source` to the plugin `name`.

        It is an object or module with @tool functions, the path of a folder of prompts, a function,
        a Prompt, or a list of those. An object, a module or a folder names the plugin by default.
        """
        own_name, functions = read_plugin(source)
        if not (name := name or own_name):
            raise DeclarationError('Name the plugin, as in add_plugin(functions, "text").')
        self._plugins.add(name, functions)

    async def invoke(
        self,
        function: str | Prompt,
        arguments: Arguments = None,
        *,
        settings: ExecutionSettings | None = None,
        hooks: Hooks | None = None,
        on_text: Callable[[str], None] | None = None,
        context: object = None,
    ) -> Result[Any]:
        """Invoke a Prompt, or the function named `plugin.name`.

        `settings` override the prompt's own. `hooks` run for this call only, with the kernel's.
        `on_text` gets a prompt's answer while it streams. `context` is the functions' tool context.
        """
        call = self._call(hooks)
        found, given = self._find(function), _named(arguments)
        # A program may hand the same arguments to each of the kernel's functions in turn.
        own = [name for name in given if not any(f.reads(name) for f in self._plugins.values())]
        with gate.providing(context):
            return await call.invoke(
                found, given, _checked_settings(settings), on_text, checked=own
            )

    def invoke_sync(
        self,
        function: str | Prompt,
        arguments: Arguments = None,
        *,
        settings: ExecutionSettings | None = None,
        hooks: Hooks | None = None,
        on_text: Callable[[str], None] | None = None,
        context: object = None,
    ) -> Result[Any]:
        """Like `invoke`, for code that is not async."""
        work = self.invoke(
            function, arguments, settings=settings, hooks=hooks, on_text=on_text, context=context
        )
        return run_sync(work)

    async def render(
        self,
        function: str | Prompt,
        arguments: Arguments = None,
        *,
        hooks: Hooks | None = None,
        context: object = None,
    ) -> tuple[Message, ...]:
        """Return a prompt's messages, with no model call. Native functions and hooks run."""
        found, prompt = self._find_prompt(function)
        call = self._call(hooks)
        with gate.providing(context):
            return await call.preview(found, call.settings_for(prompt), _named(arguments))

    async def chat(
        self,
        messages: Sequence[Message],
        *,
        settings: ExecutionSettings | None = None,
        hooks: Hooks | None = None,
        context: object = None,
    ) -> Result[str]:
        """Give a model a list of messages as they are. `settings` may name it."""

        async def given(arguments: Mapping[str, Any]) -> Sequence[Message]:
            return with_system_prompt(messages, settings or ExecutionSettings())

        if not messages_in(messages) or isinstance(messages, Message):
            raise ArgumentError('Give chat a list of messages, such as [UserMessage("Hi")].')
        settings = _checked_settings(settings)
        plan = self._call(hooks).plan(*self._find_prompt(Prompt.of("", name="chat")), {}, settings)
        return await invoke(replace(plan, render=given, tool_context=context))

    def _call(self, hooks: Hooks | None) -> KernelCall:
        both = self.hooks | (None if hooks is None else _checked_hooks(hooks))
        return KernelCall(self._models, self._plugins, self._selector, both, self._policy)

    def _find(self, function: str | Prompt) -> KernelFunction:
        if isinstance(function, Prompt):
            return self._plugins.holding(function)
        if not isinstance(function, str) or "{{" in function or " " in function:
            raise ArgumentError(
                "Give a function's name, as in 'plugin.name', or a Prompt. "
                "Prompt.of(text) makes one of a template."
            )
        return self._plugins.find(function)

    def _find_prompt(self, function: str | Prompt) -> tuple[KernelFunction, Prompt]:
        found = self._find(function)
        if not isinstance(found.body, Prompt):
            raise ArgumentError(f"{found.full_name} is a native function, and has no prompt.")
        return found, found.body


def _checked_settings(settings: ExecutionSettings | None) -> ExecutionSettings | None:
    if settings is None:
        return None
    if fault := settings_fault(settings, ExecutionSettings):
        raise ArgumentError(fault)
    return ExecutionSettings() | settings  # plain ChatSettings will do too


def _checked_hooks(hooks: object) -> Hooks:
    if not isinstance(hooks, Hooks):
        raise ArgumentError(f"hooks must be a Hooks, filled by its add(), not {hooks!r}.")
    return hooks


def _named(arguments: Arguments) -> dict[str, Any]:
    if arguments is None or isinstance(arguments, Mapping):
        return dict(arguments or {})
    return {"input": arguments}
