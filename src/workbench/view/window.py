"""Where in a conversation the model's window begins, as its latest request shows it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.core.invocation import Invocation
from workbench.core.messages import UserMessage
from workbench.core.steps import MemoryStep, Step
from workbench.memory.summary import QUESTION


@dataclass(frozen=True)
class SentWindow:
    """How many earlier turns a turn's last request held."""

    turns: int
    has_summary: bool

    @classmethod
    def of(cls, turn: Step) -> SentWindow | None:
        """None if the turn read no memory, or asked no model itself."""
        calls = Invocation(turn).chat_calls
        read = next((step for step in turn.children_of(MemoryStep) if step.name == "read"), None)
        if read is None or not calls:
            return None
        remembered = {m for m in read.output.messages or () if isinstance(m, UserMessage)}
        asked = [m for m in calls[-1].request.messages if isinstance(m, UserMessage)]
        while asked and asked.pop().question == "":  # reprompts, and then the turn's own message
            pass
        return cls(sum(m in remembered and m != QUESTION for m in asked), QUESTION in asked)

    @property
    def words(self) -> str:
        earlier = "summarised" if self.has_summary else "not sent"
        return f"the model's window begins here · above: {earlier}"

    def reach(self, earlier_newest_first: Iterable[Step]) -> int | None:
        """Return how many turns back it begins, or None if no remembered turn lies before it."""
        left, reach = self.turns, 0
        for back, turn in enumerate(earlier_newest_first, 1):
            if any(step.name == "write" for step in turn.children_of(MemoryStep)):
                if not left:
                    return reach
                left, reach = left - 1, back
        return None
