"""Events sorted into turns: what every widget reads, in a live chat and in a replay alike."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from workbench.core.errors import WorkbenchError
from workbench.core.events import Ended, Event, Failure, Progressed, Started
from workbench.core.invocation import Invocation
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.core.steps import ModelStep, Step, StepTree
from workbench.core.totals import Spent
from workbench.view.steps import StepView, step_view

if TYPE_CHECKING:
    from workbench.traces.store import StoredTurns

S = TypeVar("S", bound=Step)


class Turn:
    """One outermost invocation. Each has a tree of its own, so a replay rewinds only that."""

    def __init__(self, number: int, events: Iterable[Event] = ()) -> None:
        self.number = number
        self.events: list[Event] = []
        self.spent = Spent()
        self.interrupted = False
        """Whether its events stop for good before it ends."""
        self.revisions: Counter[str] = Counter()
        """By the id of each of the root's children, how often it or a step below it has changed."""
        self._tree = StepTree()
        self._spent_before: list[Spent] = []
        self._by_kinds: dict[tuple[type[Step], ...], list[Any]] = {}
        for event in events:
            self.add(event)

    def add(self, event: Event) -> Spent | None:
        """Fold `event` in, and return what it cost if it ends a model call."""
        step = self._tree.add(event)
        if not self.events:
            self.root.place = f"turn{self.number}"
        self.events.append(event)
        self._changed(step, event)
        if type(event) is Ended and isinstance(step, ModelStep):
            spent = Spent.by(step)
            self._spent_before.append(self.spent)
            self.spent += spent
            return spent
        return None

    def undo(self) -> None:
        """Take back the latest event."""
        event = self.events.pop()
        step = self.step(event.step)
        self._tree.undo(event)
        self._changed(step, event)
        if type(event) is Ended and isinstance(step, ModelStep):
            self.spent = self._spent_before.pop()

    def _changed(self, step: Step | None, event: Event) -> None:
        if step and type(event) is Started:
            for kinds, found in self._by_kinds.items():
                if isinstance(step, kinds):
                    found.append(step) if step.id in self._tree.steps else found.pop()
        while step and step.parent and step.parent.parent:
            step = step.parent
        if step:
            self.revisions[step.id] += 1

    @property
    def root(self) -> Step:
        return self._tree.roots[0]

    @property
    def invocation(self) -> Invocation:
        return Invocation(self.root)

    @property
    def running(self) -> bool:
        return self.root.end is None and not self.interrupted

    def view(self, step: Step) -> StepView:
        return step_view(step, running=self.running)

    def step(self, step_id: str) -> Step | None:
        return self._tree.steps.get(step_id)

    def steps(self, *kinds: type[S]) -> list[S]:
        """Its steps of these kinds in start order, those of nested invocations too."""
        if kinds not in self._by_kinds:
            self._by_kinds[kinds] = [s for s in self._tree.steps.values() if isinstance(s, kinds)]
        return self._by_kinds[kinds][:]


class _UnreadTurn(Turn):
    """A stored turn, which is read when something more than its number is first asked for."""

    def __init__(self, number: int, stored: StoredTurns) -> None:
        self.number, self._stored = number, stored

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or "events" in vars(self):
            raise AttributeError(name)
        id, now = self._stored.ids[self.number - 1], time.time()
        try:
            events = self._stored.events(self.number - 1)
            failure = Failure("no_trace", "This turn has been erased from the store.")
        except WorkbenchError as error:
            events, failure = (), Failure(error.code, str(error))
        stand_in = (
            Started(id, now, None, "turn", InvocationInput()),
            Ended(id, now, "failed", InvocationOutput(), failure),
        )
        super().__init__(self.number, events or stand_in)
        self.interrupted = self.running
        return getattr(self, name)


class Turns:
    """The turns on a screen, in order."""

    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self._turns = list(turns)
        self._by_step: dict[str, Turn] = {}
        self.spent = sum((turn.spent for turn in self._turns), Spent())
        self._unread_ids: list[str] = []

    @classmethod
    def stored(
        cls,
        events: Iterable[Event],
        earlier: StoredTurns | None = None,
        *,
        running: Collection[str] = (),
    ) -> Turns:
        """Fold events that no more will follow, so a turn that has not ended was interrupted.

        But for those whose ids are in `running`, which another process is still running.
        """
        turns = cls()
        if earlier:
            turns._turns = [_UnreadTurn(n + 1, earlier) for n in range(len(earlier.ids))]
            turns.spent, turns._unread_ids = earlier.spent, earlier.ids
        unread = len(turns)
        for event in events:
            turns.add(event)
        for turn in turns._turns[unread:]:
            turn.interrupted, turn.root.runs_elsewhere = turn.running, turn.root.id in running
        return turns

    def add(self, event: Event) -> Turn | None:
        """Fold `event` in, and return its turn."""
        if isinstance(event, Started):
            turn = self._by_step.get(event.parent or "")
            if turn is None:
                turn = Turn(len(self._turns) + 1)
                self._turns.append(turn)
            self._by_step[event.step] = turn
        else:
            turn = None if isinstance(event, Progressed) else self._by_step.get(event.step)
        if turn and (spent := turn.add(event)):
            self.spent += spent
        return turn

    @property
    def ids(self) -> list[str]:
        return self._unread_ids + [turn.root.id for turn in self._turns[len(self._unread_ids) :]]

    @property
    def last(self) -> Turn | None:
        return self._turns[-1] if self._turns else None

    def __len__(self) -> int:
        return len(self._turns)

    def __iter__(self) -> Iterator[Turn]:
        return iter(self._turns)

    def __getitem__(self, index: int) -> Turn:
        return self._turns[index]

    def before(self, number: int) -> list[Turn]:
        return self._turns[: number - 1]
