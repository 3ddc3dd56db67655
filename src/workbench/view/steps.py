"""A step or a note in words. The TUI, the terminal and failed assertions all draw these."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec import UNSET

from workbench.core.chat import ChatResponse, HostedCall
from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage
from workbench.core.notes import (
    AdaptedNote,
    DebuggerNote,
    ExitNote,
    FallbackNote,
    HookNote,
    Note,
    OutputNote,
    PausedNote,
    RecoveredNote,
    RetryNote,
    ScopeNote,
    SummaryNote,
    TrimmedNote,
    WarningNote,
)
from workbench.core.payloads import AgentOutput, FunctionOutput
from workbench.core.steps import (
    AgentStep,
    ApprovalStep,
    CallStep,
    ChatStep,
    ClockStep,
    DecisionStep,
    FunctionStep,
    GuardrailStep,
    HttpStep,
    HumanStep,
    InvocationStep,
    MemoryStep,
    ModelStep,
    ModerationStep,
    PromptStep,
    RetrievalStep,
    RetrieverStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line, printable
from workbench.view.figures import duration, plural
from workbench.view.lines import Line

State: TypeAlias = Literal[
    "ok", "refused", "skipped", "failed", "cancelled", "interrupted", "running", "paused"
]

SIGNS: dict[State, tuple[str, str]] = {
    "ok": ("✓ ", "green"),
    "refused": ("✗ ", "red"),
    "skipped": ("○ ", "dim"),
    "failed": ("✗ ", "red"),
    "cancelled": ("■ ", "yellow"),
    "interrupted": ("■ ", "yellow"),
    "paused": ("‖ ", "yellow"),
    "running": ("◌ ", "cyan"),
}
"""Each with its style. They read without colour too."""


@dataclass(frozen=True)
class StepView:
    """Each text is printable and on one line."""

    state: State
    label: str
    """Its kind and name, such as `tool add`."""
    name: str
    arguments: str | None
    """As in `a=1, b="x"`, if the step is a call."""
    outcome: str
    """What came of it, or its error."""
    is_quote: bool
    """Whether the outcome is somebody's own text, and not our words for it."""
    timing: str

    @property
    def sign(self) -> tuple[str, str]:
        return SIGNS[self.state]

    @property
    def call(self) -> str:
        return "" if self.arguments is None else f"{self.name}({self.arguments})"

    @property
    def summary(self) -> str:
        return " → ".join(filter(None, (self.call, self.outcome)))


def step_view(
    step: Step,
    width: int = 240,
    *,
    running: bool = False,
    spell: Callable[[Json], str] | None = None,
) -> StepView:
    """A step that has not ended was interrupted, unless its turn is still `running`."""
    state, arguments = _state(step, running), None
    if isinstance(step, InvocationStep | CallStep | ApprovalStep):
        arguments = arguments_text(step.input.arguments, width, spell)
    subject = step.name or (step.input.model if isinstance(step, ModelStep) else "")
    outcome, is_quote = _outcome(step)
    has_time = state not in ("cancelled", "interrupted", "running", "paused")
    if is_reconstructed(step):
        subject += " (reconstructed)"
    return StepView(
        state,
        one_line(step.name if isinstance(step, InvocationStep) else f"{step.kind} {subject}"),
        one_line(step.name),
        arguments,
        one_line(outcome, width),
        is_quote,
        "reused" if step.reused else duration(step.seconds) if has_time else state,
    )


def hosted_view(call: HostedCall, width: int = 240) -> StepView:
    """The provider does not tell how long its own tool took."""
    name = one_line(call.name)
    arguments, outcome = arguments_text(call.arguments, width), one_line(call.result or "", width)
    state: State = "failed" if call.failed else "ok"
    return StepView(state, f"hosted tool {name}", name, arguments, outcome, True, "hosted")


def citations_line(chat: ChatStep) -> Line | None:
    if not chat.citations:
        return None
    places = one_line(", ".join(source.location for source in chat.citations), 400)
    count = plural(len(chat.citations), "citation")
    return [("◆ ", "magenta"), (count, "bold"), (f"  {places}", "dim")]


def is_reconstructed(step: Step) -> bool:
    """Whether the step is a call that may lack some of what was sent."""
    return isinstance(step, ChatStep) and step.input.reconstructed


def is_refusal(step: Step) -> bool:
    """Whether the step did its work, and said no."""
    match step:
        case GuardrailStep(status="ok" | "failed"):
            return not GuardrailVerdict.of(step).accepted
        case ApprovalStep(status="ok"):
            return not step.output.approved
        case ModerationStep():
            return bool(step.output.flagged)
    return False


