"""The bar in which a held call waits, and the keys that act on it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.screen import Screen
from textual.widget import Widget

from workbench.core.chat import ChatResponse
from workbench.core.events import Failure
from workbench.core.messages import ToolMessage
from workbench.core.text import one_line
from workbench.interop.importing.steps import tool_input
from workbench.interop.proxy.holds import AskAgain, Fail, GoOn, Hold
from workbench.interop.proxy.reply_edits import edit_reply, reply_parts
from workbench.interop.proxy.request_edits import edit_request, latest_part, request_parts
from workbench.tui.debug.parts_dialog import PartsDialog
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.widgets.strips import FAINT
from workbench.view.figures import plural
from workbench.view.steps import arguments_text

T = TypeVar("T")
_MOST_LINES = 3
_WIDEST = 400
_STATUSES = {
    429: "rate limit",
    500: "server error",
    503: "unavailable",
    529: "overloaded",
    408: "time-out",
    400: "bad request",
    401: "wrong key",
}
HOLD_HELP = {
    "At a hold": {
        "Enter": "Go on",
        "s": "Step: send the request and hold its reply; from a reply, hold the next call",
        "n": "Go on, and hold the next call",
        "e": "Edit what is held: the request or the reply",
        "w": "Write a reply in the server's place",
        "m": "Edit the request of a held reply, and ask again",
        "a": "Ask again",
        "f": "Fail the call with an HTTP status",
        "r": "Show the whole request",
        "← →": "The other calls that are held",
    }
}


class HoldBar(Widget, can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "go_on", tooltip="Held call: go on"),
        Binding("s", "go_on('reply')", tooltip="Held call: step"),
        Binding("n", "go_on('call')", tooltip="Held call: go on to the next call"),
        Binding("e,ctrl+r", "edit", tooltip="Held call: edit it"),
        Binding("w", "write", tooltip="Held call: write a reply"),
        Binding("m", "edit_request", tooltip="Held call: edit the request"),
        Binding("a", "ask_again", tooltip="Held call: ask again"),
        Binding("f", "fail", tooltip="Held call: fail with a status"),
        Binding("left", "turn_to(-1)"),
        Binding("right", "turn_to(1)"),
    ]

    @dataclass
    class Shown(Message):
        """The bar has turned to another hold."""

        hold: Hold

    def __init__(self) -> None:
        super().__init__()
        self.set_reactive(Widget.auto_links, False)
        self.display = False
        self.hold: Hold | None = None
        self._holds: Sequence[Hold] = ()
        self._dialog: Screen[object] | None = None

    def show(self, holds: Sequence[Hold]) -> None:
        """Stay with the same call for as long as it is held."""
        self._holds, step = holds, self.hold and self.hold.step
        same = next((hold for hold in holds if hold.step == step), None)
        if same is None and self._dialog and self._dialog.is_active:
            self._dialog.dismiss(None)  # the program has given up on it
        self._turn_to(same or next(iter(holds), None))

    def _turn_to(self, hold: Hold | None) -> None:
        before, self.hold = self.hold, hold
        self.display = hold is not None
        if hold:
            self.set_class(isinstance(hold.outcome, Failure), "-failed")
            self.border_title = _title(hold)
            place = f"{self._holds.index(hold) + 1} of {len(self._holds)} held  ← →"
            self.border_subtitle = place if len(self._holds) > 1 else ""
            self.refresh(layout=True)
            if hold is not before:
                self.post_message(self.Shown(hold))

    def render(self) -> Content:
        if (hold := self.hold) is None:
            return Content()
        lines = list(_lines(hold))
        if len(lines) > _MOST_LINES:
            more = f"and {len(lines) - _MOST_LINES + 1} more"
            lines[_MOST_LINES - 1 :] = [Content.styled(more, FAINT)]
        width = max(self.size.width, 20)
        rows = [Content()]
        for hint in _keys(hold) if self.has_focus else [_hint("esc", "comes back here")]:
            if rows[-1].cell_length + hint.cell_length > width + 2:
                rows.append(Content())
            rows[-1] += hint
        clipped = (line.rstrip().truncate(width, ellipsis=True) for line in (*lines, *rows))
        return Content("\n").join(clipped)

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self.refresh(layout=True)

    def on_resize(self) -> None:
        self.refresh(layout=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.hold is not None

    def action_turn_to(self, direction: int) -> None:
        if self.hold:
            at = self._holds.index(self.hold) + direction
            self._turn_to(self._holds[at % len(self._holds)])

    def action_go_on(self, until: str | None = None) -> None:
        if self.hold:
            self.hold.decide(GoOn("reply" if until == "reply" else "call" if until else None))

    def action_ask_again(self) -> None:
        if self.hold:
            self.hold.decide(AskAgain())

    def action_edit(self) -> None:
        if self.hold and isinstance(self.hold.outcome, ChatResponse):
            self._edit_reply(self.hold, self.hold.outcome)
        else:
            self.action_edit_request()

    def action_write(self) -> None:
        if self.hold:
            self._edit_reply(self.hold, None)

    @work
    async def action_edit_request(self) -> None:
        if hold := self.hold:
            outgoing = hold.outgoing
            dialog = PartsDialog(
                "Edit the request" + ", and ask again" * (hold.outcome is not None),
                request_parts(outgoing),
                latest_part(outgoing),
                lambda texts: edit_request(outgoing, texts),
            )
            if edit := await self._ask(dialog):
                hold.decide(edit)

    @work
    async def _edit_reply(self, hold: Hold, response: ChatResponse | None) -> None:
        parts, whole = reply_parts(response), hold.whole if response else None
        dialog = PartsDialog(
            "Edit the reply" if response else "Write the reply",
            parts,
            parts[bool(response and response.message.tool_calls)].name,
            lambda texts: edit_reply(hold.outgoing, response, whole, texts),
        )
        if edit := await self._ask(dialog):
            hold.decide(edit)

    @work
    async def action_fail(self) -> None:
        if hold := self.hold:
            options = [PickerOption(str(status), aside=why) for status, why in _STATUSES.items()]
            hint = "Choose a status, or type one from 400 to 599"
            picker = Picker("Fail the call", options, placeholder=hint, other=True)
            if re.fullmatch(r"[45][0-9][0-9]", status := await self._ask(picker) or ""):
                hold.decide(Fail(int(status)))
            elif status:
                self.notify(f"{one_line(status, 20)} is not a status from 400 to 599.")

    async def _ask(self, dialog: Screen[T | None]) -> T | None:
        self._dialog = dialog  # type: ignore[assignment]
        try:
            return await self.app.push_screen_wait(dialog)
        finally:
            self._dialog = None


def _title(hold: Hold) -> Content:
    model = one_line(hold.outgoing.model, 30)
    what = f"request to {model}" if hold.outcome is None else f"reply of {model}"
    user = hold.outgoing.request.settings.user
    facts = [what, "edited" * hold.is_edited, f"user {one_line(user, 24)}" if user else ""]
    return Content.assemble(
        (f"‖ Held ({one_line(hold.reason, 30)})", "bold"),
        *((f" · {fact}", "not bold $foreground") for fact in facts if fact),
    )


def _lines(hold: Hold) -> Iterator[Content]:
    match hold.outcome:
        case Failure(message=message):
            yield Content.styled(f"✗ {one_line(message, _WIDEST)}", "$text-error")
        case ChatResponse(message=said):
            if said.text or not said.tool_calls:
                yield Content.assemble(("● ", "$text-accent"), one_line(said.text, _WIDEST))
            for call in said.tool_calls:
                arguments = arguments_text(tool_input(call).arguments, _WIDEST)
                yield Content.assemble(
                    ("→ ", FAINT), (one_line(call.name), "bold"), f"({arguments})"
                )
        case None:
            request = hold.outgoing.request
            for last in request.messages[-1:]:
                who = f"{last.name} →" if isinstance(last, ToolMessage) else f"{last.role}:"
                yield Content.assemble((one_line(who), "bold"), " ", one_line(last.text, _WIDEST))
            settings = (f"{k} {v}" for k, v in request.settings.as_json().items() if k != "user")
            sizes = plural(len(request.messages), "message"), plural(len(request.tools), "tool")
            yield Content.styled(one_line(" · ".join((*sizes, *settings)), _WIDEST), FAINT)


def _keys(hold: Hold) -> list[Content]:
    keys = {"enter": "go on", "e": "edit", "s": "step", "n": "next call", "w": "write reply"}
    if isinstance(hold.outcome, ChatResponse):
        keys = {
            "enter": "go on",
            "e": "edit",
            "n": "next call",
            "a": "ask again",
            "m": "edit request",
        }
    elif hold.outcome:
        keys = {"enter": "go on", "a": "ask again", "e": "edit request", "w": "write reply"}
    return [_hint(key, does) for key, does in (keys | {"f": "fail"}).items()]


def _hint(key: str, does: str) -> Content:
    hint = Content.assemble((key, "bold $text-primary"), (f" {does}", FAINT))
    pressed = "escape" if key == "esc" else key
    return hint.stylize(f"@click=app.simulate_key('{pressed}')") + "  "
