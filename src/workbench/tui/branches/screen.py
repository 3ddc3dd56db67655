"""The screen on which a turn is rerun, and its branches are compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Static

from workbench.core.errors import WorkbenchError
from workbench.core.events import Event, Progressed
from workbench.core.text import one_line
from workbench.reports.comparison import render_side_by_side
from workbench.reports.diff import render_diff
from workbench.rerun.edit import Edit
from workbench.rerun.engine import rerun
from workbench.traces.diff import TraceDiff, diff_turn
from workbench.traces.file import Trace
from workbench.tui.branches.edit_dialog import EditDialog
from workbench.tui.branches.save_case import save_case
from workbench.tui.branches.versions import Version, known_names, stored_turn
from workbench.tui.chat import notices as chat_notices
from workbench.tui.dialogs.viewer import PageView
from workbench.tui.running.session import Session
from workbench.tui.running.working import WorkingScreen
from workbench.tui.transcript import step_text
from workbench.tui.transcript.widget import Transcript
from workbench.tui.turns import Spent, Turns
from workbench.tui.widgets.drawing import foreign
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, heading
from workbench.tui.widgets.key_bar import KeyBar, KeyHint

Decision = tuple[str, Version]
"""`switch` or `chat`, and the version that it is for."""
_KEYS = (
    KeyHint("enter", "use the right", "decide('switch')"),
    KeyHint("esc", "back", "escape"),
    KeyHint("e", "edit", "edit"),
    KeyHint("← →", "branches", "other(1)"),
    KeyHint("c", "chat on", "decide('chat')"),
    KeyHint("t", "test case", "save_case"),
)


class BranchesScreen(WorkingScreen[Decision | None]):
    """The version in use is on the left. The right is another, or a rerun as it streams."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "escape"),
        Binding("enter", "decide('switch')", priority=True),
        Binding("left", "other(-1)"),
        Binding("right,b", "other(1)"),
        Binding("e,ctrl+r", "edit"),
        Binding("c", "decide('chat')"),
        Binding("t", "save_case"),
    ]

    def __init__(
        self, session: Session, versions: Sequence[Version], in_use: str, edit: Edit | None = None
    ) -> None:
        super().__init__(session)
        self.versions = list(versions)
        self.left = next(version for version in versions if version.id == in_use)
        self.right = next(reversed(self._others()), self.left)
        self._first_edit = edit
        self._rerun = Turns()

    def compose(self) -> ComposeResult:
        yield Header()
        with Horizontal(id="sides"):
            yield from (Static(), Static())
        with Horizontal(id="live"):
            yield from (Transcript(), Transcript())
        yield PageView()
        yield self.activity
        yield KeyBar(_KEYS)

    def on_mount(self) -> None:
        name = Content.styled("branches", "bold $text-accent")
        self.query_one(Header).show([name, Content(f"turn {self.left.turn.number}")], Spent())
        if self._first_edit:
            self.call_later(self._start, self.left, self._first_edit)
        else:
            self._compare()

    def go_back(self) -> None:
        self.dismiss(None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not (self.busy and action in ("decide", "other", "edit", "save_case"))

    def absorb(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Progressed):
                self.activity.progress(event)
            else:
                self._rerun.add(event)
        if turn := self._rerun.last:
            self.query(Transcript).last().update(turn)
            if turn.running and self.busy:
                self.activity.say(step_text.activity(turn))

    def action_decide(self, what: str) -> None:
        self.dismiss((what, self.right))

    def action_other(self, direction: int) -> None:
        if others := self._others():
            self.right = others[(others.index(self.right) + direction) % len(others)]
            self._compare()

    @work
    async def action_edit(self) -> None:
        names = await self.session.call(lambda chat: known_names(chat.project))
        turn = self.right.turn
        if edit := await self.app.push_screen_wait(EditDialog(turn, turn.root, *names)):
            self._start(self.right, edit)

    @work
    async def action_save_case(self) -> None:
        await save_case(self.app, self.session, self.right.turn)

    def _others(self) -> list[Version]:
        return [version for version in self.versions if version is not self.left]

    def _start(self, base: Version, edit: Edit) -> None:
        self._rerun = Turns()
        old, new = self.query(Transcript)
        old.show([self.left.turn])
        new.show([])
        captions = f"In use: {self._caption(self.left)}", f"New: {edit.label}"
        for side, caption in zip(
            self.query("#sides Static").results(Static), captions, strict=True
        ):
            side.update(Content(one_line(caption, 200)))
        self.add_class("-live")
        self.begin(self._run(base, edit))

    async def _run(self, base: Version, edit: Edit) -> None:
        runner, remarks = self.runner, []
        try:
            project = (await self.session.conversation()).project
            trace = Trace.of(base.turn.events)
            self.session.named_models.add(edit.model)
            model = edit.model or self.session.own_model(base.turn)
            running = rerun(
                project,
                trace,
                base.id,
                replace(edit, model=model),
                listener=runner.listener,
                ask_consent=runner.ask_consent,
            )
            if outcome := await runner.run(running):
                remarks = [foreign(f"! {remark}", "yellow") for remark in outcome.remarks]
        except WorkbenchError as error:
            remarks = [foreign(f"✗ {chat_notices.explanation(error)}", "red")]
        finally:
            if turn := self._rerun.last:
                self.right = Version(stored_turn(base.turn.number, turn.events), edit.label)
                self.versions.append(self.right)
        self._compare(remarks)

    def _compare(self, remarks: Sequence[Text] = ()) -> None:
        items = [*map(Item, remarks), *[SPACE] * bool(remarks)]
        if self.right is not self.left:
            diff = diff_turn(self.left.turn.root, self.right.turn.root)
            left, right = f"In use: {self._caption(self.left)}", self._caption(self.right)
            items += [
                Item(render_side_by_side(diff, before=left, after=right)),
                SPACE,
                heading("Step by step"),
                Item(render_diff(TraceDiff((diff,)), before="left", after="right")),
            ]
        document = self.query_one(PageView)
        document.rewind()
        document.show(items)
        self.remove_class("-live")
        document.focus()

    def _caption(self, version: Version) -> str:
        return f"{self.versions.index(version) + 1} of {len(self.versions)} · {version.label}"
