"""The recording of a program's whole run, and what tells that today's run is another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.core.errors import FileError, ModelError
from workbench.core.events import Ended, Event, Failure, Started
from workbench.core.invocation import Invocation
from workbench.core.payloads import InvocationOutput
from workbench.core.steps import HttpStep, PromptStep, Step, StepTree
from workbench.core.text import one_line
from workbench.experiments.suites.recordings import Recorded, own_turns
from workbench.experiments.suites.results import Problem
from workbench.interop.proxy.playback import RecordedServer
from workbench.traces.file import Trace
from workbench.view.figures import plural

_FAULTS_OF_A_REQUEST = (400, 404, 413, 422)  # a program may rightly handle these


def recorded_run(trace: Trace, name: str) -> Recorded:
    if not (turns := own_turns(trace)):
        raise FileError(f"{name} holds no turn.", code="bad_trace")
    judging = [root for root in trace.tree.roots if Invocation(root).input.judging]
    return Recorded(trace, [as_one_turn(trace.only(*turns))], judging, [])


def as_one_turn(run: Trace, failure: Failure | None = None) -> Step:
    """Return an invocation with the steps of all turns, and the last one's question and answer."""
    turns = run.tree.roots
    chats = [turn for turn in turns if Invocation(turn).input.returns != "none"]
    last = max(reversed(chats or turns), key=lambda turn: turn.end.time if turn.end else 0)
    roots = {turn.id for turn in turns}
    prompts = {s.id for t in turns if t is not last for s in t.children_of(PromptStep)}
    events: list[Event] = [replace(last.start, time=min(turn.start.time for turn in turns))]
    for event in run.events:
        if isinstance(event, Started) and event.parent in roots:
            event = replace(event, parent=last.id)
        if event.step not in roots and event.step not in prompts:
            events.append(event)
    time = max(event.time for event in run.events)
    end = last.end or Ended(last.id, time, "cancelled", InvocationOutput())
    end = replace(end, status="failed", error=failure) if failure else end
    return StepTree([*events, replace(end, time=time)]).roots[0]


def misses(
    playback: RecordedServer, said: list[str], *, in_python: bool = False
) -> Iterator[Problem]:
    """The first request without an answer is the cause of any others."""
    if not playback.misses:
        return
    if not playback.differences:
        yield Problem("recording", next(text for text in said if "was not recorded" in text))
        return
    first = playback.differences[0]
    message = f"It differs from today's run at {one_line(first.nearest.address, 200)}."
    yield Problem("recording", message, tuple(first.changes))
    if first.needed:
        listed = ", ".join(f"{'r' * in_python}'{pattern}'" for pattern in first.needed)
        key = "ignore=" if in_python else "ignore = "
        hint = f"Only a time or an id differs. To leave it out, add: {key}[{listed}]"
        yield Problem("recording", hint)


def outages(turns: Sequence[Step]) -> Iterator[ModelError]:
    """A server that is down or refuses the key is no verdict on the program, which may hide it."""
    for turn in turns:
        sent = [step for step in turn.walk() if isinstance(step, HttpStep)]
        if turn.error and sent and sent[-1].output.status not in _FAULTS_OF_A_REQUEST:
            yield ModelError(one_line(turn.error.message, 400), code=turn.error.code)


def miscounts(playback: RecordedServer) -> Iterator[Problem]:
    """Each recorded call must be asked, and only as often as it was."""
    if unasked := playback.unasked:
        more = f" and {plural(len(unasked) - 1, 'more call')}" if unasked[1:] else ""
        yield Problem("recording", f"{one_line(unasked[0].address)}{more} was never asked.")
    if repeats := playback.repeats:
        again = f"{one_line(repeats[0].address)} was asked more often than it was recorded."
        yield Problem("recording", again)
