"""Expectations of what was done on the way to an answer: calls, verdicts, sources and spending."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from workbench.core.errors import ConfigError
from workbench.core.invocation import GuardrailVerdict
from workbench.core.jsondata import to_json
from workbench.core.sources import Source
from workbench.core.steps import ChatStep, GuardrailStep, ModelStep, RetrievalStep, Step
from workbench.core.text import one_line
from workbench.core.totals import Spent
from workbench.experiments.suites.checks import Expectation, Turns, at_all_times, in_all_together
from workbench.experiments.suites.format import Expect, ExpectedCall, ExpectedVerdict, TurnTable
from workbench.experiments.suites.tool_calls import AskedCall, asked_calls
from workbench.rerun.values import has_values, quoted

S = TypeVar("S", bound=Step)


def step_rules(expect: Expect, turns: Sequence[TurnTable]) -> Iterator[Expectation]:
    """`turns` are those that `expect` spans. A call that one of them expects is not left over."""
    if expect.tool_called:
        yield in_all_together("tool_called", partial(_calls, expect.tool_called))
    if expect.tool_not_called:
        yield at_all_times("tool_not_called", partial(_never_calls, expect.tool_not_called))
    for order in expect.tool_order:
        yield in_all_together("tool_order", partial(_calls_in_order, order))
    if expect.no_other_tools:
        yield at_all_times("no_other_tools", partial(_calls_no_other, expect, turns))
    for verdict in expect.verdict:
        rule = partial(_has_verdict, verdict, expect.verdict)
        yield in_all_together("verdict", rule)
    for file in expect.retrieved:
        yield in_all_together("retrieved", partial(_retrieves, file))
    if expect.max_tokens is not None:
        yield at_all_times("max_tokens", partial(_within_tokens, expect.max_tokens))
    if expect.max_cost is not None:
        yield at_all_times("max_cost", partial(within_cost, expect.max_cost))


def _steps(turns: Turns, kind: type[S]) -> list[S]:
    """Those of nested invocations count too, as a workflow has none of its own."""
    return [step for turn in turns for step in turn.step.walk() if isinstance(step, kind)]


def _fits(wanted: ExpectedCall, call: AskedCall) -> bool:
    return call.name == wanted.name and has_values(call.arguments, wanted.arguments)


def _paired(wanted: Sequence[ExpectedCall], made: Sequence[AskedCall]) -> dict[AskedCall, int]:
    """Give as many expected calls as can be a call of their own. The values index `wanted`."""
    pairs: dict[AskedCall, int] = {}

    def place(index: int, tried: set[AskedCall]) -> bool:
        for call in made:
            if _fits(wanted[index], call) and call not in tried:
                tried.add(call)
                if call not in pairs or place(pairs[call], tried):
                    pairs[call] = index
                    return True
        return False

    for index in range(len(wanted)):
        place(index, set())
    return pairs


def _calls(wanted: Sequence[ExpectedCall], turns: Turns) -> str | None:
    made = asked_calls(turns)
    found = _paired(wanted, made).values()
    if not (missing := [call for index, call in enumerate(wanted) if index not in found]):
        return None
    return f"There was no call of {_listed(missing)}. {_instead(made)}"


def _never_calls(forbidden: Sequence[ExpectedCall], turns: Turns) -> str | None:
    """The model's asking counts, whether or not the call was then allowed to run."""
    found = [call for call in asked_calls(turns) if any(_fits(one, call) for one in forbidden)]
    if found:
        return f"It called {_listed(found)}."
    # A service's or a server's tools are not known when the suite is read.
    requests = (step.request for step in _steps(turns, ChatStep) if step.request)
    known = {tool.name for request in requests for tool in request.tools}
    known.update(name for turn in turns for name in turn.input.tools or ())
    for name in (call.name for call in forbidden if call.name not in known):
        for near in difflib.get_close_matches(name, known, n=1, cutoff=0.8):
            raise ConfigError(f"No tool is named {name!r}, so this cannot fail. Is it {near!r}?")
    return None


