"""The screen on which `why` searches, and then shows the causes in their request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import ClassVar, NamedTuple

from rich.table import Table
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen

from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.events import Event
from workbench.core.text import one_line, printable
from workbench.experiments.why.findings import Cause, Finding
from workbench.experiments.why.inquiry import Inquiry
from workbench.reports import why as words
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.transcript import notices
from workbench.tui.turns import Turn
from workbench.tui.why.marked_request import cause_target, request_items
from workbench.tui.widgets.activity import Activity
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.item_list import Item, ItemList, hint
from workbench.tui.widgets.items import SPACE
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.lazy_list import LazyList
from workbench.tui.widgets.strips import MUTED, foreign
from workbench.view.lines import Line

_KEYS = (
    KeyHint("o", "open the file"),
    KeyHint("l", "lab"),
    KeyHint("t", "test case"),
    KeyHint("esc", "back"),
    KeyHint("↑ ↓", "causes"),
    KeyHint("tab", "request"),
)
_HELP = {
    "Finding a cause": {
        "↑ ↓": "Select a cause, and show it in the request",
        "o  Enter": "Open its file at that line, in $EDITOR",
        "l": "Try an edit of the prompt on this turn, in the lab",
        "t": "Keep the turn as a test case",
        "Tab": "Go between the verdict and the request",
        "Esc": "Stop the search; otherwise go back",
    }
}
_LONGEST_ANSWER = 600


class NextSteps(NamedTuple):
    """What can be done with the turn from here. The lab takes a line of the prompt, or None."""

    open_lab: Callable[[int | None], Awaitable[None]]
    save_case: Callable[[], Awaitable[None]]


class _Marked(ItemList):
    """The selected cause shows in both lists, whichever has the focus."""

    CURSOR_NEEDS_FOCUS = False


class WhyScreen(Screen[None]):
    AUTO_FOCUS = "#verdict"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("escape", "escape"),
        Binding("o", "open_file", tooltip="Open the cause's file at its line"),
        Binding("l", "lab", tooltip="Try an edit of the prompt in the lab"),
        Binding("t", "save_case", tooltip="Keep the turn as a test case"),
    ]

    def __init__(self, session: Session, turn: Turn, inquiry: Inquiry, next: NextSteps) -> None:
        super().__init__()
        self.header, self.activity = Header(), Activity()
        self.verdict, self.request = _Marked(id="verdict"), _Marked(id="request")
        self.request.border_title = "The request"
        self._session, self._turn, self._inquiry = session, turn, inquiry
        self._next = next
        self._causes: tuple[Cause, ...] = ()

    def compose(self) -> ComposeResult:
        yield from (self.header, self.verdict, self.request, self.activity, KeyBar(_KEYS))

    def on_mount(self) -> None:
        self.runner = Runner(self, self.activity, self._show_progress)
        self.request.show(request_items(self._inquiry.call.request, ()))
        self._show_progress([])
        self.runner.begin(self._run())

    def action_escape(self) -> None:
        if self.runner.busy:
            self.runner.stop()
        else:
            self.dismiss(None)

    def action_help(self) -> None:
        self.app.push_screen(help_dialog(keys=_HELP))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return not (self.runner.busy and action in ("open_file", "lab", "save_case"))

    def on_lazy_list_moved(self, event: LazyList.Moved) -> None:
        if event.source is self.verdict:
            self.request.select(self.request.find(event.at.target))

    def on_lazy_list_chosen(self) -> None:
        self.action_open_file()

    def action_open_file(self) -> None:
        from workbench.tui.external_editor import edit_outside

        if (cause := self._cause) is None or cause.file is None:
            self.notify("No file of the project is known to hold it." if cause else "No cause.")
            return
        try:
            edit_outside(self.app, cause.file.path, cause.file.line)
        except WorkbenchError as error:
            self.notify(str(error), title="Not opened", severity="error")

    @work
    async def action_lab(self) -> None:
        chat, file = await self._session.conversation(), self._cause and self._cause.file
        line = file.line if file and file.path.is_relative_to(chat.project.prompts_folder) else None
        try:
            await self._next.open_lab(line)
        except WorkbenchError as error:
            self.notify(str(error), title="Not opened", severity="error")

    @work
    async def action_save_case(self) -> None:
        await self._next.save_case()

    @property
    def _cause(self) -> Cause | None:
        cursor = self.verdict.cursor
        return self._causes[int(cursor.target.key) - 1 if cursor else 0] if self._causes else None

    async def _run(self) -> None:
        inquiry, runner = self._inquiry, self.runner

        async def secret(place: str) -> str:
            raise UsageError(
                f"The trace does not hold the credential at {one_line(place)}. "
                "`workbench why` at a terminal asks for it."
            )

        try:
            self.activity.say(f"asking {one_line(inquiry.model_name)}")
            await runner.run(inquiry.run(runner.listener, secret))
            self._show(await self._session.call(lambda _: inquiry.finding()))
        except WorkbenchError as error:
            self.verdict.show([Item(foreign(f"✗ {notices.explanation(error)}", "red"))])

    def _show_progress(self, events: list[Event]) -> None:
        inquiry = self._inquiry
        name = Content.styled("why", "bold $text-accent")
        facts = [name, Content(f"turn {self._turn.number}"), Content(inquiry.symptom.words)]
        self.header.show(facts, inquiry.spent)
        if inquiry.forecast:
            marks = {True: ("● ", "yellow"), False: ("○ ", MUTED), None: ("✗ ", "red")}
            dots = Text.assemble(*(marks[trial.seen] for trial in inquiry.trials))
            legend = hint("Each trial leaves some parts out: ● it showed, ○ it did not.")
            self.verdict.show([Item(foreign(inquiry.forecast.words)), legend, SPACE, Item(dots)])

    def _show(self, finding: Finding) -> None:
        self._causes = finding.causes
        self.verdict.show(_finding_items(finding))
        parts = [cause.part for cause in finding.causes]
        self.request.show(request_items(self._inquiry.call.request, parts))
        for shown in (self.verdict, self.request) if parts else ():
            shown.select(shown.find(cause_target(1)))


def _finding_items(finding: Finding) -> Iterator[Item]:
    yield Item(_text(words.verdict_line(finding), [(f"  {words.figures(finding)}", "dim")]))
    for number, cause in enumerate(finding.causes, 1):
        lines = Text("\n").join(map(_text, words.cause_lines(cause, number)))
        yield from (SPACE, Item(lines, cause_target(number)))
    if sides := words.sides(finding):
        table = Table.grid(padding=(0, 4, 0, 0), expand=True)
        for _ in sides:
            table.add_column(ratio=1, overflow="fold")
        table.add_row(*(_text([(s.title, "bold"), (f"  {s.seen}", "dim")]) for s in sides))
        table.add_row(*(Text(one_line(side.answer, _LONGEST_ANSWER)) for side in sides))
        yield from (SPACE, Item(table))
    yield from (Item(_text(line)) for line in words.remark_lines(finding))


def _text(*lines: Line) -> Text:
    pieces = (piece for line in lines for piece in line)
    return Text.assemble(*((printable(t), MUTED if s == "dim" else s) for t, s in pieces))
