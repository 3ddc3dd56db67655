"""One turn as lines: the question, what happened on the way, and the answer."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress, count, pairwise, repeat
from operator import is_

from rich.console import RenderableType
from rich.segment import Segment
from rich.text import Text
from textual.strip import Strip

from workbench.core.events import Channel
from workbench.core.notes import DebuggerNote
from workbench.core.steps import ChatStep, Step
from workbench.core.text import one_line, printable
from workbench.tui.transcript.markdown import MarkdownStream
from workbench.tui.transcript.step_rows import notes, step_rows
from workbench.tui.turns import Turn
from workbench.tui.widgets import step_text
from workbench.tui.widgets.code import CodeBlock
from workbench.tui.widgets.soft_wrap import wrap
from workbench.tui.widgets.strips import (
    BLANK,
    MUTED,
    Excerpt,
    Line,
    Placed,
    Target,
    clipped,
    draw,
    foreign,
    hang,
    shade,
)
from workbench.view.figures import duration, plural, spent_dollars, spent_tokens
from workbench.view.steps import step_view
from workbench.view.turns import json_text, question, rejection, said, shortfall, version_words

_QUESTION_LINES = 12
_QUESTION_CHARACTERS = 1_500
_GAP = Line(BLANK)


class _Stream:
    """One channel of a chat step, which takes only the pieces that are new."""

    def __init__(self, channel: Channel, width: int, lead: Callable[[Strip, bool], Line]) -> None:
        self._channel = channel
        self._markdown = MarkdownStream(width)
        self.taken = 0
        self._placed = Placed(lead)
        self._lines: list[Line] = []

    def lines(self, step: Step) -> list[Line]:
        new = [piece.text for piece in step.pieces[self.taken :] if piece.channel == self._channel]
        self.taken = len(step.pieces)
        if new:
            self._markdown.add("".join(new))
            self._lines = self._placed.lines(self._markdown.lines())
        return self._lines


class TurnDrawing:
    """Draws a turn at one width, and keeps the lines of whatever has not changed."""

    def __init__(self, turn: Turn, width: int, unfolded: set[Target]) -> None:
        self.turn = turn
        self.width = width
        self._unfolded = unfolded
        self._kept: dict[Hashable, tuple[Hashable, list[Line]]] = {}
        self._settled: dict[str, tuple[Hashable, list[Line]]] = {}
        """The lines of the root's children that no other step can change."""
        self._streams: dict[Target, _Stream] = {}
        self._reasoned: list[ChatStep] = []

    def lines(self, caption: str = "") -> list[Line]:
        """`caption` says which of the turn's branches this is."""
        root = self.turn.root
        self._reasoned = [chat for chat in self.turn.invocation.chat_calls if _has_reasoning(chat)]
        lines = [*self._question(), _GAP]
        running, unfolded = self.turn.running, Target(root.id, "reasoning") in self._unfolded
        last_reasoned = self._reasoned[-1] if self._reasoned else None
        for step in root.children:
            state = self.turn.revisions[step.id], running, unfolded, step is last_reasoned
            settled = self._settled.get(step.id)
            if settled and settled[0] == state:
                lines += settled[1]
            elif isinstance(step, ChatStep) and not step.name:
                lines += (drawn := self._chat(step))
                if step.response and step.response.message.tool_calls:  # none can reject it
                    self._settled[step.id] = state, drawn
            else:
                lines += (drawn := list(self._indented(step_rows(self.turn, step))))
                self._settled[step.id] = state, drawn
        lines += self._keep("notes", len(root.notes), lambda: self._indented(notes(root)))
        lines += self._keep(
            "ending", (root.status, self.turn.interrupted, caption), lambda: self._ending(caption)
        )
        return _without_double_gaps([*lines, _GAP])

    def _keep(
        self, key: Hashable, state: Hashable, make: Callable[[], Iterator[Line]]
    ) -> list[Line]:
        kept = self._kept.get(key)
        if kept is None or kept[0] != state:
            kept = self._kept[key] = state, list(make())
        return kept[1]

    def _question(self) -> list[Line]:
        root = self.turn.root
        more = Target(root.id, "more")
        message = question(root)

        def make() -> Iterator[Line]:
            if message is None:
                text, hidden = step_text.call(step_view(root)), 0
                text.no_wrap, text.overflow = False, "fold"
                strips = draw(text, self.width - 3)
            else:
                head = "\n".join(message.text[:_QUESTION_CHARACTERS].split("\n")[:_QUESTION_LINES])
                hidden = len(message.text.rstrip()) - len(head)
                shown = printable(message.text if more in self._unfolded else head)
                strips = [Strip([Segment(row)]) for row in wrap(shown, self.width - 2)]
                for file in message.attachments:
                    name = Text(f"+ {one_line(file.name or file.media_type)}", "cyan")
                    strips += draw(name, self.width - 3)
            for strip in hang(strips, "❯ ", "bold blue"):
                yield Line(shade(strip, self.width), Target(root.id, "question"))
            if hidden > 0:
                fold = (
                    "▾ less" if more in self._unfolded else f"▸ {plural(hidden, 'more character')}"
                )
                yield from self._indented([(Text(fold, MUTED), more)])

        return self._keep("question", (message, more in self._unfolded), make)

    def _step_rows(self, step: Step) -> list[Line]:
        state = self.turn.revisions[step.id], self.turn.running
        return self._keep(step.id, state, lambda: self._indented(step_rows(self.turn, step)))

    def _chat(self, step: ChatStep) -> list[Line]:
        lines = [*self._step_rows(step), *self._reasoning(step)]
        if reason := rejection(self.turn.root, step):
            target = Target(step.id, "rejected")
            state = reason, target in self._unfolded
            return lines + self._keep(target, state, lambda: self._rejected(step, reason, target))
        if self._is_replaced(step):
            return lines
        answer = self._markdown(step, "text", Target(step.id, "answer"))
        return [*lines, _GAP, *answer, _GAP] if answer else lines

    def _markdown(self, step: ChatStep, channel: Channel, target: Target) -> list[Line]:
        def lead(strip: Strip, first: bool) -> Line:
            if channel == "reasoning":
                return Line(hang([strip], "  │ ", MUTED)[0], target)
            return Line(hang([strip], "● " if first else "  ", "magenta")[0], target)

        width = self.width - (4 if channel == "reasoning" else 2)
        if target not in self._streams or self._streams[target].taken > len(step.pieces):
            self._streams[target] = _Stream(channel, width, lead)
        if not _stream_is_outdated(step) and (streamed := self._streams[target].lines(step)):
            return streamed

        def whole() -> Iterator[Line]:
            text = "" if _stream_is_outdated(step) and not step.response else said(step, channel)
            for number, strip in enumerate(_markdown_lines(text, width)):
                yield lead(strip, number == 0)

        return self._keep((target, "whole"), (step.status, len(step.notes)), whole)

    def _reasoning(self, step: ChatStep) -> list[Line]:
        """Folded, all the reasoning of a tool loop is one row, at the last call that has any."""
        unfolded = Target(self.turn.root.id, "reasoning") in self._unfolded
        if step not in (self._reasoned if unfolded else self._reasoned[-1:]):
            return []
        target, counted = Target(step.id, "reasoning"), [step] if unfolded else self._reasoned
        thinking = step.end is None and bool(step.pieces) and step.pieces[-1].channel == "reasoning"

        def heading() -> Iterator[Line]:
            if thinking:
                latest = "".join(piece.text for piece in step.pieces[-40:])
                words = "thinking  " + one_line(latest[-max(self.width - 16, 8) :], self.width)
            else:
                length = sum(len(said(chat, "reasoning").split()) for chat in counted)
                calls = f" in {len(counted)} calls" if len(counted) > 1 else ""
                words = f"reasoning · {plural(length, 'word')}{calls}"
            sign = "▾" if unfolded else "▸"
            return self._indented([(clipped((f"{sign} {words}", f"italic {MUTED}")), target)])

        lines = self._keep(target, (unfolded, thinking and len(step.pieces), step.status), heading)
        return lines + self._markdown(step, "reasoning", target) if unfolded else lines

    def _rejected(self, step: ChatStep, reason: str, target: Target) -> Iterator[Line]:
        title = f"↻ attempt {step.input.attempt} rejected  "
        text = said(step, "text")
        yield from self._indented([(clipped((title, "yellow"), one_line(reason, 240)), target)])
        if target in self._unfolded:
            for strip in hang(draw(foreign(text, MUTED), self.width - 4), "  │ ", MUTED, "  │ "):
                yield Line(strip, target)
        else:
            yield from self._indented([(Excerpt(text, 2, f"strike {MUTED}", "│ "), target)])

    def _is_replaced(self, step: ChatStep) -> bool:
        """Whether the caller got something else than this last answer: a rewrite, or a value."""
        if self.turn.root.status != "ok" or step is not self.turn.invocation.chat_calls[-1]:
            return False
        response = step.response
        return bool(response and not response.message.tool_calls and not self._answer_is_shown())

    def _answer_is_shown(self) -> bool:
        invocation = self.turn.invocation
        response = invocation.last_response
        return response is not None and invocation.output in (response.message.text, None)

    def _ending(self, caption: str) -> Iterator[Line]:
        turn, root = self.turn, self.turn.root
        if turn.running:
            return
        target = Target(root.id, "answer")
        value = turn.invocation.output
        if root.status == "ok" and value is not None and not self._answer_is_shown():
            if isinstance(value, str):
                strips = _markdown_lines(value, self.width - 2)
            else:
                code = json_text(value)
                strips = CodeBlock("json", self.width - 2).lines(code)
            yield from (_GAP, *(Line(s, target) for s in hang(strips, "● ", "magenta")), _GAP)
        if root.error:
            strips = draw(foreign(root.error.message[:4_000], "red"), self.width - 2)
            yield from (_GAP, *(Line(s, Target(root.id)) for s in hang(strips, "✗ ", "bold red")))
        elif words := shortfall(turn.invocation):
            strips = hang(draw(Text(words, "yellow"), self.width - 2), "■ ", "yellow")
            yield from (Line(strip, Target(root.id)) for strip in strips)
        yield from self._indented([(self._figures(caption), Target(root.id))])

    def _figures(self, caption: str) -> Text:
        turn, invocation = self.turn, self.turn.invocation
        figures = [
            one_line(str(invocation.model or ""), 40),
            version_words(invocation),
            "" if invocation.seconds is None else duration(invocation.seconds),
            spent_tokens(turn.spent, "{sent} in · {received} out"),
            spent_dollars(turn.spent),
        ]
        line = Text(" · ".join(filter(None, figures)), MUTED)
        return line.append(f" · {caption}", "cyan") if caption else line

    def _indented(self, items: Iterable[tuple[RenderableType, Target]]) -> Iterator[Line]:
        for renderable, target in items:
            for strip in hang(draw(renderable, self.width - 2), "  "):
                yield Line(strip, target)


def _stream_is_outdated(chat: ChatStep) -> bool:
    """Whether the debugger has put another answer in the place of the one that streamed."""
    kept = ("went_on", "edited_request", "gave_up")
    return any(note.action not in kept for note in chat.noted(DebuggerNote))


def _has_reasoning(chat: ChatStep) -> bool:
    streamed = bool(chat.pieces) and chat.pieces[0].channel == "reasoning"
    return streamed or bool(chat.response and chat.response.message.reasoning)


def _markdown_lines(text: str, width: int) -> list[Strip]:
    markdown = MarkdownStream(width)
    markdown.add(text)
    return markdown.lines()


def _without_double_gaps(lines: list[Line]) -> list[Line]:
    gaps = list(compress(count(), map(is_, lines, repeat(_GAP))))
    for gap, following in reversed(list(pairwise(gaps))):
        if following == gap + 1:
            del lines[following]
    return lines
