"""One recorded model call, sent again with an edit. The answer ends the run, so no tool runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatResponse, ChatSettings, ChatSink
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.events import Event, Listener, Progressed
from workbench.core.overrides import Overrides
from workbench.core.payloads import TRIAL, InvocationInput, InvocationOutput
from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.models.calls import call_chat
from workbench.models.fallback import FallsBack
from workbench.models.protocols import ChatModel
from workbench.models.resender import Resender
from workbench.project.project import Project
from workbench.project.recorded_models import HOW_TO_NAME, no_same_model, same_model
from workbench.rerun.policy import RerunPolicy
from workbench.traces.file import Trace


@dataclass(frozen=True)
class EditedCall:
    """A trial: `request` is sent in place of what `call` sent, to the model of that call."""

    call: ChatStep
    request: ChatRequest
    label: str = ""


def model_for(project: Project, call: ChatStep, name: str | None = None) -> ModelAlone:
    """Return the named model, or else the one that answered `call`. It never falls back."""
    if name is None and call.last_asked != call.input.model:
        problem = f"The fallback {one_line(call.last_asked)} gave this answer."
        raise UsageError(f"{problem} {HOW_TO_NAME}", code="no_model")
    if (name := name or same_model(project, call.parent or call, call)) is None:
        raise UsageError(no_same_model(project, call.parent or call, call), code="no_model")
    return ModelAlone(project.chat_model(name))


async def ask_again(
    project: Project,
    subject: EditedCall,
    overrides: Overrides,
    policy: RerunPolicy,
    listeners: Sequence[Listener],
) -> tuple[Trace, WorkbenchError | None]:
    """Return the trial's trace, and what it failed with."""
    if overrides != overrides.only("model"):
        raise UsageError("A single call takes its edits in the request, and only a model besides.")
    model = model_for(project, subject.call, overrides.model)
    sender = Resender(model, permit=policy.permit_resending, credential=policy.credential)
    details = InvocationInput(model=model.name, returns="text", rerun_of=subject.call.root.id)
    events: list[Event] = []
    failure = None
    try:
        with (
            gate.detached(events.append, *listeners),
            gate.invocation(TRIAL, details=details) as (step, _),
        ):
            response = await call_chat(sender, subject.request)
            step.output = InvocationOutput((response.message,))
    except WorkbenchError as error:
        failure = error
    return Trace(tuple(event for event in events if not isinstance(event, Progressed))), failure


class ModelAlone:
    """A model without its fallbacks."""

    def __init__(self, model: ChatModel) -> None:
        self.model = model
        self.name = model.name
        self.settings: ChatSettings | None = getattr(model, "settings", None)
        self.api = getattr(model, "api", None)
        self.extra_body = getattr(model, "extra_body", None)
        self._chat = model.chat_alone if isinstance(model, FallsBack) else model.chat

    async def chat(self, request: ChatRequest, sink: ChatSink) -> ChatResponse:
        return await self._chat(request, sink)
