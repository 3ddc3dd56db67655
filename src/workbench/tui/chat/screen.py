"""The chat screen."""

from __future__ import annotations

import copy
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.screen import Screen

from workbench.core.errors import WorkbenchError
from workbench.project.slash_commands import run_command, split_command
from workbench.tui.background.session import ChatSnapshot, Session
from workbench.tui.branches.branching import TURN_KEYS, Branching
from workbench.tui.chat import commands, status
from workbench.tui.chat.editor import Editor
from workbench.tui.chat.sender import Sender, unattached
from workbench.tui.inspector.widget import Inspector
from workbench.tui.transcript import notices
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.lazy_list import LazyList
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation

_WATCH_SECONDS = 1
_QUIT_SECONDS = 2


class ChatScreen(Screen[None]):
    """It paints and takes keys at once. The conversation opens on a thread; then come the panes."""

    AUTO_FOCUS = "Editor"
    DEFAULT_CLASSES = "chat"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("f2", "flip('tools')", tooltip="Switch tools on or off"),
        Binding("f3", "flip('memory')", tooltip="Switch memory on or off"),
        Binding("f4", "flip('rag')", tooltip="Switch retrieval (rag) on or off"),
        Binding("f8", "memory", tooltip="Show or clear the memory"),
        Binding("ctrl+t", "pick('model')", tooltip="Choose the model"),
        Binding("ctrl+g", "pick('assistant')", tooltip="Choose the assistant"),
        Binding("ctrl+o", "browse", tooltip="Browse the traces, and resume a conversation"),
        Binding("ctrl+n", "command('new')", tooltip="Start a new conversation"),
        Binding("ctrl+l", "command('lab')"),
        Binding("escape", "escape"),
        Binding("f10", "leave"),
        Binding("ctrl+c", "interrupt"),
    ]

    @dataclass
    class BrowseAsked(Message):
        """For the app to answer, since the browser opens chats itself."""

        chat: ChatScreen

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.header, self.editor, self.key_bar = Header(), Editor(), KeyBar(commands.WRITING_KEYS)
        self.inspector = Inspector(session, self.editor)
        self.branching = Branching(session, self.inspector)
        self.inspector.timeline.display = False
        self._sender = Sender(session)
        self._shown = ChatSnapshot()
        self._queued: deque[Editor.Submitted] = deque()
        self._welcome: int | None = None
        self._interrupted = 0.0
        self._set_aside: dict[str, Conversation] = {}

    def compose(self) -> ComposeResult:
        yield from (self.header, self.branching, self.key_bar)

    def on_mount(self) -> None:
        self.header.show(status.header_facts(self._shown))
        self.call_after_refresh(self._open)

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        if not self.outer_size:  # it is new, and so are its styles
            event.refresh_styles = False

    def on_inspector_changed(self) -> None:
        self.header.show(status.header_facts(self._shown), self.inspector.spent)

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, LazyList):
            self.key_bar.show([KeyHint("esc", "write"), *TURN_KEYS])
        elif self.focused is not self.editor:  # the find bar names its own keys
            self.key_bar.show([])
        else:
            leave = [KeyHint("F10", "back to the trace")] if self.check_action("leave", ()) else []
            self.key_bar.show([*leave, *commands.WRITING_KEYS])

    def on_editor_submitted(self, message: Editor.Submitted) -> None:
        if message.is_command and (command := split_command(message.text)):
            self.action_command(*command, typed=message.text)
        else:
            self.send(message)

    def on_text_area_changed(self) -> None:
        if self.editor.text:
            self.inspector.runner.listener.give_way_to_typing()

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        target = event.at.target
        if target.part == "switch":
            on = not self._shown.switches[target.key].on
            self.run_worker(self._change(lambda chat: chat.switch_tool(target.key, on)))
        elif target.part == "suggestion":
            self.editor.focus()
            self.send(Editor.Submitted(target.key))

    @work
    async def on_branching_switched(self, event: Branching.Switched) -> None:
        self._set_aside[event.old.root.id] = copy.copy(await self.session.conversation())
        try:
            known = self._set_aside.pop(event.new.root.id, None)
            await self._go_on_in(known or await self.branching.fork(event.new))
        except WorkbenchError as error:
            self.inspector.show_error(error)

    def on_branching_forked(self, event: Branching.Forked) -> None:
        event.stop()  # before the worker starts, or the app would open a second chat
        self._go_on_from(event)

    @work
    async def _go_on_from(self, event: Branching.Forked) -> None:
        await self._go_on_in(event.conversation)
        words = f"A new conversation goes on from {event.address}."
        self._tell(notices.remark(f"{words} Ctrl+O leads back to the old one."))

    def send(self, message: Editor.Submitted) -> None:
        """Answer `message` now, or after those that came before it."""
        self._queued.append(message)
        if self.inspector.runner.busy:
            self._show_editor_title()
        else:
            self.inspector.runner.begin(self._answer_all())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "leave" or self is not self.app.screen_stack[0]

    def action_leave(self) -> None:
        self.dismiss()

    def action_page(self, direction: int) -> None:
        self.inspector.transcript.action_page(direction)

    def action_escape(self) -> None:
        runner = self.inspector.runner
        if runner.offers_keywords:
            runner.choose_keywords()
        elif runner.busy:
            runner.stop()
        else:
            self._return_to_editor()

    def action_interrupt(self) -> None:
        """Ctrl+C stops the turn, or empties the editor, or, pressed twice, quits."""
        if self.inspector.runner.busy:
            self.inspector.runner.stop()
        elif self.editor.text:
            self.editor.clear()
        elif time.monotonic() - self._interrupted < _QUIT_SECONDS:
            self.app.call_later(self.app.action_quit)  # a lab below may hold unsaved text
        else:
            self._interrupted = time.monotonic()
            self.notify("Press Ctrl+C again to quit.", timeout=_QUIT_SECONDS)

    def action_help(self) -> None:
        from workbench.tui.chat.help import chat_help

        self.app.push_screen(chat_help())

    @work
    async def action_flip(self, name: str) -> None:
        await self._change(lambda chat: run_command(chat, name, ""))
        if name == "rag" and self._shown.retrieval is None:
            self.notify('This assistant has no documents. Add documents = ["docs"] to its config.')

    @work
    async def action_command(self, name: str, argument: str = "", typed: str = "") -> None:
        if own := commands.screen_command(name, argument):
            parts = {"screen": self, "inspector": self.inspector, "branching": self.branching}
            await parts[own.part].run_action(own.action)
        elif name in ("new", "resume") and self.inspector.runner.busy:
            self.notify("A message is still being answered. Esc stops that.")
        elif await self._change(
            lambda chat: run_command(chat, name, argument, commands.SCREEN_COMMANDS), tell=True
        ):
            if name in ("model", "assistant", "resume"):
                self._warm_up()
        elif typed and not self.editor.text:
            self.editor.write(Editor.Submitted(typed, is_command=True))

    @work
    async def action_pick(self, command: str) -> None:
        """Ask for the argument of /model or /assistant."""
        await self.session.conversation()
        from workbench.tui.chat.pickers import picker_for

        try:
            picker = await picker_for(command, self.session)
        except WorkbenchError as error:
            self.inspector.show_error(error)
            return
        if chosen := await self.app.push_screen_wait(picker):
            self.action_command(command, chosen)

    def action_browse(self) -> None:
        self.post_message(self.BrowseAsked(self))

    @work
    async def action_memory(self) -> None:
        from workbench.tui.chat.memory import memory_viewer

        try:
            messages = await self.session.call(lambda chat: chat.memory.messages)
        except WorkbenchError as error:
            self.inspector.show_error(error)
            return
        if await self.app.push_screen_wait(memory_viewer(messages, self._shown.memory)):
            self.action_command("memory", "clear")

    def action_problems(self) -> None:
        problems = [notices.problem(words) for words in self._shown.problems]
        for notice in problems or [notices.remark("Nothing is wrong with the project.")]:
            self._tell(notice)

    @work
    async def _open(self) -> None:
        try:
            self.editor.remember(await self._sender.sent_before())
        except WorkbenchError as error:
            self.app.exit(error)
            return
        await self._show_setup()
        self._warm_up()
        self.set_interval(_WATCH_SECONDS, self._watch_files)

    @work
    async def _warm_up(self) -> None:
        await self.session.warm_up(self.inspector.runner.listener)

    def _watch_files(self) -> None:
        if self.is_active and not self.session.is_occupied:
            self._take_up_changes()

    @work
    async def _take_up_changes(self) -> None:
        """Reload the files that were saved, and show problems that have come or gone."""
        may_reload = not self.inspector.runner.busy
        if await self.session.call(lambda chat: may_reload and chat.project.refresh()):
            self.notify("The project's files were reloaded.", timeout=2)
            self._warm_up()
        await self._show_setup()

    async def _answer_all(self) -> None:
        """A queued message was written for an answer, so none is sent after a stop or a failure."""
        try:
            while self._queued and await self._answer(self._queued.popleft()):
                pass
        finally:
            if self._queued and self.is_attached:
                unsent = plural(len(self._queued), "queued message")
                self._tell(notices.remark(f"Not sent: {unsent}. ↑ recalls what you wrote."))
                if not self.editor.text:
                    self.editor.write(self._queued[0])
                self._queued.clear()
                self._show_editor_title()
        self._take_up_changes()

    async def _answer(self, message: Editor.Submitted) -> bool:
        """Run one turn, and say whether it gave an answer."""
        inspector, turn = self.inspector, None
        self._show_editor_title()
        try:
            await self.session.conversation()
            await self._show_setup()
            self.run_worker(self._sender.keep(message.text))
            self._dismiss_welcome()
            for word in unattached(message.mentions):
                self._tell(notices.remark(f"There is no file {word}, so @{word} is sent as text."))
            inspector.follow()
            count = len(inspector.turns)
            turn = await self._sender.send(message.text, message.mentions, inspector.runner)
            if turn is None and len(inspector.turns) > count:
                return False  # it was stopped on purpose, and Up brings it back
        except Exception as error:
            inspector.show_error(error)
        answered = turn is not None and turn.error is None
        if not answered and not self.editor.text:
            self.editor.write(message)
        return answered

    async def _go_on_in(self, conversation: Conversation) -> None:
        await self.session.switch_to(conversation)
        await self._show_setup()
        self._return_to_editor()

    def _return_to_editor(self) -> None:
        self.minimize()
        self.editor.focus()
        self.inspector.follow()

    def _tell(self, notice: notices.Notice) -> None:
        self.inspector.transcript.add_notice(notice)
        self.inspector.follow()

    async def _change(self, change: Callable[[Conversation], object], tell: bool = False) -> bool:
        """Apply a change to the conversation, and say whether it worked."""
        try:
            said = await self.session.call(change)
        except WorkbenchError as error:
            self.inspector.show_error(error)
            return False
        await self._show_setup()
        if tell:
            self._tell(notices.remark(str(said)))
        return True

    async def _show_setup(self) -> None:
        from workbench.tui.turns import Turns

        before, setup, transcript = self._shown, self.session.setup, self.inspector.transcript
        if setup == before:
            return
        if setup.conversation != before.conversation:
            turns = await self.session.call(lambda chat: Turns.stored(chat.recent, chat.unread))
            if self._shown is not before:
                return
            self.inspector.show_turns(turns)
            self.inspector.count_reruns()
            self._welcome = None if turns else transcript.add_notice(())
            before = ChatSnapshot()
        self._shown = setup
        if self._welcome is not None:
            transcript.replace_notice(self._welcome, status.welcome(setup))
        self.editor.offers = setup.suggestions if self._welcome is not None else ()
        self._show_editor_title()
        for words in setup.problems:
            if words not in before.problems:
                transcript.add_notice(notices.problem(words))
        self.inspector.show_state()

    def _show_editor_title(self) -> None:
        title = status.editor_title(self._shown, [message.text for message in self._queued])
        self.editor.border_title = Content(title)

    def _dismiss_welcome(self) -> None:
        if self._welcome is not None:
            self.inspector.transcript.replace_notice(self._welcome, ())
        self._welcome, self.editor.offers = None, ()
