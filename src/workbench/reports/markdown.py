"""A conversation as Markdown. Foreign text stands in code, where no renderer interprets it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workbench.core.invocation import GuardrailVerdict, Invocation, ToolExecution
from workbench.core.jsondata import Json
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
from workbench.view.figures import plural
from workbench.view.turns import instructions, utc_time

_ESCAPES = re.compile(r"[\x1b\x90\x9b\x9d]")  # they would command the terminal that shows the file
_SHORT_CHARACTERS = 200  # up to here, a result is quicker to read again than to look up
_FOLDED_CHARACTERS, _FOLDED_LINES = 1_000, 15


def markdown_text(trace: Trace) -> str:
    blocks = ["# Conversation"]
    system, results = "", _Results()
    for number, turn in enumerate(trace.turns, 1):
        blocks += [f"## Turn {number}", _figures(turn)]
        if (current := instructions(turn)) and current != system:
            blocks += ["**System**", _block(system := current)]
        results.turn = number
        blocks += _turn(turn, results)
    return "\n\n".join(blocks) + "\n"


class _Results:
    """Writes what tools returned: a long result folded, and a repeated one only once."""

    def __init__(self) -> None:
        self.turn = 0
        self._written: dict[str, str] = {}

    def blocks(self, tool: str, result: str, *, failed: bool) -> list[str]:
        lead = "It failed" if failed else "Its result"
        if first := self._written.get(result):
            return [f"{lead}: the same as {first}."]
        lines = result.count("\n") + 1
        if len(result) > _SHORT_CHARACTERS:
            number = len(self._written) + 1
            self._written[result] = f"result {number}, of {_code(tool)} in turn {self.turn}"
            lead += f" (result {number})"
        if len(result) <= _FOLDED_CHARACTERS and lines <= _FOLDED_LINES:
            return [f"{lead}:", _block(result)]
        size = f"{plural(lines, 'line')}, {len(result):,} characters"
        return [f"<details><summary>{lead}: {size}</summary>", _block(result), "</details>"]


def _figures(turn: Invocation) -> str:
    spent = turn.spent
    usage, cost = spent.known_usage, spent.known_cost
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage else None
    figures = [
        _code(turn.name),
        turn.model and _code(turn.model),
        _code(turn.prompt_version.label) if turn.prompt_version else None,
        utc_time(turn.step),
        f"{turn.seconds:.1f} s" if turn.seconds else None,
        f"at least {tokens}" if tokens and spent.uncounted else tokens,
        f"{'at least ' * bool(spent.unpriced)}{cost:.4f} USD" if cost else None,
    ]
    return " · ".join(filter(None, figures))


def _turn(turn: Invocation, results: _Results) -> Iterator[str]:
    if asked := turn.user_message:
        yield from ("**User**", _block(asked.text))
        for attachment in asked.attachments:
            yield f"Attached: {_code(attachment.name or attachment.url or attachment.media_type)}"
    elif arguments := turn.input.arguments:
        yield from ("**Arguments**", _block(arguments))
    for step in turn.step.walk(nested=False):
        yield from _step(step, turn, results)
    if turn.text or turn.output is not None:
        yield from ("**Assistant**", _block(turn.text or turn.output))
    if turn.error:
        yield from (f"**Failed** ({_code(turn.error.code)})", _block(turn.error.message))
    elif turn.status != "ok":
        if partial := "".join(call.streamed() for call in turn.chat_calls[-1:]):
            yield from ("**Assistant**", _block(partial))
        unfinished = "**Paused**" if turn.step.is_paused else "**Interrupted**"
        yield "**Cancelled**" if turn.status == "cancelled" else unfinished
    elif incomplete := turn.incomplete:
        yield from ("**Incomplete**", _block(incomplete.message))


def _step(step: Step, turn: Invocation, results: _Results) -> Iterator[str]:
    if isinstance(step, ChatStep) and not step.name and step.response:
        said = step.response.message
        if said.reasoning:
            yield from ("**Reasoning**", _block(said.reasoning))
        yield from _hosted(step, results)
        if said.tool_calls and said.text and said.text != turn.text:
            yield from ("**Assistant**", _block(said.text))
        if said.tool_calls and turn.step.children[-1] is step:
            for call in said.tool_calls:
                yield from (f"**Tool** {_code(call.name)}, with no result", _block(call.arguments))
    elif isinstance(step, ToolStep):
        ran = ToolExecution.of(step)
        yield from (f"**Tool** {_code(ran.name)}", _block(ran.arguments))
        if ran.result is not None:
            yield from results.blocks(ran.name, ran.result, failed=ran.failed)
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


def _hosted(chat: ChatStep, results: _Results) -> Iterator[str]:
    for call in chat.hosted_calls:
        yield from (f"**Hosted tool** {_code(call.name)}", _block(call.arguments))
        if call.result is not None or call.failed:
            yield from results.blocks(call.name, call.result or "", failed=call.failed)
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
