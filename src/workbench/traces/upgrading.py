"""The events of an older trace, brought to today's version as they are loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.core.events import Event, Started
from workbench.core.payloads import ChatInput, HttpInput, InvocationInput
from workbench.core.verbatim import VerbatimBody
from workbench.protocols.dialect import Dialect
from workbench.protocols.registry import PROTOCOLS


def upgraded(events: Sequence[Event], version: int) -> tuple[Event, ...]:
    for step in _STEPS[version - 1 :]:
        events = step(events)
    return tuple(events)


def _reconstruct_calls(events: Sequence[Event]) -> list[Event]:
    """Version 1 held a request's neutral form, and of a recorded program's also its parameters."""
    recorded: set[str] = set()
    sent: dict[str | None, HttpInput] = {}
    for event in events:
        match event:
            case Started(input=InvocationInput(recorded_by="record")):
                recorded.add(event.step)
            case Started(input=HttpInput() as http):
                sent[event.parent] = http

    def reconstructed(event: Event) -> Event:
        if not isinstance(event, Started) or not isinstance(call := event.input, ChatInput):
            return event
        http = sent.get(event.step) if event.parent in recorded else None
        request = replace(call.request, verbatim=_body(call, http)) if http else call.request
        input = ChatInput(call.model, call.attempt, request, reconstructed=True)
        stored = event.stored and event.stored | {
            "input": event.stored.get("input", {}) | {"reconstructed": True}
        }
        return replace(event, input=input, stored=stored)

    return list(map(reconstructed, events))


def _body(call: ChatInput, http: HttpInput) -> VerbatimBody | None:
    protocol, kept = PROTOCOLS.get(http.api or ""), http.parameters
    if protocol is None or kept is None:
        return None
    pointers = {key: kept[key] for key in protocol.history_pointers if kept.get(key)}
    if pointers and any(message.role == "assistant" for message in call.request.messages):
        # Which of the messages the server held is not known, so all of them are sent.
        kept = {key: value for key, value in kept.items() if key not in pointers}
    content, _ = protocol.content(call.request, Dialect(protocol.name, "", frozenset()))
    body = {**kept, **content, protocol.history_key: []}
    if type(hosted := kept.get("tools")) is list:
        body["tools"] = [*hosted, *content.get("tools", ())]
    return VerbatimBody(protocol.name, body, call.model, bool(kept.get("stream")), http.origin)


_STEPS = [_reconstruct_calls]
"""The first leads from version 1 to version 2."""
