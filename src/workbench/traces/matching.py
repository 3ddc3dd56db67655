"""Finding, for each step of a rerun, the recorded step that it repeats."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from workbench.core.steps import Step
from workbench.traces.changes import request_changes
from workbench.traces.fingerprints import Mask, fingerprint


class Matcher:
    """Pairs live steps with recorded ones as they start, so a parent before its children.

    Among siblings the fingerprint decides, and among equal ones the order. That lets parallel work
    start in any order, and still gives a step with no input, such as the clock, its own answer.
    """

    def __init__(self, turns: Sequence[Step], mask: Mask | None) -> None:
        self._turns = turns
        self._mask = mask
        self._counterparts: dict[Step, Step] = {}
        self._repeated: set[Step] = set()
        self._used: set[Step] = set()
        self._siblings: dict[Step | None, dict[Hashable, list[Step]]] = {}
        self._alike: dict[Hashable, dict[str, deque[Step]]] = {}
        self._fingerprints: dict[tuple[Step, frozenset[str]], str] = {}

    def counterpart(self, live: Step) -> Step | None:
        """Return the recorded step in the place of `live`, whether or not it asks the same."""
        return self._counterparts.get(live)

    def surrounding(self, live: Step) -> Step | None:
        """Return the counterpart of the nearest step above `live` that has one."""
        return live.parent and (self.counterpart(live.parent) or self.surrounding(live.parent))

    def pair(self, live: Step) -> None:
        parent = self._counterparts.get(live.parent) if live.parent else None
        if live.parent and parent is None:
            return
        label = live.kind, live.name
        siblings = self._children(parent).get(label, [])
        found = None
        if len(siblings) > 1:
            same = self._grouped((parent, label), siblings).get(self._fingerprint(live))
            found = same.popleft() if same else None
        if found:
            self._repeated.add(found)
        else:
            free = [step for step in siblings or () if step not in self._repeated]
            if not siblings and parent is None:
                free = list(self._turns)
            found = next((step for step in free if step.place == live.place), None)
            found = found or (free[0] if free and parent is None else None)
        if found:
            self._counterparts[live] = found

    def take(self, live: Step, ignoring: frozenset[str], *, again: bool) -> Step | None:
        """Return the recorded step that asks the same in its place, or else an unused one anywhere.

        With `again`, one that has been used will also do.
        """
        wanted = self._fingerprint(live, ignoring)
        found = self._counterparts.get(live)

        def is_spelt_alike(step: Step) -> bool:
            return not request_changes(step, live, self._mask, of_models="model" not in ignoring)

        is_in_place = found and found.start.gated and self._fingerprint(found, ignoring) == wanted
        if not (found and is_in_place and is_spelt_alike(found)):
            same = self._anywhere(live, ignoring).get(wanted, deque())
            turn = self._counterparts.get(live.root)
            ranked = sorted(same, key=lambda step: (step in self._used, step.root is not turn))
            free = (step for step in ranked if again or step not in self._used)
            found = next(filter(is_spelt_alike, free), None)
        if found:
            self._used.add(found)
            self._counterparts[live] = found
        return found

    def _children(self, parent: Step | None) -> dict[Hashable, list[Step]]:
        if parent not in self._siblings:
            labelled = self._siblings[parent] = defaultdict(list)
            for child in parent.children if parent else self._turns:
                labelled[child.kind, child.name].append(child)
        return self._siblings[parent]

    def _anywhere(self, live: Step, ignoring: frozenset[str]) -> dict[str, deque[Step]]:
        key = live.kind, live.name, ignoring
        if key in self._alike:
            return self._alike[key]
        steps = (step for turn in self._turns for step in (turn, *turn.walk()))
        alike = [s for s in steps if s.start.gated and (s.kind, s.name) == (live.kind, live.name)]
        return self._grouped(key, alike, ignoring)

    def _grouped(
        self, key: Hashable, steps: list[Step], ignoring: frozenset[str] = frozenset()
    ) -> dict[str, deque[Step]]:
        if key not in self._alike:
            groups = self._alike[key] = defaultdict(deque)
            for step in steps:
                groups[self._fingerprint(step, ignoring)].append(step)
        return self._alike[key]

    def _fingerprint(self, step: Step, ignoring: frozenset[str] = frozenset()) -> str:
        if (step, ignoring) not in self._fingerprints:
            made = fingerprint(step, ignoring=ignoring, mask=self._mask)
            self._fingerprints[step, ignoring] = made
        return self._fingerprints[step, ignoring]
