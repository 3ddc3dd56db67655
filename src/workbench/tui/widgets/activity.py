"""The lines under the transcript that show what is going on: a spinner, and progress bars."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from workbench.core.text import one_line
from workbench.tui.widgets.strips import BLANK, MUTED, clipped, draw, meter, spread
from workbench.view.figures import count

if TYPE_CHECKING:
    from workbench.core.events import Progressed

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TICK_SECONDS = 0.15
_MOST_BARS = 3


class Activity(Widget):
    """It ticks only while something runs."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.escape_does: Callable[[], str] = lambda: "stops"
        self._doing = ""
        self._since = 0.0
        self._lines = 1
        self._bars: dict[str, Progressed] = {}

    def on_mount(self) -> None:
        self._ticker = self.set_interval(_TICK_SECONDS, self.refresh, pause=not self._doing)

    def say(self, doing: str) -> None:
        """Name the work in hand. An empty text ends it."""
        if doing == self._doing:
            if doing:  # turn with the stream's frame, rather than cause a paint between two
                self._ticker.reset()
                self.refresh()
            return
        if not self._doing:
            self._since = time.monotonic()
        self._doing = doing
        if self.is_mounted:
            self._ticker.resume() if doing else self._ticker.pause()
        self._fit()

    def progress(self, event: Progressed) -> None:
        self._bars[event.label] = event
        if event.finished:
            del self._bars[event.label]
        self._fit()

    def drop_bars(self) -> None:
        """Remove the bars of a turn that has ended. Those of work outside any turn stay."""
        self._bars = {label: event for label, event in self._bars.items() if not event.step}
        self._fit()

    def render_line(self, y: int) -> Strip:
        bars = list(self._bars.values())[-_MOST_BARS:]
        line = BLANK
        if y < len(bars):
            line = draw(_bar(bars[y]), self.size.width)[0]
        elif self._doing:
            seconds = time.monotonic() - self._since
            spinner = _SPINNER[int(seconds / _TICK_SECONDS) % len(_SPINNER)]
            escape = self.escape_does()
            words = f" {self._doing} · {seconds:.0f} s" + (escape and f" · Esc {escape}")
            line = Strip(
                [Segment(spinner, Style.parse("cyan")), Segment(words, Style.parse(MUTED))]
            )
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _fit(self) -> None:
        lines = max(min(len(self._bars), _MOST_BARS) + bool(self._doing), 1)
        if lines != self._lines:  # not its size, which lags until the next layout
            self.styles.height = self._lines = lines
        self.refresh()


def _bar(event: Progressed) -> Table:
    if event.total:
        fraction = event.done / event.total
        figure = Text.assemble(meter(fraction, 20, "cyan"), f" {fraction:4.0%}")
    else:
        figure = Text(one_line(f"{count(int(event.done))} {event.unit}"), MUTED)
    return spread(clipped(one_line(event.label, 200)), figure)
