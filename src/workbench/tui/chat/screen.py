"""The chat screen."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget

from workbench.core.errors import WorkbenchError
from workbench.core.running import in_thread
from workbench.core.text import one_line
from workbench.project.slash_commands import run_command, split_command
from workbench.rag.keyword_choice import offering_keywords
from workbench.tui.branches.actions import BranchingScreen
from workbench.tui.chat import commands as slash
from workbench.tui.chat import notices as chat_notices
from workbench.tui.chat.editor import Editor
from workbench.tui.panes.pane import PaneSubject
from workbench.tui.running.session import ChatSnapshot, Session
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.key_bar import KeyHint
from workbench.tui.widgets.lazy_list import LazyList
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation
    from workbench.project.typed_history import TypedHistory

_WATCH_SECONDS = 1
_QUIT_SECONDS = 2
_PLACEHOLDER = "Write a message, or / for commands"
_WRITING_KEYS = (
    KeyHint("F2", "tools", "flip('tools')"),
    KeyHint("F3", "memory", "flip('memory')"),
    KeyHint("F4", "rag", "flip('rag')"),
    KeyHint("F5", "request", "request"),
    KeyHint("F6", "panes", "next_pane"),
    KeyHint("^R", "rerun", "edit"),
    KeyHint("^S", "save", "save_trace"),
    KeyHint("^T", "model", "pick_model"),
    KeyHint("F7", "timeline", "timeline"),
    KeyHint("^O", "conversations", "pick_conversation"),
    KeyHint("^L", "prompt lab", "lab"),
    KeyHint("^Q", "quit", "app.quit"),
)


class ChatScreen(BranchingScreen):
    """It paints and takes keys at once. The conversation opens meanwhile, on a thread."""

    HELP = "chat"
    AUTO_FOCUS = "Editor"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f2", "flip('tools')", tooltip="Switch tools on or off"),
        Binding("f3", "flip('memory')", tooltip="Switch memory on or off"),
        Binding("f4", "flip('rag')", tooltip="Switch retrieval (rag) on or off"),
        Binding("f8", "memory", tooltip="Show or clear the memory"),
        Binding("ctrl+t", "pick_model", tooltip="Choose the model"),
        Binding("ctrl+g", "pick_assistant", tooltip="Choose the assistant"),
        Binding("ctrl+o", "pick_conversation", tooltip="Open a stored conversation"),
        Binding("ctrl+n", "command('new')", tooltip="Start a new conversation"),
        Binding("ctrl+l", "lab", tooltip="Open the prompt lab"),
        Binding("f10", "leave"),
        Binding("ctrl+c", "interrupt"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.editor = Editor()
        self.editor.commands, self.editor.placeholder = slash.NAMES, _PLACEHOLDER
        self.timeline.display = False
        self.activity.escape_does = self._escape_does
        self._shown = ChatSnapshot()
        self._typed: TypedHistory | None = None
        self._welcome: int | None = None
        self._interrupted = 0.0
        self._set_aside: dict[str, Conversation] = {}

    def controls(self) -> Iterable[Widget]:
        return [self.editor]

    def facts(self) -> Sequence[Content]:
        return chat_notices.header_facts(self._shown)

    def keys(self) -> list[KeyHint]:
        if self.focused is not self.editor:
            return [KeyHint("esc", "write", "escape"), *super().keys()]
        leave = [KeyHint("F10", "back to the trace", "leave")]
        return [*(leave if self.check_action("leave", ()) else []), *_WRITING_KEYS]

    def subject(self) -> PaneSubject:
        return PaneSubject(self.turns, self.turn, self._shown.switches, self._shown.tools)

    def on_mount(self) -> None:
        self.show_state()
        self.call_after_refresh(self._open)

    def on_editor_submitted(self, message: Editor.Submitted) -> None:
        if message.is_command and (command := split_command(message.text)):
            self.action_command(*command, typed=message.text)
        else:
            self.send(message.text)

    def on_text_area_changed(self) -> None:
        if self.editor.text:
            self.runner.listener.give_way_to_typing()
        hint = slash.hint_for(self.editor.text) if self.editor.is_command else ""
        if hint or self.editor.border_subtitle:
            self.editor.border_subtitle = Content(hint)

    def on_lazy_list_chosen(self, event: LazyList.Chosen) -> None:
        target = event.at.target
        if target.part == "switch":
            on = not self._shown.switches[target.key].on
            self.run_worker(self._change(lambda chat: chat.switch_tool(target.key, on)))
        elif target.part == "suggestion":
            self.editor.focus()
            self.send(target.key)

    def send(self, text: str) -> None:
        if self.busy:
            self.editor.write(text)
            self.notify("The last message is still being answered. Esc stops that.")
        else:
            self.begin(self._answer(text))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "leave" or self is not self.app.screen_stack[0]

    def action_leave(self) -> None:
        self.dismiss()

    async def switch_branch(self, old: Turn, new: Turn) -> None:
        self._set_aside[old.root.id] = copy.copy(await self.session.conversation())
        known = self._set_aside.pop(new.root.id, None)
        await self._go_on_in(known if known else await self.fork(new))

    async def chat_on(self, conversation: Conversation, place: str) -> None:
        await self._go_on_in(conversation)
        words = f"A new conversation goes on from {place}. Ctrl+O leads back to the old one."
        self.transcript.tell(chat_notices.remark(words))

    def go_back(self) -> None:
        self.minimize()
        self.editor.focus()
        self.follow()

    def action_escape(self) -> None:
        if self.runner.offers_keywords:
            self.runner.choose_keywords()
        else:
            super().action_escape()

    def _escape_does(self) -> str:
        return "searches by keyword now" if self.runner.offers_keywords else "stops"

    def action_interrupt(self) -> None:
        """Ctrl+C stops the turn, or empties the editor, or, pressed twice, quits."""
        if self.busy:
            super().action_escape()
        elif self.editor.text:
            self.editor.clear()
        elif time.monotonic() - self._interrupted < _QUIT_SECONDS:
            self.app.exit()
        else:
            self._interrupted = time.monotonic()
            self.notify("Press Ctrl+C again to quit.", timeout=_QUIT_SECONDS)

    @work
    async def action_flip(self, name: str) -> None:
        await self._change(lambda chat: run_command(chat, name, ""))
        if name == "rag" and self._shown.retrieval is None:
            self.notify('This assistant has no documents. Add documents = ["docs"] to its config.')

    @work
    async def action_command(self, name: str, argument: str = "", typed: str = "") -> None:
        if action := slash.action_for(name, argument):
            await self.run_action(action)
        elif name in ("new", "resume") and self.busy:
            self.notify("A message is still being answered. Esc stops that.")
        elif await self._change(
            lambda chat: run_command(chat, name, argument, slash.SCREEN_COMMANDS), tell=True
        ):
            if name in ("model", "assistant", "resume"):
                self._warm_up()
        elif typed and not self.editor.text:
            self.editor.write(typed, is_command=True)

    @work
    async def action_pick_model(self) -> None:
        project = (await self.session.conversation()).project
        from workbench.tui.chat.pickers import model_picker

        if name := await self.app.push_screen_wait(model_picker(project, self.session.setup.model)):
            self.action_command("model", name)

    def action_pick_assistant(self) -> None:
        self._pick("assistant", "Assistant")

    def action_pick_conversation(self) -> None:
        self._pick("resume", "Conversations")

    @work
    async def action_memory(self) -> None:
        from workbench.tui.chat.memory import memory_viewer

        try:
            messages = await self.session.call(lambda chat: chat.memory.messages)
        except WorkbenchError as error:
            self.show_error(error)
            return
        if await self.app.push_screen_wait(memory_viewer(messages, self._shown.memory)):
            self.action_command("memory", "clear")

    @work
    async def action_lab(self) -> None:
        conversation = await self.session.conversation()
        from workbench.tui.lab.screen import LabScreen

        setup = self.session.setup
        self.app.push_screen(
            LabScreen(conversation.project, prompt=setup.prompt, model=setup.model)
        )

    def action_problems(self) -> None:
        notices = [chat_notices.problem(words) for words in self._shown.problems]
        for notice in notices or [chat_notices.remark("Nothing is wrong with the project.")]:
            self.transcript.tell(notice)
        self.follow()

    @work
    async def _open(self) -> None:
        try:
            self._typed, earlier = await self.session.call(_typed_history)
        except WorkbenchError as error:
            self.app.exit(error)
            return
        self.editor.remember(earlier)
        await self._show_setup()
        self._warm_up()
        self.set_interval(_WATCH_SECONDS, self._watch_files)

    @work
    async def _warm_up(self) -> None:
        await self.session.warm_up(self.runner.listener)

    def _watch_files(self) -> None:
        if self.is_active and not self.session.is_occupied:
            self.take_up_changes()

    @work
    async def take_up_changes(self) -> None:
        """Reload the files that were saved, and show problems that have come or gone."""
        may_reload = not self.busy
        if await self.session.call(lambda chat: may_reload and chat.project.refresh()):
            self.notify("The project's files were reloaded.", timeout=2)
            self._warm_up()
        await self._show_setup()

    @work
    async def _pick(self, command: str, title: str) -> None:
        await self.session.conversation()
        from workbench.tui.chat import pickers as chat_choices
        from workbench.tui.dialogs.picker import Picker

        find = (
            chat_choices.conversation_choices
            if command == "resume"
            else chat_choices.assistant_choices
        )
        try:
            choices = await self.session.call(find)
        except WorkbenchError as error:
            self.show_error(error)
            return
        if not choices:
            self.notify("No conversation is stored yet.")
        elif chosen := await self.app.push_screen_wait(Picker(title, choices)):
            self.action_command(command, chosen)

    async def _answer(self, text: str) -> None:
        turn, runner = None, self.runner
        try:
            conversation = await self.session.conversation()
            await self._show_setup()
            if self._typed:
                self.run_worker(in_thread(self._typed.add, text))
            self._dismiss_welcome()
            self.follow()
            count = len(self.turns)
            sending = conversation.send(
                text, listener=runner.listener, ask_consent=runner.ask_consent
            )
            turn = await runner.run(offering_keywords(runner.offer_keywords, sending))
            if turn is None and len(self.turns) > count:
                text = ""  # it was stopped on purpose, and Up brings it back
        except Exception as error:
            self.show_error(error)
        if text and (turn is None or turn.error) and not self.editor.text:
            self.editor.write(text)
        self.take_up_changes()

    async def _go_on_in(self, conversation: Conversation) -> None:
        await self.session.switch_to(conversation)
        await self._show_setup()
        self.go_back()

    async def _change(self, change: Callable[[Conversation], object], tell: bool = False) -> bool:
        """Apply a change to the conversation, and say whether it worked."""
        try:
            said = await self.session.call(change)
        except WorkbenchError as error:
            self.show_error(error)
            return False
        await self._show_setup()
        if tell:
            self.transcript.tell(chat_notices.remark(str(said)))
            self.follow()
        return True

    async def _show_setup(self) -> None:
        before, setup = self._shown, self.session.setup
        if setup == before:
            return
        if setup.conversation != before.conversation:
            turns = await self.session.call(lambda chat: Turns.stored(chat.events))
            if self._shown is not before:
                return
            self._shown = setup
            self.show_turns(turns)
            self._welcome = None if turns else self.transcript.tell(())
            before = ChatSnapshot()
        self._shown = setup
        if self._welcome is not None:
            self.transcript.retell(self._welcome, chat_notices.welcome(setup))
        self.editor.offers = setup.suggestions if self._welcome is not None else ()
        files = one_line(", ".join(setup.attachments))
        self.editor.border_title = Content(
            f"{plural(len(setup.attachments), 'attachment')}: {files}" if files else ""
        )
        for words in setup.problems:
            if words not in before.problems:
                self.transcript.tell(chat_notices.problem(words))
        self.show_state()

    def _dismiss_welcome(self) -> None:
        if self._welcome is not None:
            self.transcript.retell(self._welcome, ())
        self._welcome, self.editor.offers = None, ()


def _typed_history(conversation: Conversation) -> tuple[TypedHistory, list[str]]:
    from workbench.project.typed_history import TypedHistory

    history = TypedHistory(conversation.project.state)
    return history, history.entries()
