"""How `record` and `debug` end: the run is saved, summed up, and offered as a test."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import FileError
from workbench.core.events import Event, Started
from workbench.core.payloads import ChatInput, EmbeddingInput, InvocationInput
from workbench.core.secrets import redact_error
from workbench.core.shell import command_line, quoted
from workbench.core.steps import ChatStep, EmbeddingStep
from workbench.core.text import printable
from workbench.interop.importing.final_answers import tools_in
from workbench.traces.file import Trace, load_trace, save_trace
from workbench.view.figures import plural

if TYPE_CHECKING:
    from workbench.traces.store import TraceStore


def say(message: str) -> None:
    print(f"workbench: {printable(message)}", file=sys.stderr, flush=True)


class ProgramReport:
    """Hears one run of a program. Its events are kept only if they are to go to a `file`."""

    def __init__(self, file: Path | None) -> None:
        self.calls = self.turns = 0
        self._file = file
        self._is_saved = self._has_tools = False
        self._events: list[Event] = []
        self._conversations: set[str] = set()

    def hear(self, event: Event) -> None:
        if self._file:
            self._events.append(event)
        self._has_tools = self._has_tools or bool(tools_in(event))
        match event:
            case Started(parent=None, input=InvocationInput(conversation=conversation)):
                self.turns += 1
                self._conversations.add(conversation or event.step)
            case Started(input=ChatInput() | EmbeddingInput()):
                self.calls += 1

    def save(self, store: TraceStore, *, has_failed: bool) -> None:
        """Write the file, unless the run is empty, or failed and would replace a fuller one."""
        if store.failure:
            say(f"Not every call could be stored. {store.failure}")
        if (file := self._file) is None:
            return
        if not (trace := Trace.of(self._events)).events:
            say(f"{file} is left as it was." if file.exists() else f"{file} was not written.")
            return
        has_failed = has_failed or any(root.status != "ok" for root in trace.tree.roots)
        if has_failed and file.is_file() and _answers(trace) < _answers_in(file):
            say(f"{file} is left as it was, since this run failed and got fewer answers.")
            return
        save_trace(trace, file)
        self._is_saved = True

    def sum_up(self, if_empty: str | None, *, refused: int = 0, reused: int | None = None) -> None:
        refusals = f"Refused {plural(refused, 'call')}. " if refused else ""
        if self.turns:
            counts = f"{plural(self.calls, 'call')} in {plural(self.turns, 'turn')}"
            counts += "" if reused is None else f", {reused} of them answered from the recording"
            shown = f"replay {quoted(self._reference)}" if self._reference else "traces"
            say(f"{refusals}Recorded {counts}. To see them: workbench {shown}")
        elif refused:
            say(f"{refusals}Nothing was recorded.")
        elif if_empty:
            say(if_empty)

    def offer_as_test(
        self, command: Sequence[str], config: Path | None, ignore: Sequence[str] = ()
    ) -> None:
        if not (self.calls and self._reference):
            return
        shown = redact_error(command_line(command))
        words = ["workbench", "test", "--add", self._reference, "--command", shown]
        words += [word for pattern in ignore for word in ("--ignore", pattern)]
        words += ["--config", str(config)] * bool(config) + ["--run-tools"] * self._has_tools
        warning = ", which really runs its tools" * self._has_tools
        say(f"To keep it as a test{warning}: {command_line(words)}")

    @property
    def _reference(self) -> str | None:
        """What names the whole run. Spans and a standing debugger may have many conversations."""
        if self._is_saved:
            return str(self._file)
        return min(self._conversations)[:8] if len(self._conversations) == 1 else None


def _answers(trace: Trace) -> int:
    steps = trace.tree.steps.values()
    return sum(isinstance(step, ChatStep | EmbeddingStep) and step.status == "ok" for step in steps)


def _answers_in(file: Path) -> int:
    try:
        return _answers(load_trace(file))
    except FileError:
        return 1  # whatever it holds is more than no answer
