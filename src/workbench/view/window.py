"""Where in a conversation the model's window begins, as its latest request shows it."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.core.invocation import Invocation
from workbench.core.messages import UserMessage
from workbench.core.steps import MemoryStep, Step
from workbench.memory.summary import QUESTION


def window_start(newest_first: Iterable[Step]) -> tuple[Step, str] | None:
    """Return the oldest turn that the model was last sent, and the words to put above it.

    None if it was sent all that it was told to remember, or if the turns do not show that.
    """
    turns = iter(newest_first)
    for oldest in turns:
        if calls := Invocation(oldest).chat_calls:
            break
    else:
        return None
    read = next((step for step in oldest.children_of(MemoryStep) if step.name == "read"), None)
    if read is None:
        return None
    remembered = {m for m in read.output.messages or () if isinstance(m, UserMessage)}
    asked = [m for m in calls[-1].request.messages if isinstance(m, UserMessage)]
    while asked and asked.pop().question == "":  # reprompts, and then the turn's own message
        pass
    left = sum(message in remembered and message != QUESTION for message in asked)
    for turn in filter(_was_remembered, turns):
        if not left:
            earlier = "are sent as a summary" if QUESTION in asked else "are not sent"
            return oldest, f"the model's window begins here · the turns above {earlier}"
        oldest, left = turn, left - 1
    return None


def _was_remembered(turn: Step) -> bool:
    return any(step.name == "write" for step in turn.children_of(MemoryStep))
