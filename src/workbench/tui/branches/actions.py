"""What can be done with any turn: rerun it, switch its branch, chat on, keep it as a case."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import Binding, BindingType

from workbench.core.errors import WorkbenchError
from workbench.core.events import Event
from workbench.core.steps import Step
from workbench.tui.inspector.widget import TurnsScreen
from workbench.tui.running.session import Session
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.key_bar import KeyHint

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation
    from workbench.rerun.edit import Edit
    from workbench.tui.branches.versions import Version


class BranchingScreen(TurnsScreen):
    """The project is opened, and the modules for reruns loaded, only when one of these is used."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "edit", tooltip="Edit the turn and rerun it"),
        Binding("e", "edit"),
        Binding("b", "branches", tooltip="Compare or switch the turn's branches"),
        Binding("c", "chat_on", tooltip="Go on chatting from here"),
        Binding("t", "save_case", tooltip="Save the turn as a test case"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._originals: dict[str, Turn] = {}
        self._captions: dict[str, str] = {}

    async def switch_branch(self, old: Turn, new: Turn) -> None:
        """Show `new` in place of `old`, and keep what followed `old` for a switch back."""
        raise NotImplementedError

    async def chat_on(self, conversation: Conversation, place: str) -> None:
        from workbench.tui.chat.screen import ChatScreen

        self.app.push_screen(ChatScreen(Session(lambda: conversation)))

    def keys(self) -> list[KeyHint]:
        return [
            KeyHint("enter", "open"),
            KeyHint("e", "edit and rerun", "edit"),
            KeyHint("c", "chat on", "chat_on"),
            KeyHint("t", "test case", "save_case"),
            KeyHint("F6", "panes", "next_pane"),
            KeyHint("b", "branches", "branches"),
            KeyHint("r", "request", "request"),
            KeyHint("y", "copy", "copy"),
            KeyHint("z", "zoom", "zoom"),
            KeyHint("[ ]", "turns"),
        ]

    def whole(self, turn: Turn) -> Turn:
        """Return all of a turn that may be shown in part."""
        return turn

    def show_turns(self, turns: Turns) -> None:
        for turn in turns if self._captions else ():
            turn.branch = self._captions.get(turn.root.id, "")
        super().show_turns(turns)

    def events_with(self, turn: Turn) -> list[Event]:
        """Return the events of the turns before this one's place, and then its own."""
        return [
            event for shown in (*self.turns.before(turn.number), turn) for event in shown.events
        ]

    async def fork(self, turn: Turn, step: Step | None = None) -> Conversation:
        """Return a new conversation that goes on after `turn`, or after one step of it."""
        events = self.events_with(turn)
        if step:
            del events[-len(turn.events) :]

        def start(chat: Conversation) -> Conversation:
            from workbench.rerun.engine import chat_from
            from workbench.traces.file import Trace

            forked = chat_from(chat.project, Trace.of(turn.events), (step or turn.root).id)
            forked.events = events
            if model := self.session.own_model(turn):
                forked.change(model=model)
            return forked

        return await self.session.call(start)

    @work(group="branching", exclusive=True)
    async def action_edit(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.edit_dialog import EditDialog
            from workbench.tui.branches.versions import known_names

            names = await self.session.call(lambda chat: known_names(chat.project))
            if edit := await self.app.push_screen_wait(EditDialog(*selected, *names)):
                await self._open_branches(selected[0], edit)

    @work(group="branching", exclusive=True)
    async def action_branches(self) -> None:
        if selected := await self._selected():
            await self._open_branches(selected[0], None)

    @work(group="branching", exclusive=True)
    async def action_chat_on(self) -> None:
        if selected := await self._selected():
            turn, step = selected
            # Only the timeline has a place for every step; elsewhere the turn is what is meant.
            await self._chat_from(turn, step if self.timeline.has_focus and step.parent else None)

    @work(group="branching", exclusive=True)
    async def action_save_case(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.save_case import save_case

            await save_case(self.app, self.session, selected[0])

    async def _selected(self) -> tuple[Turn, Step] | None:
        """Return the turn and step to work on, with the project open; or say why there is none."""
        if self.busy or self.turn is None or self.step is None:
            self.notify(
                "A turn is running. Esc stops it." if self.busy else "There is no turn yet."
            )
            return None
        turn, step_id = self.whole(self.turn), self.step.id
        try:
            await self.session.conversation()
        except WorkbenchError as error:
            self.show_error(error)
            return None
        return turn, turn.step(step_id) or turn.root

    async def _open_branches(self, turn: Turn, edit: Edit | None) -> None:
        from workbench.tui.branches.screen import BranchesScreen
        from workbench.tui.branches.versions import ORIGINAL, Version, with_branches

        original = self._originals.get(turn.root.id, turn)
        try:
            versions = await self.session.call(lambda chat: with_branches(chat.project, original))
        except WorkbenchError as error:  # a rerun works without the store
            self.notify(str(error), title="Earlier branches cannot be read", severity="warning")
            versions = [Version(original, ORIGINAL)]
        if all(version.id != turn.root.id for version in versions):
            versions.append(Version(turn, "rerun"))
        if edit is None and len(versions) == 1:
            self.notify("This turn has no other branch yet. Ctrl+R edits and reruns it.")
            return
        screen = BranchesScreen(self.session, versions, turn.root.id, edit)
        decision = await self.app.push_screen_wait(screen)
        self._remember(screen.versions, turn)
        try:
            if decision and decision[0] == "chat":
                await self._chat_from(decision[1].turn)
            elif decision and decision[1].id != turn.root.id:
                await self.switch_branch(turn, decision[1].turn)
        except WorkbenchError as error:
            self.show_error(error)

    def _remember(self, versions: list[Version], shown: Turn) -> None:
        if len(versions) > 1:
            for number, version in enumerate(versions, 1):
                self._originals[version.id] = versions[0].turn
                self._captions[version.id] = f"branch {number} of {len(versions)} (b)"
            shown.branch = self._captions[shown.root.id]
            self.transcript.update(self.turns[shown.number - 1])

    async def _chat_from(self, turn: Turn, step: Step | None = None) -> None:
        try:
            await self.chat_on(await self.fork(turn, step), (step or turn.root).address)
        except WorkbenchError as error:
            self.show_error(error)
