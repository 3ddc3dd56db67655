"""Taking things out of a request, or putting others in their place, so that it stays valid."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage

NOTHING = "…"
"""Stands in a message that must stay and has lost all its text, since servers refuse it empty."""


@dataclass(frozen=True)
class TextCut:
    """Characters of the message at an index, or of the description of the tool of that name."""

    holder: int | str
    start: int
    end: int
    filler: str = ""


@dataclass(frozen=True)
class MessagesCut:
    start: int
    end: int
    filler: tuple[Message, ...] = ()


@dataclass(frozen=True)
class AttachmentCut:
    message: int
    number: int


@dataclass(frozen=True)
class ToolCut:
    name: str
    filler: ToolSpec | None = None


@dataclass(frozen=True)
class SettingCut:
    """A field of `ChatSettings`, or `response_format`."""

    name: str
    filler: Any = field(default=None, hash=False)


@dataclass(frozen=True)
class BodyCut:
    """A key of another program's request that we carry along without reading it."""

    key: str
    filler: Json = field(default=None, hash=False)


Cut: TypeAlias = TextCut | MessagesCut | AttachmentCut | ToolCut | SettingCut | BodyCut


def with_cuts(request: ChatRequest, cuts: Iterable[Cut]) -> ChatRequest:
    """Every position is that in `request`. A cut that lies inside another is part of that one."""
    texts: dict[int | str, list[TextCut]] = defaultdict(list)
    files: dict[int, set[int]] = defaultdict(set)
    added: dict[int, list[Message]] = defaultdict(list)
    gone: set[int] = set()
    tools: dict[str, ToolSpec | None] = {}
    edited = request
    for cut in cuts:
        match cut:
            case TextCut():
                texts[cut.holder].append(cut)
            case AttachmentCut(index, number):
                files[index].add(number)
            case MessagesCut(start, end, filler):
                gone.update(range(start, end))
                added[start] += filler
            case ToolCut(name, spec):
                tools[name] = spec
            case SettingCut("response_format", value):
                edited = replace(edited, response_format=value)
            case SettingCut(name, value):
                edited = replace(edited, settings=replace(edited.settings, **{name: value}))
            case BodyCut(key, value) if sent := edited.verbatim:
                body = {k: v for k, v in sent.body.items() if k != key}
                body |= {} if value is None else {key: value}
                edited = replace(edited, verbatim=replace(sent, body=body))
    messages: list[Message] = []
    for index, message in enumerate(request.messages):
        messages += added[index]
        if index not in gone and (kept := _message(message, texts[index], files[index])):
            messages.append(kept)
    messages += added[len(request.messages)]
    own = {
        spec.name: replace(spec, description=_text(spec.description, texts[spec.name]))
        for spec in request.tools
    }
    offered = tuple(filter(None, (own | tools).values()))
    if request.tools and not offered:
        edited = replace(edited, settings=replace(edited.settings, tool_choice=None))
    return _asking_for_json(replace(edited, messages=tuple(messages), tools=offered), request)


def _message(message: Message, cuts: Sequence[TextCut], files: set[int]) -> Message | None:
    if not (cuts or files):
        return message
    text = _text(message.text, cuts)
    if isinstance(message, SystemMessage):
        return replace(message, text=text) if text else None
    if isinstance(message, AiMessage):
        return replace(message, text=text or NOTHING)
    kept = tuple(item for number, item in enumerate(message.attachments) if number not in files)
    text = text or (NOTHING if message.text or not kept else "")
    if isinstance(message, ToolMessage):
        return replace(message, text=text, attachments=kept)
    question = message.question
    if question and (start := message.text.find(question)) >= 0:  # a local model reads this too
        own = [
            replace(cut, start=cut.start - start, end=cut.end - start)
            for cut in cuts
            if start <= cut.start and cut.end <= start + len(question)
        ]
        question = _text(question, own) or NOTHING
    return replace(message, text=text, attachments=kept, question=question)


def _text(text: str, cuts: Sequence[TextCut]) -> str:
    """What is cut takes the smaller of the gaps around it along, so the layout stays."""
    if not cuts:
        return text
    done, at, is_open = "", 0, False

    def joined(more: str) -> str:
        if not is_open:
            return done + more
        head, tail = done.rstrip(), more.lstrip()
        gaps = done[len(head) :], more[: len(more) - len(tail)]
        return head + max(gaps[::-1], key=lambda gap: gap.count("\n")) + tail

    for cut in sorted(cuts, key=lambda cut: (cut.start, cut.start != cut.end, -cut.end)):
        if cut.start >= at:
            done = joined(text[at : cut.start]) + cut.filler
            at, is_open = cut.end, not cut.filler
    done = joined(text[at:])
    before, after = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
    return before + done.strip() + after if done.strip() else ""


def _asking_for_json(edited: ChatRequest, original: ChatRequest) -> ChatRequest:
    """OpenAI refuses JSON mode unless a message has the word."""

    def has_word(request: ChatRequest) -> bool:
        return any(re.search("json", message.text, re.IGNORECASE) for message in request.messages)

    wanted = edited.response_format
    if not wanted or wanted.schema is not None or has_word(edited) or not has_word(original):
        return edited
    messages = list(edited.messages)
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(message, UserMessage):
            messages[index] = replace(message, text=f"{message.text}\n\nAnswer in JSON.")
            break
    return replace(edited, messages=tuple(messages))
