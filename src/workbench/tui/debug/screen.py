"""The screen of `workbench debug`."""

from __future__ import annotations

import asyncio
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input

from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.shell import command_line
from workbench.core.steps import ChatStep, Step
from workbench.core.text import one_line
from workbench.interop.proxy.breakpoints import FORMS, Breakpoint
from workbench.interop.proxy.debugger import Debugger, Restart
from workbench.tui.background.session import Session
from workbench.tui.branches.branching import BRANCHING_HELP, Branching
from workbench.tui.debug.hold_bar import HOLD_HELP, HoldBar
from workbench.tui.debug.output import OutputPane
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.dialogs.question import QuestionDialog
from workbench.tui.inspector.widget import INSPECTOR_HELP, Inspector
from workbench.tui.turns import Turns
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.key_bar import HELP_BINDINGS, KeyBar, KeyHint
from workbench.tui.widgets.strips import FAINT, MUTED
from workbench.view.figures import plural
from workbench.view.turns import activity

_HELP = {
    "The program": {
        "F9  B": "Set or remove a breakpoint",
        "p": "Pause: hold the next call",
        "Esc": "Go to the held call, or else to the newest turn",
        "R": "Restart from the selected step: recorded answers before it, live ones from it on",
        "o": "Show or hide the program's output",
        "Ctrl+C": "Stop the program; once it has ended, quit",
        "q": "Stop the program and quit",
    }
}
_NOT_HELD = "Spans tell of calls that are over, so none can be held or answered."


class _HeldBranching(Branching):
    """In the open request of a held call, `e` edits that call and reruns nothing."""

    def __init__(self, session: Session, inspector: Inspector, bar: HoldBar) -> None:
        super().__init__(session, inspector)
        self._bar = bar

    def on_inspector_edit_asked(self, event: Inspector.EditAsked) -> None:  # type: ignore[override]
        step, hold = self._inspector.step, self._bar.hold
        if step and hold and step.id == hold.step:
            event.prevent_default()
            self._bar.action_edit_request()


