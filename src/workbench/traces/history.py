"""What had been said at a point of a trace."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.core.invocation import Invocation
from workbench.core.messages import AiMessage, Message, SystemMessage, UserMessage
from workbench.core.steps import ChatStep, InvocationStep, MemoryStep, Step


def history_at(step: Step) -> tuple[Message, ...]:
    """Return what a memory would hold once `step` has ended; for a turn, after all of it.

    System messages, injected sources and rejected answers are left out, as from any memory.
    """
    while step.parent and step.parent.parent:
        step = step.parent
    turn = Invocation(step.root)
    calls = turn.chat_calls
    if isinstance(step, ChatStep) and step.response and not step.response.message.tool_calls:
        return _spoken((*step.request.messages, step.response.message))
    later = [call for call in calls if call is not step and call.start.time >= step.start.time]
    if step.parent and later:
        return _spoken(later[0].request.messages)
    memory = {child.name: child for child in step.root.children_of(MemoryStep)}
    if "read" in memory:
        history = memory["read"].output.messages or ()
        for change in (child.input for child in step.root.children_of(MemoryStep)):
            if change.replaces:
                history = change.messages + history[change.replaces :]
        return (*history, *(memory["write"].input.messages if "write" in memory else ()))
    asked = calls[-1].request.messages if calls else ()
    answer = step.root.output.messages if isinstance(step.root, InvocationStep) else ()
    return _spoken((*asked, *answer))


def _spoken(messages: Iterable[Message]) -> tuple[Message, ...]:
    kept: list[Message] = []
    for message in messages:
        if isinstance(message, UserMessage) and message.question:
            kept.append(UserMessage(message.question, message.attachments))
        elif isinstance(message, UserMessage) and message.question == "":
            if kept and isinstance(kept[-1], AiMessage):  # the answer that this reprompt rejects
                kept.pop()
        elif not isinstance(message, SystemMessage):
            kept.append(message)
    while kept and isinstance(kept[-1], UserMessage):
        kept.pop()
    return tuple(kept)
