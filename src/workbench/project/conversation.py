"""The live conversation: everything that a chat does, with no screen."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.core import gate
from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError, UsageError, suggest
from workbench.core.events import Event, Listener, Progressed
from workbench.core.invocation import Invocation
from workbench.core.jsondata import digest
from workbench.core.messages import Attachment, Message, UserMessage
from workbench.core.overrides import Overrides
from workbench.core.payloads import InvocationInput
from workbench.core.text import one_line
from workbench.memory.stores import MemoryStore
from workbench.memory.window import ChatMemory
from workbench.models import factory
from workbench.project.consent import AskConsent, approver_asking
from workbench.project.loading.assistant import Assistant, TurnRequest, open_assistant
from workbench.project.loading.retrieval import document_index
from workbench.project.project import Project
from workbench.project.recorded_models import resumed_model
from workbench.services.result import Result
from workbench.tools.execution import Approver
from workbench.traces.file import Trace, save_trace
from workbench.traces.store import StoredTurns

MAX_MESSAGE_CHARACTERS = 10_000_000
_QUIET = logging.NullHandler()


@dataclass(frozen=True)
class TurnResult:
    """A turn that ran to its end, with the error if it failed."""

    invocation: Invocation
    error: Exception | None = None


class Conversation:
    """A chat with one project. `events` holds all its turns, stored ones included."""

    def __init__(
        self,
        project: Project,
        overrides: Overrides | None = None,
        *,
        memory_store: MemoryStore | None = None,
        context: object = None,
    ) -> None:
        self.project = project
        self.overrides = overrides or Overrides()
        self.context = context
        """What tools get as their context. It is never recorded."""
        self._memory_store = project.memory_store if memory_store is None else memory_store
        self.no_model: str | None = None
        """Why nothing is sent until a model or an assistant is named."""
        self._resumed_model: str | None = None
        self.start()

    def start(self, id: str | None = None, history: Sequence[Message] = ()) -> None:
        """Switch to a new conversation that remembers `history`, or to the one stored as `id`.

        A stored one keeps its model, unless another is named; and its assistant, if the default
        one has another model. `resume` always keeps the assistant, and also reads the turns.
        """
        self.id = id or os.urandom(6).hex()
        self.unread: StoredTurns | None = None
        """The turns that it was resumed with, until `events` is asked for."""
        self.recent: list[Event] = []
        """The events after those turns."""
        self.attachments: list[Attachment] = []
        """They go with the next message."""
        self._always_approved: set[str] = set()
        self.no_model = None
        if id and self.overrides.assistant is None and self.project.keeps_traces:
            self._go_on_as_stored(prefer_default=True)
        if history:
            self.memory.add(*history)

    @property
    def events(self) -> list[Event]:
        if self.unread:
            self.recent[:0] = self.unread.events()
            self.unread = None
        return self.recent

    @events.setter
    def events(self, events: list[Event]) -> None:
        self.unread, self.recent = None, events

    def resume(self, reference: str | None = None, *, keep_assistant: bool = False) -> None:
        """Go on with the latest conversation, or the one whose id starts with `reference`."""
        stored = self.project.traces.conversations()
        if not stored:
            raise UsageError("No conversation is stored yet.", code="no_conversation")
        found = [item for item in stored if item.id == reference] or [
            item for item in stored if item.id.startswith(reference or stored[0].id)
        ]
        if reference and len(found) != 1:
            how_many = "Several conversations have" if found else "No conversation has"
            known = ", ".join(one_line(item.id) for item in (found or stored)[:5])
            raise UsageError(
                f"{how_many} an id that starts with {one_line(reference)!r}. The latest: {known}.",
                code="no_conversation",
            )
        unread = self.project.traces.turns(found[0].id)
        self.start(found[0].id)
        self.unread = unread
        if not keep_assistant:
            self._go_on_as_stored()

    def _go_on_as_stored(self, *, prefer_default: bool = False) -> None:
        """What was said to one server goes to no other, unless the user names it."""
        traces, config = self.project.traces, self.project.config
        try:
            latest = traces.search(conversation=self.id, branches=False, limit=1)
        except FileError:  # a chat works without the store, and says so
            return
        if not latest or latest[0].assistant is None:
            return
        turn = traces.load(latest[0].id).tree.roots[-1]
        if latest[0].assistant in config.assistants:
            stored = replace(self.overrides, assistant=latest[0].assistant)
            if not (prefer_default and self._has_default_model(latest[0].assistant)):
                self.overrides = stored
        if self.overrides.model in (None, self._resumed_model):
            flagged, self.no_model = resumed_model(self.project, turn)
            self.overrides, self._resumed_model = replace(self.overrides, model=flagged), flagged

    def _has_default_model(self, name: str) -> bool:
        default, other = (
            open_assistant(self.project, Overrides(assistant=n)) for n in (None, name)
        )
        is_plain = not (default.config.service or other.config.service)  # code picks its own models
        return is_plain and default.model_name == other.model_name

    @property
    def assistant(self) -> Assistant:
        return open_assistant(self.project, self.overrides)

    @property
    def memory(self) -> ChatMemory:
        """What the model is reminded of. Switching memory off leaves this as it is."""
        assistant = self.assistant
        return assistant.window_on(assistant.new_memory(self.id, self._memory_store))

    def change(self, **overrides: Any) -> None:
        """Set fields of Overrides for the next turns. A change that cannot work raises."""
        changed = replace(self.overrides | Overrides(**overrides), **overrides)
        if overrides.keys() & {"assistant", "model", "prompt"}:
            open_assistant(self.project, changed).check()
        self.overrides = changed
        if overrides.keys() & {"assistant", "model"}:
            self.no_model = self._resumed_model = None

    def tool_switches(self) -> dict[str, bool]:
        """Each tool's own switch, whether or not tools as a whole are on."""
        off = self.overrides.tools_off or ()
        return {tool.name: tool.name not in off for tool in self.assistant.tools()}

    def switch_tool(self, name: str, on: bool) -> None:
        if name not in (known := self.tool_switches()):
            raise UsageError(f"There is no tool {name!r}. {suggest(name, known)}")
        off = self.overrides.tools_off or frozenset()
        self.change(tools_off=off - {name} if on else off | {name})

    def attach(self, path_or_url: str) -> Attachment:
        from workbench.storage.attachments import load_attachment

        self.attachments.append(load_attachment(path_or_url))
        return self.attachments[-1]

    def warm_up(self, on_progress: Listener | None = None) -> None:
        """Start indexing and do the slow imports ahead of a turn. Call it on a thread."""
        if servers := self.project.mcp:
            servers.start()
        assistant = self.assistant
        if self.overrides.retrieval_on and (
            index := document_index(self.project, assistant.config)
        ):
            index.update_in_background(on_progress=on_progress)
        factory.preload(assistant.model)

    async def send(
        self,
        text: str,
        *,
        listener: Listener | None = None,
        ask_consent: AskConsent | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> TurnResult:
        """Run one turn. Cancel the calling task to stop it.

        A turn that fails is returned with its error. A fault that keeps it from starting, such as
        a wrong config, is raised. With no `ask_consent`, tools that need approval are refused.
        """
        # A chat shows a failing store among the project's problems, so once is enough.
        logging.getLogger("workbench.traces").addHandler(_QUIET)
        turn_events: list[Event] = []
        all_events = self.recent

        def keep(event: Event) -> None:
            if not isinstance(event, Progressed):
                turn_events.append(event)
                all_events.append(event)

        try:
            await self.answer(
                text,
                approver=approver_asking(ask_consent, self._always_approved),
                listeners=[keep, *([listener] if listener else [])],
                on_text=on_text,
            )
        except Exception as error:
            if not turn_events:
                raise
            return TurnResult(Invocation.following(turn_events), error)
        return TurnResult(Invocation.following(turn_events))

    async def answer(
        self,
        text: str,
        *,
        approver: Approver,
        listeners: Sequence[Listener] = (),
        on_text: Callable[[str], None] | None = None,
        traced: bool = True,
    ) -> Result[Any]:
        """Run one turn, and raise its error. It is stored if `traced`, and never joins `events`."""
        if len(text) > MAX_MESSAGE_CHARACTERS:
            raise UsageError(
                f"The message is longer than the limit of {MAX_MESSAGE_CHARACTERS:,} characters."
            )
        if self.no_model:
            raise UsageError(self.no_model, code="no_model")
        self.project.refresh()
        self.project.require_config()
        assistant = self.assistant
        # What `replay()` answers from a recording did not happen again.
        stored = [] if gate.is_offline() or not traced else self.project.listeners
        request = TurnRequest(
            message=UserMessage(text, tuple(self.attachments)),
            memory=await in_thread(assistant.new_memory, self.id, self._memory_store),
            memory_id=self.id,
            approver=approver,
            listeners=[*stored, *listeners],
            on_text=on_text,
            details=InvocationInput(conversation=self.id),
        )
        with gate.providing(self.context):
            result = await assistant.answer(request)
        del self.attachments[: len(request.message.attachments)]  # kept until they got through
        return result

    def save(self, path: Path | None = None) -> Path:
        """Write the whole conversation as a trace, and return where."""
        if not self.events:
            raise UsageError("There is nothing to save yet. Send a message first.")
        is_plain = re.fullmatch(r"[a-z0-9_-]{1,60}", self.id)
        path = path or Path(f"trace-{self.id if is_plain else digest(self.id)[:12]}.json")
        save_trace(Trace.of(self.events), path)
        return path
