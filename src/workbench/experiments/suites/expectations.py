"""The expectations of a case, built from its keys, and those among them that read an answer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench import guardrails
from workbench.core.concurrency import call_user
from workbench.core.errors import ConfigError, FileError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json, JsonObject, to_json
from workbench.core.messages import AiMessage
from workbench.core.overrides import Overrides
from workbench.core.secrets import redact_error
from workbench.core.sources import cited_numbers
from workbench.core.text import one_line
from workbench.experiments.suites.captured import as_captured, context_of
from workbench.experiments.suites.checks import (
    Expectation,
    TurnCheck,
    Turns,
    Unmet,
    answer_of,
    at_all_times,
    awaitable,
    in_every_turn,
    in_last_turn,
    in_some_turn,
    transcript,
)
from workbench.experiments.suites.format import CaseTable, Expect, Judge, TurnTable
from workbench.experiments.suites.promptfoo import FILE, Assertion, json_in
from workbench.experiments.suites.step_rules import is_from, step_rules, within_cost
from workbench.guardrails.chain import guardrail_name
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict
from workbench.project.loading.assistant import open_assistant
from workbench.project.project import LOCAL_MODEL, Project
from workbench.rerun.subjects import user_input
from workbench.rerun.values import as_text, holds_words, quoted, same
from workbench.storage.files import read_text
from workbench.traces.jsontext import read_json


def build_expectations(project: Project, folder: Path, table: CaseTable) -> tuple[Expectation, ...]:
    """`folder` is that of the suite, in which its files are looked for."""
    own = (
        expectation.of_turn(number)
        for number, turn in enumerate(table.turns, 1)
        for expectation in _built(project, folder, table, turn.expect, ())
    )
    return (*own, *_built(project, folder, table, table.expect, table.turns))


def _built(
    project: Project,
    folder: Path,
    table: CaseTable,
    expect: Expect | None,
    turns: Sequence[TurnTable],
) -> Iterator[Expectation]:
    if expect is None:
        return
    yield from _of_answers(expect)
    yield from step_rules(expect, turns)
    for pattern in expect.regex:
        yield in_some_turn("regex", _by_guardrail(guardrails.regex(require=pattern)))
    for pattern in expect.not_regex:
        yield in_every_turn("not_regex", _by_guardrail(guardrails.regex(forbid=pattern)))
    if expect.json_schema is not None:
        yield _schema(project, folder, expect.json_schema)
    for assertion in map(Assertion.read, expect.promptfoo):
        if assertion.kind != "llm-rubric":
            yield _asserted((folder / (table.inputs or "file")).parent, assertion)
    yield from (_judge(project, table, entry) for entry in expect.judges)
    yield from (_guardrail(project, entry) for entry in expect.guardrails)
    yield from (_function(project, reference) for reference in expect.python)


def _of_answers(expect: Expect) -> Iterator[Expectation]:
    if expect.error is not None:
        yield in_last_turn("error", awaitable(partial(_fails, expect.error)))
    for words in expect.contains:
        yield in_some_turn("contains", awaitable(partial(_contains, words, True)))
    for words in expect.not_contains:
        yield in_every_turn("not_contains", awaitable(partial(_contains, words, False)))
    if expect.equals is not None:
        yield in_last_turn("equals", awaitable(partial(_equals, to_json(expect.equals))))
    if expect.cites:
        file = "" if expect.cites is True else expect.cites
        yield in_some_turn("cites", awaitable(partial(_cites, file)))


def _fails(wanted: str, invocation: Invocation) -> str | None:
    if (error := invocation.error or invocation.incomplete) is None:
        return f"It was to fail with {quoted(wanted)}, and it did not fail."
    if error.code == wanted or holds_words(error.message, wanted):
        return None
    return f"It was to fail with {quoted(wanted)}, not with {error.code}: {error.message}"


def _contains(words: str, wanted: bool, invocation: Invocation) -> str | None:
    if holds_words(answer_of(invocation) or "", words) == wanted:
        return None
    return f"The answer {'lacks' if wanted else 'has'} {quoted(words)}."


def _equals(wanted: Json, invocation: Invocation) -> str | None:
    """Text and data are compared as whichever both can be read as, since a CSV cell is text."""
    output = invocation.output
    if isinstance(output, str) and isinstance(wanted, str):
        is_equal = same(output.strip(), wanted.strip())
    else:
        is_equal = same(_as_data(output), _as_data(wanted))
    return None if is_equal else f"It is {quoted(output)}, and not {quoted(wanted)}."


def _as_data(value: Json) -> Json:
    if not isinstance(value, str):
        return value
    try:  # spreadsheets write TRUE and FALSE
        return read_json(value.lower() if value.lower() in ("true", "false") else value)
    except ValueError:
        return value


def _cites(wanted: str, invocation: Invocation) -> str | None:
    sources = invocation.sources
    if not sources:
        return "It was given no sources."
    cited = [sources[n - 1] for n in cited_numbers(answer_of(invocation) or "", len(sources))]
    if not cited:
        return "The answer cites no source by its number, as in [1]."
    if not wanted or any(is_from(source, wanted) for source in cited):
        return None
    places = ", ".join(one_line(source.location) for source in cited)
    return f"The answer cites {places}, and not {one_line(wanted)}."


def _by_guardrail(guardrail: Guardrail, *, as_json: bool = False) -> TurnCheck:
    async def check(invocation: Invocation) -> str | None:
        request = GuardrailRequest(
            message=AiMessage((_as_json if as_json else answer_of)(invocation) or ""),
            context=context_of(invocation.step),
            user_message=invocation.user_message,
            sources=invocation.sources,
        )
        return await _fault_by(guardrail, request)

    return check


async def _fault_by(guardrail: Guardrail, request: GuardrailRequest) -> str | None:
    verdict = await call_user(guardrail, request)
    if not isinstance(verdict, Verdict | None):
        raise ConfigError(f"It returned a {type(verdict).__name__}, and not a Verdict or None.")
    if verdict is None or verdict.outcome == "pass":
        return None
    return _sentence(verdict.message or "It would rewrite the answer")


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _schema(project: Project, folder: Path, given: str | dict[str, Any]) -> Expectation:
    def build() -> Guardrail:
        if isinstance(given, dict):
            return guardrails.json_schema(to_json(given))
        return guardrails.json_schema(_schema_in(read_text(folder / given), given))

    guardrail = project.cached(("schema", folder, repr(given)), build)
    return in_every_turn("json_schema", _by_guardrail(guardrail, as_json=True))


def _schema_in(text: str, name: str) -> JsonObject:
    try:
        schema = read_json(text, is_typed=True)
    except ValueError as error:
        raise FileError(f"{name} {error}.") from None
    if not isinstance(schema, dict):
        raise FileError(f"{name} is not a JSON Schema, which is an object.")
    return schema


def _asserted(folder: Path, assertion: Assertion) -> Expectation:
    """`folder` is that of the file which holds the assertion."""
    if assertion.kind == "cost":
        return at_all_times("cost", partial(within_cost, assertion.threshold or 0))
    if not assertion.kind.endswith("-json"):
        check = awaitable(lambda turn: assertion.fault_in(answer_of(turn) or ""))
        return (in_every_turn if assertion.negated else in_some_turn)(assertion.name, check)
    from workbench.core.schema_checks import json_checker

    file = assertion.value.removeprefix(FILE)
    text = read_text(folder / file) if file != assertion.value else assertion.value or "{}"
    fault_in = json_checker(_schema_in(text, f"The schema of {assertion.name}"))

    def fault(turn: Invocation) -> str | None:
        answer = answer_of(turn) or ""
        faults = list(map(fault_in, [answer] if assertion.kind == "is-json" else json_in(answer)))
        if assertion.negated:
            return "The answer has such JSON." if None in faults else None
        return None if None in faults else _sentence(next(filter(None, faults), "It has no JSON"))

    return in_every_turn(assertion.name, awaitable(fault))


def _as_json(invocation: Invocation) -> str | None:
    """A parsed value is checked as it was returned, whatever prose the model put around it."""
    output = invocation.step.output.fields()
    return json.dumps(output["value"]) if "value" in output else invocation.text


def default_judge(project: Project, table: CaseTable) -> str:
    """An assistant whose table names no model has that of its prompt, if that names one."""
    config = project.assistant(table.assistant)[1]
    if named := table.judge_model or table.model or config.model:
        return named
    if config.service:
        return LOCAL_MODEL
    return open_assistant(project, Overrides(assistant=table.assistant)).model_name


def _judge(project: Project, table: CaseTable, entry: Judge) -> Expectation:
    """No flag changes the judge's model, so that one judges all sides of a comparison."""
    model = project.chat_model(entry.model or default_judge(project, table))
    guardrail = guardrails.judge(model, entry.rubric)

    async def check(turns: Turns) -> Unmet | None:
        text = _transcript(turns) if turns[1:] else answer_of(turns[0]) or ""
        asked = None if turns[1:] else turns[0].user_message
        if entry.threshold is not None:
            shown = f"Question: {asked.text}\n" if asked else ""
            fault = await decide(
                shown + (text if turns[1:] else f"Answer: {text}"), entry.threshold
            )
        else:
            request = GuardrailRequest(
                message=AiMessage(text),
                context=context_of(turns[-1].step),
                user_message=asked,
                sources=tuple(source for turn in turns for source in turn.sources),
            )
            fault = await _fault_by(guardrail, request)
        return Unmet(fault) if fault else None

    async def decide(shown: str, threshold: float) -> str | None:
        from workbench.services.decisions.uses import ask_yes_no

        answer = await ask_yes_no(model, entry.rubric, shown, threshold=threshold)
        if answer:
            return None
        if answer.distribution is None:
            return f"The judge says no to {quoted(entry.rubric)}."
        odds = f"{answer.probability:.2f}, below {threshold:g}"
        return f"The probability of yes to {quoted(entry.rubric)} is {odds}."

    return Expectation("judge", check, may_ask=True)


