"""`load_assistant`: an assistant of workbench.toml, in a user's own program."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias

from workbench.core import gate
from workbench.core.concurrency import in_thread, run_sync
from workbench.core.errors import ArgumentError, ConfigError, UsageError
from workbench.core.events import Listener
from workbench.core.messages import Attachment, UserMessage
from workbench.core.overrides import Overrides
from workbench.memory.pauses import Pause, Pauses
from workbench.memory.stores import InMemoryStore, MemoryStore
from workbench.memory.window import row_store
from workbench.models.protocols import ChatModel
from workbench.project.config.paths import find_config
from workbench.project.consent import approver_asking
from workbench.project.conversation import Conversation
from workbench.project.loading.assistant import open_assistant
from workbench.project.paused_turns import Answer, PausingTurns
from workbench.project.project import Project
from workbench.project.state.stores import memory_store_at, trace_store_at
from workbench.services.result import Result, whole_output
from workbench.services.stream import TokenStream
from workbench.storage.attachments import load_attachment
from workbench.tools.execution import Approver
from workbench.traces.store import TraceStore

_Path: TypeAlias = str | os.PathLike[str]
_Attachments: TypeAlias = Attachment | _Path | Sequence[Attachment | _Path]


class _Default(Enum):
    PROJECT = "the project's own"


def load_assistant(
    name: str | None = None,
    *,
    config: _Path | None = None,
    model: str | ChatModel | None = None,
    memory_store: _Path | MemoryStore | _Default | None = _Default.PROJECT,
    trace_store: _Path | TraceStore | _Default | None = _Default.PROJECT,
    approver: Approver | None = None,
    pause: bool = False,
    variables: Mapping[str, Any] | None = None,
) -> LoadedAssistant:
    """Load an assistant as `workbench ask` does, and raise what is wrong with it.

    With `memory_store=None` a conversation lasts until the process ends, and with
    `trace_store=None` no trace is stored. Without an `approver`, a tool that needs one is refused.
    With `pause`, a turn that waits for a person is stored instead, and raises Paused.
    """
    if model == "":
        raise ArgumentError("model is empty. Name a model, or leave it out.")
    path = find_config(None if config is None else Path(config).expanduser())
    if path is None:
        raise ConfigError(
            f"There is no workbench.toml in {Path.cwd()} or above it. Name one with config=, or "
            "write one with `workbench init`."
        )
    with ExitStack() as opened:
        project = opened.enter_context(closing(Project(path, watched=False)))
        if isinstance(trace_store, str | os.PathLike):
            trace_store = trace_store_at(trace_store)
            opened.callback(trace_store.close)
        if isinstance(memory_store, str | os.PathLike):
            memory_store = memory_store_at(memory_store)
            opened.callback(memory_store.close)
        if trace_store is not _Default.PROJECT:
            project.keep_traces_in(trace_store)
        if memory_store is _Default.PROJECT:
            memory_store = project.memory_store
        if not (model is None or isinstance(model, str)):
            model = project.add_model(model)
        overrides = Overrides(assistant=name, model=model, variables=dict(variables or {}))
        # Its code is imported here, once, and not by whichever calls come first.
        open_assistant(project, overrides).check(with_tools=True)
        memory = InMemoryStore() if memory_store is None else memory_store
        pausing = None
        if pause:
            if (rows := row_store(memory)) is None:
                raise ArgumentError(
                    "pause=True keeps waiting turns in the memory store, so that must be a SQLite "
                    "file or a postgresql:// address, and not None or a store of your own."
                )
            traces = project.traces if project.keeps_traces else None
            name = project.assistant(name)[0]
            pausing = PausingTurns(name, Pauses(rows.database), traces, approver)
        return LoadedAssistant(project, overrides, memory, approver, pausing, opened.pop_all())


class LoadedAssistant:
    """An assistant of workbench.toml, as `load_assistant` returns it.

    Any number of threads and tasks may call it at once. Calls with the same `conversation`
    remember each other, and take turns.
    """

    def __init__(
        self,
        project: Project,
        overrides: Overrides,
        memory_store: MemoryStore,
        approver: Approver | None,
        pausing: PausingTurns | None,
        opened: ExitStack,
    ) -> None:
        self.name = project.assistant(overrides.assistant)[0]
        self._project = project
        self._overrides = overrides
        self._memory_store = memory_store
        self._approver = approver or approver_asking(None)
        self._pausing = pausing
        self._opened = opened

    async def ask(
        self,
        message: str,
        *,
        conversation: str | None = None,
        attachments: _Attachments = (),
        context: object = None,
    ) -> Result[Any]:
        """Run one turn. `context` is the value that tools get as their context."""
        return await self._turn(message, conversation, attachments, context)

    def ask_sync(
        self,
        message: str,
        *,
        conversation: str | None = None,
        attachments: _Attachments = (),
        context: object = None,
    ) -> Result[Any]:
        """Run one turn, and wait for it."""
        return run_sync(self._turn(message, conversation, attachments, context))

    def stream(
        self,
        message: str,
        *,
        conversation: str | None = None,
        attachments: _Attachments = (),
        context: object = None,
    ) -> TokenStream:
        """Start one turn, on the running event loop if there is one, and return its text stream."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        return TokenStream(partial(self._turn, message, conversation, attachments, context), loop)

    async def resume(self, pause_id: str, answer: Answer, *, context: object = None) -> Result[Any]:
        """Go on with a paused turn: True, False or an Approval for a tool, or a question's answer.

        Of several calls with one id, in whatever process, one goes on. It may raise Paused again.
        """
        pausing = self._pausing_turns(pause_id)
        turn = await in_thread(pausing.pauses.load, pause_id, self.name)
        attachments = turn.message.attachments if isinstance(turn.message, UserMessage) else ()
        id = turn.pause.conversation
        conversation = await in_thread(self._conversation, id, attachments, context)
        result = await pausing.resume(conversation, turn, answer)
        whole_output(result)
        return result

    def resume_sync(self, pause_id: str, answer: Answer, *, context: object = None) -> Result[Any]:
        """Go on with a paused turn, and wait for it."""
        return run_sync(self.resume(pause_id, answer, context=context))

    def pauses(self, conversation: str | None = None) -> list[Pause]:
        """List what its turns wait for, the oldest first. This waits for the store."""
        return self._pausing_turns().waiting(conversation)

    def abandon(self, pause_id: str) -> None:
        """End a paused turn as cancelled, so its conversation goes on. This waits for the store."""
        self._pausing_turns(pause_id).abandon(pause_id)

    def close(self) -> None:
        """Stop its MCP servers, and close the stores that it opened."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<assistant {self.name} of {self._project.config_name}>"

    def _pausing_turns(self, pause_id: str = "") -> PausingTurns:
        if self._pausing is None:
            raise UsageError("Load the assistant with pause=True to work with paused turns.")
        if not isinstance(pause_id, str):
            raise ArgumentError("Give the id of the pause, as in resume(paused.pause.id, True).")
        return self._pausing

    async def _turn(
        self,
        message: str,
        id: str | None,
        attachments: _Attachments,
        context: object,
        on_text: Callable[[str], None] | None = None,
        listener: Listener | None = None,
    ) -> Result[Any]:
        if not isinstance(message, str) or not message.strip():
            raise ArgumentError("There is nothing to ask: the message must be text, and not blank.")
        if id is not None and not (isinstance(id, str) and id):
            raise ArgumentError("conversation must be text, and not empty, such as str(user_id).")
        conversation = await in_thread(self._conversation, id, attachments, context)
        wrote = False

        def write(text: str) -> None:
            nonlocal wrote
            wrote = True
            if on_text:
                on_text(text)

        listeners = [listener] if listener else []
        reader = write if on_text else None
        if self._pausing and not gate.is_rerun():  # in `replay()`, the recording has the answers
            result = await self._pausing.start(conversation, message, listeners, reader)
        else:
            result = await conversation.answer(
                message, approver=self._approver, listeners=listeners, on_text=reader
            )
        if not wrote and result.text:  # a workflow has its answer only at the end
            write(result.text)
        whole_output(result)  # an answer that was cut off fails `workbench ask` too
        return result

    def _conversation(
        self, id: str | None, attachments: _Attachments, context: object
    ) -> Conversation:
        store = self._memory_store
        if id is None and isinstance(store, InMemoryStore):
            store = InMemoryStore()  # or every such call would stay in this process for good
        conversation = Conversation(
            self._project, self._overrides, memory_store=store, context=context
        )
        conversation.start(id)
        several = (
            [attachments]
            if isinstance(attachments, Attachment | str | os.PathLike)
            else attachments
        )
        conversation.attachments = [
            item if isinstance(item, Attachment) else load_attachment(item) for item in several
        ]
        return conversation
