"""The chunks of a stream, joined into the reply that the same call gives without streaming."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from workbench.core.json_fields import as_count, as_list, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.protocols.gemini.fields import fields
from workbench.protocols.stream import DONE

_TEXT_KEYS = frozenset({"text", "thought"})
_GROWING = ("groundingMetadata", "citationMetadata", "urlContextMetadata", "logprobsResult")
_PATH_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[['"](.*?)['"]\]""")


def chunks_in(events: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """Without `alt=sse` a stream is one JSON array, which comes as one event, under `data`."""
    for event in events:
        if event is not DONE:
            yield from as_objects(event["data"]) if event.keys() == {"data"} else [event]


class JoinedReply:
    """Takes chunks in either spelling, and keeps them in camelCase."""

    def __init__(self) -> None:
        self._rest: JsonObject = {}
        self._candidates: dict[int, _Candidate] = {}

    def add(self, chunk: JsonObject) -> list[JsonObject]:
        """Return the new parts of the first candidate."""
        chunk, first = fields(chunk), []
        for position, candidate in enumerate(
            map(fields, as_objects(chunk.pop("candidates", None)))
        ):
            index = as_count(candidate.get("index", position)) or 0
            if index not in self._candidates:
                self._candidates[index] = _Candidate()
            parts = self._candidates[index].add(candidate)
            first += [] if index else parts
        if usage := fields(chunk.pop("usageMetadata", None)):
            self._add_usage(usage)
        self._rest |= chunk
        return first

    def _add_usage(self, usage: JsonObject) -> None:
        """The last counts hold, and not the highest: an early chunk's may be an estimate."""
        earlier = self._rest.get("usageMetadata", {})
        if "promptTokenCount" in usage:
            earlier = {key: value for key, value in earlier.items() if key.startswith("cache")}
        self._rest["usageMetadata"] = earlier | usage

    def whole(self) -> JsonObject:
        candidates = [self._candidates[index].whole() for index in sorted(self._candidates)]
        return {"candidates": candidates, **self._rest} if candidates else dict(self._rest)


class _Candidate:
    def __init__(self) -> None:
        self._rest: JsonObject = {}
        self._parts: list[JsonObject] = []
        self._pieces: dict[int, list[str]] = {}  # of the parts that are nothing but text
        self._open_call: JsonObject | None = None
        self._open_paths: set[str] = set()

    def add(self, candidate: JsonObject) -> list[JsonObject]:
        content = fields(candidate.pop("content", None))
        parts = [fields(part) for part in as_objects(content.get("parts"))]
        for part in parts:
            self._add_part(part)
        for key, value in candidate.items():
            if key in _GROWING:
                _grow(self._rest.setdefault(key, {}), fields(value), key == "logprobsResult")
            else:
                self._rest[key] = value
        return parts

    def whole(self) -> JsonObject:
        parts = [
            {**part, "text": "".join(self._pieces[at])} if at in self._pieces else part
            for at, part in enumerate(self._parts)
        ]
        return {"content": {"role": "model", **({"parts": parts} if parts else {})}, **self._rest}

    def _add_part(self, part: JsonObject) -> None:
        """A signed part is never joined with another, since it must go back as it came."""
        last = len(self._parts) - 1
        if "functionCall" in part:
            self._add_call(part)
        elif not part.keys() <= _TEXT_KEYS:
            self._parts.append(part)
        elif text := as_text(part.get("text")):
            is_thought = bool(part.get("thought"))
            if last in self._pieces and bool(self._parts[last].get("thought")) == is_thought:
                self._pieces[last].append(text)
            else:
                self._parts.append(part)
                self._pieces[last + 1] = [text]

    def _add_call(self, part: JsonObject) -> None:
        """On Vertex AI the arguments may stream, each value under its JSON path."""
        call = fields(part["functionCall"])
        pieces, goes_on = as_objects(call.pop("partialArgs", None)), call.pop("willContinue", False)
        if self._open_call is None or call.get("name"):
            if not call:  # it only closes a call that was closed already
                return
            self._parts.append(begun := {**part, "functionCall": call})
            self._open_paths.clear()
        else:
            begun = self._open_call
            begun.update(item for item in part.items() if item[0] != "functionCall")
        for piece in map(fields, pieces):
            path = as_text(piece.get("jsonPath"))
            value = next(
                (piece[k] for k in ("stringValue", "numberValue", "boolValue") if k in piece), None
            )
            _put(begun["functionCall"], path, value, extends=path in self._open_paths)
            (self._open_paths.add if piece.get("willContinue") else self._open_paths.discard)(path)
        self._open_call = begun if goes_on else None


def _grow(whole: JsonObject, piece: JsonObject, may_repeat: bool) -> None:
    """A chunk holds either the new items of a list, or all of them so far."""
    for key, value in piece.items():
        had = as_list(whole.get(key))
        is_new = type(value) is list and (may_repeat or value[: len(had)] != had)
        if is_new and had:
            had.extend(value)
        else:
            whole[key] = list(value) if type(value) is list else value


def _put(call: JsonObject, path: str, value: Json, *, extends: bool) -> None:
    steps = [int(at) if at else name or quoted for name, at, quoted in _PATH_STEP.findall(path)]
    holder: Json = call
    place: Json = "args"
    for step in steps:
        kind = list if type(step) is int else dict
        inner = holder[place] if type(holder) is list else holder.get(place)
        holder[place] = inner = kind(inner) if type(inner) is kind else kind()  # the chunk's stays
        holder, place = inner, step
        if type(holder) is list and place >= len(holder):
            place = len(holder)
            holder.append(None)
    had = holder[place] if type(holder) is list else holder.get(place)
    if extends and type(had) is str:
        value = had + as_text(value)
    if steps:
        holder[place] = value
