"""The screen on which a turn is rerun, and its branches are compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from workbench.core.errors import WorkbenchError
from workbench.core.events import Event
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.reports.comparison import render_side_by_side
from workbench.reports.diff import render_diff
from workbench.traces.diff import TraceDiff, diff_turn
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.branches.edit_dialog import ask_for_edit
from workbench.tui.branches.edit_form import Edit
from workbench.tui.branches.save_case import FILE_COUNTS, save_case, settle_prompt_edit
from workbench.tui.branches.versions import Version, rerun_label, rerun_version, stored_turn
from workbench.tui.dialogs.frame import close
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.transcript import notices
from workbench.tui.transcript.widget import Transcript
from workbench.tui.turns import Turns
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, heading
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.page_view import PageView
from workbench.tui.widgets.strips import foreign

Decision = tuple[str, Version]
"""`switch` or `chat`, and the version that it is for."""
_KEYS = (
    KeyHint("enter", "use the right"),
    KeyHint("esc", "back"),
    KeyHint("e", "edit"),
    KeyHint("← →", "branches"),
    KeyHint("c", "chat on"),
    KeyHint("t", "test case"),
)
_HELP = {
    "Comparing branches": {
        "Enter": "Use the branch on the right",
        "← →": "Show the turn's other branches on the right",
        "e  Ctrl+R": "Edit the branch on the right, and rerun it",
        "c": "Go on chatting from the branch on the right",
        "t": "Save the branch on the right as a test case",
        "↑ ↓  PgUp PgDn": "Scroll",
        "Esc": "Stop the rerun; otherwise go back, and keep the branch in use",
    }
}


class BranchesScreen(Screen[Decision | None]):
    """The version in use is on the left. The right is another, or a rerun as it streams."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("escape", "escape"),
        Binding("enter", "decide('switch')", priority=True, tooltip="Use the right branch"),
        Binding("left", "other(-1)"),
        Binding("right,b", "other(1)"),
        Binding("e,ctrl+r", "edit", tooltip="Edit the right branch and rerun it"),
        Binding("c", "decide('chat')", tooltip="Go on chatting from the right branch"),
        Binding("t", "save_case", tooltip="Save the right branch as a test case"),
    ]

    def __init__(
        self, session: Session, versions: Sequence[Version], in_use: str, edit: Edit | None = None
    ) -> None:
        super().__init__()
        self.session, self.activity = session, Activity()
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
        self.runner = Runner(self, self.activity, self._show_rerun)
        name = Content.styled("branches", "bold $text-accent")
        self.query_one(Header).show([name, Content(f"turn {self.left.turn.number}")], Spent())
        if self._first_edit:
            self.call_later(self._start, self.left, self._first_edit)
        else:
            self._compare()

    def action_escape(self) -> None:
        if self.runner.busy:
            self.runner.stop()
        else:
            self.dismiss(None)

    def action_help(self) -> None:
        self.app.push_screen(help_dialog(keys=_HELP))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not (self.runner.busy and action in ("decide", "other", "edit", "save_case"))

    def _show_rerun(self, events: list[Event]) -> None:
        for event in events:
            self._rerun.add(event)
        if turn := self._rerun.last:
            self.query(Transcript).last().update(turn)
            self.runner.report(turn)

    @work(group="deciding", exclusive=True)
    async def action_decide(self, what: str) -> None:
        if await settle_prompt_edit(self.app, self.session, self.right.turn, FILE_COUNTS):
            close(self, (what, self.right))

    def action_other(self, direction: int) -> None:
        if others := self._others():
            self.right = others[(others.index(self.right) + direction) % len(others)]
            self._compare()

    @work
    async def action_edit(self) -> None:
        turn = self.right.turn
        if edit := await ask_for_edit(self.app, self.session, turn, turn.root):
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
        captions = f"In use: {self._caption(self.left)}", f"New: {edit.overrides.label or 'rerun'}"
        for side, caption in zip(
            self.query("#sides Static").results(Static), captions, strict=True
        ):
            side.update(Content(one_line(caption, 200)))
        self.add_class("-live")
        self.runner.begin(self._run(base, edit))

    async def _run(self, base: Version, edit: Edit) -> None:
        remarks = []
        try:
            said = await rerun_version(self.session, self.runner, base, edit)
            remarks = [foreign(f"! {remark}", "yellow") for remark in said]
        except WorkbenchError as error:
            remarks = [foreign(f"✗ {notices.explanation(error)}", "red")]
        finally:
            if turn := self._rerun.last:
                label = rerun_label((await self.session.conversation()).project, base, edit, turn)
                self.right = Version(stored_turn(base.turn.number, turn.events), label)
                if edit.prompt:
                    self.session.prompt_edits[self.right.id] = edit.prompt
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
