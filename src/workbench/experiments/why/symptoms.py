"""What is to be explained, and which model call of a trace shows it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.core.errors import UsageError
from workbench.core.messages import AiMessage
from workbench.core.patterns import user_pattern
from workbench.core.steps import ChatStep, Step, ToolStep
from workbench.core.text import caseless, one_line
from workbench.rerun.subjects import step_at
from workbench.traces.file import Trace
from workbench.view.parts import Part

_WORDS = {
    "says": "says {}",
    "lacks": "does not say {}",
    "regex": "matches {}",
    "calls": "calls {}",
    "judge": "meets the rubric {}",
}


def holds(text: str, words: str) -> bool:
    """Letter case and the kind of space do not count, and 30 is not found in 300."""
    text, words = (" ".join(caseless(one).split()) for one in (text, words))
    before, after = r"(?<!\d)" * words[:1].isdigit(), r"(?!\d)" * words[-1:].isdigit()
    return re.search(before + re.escape(words) + after, text) is not None


def answer_text(answer: AiMessage) -> str:
    calls = (f"{call.name}({call.arguments})" for call in answer.tool_calls)
    return "\n".join(filter(None, [answer.text, *calls]))


@dataclass(frozen=True)
class Symptom:
    kind: Literal["says", "lacks", "regex", "calls", "judge"]
    text: str

    def __post_init__(self) -> None:
        if not self.text.strip():
            raise UsageError(f"--{self.kind} is empty. Give the text to look for.")
        if self.kind == "regex":
            try:
                user_pattern(self.text)
            except ValueError as error:
                raise UsageError(f"--regex is not a regular expression: {error}.") from None

    @property
    def words(self) -> str:
        """As they follow "The answer"."""
        shown = one_line(self.text)
        return _WORDS[self.kind].format(shown if self.kind == "calls" else f"“{shown}”")

    def shows_in(self, answer: AiMessage) -> bool | None:
        """None if only a judge can tell."""
        match self.kind:
            case "says" | "lacks":
                return holds(answer_text(answer), self.text) == (self.kind == "says")
            case "regex":
                return user_pattern(self.text).is_found_in(answer_text(answer))
            case "calls":
                return any(call.name == self.text for call in answer.tool_calls)
        return None

    def prior(self, part: Part) -> float:
        """A part that names the symptom is tried sooner. It needs the same proof as any other."""
        if self.kind == "calls" and part.kind == "tool" and part.text.startswith(self.text):
            return 30 if part.name == self.text else 1
        if self.kind == "regex":
            return 8 if user_pattern(self.text).is_found_in(part.text) else 1
        return 8 if holds(part.text, self.text) else 1


def call_showing(trace: Trace, symptom: Symptom, step: str | None = None) -> ChatStep:
    """Return the latest call whose answer shows it. What is lacking or judged needs the last."""
    calls = answered_calls(trace, step)
    for call in calls[-1:] if symptom.kind in ("lacks", "judge") else calls[::-1]:
        if call.response and symptom.shows_in(call.response.message) is not False:
            return call
    last = calls[-1].response.message if calls[-1].response else AiMessage()
    raise UsageError(
        f"The trace does not show this: no answer {symptom.words}. "
        f"The last one is: {one_line(answer_text(last), 200)}",
        code="no_symptom",
    )


def answered_calls(trace: Trace, step: str | None = None) -> list[ChatStep]:
    """Return the calls that a step stands for: itself, those below it, or the one that asked."""
    tops: Sequence[Step] = trace.tree.roots
    if step is not None:
        found = step_at(trace, step)
        tops = [found]
        if isinstance(found, ToolStep) and found.parent:
            before = found.parent.children[: found.parent.children.index(found)]
            tops = [other for other in before if isinstance(other, ChatStep) and not other.name][
                -1:
            ]
    calls = [
        call
        for top in tops
        for call in (top, *top.walk())
        if isinstance(call, ChatStep) and call.response and (call is top or not call.name)
    ]
    if not (calls := [call for call in calls if call.request.messages]):
        raise UsageError(
            f"{one_line(step or 'The trace')} holds no chat model's answer with its request, so "
            "there is nothing to ask again. `workbench replay TRACE --steps` lists the steps.",
            code="no_symptom",
        )
    return calls