def _calls_in_order(wanted: Sequence[ExpectedCall], turns: Turns) -> str | None:
    """Other calls may come between, and an earlier one again, but none may come before its time."""
    made = asked_calls(turns)
    reached = 0
    for call in made:
        places = [index for index, one in enumerate(wanted) if _fits(one, call)]
        if reached in places:
            reached += 1
        elif places and places[0] > reached:
            return f"It called {_listed([call])} before {_listed([wanted[reached]])}."
    if reached == len(wanted):
        return None
    after = f" after {_listed([wanted[reached - 1]])}" if reached else ""
    return f"There was no call of {_listed([wanted[reached]])}{after}. {_instead(made)}"


def _calls_no_other(whole: Expect, tables: Sequence[TurnTable], turns: Turns) -> str | None:
    by_turn = [asked_calls([turn]) for turn in turns]
    made = [call for calls in by_turn for call in calls]
    own = zip(tables, by_turn, strict=False)
    spans = [(whole, made), *((table.expect, calls) for table, calls in own if table.expect)]
    expected = {
        call
        for expect, calls in spans
        for wanted in (expect.tool_called, *expect.tool_order)
        for call in _paired(wanted, calls)
    }
    others = [call for call in made if call not in expected]
    return f"It {'also ' * bool(expected)}called {_listed(others)}." if others else None


def _instead(made: Sequence[AskedCall]) -> str:
    return f"The calls were {_listed(made)}." if made else "No tool was called."


def _listed(calls: Sequence[ExpectedCall | AskedCall]) -> str:
    return ", ".join(
        f"{one_line(call.name)}({quoted(to_json(call.arguments)) if call.arguments else ''})"
        for call in calls
    )


def _has_verdict(
    wanted: ExpectedVerdict, every: Sequence[ExpectedVerdict], turns: Turns
) -> str | None:
    """A pass on the second attempt hides a first one that failed, unless that is expected too."""
    judged = [s for s in _steps(turns, GuardrailStep) if s.status in ("ok", "failed")]
    verdicts = [GuardrailVerdict.of(step) for step in judged if step.name == wanted.guardrail]
    name = one_line(wanted.guardrail)
    if not verdicts:
        ran = ", ".join(dict.fromkeys(one_line(step.name) for step in judged))
        return f"No guardrail named {name} ran. " + (f"These did: {ran}." if ran else "None did.")
    allowed = {one.outcome for one in every if one.guardrail == wanted.guardrail}
    against = [verdict for verdict in verdicts if verdict.outcome not in allowed]
    is_given = any(verdict.outcome == wanted.outcome for verdict in verdicts)
    if is_given and not (wanted.outcome == "pass" and against):
        return None
    said = (against or verdicts)[0]
    why = f" ({one_line(said.message, 200).rstrip('.')})" if said.message else ""
    return f"The verdict of {name} was {said.outcome}{why}, and not {wanted.outcome}."


def is_from(source: Source, file: str) -> bool:
    """`file` may leave out the folders above it and its ending, or be a folder."""
    whole_parts = rf"(^|/){re.escape(file.removeprefix('./').rstrip('/'))}($|[/:# .])"
    return re.search(whole_parts, source.location) is not None


def _retrieves(file: str, turns: Turns) -> str | None:
    sources = [source for step in _steps(turns, RetrievalStep) for source in step.output.sources]
    if any(is_from(source, file) for source in sources):
        return None
    places = ", ".join(dict.fromkeys(one_line(source.source) for source in sources))
    instead = f"The sources were from {places}." if sources else "It was given no sources."
    return f"Nothing was retrieved from {one_line(file)}. {instead}"


def _within_tokens(most: int, turns: Turns) -> str | None:
    spent = Spent.on(*(turn.step for turn in turns))
    if (used := spent.tokens) is None:
        return "A model did not report its tokens, so they cannot be checked."
    return None if used <= most else f"It used {used:,} tokens, and may use {most:,}."


def within_cost(most: float, turns: Turns) -> str | None:
    if (cost := Spent.on(*(turn.step for turn in turns)).cost) is None:
        unpriced = (step for step in _steps(turns, ModelStep) if Spent.by(step).unpriced)
        models = ", ".join(dict.fromkeys(one_line(s.input.model) for s in unpriced))
        return (
            "The cost is unknown, so it cannot be checked. "
            f"Give {models or 'the model'} prices in the config, and record the case again."
        )
    return None if round(cost, 12) <= most else f"It cost ${cost:.6g}, and may cost ${most:g}."
