"""The tree of steps that a list of events folds into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.events import Channel, Ended, Event, Failure, Noted, Payload, Started, Streamed

Status: TypeAlias = Literal["running", "ok", "failed", "cancelled"]
MODEL_CALL_KINDS = frozenset({"chat", "embedding", "scoring", "moderation", "decision"})
_BUILT_IN_MODELS = ("local", "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2")


@dataclass(eq=False)
class Step:
    """One step, as far as its events have told."""

    start: Started
    parent: Step | None = field(repr=False)
    place: str
    """Its part of the address: `turn2` for a root, else as in `tool:add#1`."""
    end: Ended | None = None
    children: list[Step] = field(default_factory=list, repr=False)
    notes: list[Noted] = field(default_factory=list, repr=False)
    pieces: list[Streamed] = field(default_factory=list, repr=False)

    @property
    def id(self) -> str:
        return self.start.step

    @property
    def kind(self) -> str:
        return self.start.kind

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def input(self) -> Payload:
        return self.start.input

    @property
    def output(self) -> Payload:
        return self.end.output if self.end else {}

    @property
    def status(self) -> Status:
        return self.end.status if self.end else "running"

    @property
    def error(self) -> Failure | None:
        return self.end.error if self.end else None

    @property
    def reused(self) -> bool:
        return self.end is not None and self.end.reused

    @property
    def seconds(self) -> float | None:
        return self.end.time - self.start.time if self.end else None

    @property
    def address(self) -> str:
        """Its place in the tree, as in `turn2/tool:add#1/chat#0`."""
        return f"{self.parent.address}/{self.place}" if self.parent else self.place

    @property
    def root(self) -> Step:
        return self.parent.root if self.parent else self

    @property
    def request(self) -> ChatRequest | None:
        return self.input.get("request")

    @property
    def response(self) -> ChatResponse | None:
        return self.output.get("response")

    @property
    def usage(self) -> Usage | None:
        """The tokens of this step alone, if it is a model call that reported them."""
        if response := self.response:
            return response.usage
        reported = self.output.get("usage") if self.kind in MODEL_CALL_KINDS else None
        return Usage.from_json(reported) if reported else None

    @property
    def cost(self) -> float | None:
        """In US dollars, if it is a model call whose price is known."""
        if self.kind not in MODEL_CALL_KINDS:
            return None
        cost = self.response.cost if self.response else self.output.get("cost")
        return 0.0 if cost is None and self.is_embedded else cost

    @property
    def is_embedded(self) -> bool:
        """Whether its model ran in the process. Traces tell that by the name and the address."""
        name = str(self.input.get("model"))
        if not (name in _BUILT_IN_MODELS or name.startswith("hf:") or name.endswith(".gguf")):
            return False
        return not any(str(step.input.get("url")).startswith("https:") for step in self.children)

    @property
    def seconds_to_first_token(self) -> float | None:
        return self.pieces[0].time - self.start.time if self.pieces else None

    def streamed(self, channel: Channel = "text") -> str:
        return "".join(piece.text for piece in self.pieces if piece.channel == channel)

    def noted(self, kind: str) -> list[Payload]:
        return [note.data for note in self.notes if note.kind == kind]

    def walk(self, *, nested: bool = True) -> Iterator[Step]:
        """Yield the steps below this one, depth first.

        With `nested=False`, a nested invocation is yielded but not entered.
        """
        waiting = self.children[::-1]
        while waiting:
            step = waiting.pop()
            yield step
            if nested or step.kind != "invocation":
                waiting.extend(reversed(step.children))


class StepTree:
    """Folds events into steps one at a time, so it serves live turns and stored ones alike."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.roots: list[Step] = []
        self.steps: dict[str, Step] = {}
        self._occurrences: Counter[tuple[str, str]] = Counter()
        for event in events:
            self.add(event)

    def add(self, event: Event) -> Step | None:
        """Fold `event` in, and return the step that it belongs to."""
        if isinstance(event, Started):
            return self._start(event)
        step = self.steps.get(event.step)
        if step is not None:
            match event:
                case Streamed():
                    step.pieces.append(event)
                case Ended():
                    step.end = event
                case Noted():
                    step.notes.append(event)
        return step

    def _start(self, event: Started) -> Step:
        parent = self.steps.get(event.parent) if event.parent else None
        if parent is None:
            step = Step(event, None, f"turn{len(self.roots) + 1}")
            self.roots.append(step)
        else:
            label = f"{event.kind}:{event.name}" if event.name else event.kind
            step = Step(event, parent, f"{label}#{self._occurrences[parent.id, label]}")
            self._occurrences[parent.id, label] += 1
            parent.children.append(step)
        self.steps[step.id] = step
        return step
