"""What the lab shows: the rendered messages, the turns, and two answers with their differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content

from workbench.core.invocation import Invocation
from workbench.core.messages import UserMessage
from workbench.core.steps import ToolStep
from workbench.core.text import one_line
from workbench.experiments.lab.inputs import LabInput
from workbench.experiments.lab.preview import Preview
from workbench.reports.diff import render_side
from workbench.traces.changes import Change, Mark
from workbench.tui.lab.facts import AssistantFacts
from workbench.tui.widgets.item_list import Item, ItemList, hint
from workbench.tui.widgets.items import SPACE, message_items
from workbench.tui.widgets.lazy_list import Cursor
from workbench.tui.widgets.page_view import PageView
from workbench.tui.widgets.strips import MUTED, Target, clipped, foreign, spread
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.steps import step_view
from workbench.view.turns import question, shortfall, version_words

_MOST_TURN_ROWS = 5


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


class TurnList(ItemList, can_focus=False):
    """The turns that the prompt is tried on, each with what its last run did to the answer."""

    CURSOR_NEEDS_FOCUS = False

    def __init__(self) -> None:
        super().__init__(classes="box")
        self.display = False

    def clicks_to_choose(self, target: Target) -> int:
        return 1

    def present(self, inputs: Sequence[LabInput], shown: LabInput, digest: str | None) -> None:
        """`digest` is that of the text in the editor. A run of another text is out of date."""
        self.display = len(inputs) > 1
        self.styles.height = min(len(inputs), _MOST_TURN_ROWS) + 2
        self.show(_turn_item(n, one, digest) for n, one in enumerate(inputs))
        place = inputs.index(shown)
        self.select(Cursor(place, Target(key=str(place))))
        self.border_title = f"Turns · {place + 1} of {len(inputs)}"


def _turn_item(place: int, one: LabInput, digest: str | None) -> Item:
    asked = question(one.turn.turn) if one.turn else UserMessage("What you type")
    words = one_line(asked.question or asked.text, 200) if asked else "…"
    return Item(spread(clipped(words), clipped(_outcome(one, digest))), Target(key=str(place)))


def _outcome(one: LabInput, digest: str | None) -> tuple[str, str]:
    if not one.runs:
        return "not run", MUTED
    run, old = one.runs[-1], one.old
    if run.status == "running":
        return "running", "cyan"
    if (ran := run.prompt_version) and ran.digest != digest:
        return f"ran @{ran.number}" if ran.number else "ran another text", MUTED
    if run.status != "ok":
        return ("✗ failed", "red") if run.error else ("stopped", "yellow")
    if old is None:
        return "answered", MUTED
    return ("same", MUTED) if _did(old) == _did(run) else ("changed", "yellow")


def turn_words(turn: Invocation) -> str:
    """Say what a run takes from the turn."""
    sent = turn.chat_calls[0].request.messages if turn.chat_calls else ()
    earlier = max(sum(isinstance(message, UserMessage) for message in sent) - 1, 0)
    counts = {
        "earlier turn": 0 if turn.input.target else earlier,
        "source": len(turn.sources),
        "tool result": len(turn.tool_executions),
    }
    return ", ".join(plural(number, noun) for noun, number in counts.items() if number)


class Runs(Container):
    """The latest run beside the turn's old answer, or else beside the run before."""

    def compose(self) -> ComposeResult:
        self.previous, self.latest = PageView(classes="box"), PageView(classes="box")
        yield self.previous
        yield self.latest

    def present(self, runs: list[Invocation], old: Invocation | None = None) -> None:
        previous, latest = [None, None, *runs][-2:]
        previous = old or previous
        self.previous.display = previous is not None
        self.set_class(not (previous or latest), "-empty")
        before, after = (
            Text() if run is None else foreign(_said(run)) for run in (previous, latest)
        )
        verdict = ""
        if previous and latest and latest.status != "running":
            words = Change("answer", _said(previous), _said(latest)).words()
            if _are_alike(words):
                before, after = (_marked(words, side) for side in ("removed", "added"))
            verdict = "same answer" if _did(previous) == _did(latest) else ""
        self.previous.border_title = _title("Old answer" if old else "Previous run", previous)
        self.latest.border_title = _title("This run", latest, verdict)
        differs = _set_up(previous) != _set_up(latest)
        for box, run, answer in ((self.previous, previous, before), (self.latest, latest, after)):
            if run:
                set_up = [Item(clipped((_set_up(run), MUTED)))] * bool(differs and _set_up(run))
                box.show([*set_up, *_run_items(run, answer)])
            else:
                box.show([hint("Ctrl+R runs it, saved or not.")])
            box.border_subtitle = Content(_figures(run) if run else "")
        if latest and latest.status == "running":
            self.latest.action_last()


def _title(words: str, run: Invocation | None, verdict: str = "") -> Content:
    label = version_words(run) if run else ""
    return Content(" · ".join(filter(None, (words, label, verdict))))


def _did(run: Invocation) -> object:
    return _said(run), [(call.name, call.arguments) for call in run.tool_executions]


def _are_alike(words: list[tuple[Mark, str]]) -> bool:
    """In two answers that share little, marks would cover everything and show nothing."""
    shared = sum(len(text.strip()) for mark, text in words if mark == "same")
    return 4 * shared >= sum(len(text) for mark, text in words if mark != "same")


def _said(run: Invocation) -> str:
    calls = run.chat_calls
    return run.text if run.text is not None else calls[-1].streamed() if calls else ""


def _marked(words: list[tuple[Mark, str]], side: str) -> Text:
    """Underline the differences too, for a terminal without colour."""
    text = render_side(words, side, whole=True)
    for span in list(text.spans):
        text.stylize("underline", span.start, span.end)
    return text


def _set_up(run: Invocation | None) -> str:
    if run is None or not (calls := run.chat_calls):
        return ""
    settings = calls[0].request.settings.as_json()
    used = [f"{key} {settings[key]:g}" for key in ("temperature", "max_tokens") if key in settings]
    return one_line(" · ".join([run.model or "", *used]), 200)


def _run_items(run: Invocation, answer: Text) -> Iterator[Item]:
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
