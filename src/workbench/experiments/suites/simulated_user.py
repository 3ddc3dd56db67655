"""A model that plays the user of a case. Each message is an invocation of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from workbench.core import gate
from workbench.core.errors import OutputError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, UserMessage
from workbench.core.payloads import InvocationInput, InvocationOutput
from workbench.core.steps import Step
from workbench.experiments.suites.checks import transcript
from workbench.experiments.suites.format import UserTable
from workbench.models.protocols import ChatModel
from workbench.models.review import review

# Recordings hold these words, so a change to them makes every such case stale. A small model that
# is told to be the user, or is shown the chat as JSON, answers as an assistant would.
_TASK = "You write test conversations. Answer in JSON, with the key `{key}`."
_IS_MET = "Has the assistant already given the user all that this goal needs?"
_WRITE = (
    "Write the {which} short question or request that the user sends to the assistant to reach "
    "this goal."
)


async def next_message(
    model: ChatModel, case: str, user: UserTable, said: Sequence[Message], turns: int
) -> str | None:
    """Return what the user says after `turns`, or None to stop. They see no tool's result."""
    lines = [
        f"{'User' if isinstance(message, UserMessage) else 'Assistant'}: {message.text}"
        for message in said
        if isinstance(message, UserMessage | AiMessage) and message.text
    ]
    shown = f"The chat so far:\n{transcript(lines)}\n\n" if lines else ""
    shown += f"The user's goal: {user.goal}\n\n"

    async def ask(question: str, key: str, kind: str) -> Json:
        fields = {key: {"type": kind}}
        return (await review(model, "user", _TASK.format(key=key), shown + question, fields))[key]

    details = InvocationInput(case=case, simulated_user=True)
    with gate.invocation("user", "", {"case": case, "turns": turns}, details=details) as (step, _):
        is_met = bool(turns and await ask(_IS_MET, "goal_met", "boolean"))
        message = None
        if not is_met and turns < user.max_turns:
            question = _WRITE.format(which="next" if lines else "first")
            if not (message := str(await ask(question, "user_asks", "string")).strip()):
                raise OutputError("Its message is empty, and its goal is not met.", text="")
        ending = f"The goal is {'met' if is_met else 'not met'}."
        step.output = InvocationOutput(text=message or ending, value={"goal_met": is_met})
    return message


def was_goal_met(calls: Iterable[Step]) -> bool:
    return any(Invocation(call).output == {"goal_met": True} for call in calls)
