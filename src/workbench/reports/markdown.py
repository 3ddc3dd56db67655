"""A conversation as Markdown. Foreign text stands in code, where no renderer interprets it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
from workbench.core.messages import SystemMessage
from workbench.core.steps import (
    ChatStep,
    GuardrailStep,
    InvocationStep,
    RetrievalStep,
    Step,
    ToolStep,
)
from workbench.core.text import one_line, printable, verbatim
from workbench.traces.file import Trace
from workbench.traces.jsontext import READABLE, write_json

_ESCAPES = re.compile(r"[\x1b\x90\x9b\x9d]")  # they would command the terminal that shows the file


def markdown_text(trace: Trace) -> str:
    blocks = ["# Conversation"]
    instructions = ""
    for number, turn in enumerate(trace.turns, 1):
        blocks += [f"## Turn {number}", _figures(turn)]
        if (current := _instructions(turn)) and current != instructions:
            blocks += ["**System**", _block(instructions := current)]
        blocks += _turn(turn)
    return "\n\n".join(blocks) + "\n"


def _figures(turn: Invocation) -> str:
    spent = turn.spent
    usage, cost = spent.known_usage, spent.known_cost
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage else None
    figures = [
        _code(turn.name),
        turn.model and _code(turn.model),
        f"{datetime.fromtimestamp(turn.step.start.time, UTC):%Y-%m-%d %H:%M} UTC",
        f"{turn.seconds:.1f} s" if turn.seconds else None,
        f"at least {tokens}" if tokens and spent.uncounted else tokens,
        f"{'at least ' * bool(spent.unpriced)}{cost:.4f} USD" if cost else None,
    ]
    return " · ".join(filter(None, figures))


def _instructions(turn: Invocation) -> str:
    requests = [call.request for call in turn.chat_calls[:1]]
    messages = (message for request in requests for message in request.messages)
    return "\n\n".join(message.text for message in messages if isinstance(message, SystemMessage))


def _turn(turn: Invocation) -> Iterator[str]:
    if asked := turn.user_message:
        yield from ("**User**", _block(asked.text))
        for attachment in asked.attachments:
            yield f"Attached: {_code(attachment.name or attachment.url or attachment.media_type)}"
    elif arguments := turn.input.arguments:
        yield from ("**Arguments**", _block(arguments))
    for step in turn.step.walk(nested=False):
        yield from _step(step, turn)
    if turn.text or turn.output is not None:
        yield from ("**Assistant**", _block(turn.text or turn.output))
    if turn.error:
        yield from (f"**Failed** ({_code(turn.error.code)})", _block(turn.error.message))
    elif turn.status != "ok":
        if partial := "".join(call.streamed() for call in turn.chat_calls[-1:]):
            yield from ("**Assistant**", _block(partial))
        unfinished = "**Paused**" if turn.step.is_paused else "**Interrupted**"
        yield "**Cancelled**" if turn.status == "cancelled" else unfinished


def _step(step: Step, turn: Invocation) -> Iterator[str]:
    if isinstance(step, ChatStep) and not step.name and step.response:
        said = step.response.message
        if said.reasoning:
            yield from ("**Reasoning**", _block(said.reasoning))
        yield from _hosted(step)
        if said.tool_calls and said.text and said.text != turn.text:
            yield from ("**Assistant**", _block(said.text))
        if said.tool_calls and turn.step.children[-1] is step:
            for call in said.tool_calls:
                yield from (f"**Tool** {_code(call.name)}, with no result", _block(call.arguments))
    elif isinstance(step, ToolStep):
        ran = ToolExecution.of(step)
        yield from (f"**Tool** {_code(ran.name)}", _block(ran.arguments))
        if ran.result is not None:
            yield from ("It failed:" if ran.failed else "Its result:", _block(ran.result))
    elif isinstance(step, RetrievalStep) and (sources := step.output.sources):
        yield "**Sources**"
        yield "\n".join(
            f"{number}. {_code(source.location or source.text)}"
            + ("" if source.score is None else f" ({source.score:.2f})")
            for number, source in enumerate(sources, 1)
        )
    elif isinstance(step, GuardrailStep) and step.end and step.output.outcome != "pass":
        verdict = GuardrailVerdict.of(step)
        yield f"**Guardrail** {_code(verdict.name)}: {_code(verdict.outcome)}"
        if verdict.message:
            yield _block(verdict.message)
    elif isinstance(step, InvocationStep):
        inner = Invocation(step)
        yield f"**Invocation** {_code(inner.name)}"
        yield _block(inner.error.message if inner.error else inner.output)


def _hosted(chat: ChatStep) -> Iterator[str]:
    for call in chat.hosted_calls:
        yield from (f"**Hosted tool** {_code(call.name)}", _block(call.arguments))
        if call.result is not None or call.failed:
            yield from ("It failed:" if call.failed else "Its result:", _block(call.result or ""))
    if chat.citations:
        yield "**Citations**"
        yield "\n".join(
            f"{number}. " + " ".join(_code(text, 2000) for text in (s.location, s.heading) if text)
            for number, s in enumerate(chat.citations, 1)
        )


def _block(value: Json) -> str:
    is_text = isinstance(value, str)
    text = verbatim(value if is_text else write_json(value, READABLE))
    text = _ESCAPES.sub(lambda hit: printable(hit[0]), text)
    fence = _backticks(text, 3)
    return f"{fence}{'text' if is_text else 'json'}\n{text}\n{fence}"


def _code(text: str, width: int = 200) -> str:
    line = one_line(text, width) or "?"
    fence = _backticks(line, 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _backticks(text: str, least: int) -> str:
    """Return a run that is longer than any in `text`, which therefore cannot close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
