"""`ai_service`: an object that implements an interface by asking a model."""

from __future__ import annotations

import asyncio
import dis
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack, cast, get_args, get_origin

from workbench.core.annotations import local_types
from workbench.core.chat import ChatSettings
from workbench.core.concurrency import run_sync
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import ArgumentError, DeclarationError
from workbench.guardrails.chain import guardrail_name
from workbench.guardrails.verdicts import Guardrail
from workbench.memory.provided import ProvidedMemories
from workbench.memory.window import ChatMemory
from workbench.models.protocols import ChatModel
from workbench.services.decisions.method import is_decision
from workbench.services.decorators import Decorations, decorations_of
from workbench.services.guardrails import STAGES, guard_in, overridden_marks, refuse_guards
from workbench.services.method import DeclaredMethod, ServiceMethod
from workbench.services.options import ServiceOptions, prepared
from workbench.services.pipeline import invoke

T = TypeVar("T")
_STATE = "__workbench_state__"


@dataclass(frozen=True)
class _State:
    options: Mapping[str, Any]
    overridden: frozenset[str]
    methods: Mapping[str, ServiceMethod]
    added: Mapping[str, Sequence[Guardrail]]
    """The guardrails that `with_options` put before all others."""


def ai_service(
    interface: Callable[..., T], /, *, model: ChatModel | str, **options: Unpack[ServiceOptions]
) -> T:
    """Implement `interface`, a Protocol or a class, with `model`, or the model of that name.

    Each method without a body becomes an invocation: its arguments fill the templates, and its
    return type says how the answer is read. A mistake in the declaration raises here.
    """
    kind = get_origin(interface) or interface
    if not isinstance(kind, type):
        raise DeclarationError(f"Give ai_service a Protocol or a class, not {interface!r}.")
    variables = dict(zip(getattr(kind, "__parameters__", ()), get_args(interface), strict=False))
    ready, local = prepared({"model": model, **options}, kind.__name__), local_types()
    namespace: dict[str, Any] = {"__module__": kind.__module__, "__doc__": kind.__doc__}
    methods = {}
    for name, function in _declarations(kind).items():
        declared = DeclaredMethod(function, name, kind, local, variables)
        methods[name] = ServiceMethod(declared, ready, (), {})
        namespace[name] = _implement(function, declared)
    if not methods:
        raise DeclarationError(
            f"{kind.__name__} has no method to implement. "
            "Add one such as `def chat(self, message: str) -> str: ...`."
        )
    _refuse_unused(kind.__name__, ready, methods)
    if not ready.get("augmentor"):
        for method in methods.values():
            _refuse_source_checks(kind.__name__, method.base.output_guardrails)
    namespace["__repr__"] = lambda self: f"<AI service {kind.__name__}>"
    implementation = type(kind.__name__, (kind,), namespace)
    return cast(T, _instance(implementation, _State(ready, frozenset(), methods, {})))


def with_options(
    service: T,
    /,
    *,
    model: ChatModel | str | None = None,
    replace_guardrails: bool = False,
    **options: Unpack[ServiceOptions],
) -> T:
    """Return a copy of `service` with other options. The original stays as it is.

    The options replace the service's own and those of decorators, but `settings` are merged, and
    guardrails run before the others unless `replace_guardrails` is set. The copy shares whatever
    is not named, such as the memory.
    """
    state = _state(service)
    given = prepared({"model": model, **options} if model else options, type(service).__name__)
    if given.get("settings"):
        given["settings"] = (state.options.get("settings") or ChatSettings()) | given["settings"]
    if not {**state.options, **given}.get("augmentor"):
        _refuse_source_checks(type(service).__name__, given.get("output_guardrails", ()))
    added, stages = dict(state.added), [stage for stage in STAGES if stage in given]
    if replace_guardrails and not stages:
        raise DeclarationError("replace_guardrails needs input_guardrails or output_guardrails.")
    for stage in stages:
        if replace_guardrails:
            added[stage] = ()
        elif given[stage] or not any(method.options[stage] for method in state.methods.values()):
            added[stage] = (*given.pop(stage), *added.get(stage, ()))
        else:
            raise DeclarationError(
                f"Empty {stage} add nothing. To switch them off, give replace_guardrails=True."
            )
    merged, overridden = {**state.options, **given}, state.overridden.union(given)
    methods = {
        name: ServiceMethod(method.declared, merged, overridden, added)
        for name, method in state.methods.items()
    }
    _refuse_unused(type(service).__name__, given, methods)
    return cast(T, _instance(type(service), _State(merged, overridden, methods, added)))


def _refuse_unused(
    service: str, ready: Mapping[str, Any], methods: Mapping[str, ServiceMethod]
) -> None:
    if ready.get("moderation_model") and not any(m.declared.moderated for m in methods.values()):
        raise DeclarationError(
            f"{service} has a moderation_model that no method uses. "
            "Mark the class, or the methods to check, with @moderate."
        )
    for tool in ready.get("tool_sources", ()):
        refuse_idle_guards(tool)


