"""Workflows: agents that run other agents in a fixed pattern."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

from workbench.agents.conditions import (
    Condition,
    ScopeFunction,
    as_condition,
    ask_scope,
    check_reads_scope,
)
from workbench.agents.definition import Agent, AgentOptions, configured
from workbench.agents.functions import as_agent
from workbench.agents.inputs import Input, merged
from workbench.agents.runner import AgentSpec, Call, MemberAnswer, is_active
from workbench.agents.scope import ABSENT, Key, key_name, type_name
from workbench.core import gate
from workbench.core.concurrency import all_of
from workbench.core.errors import ArgumentError, DeclarationError, WorkbenchError
from workbench.core.notes import ExitNote

Body: TypeAlias = Callable[[Call], Coroutine[Any, Any, list[MemberAnswer]]]


class WorkflowOptions(AgentOptions, total=False):
    """`result` makes the workflow's answer from the scope."""

    result: ScopeFunction


def sequence(*agents: object, **options: Unpack[WorkflowOptions]) -> Agent:
    """Run the agents one after another. The answer is the last one given."""
    members = members_of("sequence", agents)

    async def body(call: Call) -> list[MemberAnswer]:
        return [await call.run(member) for member in members]

    return workflow("sequence", members, _inputs_in_order(members), body, options)


def parallel(
    *agents: object, limit: int | None = None, **options: Unpack[WorkflowOptions]
) -> Agent:
    """Run the agents side by side, `limit` at a time. The answer is a dict of all theirs.

    Each sees the scope as it was before, and what they write lands in their given order.
    """
    members = members_of("parallel", agents)
    check_limit(limit, "limit")
    _refuse_shared_label(m for m in members if m.when is None and not m.optional)

    async def body(call: Call) -> list[MemberAnswer]:
        forks = [call.scope._fork() for _ in members]
        answers = await _each(lambda n: call.run_on(forks[n], members[n]), len(members), limit)
        _refuse_shared_label(one.agent for one in answers if one.value is not ABSENT)
        for fork in forks:
            call.scope._merge(fork)
        return answers

    def by_label(answers: list[MemberAnswer]) -> dict[str, Any]:
        return {_label(one.agent): one.value for one in answers if one.value is not ABSENT}

    inputs = merged(item for member in members for item in inputs_of(member))
    return workflow("parallel", members, inputs, body, options, by_label)


def map_over(
    items: str | Key[Any],
    agent: object,
    *,
    item: str | None = None,
    limit: int | None = 8,
    **options: Unpack[WorkflowOptions],
) -> Agent:
    """Run the agent once for each of the collection `items`, `limit` at a time.

    Each run gets a scope of its own, with one item under the key `item`, by default the agent's
    first input. The answer is the list of their answers in order, with None for a skipped one.
    """
    if not isinstance(items, str | Key):
        raise DeclarationError(
            'map_over takes the key of a collection first: map_over("topics", …).'
        )
    member, source = as_agent(agent), key_name(items)
    check_limit(limit, "limit")
    if item is None and not member.inputs:
        raise DeclarationError(f"{member.name} has no input to take an item. Name one with `item`.")
    target = item or member.inputs[0].key

    async def body(call: Call) -> list[MemberAnswer]:
        found = await call.scope._find(items)
        values = _as_list(found, source, call.agent.name)

        def run(n: int) -> Coroutine[Any, Any, MemberAnswer]:
            return call.run_on(call.scope._fork({target: values[n]}), member, item=n + 1)

        return await _each(run, len(values), limit)

    def in_order(answers: list[MemberAnswer]) -> list[Any]:
        return [None if one.value is ABSENT else one.value for one in answers]

    wanted = Input.named(items)
    if isinstance(items, str):
        each = next((one.annotation for one in member.inputs if one.key == target), Any)
        wanted = replace(wanted, annotation=list[each])  # type: ignore[valid-type]
    inputs = merged([wanted, *(one for one in inputs_of(member) if one.key != target)])
    return workflow("map", (member,), inputs, body, options, in_order)


def loop(
    *agents: object,
    until: Condition | ScopeFunction | None = None,
    max_rounds: int = 10,
    check_after_each: bool = False,
    **options: Unpack[WorkflowOptions],
) -> Agent:
    """Run the agents in order, again and again, until `until` holds or for `max_rounds`.

    The condition is asked after each round, or with `check_after_each` after each agent. If it
    does not hold after the last round, the loop fails.
    """
    members = members_of("loop", agents)
    check_limit(max_rounds or 0, "max_rounds")
    done = None if until is None else as_condition(until, "The exit condition of a loop")
    if check_after_each and done is None:
        raise DeclarationError("check_after_each has no condition to ask. Give the loop `until`.")

    async def body(call: Call) -> list[MemberAnswer]:
        answers = []
        name = call.agent.name
        for number in range(1, max_rounds + 1):
            for place, member in enumerate(members, 1):
                answers.append(await call.run(member, round=number))
                if done is None or not (check_after_each or place == len(members)):
                    continue
                if await ask_scope(done.test, call.scope, f"The exit condition of {name}"):
                    gate.note(ExitNote(reason=done.description))
                    return answers
        if done:
            raise WorkbenchError(
                f"{name} reached max_rounds={max_rounds}, and is still not done. It "
                f"ends when {done.description}. Raise max_rounds, or answer the error with "
                "on_error.",
                code="limit_reached",
            )
        return answers

    return workflow("loop", members, _inputs_in_order(members), body, options)


