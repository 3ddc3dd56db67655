"""Which models answer a rerun of recorded messages: for each call, the one that did before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings
from workbench.core.errors import ReplayError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.overrides import Overrides
from workbench.core.steps import ChatStep, Step
from workbench.models.protocols import ChatModel, ChatSink
from workbench.project.loading.applier import Applier
from workbench.project.project import Project
from workbench.project.recorded_models import no_same_model, recorded_server, same_model, server_of


@dataclass(frozen=True)
class AbsentModel:
    """Has the name and settings of a recorded model, for a rerun that cannot call it."""

    name: str
    settings: ChatSettings = ChatSettings()
    problem: str = "The recorded model cannot be called."

    @classmethod
    def of(cls, turn: Step) -> AbsentModel:
        invocation = Invocation(turn)
        requests = [call.request for call in invocation.chat_calls if call.request]
        return cls(
            invocation.chosen_model or "", requests[0].settings if requests else ChatSettings()
        )

    async def chat(self, request: ChatRequest, sink: ChatSink) -> NoReturn:
        raise ReplayError(self.problem, code="no_model")


class ModelSequence:
    """Stands for the model of each call in turn. The last one answers any further calls."""

    def __init__(self, models: Sequence[ChatModel]) -> None:
        self._waiting = list(models)
        self._current = models[0]

    def advance(self) -> None:
        """Call this before each request."""
        self._current = self._waiting.pop(0) if self._waiting else self._current

    @property
    def name(self) -> str:
        return self._current.name

    @property
    def settings(self) -> ChatSettings | None:
        return getattr(self._current, "settings", None)

    @property
    def api(self) -> str | None:
        return getattr(self._current, "api", None)

    @property
    def extra_body(self) -> JsonObject | None:
        return getattr(self._current, "extra_body", None)

    async def chat(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        return await self._current.chat(request, sink)


@dataclass(frozen=True)
class RecordedModels:
    each: Sequence[ChatModel]
    """The model of each answered call of the turn."""
    server: str | None
    problem: str | None = None
    """Why none of them can be asked."""
    is_other: bool = False
    """The overrides name a model that did not answer before."""
    is_namesake: bool = False
    """It has the recorded model's name, but is on another server."""


def recorded_models(
    project: Project, turn: Step, overrides: Overrides, *, offline: bool
) -> RecordedModels:
    server = recorded_server(turn)
    if model := Applier(project, overrides).chosen_model():
        has_name, moved = model.name == Invocation(turn).chosen_model, server_of(model) != server
        if server is None or not moved:
            return RecordedModels([model], server, is_other=not has_name)
        return RecordedModels([model], server_of(model), None, not has_name, has_name)

    def same(call: ChatStep | None) -> ChatModel:
        recorded = (call.input.model if call else Invocation(turn).chosen_model) or ""
        if offline:
            return AbsentModel(recorded)
        if name := same_model(project, turn, call):
            return project.chat_model(name)
        return AbsentModel(recorded, problem=no_same_model(project, turn, call))

    calls = [call for call in Invocation(turn).chat_calls if call.response]
    each = [same(call) for call in calls] or [same(None)]
    absent = [model for model in each if isinstance(model, AbsentModel)]
    is_lost = len(absent) == len(each) and not offline
    return RecordedModels(each, server, absent[0].problem if is_lost else None)
