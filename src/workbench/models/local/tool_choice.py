"""Which tool a question needs, read from how much likelier it makes each tool's name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import cycle
from statistics import mean

from workbench.core.chat import ToolSpec
from workbench.core.messages import UserMessage
from workbench.core.text import one_line
from workbench.models.local.inference import continuation, next_token, one_of, prepare
from workbench.models.local.questions import asks_for_instructions, could_serve
from workbench.models.local.runtime import Runtime

_THRESHOLD = 4.0  # the rise in log-odds, over neutral questions, at which a tool is called
_THRESHOLD_FOR_HOW_TO = 6.0  # "How do I save a file?" names a tool's work without asking for it
_TASTE_IN_RANKING = 0.5  # taking out all of it favours the names that the model finds odd

_NO_TOOL = "chat"
_QUESTION_WIDTH = 600
_DESCRIPTION_WIDTH = 160
# Worked examples. Their tools are made up, and are never chosen.
_EXAMPLES = (
    ("tide_table", "Look up the tides at a harbour.", "When is high water in Dover?"),
    ("stock_price", "Look up the price of a share.", "How much is one Apple share?"),
    ("send_email", "Send an email to someone.", "Tell Ana by mail that I am late."),
)
_CHATS = (
    "Good morning!",
    "How do I install a plugin?",
    "Write a story about a fox.",
    "Why is the sky blue?",
    "I live in Leeds.",
    "What does the verbose option do?",
    "Who painted the Mona Lisa?",
    "How can I reset my password?",
)
_NEUTRAL = ("Tell me about Rome.", "How do I open a project?", "Thank you.", "What is a noun?")


class ToolChooser:
    """Chooses among one set of tools. Each tool's description doubles as its example request."""

    def __init__(self, runtime: Runtime, tools: Sequence[ToolSpec]) -> None:
        self._runtime = runtime
        self._tools = _by_label(tools)
        own = [(label, _summary(tool), _summary(tool)) for label, tool in self._tools.items()]
        routes = [*(example for example in _EXAMPLES if example[0] not in self._tools), *own]
        listing = "".join(f"\n- {label}: {description}" for label, description, _ in routes)
        self._task = UserMessage(
            f"Label each request with the tool it needs, or {_NO_TOOL} if it needs no tool."
            f"\nTools:{listing}"
        )
        self._shots = "".join(
            f"Request: {request}\nTool: {label}\n\nRequest: {chat}\nTool: {_NO_TOOL}\n\n"
            for (label, _, request), chat in zip(routes, cycle(_CHATS))
        )
        self._taste: dict[str, float] | None = None

    async def choose(self, question: str, *, required: bool = False) -> ToolSpec | None:
        taste = self._taste = self._taste or await self._calibrate()
        odds = await self._odds("choose", question)
        rises = {label: odds[label] - taste[label] for label in self._tools}
        threshold = _THRESHOLD_FOR_HOW_TO if asks_for_instructions(question) else _THRESHOLD
        ranks = {
            label: odds[label] - _TASTE_IN_RANKING * taste[label]
            for label, tool in self._tools.items()
            if required or (rises[label] >= threshold and could_serve(tool, question))
        }
        if not ranks:
            return None
        best = [label for label, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:  # names that share their first token tie, so the model finishes the name
            grammar = one_of(f" {label}\n" for label in best)
            finished = await continuation(
                self._runtime, "choose", [self._task], self._begun(question), grammar=grammar
            )
            best = [finished.text.strip()]
        return self._tools[best[0]]

    async def _calibrate(self) -> dict[str, float]:
        """Return the model's taste for each name: its odds when no tool is needed."""
        await prepare(self._runtime, [self._task], self._shots)
        neutral = [await self._odds("calibrate", text) for text in _NEUTRAL]
        return {label: mean(odds[label] for odds in neutral) for label in self._tools}

    async def _odds(self, purpose: str, question: str) -> dict[str, float]:
        """Return the log-odds of each label's first token against that of no tool."""
        top = (await next_token(self._runtime, purpose, [self._task], self._begun(question))).top

        def logprob(label: str) -> float:
            starts = (top[f" {label[:n]}"] for n in range(2, 65) if f" {label[:n]}" in top)
            return max(starts, default=min(top.values()))

        return {label: logprob(label) - logprob(_NO_TOOL) for label in self._tools}

    def _begun(self, question: str) -> str:
        return f"{self._shots}Request: {one_line(question, _QUESTION_WIDTH)}\nTool:"


def _summary(tool: ToolSpec) -> str:
    first = re.split(r"(?<=[.!?])\s|\n\n", tool.description.strip(), maxsplit=1)[0]
    return one_line(first or tool.name.replace("_", " "), _DESCRIPTION_WIDTH)


def _by_label(tools: Sequence[ToolSpec]) -> dict[str, ToolSpec]:
    labelled: dict[str, ToolSpec] = {}
    for tool in tools:
        label = tool.name.removeprefix("get_") or tool.name  # "get" is likely after any request
        if label.startswith(_NO_TOOL):
            label = f"use_{label}"
        while label in labelled:
            label += "_2"
        labelled[label] = tool
    return labelled
