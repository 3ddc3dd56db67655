"""A request cut into parts: its prompt lines, sources, earlier turns, tools and so on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.core.sources import Source
from workbench.core.steps import ChatStep, PromptStep, Step, ToolStep
from workbench.memory.summary import QUESTION
from workbench.view.cuts import AttachmentCut, Cut, MessagesCut, SettingCut, TextCut, ToolCut
from workbench.view.sentences import Range, json_values, lines, sentences

PartKind: TypeAlias = Literal[
    "system", "source", "history", "tool_result", "tool", "message", "setting"
]
NO_RESULT = "(no result)"
_SOURCE_LABEL = re.compile(r"(?:^|(?<=\n))\[\d+\] (?:[^\n]*\n)?\Z")


@dataclass(frozen=True)
class Part:
    """`name` is what it belongs to: a document, a tool, a turn, a setting, or `system`.

    `cuts` leave it out of its request. `pieces` are its sentences or values, if it has several.
    """

    kind: PartKind
    name: str
    location: str
    text: str
    cuts: tuple[Cut, ...] = ()
    pieces: tuple[Part, ...] = ()
    was: str | None = None
    """Set for a change between two requests: the earlier text. One of the two may be empty."""

    @property
    def is_attachment(self) -> bool:
        return bool(self.cuts) and isinstance(self.cuts[0], AttachmentCut)

    def as_json(self) -> JsonObject:
        change = {} if self.was is None else {"was": self.was}
        return {"kind": self.kind, "location": self.location, "text": self.text, **change}


def parts_of(call: ChatStep, earlier: Sequence[Step] = ()) -> list[Part]:
    """Return the parts of a call's request in the order of its messages, then tools and settings.

    They do not overlap. Only the tool calls of the turn itself and the response format are in none.
    `earlier` holds the turns of the conversation before this one, which give turns their numbers.
    """
    return _Cutter(call, earlier).parts()


def turn_ranges(messages: Sequence[Message]) -> tuple[list[Range], int]:
    """Return where each earlier turn lies, and the index at which the present one starts."""
    starts = [
        index
        for index, message in enumerate(messages)
        if isinstance(message, UserMessage)
        and message.question != ""  # a reprompt
        and not (index and isinstance(messages[index - 1], UserMessage))
    ]
    if not starts:
        return [], 0
    spoken = next(i for i, message in enumerate(messages) if not isinstance(message, SystemMessage))
    return list(pairwise(sorted({spoken, *starts}))), starts[-1]


class _Cutter:
    def __init__(self, call: ChatStep, earlier: Sequence[Step]) -> None:
        self._request = call.request
        self._messages = call.request.messages
        self._turn = Invocation(call.parent or call)
        self._earlier = earlier
        self._ranges, self._start = turn_ranges(self._messages)
        self._unplaced = [source for source in self._turn.sources if source.text.strip()]
        self._system_lines = 0
        self._names = self._turn_names()
        before = len(earlier) or sum(name.startswith("turn") for name in self._names)
        self._place = f"turn{before + 1}" if before else call.root.place

    def parts(self) -> list[Part]:
        turns = dict(zip(self._ranges, self._names, strict=True))
        by_start = {start: self._history(start, end, name) for (start, end), name in turns.items()}
        found: list[Part] = []
        for index, message in enumerate(self._messages):
            if isinstance(message, SystemMessage):
                found += self._system(index, message.text)
            elif index >= self._start:
                found += self._present(index, message)
            elif index in by_start:
                found.append(by_start[index])
        return [*found, *map(tool_part, self._request.tools), *_settings(self._request)]

    def _turn_names(self) -> list[str]:
        """Match from the end, since the memory's window may have let the first turns go."""
        rendered = [m for step in self._turn.steps(PromptStep) for m in step.output.messages]
        # The prompt of another program's turn is its whole request.
        input = self._turn.input
        is_ours = input.features and (input.assistant or not input.rerun_of)
        examples = [m for m in rendered if isinstance(m, UserMessage)][:-1] if is_ours else []
        asked = [Invocation(turn).user_message for turn in self._earlier]
        names, left = [], len(asked)
        for number, (start, _) in reversed(list(enumerate(self._ranges, 1))):
            first = self._messages[start]
            words = first.own_words if isinstance(first, UserMessage) else None
            same = [n for n, m in enumerate(asked[:left]) if m and m.own_words == words]
            if first == QUESTION:
                names.append("summary")
            elif same:
                left = same[-1]
                names.append(f"turn{left + 1}")
            elif first in examples:
                names.append(f"example{number}")
            else:
                names.append(f"message{start + 1}" if asked else f"turn{number - len(examples)}")
        return names[::-1]

    def _history(self, start: int, end: int, name: str) -> Part:
        own = [i for i in range(start, end) if not isinstance(self._messages[i], SystemMessage)]
        whole = Part("history", name, name, "\n".join(spoken(self._messages[i]) for i in own))
        pieces = []
        for index in own:
            message = self._messages[index]
            if isinstance(message, ToolMessage):
                place = f"{name}/tool:{message.name}"
                pieces += _values(Part("tool_result", message.name, place, ""), index, message.text)
            else:
                pieces += _ranged(whole, index, message.text, sentences(message.text))
        cuts = tuple(MessagesCut(index, index + 1) for index in own)
        return replace(whole, cuts=cuts, pieces=_several(pieces))

    def _system(self, index: int, text: str) -> Iterator[Part]:
        line, counted = self._system_lines + 1, 0
        self._system_lines += text.count("\n") + 1
        for found in self._around_sources(index, text):
            if isinstance(found, Part):
                yield found
                continue
            for start, end in lines(text, *found):
                line, counted = line + text.count("\n", counted, start), start
                like = Part("system", "system", f"system:{line}", "")
                (whole,) = _ranged(like, index, text, [(start, end)])
                pieces = _ranged(like, index, text, sentences(text, start, end))
                yield replace(whole, pieces=_several(pieces))

    def _present(self, index: int, message: Message) -> Iterator[Part]:
        text, place = message.text, self._place
        match message:
            case AiMessage() if text.strip():
                like = Part("history", place, place, text, (TextCut(index, 0, len(text)),))
                yield replace(like, pieces=_several(_ranged(like, index, text, sentences(text))))
            case ToolMessage():
                files = (AttachmentCut(index, n) for n in range(len(message.attachments)))
                cuts: tuple[Cut, ...] = (TextCut(index, 0, len(text), NO_RESULT), *files)
                whole = Part("tool_result", message.name, self._address(message), text, cuts)
                yield replace(whole, pieces=_several(_values(whole, index, text)))
            case UserMessage():
                yield from self._asked(index, message)

    def _asked(self, index: int, message: UserMessage) -> Iterator[Part]:
        """What the pipeline added to the user's own words is an instruction, as a prompt's is."""
        text, words = message.text, message.own_words
        first = text.find(words)
        first, last = (first, first + len(words)) if first >= 0 else (0, len(text))
        said = Part("message", self._place, self._place, "")
        added = Part("system", "instructions", self._place, "")
        is_apart = last - first < len(text)
        for found in self._around_sources(index, text, (first, last) if is_apart else None):
            if isinstance(found, Part):
                yield found
                continue
            edges = sorted({*found, *(at for at in (first, last) if found[0] < at < found[1])})
            for start, end in pairwise(edges):
                like = said if first <= start < last else added
                yield from _ranged(like, index, text, sentences(text, start, end))
        for number, item in enumerate(message.attachments):
            name = item.name or item.url or item.media_type
            yield replace(said, text=f"(attached: {name})", cuts=(AttachmentCut(index, number),))

    def _around_sources(
        self, index: int, text: str, own: Range | None = None
    ) -> Iterator[Part | Range]:
        """Yield the sources that stand in a text, and the ranges between them."""
        taken: list[Range] = [own] if own else []
        placed: list[tuple[Range, Part]] = []
        for source in list(self._unplaced):
            start = text.find(source.text)
            while start >= 0 and any(a < start + len(source.text) and start < b for a, b in taken):
                start = text.find(source.text, start + 1)
            if start >= 0:
                free = max((end for _, end in taken if end <= start), default=0)
                label = _SOURCE_LABEL.search(text, max(free, start - 500), start)
                taken.append((label.start() if label else start, start + len(source.text)))
                placed.append((taken[-1], _source(source, index, text, taken[-1])))
                self._unplaced.remove(source)
        at = 0
        for (start, end), part in sorted(placed, key=lambda item: item[0]):
            yield from ((at, start), part)
            at = end
        yield at, len(text)

    def _address(self, result: ToolMessage) -> str:
        steps = (s for s in self._turn.steps(ToolStep) if s.input.call_id == result.call_id)
        below = next((step.address.partition("/")[2] for step in steps), f"tool:{result.name}")
        return f"{self._place}/{below}"


