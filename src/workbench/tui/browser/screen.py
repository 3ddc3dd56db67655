"""The trace browser."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from workbench.core.concurrency import in_thread
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.text import printable
from workbench.core.totals import Spent
from workbench.traces.listing import InvocationSummary, TraceFilter
from workbench.traces.marks import Mark, Marked
from workbench.traces.queries import read_query
from workbench.traces.store import TraceStore
from workbench.tui.background.session import Session
from workbench.tui.browser import dialogs
from workbench.tui.browser.preview import TracePreview
from workbench.tui.browser.trace_list import ColumnNames, Found, TraceList
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.transcript import notices
from workbench.tui.turns import Turn, Turns
from workbench.tui.widgets.clipboard import copy
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.line_field import LineField
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation

_TYPING_SECONDS = 0.15  # a search waits this long for the next letter
_MOVING_SECONDS = 0.06  # and the preview for the next row
_SIDE_BY_SIDE_WIDTH = 130
_PLACEHOLDER = "Search all text, or filter: marked:bad tool:price since:7d"
_KEYS = (
    KeyHint("/", "search"),
    KeyHint("+ -", "good, bad"),
    KeyHint("n", "note"),
    KeyHint("t", "tag"),
    KeyHint("a", "to suite"),
    KeyHint("f", "filter"),
    KeyHint("s", "suite runs"),
    KeyHint("c", "resume"),
    KeyHint("v", "conversation"),
    KeyHint("q", "leave"),
)


class BrowserScreen(Screen[str | None]):
    """With `picks`, it opens on the search, and ends with the id of a conversation to resume."""

    AUTO_FOCUS = ""
    ESCAPE_TO_MINIMIZE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("slash,ctrl+f", "search", tooltip="Search the traces"),
        Binding("f", "filter", tooltip="Add a filter"),
        Binding("s", "experiments", tooltip="Show or hide suite runs and trials"),
        Binding("v", "conversation", tooltip="List only this turn's conversation"),
        Binding("f5", "reload", tooltip="Read the store again"),
        Binding("plus,equals_sign", "mark('good')", tooltip="Mark the turn as good"),
        Binding("minus", "mark('bad')", tooltip="Mark the turn as bad"),
        Binding("n", "note", tooltip="Edit the turn's note"),
        Binding("t,number_sign", "tags", tooltip="Edit the turn's tags"),
        Binding("a", "add", tooltip="Add the marked turns to a suite"),
        Binding("r", "replay", tooltip="Open the turn in the replay"),
        Binding("c", "resume", tooltip="Resume the turn's conversation"),
        Binding("y", "copy", tooltip="Copy the trace's id"),
        Binding("z", "zoom", tooltip="Fill the screen with the preview"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("escape", "escape"),
        Binding("q", "leave"),
    ]

    def __init__(
        self, store: TraceStore, session: Session, query: str = "", *, picks: bool = False
    ) -> None:
        super().__init__()
        self._store, self._session, self._picks = store, session, picks
        self.header, self.key_bar = Header(), KeyBar()
        self.traces, self.preview = TraceList(), TracePreview()
        self.field = LineField(placeholder=_PLACEHOLDER, compact=True, select_on_focus=False)
        self._first_query = query
        self._fault = Static(id="fault")
        self._wanted = TraceFilter()
        self._experiments = False
        self._listed: str | None = None
        """The search that the list is the answer to."""
        self._turn: Turn | None = None
        self._searching, self._marking = asyncio.Lock(), asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self.header, self.field, self._fault)
        with Container(id="body"):
            yield Vertical(ColumnNames(self.traces), self.traces, id="listing")
            yield self.preview
        yield self.key_bar

    def on_mount(self) -> None:
        self.set_focus(self.field if self._picks else self.traces)
        self._type(self._first_query)  # a field with text needs a screen on the stack
        self.action_reload()

    def on_resize(self) -> None:
        self.set_class(self.size.width >= _SIDE_BY_SIDE_WIDTH, "-wide")

    def on_descendant_focus(self) -> None:
        enter = KeyHint("enter", "resume" if self._picks else "open")
        if not self.field.has_focus:
            self.key_bar.show([enter, *_KEYS] if self.size.width > 90 else _KEYS)
        elif self._picks:
            self.key_bar.show([enter, KeyHint("tab", "to the list"), KeyHint("esc", "back")])
        else:
            self.key_bar.show([KeyHint("↑ ↓", "move"), KeyHint("enter", "to the list")])

    @work(group="typing", exclusive=True)
    async def on_input_changed(self) -> None:
        await asyncio.sleep(_TYPING_SECONDS)
        self._start_listing()  # of its own: a query that has begun cannot be cancelled

    @work
    async def on_input_submitted(self) -> None:
        if not self._picks:
            self.traces.focus()
        if await self._list() and self._picks:
            self._choose()

    def on_lazy_list_moved(self, event: TraceList.Moved) -> None:
        if event.source is self.traces:
            self._show_preview(_MOVING_SECONDS)

    def on_trace_list_loaded(self) -> None:
        self._show_preview()

    def on_lazy_list_chosen(self) -> None:
        self._choose()

    def action_help(self) -> None:
        self.app.push_screen(dialogs.browser_help())

    def action_move(self, direction: int) -> None:
        self.traces.action_move(direction)

    def action_page(self, direction: int) -> None:
        self.traces.action_page(direction)

    def action_zoom(self) -> None:
        if self.maximized:
            self.minimize()
            self.traces.focus()
        else:
            self.set_focus(self.preview)
            self.maximize(self.preview, container=False)

    def action_search(self) -> None:
        self.minimize()
        self.set_focus(self.field)

    def action_escape(self) -> None:
        if self.maximized:
            self.action_zoom()
        elif self.focused is not self.traces and not (self._picks and self.field.has_focus):
            self.traces.focus()
        elif self.field.value:
            self.field.value = ""
        elif self._picks:
            self.action_leave()

    def action_leave(self) -> None:
        self.dismiss(None) if self._picks else self.app.exit()

    def action_reload(self) -> None:
        self._start_listing(again=True)

    def action_experiments(self) -> None:
        self._experiments = not self._experiments
        self.action_reload()

    @work
    async def action_filter(self) -> None:
        if term := await self.app.push_screen_wait(dialogs.filter_picker()):
            key = term[: term.index(":") + 1]
            others = [w for w in self.field.value.split() if key == "tag:" or not w.startswith(key)]
            self._type(" ".join([*others, term]))
            if term == key:
                self.field.focus()

    def action_conversation(self) -> None:
        if (summary := self.traces.chosen()) and summary.conversation:
            id = summary.conversation
            self._type(f'conversation:"{id}"' if " " in id else f"conversation:{id}")
        elif summary:
            self.notify("This is not a turn of a conversation.")

    def action_mark(self, word: Marked) -> None:
        self._change(
            self.traces.chosen(),
            lambda old: replace(old, marked=None if old.marked == word else word),
        )

    def action_note(self) -> None:
        if summary := self.traces.chosen():
            asking = QuestionDialog(
                "Note", "What is right or wrong here?", summary.note or "", "save"
            )
            self._ask(asking, summary, lambda old, text: replace(old, note=text))

    def action_tags(self) -> None:
        if summary := self.traces.chosen():
            words = "One word each, with spaces between them."
            asking = QuestionDialog("Tags", words, " ".join(summary.tags), "save")
            self._ask(asking, summary, lambda old, text: replace(old, tags=(text,)))

    @work(group="adding")
    async def action_add(self) -> None:
        async with self._marking:  # a mark that is still being written counts
            is_listed = await self._list()
        if is_listed:
            await dialogs.add_to_suite(self.app, self._session, self._store, self._wanted)

    def action_copy(self) -> None:
        if summary := self.traces.chosen():
            copy(self.app, summary.id, "trace's id")

    @work(group="opening", exclusive=True)
    async def action_replay(self) -> None:
        from workbench.tui.replay.screen import ReplayScreen

        if (summary := self.traces.chosen()) is None:
            return
        try:
            trace = await in_thread(self._store.load, summary.id)
        except WorkbenchError as error:
            self.notify(str(error), severity="error")
            return
        screen = ReplayScreen(trace.events, summary.id[:8], self._session, _running(summary))
        self.app.push_screen(screen, lambda _: self.action_reload())

    @work(group="opening", exclusive=True)
    async def action_resume(self) -> None:
        from workbench.tui.chat.screen import ChatScreen

        if (summary := self.traces.chosen()) is None:
            return
        if (id := _chat_of(summary)) is None:
            self.notify("This is not a turn of a chat. Open it with r; there, c chats on from it.")
        elif self._picks:
            self.dismiss(id)
        else:
            try:
                resumed = await self._session.call(lambda chat: _resumed(chat, id))
            except WorkbenchError as error:
                self.notify(str(error), severity="error")
                return
            self.app.push_screen(
                ChatScreen(Session(lambda: resumed)), lambda _: self.action_reload()
            )

    def _choose(self) -> None:
        summary = self.traces.chosen()
        if self._picks and summary and _chat_of(summary):
            self.action_resume()
        else:
            self.action_replay()

    def _type(self, query: str) -> None:
        self.field.value = printable(query)
        self.field.action_end()

    def _ask(
        self,
        dialog: QuestionDialog,
        summary: InvocationSummary,
        change: Callable[[Mark, str], Mark],
    ) -> None:
        def answered(text: str | None) -> None:
            if text is not None:
                self._change(summary, lambda old: change(old, text))

        self.app.push_screen(dialog, answered)

    @work
    async def _change(
        self, summary: InvocationSummary | None, change: Callable[[Mark], Mark]
    ) -> None:
        if summary is None:
            return
        async with self._marking:
            try:
                self.traces.update(await in_thread(self._store.change_mark, summary.id, change))
            except WorkbenchError as error:
                self.notify(str(error), title="Not marked", severity="error")
        self._show_preview()

    @work
    async def _start_listing(self, *, again: bool = False) -> None:
        await self._list(again=again)

    async def _list(self, *, again: bool = False) -> bool:
        """Bring the list up to date with the search, and say whether that could be read."""
        async with self._searching:
            line = self.field.value
            if again or line != self._listed:
                stay = self.traces.selected_number if again or not line else None
                self._show_header("searching…")
                try:
                    self._wanted, found = await in_thread(self._find, line, stay)
                except WorkbenchError as error:
                    self._listed = None
                    self._show_fault(error)
                    return False
                self._listed, self._turn = line, None
                self.traces.shows_outcomes = not self._wanted.hides_experiments
                self.traces.show(found)
                self.query_one(ColumnNames).refresh()
                self._show_fault(None)
                self._show_preview()
            return True

    def _find(self, line: str, stay: int | None) -> tuple[TraceFilter, Found]:
        wanted = read_query(line, self._store.conversation_id)
        wanted = replace(wanted, experiments=self._experiments)
        return wanted, Found.of(self._store.find(wanted), stay)

    def _show_fault(self, error: WorkbenchError | None) -> None:
        self._fault.update(Content(printable(str(error or ""))))
        self._fault.display = error is not None
        is_unread = isinstance(error, UsageError)
        self._show_header("the search is not applied" if is_unread else "not read" if error else "")

    def _show_header(self, state: str = "") -> None:
        facts = [state or plural(self.traces.entry_count, "trace")]
        facts += ["suite runs hidden (s)"] if self._wanted.hides_experiments else []
        title = Content.styled("browse", "bold $text-accent")
        self.header.show([title, *map(Content, facts)], Spent())

    @work(group="preview", exclusive=True)
    async def _show_preview(self, delay: float = 0) -> None:
        await asyncio.sleep(delay)
        if (summary := self.traces.selected) is None:
            self.preview.show_notice(() if self.traces.entry_count else self._why_empty())
            return
        try:
            if not (self._turn and self._turn.root.id == summary.id):
                self._turn = await in_thread(self._read, summary)
        except WorkbenchError as error:
            self.preview.show_notice(notices.problem(str(error)))
        else:
            self.preview.show_trace(summary, self._turn, self._wanted.words)

    def _read(self, summary: InvocationSummary) -> Turn:
        return Turns.stored(self._store.load(summary.id).events, running=_running(summary))[0]

    def _why_empty(self) -> notices.Notice:
        hidden = " Suite runs and trials are hidden: s shows them." * self._wanted.hides_experiments
        if self.field.value.strip():
            return notices.remark(f"No stored trace matches.{hidden}")
        return notices.remark(f"No turn is stored yet. `workbench chat` records every one.{hidden}")


def _running(summary: InvocationSummary) -> list[str]:
    return [summary.id] if summary.status == "running" else []


def _chat_of(summary: InvocationSummary) -> str | None:
    """A branch is no part of its turn's conversation, and another program's has no assistant."""
    is_chat = summary.assistant and not (summary.origin or summary.purpose)
    return summary.conversation if is_chat else None


def _resumed(chat: Conversation, id: str) -> Conversation:
    from workbench.project.conversation import Conversation

    (resumed := Conversation(chat.project)).resume(id)
    resumed.assistant.check()
    return resumed