def verdict_words(step: Step) -> tuple[str, str | None]:
    """Return the outcome of a guardrail or of moderation, and its reason."""
    match step:
        case ModerationStep(status="ok"):
            return "flagged" if is_refusal(step) else "pass", ", ".join(step.output.categories)
        case GuardrailStep(status="ok" | "failed"):
            verdict = GuardrailVerdict.of(step)
            return verdict.outcome, verdict.message
    return "", None


def incident_line(step: Step) -> Line | None:
    """Return a step that shaped an answer and is not a call: a search, a rewrite, a retry.

    A rejected answer is shown with its verdict, so of refusals only that of the input is here.
    """
    match step:
        case RetrievalStep(status="ok"):
            sources = step.output.sources
            locations = one_line(", ".join(source.location for source in sources), 240)
            found = (plural(len(sources), "source"), "bold") if sources else ("no sources", "dim")
            return [("◆ ", "magenta"), found, (f"  {locations}", "dim")]
        case GuardrailStep(status="ok" | "failed"):
            name, of_input = (one_line(step.name), "bold"), step.input.stage == "input"
            if step.output.outcome == "rewrite":
                what = "your message" if of_input else "the answer"
                return [("✎ ", "yellow"), name, (f" rewrote {what}", "dim")]
            if of_input and is_refusal(step):
                return [SIGNS["refused"], name, (" refused your message", "dim")]
        case HttpStep() if step.error and (chat := step.parent) and chat.noted(DebuggerNote):
            if not step.name:  # of the user's own failure, a note tells
                return [SIGNS["failed"], (one_line(step.error.message, 240), "dim")]
        case HttpStep() if step.error and (chat := step.parent):
            if step is not chat.children[-1] or chat.end is None:
                reason = one_line(step.error.message, 240)
                return [("↻ request retried  ", "yellow"), (reason, "dim")]
    return None


def _state(step: Step, running: bool) -> State:
    if step.end is None:
        return "running" if running else step.unfinished
    if isinstance(step, AgentStep) and step.output.skipped:
        return "skipped"
    return "refused" if step.status == "ok" and is_refusal(step) else step.status


def _outcome(step: Step) -> tuple[str, bool]:
    if isinstance(step, ToolStep) and step.end:
        return ToolExecution.of(step).result or "", True
    if step.status != "ok":
        return step.error.message if step.error else "", False
    match step:
        case ChatStep(response=ChatResponse(message=AiMessage(tool_calls=(), text=text))):
            return text, True
        case ChatStep(response=ChatResponse(message=message)):
            return f"calls {', '.join(call.name for call in message.tool_calls)}", False
        case InvocationStep():
            return _value(Invocation(step).output)
        case AgentStep(output=AgentOutput(skipped=str(reason))):
            return f"skipped: {reason}", False
        case (
            AgentStep(output=AgentOutput(value=value))
            | FunctionStep(output=FunctionOutput(result=value))
        ):
            return _value(value)
        case HumanStep():
            return step.output.answer or "", True
    return _summary(step), False


def _summary(step: Step) -> str:
    match step:
        case GuardrailStep():
            return ": ".join(filter(None, (step.output.outcome, step.output.message)))
        case RetrievalStep() | RetrieverStep():
            sources = step.output.sources or ()
            places = ", ".join(source.location or source.text[:30] for source in sources)
            return f"{plural(len(sources), 'source')}: {places}" if sources else "no sources"
        case ApprovalStep():
            return "approved" if step.output.approved else step.output.reason or "denied"
        case PromptStep():
            return ", ".join(f"{m.role} “{one_line(m.text, 60)}”" for m in step.output.messages)
        case MemoryStep():
            return plural(len(step.output.messages or step.input.messages), "message")
        case ModerationStep():
            flagged = " ".join(("flagged", *step.output.categories))
            return flagged if step.output.flagged else "pass"
        case DecisionStep():
            answers = (step.output.answers or {}).items()
            return ", ".join(f"{name}: {answer.label}" for name, answer in answers)
        case HttpStep():
            return str(step.output.status or "")
        case ClockStep():
            return step.output.now
    return ""


def _value(value: Json) -> tuple[str, bool]:
    if value is None or value is UNSET:
        return "", False
    return (value, True) if isinstance(value, str) else (value_text(value, 10_000), False)


def value_text(value: Json, width: int = 240) -> str:
    """A value on one line. Of a decision's answer, only the pick and its probability."""
    if isinstance(value, dict) and value.keys() == {"value", "response"}:
        value = value["value"]
    if isinstance(value, dict) and len(value) == 2 and "distribution" in value:
        pick = next(item for key, item in value.items() if key != "distribution")
        pick = ("yes" if pick else "no") if isinstance(pick, bool) else str(pick)
        shares = value["distribution"]
        share = shares.get(pick) if isinstance(shares, dict) else None
        return one_line(f"{pick} ({share:.2f})" if isinstance(share, float) else pick, width)
    return one_line(value if isinstance(value, str) else _json(value), width) or '""'


