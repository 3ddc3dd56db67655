"""The Tools pane: every call of the turn, and a switch for each tool."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from rich.console import Group
from rich.padding import Padding
from rich.text import Text
from textual.binding import Binding, BindingType

from workbench.core.steps import ChatStep, InvocationStep, Step, ToolStep
from workbench.core.text import one_line
from workbench.tui.background.session import ToolSwitch
from workbench.tui.panes.pane import Pane, PaneSubject
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.item_list import Deferred, Item, hint
from workbench.tui.widgets.strips import MUTED, Excerpt, Target, clipped, spread
from workbench.view.steps import StepView, hosted_view


class ToolsPane(Pane):
    TITLE = "Tools"
    KINDS = (ToolStep,)
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "choose", "Switch", show=False)]

    def describe(self, subject: PaneSubject) -> Iterator[Item]:
        turn = subject.turn
        calls = list(_rows(turn)) if turn else []
        yield from calls
        switches = subject.switches or (_offered(turn) if turn else {})
        if calls and switches:
            yield Item(Text())
        if not subject.tools_on and switches:
            yield hint("Tools are off. F2 switches them on.")
        for name, switch in switches.items():
            target = Target(part="switch", key=name) if subject.switches else None
            yield Item(_switch(name, switch, subject.tools_on), target)
        if not calls and not switches:
            yield hint(_why_none(turn))

    def badge(self, subject: PaneSubject) -> str:
        failures = _failures(subject.turn) if subject.turn else []
        return f"{len(failures) or ''}{' ✗' if any(failures) else ''}"

    def has_content(self, turn: Turn) -> bool:
        return bool(_failures(turn))

    def has_nothing(self, subject: PaneSubject) -> bool:
        offered = subject.switches or (subject.turn and _offered(subject.turn))
        return not offered and super().has_nothing(subject)

    def is_relevant(self, subject: PaneSubject) -> bool:
        return bool(subject.switches) or super().is_relevant(subject)

    def clicks_to_choose(self, target: Target) -> int:
        return 1 if target.part == "switch" else 2


def _why_none(turn: Turn | None) -> str:
    if turn is None:
        return "Functions in tools/*.py appear here."
    return "No tools were offered." if turn.steps(ChatStep) else "No model has been asked."


def _failures(turn: Turn) -> list[bool]:
    """Return for each call, of the program's tools or the provider's, whether it failed."""
    hosted = [call.failed for chat in turn.steps(ChatStep) for call in chat.hosted_calls]
    return [*hosted, *(bool(step.error) for step in turn.steps(ToolStep))]


def _rows(turn: Turn) -> Iterator[Item]:
    for step in _calls(turn):
        if isinstance(step, ChatStep):
            for number, call in enumerate(step.hosted_calls):
                row = _row(hosted_view(call), call.failed, _depth(step))
                yield Item(row, Target(step.id, "hosted", str(number)))
        else:
            yield Item(Deferred(_call, turn, step), Target(step.id))


def _calls(turn: Turn) -> list[Step]:
    """Return the tool calls and the invocations within them, each below its caller.

    A model call stands for the tools that its provider ran.
    """
    calls: list[Step] = [*turn.steps(ToolStep)]
    is_flat = all(call.parent is turn.root for call in calls)
    hosts = {chat for chat in turn.steps(ChatStep) if chat.hosted_calls}
    if is_flat and not hosts and len(turn.steps(InvocationStep)) < 2:
        return calls
    return [
        step
        for step in turn.root.walk()
        if step in hosts
        or isinstance(step, ToolStep)
        or (isinstance(step, InvocationStep) and _depth(step))
    ]


def _depth(step: Step) -> int:
    """Count the calls around `step`, from the outermost tool call in."""
    around = []
    while step.parent:
        step = step.parent
        if isinstance(step, ToolStep | InvocationStep):
            around.append(type(step))
    return len(around) - around[::-1].index(ToolStep) if ToolStep in around else 0


def _call(turn: Turn, step: Step) -> Padding:
    return _row(turn.view(step), bool(step.error), _depth(step))


def _row(view: StepView, has_failed: bool, depth: int) -> Padding:
    call = Group(spread(clipped(step_text.mark(view), step_text.call(view)), view.timing))
    if result := view.outcome:
        call.renderables.append(Excerpt(f"→ {result}", 2, "red" if has_failed else ""))
    return Padding(call, (0, 0, 0, 2 * min(depth, 6)))


def _offered(turn: Turn) -> dict[str, ToolSwitch]:
    """Return the switches as they stood when the turn was recorded."""
    chats = turn.steps(ChatStep)
    if not chats:  # only a request tells which were on
        return {}
    described = {t.name: t.description for chat in chats for t in chat.input.request.tools}
    if sent := chats[-1].request.verbatim:
        from workbench.protocols.registry import PROTOCOLS

        hosted = PROTOCOLS[sent.api].hosted_tools(sent.body) if sent.api in PROTOCOLS else []
        described |= {tool.name: "hosted" for tool in hosted}
    offered = {name: ToolSwitch(True, description) for name, description in described.items()}
    return {name: ToolSwitch(False) for name in turn.invocation.input.tools or ()} | offered


def _switch(name: str, switch: ToolSwitch, tools_on: bool) -> Text:
    active = switch.on and tools_on
    return clipped(
        ("[x] " if switch.on else "[ ] ", "green" if active else MUTED),
        (one_line(name), "" if active else MUTED),
        (" asks first" if switch.needs_approval else "", "yellow"),
        (f"  {one_line(switch.description, 160)}", MUTED),
    )
