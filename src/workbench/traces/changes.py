"""What differs between two steps, field by field and word by word."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, zip_longest
from operator import ne
from typing import Literal, TypeAlias

from workbench.core.jsondata import Json, JsonObject
from workbench.core.steps import ChatStep, ClockStep, InvocationStep, Step
from workbench.core.text import one_line
from workbench.traces.fingerprints import Mask, canonical, comparable_input, comparable_output
from workbench.traces.jsontext import READABLE, write_json
from workbench.traces.spelling import spelling_differences

Mark: TypeAlias = Literal["same", "removed", "added"]
_Run: TypeAlias = tuple[bool, Sequence[str], Sequence[str]]

_MOST_ALIGNED = 1_000_000  # pairs of items; aligning them takes up to quadratic time
_MOST_EQUAL_LINES = 20_000  # pairs of them
_SPREAD = ("arguments", "settings", "tools", "answers")
_NOT_SHOWN = ("memory_id", "fingerprint")
_CONTEXT = 30
_WORD = re.compile(r"\d+(?:[.,:]\d+)+|\w+|\s+|.", re.DOTALL)  # 16:45 and 4.3 change as a whole


@dataclass(frozen=True)
class Change:
    """One field that differs. A side on which it is absent is None."""

    field: str
    before: str | None
    after: str | None

    def words(self) -> list[tuple[Mark, str]]:
        """Return both texts as one run of unchanged, removed and added stretches."""
        runs = _word_runs(self.before or "", self.after or "")
        marked: list[tuple[Mark, str]] = []
        removed = added = ""
        for index, (same, old, new) in enumerate(runs):
            text = "".join(old)
            # A lone space between two changed words would only chop the change into bits.
            if not same or (text == " " and 0 < index < len(runs) - 1):
                removed, added = removed + text, added + "".join(new)
            else:
                marked += [("removed", removed), ("added", added), ("same", text)]
                removed = added = ""
        marked += [("removed", removed), ("added", added)]
        return [(mark, text) for mark, text in marked if text]

    def lines(self) -> list[Change]:
        """Return stretches of whole lines, in order. In an unchanged one, both sides are equal."""
        sides = ([] if text is None else text.split("\n") for text in (self.before, self.after))
        return [
            Change(self.field, *("\n".join(run) if run else None for run in runs))
            for _, *runs in _line_runs(*sides)
        ]

    def __str__(self) -> str:
        before, after = self.before or "", self.after or ""
        start = max(0, _common_start(before, after) - _CONTEXT)
        was, now = (
            "absent" if text is None else f'"{one_line("…" * (start > 0) + text[start:], 120)}"'
            for text in (self.before, self.after)
        )
        return f"{one_line(self.field)} was {was} and is now {now}"


def input_changes(
    before: Step, after: Step, mask: Mask | None = None, *, of_models: bool = True
) -> list[Change]:
    """Without `of_models`, leave out the api and the `extra_body` of the models that were asked."""
    neutral = _changes(comparable_input(before), comparable_input(after), mask)
    return [*neutral, *request_changes(before, after, mask, of_models=of_models)]


def request_changes(
    before: Step, after: Step, mask: Mask | None = None, *, of_models: bool = True
) -> list[Change]:
    """Return what two chat calls sent differently, and a fingerprint does not cover."""
    if not (isinstance(before, ChatStep) and isinstance(after, ChatStep)):
        return []
    found = spelling_differences(before.input, after.input, mask, of_models=of_models)
    return [Change(*difference) for difference in found]


def output_changes(before: Step, after: Step, mask: Mask | None = None) -> list[Change]:
    if isinstance(before, ClockStep):  # a time that matters shows in the prompt
        return []
    return list(_changes(_outcome(before), _outcome(after), mask))


def _outcome(step: Step) -> JsonObject:
    output = comparable_output(step)
    if isinstance(step, InvocationStep) and (answers := output.pop("messages", None)):
        output["answer"] = answers[0]["text"]
    status = step.status if step.end else "interrupted"
    return {"status": status, "error": step.error and step.error.message, **output}


def _changes(before: JsonObject, after: JsonObject, mask: Mask | None) -> Iterator[Change]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if key in _NOT_SHOWN:
            continue
        if key in ("messages", "sources", "tool_calls") and _are(list, old, new):
            yield from _item_changes(key, old or [], new or [], mask)
        elif _same(old, new, mask):
            continue
        elif key in _SPREAD and _are(dict, old, new):
            old, new = old or {}, new or {}
            for name in {**old, **new}:
                if not _same(old.get(name), new.get(name), mask):
                    field = f"{key.removesuffix('s')} {name}"
                    yield Change(field, _text(old.get(name)), _text(new.get(name)))
        else:
            yield Change(key.replace("_", " "), _text(old), _text(new))


def _item_changes(
    key: str, before: list[Json], after: list[Json], mask: Mask | None
) -> Iterator[Change]:
    # Each request of a conversation repeats the one before, and only what differs is written out.
    start = _common_start(before, after)
    before, after = before[start:], after[start:]
    end = _common_start(before[::-1], after[::-1])
    before, after = before[: len(before) - end], after[: len(after) - end]
    keys = [[canonical(item, mask) for item in side] for side in (before, after)]
    items = dict(zip((*keys[0], *keys[1]), (*before, *after), strict=True))
    for same, old, new in _runs(*keys):
        if same:
            continue
        by_field: dict[str, tuple[list[str], list[str]]] = {}
        for side, run in enumerate((old, new)):
            for field, text in (_item(key, items[item]) for item in run):
                by_field.setdefault(field, ([], []))[side].append(text)
        for field, sides in by_field.items():
            yield from (Change(field, *pair) for pair in zip_longest(*sides))


def _item(key: str, item: Json) -> tuple[str, str]:
    """Return what to call a message, source or tool call, and its text."""
    if key == "messages":
        field = f"result of {item['name']}" if "name" in item else f"{item['role']} message"
        parts = [item["text"], *item.get("tool_calls", ()), *item.get("attachments", ())]
        return field, "\n".join(filter(None, parts))
    if key == "sources":
        return f"source {item['source']}", item["text"]
    return "tool call", _text(item) or ""


def _word_runs(before: str, after: str) -> list[_Run]:
    """Lines are aligned first, so that a long text with edits far apart keeps what lies between."""
    runs: list[_Run] = []
    for same, old, new in _line_runs(*(text.splitlines(True) for text in (before, after))):
        words = (_WORD.findall("".join(lines)) for lines in (old, new))
        for is_same, *sides in [(True, old, new)] if same else _runs(*words):
            if runs and runs[-1][0] == is_same:
                _, earlier_old, earlier_new = runs.pop()
                sides = [[*earlier_old, *sides[0]], [*earlier_new, *sides[1]]]
            runs.append((is_same, sides[0], sides[1]))
    return runs


def _line_runs(before: Sequence[str], after: Sequence[str]) -> list[_Run]:
    """Lines mostly differ from each other, which makes aligning many of them cheap."""
    counts = Counter(before)
    return _runs(before, after, pairs=sum(counts[line] for line in after))


def _runs(before: Sequence[str], after: Sequence[str], *, pairs: int | None = None) -> list[_Run]:
    """Split both sides into matching runs, each with whether it is the same on both."""
    from difflib import SequenceMatcher

    start = _common_start(before, after)
    end = _common_start(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    middle = [(False, old, new)]
    is_cheap = pairs is not None and pairs <= _MOST_EQUAL_LINES
    if is_cheap or len(old) * len(new) <= _MOST_ALIGNED:
        operations = SequenceMatcher(None, old, new, autojunk=not is_cheap).get_opcodes()
        middle = [(tag == "equal", old[a:b], new[c:d]) for tag, a, b, c, d in operations]
    head, tail = before[:start], before[len(before) - end :]
    return [run for run in [(True, head, head), *middle, (True, tail, tail)] if run[1] or run[2]]


def _common_start(one: Sequence[object], other: Sequence[object]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _same(old: Json, new: Json, mask: Mask | None) -> bool:
    return old == new or canonical(old, mask) == canonical(new, mask)


def _are(kind: type, *values: Json) -> bool:
    return all(value is None or isinstance(value, kind) for value in values)


def _text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else write_json(value, READABLE)
