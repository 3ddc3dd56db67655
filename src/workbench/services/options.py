"""What a service is built with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from workbench.core.chat import ChatSettings
from workbench.core.errors import DeclarationError, suggest
from workbench.core.events import Listener
from workbench.core.hooks import Hooks
from workbench.core.settings_checks import settings_fault
from workbench.core.sources import Augmentor
from workbench.guardrails.chain import collect_guardrails
from workbench.guardrails.verdicts import Guardrail
from workbench.memory.provided import ProvidedMemories
from workbench.memory.window import ChatMemory
from workbench.models.protocols import ChatModel, ModerationModel
from workbench.prompts.prompt import Prompt
from workbench.services.given_model import as_chat_model
from workbench.services.templates import SystemProvider
from workbench.tools.execution import Approver, ToolErrorHandler
from workbench.tools.functions import collect_tools
from workbench.tools.tool import ToolProvider

if TYPE_CHECKING:
    from workbench.rag.stages import Retriever, RetrieverFunction


class ServiceOptions(TypedDict, total=False):
    """The options of `ai_service` and `with_options`. docs/services.md explains each."""

    system_message: str | Prompt | SystemProvider | None
    settings: ChatSettings
    tools: Iterable[object]
    tool_provider: ToolProvider | None
    max_tool_rounds: int
    concurrent_tools: bool
    approver: Approver | None
    on_tool_error: ToolErrorHandler | None
    on_bad_arguments: ToolErrorHandler | None
    on_unknown_tool: ToolErrorHandler | None
    memory: ChatMemory | None
    memory_provider: Callable[[Any], ChatMemory] | None
    retriever: Retriever | RetrieverFunction | None
    augmentor: Augmentor | None
    remember_sources: bool
    input_guardrails: Sequence[Guardrail | type]
    output_guardrails: Sequence[Guardrail | type]
    max_output_retries: int
    moderation_model: ModerationModel | ChatModel | None
    hooks: Hooks
    listeners: Iterable[Listener]


_KINDS: dict[str, type] = {"memory": ChatMemory, "hooks": Hooks}
_FUNCTIONS = (
    "tool_provider",
    "approver",
    "on_tool_error",
    "on_bad_arguments",
    "on_unknown_tool",
    "memory_provider",
)
_METHODS = {"model": "chat", "augmentor": "augment"}
_EITHER = (("memory", "memory_provider"), ("retriever", "augmentor"))


def prepared(options: Mapping[str, Any], service: str) -> dict[str, Any]:
    """Return the options checked, and in the form that a call uses."""
    try:
        if "model" in options:
            options = {**options, "model": as_chat_model(options["model"])}
        _check(options)
        return _converted(options)
    except DeclarationError as error:
        raise DeclarationError(f"{service}: {error}", code=error.code) from None


def check_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise DeclarationError(f"{name} must be a whole number from {least}, not {value!r}.")


def _check(options: Mapping[str, Any]) -> None:
    known = {"model", *ServiceOptions.__annotations__}
    for name, value in options.items():
        if name not in known:
            raise DeclarationError(f"There is no option {name!r}. {suggest(name, known)}")
        if value is None and name != "model":
            continue
        if name == "settings" and (fault := settings_fault(value)):
            raise DeclarationError(fault)
        wanted = None
        if name in _KINDS and not isinstance(value, _KINDS[name]):
            wanted = f"a {_KINDS[name].__name__}"
        elif name in _FUNCTIONS and not callable(value):
            wanted = "a function"
        elif name in _METHODS and not hasattr(value, _METHODS[name]):
            made = 'chat_model("local")' if name == "model" else f"one with {_METHODS[name]}()"
            wanted = f"an object such as {made}"
        elif name == "system_message" and not (isinstance(value, str | Prompt) or callable(value)):
            wanted = "a template, or a function of the memory id"
        elif name == "listeners" and (isinstance(value, str) or not isinstance(value, Iterable)):
            wanted = "a list of functions"
        elif name in ("max_tool_rounds", "max_output_retries"):
            check_count(name, value, 1 if name == "max_tool_rounds" else 0)
        if wanted:
            raise DeclarationError(f"{name} must be {wanted}, not {value!r}.")
    for first, second in _EITHER:
        if options.get(first) is not None and options.get(second) is not None:
            raise DeclarationError(f"Give {first} or {second}, not both.")


def _converted(options: Mapping[str, Any]) -> dict[str, Any]:
    made = dict(options)
    if "tools" in made:
        given = () if made["tools"] is None else made["tools"]
        given = list(given) if isinstance(given, Iterator) else given
        made["tools"] = collect_tools(given)
        made["tool_sources"] = tuple(given) if isinstance(given, Iterable) else (given,)
    if "listeners" in made:
        made["listeners"] = tuple(made["listeners"] or ())
    for name in ("input_guardrails", "output_guardrails"):
        if name in made:
            made[name] = collect_guardrails(made[name] or ())
    if "memory_provider" in made:
        provider = made.pop("memory_provider")
        made["memory"] = ProvidedMemories(provider) if provider else made.get("memory")
    if made.get("moderation_model") is not None:
        from workbench.models.moderator import as_moderator

        made["moderation_model"] = as_moderator(made["moderation_model"])
    if "retriever" in made:
        from workbench.rag.augmentor import as_augmentor

        retriever = made.pop("retriever")
        made["augmentor"] = made.get("augmentor") if retriever is None else as_augmentor(retriever)
    return made