def call_text(name: str, arguments: Json) -> str:
    return f"{one_line(name)}({arguments_text(arguments)})"


def arguments_text(
    arguments: Json, width: int = 100, spell: Callable[[Json], str] | None = None
) -> str:
    """Return `a=1, b="x"`, in JSON unless `spell` writes the values. Broken ones stay text."""
    if isinstance(arguments, dict):
        arguments = ", ".join(
            f"{key}={(spell or _json)(value)}" for key, value in arguments.items()
        )
    return one_line(str(arguments or ""), width)


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def note_line(step: Step, note: Note) -> Line | None:
    """Return a note in words, or None where what it says shows in the step itself."""
    match note:
        case WarningNote(message):
            words = f"! {message}"
        case AdaptedNote(parameter, change):
            words = f"≈ adapted to the server: {parameter}: {change}"
        case FallbackNote(failed, model, reason):
            words = f"↪ fallback: {failed} failed ({reason}), so {model} is asked"
        case DebuggerNote(action="went_on", breakpoint=breakpoint, seconds=seconds):
            return [(f"‖ held for {duration(seconds)} ({one_line(breakpoint, 60)})", "dim")]
        case DebuggerNote():
            words = debugger_words(note)
        case RetryNote(reason=reason):
            words = f"↻ asking again: {reason}"
        case TrimmedNote():
            words = f"✂ {_trimming(note)}"
        case PausedNote(pause):
            words = f"‖ stored to wait for a person, as the pause {pause}"
        case SummaryNote(turns):
            return [(f"≡ {plural(turns, 'earlier turn')} went into the memory's summary", "dim")]
        case HookNote(hook, changes=changes):
            words = f"✎ the hook {hook} changed {', '.join(change.path for change in changes)}"
        case RecoveredNote(action="retry"):
            words = f"↻ a handler retries {step.name}"
        case RecoveredNote(reason=reason):
            words = f"↻ a handler answers for {step.name}: {reason}"
        case OutputNote():
            return output_lines([note], 1)[-1]
        case ExitNote(reason):
            return [(f"↳ ended: {one_line(reason, 200)}", "dim")]
        case ScopeNote(key, value) if not is_answer_of(step, note):
            named = [("≔ ", "dim"), (one_line(key, 40), "cyan"), (" = ", "dim")]
            return [*named, (value_text(value, 100), "")]
        case _:
            return None
    return [(one_line(words, 400), "yellow")]


def output_lines(notes: Sequence[OutputNote], most_lines: int | None = None) -> list[Line]:
    """Return what the user's code wrote, or its last lines."""
    text = "".join(note.text for note in notes).replace("\r\n", "\n").removesuffix("\n")
    # A progress bar draws over its line, and only the last drawing would be seen.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
    if most_lines and len(lines) > most_lines + 1:
        lines = [f"… {plural(len(lines) - most_lines, 'earlier line')}", *lines[-most_lines:]]
    title = ["output of calls that ran at the same time:"] * any(note.shared for note in notes)
    return [[(printable(line), "dim")] for line in (*title, *(f"│ {line}" for line in lines))]


def debugger_words(note: DebuggerNote) -> str:
    parts = ", ".join(change.path for change in note.changes)
    status = note.changes[0].after if note.changes else ""
    return {
        "edited_request": f"✎ request edited in the debugger: {parts}",
        "edited_reply": f"✎ reply edited in the debugger: {parts}",
        "wrote_reply": "✎ reply written in the debugger",
        "asked_again": "↻ asked again in the debugger",
        "failed": f"✗ made to fail with {status} in the debugger",
        "gave_up": f"■ the program gave up on this call while it was held ({note.breakpoint})",
    }.get(note.action, note.action)


def _trimming(note: TrimmedNote) -> str:
    cuts = [f"left out {plural(note.turns, 'earlier turn')}"] if note.turns else []
    if note.results:
        tools = ", ".join(dict.fromkeys(note.results))
        cuts.append(f"cut the middle of {plural(len(note.results), 'earlier result')} of {tools}")
    causes = {
        "context": "too long for the model's context",
        "window": "too long for the memory's window",
        "summary": "not in the summary yet",
    }
    return f"{causes.get(note.cause, note.cause)}: {' and '.join(cuts)}"


def is_answer_of(step: Step, write: ScopeNote) -> bool:
    return isinstance(step, AgentStep) and write.key == step.input.output_key
