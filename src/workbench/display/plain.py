"""Invocations as plain lines: what `replay --plain` prints, and `ask` while it runs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from workbench.core.events import Event, Noted
from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.steps import Step, StepTree
from workbench.core.text import one_line
from workbench.display import agents
from workbench.display.figures import duration, plural, spent_dollars, spent_tokens
from workbench.display.lines import Line, Printer

_MARKS = {
    "ok": ("✓ ", "green"),
    "failed": ("✗ ", "red"),
    "cancelled": ("■ ", "yellow"),
    "running": ("■ ", "yellow"),
}


def print_trace(events: Iterable[Event], printer: Printer) -> None:
    for index, root in enumerate(StepTree(events).roots):
        printer.print(*([[]] if index else []), *turn_lines(Invocation(root)))


def turn_lines(invocation: Invocation) -> Iterator[Line]:
    """The question, the steps that shaped the answer, the answer, and what it took."""
    if asked := invocation.user_message:
        yield [("you  ", "bold cyan"), (asked.text, "")]
        for attachment in asked.attachments:
            yield [(f"  + {one_line(attachment.name or attachment.media_type)}", "dim")]
    else:
        call = call_text(invocation.name, invocation.step.input.get("arguments", {}))
        yield [("run  ", "bold cyan"), (call, "")]
    yield from _history(invocation.step)
    if (answer := answer_text(invocation)) is not None:
        yield [("assistant  ", "bold magenta"), (answer, "")]
    elif invocation.chat_calls and (partial := invocation.chat_calls[-1].streamed()):
        yield [("assistant (not accepted)  ", "bold yellow"), (partial, "dim")]
    yield from closing_lines(invocation)


def answer_text(invocation: Invocation) -> str | None:
    if invocation.text is not None or invocation.output is None:
        return invocation.text
    output = invocation.output
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, indent=2)


def closing_lines(invocation: Invocation) -> Iterator[Line]:
    if invocation.error:
        yield [("Error: ", "bold red"), (invocation.error.message, "")]
    elif invocation.status != "ok":
        yield [("Stopped." if invocation.status == "cancelled" else "Interrupted.", "yellow")]
    elif invocation.finish_reason == "length":
        yield [("The answer was cut off at the token limit. Raise max_tokens for more.", "yellow")]
    figures = [one_line(invocation.model or "")]
    spent = invocation.spent
    figures += [spent_tokens(spent, "{sent} in, {received} out"), spent_dollars(spent)]
    if invocation.seconds is not None:
        figures.append(duration(invocation.seconds))
    figures.append(f"trace {one_line(invocation.id[:8])}")
    yield [("  " + " · ".join(filter(None, figures)), "dim")]


def call_text(name: str, arguments: Json, width: int = 100) -> str:
    if isinstance(arguments, dict):
        pairs = (f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in arguments.items())
        arguments = ", ".join(pairs)
    return f"{one_line(name)}({one_line(str(arguments or ''), width)})"


def step_lines(step: Step) -> list[Line]:
    """What is worth a line of a step that has ended: nothing, for most."""
    indent = _indent(step)
    mark = _MARKS[step.status]
    took = (f"  {duration(step.seconds)}" + " (recorded)" * step.reused, "dim")
    match step.kind:
        case "tool":
            ran = ToolExecution.of(step)
            result = one_line(ran.result or "did not finish", 200)
            return [
                [indent, mark, (call_text(ran.name, ran.arguments), ""), (f" → {result}", ""), took]
            ]
        case "retrieval" if step.status == "ok":
            sources = step.output.get("sources", ())
            places = [f"[{n}] {one_line(item.location)}" for n, item in enumerate(sources, 1)]
            found = f"▸ {plural(len(sources), 'source')}" if sources else "▸ no sources"
            return [[indent, (found, "blue"), ("".join(f"  {place}" for place in places), "dim")]]
        case "guardrail" if step.status in ("ok", "failed"):
            return [[indent, *_verdict(GuardrailVerdict.of(step))]]
        case "agent":
            return _agent_lines(step)
        case "invocation" if step.parent and not agents.is_agent_itself(step):
            return [[indent, mark, (one_line(step.name), "bold"), (_outcome(step), ""), took]]
        case "decision" if not (step.parent and agents.is_agent_itself(step.parent)):
            return [[indent, *line] for line in agents.decision_lines(step)]
    return []


def opening_lines(step: Step) -> list[Line]:
    """What is worth a line of a step that has only started."""
    return [[_indent(step), ("▸ ", "blue"), *agents.title(step)]] * agents.is_workflow(step)


def _agent_lines(step: Step) -> list[Line]:
    mark = agents.SKIPPED if "skipped" in step.output else _MARKS[step.status]
    took = [(f"  {figures}", "dim")] if (figures := agents.figures(step)) else []
    lines = [[_indent(step), mark, *agents.title(step), *agents.outcome(step, 100), *took]]
    for own in filter(agents.is_agent_itself, step.children):
        for decision in own.children:
            lines += [[_indent(own), *line] for line in agents.decision_lines(decision)]
    return lines


def note_lines(step: Step, note: Noted) -> list[Line]:
    data = note.data
    match note.kind:
        case "warning":
            text = f"! {data.get('message')}"
        case "adapted":
            text = f"! the server refused {data.get('parameter')}: {data.get('change')}"
        case "retry":
            text = f"↻ asking again: {data.get('reason')}"
        case "hook":
            paths = ", ".join(str(change.get("path")) for change in data.get("changes", ()))
            text = f"⚑ the hook {data.get('hook')} changed {paths}"
        case _:
            line = agents.note_line(step, note)
            return [[_indent(step), ("  ", ""), *line]] if line else []
    return [[_indent(step), (one_line(text, 300), "yellow")]]


def _history(root: Step) -> Iterator[Line]:
    timed = []
    for step in (root, *root.walk()):
        timed.append((step.start.time, opening_lines(step)))
        timed += [(note.time, note_lines(step, note)) for note in step.notes]
        timed.append((step.end.time if step.end else step.start.time, step_lines(step)))
    for _, lines in sorted(timed, key=lambda entry: entry[0]):
        yield from lines


def _verdict(verdict: GuardrailVerdict) -> Line:
    name = one_line(verdict.name)
    if verdict.outcome == "pass":
        return [_MARKS["ok"], (f"{name} passed", "dim")]
    reason = f": {one_line(verdict.message, 200)}" if verdict.message else ""
    if verdict.outcome == "rewrite":
        return [_MARKS["ok"], (f"{name} rewrote the {verdict.stage}{reason}", "")]
    return [
        _MARKS["failed"],
        (f"{name} rejected ", ""),
        (f"“{one_line(verdict.text, 60)}”", "dim"),
        (reason, ""),
    ]


def _outcome(step: Step) -> str:
    text = step.error.message if step.error else answer_text(Invocation(step))
    return f" → {one_line(text, 100)}" if text else ""


def _indent(step: Step) -> tuple[str, str]:
    depth, above = 1, step.parent
    while above and above.parent:
        depth += above.kind in ("invocation", "agent", "tool") and not agents.is_agent_itself(above)
        above = above.parent
    return "  " * depth, ""
