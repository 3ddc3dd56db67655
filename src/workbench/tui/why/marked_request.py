"""A request as items to read, with the causes marked where they stand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.padding import Padding
from rich.text import Text

from workbench.core.chat import ChatRequest
from workbench.core.messages import AiMessage, ToolMessage, attachments_of
from workbench.core.text import printable
from workbench.tui.widgets.item_list import Deferred, Item
from workbench.tui.widgets.items import SPACE, heading
from workbench.tui.widgets.strips import Target
from workbench.view.cuts import AttachmentCut, MessagesCut, SettingCut, TextCut, ToolCut
from workbench.view.parts import Part

_MARKED = "bold reverse yellow"
_Mark = tuple[int, int, int]
"""Where a cause starts and ends in a text, and its number."""


def cause_target(number: int) -> Target:
    return Target(part="cause", key=str(number))


def request_items(request: ChatRequest, causes: Sequence[Part]) -> Iterator[Item]:
    cuts = [(cut, number) for number, part in enumerate(causes, 1) for cut in part.cuts]

    def marks(holder: int | str, text: str, shift: int = 0) -> list[_Mark]:
        found = []
        for cut, number in cuts:
            match cut:
                case TextCut() if cut.holder == holder:
                    found.append((cut.start + shift, cut.end + shift, number))
                case MessagesCut() if holder in range(cut.start, cut.end):
                    found.append((0, len(text), number))
                case ToolCut() if cut.name == holder:
                    found.append((0, len(text), number))
        return sorted(found)

    def whole(text: str, wanted: object) -> Iterator[Item]:
        return _lines(text, [(0, len(text), number) for cut, number in cuts if cut == wanted])

    for index, message in enumerate(request.messages):
        yield heading(f"tool {message.name}" if isinstance(message, ToolMessage) else message.role)
        calls = message.tool_calls if isinstance(message, AiMessage) else ()
        said = [message.text, *(f"→ {call.name} {call.arguments}" for call in calls)]
        text = "\n".join(filter(None, said))
        yield from _lines(text, marks(index, text))
        for number, file in enumerate(attachments_of(message)):
            name = file.name or file.url or file.media_type
            yield from whole(f"+ {name}", AttachmentCut(index, number))
        yield SPACE
    if request.tools:
        yield heading("tools")
    for spec in request.tools:
        text = f"{spec.name}: {spec.description}"
        yield from _lines(text, marks(spec.name, text, len(spec.name) + 2))
    if settings := request.settings.as_json():
        yield from (*[SPACE] * bool(request.tools), heading("settings"))
    for name, value in settings.items():
        yield from whole(f"{name} = {value}", SettingCut(name))


def _lines(text: str, marks: Sequence[_Mark]) -> Iterator[Item]:
    start = 0
    for line in text.split("\n"):
        end = start + len(line)
        own = [(max(a - start, 0), b - start, n) for a, b, n in marks if a < end and b > start]
        yield Item(Deferred(_line, line, own), cause_target(own[0][2]) if own else None, line)
        start = end + 1


def _line(line: str, marks: Sequence[_Mark]) -> Padding:
    text, at = Text(overflow="fold"), 0
    for start, end, _ in marks:
        text.append(printable(line[at:start]))
        text.append(printable(line[start:end].rstrip("\r")), _MARKED)
        at = end
    return Padding(text.append(printable(line[at:].rstrip("\r"))), (0, 0, 0, 2))
