"""The tool calls of some turns, as expectations count them: all that a model asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json
from workbench.core.steps import ChatStep, Step, ToolStep
from workbench.interop.importing.final_answers import calls_to_run
from workbench.interop.importing.steps import tool_input


@dataclass(frozen=True, eq=False)
class AskedCall:
    """`step` is None where the provider ran the tool, or the program sent no result for it."""

    name: str
    arguments: Json
    time: float
    step: ToolStep | None = None


def asked_calls(turns: Iterable[Invocation]) -> list[AskedCall]:
    """Those of nested invocations count too, as a workflow has none of its own."""
    return [call for turn in turns for call in sorted(_in(turn.step), key=lambda call: call.time)]


def _in(turn: Step) -> Iterator[AskedCall]:
    steps = list(turn.walk())
    tools = [step for step in steps if isinstance(step, ToolStep)]
    chats = [step for step in steps if isinstance(step, ChatStep) and not step.name]
    for tool in tools:
        yield AskedCall(tool.name, tool.input.arguments, tool.start.time, tool)
    # A log may lack the ids, so the calls past a tool's number of steps are those without one.
    ids = {tool.input.call_id for tool in tools}
    asked = [(c, call) for c in chats if c.response for call in calls_to_run(c.response.message)]
    left = Counter(tool.name for tool in tools)
    for chat, call in sorted(asked, key=lambda pair: pair[1].id not in ids):
        left[call.name] -= 1
        if left[call.name] < 0:
            yield AskedCall(call.name, tool_input(call).arguments, chat.start.time)
    for chat in chats:
        yield from (AskedCall(c.name, c.arguments, chat.start.time) for c in chat.hosted_calls)
