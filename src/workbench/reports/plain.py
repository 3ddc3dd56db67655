"""Invocations as plain lines: what `replay --plain` prints, and `ask` while it runs."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator

from workbench.core.events import Event, Noted
from workbench.core.invocation import GuardrailVerdict, Invocation
from workbench.core.notes import OutputNote
from workbench.core.steps import (
    AgentStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    InvocationStep,
    RetrievalStep,
    Step,
    StepTree,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.reports.printer import Printer
from workbench.view import agents
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.lines import Line
from workbench.view.program_agents import ProgramAgents
from workbench.view.steps import citations_line, hosted_view, note_line, output_lines, step_view
from workbench.view.turns import version_words

_SHOWN = (ToolStep, RetrievalStep, GuardrailStep, AgentStep, InvocationStep, DecisionStep)


def print_trace(events: Iterable[Event], printer: Printer, running: Collection[str] = ()) -> None:
    """`running` has the ids of the turns that another process is still running."""
    roots = StepTree(events).roots
    found = ProgramAgents(roots)
    if listing := list(found.listing()):
        printer.print(*listing, [])
    for index, root in enumerate(roots):
        root.runs_elsewhere = root.id in running
        heading = filter(None, [found.heading(root)])
        printer.print(*([[]] if index else []), *heading, *turn_lines(Invocation(root)))


def turn_lines(invocation: Invocation) -> Iterator[Line]:
    """The question, the steps that shaped the answer, the answer, and what it took."""
    if asked := invocation.user_message:
        yield [("you  ", "bold cyan"), (asked.text, "")]
        for attachment in asked.attachments:
            yield [(f"  + {one_line(attachment.name or attachment.media_type)}", "dim")]
    else:
        view = step_view(invocation.step, 100)
        yield [("run  ", "bold cyan"), (view.call or view.label, "")]
    yield from _history(invocation.step)
    if (answer := answer_text(invocation)) is not None:
        yield [("assistant  ", "bold magenta"), (answer, "")]
    elif invocation.chat_calls and (partial := invocation.chat_calls[-1].streamed()):
        remark = "so far" if invocation.step.runs_elsewhere else "not accepted"
        yield [(f"assistant ({remark})  ", "bold yellow"), (partial, "dim")]
    yield from closing_lines(invocation)


def answer_text(invocation: Invocation) -> str | None:
    if invocation.text or invocation.output is None:
        return invocation.text
    output = invocation.output
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, indent=2)


def closing_lines(invocation: Invocation) -> Iterator[Line]:
    if invocation.error:
        yield [("Error: ", "bold red"), (invocation.error.message, "")]
    elif invocation.status != "ok":
        state = "stopped" if invocation.status == "cancelled" else invocation.step.unfinished
        yield [(f"{state.capitalize()}.", "yellow")]
    elif incomplete := invocation.incomplete:
        yield [(incomplete.message, "yellow")]
    figures = [one_line(invocation.model or ""), version_words(invocation)]
    spent = invocation.spent
    figures += [spent_tokens(spent, "{sent} in, {received} out"), spent_dollars(spent)]
    if invocation.seconds is not None:
        figures.append(duration(invocation.seconds))
    if any(call.input.reconstructed for call in invocation.chat_calls):
        figures.append("reconstructed")
    figures.append(f"trace {one_line(invocation.id[:8])}")
    yield [("  " + " · ".join(filter(None, figures)), "dim")]


def step_lines(step: Step) -> list[Line]:
    """What is worth a line of a step that has ended: nothing, for most."""
    if isinstance(step, ChatStep):
        return [[_indent(step), *line] for line in _hosted_lines(step)]
    if not isinstance(step, _SHOWN) or agents.is_agent_itself(step):
        return []
    indent, view = _indent(step), step_view(step, 200)
    took = (f"  {duration(step.seconds)}" + " (recorded)" * step.reused, "dim")
    gave = (f" → {view.outcome}" if view.outcome else "", "")
    match step:
        case ToolStep():
            gave = (
                gave
                if step.end
                else (" → running" if view.state == "running" else " → did not finish", "")
            )
            return [[indent, view.sign, (view.call, ""), gave, took]]
        case RetrievalStep(status="ok"):
            sources = step.output.sources
            places = [f"[{n}] {one_line(item.location)}" for n, item in enumerate(sources, 1)]
            found = f"▸ {plural(len(sources), 'source')}" if sources else "▸ no sources"
            return [[indent, (found, "blue"), ("".join(f"  {place}" for place in places), "dim")]]
        case GuardrailStep(status="ok" | "failed"):
            return [[indent, view.sign, *_verdict(GuardrailVerdict.of(step))]]
        case AgentStep():
            return [[indent, view.sign, *_agent_line(step)], *_own_decisions(step)]
        case InvocationStep() if step.parent:
            return [[indent, view.sign, (view.name, "bold"), gave, took]]
        case DecisionStep() if not (step.parent and agents.is_agent_itself(step.parent)):
            return [[indent, *line] for line in agents.decision_lines(step)]
    return []


def _hosted_lines(chat: ChatStep) -> Iterator[Line]:
    for call in chat.hosted_calls:
        view = hosted_view(call, 200)
        yield [view.sign, (view.summary, ""), (f"  {view.timing}", "dim")]
    if cited := citations_line(chat):
        yield cited


def opening_lines(step: Step) -> list[Line]:
    """What is worth a line of a step that has only started."""
    if isinstance(step, AgentStep) and agents.is_workflow(step):
        return [[_indent(step), ("▸ ", "blue"), *agents.title(step)]]
    return []


def _agent_line(step: AgentStep) -> Line:
    took = [(f"  {figures}", "dim")] if (figures := agents.figures(step)) else []
    return [*agents.title(step), *agents.outcome(step, 100), *took]


def _own_decisions(agent: AgentStep) -> Iterator[Line]:
    for own in filter(agents.is_agent_itself, agent.children):
        for decision in own.children_of(DecisionStep):
            yield from ([_indent(own), *line] for line in agents.decision_lines(decision))


def note_lines(step: Step, event: Noted) -> list[Line]:
    line = note_line(step, event.note)
    below = "  " * isinstance(step, AgentStep)
    if isinstance(event.note, OutputNote):
        return [[_indent(step), (below, ""), *row] for row in output_lines([event.note])]
    return [[_indent(step), (below, ""), *line]] if line else []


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
        return [(f"{name} passed", "dim")]
    reason = f": {one_line(verdict.message, 200)}" if verdict.message else ""
    if verdict.outcome == "rewrite":
        return [(f"{name} rewrote the {verdict.stage}{reason}", "")]
    return [
        (f"{name} rejected ", ""),
        (f"“{one_line(verdict.text, 60)}”", "dim"),
        (reason, ""),
    ]


def _indent(step: Step) -> tuple[str, str]:
    depth, above = 1, step.parent
    while above and above.parent:
        depth += isinstance(
            above, InvocationStep | AgentStep | ToolStep
        ) and not agents.is_agent_itself(above)
        above = above.parent
    return "  " * depth, ""
