"""The expectations of a case, each as a function from an invocation to what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workbench import guardrails
from workbench.core.errors import ConfigError, FileError
from workbench.core.invocation import Invocation, ToolExecution
from workbench.core.jsondata import Json, to_json
from workbench.core.messages import AiMessage
from workbench.core.running import call_user
from workbench.core.secrets import redact_error
from workbench.core.sources import cited_numbers
from workbench.core.spending import Spent
from workbench.core.steps import ModelStep, ToolStep
from workbench.core.text import one_line
from workbench.experiments.suites.captured import as_captured, context_of
from workbench.experiments.suites.format import CaseTable, Expect, ExpectedCall, Judge
from workbench.guardrails.chain import guardrail_name
from workbench.guardrails.verdicts import Guardrail, GuardrailRequest, Verdict
from workbench.project.project import Project
from workbench.rerun.values import as_text, has_values, holds_words, quoted, same
from workbench.storage.files import read_text
from workbench.traces.jsontext import read_json

Check = Callable[[Invocation], Awaitable[str | None]]


@dataclass(frozen=True)
class Expectation:
    """`check` returns what is wrong, or None. One that `may_ask` a model is recorded too."""

    key: str
    check: Check
    may_ask: bool = False


def answer_of(invocation: Invocation) -> str | None:
    """The accepted text, or the returned value of code that has no text."""
    output = invocation.text or invocation.output
    return None if output is None else as_text(output)


def build_expectations(project: Project, folder: Path, table: CaseTable) -> tuple[Expectation, ...]:
    """`folder` is that of the suite, in which its files are looked for."""
    if (expect := table.expect) is None:
        return ()
    return (
        *(Expectation(key, _awaitable(rule)) for key, rule in _rules(expect)),
        *_patterns(expect),
        *_schema(project, folder, expect),
        *(_judge(project, table, entry) for entry in expect.judge),
        *(_guardrail(project, entry) for entry in expect.guardrails),
        *(_function(project, reference) for reference in expect.python),
    )


def _awaitable(rule: Callable[[Invocation], str | None]) -> Check:
    async def check(invocation: Invocation) -> str | None:
        return rule(invocation)

    return check


def _rules(expect: Expect) -> Iterator[tuple[str, Callable[[Invocation], str | None]]]:
    if expect.error is not None:
        yield "error", partial(_fails, expect.error)
    for words in expect.contains:
        yield "contains", partial(_contains, words, True)
    for words in expect.not_contains:
        yield "not_contains", partial(_contains, words, False)
    if expect.equals is not None:
        yield "equals", partial(_equals, to_json(expect.equals))
    if expect.tool_called:
        yield "tool_called", partial(_calls, expect.tool_called)
    if expect.no_other_tools:
        yield "no_other_tools", partial(_calls_no_other, expect.tool_called)
    if expect.cites:
        yield "cites", partial(_cites, "" if expect.cites is True else expect.cites)
    if expect.max_tokens is not None:
        yield "max_tokens", partial(_within_tokens, expect.max_tokens)
    if expect.max_cost is not None:
        yield "max_cost", partial(_within_cost, expect.max_cost)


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


def _executions(invocation: Invocation) -> list[ToolExecution]:
    """Those of nested invocations count too, as a workflow has none of its own."""
    return [ToolExecution.of(step) for step in invocation.step.walk() if isinstance(step, ToolStep)]


def _paired(wanted: Sequence[ExpectedCall], made: Sequence[ToolExecution]) -> dict[int, int]:
    """Give as many expected calls as can be an execution of their own. The keys index `made`."""
    pairs: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        call = wanted[index]
        for at, execution in enumerate(made):
            fits = execution.name == call.name and has_values(execution.arguments, call.arguments)
            if fits and at not in tried:
                tried.add(at)
                if at not in pairs or place(pairs[at], tried):
                    pairs[at] = index
                    return True
        return False

    for index in range(len(wanted)):
        place(index, set())
    return pairs


def _calls(wanted: Sequence[ExpectedCall], invocation: Invocation) -> str | None:
    made = _executions(invocation)
    found = _paired(wanted, made).values()
    if not (missing := [call for index, call in enumerate(wanted) if index not in found]):
        return None
    instead = f"The calls were {_listed(made)}." if made else "No tool was called."
    return f"There was no call of {_listed(missing)}. {instead}"


def _calls_no_other(wanted: Sequence[ExpectedCall], invocation: Invocation) -> str | None:
    made = _executions(invocation)
    expected = _paired(wanted, made)
    others = [execution for at, execution in enumerate(made) if at not in expected]
    return f"It {'also ' * bool(expected)}called {_listed(others)}." if others else None


def _listed(calls: Sequence[ExpectedCall | ToolExecution]) -> str:
    return ", ".join(
        f"{one_line(call.name)}({quoted(to_json(call.arguments)) if call.arguments else ''})"
        for call in calls
    )


def _cites(wanted: str, invocation: Invocation) -> str | None:
    sources = invocation.sources
    if not sources:
        return "It was given no sources."
    cited = [sources[n - 1] for n in cited_numbers(answer_of(invocation) or "", len(sources))]
    if not cited:
        return "The answer cites no source by its number, as in [1]."
    whole_parts = rf"(^|/){re.escape(wanted.rstrip('/'))}($|[/:# .])"
    if not wanted or any(re.search(whole_parts, source.location) for source in cited):
        return None
    places = ", ".join(one_line(source.location) for source in cited)
    return f"The answer cites {places}, and not {one_line(wanted)}."


def _within_tokens(most: int, invocation: Invocation) -> str | None:
    if (usage := invocation.total_usage) is None:
        return "A model did not report its tokens, so they cannot be checked."
    used = usage.total_tokens
    return None if used <= most else f"It used {used:,} tokens, and may use {most:,}."


def _within_cost(most: float, invocation: Invocation) -> str | None:
    if (cost := invocation.cost) is None:
        unpriced = (
            step
            for step in invocation.step.walk()
            if isinstance(step, ModelStep) and Spent.by(step).unpriced
        )
        models = ", ".join(dict.fromkeys(one_line(s.input.model) for s in unpriced))
        return (
            "The cost is unknown, so it cannot be checked. "
            f"Give {models or 'the model'} prices in the config, and record the case again."
        )
    return None if round(cost, 12) <= most else f"It cost ${cost:.6g}, and may cost ${most:g}."


def _by_guardrail(guardrail: Guardrail, text_of: Callable[[Invocation], str | None]) -> Check:
    async def check(invocation: Invocation) -> str | None:
        request = GuardrailRequest(
            message=AiMessage(text_of(invocation) or ""),
            context=context_of(invocation.step),
            user_message=invocation.user_message,
            sources=invocation.sources,
        )
        verdict = await call_user(guardrail, request)
        if not isinstance(verdict, Verdict | None):
            raise ConfigError(f"It returned a {type(verdict).__name__}, and not a Verdict or None.")
        if verdict is None or verdict.outcome == "pass":
            return None
        return _sentence(verdict.message or "It would rewrite the answer")

    return check


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _patterns(expect: Expect) -> Iterator[Expectation]:
    for pattern in expect.regex:
        yield Expectation("regex", _by_guardrail(guardrails.regex(require=pattern), answer_of))
    for pattern in expect.not_regex:
        yield Expectation("not_regex", _by_guardrail(guardrails.regex(forbid=pattern), answer_of))


def _schema(project: Project, folder: Path, expect: Expect) -> Iterator[Expectation]:
    if (given := expect.json_schema) is None:
        return

    def build() -> Guardrail:
        if isinstance(given, dict):
            return guardrails.json_schema(to_json(given))
        try:
            schema = read_json(read_text(folder / given))
        except ValueError as error:
            raise FileError(f"{given} {error}.") from None
        if not isinstance(schema, dict):
            raise FileError(f"{given} is not a JSON Schema, which is an object.")
        return guardrails.json_schema(schema)

    guardrail = project.cached(("schema", folder, repr(given)), build)
    yield Expectation("json_schema", _by_guardrail(guardrail, _as_json))


def _as_json(invocation: Invocation) -> str | None:
    """A parsed value is checked as it was returned, whatever prose the model put around it."""
    output = invocation.step.output.fields()
    return json.dumps(output["value"]) if "value" in output else invocation.text


def _judge(project: Project, table: CaseTable, entry: Judge) -> Expectation:
    """No flag changes the judge's model, so that one judges all sides of a comparison."""
    own = entry.model or table.judge_model or table.model
    model = project.chat_model(own or project.assistant(table.assistant)[1].model)
    if (threshold := entry.threshold) is None:
        check = _by_guardrail(guardrails.judge(model, entry.rubric), answer_of)
        return Expectation("judge", check, may_ask=True)

    async def decide(invocation: Invocation) -> str | None:
        from workbench.services.decisions.uses import ask_yes_no

        asked = invocation.user_message
        shown = f"Question: {asked.text}\n" if asked else ""
        shown += f"Answer: {answer_of(invocation) or ''}"
        answer = await ask_yes_no(model, entry.rubric, shown, threshold=threshold)
        if answer:
            return None
        if answer.distribution is None:
            return f"The judge says no to {quoted(entry.rubric)}."
        odds = f"{answer.probability:.2f}, below {threshold:g}"
        return f"The probability of yes to {quoted(entry.rubric)} is {odds}."

    return Expectation("judge", decide, may_ask=True)


def _guardrail(project: Project, entry: str | dict[str, Any]) -> Expectation:
    from workbench.project.loading.guardrails import build_guardrail

    guardrail = project.cached(
        ("expected guardrail", repr(entry)),
        lambda: build_guardrail(project, entry, "output", "expect.guardrails"),
    )
    return Expectation(guardrail_name(guardrail), _by_guardrail(guardrail, answer_of), may_ask=True)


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

    return Expectation(reference, check, may_ask=True)


def _failed_line(error: AssertionError) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}: {frame.line}"
