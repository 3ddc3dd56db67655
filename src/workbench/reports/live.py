"""Showing an invocation line by line while it runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, TextIO

from workbench.core import forks
from workbench.core.events import Ended, Event, Noted, Progressed, Started, Streamed
from workbench.core.steps import StepTree
from workbench.core.text import one_line, printable, verbatim
from workbench.reports.plain import note_lines, opening_lines, step_lines
from workbench.reports.printer import Printer

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class ProgressBars:
    """A listener that draws long work: bars on a terminal, else one line as each piece starts."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._announced: set[str] = set()

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Progressed):
            return
        if self._printer.is_terminal:
            self._draw(event)
        elif event.label not in self._announced and not event.finished:
            self._announced.add(event.label)
            self._printer.say(f"{one_line(event.label, 200)}…")

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def _draw(self, event: Progressed) -> None:
        if event.finished:
            if self._bars and event.label in self._tasks:
                self._bars.remove_task(self._tasks.pop(event.label))
            if not self._tasks:
                self.close()
            return
        if self._bars is None:
            self._bars = self._start()
        if event.label not in self._tasks:
            self._tasks[event.label] = self._bars.add_task(one_line(event.label), total=event.total)
        self._bars.update(self._tasks[event.label], completed=event.done, total=event.total)

    def _start(self) -> Progress:
        from rich import progress

        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self._printer.console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bars.start()
        return bars


class LiveDisplay:
    """A listener that prints steps as they end, and with `write` the answer as it streams."""

    def __init__(self, steps_to: TextIO, answer_to: TextIO | None = None) -> None:
        self.printer = Printer(steps_to)
        self.wrote_answer = False
        self._answer_to = answer_to
        self._to_terminal = answer_to is not None and answer_to.isatty()
        self._held = ""
        self._tree = StepTree()
        self._bars = ProgressBars(self.printer)
        self._lock = forks.Lock()
        self._line_is_open = False
        self._closed = False
        self._write_error: OSError | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Streamed):
            return
        with self._lock:
            if self._closed:  # background work may outlive the turn
                return
            self._bars(event)
            step = self._tree.add(event)
            lines = []
            if step and isinstance(event, Ended):
                lines = step_lines(step)
            elif step and isinstance(event, Started):
                lines = opening_lines(step)
            elif step and isinstance(event, Noted):
                lines = note_lines(step, event)
            if lines:
                self._make_room()
                self.printer.print(*lines)

    def write(self, text: str) -> None:
        if self._answer_to and text:
            with self._lock:
                self._bars.close()
                self.wrote_answer, self._line_is_open = True, not text.endswith("\n")
                try:
                    self._answer_to.write(self._shown(text))
                    self._answer_to.flush()
                except OSError as error:  # the turn goes on, so that it is not lost
                    self._answer_to, self._write_error = None, error

    def pause(self) -> None:
        """Leave the cursor at the start of a clear line, as for a question."""
        with self._lock:
            self._bars.close()
            self._make_room()

    def close(self) -> None:
        """End the display. An error in writing the answer, such as a closed pipe, is raised."""
        self._closed = True
        with self._lock:
            self._bars.close()
            self._end_line()
        if error := self._write_error:
            raise error

    def _shown(self, text: str) -> str:
        if not self._to_terminal:
            return verbatim(text)
        text = self._held + text
        self._held = "\r" if text.endswith("\r") else ""  # the next piece may make it a line end
        return printable(text.removesuffix("\r"))

    def _make_room(self) -> None:
        """In a pipe, a line end between two pieces would become part of the answer."""
        if self._to_terminal:
            self._end_line()

    def _end_line(self) -> None:
        if self._line_is_open and self._answer_to:
            self._line_is_open = False
            print(printable(self._held), file=self._answer_to, flush=True)
            self._held = ""
