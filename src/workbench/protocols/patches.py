"""Making an edit in JSON that another program wrote, and leaving the rest of it alone."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import TypeAlias

from workbench.core.json_fields import as_object
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage, Message, ToolMessage, attachments_of

_WHOLE_KEYS = ("schema", "parameters", "input_schema")
_TEXT_KEYS = ("content", "output", "parts", "text")
_Place: TypeAlias = tuple[JsonObject, str]


def patched(sent: Json, before: Json, after: Json) -> Json:
    """Return `sent` with the change from `before` to `after`, which are both in our spelling."""
    if before == after:
        return sent
    if type(sent) is type(before) is type(after) is list:
        return _patched_list(sent, before, after)
    if type(sent) is list and type(after) is str and (edited := _with_text(sent, after)):
        return edited
    if not type(sent) is type(before) is type(after) is dict:
        return after
    if "type" in before and "type" in after and before["type"] != after["type"]:
        return after
    result = dict(sent)
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        kind = type(old if new is None else new)
        if kind in (dict, list) and key not in _WHOLE_KEYS:
            new = patched(sent.get(key) or kind(), old or kind(), new or kind()) or None
        elif type(sent.get(key)) is list and type(new) is str:
            new = patched(sent[key], old, new)
        if new is None:
            result.pop(key, None)
        else:
            result[key] = new
    return result


def _patched_list(sent: list[Json], before: list[Json], after: list[Json]) -> list[Json]:
    old, new = ({_label(item): item for item in side} for side in (before, after))
    result, seen = [], set()
    for item in sent:
        seen.add(label := _label(item))
        if label not in old:
            result.append(item)
        elif label in new:
            result.append(patched(item, old[label], new[label]))
    added = (item for label, item in new.items() if label not in seen and old.get(label) != item)
    return [*result, *added]


def _label(item: Json) -> Hashable:
    """A tool is known by its name, any other object by its keys, and a value by itself."""
    if type(item) is not dict:
        return repr(item)
    holders = (as_object(item.get("function")), as_object(item.get("custom")), item)
    names = (holder["name"] for holder in holders if type(holder.get("name")) is str)
    return "name", next(names, None) or tuple(sorted(item))


def patched_items(
    items: list[JsonObject], before: Sequence[Message], after: Sequence[Message]
) -> list[JsonObject] | None:
    """Return the `items` that read as `before`, with the texts and links of `after`.

    None means that more has changed than these, or that the items have no place for a text.
    """
    if list(map(_outline, before)) != list(map(_outline, after)):
        return None
    for old, new in zip(before, after, strict=True):
        links = zip(_links(old), _links(new), strict=True)
        changed = {was: now for was, now in links if was != now}
        if old.text == new.text and not changed:
            continue
        items = copy.deepcopy(items)
        for holder, key in _strings(items):
            holder[key] = changed.get(holder[key], holder[key])
        if old.text != new.text and not _set_text(items, old, new.text, is_alone=len(before) == 1):
            return None
    return items


def _outline(message: Message) -> Hashable:
    calls = message.tool_calls if isinstance(message, AiMessage) else ()
    return (
        message.role,
        tuple((call.name, call.arguments) for call in calls),
        tuple(item.data for item in attachments_of(message)),
    )


def _links(message: Message) -> list[str | None]:
    return [item.url for item in attachments_of(message)]


def _set_text(items: list[JsonObject], old: Message, text: str, *, is_alone: bool) -> bool:
    for item in reversed(items) if is_alone else ():
        is_own = "role" in item or isinstance(old, ToolMessage)
        key = next((key for key in _TEXT_KEYS if item.get(key) is not None), None)
        if is_own and key and item[key] == old.text:
            item[key] = text
            return True
        if is_own and key and type(item[key]) is list and (parts := _with_text(item[key], text)):
            item[key] = parts
            return sum("role" in other for other in items) <= 1
    places = [(h, key) for h, key in _strings(items) if h[key] == old.text and key in _TEXT_KEYS]
    for holder, key in places:
        holder[key] = text
    return len(places) == 1


def _with_text(parts: list[Json], text: str) -> list[Json] | None:
    """Put `text` into the first part that has one, and leave out the other such parts."""
    places = [
        at
        for at, part in enumerate(map(as_object, parts))
        if type(part.get("text")) is str and not part.get("thought")
    ]
    if not places:
        return None
    kept = [part for at, part in enumerate(parts) if at not in places[1:]]
    kept[places[0]] = {**parts[places[0]], "text": text}
    return kept


def _strings(value: Json) -> Iterator[_Place]:
    if type(value) is list:
        for item in value:
            yield from _strings(item)
    elif type(value) is dict:
        for key, item in value.items():
            yield from [(value, key)] if type(item) is str else _strings(item)