class DebugScreen(Screen[None]):
    """It stays open once the program has ended, for a look at its calls and for a restart."""

    AUTO_FOCUS = "Transcript"
    BINDINGS: ClassVar[list[BindingType]] = [
        *HELP_BINDINGS,
        Binding("f9,B", "breakpoints", tooltip="Set or remove a breakpoint"),
        Binding("p", "pause", tooltip="Pause: hold the next call"),
        Binding("R", "restart", tooltip="Restart the program from here"),
        Binding("o", "output", tooltip="Show or hide the program's output"),
        Binding("escape", "home"),
        Binding("ctrl+c", "stop", tooltip="Stop the program"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, debugger: Debugger, session: Session) -> None:
        super().__init__()
        self.header, self.key_bar = Header(), KeyBar()
        self.output, self.hold_bar = OutputPane(), HoldBar()
        self.inspector = Inspector(session, below=(self.output, self.hold_bar))
        self.branching = _HeldBranching(session, self.inspector, self.hold_bar)
        self.inspector.timeline.display = False
        self.inspector.transcript.selects_on_focus = False  # or the panes would stay at that turn
        self._debugger, self._holds = debugger, debugger.holds
        self._may_restart = self._is_leaving = False
        self._captioned = 0

    def compose(self) -> ComposeResult:
        yield from (self.header, self.branching, self.key_bar)

    def on_mount(self) -> None:
        self.output.border_title = "Output" if self._debugger.command else "Messages"
        self.output.set_class(not self._debugger.command, "-brief")
        self.inspector.activity.escape_does = lambda: ""
        self._holds.changed = lambda: self.call_later(self._show_holds)
        self._holds.gave_up = self._say_gave_up
        self.call_after_refresh(self._run, None)

    async def may_leave(self) -> bool:
        self._is_leaving = True
        await self._stop()
        return True

    @work(group="program")
    async def _run(self, restart: Restart | None) -> None:
        debugger, inspector, output = self._debugger, self.inspector, self.output
        inspector.runner.listener.flush()
        inspector.show_turns(Turns())
        if debugger.command:
            output.say(f"$ {command_line(debugger.shown_command)}", "cyan")
        else:
            inspector.transcript.add_notice(tuple(_welcome(debugger)))
        ended = debugger.start(inspector.runner.listener, output.write, output.say, restart)
        try:
            await asyncio.shield(asyncio.wrap_future(ended))
        except WorkbenchError as error:
            if not restart:
                self.app.exit(error)
                return
            output.say(str(error), "bold red")
        inspector.runner.listener.flush()
        if debugger.status is not None:
            output.say(f"The program {self._ending()[0]}.", "cyan")
            for words in debugger.remarks():
                inspector.transcript.add_notice((Item(Text(words, "yellow")),))
        self._show_state()

    async def _stop(self) -> None:
        ended = self._debugger.stop()
        self._show_state()
        await asyncio.wait([asyncio.wrap_future(ended)])
        for worker in [worker for worker in self.workers if worker.group == "program"]:
            await worker.wait()

    def on_inspector_changed(self) -> None:
        self._show_state()

    def on_descendant_focus(self) -> None:
        self._show_state()

    def on_branching_switched(self) -> None:
        self.notify("The transcript stays with what the program did. The branch is kept.")

    def on_hold_bar_shown(self, event: HoldBar.Shown) -> None:
        if self.focused is self.hold_bar:
            self.inspector.go_to_step(event.hold.step)

    def _say_gave_up(self, words: str) -> None:
        self.output.say(words, "yellow")
        self.notify(words, severity="warning")

    def _show_holds(self) -> None:
        bar, was_held = self.hold_bar, self.hold_bar.hold is not None
        had_focus = self.focused is bar
        self.inspector.runner.listener.flush()
        bar.show(self._holds.waiting)
        # Whoever is typing a search goes on typing: in the bar, their letters would be keys.
        is_new = bar.hold and not was_held and not isinstance(self.focused, Input)
        if is_new or (had_focus and not bar.hold):
            self.action_home()
        self._show_state()

    def _show_state(self) -> None:
        debugger = self._debugger
        facts = [Content.styled("debug", "bold $text-accent"), Content(one_line(debugger.name, 30))]
        facts.append(Content.styled(*self._state()))
        points = [*map(str, self._holds.breakpoints), *["next call"] * self._holds.holds_next]
        if points:
            facts.append(Content.assemble(("● ", "$text-error"), one_line(", ".join(points), 60)))
        self.header.show(facts, self.inspector.spent)
        if debugger.status is not None:
            self.output.border_subtitle = Content.styled(*self._ending())
        else:
            self.output.border_subtitle = ""
        self.inspector.activity.say(self._activity())
        self.key_bar.show(self._keys())
        self._caption_users()

    def _state(self) -> tuple[str, str]:
        debugger = self._debugger
        if debugger.status is not None:
            return self._ending()
        if debugger.is_stopping:
            return "stopping", "$text-warning"
        if held := len(self._holds.waiting):
            return "held" if held == 1 else f"{held} held", "bold $text-warning"
        return ("running" if debugger.command else "listening"), FAINT

    def _ending(self) -> tuple[str, str]:
        status = self._debugger.status
        if self._debugger.was_stopped:
            return "was stopped", "$text-warning"
        return f"exited with {status}", "bold $text-error" if status else "$text-success"

    def _activity(self) -> str:
        if not self._debugger.is_running or self.hold_bar.hold:
            return ""
        last = self.inspector.turns.last
        if last and last.running and any(child.end is None for child in last.root.children):
            return activity(last.root)
        return "the program runs" if self._debugger.command else ""

    def _keys(self) -> list[KeyHint]:
        debugger = self._debugger
        keys = [KeyHint("q", "quit")]
        if not debugger.has_spans:
            keys.append(KeyHint("F9", "breakpoints"))
            keys += [KeyHint("p", "pause")] * (debugger.is_running and not self.hold_bar.hold)
            keys += [KeyHint("R", "restart here")] * bool(debugger.command)
        if self.focused is not self.hold_bar:
            keys += [KeyHint("enter", "open"), KeyHint("e", "rerun")]
        more = {"r": "request", "o": "output", "F7": "timeline", "F6": "panes", "/": "find"}
        return keys + [KeyHint(*hint) for hint in more.items()]

    def _caption_users(self) -> None:
        """Standing, several users' conversations share the transcript."""
        transcript = self.inspector.transcript
        while not self._debugger.command and self._captioned < len(self.inspector.turns):
            turn = self.inspector.turns[self._captioned]
            if not (calls := turn.steps(ChatStep)) and turn.running:
                return
            self._captioned += 1
            if calls and (user := calls[0].request.settings.user):
                transcript.captions[turn.root.id] = f"user {one_line(user, 40)}"
                transcript.update(turn)

    def action_home(self) -> None:
        self.minimize()
        if hold := self.hold_bar.hold:
            self.set_focus(self.hold_bar)
            self.inspector.go_to_step(hold.step)
        else:
            self.set_focus(self.inspector.transcript)
            self.inspector.follow()

    def action_output(self) -> None:
        if self.focused is self.output:
            self.action_home()
        self.output.display = not self.output.display

    def action_pause(self) -> None:
        if self._debugger.has_spans:
            self.notify(_NOT_HELD)
            return
        self._holds.holds_next = not self._holds.holds_next
        self._show_state()

    @work
    async def action_stop(self) -> None:
        if self._debugger.command and self._debugger.is_running:
            await self._stop()
        else:
            await self.app.action_quit()

    @work
    async def action_breakpoints(self) -> None:
        if self._debugger.has_spans:
            self.notify(_NOT_HELD)
            return
        chosen = [*map(str, self._holds.breakpoints)]
        known = _suggestions(self.inspector.turns)
        options = [PickerOption(when, aside="Enter removes it", current=True) for when in chosen]
        options += [PickerOption(when, aside=known[when]) for when in known if when not in chosen]
        picker = Picker("Breakpoints", options, placeholder=f"Choose, or type {FORMS}", other=True)
        if when := await self.app.push_screen_wait(picker):
            try:
                self._holds.toggle(Breakpoint.parse(when))
            except UsageError as error:
                self.notify(str(error), severity="error")

    @work(group="restart", exclusive=True)
    async def action_restart(self) -> None:
        debugger, step = self._debugger, self.inspector.step
        if debugger.has_spans or not debugger.command:
            started = "Only a program that `workbench debug -- COMMAND` has started can restart."
            self.notify(_NOT_HELD if debugger.command else started)
            return
        restart = debugger.restart_from(step.id if step else None)
        plan = _plan(restart, step)
        if not self._may_restart:
            question = f"{plan} The program's own tools will really run again. Type y to restart."
            dialog = QuestionDialog(f"Restart {debugger.name}?", question, verb="answer")
            if (await self.app.push_screen_wait(dialog) or "").casefold() not in ("y", "yes"):
                return
        self._may_restart = True
        await self._stop()
        if self._is_leaving:
            return
        self.output.say(f"Restarting. {plan}")
        self._run(restart)
        self.action_home()

    def action_help(self) -> None:
        from workbench.tui.dialogs.help import help_dialog

        self.app.push_screen(help_dialog(keys=_HELP | HOLD_HELP | BRANCHING_HELP | INSPECTOR_HELP))


def _plan(restart: Restart, step: Step | None) -> str:
    if not (step and restart.answers):
        return "No answer comes before the selected step, so every call goes to the server."
    return (
        f"The recording answers {plural(restart.answers, 'call')}, "
        f"and the server those from {one_line(step.address)} on."
    )


def _suggestions(turns: Turns) -> dict[str, str]:
    known = {"all": "every request", "error": "a reply that failed"}
    calls = [call for turn in turns for call in turn.steps(ChatStep)]
    for name in dict.fromkeys(tool.name for call in calls for tool in call.request.tools):
        known[f"tool:{name}"] = "a reply that asks for this tool"
    return known | {f"model:{call.input.model}": "a request to this model" for call in calls}


def _welcome(debugger: Debugger) -> list[Item]:
    flags = " --spans" * debugger.has_spans
    return [
        Item(Text(f"Listening on {debugger.name}. In another terminal, run:", MUTED)),
        Item(Text(f'\n  eval "$(workbench debug --env{flags})"\n', "cyan")),
        Item(Text("Then start your program there. Its calls appear here.", MUTED)),
    ]
