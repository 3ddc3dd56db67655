"""A copy of a trace that can be shared: its secrets and personal data are placeholders."""

from __future__ import annotations

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.core import secrets
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import Attachment
from workbench.core.sensitive import KINDS, find_sensitive
from workbench.core.steps import InvocationStep, Step
from workbench.traces.file import Trace, from_document, to_document
from workbench.traces.fingerprints import Mask
from workbench.traces.jsontext import write_json
from workbench.traces.placeholders import Placeholders, decoded, spliced

_STRUCTURE = frozenset(
    {"event", "step", "parent", "kind", "status", "channel", "time", "message"}
    | {"offsets", "microseconds"}
)
_REFERENCES = frozenset({"messages", "vectors", "now", "fingerprint"})
_DATA_URL = re.compile(r"data:([\w.+/-]{1,100})(?:;[\w=.-]{1,40}){0,3};base64,([\w+/=-]{4,})", re.A)
_MEDIA = re.compile(r"image/(?!svg)|audio/|video/|application/pdf")


@dataclass(frozen=True)
class Redacted:
    """The copy, how many different values of each kind were replaced, and what was not text."""

    trace: Trace
    counts: Counter[str]
    unread: tuple[Attachment, ...]

    @property
    def report(self) -> str:
        replaced = ", ".join(f"{kind} ({count})" for kind, count in self.counts.items())
        left_out = f" Attachments that are not text ({len(self.unread)}) were left out."
        return (
            f"Replaced: {replaced or 'nothing'}.{left_out * bool(self.unread)} Patterns find no "
            "names or postal addresses: read the trace before you share it, and add --hide TEXT."
        )


def redact_trace(trace: Trace, also: Sequence[str] = ()) -> Redacted:
    """Replace what patterns find, and each text in `also`. What is not text is left out."""
    return redacted_copy(trace, Placeholders(also=also), keep_unread=False)


def redacted_copy(trace: Trace, placeholders: Placeholders, *, keep_unread: bool) -> Redacted:
    document = _learnt(trace, placeholders)
    editor = _Editor(placeholders, keep_unread)
    _edit_content(document, editor.edited)
    for event in document["events"] if placeholders.found else ():
        if event["event"] == "started" and event["kind"] == "invocation":
            marks = event.setdefault("input", {})
            earlier = _masked_kinds(marks)
            marks["redacted"] = True
            marks["redacted_kinds"] = sorted({*earlier, *placeholders.counts} & set(KINDS))
    copy = from_document(document, "The redacted copy")
    return Redacted(copy, placeholders.counts, tuple(editor.unread.values()))


def learn_trace(trace: Trace, placeholders: Placeholders) -> None:
    _learnt(trace, placeholders)


def _learnt(trace: Trace, placeholders: Placeholders) -> JsonObject:
    def learn(value: Json, key: str) -> Json:
        placeholders.learn_data(_readable(value, key), key)
        return value

    document: JsonObject = json.loads(write_json(to_document(trace)))
    _edit_content(document, learn)
    return document


def mask_for(turns: Iterable[Step]) -> Mask | None:
    """Return the mask under which today's prompts and documents equal those of redacted turns."""
    steps = [s for turn in turns for s in (turn, *turn.children) if isinstance(s, InvocationStep)]
    kinds = {kind for step in steps for kind in _masked_kinds(step.input.data())}
    return partial(_mask, kinds) if kinds else None


def _masked_kinds(input: Json) -> Collection[str]:
    if not input.get("redacted"):
        return ()
    listed = input.get("redacted_kinds")
    return [kind for kind in KINDS if not isinstance(listed, list) or kind in listed]


def _mask(kinds: Container[str], text: str) -> str:
    plain = decoded(text)
    found = find_sensitive(plain)
    masked = spliced(plain, ((a, b, f"<{kind}>") for a, b, kind in found if kind in kinds))
    # A recorded error is raised again, and then its placeholders are hidden as secrets.
    return masked.replace(secrets.PLACEHOLDER, "<secret>")


