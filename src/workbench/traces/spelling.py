"""How two requests differ beyond their neutral form: in any key that their protocol sent.

A side that does not hold something, as a reconstructed call may not, is not compared on it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from workbench.core.chat import ChatRequest, request_values
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import Message, message_values
from workbench.core.payloads import ChatInput
from workbench.core.verbatim import abbreviate
from workbench.protocols.body import groups, sent_items
from workbench.protocols.dialect import Dialect
from workbench.protocols.interface import WireProtocol
from workbench.protocols.registry import PROTOCOLS
from workbench.traces.fingerprints import Mask, canonical, comparable_messages

Difference: TypeAlias = tuple[str, str | None, str | None]
"""A place in the body, and its JSON before and after. None is absent."""


def spelling_differences(
    before: ChatInput, after: ChatInput, mask: Mask | None = None, *, of_models: bool = True
) -> Iterator[Difference]:
    """Leave out what the neutral forms differ in. `of_models` counts what the models add."""
    old, new = before.request.verbatim, after.request.verbatim
    is_whole = not (before.reconstructed or after.reconstructed)
    if of_models and is_whole:
        if before.api and after.api and before.api != after.api:
            yield "api", before.api, after.api
        if before.api and after.api:
            yield from _differences("", before.extra_body or {}, after.extra_body or {}, mask)
    if old is None or new is None:
        return
    if old.api != new.api or old.api not in PROTOCOLS:
        if old.api != new.api and is_whole and (before.api, after.api) != (old.api, new.api):
            yield "api", old.api, new.api
        return
    protocol = PROTOCOLS[old.api]
    if is_whole and old.origin and new.origin:  # only the proxy sees headers
        for name in protocol.feature_headers:
            if old.headers.get(name) != new.headers.get(name):
                yield f"the header {name}", old.headers.get(name), new.headers.get(name)
    yield from _of_frames(protocol, before.request, after.request, mask, is_whole)
    if is_whole:
        yield from _of_messages(protocol, before.request.messages, after.request.messages, mask)


def _of_frames(
    protocol: WireProtocol, old: ChatRequest, new: ChatRequest, mask: Mask | None, is_whole: bool
) -> Iterator[Difference]:
    (before, read_before), (after, read_after) = (
        _frame(protocol, one, is_whole) for one in (old, new)
    )
    # A setting that we model is reported under its own name, if the requests differ in it.
    ours = [_our_spelling(protocol, read) for read in (read_before, read_after)]
    explained = {place for place, _, _ in _differences("", ours[0], ours[1], mask)}
    for names in protocol.synonyms:
        explained.update(names if explained.intersection(names) else ())
    if not is_whole or _content(read_before) != _content(read_after):
        for frame, request in ((before, old), (after, new)):
            assert request.verbatim
            body = request.verbatim.body
            plain = protocol.without_hosted_tools(body)
            for key in frame.keys() & protocol.content_keys:
                listed = body[key] if type(body[key]) is list and key == "tools" else ()
                frame[key] = [item for item in listed if item not in plain.get(key, ())]
                if not frame[key]:
                    del frame[key]
    yield from (
        found for found in _differences("", before, after, mask) if found[0] not in explained
    )


def _frame(
    protocol: WireProtocol, request: ChatRequest, is_whole: bool
) -> tuple[JsonObject, ChatRequest]:
    """Return what is compared of a frame, and its neutral reading."""
    sent = request.verbatim
    assert sent
    read = replace(protocol.read_frame(sent.body), verbatim=sent)
    passed_over = {"model", *protocol.uncompared_keys, *[protocol.history_key] * (not is_whole)}
    known = request_values(read)
    frame = {key: abbreviate(v, known) for key, v in sent.body.items() if key not in passed_over}
    if sent.held and sent.held.count:  # an id is new in each run, and gives way to its messages
        for key in frame.keys() & protocol.history_pointers:
            del frame[key]
            frame |= {key: "(the messages)"} if is_whole else {}
        frame |= {f"{key} before": value for key, value in sent.held.root.items()}
    return frame, read


def _our_spelling(protocol: WireProtocol, read: ChatRequest) -> JsonObject:
    written = protocol.parameters(read, Dialect(protocol.name, "", frozenset()), False)
    return {key: abbreviate(value, request_values(read)) for key, value in written.items()}


def _content(read: ChatRequest) -> object:
    return [message.text for message in read.messages], sorted(tool.name for tool in read.tools)


def _of_messages(
    protocol: WireProtocol, before: Sequence[Message], after: Sequence[Message], mask: Mask | None
) -> Iterator[Difference]:
    for number, (old, new) in enumerate(zip(groups(before), groups(after), strict=False)):
        if not (old[0].verbatim and new[0].verbatim) or old[0].verbatim is new[0].verbatim:
            continue
        sides = [_spelt(protocol, group) for group in (old, new)]
        if None in sides or canonical(sides[0]) == canonical(sides[1]):
            continue
        if canonical(comparable_messages(old), mask) == canonical(comparable_messages(new), mask):
            yield from _differences(f"message {number + 1}", sides[0], sides[1], mask)


def _spelt(protocol: WireProtocol, group: Sequence[Message]) -> Json:
    """Return a group's items, with names for its texts, and positions for its calls' ids."""
    if (kept := group[0].__dict__.get("spelt")) and kept[0] == group[1:]:
        return kept[1]
    if (items := sent_items(protocol, group)) is None:
        return None
    known = {
        f"{at}.{name}" if at else name: value
        for at, message in enumerate(group)
        for name, value in message_values(message.stored).items()
        if name != "reasoning"  # the neutral comparison leaves it out
    }
    spelt = [
        # The server's id for an item of its answer is new in each run, as that of a call is.
        {**item, "id": "(id)"} if "id" in item and group[0].role == "assistant" else item
        for item in abbreviate(items, known)
    ]
    whole = spelt[0] if len(spelt) == 1 else spelt
    group[0].__dict__["spelt"] = group[1:], whole
    return whole


def _differences(place: str, old: Json, new: Json, mask: Mask | None) -> Iterator[Difference]:
    sides = dict(_leaves(place, old)), dict(_leaves(place, new))
    for key in {**sides[0], **sides[1]}:
        was, now = (canonical(side[key], mask) if key in side else None for side in sides)
        if was != now:
            yield key, was, now


def _leaves(place: str, value: Json) -> Iterator[tuple[str, Json]]:
    if type(value) is dict and (value or not place) and list(value) != ["$same"]:
        for key, item in value.items():
            name = key if key.isidentifier() else canonical(key)  # "a.b" is not a, then b
            yield from _leaves(f"{place}.{name}" if place else name, item)
    elif type(value) is list and any(type(item) in (dict, list) for item in value):
        for at, item in enumerate(value):
            yield from _leaves(f"{place}[{at}]", item)
    else:
        yield place, int(value) if type(value) is float and value.is_integer() else value
