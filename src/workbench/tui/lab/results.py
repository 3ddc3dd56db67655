"""What the lab shows: the rendered messages, and two runs with their differences marked."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content

from workbench.core.invocation import Invocation
from workbench.core.steps import ToolStep
from workbench.core.text import one_line
from workbench.experiments.lab import Preview
from workbench.reports.diff import render_side
from workbench.traces.changes import Change, Mark
from workbench.tui.lab.assistant import AssistantFacts
from workbench.tui.widgets.drawing import MUTED, clipped, foreign
from workbench.tui.widgets.item_list import Item, hint
from workbench.tui.widgets.items import SPACE, message_items
from workbench.tui.widgets.page_view import PageView
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.steps import step_view
from workbench.view.turns import shortfall


class Messages(PageView):
    """While the prompt is broken, it keeps the last messages under the fault."""

    def __init__(self) -> None:
        super().__init__(classes="box")
        self.border_title = "Messages"
        self.preview = self._last_good = Preview()

    def clear(self) -> None:
        self._last_good = Preview()
        self.rewind()

    def present(self, preview: Preview, assistant: AssistantFacts | None) -> None:
        self.preview = preview
        self.set_class(preview.problem is not None, "-wrong")
        if preview.problem is None:
            self._last_good = preview
            self.border_subtitle = f"about {plural(preview.tokens, 'token')}"
        else:
            self.border_subtitle = ""
            self.rewind()
        notes = [Item(foreign(f"✗ {preview.problem}", "red"))] if preview.problem else []
        notes += [Item(foreign(f"! {warning}", "yellow")) for warning in preview.warnings]
        if assistant and assistant.problem:
            notes.append(Item(foreign(f"✗ {assistant.problem}", "red")))
        elif assistant:
            tools = f"the tools {', '.join(assistant.tools)}" if assistant.tools else "no tools"
            notes.append(
                Item(foreign(f"Runs as the assistant {assistant.name}, with {tools}.", MUTED))
            )
        messages = list(message_items(self._last_good.messages))[:-1]
        self.show([*notes, *[SPACE] * bool(notes), *messages])


class Runs(Horizontal):
    """The previous run and the latest, side by side."""

    def compose(self) -> ComposeResult:
        self.previous, self.latest = PageView(classes="box"), PageView(classes="box")
        yield self.previous
        yield self.latest

    def present(self, runs: list[Invocation]) -> None:
        previous, latest = [None, None, *runs][-2:]
        self.set_class(not runs, "-empty")
        before, after = (
            Text() if run is None else foreign(_said(run)) for run in (previous, latest)
        )
        verdict = ""
        if previous and latest and latest.status != "running":
            words = Change("answer", _said(previous), _said(latest)).words()
            before, after = (_marked(words, side) for side in ("removed", "added"))
            verdict = " · same answer" if all(mark == "same" for mark, _ in words) else ""
        self.previous.border_title = "Previous run"
        self.latest.border_title = f"This run{verdict}"
        for box, run, answer, nothing in (
            (self.previous, previous, before, "Run it twice to compare."),
            (self.latest, latest, after, "Ctrl+R runs it, saved or not."),
        ):
            box.show(_run_items(run, answer) if run else [hint(nothing)])
            box.border_subtitle = Content(_figures(run) if run else "")
        if latest and latest.status == "running":
            self.latest.action_last()


def _said(run: Invocation) -> str:
    calls = run.chat_calls
    return run.text if run.text is not None else calls[-1].streamed() if calls else ""


def _marked(words: list[tuple[Mark, str]], side: str) -> Text:
    """Underline the differences too, for a terminal without colour."""
    text = render_side(words, side, whole=True)
    for span in list(text.spans):
        text.stylize("underline", span.start, span.end)
    return text


def _run_items(run: Invocation, answer: Text) -> Iterator[Item]:
    if calls := run.chat_calls:
        settings = calls[0].request.settings.as_json() if calls[0].request else {}
        used = [
            f"{key} {settings[key]:g}" for key in ("temperature", "max_tokens") if key in settings
        ]
        yield Item(clipped((one_line(" · ".join([run.model or "", *used]), 200), MUTED)))
    for call in run.steps(ToolStep):
        yield Item(clipped((step_view(call).summary, "red" if call.error else "cyan")))
    if answer:
        yield Item(answer)
    if run.error:
        yield Item(foreign(f"✗ {run.error.message}", "red"))
    elif run.status != "running" and (words := shortfall(run)):
        yield Item(Text(words, "yellow"))


def _figures(run: Invocation) -> str:
    if run.seconds is None:
        return ""
    figures = [spent_dollars(run.spent), spent_tokens(run.spent, "{sent} in · {received} out")]
    return " · ".join(filter(None, [*figures, duration(run.seconds)]))