def _transcript(turns: Turns) -> str:
    lines = []
    for turn in turns:
        lines.append(f"User: {user_input(turn.step).text}")
        for call in turn.tool_executions:
            lines.append(f"Tool {call.name}({as_text(call.arguments)}): {call.result}")
        lines.append(f"Assistant: {answer_of(turn) or '(no answer)'}")
    return transcript(lines)


def _guardrail(project: Project, entry: str | dict[str, Any]) -> Expectation:
    from workbench.project.loading.guardrails import build_guardrail

    guardrail = project.cached(
        ("expected guardrail", repr(entry)),
        lambda: build_guardrail(project, entry, "output", "expect.guardrails"),
    )
    return in_every_turn(guardrail_name(guardrail), _by_guardrail(guardrail), may_ask=True)


def _function(project: Project, reference: str) -> Expectation:
    function = project.cached(("expected", reference), lambda: project.load_object(reference))
    if not callable(function):
        raise ConfigError(f"{reference} is a {type(function).__name__}, and not a function.")

    async def check(invocation: Invocation) -> str | None:
        try:
            returned = await call_user(function, as_captured(invocation.step))
        except AssertionError as error:
            said = str(error).partition("\n\n")[0]  # without the tree
            return redact_error(said or _failed_line(error))
        if returned is None or returned is True:
            return None
        if returned is False or isinstance(returned, str):
            return returned or "It returned False."
        raise ConfigError(
            f"It returned a {type(returned).__name__}. Return True or None to pass, "
            "and False or a message to fail."
        )

    return in_every_turn(reference, check, may_ask=True)


def _failed_line(error: AssertionError) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}: {frame.line}"
