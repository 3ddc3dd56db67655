"""Taking erased turns out of the history that later turns were sent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from workbench.core.chat import ChatRequest
from workbench.core.event_fields import Payload
from workbench.core.events import Ended, Event, Started, Streamed
from workbench.core.messages import AiMessage, Message, ToolCall, ToolMessage, UserMessage
from workbench.core.payloads import ChatInput, ChatOutput, ModerationInput
from workbench.core.steps import MemoryStep, Step
from workbench.memory import summary
from workbench.memory.trimming import shortened

PRUNED = "[pruned]"
P = TypeVar("P", bound=Payload)
_QUOTED_CHARACTERS = 1000  # of each message, in the prompt that rewrites a query


def remembered_turns(root: Step) -> list[tuple[Message, ...]]:
    """Return what an invocation, with those nested in it, gave a memory to keep."""
    writes = (step for step in root.walk() if isinstance(step, MemoryStep) and step.name == "write")
    return [turn for step in writes if (turn := step.input.messages)]


class Eraser:
    """Puts a placeholder for each message of some turns, so that the history keeps its shape.

    There is no telling what a summary has of those turns, so all summaries go too.
    """

    def __init__(self, turns: Iterable[Sequence[Message]]) -> None:
        self._turns: dict[Message, list[tuple[Message, ...]]] = {}
        for turn in sorted(turns, key=len, reverse=True):
            self._turns.setdefault(turn[0], []).append(tuple(turn))

    def events(self, events: Sequence[Event]) -> list[Event] | None:
        """Return one invocation's events without the turns, or None if it was sent none of them."""
        if not self._turns:
            return None
        found: dict[Message, None] = {}
        changed: list[Event] = []
        for event in _without_summary_calls(events, found):
            if isinstance(event, Started):
                if (input := self._payload(event.input, found)) != event.input:
                    event = replace(event, input=input, stored=None)
            elif isinstance(event, Ended):
                output = self._payload(event.output, found)
                if output != event.output:
                    event = replace(event, output=output, stored=None)
            changed.append(event)
        return changed if found else None

    def _payload(self, given: P, found: dict[Message, None]) -> P:
        payload = given.fields()
        changed: dict[str, object] = {}
        if "messages" in payload:
            changed["messages"] = self._history(payload["messages"], found)
        if request := payload.get("request"):
            history = self._history(request.messages, found)
            if len(history) == 1:
                history = (_without_quotes(history[0], found),)
            if history != request.messages:
                changed["request"] = replace(request, messages=history)
        if isinstance(given, ModerationInput) and given.texts:  # what moderation read
            erased = {message.text for message in found}
            changed["texts"] = tuple(PRUNED if t in erased else t for t in payload["texts"])
        return msgspec.structs.replace(given, **changed)

    def _history(
        self, messages: Sequence[Message], found: dict[Message, None]
    ) -> tuple[Message, ...]:
        history = tuple(messages)
        for start, message in enumerate(messages):
            if start and messages[start - 1] == summary.QUESTION:
                found[message] = None
                history = (*history[:start], _placeholder(message), *history[start + 1 :])
            for turn in self._turns.get(message, ()):
                end = start + len(turn)
                if list(map(shortened, history[start:end])) == list(map(shortened, turn)):
                    found.update(dict.fromkeys(turn))
                    history = (*history[:start], *map(_placeholder, turn), *history[end:])
        return history


def _without_summary_calls(events: Sequence[Event], found: dict[Message, None]) -> Iterator[Event]:
    """Leave of each call that wrote a summary only its model, its time and its cost."""
    calls: set[str] = set()
    below: set[str] = set()
    for event in events:
        match event:
            case Started() if event.parent in calls or event.parent in below:
                below.add(event.step)
            case Started(name=summary.PURPOSE, input=ChatInput() as asked):
                calls.add(event.step)
                found.update(dict.fromkeys(asked.request.messages))
                asked = msgspec.structs.replace(asked, request=ChatRequest((UserMessage(PRUNED),)))
                event = replace(event, input=asked, stored=None)
            case Ended(output=ChatOutput(response)) if response and event.step in calls:
                output = ChatOutput(replace(response, message=AiMessage(PRUNED)))
                event = replace(event, output=output, stored=None)
            case Streamed() if event.step in calls:
                continue
        if event.step not in below:
            yield event


def _without_quotes(prompt: Message, erased: Iterable[Message]) -> Message:
    text = prompt.text
    for message in erased:
        if said := getattr(message, "question", None) or message.text:
            line = f"\n{message.role}: {said[:_QUOTED_CHARACTERS]}\n"
            text = text.replace(line, f"\n{message.role}: {PRUNED}\n")
    return prompt if text == prompt.text else UserMessage(text)


def _placeholder(message: Message) -> Message:
    match message:
        case AiMessage():
            calls = tuple(ToolCall(call.id, call.name, "{}") for call in message.tool_calls)
            return AiMessage(message.text and PRUNED, calls)
        case ToolMessage():
            return ToolMessage(message.call_id, message.name, PRUNED, message.failed)
    return type(message)(PRUNED)
