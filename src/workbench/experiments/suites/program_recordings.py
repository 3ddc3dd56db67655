"""The recording of a program's whole run, and what tells that today's run is another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from workbench.core.errors import FileError, ModelError
from workbench.core.events import Ended, Event, Failure, Started
from workbench.core.invocation import Invocation
from workbench.core.payloads import InvocationOutput
from workbench.core.secrets import redact
from workbench.core.steps import HttpStep, PromptStep, Step, StepTree
from workbench.core.text import one_line
from workbench.experiments.suites.credentials import hidden
from workbench.experiments.suites.recordings import Recorded, own_turns
from workbench.experiments.suites.results import Problem
from workbench.interop.proxy.playback import RecordedServer
from workbench.traces.file import Trace
from workbench.view.figures import plural

_FAULTS_OF_A_REQUEST = (400, 404, 413, 422)  # a program may rightly handle these
_MOST_PRINTED = 100_000  # characters, since a recording is committed


def recorded_run(trace: Trace, name: str) -> Recorded:
    if not (turns := own_turns(trace)):
        raise FileError(f"{name} holds no turn.", code="bad_trace")
    judging = [root for root in trace.tree.roots if Invocation(root).input.judging]
    return Recorded(trace, judged_turns(trace.only(*turns)), judging, [])


def judged_turns(run: Trace, failure: Failure | None = None, *, as_one: bool = False) -> list[Step]:
    """Return the turns in the order of their ends. The last takes the program's `failure`.

    It also takes the steps of the turns that gave no answer, such as embeddings and the failures
    that the program got over, or `as_one` those of all.
    """
    turns = sorted(run.tree.roots, key=lambda turn: turn.end.time if turn.end else 0)
    chats = [turn for turn in turns if Invocation(turn).input.returns != "none"] or turns
    last = chats[-1]
    kept = [] if as_one else [t for t in chats[:-1] if t.status == "ok"]
    kept = [turn for turn in kept if not Invocation(turn).incomplete]
    merged = {turn.id for turn in turns} - {turn.id for turn in kept}
    others = (turn for turn in turns if turn.id in merged and turn is not last)
    dropped = merged | {step.id for turn in others for step in turn.children_of(PromptStep)}
    events: list[Event] = [last.start]
    for event in run.events:
        if isinstance(event, Started) and event.parent in merged:
            event = replace(event, parent=last.id)
        if event.step not in dropped:
            events.append(event)
    end = last.end or Ended(last.id, last.start.time, "cancelled", InvocationOutput())
    tree = StepTree([*events, replace(end, status="failed", error=failure) if failure else end])
    return [tree.steps[turn.id] for turn in (*kept, last)]


def with_printed(run: Trace, stdout: str) -> Trace:
    """Keep what the program printed, so that `expect.stdout` can be held against the recording."""
    end = own_turns(run)[-1].end
    if not (end and isinstance(end.output, InvocationOutput)) or len(stdout) > _MOST_PRINTED:
        return run
    output = structs.replace(end.output, stdout=hidden(redact(stdout)))
    new = replace(end, output=output, stored=None)  # what was read would be written as it was
    return Trace.of(new if event is end else event for event in run.events)


def printed_in(recorded: Recorded) -> str | None:
    outputs = (turn.output for turn in own_turns(recorded.trace))
    kept = (output.stdout for output in outputs if isinstance(output, InvocationOutput))
    return next((text for text in kept if text is not None), None)


def seconds_of(run: Trace) -> float:
    """From the first request to the last answer."""
    times = [event.time for event in run.events]
    return max(times) - min(times)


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