def _refuse_source_checks(service: str, guardrails: Sequence[Guardrail]) -> None:
    for item in guardrails:
        if getattr(item, "needs_sources", False):
            raise DeclarationError(
                f"{service} has no sources, so {guardrail_name(item)} would pass every "
                "answer. Give it a retriever."
            )


def refuse_idle_guards(source: object) -> None:
    """Raise if a tool or an agent's function has guard decorators, and is not an AI service."""
    if service_methods(getattr(source, "__self__", source)):
        return
    members = [item for item in vars(type(source)).values() if inspect.isfunction(item)]
    for function in [source] if callable(source) else members:
        refuse_guards(function, None, "only the methods of an ai_service have them.")


def memory_of(service: object, memory_id: Hashable = DEFAULT_MEMORY_ID) -> ChatMemory:
    """Return the memory that `service` uses for `memory_id`."""
    memory: ChatMemory | ProvidedMemories | None = _state(service).options.get("memory")
    if memory is None:
        raise ArgumentError(f"{type(service).__name__} was built without memory.")
    return memory.of(memory_id) if isinstance(memory, ProvidedMemories) else memory


def evict_memory(service: object, memory_id: Hashable) -> bool:
    """Drop the memory that `service` holds for `memory_id`, and return whether there was one.

    This is for memories from a `memory_provider`. A store keeps their messages.
    """
    memory = _state(service).options.get("memory")
    return isinstance(memory, ProvidedMemories) and memory.evict(memory_id)


def service_methods(service: object) -> Mapping[str, ServiceMethod]:
    """Return the methods of an AI service by name, or none for any other object."""
    state = getattr(service, _STATE, None)
    return state.methods if isinstance(state, _State) else {}


def service_method(function: object) -> ServiceMethod | None:
    """Return what stands behind `service.method`, or None for any other callable."""
    if inspect.ismethod(function):
        return service_methods(function.__self__).get(function.__name__)
    return service_methods(function).get("__call__")


def _state(service: object) -> _State:
    state = getattr(service, _STATE, None)
    if not isinstance(state, _State):
        raise ArgumentError(f"{service!r} is not an AI service. Give what ai_service returned.")
    return state


def _instance(implementation: type, state: _State) -> object:
    try:
        service: object = object.__new__(implementation)
    except TypeError as error:  # an abstract property, say
        raise DeclarationError(f"{implementation.__name__} cannot be built: {error}.") from None
    vars(service)[_STATE] = state
    return service


def _declarations(interface: type) -> dict[str, Callable[..., Any]]:
    members = {name: item for base in interface.__mro__[::-1] for name, item in vars(base).items()}
    declarations: dict[str, Callable[..., Any]] = {
        name: item
        for name, item in members.items()
        if inspect.isfunction(item)
        and (name == "__call__" or not name.startswith("__"))
        and (decorations_of(item) != Decorations() or _has_no_body(item))
    }
    for name, item in members.items():
        if name in declarations and is_decision(item):
            raise DeclarationError(
                f"{interface.__name__}.{name} has @decide, whose question an AI service would "
                "not ask. Use decision_service."
            )
        if name not in declarations and (guard := guard_in(overridden_marks(interface, name))):
            raise DeclarationError(
                f"The @{guard} of {interface.__name__}.{name} would never run, since the model "
                "does not answer it. Leave the method without a body, or give it another name."
            )
    return declarations


def _has_no_body(function: Callable[..., Any]) -> bool:
    """True of `...`, `pass`, a docstring alone and `raise NotImplementedError`."""
    code = inspect.unwrap(function).__code__
    if getattr(function, "__isabstractmethod__", False):
        return True
    if code.co_names:
        return bool(code.co_names == ("NotImplementedError",))
    loads = ("LOAD_", "BUILD_", "RETURN_CONST", "STORE_")
    steps = dis.get_instructions(code)
    return all(step.argval is None for step in steps if step.opname.startswith(loads))


def _implement(function: Callable[..., Any], declared: DeclaredMethod) -> Callable[..., Any]:
    name, returns, bind = declared.name, declared.returns, declared.parameters.bind

    async def awaited(self: object, /, *args: Any, **kwargs: Any) -> Any:
        plan = vars(self)[_STATE].methods[name].plan(bind(args, kwargs))
        if returns.stream:
            return returns.stream(plan, asyncio.get_running_loop())
        result = await invoke(plan)
        return result if returns.in_result else result.output

    def blocking(self: object, /, *args: Any, **kwargs: Any) -> Any:
        plan = vars(self)[_STATE].methods[name].plan(bind(args, kwargs))
        if returns.stream:
            return returns.stream(plan, None)
        result = run_sync(invoke(plan))
        return result if returns.in_result else result.output

    method: Any = functools.wraps(function)(awaited if declared.is_async else blocking)
    signature = declared.parameters.signature
    first = next(iter(inspect.signature(function).parameters.values()))
    method.__signature__ = signature.replace(parameters=[first, *signature.parameters.values()])
    method.__name__, method.__isabstractmethod__ = name, False
    return cast(Callable[..., Any], method)
