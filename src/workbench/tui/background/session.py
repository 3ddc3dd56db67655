"""The conversation as a screen uses it: every slow call on a thread, and a snapshot to draw."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from workbench.core.concurrency import in_thread
from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.core.events import Listener
    from workbench.project.conversation import Conversation
    from workbench.tui.turns import Turn

T = TypeVar("T")


@dataclass(frozen=True)
class ToolSwitch:
    """A tool that the next turn may offer."""

    on: bool
    description: str = ""
    needs_approval: bool = False


@dataclass(frozen=True)
class PromptEdit:
    """A prompt's `text` as the user changed it, and what was `saved` in its file then."""

    name: str
    path: str
    saved: str
    text: str


@dataclass(frozen=True, kw_only=True)
class ChatSnapshot:
    """What the next turn will run with."""

    conversation: str = ""
    assistant: str = ""
    description: str = ""
    model: str = ""
    is_demo: bool = False
    has_project: bool = False
    tools: bool = True
    memory: bool = True
    retrieval: bool | None = None
    """None when the assistant has no documents."""
    switches: Mapping[str, ToolSwitch] = field(default_factory=dict)
    prompt: str | None = None
    prompt_replaced: bool = False
    attachments: tuple[str, ...] = ()
    suggestions: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


class Session:
    """Opens the conversation on first use. Calls take turns, since it is not made for threads."""

    def __init__(self, open_conversation: Callable[[], Conversation]) -> None:
        self.setup = ChatSnapshot()
        self._open = open_conversation
        self.opened: Conversation | None = None
        self.named_models: set[str | None] = set()
        """The models that the user has chosen since the app started."""
        self.prompt_edits: dict[str, PromptEdit] = {}
        """The unsaved text that the user has rerun a turn with, by the id of that rerun."""
        self.pinned: dict[str, Turn] = {}
        """The turns that the lab tries a prompt on, by their ids."""
        self._turnstile = asyncio.Lock()

    async def call(self, work: Callable[[Conversation], T]) -> T:
        """Run `work` on a thread, and bring `setup` up to date."""
        async with self._turnstile:
            return await in_thread(self._call, work)

    @property
    def is_occupied(self) -> bool:
        return self._turnstile.locked()

    async def conversation(self) -> Conversation:
        return self.opened or await self.call(lambda conversation: conversation)

    def own_model(self, turn: Turn) -> str | None:
        """Return the turn's model if it is not in the config but the user named it here.

        A rerun takes no such name from a trace, since a trace may be a stranger's.
        """
        name = turn.invocation.overrides.model
        configured = self.opened.project.model_names() if self.opened else ()
        return name if name in self.named_models and name not in configured else None

    async def switch_to(self, conversation: Conversation) -> None:
        async with self._turnstile:
            self.opened = conversation
        await self.call(lambda _: None)

    async def warm_up(self, on_progress: Listener) -> None:
        """Begin what the first turn would wait for. That turn reports whatever goes wrong."""
        conversation = await self.conversation()
        await in_thread(import_module, "workbench.tui.transcript.turn")
        with contextlib.suppress(Exception):
            await in_thread(conversation.warm_up, on_progress)

    def _call(self, work: Callable[[Conversation], T]) -> T:
        self.opened = conversation = self.opened or self._open()
        try:
            return work(conversation)
        finally:
            self.setup = _read_setup(conversation, self.setup)
            self.named_models.add(conversation.overrides.model)


def _read_setup(conversation: Conversation, before: ChatSnapshot) -> ChatSnapshot:
    project, overrides = conversation.project, conversation.overrides
    try:
        assistant = conversation.assistant
        tools = assistant.tools()
    except WorkbenchError as error:  # such as an assistant that was just deleted from the config
        return replace(before, problems=(*project.problems(), str(error)))
    return ChatSnapshot(
        conversation=conversation.id,
        assistant=assistant.name,
        description=assistant.config.description or "",
        model=assistant.model_name,
        is_demo=assistant.model_name == "local" and "local" not in project.config.models,
        has_project=project.config_path is not None,
        tools=overrides.tools_on,
        memory=overrides.memory_on,
        retrieval=overrides.retrieval_on if assistant.has_documents else None,
        switches={
            tool.name: ToolSwitch(
                tool.name not in (overrides.tools_off or ()), tool.spec.description, tool.approval
            )
            for tool in tools
        },
        prompt=overrides.prompt or assistant.config.prompt,
        prompt_replaced=overrides.system is not None or overrides.prompt is not None,
        attachments=tuple(file.name or file.url or "file" for file in conversation.attachments),
        suggestions=tuple(assistant.config.suggestions),
        problems=tuple(project.problems()),
    )
