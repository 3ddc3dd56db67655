"""What differs between a good request and a bad one, as parts. Leaving one out undoes it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from workbench.core.chat import ChatRequest
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.protocols.registry import PROTOCOLS
from workbench.view.cuts import BodyCut, MessagesCut, SettingCut, TextCut, ToolCut
from workbench.view.parts import Part, spoken, tool_part, turn_ranges

_ALIKE = 0.5


@dataclass(frozen=True)
class SplitRequest:
    request: ChatRequest
    parts: Sequence[Part]

    def within(self, index: int) -> list[tuple[Part, TextCut]]:
        return [
            (part, cut)
            for part in self.parts
            for cut in part.cuts
            if isinstance(cut, TextCut) and cut.holder == index
        ]


def changes(good: SplitRequest, bad: SplitRequest) -> list[Part]:
    """Each has its place in the bad request, and `was` what the good one had there."""
    old, new = good.request, bad.request
    return [
        *_system(good, bad),
        *_history(good, bad),
        *_present(good, bad),
        *_tools(old, new),
        *_settings(old, new),
        *_carried_keys(old, new),
    ]


def setting_change(name: str, old: Json, new: Json) -> Part:
    was, now = (
        "" if value is None else f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for value in (old, new)
    )
    return Part("setting", name, name, now, was=was)


def _system(good: SplitRequest, bad: SplitRequest) -> Iterator[Part]:
    old, new = (
        [i for i, m in enumerate(side.request.messages) if isinstance(m, SystemMessage)]
        for side in (good, bad)
    )
    for before, after in zip(old, new, strict=False):
        yield from _text(good, before, bad, after)
    for index in new[len(old) :]:
        yield from (replace(part, was="") for part, _ in bad.within(index))
    for index in old[len(new) :]:
        message, at = good.request.messages[index], new[-1] + 1 if new else 0
        cuts = (MessagesCut(at, at, (message,)),)
        yield Part("system", "system", "system", "", cuts, was=message.text)


def _text(good: SplitRequest, before: int, bad: SplitRequest, after: int) -> Iterator[Part]:
    """Compare two messages part by part. A line that was reworded is one change."""
    old, new = good.within(before), bad.within(after)
    old_text, new_text = good.request.messages[before].text, bad.request.messages[after].text
    for tag, i, i_end, j, j_end in _aligned(old, new):
        if tag == "equal":
            continue
        for number in range(i, i_end):
            part, cut = old[number]
            was = old_text[cut.start : cut.end]
            twin = next((n for n in range(j, j_end) if _is_alike(part, new[n][0])), None)
            twin = j if i_end - i == j_end - j == 1 and part.kind == new[j][0].kind else twin
            if twin is not None:
                yield from (replace(added, was="") for added, _ in new[j:twin])
                now, place = new[twin]
                yield replace(now, cuts=(replace(place, filler=was),), pieces=(), was=part.text)
                j = twin + 1
            elif j:
                gap = old_text[old[number - 1][1].end : cut.start] if number else "\n"
                at = new[j - 1][1].end
                yield _removed(part, TextCut(after, at, at, gap + was))
            else:
                following = old[number + 1][1].start if number + 1 < len(old) else cut.end
                gap = old_text[cut.end : following] or "\n" * bool(new_text)
                yield _removed(part, TextCut(after, 0, 0, was + gap))
        yield from (replace(added, was="") for added, _ in new[j:j_end])


def _aligned(
    old: Sequence[tuple[Part, object]], new: Sequence[tuple[Part, object]]
) -> Sequence[tuple[str, int, int, int, int]]:
    before, after = ([part.text for part, _ in side] for side in (old, new))
    return SequenceMatcher(None, before, after, autojunk=False).get_opcodes()


def _is_alike(old: Part, new: Part) -> bool:
    if old.kind != new.kind or old.name != new.name:
        return False
    return SequenceMatcher(None, old.text.split(), new.text.split()).ratio() > _ALIKE


def _removed(part: Part, cut: TextCut | MessagesCut | ToolCut) -> Part:
    return replace(part, text="", cuts=(cut,), pieces=(), was=part.text)


def _history(good: SplitRequest, bad: SplitRequest) -> Iterator[Part]:
    old, new = (
        [
            (part, [cut.start for cut in part.cuts if isinstance(cut, MessagesCut)])
            for part in side.parts
            if isinstance(part.cuts[0], MessagesCut)
        ]
        for side in (good, bad)
    )
    starts = [*(indexes[0] for _, indexes in new), turn_ranges(bad.request.messages)[1]]
    for tag, i, i_end, j, j_end in _aligned(old, new):
        if tag != "equal":
            for part, indexes in old[i:i_end]:
                messages = tuple(good.request.messages[index] for index in indexes)
                yield _removed(part, MessagesCut(starts[j], starts[j], messages))
            yield from (replace(part, was="") for part, _ in new[j:j_end])


def _present(good: SplitRequest, bad: SplitRequest) -> Iterator[Part]:
    """From where the turns took other courses, the rest is one change: a call keeps its result."""
    old, new = (
        [
            (index, message)
            for index, message in enumerate(side.request.messages)
            if index >= start and not isinstance(message, SystemMessage)
        ]
        for side in (good, bad)
        for start in [turn_ranges(side.request.messages)[1]]
    )
    same = 0
    while same < min(len(old), len(new)) and _course(old[same][1]) == _course(new[same][1]):
        same += 1
    for (before, _), (after, _) in zip(old[:same], new[:same], strict=True):
        yield from _text(good, before, bad, after)
    if old[same:] or new[same:]:
        was, now = ("\n".join(spoken(message) for _, message in side[same:]) for side in (old, new))
        end = len(bad.request.messages)
        start = new[same][0] if new[same:] else end
        cuts = (MessagesCut(start, end, tuple(message for _, message in old[same:])),)
        place = next((part.location for part in bad.parts if part.kind == "message"), "turn")
        yield Part("tool_result" if same else "message", place, place, now, cuts, was=was)


def _course(message: Message) -> object:
    if isinstance(message, AiMessage):
        return [(call.name, call.arguments) for call in message.tool_calls]
    files = message.attachments if isinstance(message, UserMessage) else ()
    return message.role, files, isinstance(message, ToolMessage) and message.name


def _tools(old: ChatRequest, new: ChatRequest) -> Iterator[Part]:
    before, after = ({spec.name: spec for spec in side.tools} for side in (old, new))
    for name in after | before:
        was, now = before.get(name), after.get(name)
        if was is None and now:
            yield replace(tool_part(now), was="")
        elif now is None and was:
            yield _removed(tool_part(was), ToolCut(name, was))
        elif was and now and was != now:
            texts = [
                tool_part(spec).text
                + f" {json.dumps(spec.parameters)}" * (was.parameters != now.parameters)
                for spec in (now, was)
            ]
            yield Part("tool", name, f"tool:{name}", texts[0], (ToolCut(name, was),), was=texts[1])


def _settings(old: ChatRequest, new: ChatRequest) -> Iterator[Part]:
    before, after = old.settings.as_json(), new.settings.as_json()
    for name in after | before:
        if name != "user" and before.get(name) != after.get(name):
            cuts = (SettingCut(name, getattr(old.settings, name)),)
            yield replace(setting_change(name, before.get(name), after.get(name)), cuts=cuts)
    if old.response_format != new.response_format:
        was, now = (
            side.response_format and (side.response_format.schema or "JSON") for side in (old, new)
        )
        cuts = (SettingCut("response_format", old.response_format),)
        yield replace(setting_change("response_format", was, now), cuts=cuts)


def _carried_keys(old: ChatRequest, new: ChatRequest) -> Iterator[Part]:
    before, after = old.verbatim, new.verbatim
    if not (before and after and before.api == after.api and after.api in PROTOCOLS):
        return
    protocol = PROTOCOLS[after.api]
    known = {protocol.history_key, *protocol.content_keys, *protocol.history_pointers, "model"}
    for key in after.body | before.body:
        was, now = before.body.get(key), after.body.get(key)
        if was == now or key in known or key in protocol.uncompared_keys:
            continue
        undone = {k: v for k, v in {**after.body, key: was}.items() if k != key or v is not None}
        if protocol.read_frame(undone) == protocol.read_frame(after.body):  # or it is a setting
            yield replace(setting_change(key, was, now), cuts=(BodyCut(key, was),))
