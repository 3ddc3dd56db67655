"""The application: themes, and the screen that it opens on."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

from textual import constants, events, work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.css.query import NoMatches
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widget import AwaitMount, Widget
from textual.widgets import TextArea
from textual.worker import WorkerFailed

from workbench.core.text import printable
from workbench.storage.stdin import standard_input
from workbench.terminal.signals import end_as_if_by, ending_status
from workbench.terminal.streams import hear_prints
from workbench.tui import themes

if TYPE_CHECKING:
    from workbench.tui.branches.branching import Branching
    from workbench.tui.chat.screen import ChatScreen
    from workbench.tui.grid.screen import GridScreen

_KITTY_KEYS_WITHOUT_TEXT = "\x1b[=1;1u"
_TERMINAL_CHECK_SECONDS = 1
_LONGEST_PASTED_LINE = 10_000  # a field of one line draws all its text, and acts on it at once
_OTHER_STYLES = [Path(__file__).parent / f"styles/{name}.tcss" for name in ("screens", "dialogs")]


@runtime_checkable
class Editing(Protocol):
    """A screen that may hold unsaved work."""

    async def may_leave(self) -> bool: ...


class WorkbenchApp(App[Exception]):
    """It ends with an error when that is one for the command line to report."""

    TITLE = "workbench"
    CSS_PATH = "styles/chat.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+q", "quit", "Quit", show=False, priority=True),
        Binding("ctrl+p", "command_palette", "commands", show=False, priority=True),
    ]

    _is_shutting_down = False

    def __init__(self, first_screen: Callable[[], Screen[Any]]) -> None:
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self._first_screen = first_screen
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = "ansi-dark" if self.no_color else themes.preferred(self.available_themes)
        self._follow_theme()

    def refresh_css(self, animate: bool = True) -> None:
        """Choosing the first theme asks for this twice, and each would parse every style."""
        if self.screen_stack:
            super().refresh_css(animate)
        else:
            self.stylesheet.set_variables(self.get_css_variables())

    def get_default_screen(self) -> Screen[Any]:
        screen = self._first_screen()
        if not screen.has_class("chat"):
            self._read_other_styles()
        return screen

    def push_screen(self, *arguments: Any, **keywords: Any) -> Any:
        self._read_other_styles()
        return super().push_screen(*arguments, **keywords)

    def _read_other_styles(self) -> None:
        """The chat's first paint does not wait for these."""
        if not self.stylesheet.has_source(str(_OTHER_STYLES[0])):
            self.stylesheet.read_all(_OTHER_STYLES)
            self.stylesheet.parse()

    def on_mount(self) -> None:
        hear_prints()
        self.watch(self, "theme", self._theme_changed, init=False)
        self._keep_text_plain()
        self.app_resume_signal.subscribe(self, lambda _: self._keep_text_plain())
        if sys.platform != "win32" and not self.is_headless:
            self.set_interval(_TERMINAL_CHECK_SECONDS, self._end_without_terminal)
        if ending_status():
            self.exit()

    def _end_without_terminal(self) -> None:
        """SIGHUP may be ignored or never sent, and Textual would read the end of input for ever."""
        if sys.platform != "win32" and not standard_input().isatty():
            end_as_if_by(signal.SIGHUP)

    def exit_soon(self) -> None:
        """Quit without a question. A signal handler may call this."""
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.call_later, self.exit)

    async def _shutdown(self) -> None:
        self._is_shutting_down = True
        await super()._shutdown()

    def _handle_exception(self, error: Exception) -> None:
        """Widgets are removed while work still ends, and it may then look for one to update."""
        cause = error.error if isinstance(error, WorkerFailed) else error
        if not (self._is_shutting_down and isinstance(cause, NoMatches)):
            super()._handle_exception(error)

    def _keep_text_plain(self) -> None:
        """Have the terminal send text as text, and only keys such as Shift+Enter as escapes.

        Textual asks for every key as an escape, and cannot read one that is as long as a phrase
        from a Chinese or Japanese input method.
        """
        if self._driver and not constants.DISABLE_KITTY_KEY:
            self._driver.write(_KITTY_KEYS_WITHOUT_TEXT)

    async def on_event(self, event: events.Event) -> None:
        is_typed = isinstance(event, events.Key | events.Paste)
        if is_typed and self.screen_stack and not self.screen.is_mounted:
            await AwaitMount(self.screen, [self.screen])  # until then, nothing has the focus
        is_long = isinstance(event, events.Paste) and len(event.text) > _LONGEST_PASTED_LINE
        if is_long and not isinstance(self.focused, TextArea):
            limit = f"{_LONGEST_PASTED_LINE:,} characters"
            self.notify(f"Nothing was pasted: more than {limit} fit only in an editor.")
        else:
            await super().on_event(event)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self.screen:
            self.action_close_dialog()

    @work
    async def on_chat_screen_browse_asked(self, event: ChatScreen.BrowseAsked) -> None:
        session = event.chat.session
        store = (await session.conversation()).project.traces
        from workbench.tui.browser.screen import BrowserScreen

        if chosen := await self.push_screen_wait(BrowserScreen(store, session, picks=True)):
            event.chat.action_command("resume", chosen)

    def on_branching_forked(self, event: Branching.Forked) -> None:
        from workbench.tui.background.session import Session
        from workbench.tui.chat.screen import ChatScreen

        self.push_screen(ChatScreen(Session(lambda: event.conversation)))

    def on_grid_screen_trace_asked(self, event: GridScreen.TraceAsked) -> None:
        from workbench.tui.replay.screen import ReplayScreen

        self.push_screen(ReplayScreen(event.trace.events, event.title, event.session))

    def action_close_dialog(self) -> None:
        if self.screen.is_modal:
            self.screen.dismiss(None)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        """Offer every key of the screen and its parts that has a tooltip."""
        for part in screen.walk_children(Widget, with_self=True):
            for key in part.BINDINGS:
                if isinstance(key, Binding) and key.tooltip and part.check_action(key.action, ()):
                    name = self.get_key_display(key.with_key(key.key.split(",")[0]))
                    name = name.replace("^", "ctrl+").title() if len(name) > 1 else name
                    yield SystemCommand(key.tooltip, name, partial(part.run_action, key.action))
        yield SystemCommand("Light or dark", "", self.action_toggle_dark)
        yield SystemCommand("Theme", "", self.action_change_theme)
        yield SystemCommand("Quit", "Ctrl+Q", self.action_quit)

    def action_command_palette(self) -> None:
        if not self.screen.is_modal:
            self._offer_commands()

    def action_change_theme(self) -> None:
        self._offer_themes()

    async def action_quit(self) -> None:
        self.run_worker(self._quit_if_allowed())

    async def _quit_if_allowed(self) -> None:
        for screen in self.screen_stack:
            if isinstance(screen, Editing) and not await screen.may_leave():
                return
        self.exit()

    def action_toggle_dark(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Show a toast. Its text may be anybody's, so it is never markup."""
        super().notify(
            printable(message), title=title, severity=severity, timeout=timeout, markup=False
        )

    @work
    async def _offer_commands(self) -> None:
        """Our picker shows three times as many as Textual's palette does on a small screen."""
        from workbench.tui.dialogs.picker import Picker, PickerOption

        commands = {command.title: command for command in self.get_system_commands(self.screen)}
        choices = [PickerOption(title, aside=commands[title].help) for title in sorted(commands)]
        if title := await self.push_screen_wait(Picker("Commands", choices)):
            self.call_later(commands[title].callback)

    @work
    async def _offer_themes(self) -> None:
        from workbench.tui.dialogs.picker import Picker, PickerOption

        names = sorted(self.available_themes, key=lambda name: ("workbench" not in name, name))
        choices = [PickerOption(name, current=name == self.theme) for name in names]
        if name := await self.push_screen_wait(Picker("Theme", choices)):
            self.theme = name

    def _theme_changed(self) -> None:
        self._follow_theme()
        themes.prefer(self.theme)

    def _follow_theme(self) -> None:
        if not self.current_theme.ansi:
            colours = themes.terminal_colours(self.current_theme)
            self.ansi_theme_dark = self.ansi_theme_light = colours
