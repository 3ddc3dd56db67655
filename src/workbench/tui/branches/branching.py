"""What can be done with any turn: rerun it, switch its branch, chat on, keep it as a case."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.message import Message

from workbench.core.errors import WorkbenchError
from workbench.tui.background.session import Session
from workbench.tui.inspector.widget import Inspector
from workbench.tui.widgets.key_bar import KeyHint
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.core.steps import Step
    from workbench.project.conversation import Conversation
    from workbench.tui.branches.edit_form import Edit
    from workbench.tui.branches.versions import Version
    from workbench.tui.turns import Turn

TURN_KEYS = (
    KeyHint("enter", "open"),
    KeyHint("w", "why"),
    KeyHint("e", "edit and rerun"),
    KeyHint("l", "lab"),
    KeyHint("c", "chat on"),
    KeyHint("t", "test case"),
    KeyHint("F6", "panes"),
    KeyHint("/", "find"),
    KeyHint("b", "branches"),
    KeyHint("P", "pin"),
    KeyHint("r", "request"),
    KeyHint("y", "copy"),
    KeyHint("z", "zoom"),
    KeyHint("[ ]", "turns"),
)
BRANCHING_HELP = {
    "With the selected turn": {
        "e  Ctrl+R": "Edit the message, prompt, tool result, model or a setting, and rerun",
        "w": "Find what caused the marked words, or the selected tool call",
        "l  Ctrl+L": "Work on its prompt in the lab",
        "P": "Pin it, or unpin it. The lab runs a prompt on all pinned turns with one key",
        "b": "Switch between branches, or compare them",
        "c": "Go on chatting from this turn",
        "t": "Save this turn as a test case",
    }
}


class Branching(Container):
    """Goes around an inspector, and adds the keys that act on its selected turn.

    The project is opened, and the modules for reruns loaded, only when one of them is used.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "edit", tooltip="Edit the turn and rerun it"),
        Binding("e", "edit"),
        Binding("w", "why", tooltip="Why? Find what caused an answer or a tool call"),
        Binding("l,ctrl+l", "lab", tooltip="Open the prompt lab, on the selected turn"),
        Binding("P", "pin", tooltip="Pin the turn for the lab, or unpin it"),
        Binding("b", "branches", tooltip="Compare or switch the turn's branches"),
        Binding("c", "chat_on", tooltip="Go on chatting from here"),
        Binding("t", "save_case", tooltip="Save the turn as a test case"),
    ]

    @dataclass
    class Switched(Message):
        """The screen is to show `new` in place of `old`, and without what followed `old`."""

        old: Turn
        new: Turn

    @dataclass
    class Forked(Message):
        """The user wants to chat on in a new conversation, which starts after a step."""

        conversation: Conversation
        address: str

    def __init__(self, session: Session, inspector: Inspector) -> None:
        super().__init__(inspector)
        self._session, self._inspector = session, inspector
        self._originals: dict[str, Turn] = {}

    def events_with(self, turn: Turn) -> list[Event]:
        """Return the events of the turns before this one's place, and then its own."""
        earlier = self._inspector.turns.before(turn.number)
        return [event for shown in (*earlier, turn) for event in shown.events]

    async def fork(self, turn: Turn, step: Step | None = None) -> Conversation:
        """Return a new conversation that goes on after `turn`, or after one step of it."""
        from workbench.tui.branches.versions import fork

        return await fork(self._session, self.events_with(turn), turn, step)

    def on_inspector_edit_asked(self) -> None:
        self.action_edit()

    @work(group="branching", exclusive=True)
    async def action_edit(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.edit_dialog import ask_for_edit

            if edit := await ask_for_edit(self.app, self._session, *selected):
                await self._open_branches(selected[0], edit)

    @work(group="branching", exclusive=True)
    async def action_branches(self) -> None:
        if selected := await self._selected():
            await self._open_branches(selected[0], None)

    @work(group="branching", exclusive=True)
    async def action_chat_on(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.save_case import FILE_COUNTS, settle_prompt_edit

            turn, step = selected
            # Only the timeline has a place for every step; elsewhere the turn is what is meant.
            at_step = self._inspector.timeline.has_focus and step.parent
            if await settle_prompt_edit(self.app, self._session, turn, FILE_COUNTS):
                await self._chat_from(turn, step if at_step else None)

    @work(group="branching", exclusive=True)
    async def action_save_case(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.save_case import save_case

            earlier = self._inspector.turns.before(selected[0].number)
            await save_case(self.app, self._session, selected[0], earlier)

    @work(group="branching", exclusive=True)
    async def action_lab(self) -> None:
        """Without a turn that a prompt file made, it opens on the chat's prompt, or on the list."""
        from workbench.tui.lab.launch import open_lab

        inspector = self._inspector
        turn = inspector.turn if inspector.turn and not inspector.turn.running else None
        try:
            await open_lab(self.app, self._session, turn and inspector.whole(turn))
        except WorkbenchError as error:
            inspector.show_error(error)

    @work(group="branching", exclusive=True)
    async def action_pin(self) -> None:
        if selected := await self._selected():
            pinned, turn = self._session.pinned, selected[0]
            was_pinned = pinned.pop(turn.root.id, None)
            if not was_pinned:
                pinned[turn.root.id] = turn
            words = f"Turn {turn.number} is {'unpinned' if was_pinned else 'pinned'}."
            self.notify(f"{words} The lab has {plural(len(pinned), 'pinned turn')}.", timeout=2)

    @work(group="branching", exclusive=True)
    async def action_why(self) -> None:
        if selected := await self._selected():
            from workbench.tui.branches.save_case import save_case
            from workbench.tui.lab.launch import open_lab
            from workbench.tui.why.question import agreed_inquiry
            from workbench.tui.why.screen import NextSteps, WhyScreen

            app, session, turn = self.app, self._session, selected[0]
            events, marked = self.events_with(turn), self._inspector.transcript.take_marked()
            if inquiry := await agreed_inquiry(app, session, events, *selected, marked):
                earlier = self._inspector.turns.before(turn.number)
                steps = NextSteps(
                    lambda line: open_lab(app, session, turn, line),
                    lambda: save_case(app, session, turn, earlier),
                )
                app.push_screen(WhyScreen(session, turn, inquiry, steps))

    async def _selected(self) -> tuple[Turn, Step] | None:
        """Return the turn and step to work on, with the project open; or say why there is none."""
        inspector = self._inspector
        busy, turn, step = inspector.runner.busy, inspector.turn, inspector.step
        if busy or turn is None or step is None:
            self.notify("A turn is running. Esc stops it." if busy else "There is no turn yet.")
            return None
        turn = inspector.whole(turn)
        try:
            await self._session.conversation()
        except WorkbenchError as error:
            inspector.show_error(error)
            return None
        return turn, turn.step(step.id) or turn.root

    async def _open_branches(self, turn: Turn, edit: Edit | None) -> None:
        from workbench.tui.branches.screen import BranchesScreen
        from workbench.tui.branches.versions import ORIGINAL, Version, with_branches

        original = self._originals.get(turn.root.id, turn)
        try:
            versions = await self._session.call(lambda chat: with_branches(chat.project, original))
        except WorkbenchError as error:  # a rerun works without the store
            self.notify(str(error), title="Earlier branches cannot be read", severity="warning")
            versions = [Version(original, ORIGINAL)]
        if all(version.id != turn.root.id for version in versions):
            versions.append(Version(turn, "rerun"))
        if edit is None and len(versions) == 1:
            self.notify("This turn has no other branch yet. Ctrl+R edits and reruns it.")
            return
        screen = BranchesScreen(self._session, versions, turn.root.id, edit)
        decision = await self.app.push_screen_wait(screen)
        self._remember(screen.versions, turn)
        if decision and decision[0] == "chat":
            await self._chat_from(decision[1].turn)
        elif decision and decision[1].id != turn.root.id:
            self.post_message(self.Switched(turn, decision[1].turn))

    def _remember(self, versions: list[Version], shown: Turn) -> None:
        if len(versions) > 1:
            transcript = self._inspector.transcript
            for number, version in enumerate(versions, 1):
                self._originals[version.id] = versions[0].turn
                transcript.captions[version.id] = f"branch {number} of {len(versions)} (b)"
            transcript.update(self._inspector.turns[shown.number - 1])

    async def _chat_from(self, turn: Turn, step: Step | None = None) -> None:
        try:
            self.post_message(self.Forked(await self.fork(turn, step), (step or turn.root).address))
        except WorkbenchError as error:
            self._inspector.show_error(error)
