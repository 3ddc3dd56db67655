"""A trace as a page: each turn's question and answer, and between them steps that unfold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import UNSET

from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Attachment, Message, ToolMessage, UserMessage
from workbench.core.sources import Source
from workbench.core.steps import (
    ChatStep,
    DecisionStep,
    GuardrailStep,
    RetrievalStep,
    Step,
    ToolStep,
    TransportStep,
)
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.reports.html.markup import Child, Markup, folded_block, page, styled, tag, text_block
from workbench.traces.file import Trace
from workbench.view import figures
from workbench.view.agents import decision_lines
from workbench.view.steps import hosted_view, note_line, step_view
from workbench.view.turns import (
    gist,
    instructions,
    question,
    rejection,
    said,
    shortfall,
    utc_time,
    whole_text,
)

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # SVG is a document
_WORTH_A_LINK = 300


def trace_page(trace: Trace) -> str:
    turns, writer = trace.turns, _TurnWriter()
    asked = question(turns[0].step) if turns else None
    title = one_line(asked.text if asked else "", 80) or "Trace"
    facts = figures.plural(len(turns), "turn"), *_spending(Spent.on(*trace.tree.roots))
    header = tag("header", tag("h1", title, dir="auto"), tag("p.dim", " · ".join(facts)))
    return page(title, tag("main.trace", header, map(writer.turn, turns)))


class _TurnWriter:
    """Every request repeats those before it, so what was written once is only referred to."""

    def __init__(self) -> None:
        self._number = 0
        self._instructions = ""
        self._anchors: dict[str, str] = {}
        self._sent: Sequence[Message] = ()
        self._span = 0.0, 0.0

    def turn(self, turn: Invocation) -> Markup:
        self._number += 1
        self._span = turn.step.start.time, turn.seconds or 0
        seconds = None if turn.seconds is None else figures.duration(turn.seconds)
        version = turn.prompt_version.label if turn.prompt_version else None
        facts = turn.name, turn.model, version, utc_time(turn.step), seconds, *_spending(turn.spent)
        return tag(
            "section.turn",
            tag("h2", f"Turn {self._number}"),
            text_block(" · ".join(filter(None, facts)), "dim.small"),
            list(self._opening(turn)),  # now, so that a later text refers back to it
            tag("div", self._below(turn.step)),
            self._ending(turn),
        )

    def _opening(self, turn: Invocation) -> Iterator[Markup]:
        if (current := instructions(turn)) and current != self._instructions:
            self._instructions = current
            yield _said("System", self._text(current))
        if asked := question(turn.step):
            files = map(_attachment, asked.attachments)
            yield _said("User", (self._text(asked.text), files), "user")
        elif turn.input.arguments:
            yield _said("Arguments", self._text(whole_text(turn.input.arguments), "code"), "user")

    def _ending(self, turn: Invocation) -> Iterator[Markup]:
        has_answer = turn.status == "ok" and (turn.text or turn.output is not None)
        partial = "".join(call.streamed() for call in turn.chat_calls[-1:] if not call.response)
        if answer := (turn.text or gist(turn.step)) if has_answer else partial:
            yield _said("Assistant", text_block(answer), "assistant")
        if turn.error:
            yield _said(f"Failed: {turn.error.code}", folded_block(turn.error.message), "error")
        elif words := shortfall(turn):
            yield tag("p.note", words)

    def _below(self, step: Step) -> Iterator[Markup]:
        for event in step.notes:
            if line := note_line(step, event.note):
                yield tag("p.small", styled(line))
        for child in step.children:
            if not isinstance(child, TransportStep) or child.error:
                yield self._step(child)

    def _step(self, step: Step) -> Markup:
        view = step_view(step)
        label = f"{view.label}({view.arguments})" if view.arguments else view.label
        words = [view.sign, (label, "bold"), (f"  {view.outcome}", "dim")]
        summary = tag(
            "summary",
            tag("span.gist", styled(words)),
            self._bar(step),
            tag("span.timing.dim", view.timing),
        )
        error = _part("Error", folded_block(step.error.message, "red")) if step.error else None
        inside = tag("div.inside", self._details(step), error, self._below(step))
        return tag("details.step", summary, inside)

    def _bar(self, step: Step) -> Markup:
        """Where the step lies in its turn's time."""
        start, length = self._span
        if not length or step.seconds is None:
            return tag("span.bar")
        left = min(max((step.start.time - start) / length, 0), 0.98)
        share = max(min(step.seconds / length, 1), 0.02)
        bar = tag("rect", x=f"{left:.1%}", width=f"{share:.1%}", height="100%")
        return tag("svg.bar", bar, aria_hidden="true")

    def _details(self, step: Step) -> Iterable[Child]:
        match step:
            case ChatStep():
                return self._chat(step)
            case ToolStep():
                ran = ToolExecution.of(step)
                return self._values({"Arguments": ran.arguments, "The model got": ran.result})
            case RetrievalStep(status="ok"):
                return self._sources(step.output.sources)
            case GuardrailStep(status="ok" | "failed"):
                verdict = GuardrailVerdict.of(step)
                checked = {f"Checked {verdict.stage}": verdict.text, "Reason": verdict.message}
                return self._values(checked | {"Rewritten as": step.output.text})
            case DecisionStep(status="ok"):
                bars = (tag("div.text.code", styled(line)) for line in decision_lines(step))
                return [*self._values({"Input": step.input.input}), *bars]
        data = step.input.data() | step.output.data()
        data.pop("messages", None)  # they stand in the request that sends them
        return self._values({name.replace("_", " "): value for name, value in data.items()})

    def _chat(self, chat: ChatStep) -> Iterator[Child]:
        request, known = chat.request, 0
        while known < min(len(self._sent), len(request.messages)):
            if self._sent[known] != request.messages[known]:
                break
            known += 1
        self._sent = request.messages
        facts = [f"{name} {whole_text(v)}" for name, v in request.settings.as_json().items()]
        if (response := chat.response) and response.model not in (None, chat.input.model):
            facts.append(f"answered by {response.model}")
        if response and response.finish_reason:
            facts.append(f"finish reason {response.finish_reason}")
        if request.tools:
            facts.append(f"tools: {', '.join(tool.name for tool in request.tools)}")
        yield text_block(" · ".join([*_spending(Spent.by(chat)), *facts]), "dim.small")
        if known:
            earlier = "message" if known == 1 else f"{known:,} messages"
            yield tag("p.dim.small", f"It begins with the first {earlier} of the request before.")
        yield from map(self._message, request.messages[known:])
        yield self._values({"Reasoning": said(chat, "reasoning")})
        for call in chat.hosted_calls:
            view = hosted_view(call)
            yield tag("p", styled([view.sign, (view.label, "bold")]))
            yield self._values({"Arguments": call.arguments, "Its result": call.result})
        reply = response.message if response else AiMessage(said(chat))
        yield _said("Reply", self._content(reply), "assistant")
        if chat.parent and (reason := rejection(chat.parent, chat)):
            yield text_block(f"It was rejected. {reason}", "yellow")
        yield self._sources(chat.citations)

    def _message(self, message: Message) -> Markup:
        role = f"tool {message.name}" if isinstance(message, ToolMessage) else message.role
        return _said(f"Sent: {role}", self._content(message))

    def _content(self, message: Message) -> Iterator[Markup]:
        yield self._text(message.text, "code" * isinstance(message, ToolMessage))
        for call in message.tool_calls if isinstance(message, AiMessage) else ():
            yield self._text(f"{call.name} {call.arguments}", "code")
        for file in message.attachments if isinstance(message, UserMessage) else ():
            yield _attached(file)

    def _sources(self, sources: Sequence[Source]) -> Iterator[Markup]:
        for number, source in enumerate(sources, 1):
            score = "" if source.score is None else f"({source.score:.2f})"
            words = filter(None, (f"[{number}]", source.location, source.heading, score))
            yield tag("div", text_block(" ".join(words), "bold.small"), self._text(source.text))

    def _values(self, values: dict[str, Json]) -> list[Markup]:
        return [
            _part(title, self._text(whole_text(value), "code"))
            for title, value in values.items()
            if value is not UNSET and value not in (None, "", {}, [], ())
        ]

    def _text(self, text: str, kind: str = "") -> Markup:
        if len(text) < _WORTH_A_LINK:
            return folded_block(text, kind) if text else Markup()
        if anchor := self._anchors.get(text):
            link = tag("a", f"{len(text):,} characters, as above", href=f"#{anchor}")
            return tag("p.small", link, tag("span.dim", f" {one_line(text, 60)}"))
        anchor = self._anchors[text] = f"text-{len(self._anchors) + 1}"
        return tag("div", folded_block(text, kind), id=anchor)


def _said(who: str, content: Child, kind: str = "") -> Markup:
    return tag(f"div.said.{kind}", tag("h3", who), content)


def _part(title: str, content: Child) -> Markup:
    return tag("div", tag("h3", title), content)


def _attachment(file: Attachment) -> Child:
    """A picture is shown only from its own bytes: an address would be requested."""
    if file.data is None or file.media_type not in _PICTURES:
        return _attached(file)
    source = f"data:{file.media_type};base64,{file.base64}"
    return _attached(file), tag("img", src=source, alt="The attached picture")


def _attached(file: Attachment) -> Markup:
    return text_block(
        f"Attached: {one_line(file.name or file.url or file.media_type, 200)}", "cyan"
    )


def _spending(spent: Spent) -> list[str]:
    tokens = figures.spent_tokens(spent, "{sent} tokens in, {received} out")
    return list(filter(None, (tokens, figures.spent_dollars(spent))))