def _readable(value: Json, key: str) -> Json:
    """Return `value` with the text of each file in place of its base64."""
    if isinstance(value, str) and ";base64," in value:
        return _DATA_URL.sub(lambda hit: f"\n{_text(hit[1], _bytes(hit[2])) or ''}\n", value)
    if _is_file(value):
        return value | {"data": _text(value["media_type"], _bytes(value["data"]))}
    if key == "logprobs":
        return None
    if isinstance(value, dict):
        return {name: _readable(item, name) for name, item in value.items()}
    return [_readable(item, key) for item in value] if isinstance(value, list) else value


class _Editor:
    """Puts the placeholders into data, and into the files that it holds."""

    def __init__(self, placeholders: Placeholders, keep_unread: bool) -> None:
        self.unread: dict[bytes, Attachment] = {}
        self._placeholders = placeholders
        self._keep_unread = keep_unread

    def edited(self, value: Json, key: str) -> Json:
        hide = self._placeholders.hide
        if isinstance(value, str):
            return hide(_DATA_URL.sub(self._data_url, value))
        if _is_file(value):
            media_type, data = self._file(value["media_type"], value["data"], value.get("name"))
            rest = self.edited(value | {"data": None}, key)
            return rest | {"media_type": media_type, "data": data}
        if isinstance(value, dict | list) and key == "logprobs" and self._placeholders.found:
            return type(value)()  # its tokens would spell the values out again
        if isinstance(value, dict):
            return {hide(name): self.edited(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.edited(item, key) for item in value]
        if type(value) is int and value >= 1000:  # a card number or a PIN may be a number
            changed = hide(str(value))
            return int(changed) if changed.isdecimal() else changed
        return value

    def _data_url(self, hit: re.Match[str]) -> str:
        made = self._file(hit[1], hit[2], None)
        return hit[0] if made == (hit[1], hit[2]) else "data:{};base64,{}".format(*made)

    def _file(self, media_type: str, encoded: str, name: Json) -> tuple[str, str]:
        data = _bytes(encoded)
        if (text := _text(media_type, data)) is not None:
            hidden = self._placeholders.hide(secrets.redact(text))
            return media_type, encoded if hidden == text else _base64(hidden)
        shown = self._placeholders.hide(name) if isinstance(name, str) else None
        self.unread.setdefault(data, Attachment(media_type, data, name=shown))
        if self._keep_unread:
            return media_type, encoded
        return "text/plain", _base64(f"[A file of the type {media_type} was left out.]")


def _is_file(value: Json) -> bool:
    """An attachment has this form in a message, and among the arguments of a method."""
    keys = ("media_type", "data")
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in keys)


def _bytes(encoded: str) -> bytes:
    try:
        return base64.b64decode(encoded.rstrip("=") + "=" * (-len(encoded.rstrip("=")) % 4), b"-_")
    except ValueError:
        return b"\0" + encoded.encode(errors="replace")


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _text(media_type: str, data: bytes) -> str | None:
    try:
        return None if _MEDIA.match(media_type) or b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


_Change = Callable[[Json, str], Json]


def _edit_content(document: JsonObject, change: _Change) -> None:
    """Apply `change` to all that users, models and tools wrote, and to nothing of the format."""
    for message in document["messages"].values():
        for call in message.get("tool_calls", ()):
            _edit(call, change)
        _edit(message, change, keeping={"role", "tool_calls"})
    for specs in document["tools"].values():
        for spec in specs:
            _edit(spec, change)
    for event in document["events"]:
        payloads = [
            key for key in ("input", "output", "data", "error") if type(event.get(key)) is dict
        ]
        for key in payloads:
            typed = [name for name in ("request", "response") if type(event[key].get(name)) is dict]
            for name in typed:
                _edit(event[key][name], change, keeping={"messages", "tools", "message", "usage"})
            _edit(event[key], change, keeping={*_REFERENCES, *typed, "usage", "redacted_kinds"})
        _edit(event, change, keeping={*_STRUCTURE, *payloads})
    _edit(document, change, keeping={"format", "messages", "tools", "lists", "events"})


def _edit(fields: JsonObject, change: _Change, keeping: Container[str] = ()) -> None:
    for key in [key for key in fields if key not in keeping]:
        fields[key] = change(fields[key], key)