def conditional(
    *agents: object, otherwise: object = None, **options: Unpack[WorkflowOptions]
) -> Agent:
    """Ask the `when` of every agent, then run all that match in order, or else `otherwise`."""
    branches = members_of("conditional", agents)
    for branch in branches:
        if branch.when is None:
            raise DeclarationError(
                f"{branch.name} has no condition. Give it one, as in agent(…, when=…), or pass "
                "it as `otherwise`."
            )
    fallback = () if otherwise is None else (as_agent(otherwise),)

    async def body(call: Call) -> list[MemberAnswer]:
        matches = [await is_active(branch, call.scope) for branch in branches]
        answers = [await call.run(b, active=on) for b, on in zip(branches, matches, strict=True)]
        for member in fallback:
            unused = any(matches)
            member = replace(member, when=None) if unused else member
            answers.append(await call.run(member, active=False if unused else None))
        return answers

    members = (*branches, *fallback)
    needs = [{item.key for item in member.inputs if item.required} for member in members]
    by_all = set.intersection(*needs)
    inputs = merged(replace(i, required=i.key in by_all) for m in members for i in m.inputs)
    return workflow("conditional", members, inputs, body, options)


def _last(answers: list[MemberAnswer]) -> Any:
    return next((one.value for one in reversed(answers) if one.value is not ABSENT), ABSENT)


def workflow(
    kind: str,
    members: tuple[Agent, ...],
    inputs: tuple[Input, ...],
    body: Body,
    options: WorkflowOptions,
    combine: Callable[[list[MemberAnswer]], Any] = _last,
) -> Agent:
    """Its answer is that of `result`; else its output key's, if a member writes that key."""
    result = options.pop("result", None)
    if result is not None:
        check_reads_scope(result, f"The result of {options.get('name', kind)}")
    keys = frozenset(key for member in members for key in member.keys if kind != "map")

    async def work(call: Call) -> Any:
        answers = await call.with_background(body)
        if result is not None:
            return await ask_scope(result, call.scope, f"The result of {call.agent.name}")
        if (key := call.agent.output_key) in keys:
            return await call.scope._find(key)
        return combine(answers)

    return configured(Agent(kind, kind, work, inputs, members, member_keys=keys), options)


def members_of(kind: str, agents: Sequence[object]) -> tuple[Agent, ...]:
    if not agents:
        raise DeclarationError(f"Give {kind}() at least one agent.")
    return tuple(map(as_agent, agents))


def inputs_of(member: Agent) -> Iterable[Input]:
    """What a member that may be skipped reads is not required of the caller."""
    sure = member.when is None and not member.optional
    return (item if sure else replace(item, required=False) for item in member.inputs)


def _inputs_in_order(members: Sequence[Agent]) -> tuple[Input, ...]:
    inputs: list[Input] = []
    written: set[str] = set()
    for member in members:
        inputs += [item for item in inputs_of(member) if item.key not in written]
        written |= member.keys
    return merged(inputs)


def _label(member: AgentSpec) -> str:
    return member.output_key or member.name


def _refuse_shared_label(members: Iterable[AgentSpec]) -> None:
    labels = list(map(_label, members))
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise DeclarationError(
            f"Two parallel agents answer under {twice!r}, so one answer would be lost. "
            "Give each its own output key."
        )


def check_limit(value: object, option: str) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise DeclarationError(f"{option} is {value!r}. Give a whole number of 1 or more.")


def _as_list(found: object, key: str, name: str) -> list[Any]:
    if found is ABSENT:
        problem = f"The agent {name} needs {key!r}, which the scope does not have."
        raise ArgumentError(problem, code="missing_argument")
    if isinstance(found, str | bytes | Mapping) or not isinstance(found, Iterable):
        problem = f"{name} maps over {key!r}, which is a {type_name(type(found))}. Give a list."
        raise ArgumentError(problem, code="wrong_type")
    # The order of a set changes from run to run.
    return sorted(found, key=repr) if isinstance(found, set | frozenset) else list(found)


async def _each(
    run: Callable[[int], Coroutine[Any, Any, MemberAnswer]], count: int, limit: int | None
) -> list[MemberAnswer]:
    room = asyncio.Semaphore(limit or count)

    async def when_there_is_room(index: int) -> MemberAnswer:
        await room.acquire()
        answer = await run(index)
        room.release()  # not after a failure, or the next would start before it is cancelled
        return answer

    return await all_of(map(when_there_is_room, range(count)))
