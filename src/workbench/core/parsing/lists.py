"""Reading a list that a model wrote one item a line."""

from __future__ import annotations

import re
from dataclasses import dataclass

from workbench.core.parsing.json_search import AmbiguityError

_MARK = re.compile(r"(?:[-*+•–]|\(?(?P<number>\d{1,4})[.)])\s+")
_SENTENCE = re.compile(r"[.!?:。！？：][*_\"”]*$|^#+ |^\[\d+\] |^\(\S* .*\)$")
_NOTHING = re.compile(r"(?i)\W*(?:none|null|nothing|n/a|empty)?\W*")
_SEVERAL = re.compile(r"[,;，、]|:\s|^\[.*\]$")


@dataclass(frozen=True)
class _Line:
    text: str
    indent: int
    after_gap: bool
    item: str | None
    """The text without its bullet or number, if it has one."""


def has_bullets(text: str) -> bool:
    return any(_MARK.match(line.strip()) for line in text.splitlines())


def listed_items(text: str) -> list[str]:
    """Return the items, or raise an AmbiguityError where a line may or may not be one."""
    lines = _lines(text)
    marked = [index for index, line in enumerate(lines) if line.item is not None]
    if not marked:
        return _unmarked([line.text for line in lines])
    first, last = marked[0], marked[-1]
    listed, before, after = lines[first : last + 1], lines[:first], lines[last + 1 :]
    for line in listed:
        if line.item is None or abs(line.indent - listed[0].indent) > 1:
            raise _unclear(line.text)
    if before and not (listed[0].after_gap or _SENTENCE.search(before[-1].text)):
        raise _unclear(before[-1].text)
    if after:
        line = after[0]
        is_remark = line.text[0].isupper() and line.text.endswith(("!", "?"))
        if line.indent > listed[0].indent or not (line.after_gap or is_remark):
            raise _unclear(line.text)
    if len(before) + len(after) > 1 or after:
        for line in (*before, *after):
            if " " not in line.text and not _SENTENCE.search(line.text):
                raise _unclear(line.text)
    return [line.item or "" for line in listed]


def _lines(text: str) -> list[_Line]:
    """A number is numbering only where it counts the items: "2001. A Space Odyssey" is a title."""
    lines: list[_Line] = []
    count, numbers, after_gap = 0, set(), False
    for written in text.expandtabs(4).split("\n"):
        if not (line := written.strip()):
            after_gap = True
            continue
        item = None
        if mark := _MARK.match(line):
            number = int(mark["number"] or count + 1)
            numbers.add(number)
            if number == count + 1 or numbers == {1}:  # Markdown lets every item be number 1
                item, count = line[mark.end() :], count + 1
            elif count or number < 100:
                raise _unclear(line)
        lines.append(_Line(line, len(written) - len(written.lstrip()), after_gap, item))
        after_gap = False
    return lines


def _unmarked(lines: list[str]) -> list[str]:
    if len(lines) == 1:
        line = lines[0]
        is_sentence = " " in line and _SENTENCE.search(line) and not line.endswith("]")
        if _NOTHING.fullmatch(line) or _SEVERAL.search(line) or is_sentence:
            raise AmbiguityError("one line may be no item, one or several. Write a JSON array")
        return lines
    all_sentences = all(map(_SENTENCE.search, lines))
    for line in lines:
        is_remark = line in (lines[0], lines[-1]) and _SENTENCE.search(line) and not all_sentences
        if is_remark or line.rstrip("*_").endswith((":", "：", ",")) or line in ("[", "]"):
            raise _unclear(line)
    return lines


def _unclear(line: str) -> AmbiguityError:
    return AmbiguityError(f"it is not clear whether {line[:60]!r} is an item. Write a JSON array")
