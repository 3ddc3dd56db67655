"""Telling a mask that we put over a key from the same characters in somebody's own text.

A mask must not reach a tool as if it were the value. Stored text may have been masked when it was
written, so `[secret]` counts as a mask unless it was seen before anything was hidden. The lines
that were so seen are remembered by their marks, which a memory and a trace keep beside the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from workbench.core import forks, gate
from workbench.core.jsondata import digest
from workbench.core.messages import AiMessage, Message, ToolMessage
from workbench.core.notes import LiteralNote
from workbench.core.secrets import ENCODED_PLACEHOLDER, PLACEHOLDER, redact, shared_length
from workbench.core.sources import Augmented

HELD_A_KEY = "masked"
"""True in the metadata of a document in which the index hid a key."""
_MASK = re.compile(f"{re.escape(PLACEHOLDER)}|{ENCODED_PLACEHOLDER}")
_FOUND = "lines_with_masks"
_AROUND = 40
_MOST_MARKS = 10_000  # a forgotten mark makes a call be refused, and never a mask pass

_Place = tuple[str, str]
"""What stands before an occurrence, backwards, and what stands after it."""


@dataclass
class _Seen:
    """Where `[secret]` has stood in what the models within one step were given."""

    masked: set[_Place] = field(default_factory=set)
    literal: set[_Place] = field(default_factory=set)
    in_old_answer: bool = False


_lock = forks.Lock()
_marks: dict[str, None] = {}
_seen: WeakKeyDictionary[gate.OpenStep, _Seen] = WeakKeyDictionary()


def literal_marks(message: Message) -> list[str]:
    """Return the marks to store with `message`."""
    return [mark for _, mark in _lines_of(message) if mark in _marks]


def remember(marks: object) -> None:
    """Take up marks that were stored."""
    with _lock:
        for mark in marks if isinstance(marks, list | tuple) else ():
            _marks.pop(str(mark), None)
            _marks[str(mark)] = None
        while len(_marks) > _MOST_MARKS:
            del _marks[next(iter(_marks))]


def written_now(messages: Iterable[Message]) -> None:
    """Vouch for a rendered prompt or an answer, unless it may quote something masked."""
    marks = [mark for message in messages for _, mark in _lines_of(message)]
    if marks and not gate.is_rerun() and not _within(gate.open_steps()[-1:]).masked:
        _vouch(marks)


def retrieved(asked: Message, augmented: Augmented) -> None:
    """Vouch for the lines that retrieval added, but for those of documents that held a key."""
    added = set(_lines_of(augmented.message)) - set(_lines_of(asked))
    if added and not gate.is_rerun():
        masked = [source.text for source in augmented.sources if source.metadata.get(HELD_A_KEY)]
        doubted = [line.strip() for text in masked for line, _ in _lines(text)]
        _vouch(sorted(mark for line, mark in added if not any(one in line for one in doubted)))


def given_to_model(messages: Iterable[Message]) -> None:
    for message in [message for message in messages if message.__dict__.get(_FOUND, True)]:
        for line, mark in _lines_of(message):
            with _lock:
                for seen in [_seen.setdefault(step, _Seen()) for step in gate.open_steps()]:
                    if mark in _marks:
                        seen.literal.update(_places(line))
                    elif isinstance(message, AiMessage):  # it may only repeat what it was given
                        seen.in_old_answer = True
                    else:
                        seen.masked.update(_places(line))


def masked_result(text: str) -> str:
    """Return a tool's result without keys, and note which `[secret]` in it are the tool's own."""
    shown = redact(text)
    if lines := list(_lines(shown, shown)):
        quotes_a_mask = _within(
            gate.open_steps()[:1]
        ).masked  # as the answer of a nested service may
        own = set() if quotes_a_mask else {line for line, _ in _lines(text)}
        with _lock:
            for _, mark in lines:
                _marks.pop(mark, None)
        _vouch([mark for line, mark in lines if line in own])
        given_to_model([ToolMessage("", "", shown)])
    return shown


def holds_mask(arguments: object) -> bool:
    """Whether a tool's JSON arguments hold a `[secret]` that stands for something else."""
    lines = [found for text in _strings(arguments) for found in _lines(text)]
    if not lines:
        return False
    seen = _within(gate.open_steps()[-1:])
    if seen.masked:
        return any(
            _likeness(place, seen.masked) >= _likeness(place, seen.literal)
            for line, _ in lines
            for place in _places(line)
        )
    if (seen.in_old_answer or gate.is_rerun()) and not seen.literal:
        return any(mark not in _marks for _, mark in lines)
    _vouch([mark for _, mark in lines])
    return False


def _vouch(marks: list[str]) -> None:
    if marks:
        remember(marks)
        gate.note(LiteralNote(tuple(marks)))


def _within(steps: list[gate.OpenStep]) -> _Seen:
    with _lock:
        seen = (_seen.get(steps[0]) if steps else None) or _Seen()
        return _Seen(set(seen.masked), set(seen.literal), seen.in_old_answer)


def _lines_of(message: Message) -> tuple[tuple[str, str], ...]:
    """Every request repeats the history, so a message keeps what was found in it."""
    found: tuple[tuple[str, str], ...] | None = message.__dict__.get(_FOUND)
    if found is None:
        lines = list(_lines(message.text, message.text if isinstance(message, ToolMessage) else ""))
        for call in message.tool_calls if isinstance(message, AiMessage) else ():
            lines += _lines(call.arguments)
        found = message.__dict__[_FOUND] = tuple(lines)
    return found


def _lines(text: str, whole: str = "") -> Iterator[tuple[str, str]]:
    """Yield each line that holds `[secret]`, and its mark, which is good only within `whole`."""
    if PLACEHOLDER in text or ENCODED_PLACEHOLDER in text:
        scope = digest(whole)
        for line in filter(_MASK.search, text.splitlines()):
            yield line, digest([scope, line.strip()])[:16]


def _places(line: str) -> Iterator[_Place]:
    for found in _MASK.finditer(line):
        start, end = found.span()
        yield line[max(0, start - _AROUND) : start][::-1], line[end : end + _AROUND]


def _likeness(place: _Place, others: set[_Place]) -> int:
    if place in others:
        return 2 * _AROUND + 1
    return max((sum(map(shared_length, place, other)) for other in others), default=0)


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case str(text):
                yield text
            case Mapping() as fields:
                waiting += [*fields, *fields.values()]
            case list(items) | tuple(items):
                waiting += items
