"""A reply as a trace stores it: whole again when it is read, yet without repeats.

A stream's pieces are stored joined, so that a key or an address that they spell is found.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from workbench.core.chat import ChatRequest, ChatResponse, request_values
from workbench.core.credentials import hide_credentials
from workbench.core.json_fields import as_count, as_list, as_object, as_text, whole_characters
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.verbatim import abbreviate, expand
from workbench.protocols.stream import DONE

_PIECE_KEY = re.compile(
    r"content|delta|arguments|input|refusal|thinking|summary|transcript|partial_json|obfuscation"
    r"|reasoning\w*|text"
)
_PLACE_KEYS = ("index", "output_index", "content_index", "summary_index")
_COUNTER = "sequence_number"
_DONE = "[DONE]"
_MOST_EVENTS = 5_000_000


def reply_values(request: ChatRequest, response: ChatResponse | None) -> JsonObject:
    """Name what a reply repeats of its request and of its neutral form."""
    said = response and response.message
    own = {"text": said.text, "reasoning": said.reasoning or ""} if said else {}
    return own | request_values(request)


def pack_reply(reply: JsonObject, known: Mapping[str, Json]) -> JsonObject:
    return {key: abbreviate(value, known) for key, value in hide_credentials(reply).items()}


def unpack_reply(packed: JsonObject, known: Mapping[str, Json]) -> JsonObject:
    try:
        return {key: expand(value, known) for key, value in packed.items()}
    except KeyError:
        raise DataError("names a value that the trace does not hold") from None


def pack_stream(events: Sequence[JsonObject], known: Mapping[str, Json]) -> JsonObject:
    """Take the pieces of text out of the events, after which most are equal to their neighbours."""
    pieces: dict[str, list[str]] = {}
    runs: list[tuple[Json, int]] = []
    pattern: JsonObject | None = None
    blanks: list[_Blank] = []

    def blank(place: str, text: str) -> _Blank:
        blanks.append(_Blank(pieces.setdefault(place, []), text))
        return blanks[-1]

    for number, event in enumerate(events):
        if event is DONE:
            pattern = None
            runs.append((_DONE, 1))
            continue
        event = _recounted(event, -number)
        if pattern == event:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        else:
            blanks.clear()
            pattern = _with_texts(event, blank)
            runs.append((hide_credentials(_with_texts(event, lambda place, text: "")), 1))
        for each in blanks:
            each.pieces.append(each.text)
    return {
        "events": [[abbreviate(event, known), count] for event, count in runs],
        "texts": {
            place: [abbreviate(whole_characters("".join(texts)), known), list(map(len, texts))]
            for place, texts in pieces.items()
            if any(texts)
        },
    }


class _Blank:
    """In the place of a piece of text, it equals any text and keeps it.

    So one comparison takes the pieces out of an event that is shaped like the one before.
    """

    def __init__(self, pieces: list[str], text: str) -> None:
        self.pieces, self.text = pieces, text

    def __eq__(self, other: object) -> bool:
        if type(other) is str:
            self.text = other
        return type(other) is str


def unpack_stream(packed: JsonObject, known: Mapping[str, Json]) -> list[JsonObject]:
    """Undo `pack_stream`. A text that was redacted meanwhile is cut at the same places."""
    packed = unpack_reply(packed, known)
    try:
        runs = [(event, as_count(count) or 0) for event, count in as_list(packed.get("events"))]
        texts = as_object(packed.get("texts")).items()
        pieces = {place: _split(as_text(text), as_list(sizes)) for place, (text, sizes) in texts}
    except (TypeError, ValueError):
        raise DataError("is not a stored stream") from None
    if sum(count for _, count in runs) > _MOST_EVENTS:
        raise DataError(f"has more than the limit of {_MOST_EVENTS:,} events")

    def give(place: str, text: str) -> str:
        return next(pieces[place], "") if place in pieces else text

    each = (event for event, count in runs for _ in range(count))
    return [
        DONE if event == _DONE else _recounted(_with_texts(as_object(event), give), number)
        for number, event in enumerate(each)
    ]


def _split(text: str, lengths: list[Json]) -> Iterator[str]:
    sizes = [as_count(length) or 0 for length in lengths]
    starts = [0, *accumulate(sizes)]
    last = max((at for at, size in enumerate(sizes) if size), default=0)
    starts[last + 1 :] = [len(text)] * (len(sizes) - last)  # it takes what a longer text has left
    return (text[start:end] for start, end in pairwise(starts))


def _recounted(event: JsonObject, by: int) -> JsonObject:
    return {**event, _COUNTER: event[_COUNTER] + by} if type(event.get(_COUNTER)) is int else event


@lru_cache(maxsize=256)
def _holds_piece(key: str) -> bool:
    return bool(_PIECE_KEY.fullmatch(key))


def _with_texts(event: JsonObject, change: Callable[[str, str], object]) -> JsonObject:
    """Change each piece of text. Places are named only where needed, since a stream is long."""

    def walk(value: Json, place: str, key: str) -> Json:
        if type(value) is list:
            return [walk(item, f"{place}[]", "") for item in value]
        if type(value) is not dict or key in ("tools", "logprobs"):
            return value
        for name in _PLACE_KEYS:
            if name in value and type(value[name]) is int:
                place += f"#{value[name]}"
        copy = value.copy()
        for name, item in value.items():
            if (kind := type(item)) is str:
                if _holds_piece(name):
                    copy[name] = change(f"{place}/{name}", item)
            elif kind is dict or kind is list:
                copy[name] = walk(item, f"{place}/{name}", name)
        return copy

    changed: JsonObject = walk(event, as_text(event.get("type")), "")
    return changed
