"""Running one agent: its condition, its arguments, its step, its errors and its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from workbench.agents.conditions import Condition, ask_scope
from workbench.agents.inputs import Input
from workbench.agents.recovery import MAX_ATTEMPTS, AgentFailure, ErrorHandler, Recovery
from workbench.agents.scope import ABSENT, Key, Promise, Scope, key_name
from workbench.core import gate
from workbench.core.concurrency import call_user
from workbench.core.errors import ArgumentError, DeclarationError, ReplayError
from workbench.core.events import Listener
from workbench.core.failures import describe_failure
from workbench.core.jsondata import JsonObject, to_json
from workbench.core.notes import RecoveredNote, WarningNote
from workbench.core.payloads import AgentInput, AgentOutput

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class AgentSpec:
    """All that is declared of an agent. `Agent` adds the ways to call it."""

    kind: str
    name: str
    work: Callable[[Call], Awaitable[Any]]
    inputs: tuple[Input, ...] = ()
    """For a workflow: what its agents read before any of them has written it."""
    members: tuple[AgentSpec, ...] = ()
    returns: Any = Any
    description: str = ""
    output: str | Key[Any] | None = None
    optional: bool = False
    background: bool = False
    when: Condition | None = None
    listeners: tuple[Listener, ...] = ()
    on_error: ErrorHandler | None = None
    member_keys: frozenset[str] = frozenset()
    """The keys that its members write to the shared scope."""
    tool_context: object = None

    @property
    def output_key(self) -> str | None:
        return None if self.output is None else key_name(self.output)

    @property
    def keys(self) -> frozenset[str]:
        """All that it may write, as far as that is declared."""
        return self.member_keys | {self.output_key} if self.output_key else self.member_keys

    def walk(self) -> Iterator[AgentSpec]:
        yield self
        for member in self.members:
            yield from member.walk()


@dataclass
class MemberAnswer:
    """What came of an agent. It stays ABSENT if that was skipped, or until it has finished."""

    agent: AgentSpec
    value: Any = ABSENT


@dataclass(frozen=True)
class _System:
    """What one run of the outermost agent has in common. `given_up` errors are not asked about."""

    outermost: AgentSpec
    given_up: list[Exception] = field(default_factory=list)


@dataclass(frozen=True)
class Call:
    """One agent at work. A workflow runs its members through this."""

    agent: AgentSpec
    scope: Scope
    arguments: dict[str, Any]
    _system: _System
    _handlers: tuple[ErrorHandler, ...]
    _start: Callable[[Coroutine[Any, Any, None], Promise], None] | None = None

    async def run(
        self, member: AgentSpec, *, active: bool | None = None, **place: int
    ) -> MemberAnswer:
        """Run a member, or only start it if it works in the background.

        `active` stands in for its condition, and `place` tells which round or item this is.
        """
        if not (member.background and self._start):
            return await self.run_on(self.scope, member, active=active, **place)
        answer = MemberAnswer(member)
        promise = self.scope._promise(member.name, member.keys)

        async def work() -> None:
            answer.value = await self._run(member, promise.theirs, active, place).value()
            promise.kept.set_result(True)

        self._start(work(), promise)
        return answer

    async def run_on(
        self, scope: Scope, member: AgentSpec, *, active: bool | None = None, **place: int
    ) -> MemberAnswer:
        return MemberAnswer(member, await self._run(member, scope, active, place).value())

    def _run(self, member: AgentSpec, scope: Scope, active: bool | None, place: JsonObject) -> _Run:
        return _Run(member, scope, self._system, self._handlers, place, active)

    async def with_background(self, body: Callable[[Call], Coroutine[Any, Any, T]]) -> T:
        """Run `body`, and wait for the members that it started in the background.

        The first failure among them all cancels the others, and nothing outlives this call.
        """
        tasks: list[asyncio.Task[Any]] = []
        promises: list[Promise] = []
        ended: asyncio.Queue[asyncio.Task[Any]] = asyncio.Queue()

        def start(work: Coroutine[Any, Any, Any], promise: Promise | None = None) -> None:
            tasks.append(asyncio.ensure_future(work))
            tasks[-1].add_done_callback(ended.put_nowait)
            promises.extend([promise] if promise else ())

        start(body(replace(self, _start=start)))
        try:
            for _ in tasks:  # the list grows for as long as the body runs
                (await ended.get()).result()
        finally:
            for task in tasks:
                task.cancel()
            for promise in reversed(promises):
                if promise.kept.done():
                    self.scope._redeem(promise)
                else:
                    promise.kept.set_result(False)
            await asyncio.gather(*tasks, return_exceptions=True)
        result: T = tasks[0].result()
        return result


async def run_outermost(agent: AgentSpec, scope: Scope) -> Any:
    """A direct call is never skipped, and has nothing to run beside."""
    direct = replace(agent, when=None, optional=False, background=False)
    value = await _Run(direct, scope, _System(agent), (), {}, True).value()
    return None if value is ABSENT else value


async def is_active(agent: AgentSpec, scope: Scope) -> bool:
    if agent.when is None:
        return True
    return bool(await ask_scope(agent.when.test, scope, f"The condition of {agent.name}"))


class _Run:
    """The attempts of one agent, each a step."""

    def __init__(
        self,
        agent: AgentSpec,
        scope: Scope,
        system: _System,
        handlers: tuple[ErrorHandler, ...],
        place: JsonObject,
        active: bool | None,
    ) -> None:
        self._agent, self._scope, self._system = agent, scope, system
        self._handlers = (agent.on_error, *handlers) if agent.on_error else handlers
        self._place, self._active = place, active
        self._again = False

    async def value(self) -> Any:
        attempt = 1
        while True:
            self._again = False
            try:
                with gate.providing(self._agent.tool_context):
                    return await self._attempt(attempt)
            except Exception:
                if not self._again:
                    raise
            attempt += 1

    async def _attempt(self, attempt: int) -> Any:
        agent = self._agent
        arguments: dict[str, Any] = {}
        skipped = fault = None
        try:
            skipped = await self._prepare(arguments)
        except Exception as error:  # it belongs to the step, whose input is not known until now
            fault = error
        with self._step(arguments, attempt) as step:
            if skipped:
                step.output = AgentOutput(skipped=skipped)
                return ABSENT
            try:
                if fault:
                    raise fault
                call = Call(agent, self._scope, arguments, self._system, self._handlers)
                value = await agent.work(call)
            except Exception as error:
                recovery = await self._recovery(error, attempt, step)
                if recovery.action != "result":
                    raise
                value = recovery.value
            if value is not ABSENT:
                step.output = AgentOutput(to_json(value))
                self._write(value)
            return value

    async def _prepare(self, arguments: dict[str, Any]) -> str | None:
        """Fill in the arguments, and return the reason if the agent is to be skipped."""
        agent, scope = self._agent, self._scope
        active = await is_active(agent, scope) if self._active is None else self._active
        if not active:
            return f"runs only when {agent.when.description}" if agent.when else "another matched"
        # A workflow leaves the reading to its members, unless it may be skipped as a whole.
        for wanted in agent.inputs if agent.optional or not agent.members else ():
            value = await scope._find(wanted.key)
            if value is ABSENT and wanted.required:
                if agent.optional:
                    return f"optional, and the scope has no {wanted.key!r}"
                raise self._missing(wanted.key)
            if value is ABSENT:
                value = wanted.default_factory() if wanted.default_factory else wanted.default
            elif wanted.check and not agent.members:
                value = wanted.check(value)
            if value is ABSENT and wanted.is_memory_id and (context := gate.current_context()):
                value = context.memory_id
            if not agent.members:
                arguments[wanted.key] = value
        return None

    def _missing(self, key: str) -> ArgumentError:
        writers = [
            other.name
            for other in self._system.outermost.walk()
            if other.output_key == key and other.work is not self._agent.work
        ]
        advice = f"Pass it, or run an agent with output={key!r} first. {self._scope._offer(key)}"
        if writers:
            advice = (
                f"{writers[0]} writes it, but was skipped or does not come before "
                f"{self._agent.name}. Agents that run side by side cannot wait for each other."
            )
        return ArgumentError(
            f"The agent {self._agent.name} needs {key!r}, which the scope does not have. {advice}",
            code="missing_argument",
        )

    def _step(self, arguments: dict[str, Any], attempt: int) -> gate.OpenStep:
        agent = self._agent
        input = AgentInput(
            type=agent.kind,
            description=agent.description or "",
            arguments=to_json(arguments),
            output_key=agent.output_key,
            background=agent.background,
            attempt=attempt if attempt > 1 else None,
            **self._place,
        )
        return gate.OpenStep(input, agent.name, listeners=agent.listeners)

    def _write(self, value: Any) -> None:
        if (output := self._agent.output) is None:
            return
        try:
            self._scope[output] = value
        except ArgumentError as error:
            problem = f"The answer of {self._agent.name} does not fit. {error}"
            raise ArgumentError(problem, code=error.code) from None

    async def _recovery(self, error: Exception, attempt: int, step: gate.OpenStep) -> Recovery:
        """Ask the handlers, the nearest first. Each hears of an error once, where it arose."""
        given_up = self._system.given_up
        if isinstance(error, ReplayError) or any(error is known for known in given_up):
            return Recovery.fail()
        failure = AgentFailure(self._agent.name, error, attempt, self._scope)
        for handler in self._handlers:
            try:
                recovery = await call_user(handler, failure) or Recovery.fail()
                if not isinstance(recovery, Recovery):
                    raise DeclarationError(
                        f"The error handler for {failure.agent} returned {recovery!r}. Return "
                        "Recovery.retry(), Recovery.result(value), or None to raise."
                    ) from error
            except Exception as raised:
                given_up.append(raised)
                raise
            if recovery.action == "retry" and attempt >= MAX_ATTEMPTS:
                step.note(WarningNote(f"{failure.agent} failed {attempt} times, the limit."))
            elif recovery.action != "raise":
                reason = describe_failure(error).message
                step.note(RecoveredNote(action=recovery.action, reason=reason))
                self._again = recovery.action == "retry"
                return recovery
        given_up.append(error)
        return Recovery.fail()
