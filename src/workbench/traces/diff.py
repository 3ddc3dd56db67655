"""Two traces, aligned by step."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, TypeAlias

from workbench.core.errors import ReplayError
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import GuardrailInput
from workbench.core.steps import (
    CallStep,
    GuardrailStep,
    ModelStep,
    RetrievalStep,
    RetrieverStep,
    ScoringStep,
    Step,
    ToolStep,
    TransportStep,
)
from workbench.core.totals import Spent
from workbench.traces.changes import Change, input_changes, output_changes
from workbench.traces.file import Trace
from workbench.traces.fingerprints import Mask, fingerprint
from workbench.traces.pacing import was_cut
from workbench.traces.redaction import mask_for

State: TypeAlias = Literal["same", "changed", "added", "removed"]
Pair: TypeAlias = tuple[Step | None, Step | None]


@dataclass(frozen=True)
class Totals:
    """What steps took. A figure that lacks the share of some model call is None."""

    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    seconds: float | None
    model_calls: int
    reused_calls: int
    tool_calls: int

    @classmethod
    def of(cls, tops: Sequence[Step]) -> Totals:
        steps = [step for top in tops for step in (top, *top.walk())]
        spent = Spent.on(*tops)
        usage = spent.usage
        times = [top.seconds for top in tops if top.seconds is not None]
        calls = [step for step in steps if isinstance(step, ModelStep)]
        return cls(
            usage.input_tokens if usage else None,
            usage.output_tokens if usage else None,
            spent.cost,
            round(sum(times), 6) if times else None,
            len(calls),
            sum(call.reused for call in calls),
            sum(isinstance(step, ToolStep) for step in steps),
        )


@dataclass(frozen=True)
class StepDiff:
    """A step on one side or both, with the changes in what it was given and in what it gave."""

    address: str
    """Its address in the first trace, under whose steps an added one is placed too."""
    before: Step | None
    after: Step | None
    inputs: tuple[Change, ...] = ()
    outputs: tuple[Change, ...] = ()
    children: tuple[StepDiff, ...] = ()

    @property
    def step(self) -> Step:
        step = self.before or self.after
        assert step is not None
        return step

    @property
    def changes(self) -> tuple[Change, ...]:
        return self.inputs + self.outputs

    @property
    def state(self) -> State:
        if self.before is None or self.after is None:
            return "removed" if self.before else "added"
        return "changed" if self.changes else "same"

    def walk(self) -> Iterator[StepDiff]:
        yield self
        for child in self.children:
            yield from child.walk()

    def as_json(self) -> JsonObject:
        return {
            "address": self.address,
            "kind": self.step.kind,
            "name": self.step.name,
            "state": self.state,
            "reused": bool(self.after and self.after.reused),
            "changes": [asdict(change) for change in self.changes],
            "before": self.before and asdict(Totals.of([self.before])),
            "after": self.after and asdict(Totals.of([self.after])),
        }


@dataclass(frozen=True)
class TraceDiff:
    """The turns of two traces side by side. Tokens, cost and time never make steps differ."""

    turns: tuple[StepDiff, ...]

    @cached_property
    def steps(self) -> list[StepDiff]:
        return [step for turn in self.turns for step in turn.walk()]

    @property
    def differences(self) -> list[StepDiff]:
        return [step for step in self.steps if step.state != "same"]

    @cached_property
    def before(self) -> Totals:
        return Totals.of([turn.before for turn in self.turns if turn.before])

    @cached_property
    def after(self) -> Totals:
        return Totals.of([turn.after for turn in self.turns if turn.after])

    @cached_property
    def first(self) -> StepDiff | None:
        """The step at which the second trace first departs, rather than one that follows from it.

        What lies beyond the point at which the first trace was cancelled or interrupted is no
        departure, as nothing is known of it.
        """
        for turn in self.turns:
            if found := next(_departures(turn), None) or _where_stopped(turn):
                return found
        return None

    @property
    def not_checked(self) -> list[Step]:
        """The recorded tools and functions that were reused, so that nothing inside them ran."""
        return [
            step.before
            for step in self.steps
            if step.before and step.after and step.after.reused
            if isinstance(step.before, CallStep)
        ]

    def as_json(self) -> JsonObject:
        return {
            "same": not self.differences,
            "first": self.first and self.first.address,
            "before": asdict(self.before),
            "after": asdict(self.after),
            "steps": [step.as_json() for step in self.steps],
            "not_checked": [step.address for step in self.not_checked],
        }


def diff_traces(before: Trace, after: Trace) -> TraceDiff:
    """Align two traces. Steps that ask the same are paired first, and the rest by their order."""
    old, new = before.tree.roots, after.tree.roots
    mask = mask_for([*old, *new])
    keys = [lambda step: fingerprint(step, ignoring=["memory_id"], mask=mask), lambda step: None]
    return TraceDiff(tuple(_compare(*pair, "", mask) for pair in _aligned(old, new, keys)))


def diff_turn(before: Step, after: Step, *, only: tuple[type[Step], ...] = ()) -> StepDiff:
    """Compare a turn with its rerun; with `only`, just the answer and steps of those kinds."""
    return _compare(before, after, "", mask_for([before.root]), only)


def _compare(
    before: Step | None,
    after: Step | None,
    above: str,
    mask: Mask | None,
    only: tuple[type[Step], ...] = (),
) -> StepDiff:
    address = before.address if before else f"{above}{after.place if after else ''}"
    if before is None or after is None:
        return StepDiff(address, before, after)
    old, new = (
        [s for s in side.children if _is_compared(s) and isinstance(s, only or Step)]
        for side in (before, after)
    )
    pairs: list[Pair] = []
    # Whether a retriever embeds its query depends on how far its index has come.
    if not before.reused and not after.reused and not isinstance(before, RetrieverStep):
        by_input = [lambda step: fingerprint(step, ignoring=["model"], mask=mask)]
        pairs = _aligned(old, new, [*by_input, _label] if _repeats(old, new) else [_label])
    inputs = input_changes(before, after, mask, of_models=not after.reused)
    outputs = output_changes(before, after, mask)
    return StepDiff(
        address,
        before,
        after,
        # Whichever model stood by, a reused answer is that of the recorded one.
        tuple(change for change in inputs if not after.reused or change.field != "model"),
        tuple(change for change in outputs if not only or change.field != "value"),
        tuple(_compare(*pair, f"{address}/", mask) for pair in pairs),
    )


def _is_compared(step: Step) -> bool:
    """A screened part that passed decided nothing, and older traces have no step for it."""
    match step:
        case GuardrailStep(input=GuardrailInput(part=str()), children=[]):
            return step.output.outcome != "pass"
    return not isinstance(step, TransportStep)


def _label(step: Step) -> Hashable:
    return step.kind, step.name


def _repeats(*sides: list[Step]) -> bool:
    return any(len(set(map(_label, side))) < len(side) for side in sides)


def _aligned(
    before: list[Step], after: list[Step], keys: Sequence[Callable[[Step], Hashable]]
) -> list[Pair]:
    """Pair steps by each key in turn. A removed step goes before the next one that was kept."""
    partners: dict[Step, Step] = {}
    taken: set[Step] = set()
    for key in keys:
        waiting: dict[Hashable, deque[Step]] = defaultdict(deque)
        for old in before:
            if old not in taken:
                waiting[key(old)].append(old)
        for new in after:
            if new not in partners and (queue := waiting.get(key(new))):
                partners[new] = queue.popleft()
                taken.add(partners[new])
    removed: dict[Step | None, list[Pair]] = defaultdict(list)
    following = None
    for old in reversed(before):
        if old in taken:
            following = old
        else:
            removed[following].append((old, None))
    pairs: list[Pair] = []
    for new in after:
        partner = partners.get(new)
        pairs += [*(reversed(removed[partner]) if partner else ()), (partner, new)]
    return [*pairs, *reversed(removed[None])]


def _departures(diff: StepDiff) -> Iterator[StepDiff]:
    """Yield differences in the order in which they arise: input, children, and then output."""
    before, after = diff.before, diff.after
    if before is None or after is None:
        yield diff
        return
    if diff.inputs and not after.reused:  # a recording that answered has let the difference pass
        yield diff
    broken_off = was_cut(after) or _left_recording(after)
    reached = max((i for i, child in enumerate(diff.children) if child.after), default=-1)
    known = max((i for i, child in enumerate(diff.children) if child.before), default=-1)
    # How far parallel work gets before a failure or a cancel stops it is a matter of timing.
    raced = (broken_off or before.status != "ok") and (_overlap(before) or _overlap(after))
    for index, child in enumerate(diff.children):
        if child.before and child.after and _only_leads_to_sources(child.step, diff):
            continue
        if child.after is None and (
            raced or was_cut(child.step) or (broken_off and index > reached)
        ):
            continue
        unknown = raced or was_cut(child.step) or (was_cut(before) and index > known)
        if child.before is None and before.status != "ok" and unknown:
            continue
        yield from _departures(child)
    if diff.outputs and not broken_off and not was_cut(before):
        yield diff


def _only_leads_to_sources(step: Step, around: StepDiff) -> bool:
    """Which passages a re-ranker chose from does not matter while it chooses the same."""
    is_same = isinstance(around.step, RetrievalStep) and not around.outputs
    return is_same and isinstance(step, RetrieverStep | ScoringStep)


def _where_stopped(diff: StepDiff) -> StepDiff | None:
    """Return the innermost step that was broken off, though it had finished in the first trace."""
    if diff.before is None or diff.after is None or not diff.outputs:
        return None
    if not _left_recording(diff.after) and (was_cut(diff.before) or not was_cut(diff.after)):
        return None
    below = [found for found in map(_where_stopped, diff.children) if found]
    return min(below, key=lambda found: was_cut(found.after or found.step), default=diff)


def _overlap(parent: Step) -> bool:
    pairs = pairwise(parent.children)
    return any(not one.end or other.start.time < one.end.time for one, other in pairs)


def _left_recording(step: Step) -> bool:
    return step.error is not None and step.error.type == ReplayError.__name__