def spoken(message: Message) -> str:
    """Return a message after its role, with the calls that it makes."""
    calls = message.tool_calls if isinstance(message, AiMessage) else ()
    said = [message.text, *(f"{call.name}({call.arguments})" for call in calls)]
    return f"{message.role}: {' '.join(filter(None, said))}"


def tool_part(spec: ToolSpec) -> Part:
    text = f"{spec.name}: {spec.description}" if spec.description else spec.name
    whole = Part("tool", spec.name, f"tool:{spec.name}", text, (ToolCut(spec.name),))
    pieces = _ranged(whole, spec.name, spec.description, sentences(spec.description))
    return replace(whole, pieces=_several(pieces))


def _source(source: Source, index: int, text: str, span: Range) -> Part:
    start = span[1] - len(source.text)
    whole = Part("source", source.source, source.location, source.text, (TextCut(index, *span),))
    pieces = []
    for first, last in sentences(text, start, span[1]):
        line = source.line and source.line + text.count("\n", start, first)
        like = replace(whole, location=replace(source, line=line).location)
        pieces += _ranged(like, index, text, [(first, last)])
    return replace(whole, pieces=_several(pieces))


def _settings(request: ChatRequest) -> Iterator[Part]:
    for name, value in request.settings.as_json().items():
        text = f"{name} = {json.dumps(value, ensure_ascii=False)}"
        yield Part("setting", name, name, text, (SettingCut(name),))


def _ranged(like: Part, holder: int | str, text: str, ranges: Iterable[Range]) -> list[Part]:
    return [
        replace(like, text=text[start:end], cuts=(TextCut(holder, start, end),), pieces=())
        for start, end in ranges
    ]


def _values(like: Part, index: int, text: str) -> list[Part]:
    values = [
        replace(like, text=shown, cuts=(TextCut(index, *span, filler),), pieces=())
        for span, shown, filler in json_values(text)
    ]
    return values or _ranged(like, index, text, sentences(text))


def _several(pieces: Sequence[Part]) -> tuple[Part, ...]:
    return tuple(pieces) if len(pieces) > 1 else ()
