"""The words of steps and turns as Rich text, for the transcript, the panes and the timeline."""

from __future__ import annotations

from rich.text import Text

from workbench.core.chat import Usage
from workbench.core.messages import UserMessage
from workbench.core.steps import (
    AgentStep,
    ApprovalStep,
    ChatStep,
    DecisionStep,
    GuardrailStep,
    HumanStep,
    ModelStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line
from workbench.tui.turns import Turn
from workbench.tui.widgets.drawing import MUTED, clipped
from workbench.view.figures import count
from workbench.view.steps import StepView, step_view


def view(turn: Turn, step: Step) -> StepView:
    return step_view(step, running=turn.running)


def mark(view: StepView) -> Text:
    sign, style = view.sign
    return Text(sign, MUTED if style == "dim" else style)


def call(view: StepView) -> Text:
    return clipped((view.name, "bold"), (f"({view.arguments or ''})", MUTED))


def tokens(usage: Usage | None) -> str:
    return f"{count(usage.input_tokens)} in · {count(usage.output_tokens)} out" if usage else ""


def question(turn: Turn) -> UserMessage | None:
    """Return what the user said to begin the turn, if a user began it."""
    invocation = turn.invocation
    if message := invocation.user_message:
        return message
    given = invocation.input
    if isinstance(text := given.message or given.arguments.get("message"), str):
        return UserMessage(text)
    for chat in invocation.chat_calls[:1]:  # imported traces have no prompt step
        messages = reversed(chat.request.messages)
        return next((message for message in messages if isinstance(message, UserMessage)), None)
    return None


def activity(turn: Turn) -> str:
    """Return what a running turn is waiting for."""
    doing, step = "working", turn.root
    while running := [child for child in step.children if child.end is None]:
        step = running[-1]
        name = one_line(step.name or (step.input.model if isinstance(step, ModelStep) else ""), 40)
        match step:
            case ChatStep() if step.pieces:
                thinking = step.pieces[-1].channel == "reasoning"
                doing = f"{name} is {'thinking' if thinking else 'writing'}"
            case ChatStep() | DecisionStep():
                doing = f"waiting for {name}"
            case ToolStep() | AgentStep():
                doing = f"running {name}"
            case RetrievalStep():
                doing = "searching the documents"
            case GuardrailStep():
                doing = f"checking with {name}"
            case ApprovalStep() | HumanStep():
                doing = "waiting for you"
    return doing
