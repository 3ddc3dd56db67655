"""The gate: it emits each step's events, and lets a recording answer what touches the world."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol, TypeVar, cast, final

from msgspec import Struct
from msgspec.structs import replace

from workbench.core.concurrency import calling_thread
from workbench.core.context import DEFAULT_MEMORY_ID, InvocationContext
from workbench.core.errors import ReplayError, WorkbenchError
from workbench.core.events import (
    Channel,
    Ended,
    Event,
    Listener,
    Noted,
    Outcome,
    Progressed,
    Started,
    Streamed,
)
from workbench.core.failures import call_failure, describe_failure
from workbench.core.invocation import Invocation
from workbench.core.jsondata import to_json
from workbench.core.notes import Note, WarningNote
from workbench.core.payloads import (
    ClockInput,
    FunctionInput,
    InvocationInput,
    MemoryInput,
    StepInput,
    StepOutput,
    ToolInput,
)
from workbench.core.secrets import StreamRedactor, redact_error
from workbench.core.steps import step_class

_CANCELS = (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit)
_log = logging.getLogger("workbench")
_EPOCH = time.time() - time.perf_counter()  # so that durations survive a change of the clock


class AnswerSource(Protocol):
    """Stands behind the gate during a rerun. It also hears every event of that rerun."""

    @property
    def offline(self) -> bool:
        """Whether it allows no real model call."""

    def observe(self, event: Event) -> None: ...

    async def answer(self, step: OpenStep) -> StepOutput | None:
        """Return the step's output, or raise its error; None has the step performed for real.

        A recording that answers sets `step.reused`, and may stream through `step`.
        """


class Resumption:
    """An AnswerSource that is not a rerun: it carries one real turn across pauses for a person."""

    turn_id: str
    """The id of that turn's invocation, in every process."""
    is_live: bool
    """False while it repeats what happened before a pause."""
    is_paused: bool
    """The turn has been stored, and is being cancelled."""


class _Frame(Struct, frozen=True):
    step: OpenStep | None = None
    context: InvocationContext | None = None
    listeners: tuple[Listener, ...] = ()
    recording: AnswerSource | None = None
    accounted_for: bool = False
    """Set where the work cannot come from a thread that a rerun started without a context."""
    tool_context: object = None
    review: Callable[[OpenStep], None] | None = None


@dataclass(frozen=True, eq=False)
class _Seal:
    offline: bool
    thread: int
    adopter: _Frame | None
    """The frame in which work without a context goes on. Without one, it is refused."""


_frame: ContextVar[_Frame] = ContextVar("workbench", default=_Frame())  # noqa: B039 (frozen)
_global_listeners: list[Listener] = []
_seals: list[_Seal] = []
Output = TypeVar("Output", bound=StepOutput)


@final
class OpenStep:
    """A running step. As a context manager it is the parent of the steps that start inside it."""

    value: Any
    """What an invocation returned, where it says so. Events hold only its JSON form."""
    error: BaseException | None = None

    def __init__(
        self,
        input: StepInput,
        name: str = "",
        *,
        gated: bool = False,
        listeners: tuple[Listener, ...] = (),
    ) -> None:
        outer = _frame.get()
        self._outer = outer = outer if outer.step else _placed(outer)
        self.id = os.urandom(8).hex()  # a generator would repeat itself in each forked worker
        self.parent = outer.step
        self.name = name
        self.input = input
        self.output = step_class(input).no_output
        self.gated = gated
        self.reused = False
        self.ended = False
        self.context = outer.context
        self._listeners = outer.listeners
        for listener in listeners:
            if listener not in self._listeners:  # an outer and a nested service may share one
                self._listeners += (listener,)
        self._redactors: dict[Channel, StreamRedactor] = {}

    def __enter__(self) -> OpenStep:
        outer = self._outer
        self._token = _frame.set(
            _Frame(
                self,
                self.context,
                self._listeners,
                outer.recording,
                outer.accounted_for,
                outer.tool_context,
            )
        )
        parent_id = self.parent.id if self.parent else None
        self._emit(Started(self.id, _now(), parent_id, self.name, self.input, self.gated))
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _frame.reset(self._token)
        for channel, redactor in self._redactors.items():
            if held := redactor.flush():
                self._emit(Streamed(self.id, _now(), channel, held))
        self.ended, self.error = True, error
        status: Outcome = "ok"
        failure = None
        if isinstance(error, _CANCELS):
            status = "cancelled"
        elif error is not None:
            is_call = isinstance(self.input, ToolInput | FunctionInput)
            status, failure = "failed", (call_failure if is_call else describe_failure)(error)
        self._emit(Ended(self.id, _now(), status, self.output, failure, self.reused))

    async def perform(self, action: Callable[[OpenStep], Awaitable[Output]]) -> Output:
        """Run this gated step from start to end."""
        recording = self._outer.recording
        with self:
            if _seals and recording is None and not self._outer.accounted_for:
                _refuse_stray(self.input)
            recorded = await recording.answer(self) if recording else None
            self.output = output = (
                await action(self) if recorded is None else cast(Output, recorded)
            )
            return output

    def fail(self, error: Exception) -> None:
        """Record this step as refused before it could do anything."""
        self.__enter__().__exit__(type(error), error, None)

    def note(self, note: Note) -> None:
        self._emit(Noted(self.id, _now(), note))

    def text(self, piece: str) -> None:
        """Stream a piece of the answer."""
        self._stream("text", piece)

    def reasoning(self, piece: str) -> None:
        """Stream a piece of the reasoning."""
        self._stream("reasoning", piece)

    def has_streamed(self, channel: Channel) -> bool:
        return channel in self._redactors

    def _stream(self, channel: Channel, piece: str) -> None:
        if not piece:
            return
        redactor = self._redactors.get(channel)
        if redactor is None:
            redactor = self._redactors[channel] = StreamRedactor()
        if safe := redactor.feed(piece):
            self._emit(Streamed(self.id, _now(), channel, safe))

    def _emit(self, event: Event) -> None:
        _deliver(self._listeners, event)


def span(input: StepInput, name: str = "") -> OpenStep:
    """Return a step for work that always runs, also in a rerun. Set its `output` inside `with`."""
    return OpenStep(input, name)


async def perform(
    input: StepInput,
    action: Callable[[OpenStep], Awaitable[Output]],
    name: str = "",
    *,
    listeners: tuple[Listener, ...] = (),
) -> Output:
    """Do something that touches the world, or take its output from the recording."""
    return await OpenStep(input, name, gated=True, listeners=listeners).perform(action)


@contextmanager
def invocation(
    service: str,
    method: str = "",
    arguments: Mapping[str, Any] | None = None,
    *,
    memory_id: Hashable = DEFAULT_MEMORY_ID,
    details: InvocationInput | None = None,
    listeners: Iterable[Listener] = (),
) -> Iterator[tuple[OpenStep, Invocation]]:
    """Open an invocation's step, with a live view of it. Our errors leave carrying that view."""
    arguments = arguments or {}
    input = InvocationInput(service, method, to_json(dict(arguments)), to_json(memory_id))
    input = input | details if details else input
    events: list[Event] = []
    name = f"{service}.{method}" if method else service
    step = OpenStep(input, name, listeners=(events.append, *listeners))
    if step.parent is None and (resumed := resumption()):
        step.id = resumed.turn_id
    parent_id = step.context.id if step.context else None
    step.context = InvocationContext(
        step.id, parent_id, service, method, arguments, memory_id, current_tool_context()
    )
    view = Invocation.following(events)
    try:
        with step:
            yield step, view
            if review := step._outer.review:
                review(step)
    except WorkbenchError as error:
        error.invocation = error.invocation or view
        raise


@contextmanager
def listening(listener: Listener, *, all_threads: bool = False) -> Iterator[None]:
    """Send `listener` the events of what starts inside the block, or anywhere in the process."""
    if all_threads:
        _global_listeners.append(listener)
        try:
            yield
        finally:
            _global_listeners.remove(listener)
    else:
        frame = _frame.get()
        with _using(replace(frame, listeners=(*frame.listeners, listener))):
            yield


@contextmanager
def answering_from(
    recording: AnswerSource, *, review: Callable[[OpenStep], None] | None = None
) -> Iterator[None]:
    """Put `recording` behind the gate for what starts inside the block.

    `review` may fail an outermost invocation that is about to return.
    """
    frame = _frame.get()
    listeners = (*frame.listeners, recording.observe)
    with _using(replace(frame, recording=recording, listeners=listeners, review=review)):
        yield


@contextmanager
def sealed(*, offline: bool, adopt: bool = False) -> Iterator[None]:
    """During a rerun, stop the work of threads that may have lost its context.

    With `adopt`, that work goes on behind the current recording instead. Other invocations go
    through: those that had begun, and those of the main thread or of a thread with its own rerun.
    """
    frame = replace(_frame.get(), accounted_for=True)
    seal = _Seal(offline, calling_thread(), frame if adopt else None)
    _seals.append(seal)
    try:
        with _using(frame):
            yield
    finally:
        _seals.remove(seal)


def _placed(frame: _Frame) -> _Frame:
    """Return the frame for a step that has no parent."""
    if frame.recording or frame.accounted_for:
        return frame
    seals, thread = _seals[:], calling_thread()
    if not seals or thread in (threading.main_thread().ident, *(seal.thread for seal in seals)):
        return _Frame(None, frame.context, frame.listeners, None, True, frame.tool_context)
    # Of several reruns at once, there is no telling whose thread this is.
    if len(seals) == 1 and (adopter := seals[0].adopter):
        listeners = (*adopter.listeners, *frame.listeners)
        return replace(adopter, listeners=listeners, tool_context=frame.tool_context)
    return frame


def _refuse_stray(input: StepInput) -> None:
    changes_things = isinstance(input, ToolInput | FunctionInput | MemoryInput)
    is_offline = any(seal.offline for seal in _seals[:])
    if changes_things or (is_offline and not isinstance(input, ClockInput)):
        raise ReplayError(
            f"A {input.kind} step began on a thread that is not part of the recorded turn, so it "
            "was not performed. Start that thread's work with asyncio.to_thread or "
            "contextvars.copy_context().run, and record the turn again.",
            code="stray_thread",
        )


@contextmanager
def detached(*listeners: Listener) -> Iterator[None]:
    """Keep background work, such as indexing, out of the current invocation and its recording."""
    with _using(_Frame(listeners=listeners, accounted_for=True)):
        yield


@contextmanager
def providing(tool_context: object) -> Iterator[None]:
    """Give the tools of what starts inside the block their context. None keeps the caller's."""
    if tool_context is None:
        yield
    else:
        with _using(replace(_frame.get(), tool_context=tool_context)):
            yield


def current_tool_context() -> object:
    return _frame.get().tool_context


def current_step() -> OpenStep | None:
    return _frame.get().step


def open_steps() -> list[OpenStep]:
    """Return the current step and those around it, the outermost last."""
    steps, step = [], _frame.get().step
    while step:
        steps.append(step)
        step = step.parent
    return steps


def current_context() -> InvocationContext | None:
    return _frame.get().context


def is_rerun() -> bool:
    """Say whether a recording stands in for the world behind the gate."""
    recording = _frame.get().recording
    return not recording.is_live if isinstance(recording, Resumption) else recording is not None


def resumption() -> Resumption | None:
    recording = _frame.get().recording
    return recording if isinstance(recording, Resumption) else None


def is_offline() -> bool:
    """Say whether a recording that allows no real model call stands behind the gate."""
    recording = _frame.get().recording
    return recording is not None and recording.offline


def note(note: Note) -> None:
    """Add a note to the current step, if there is one."""
    if step := _frame.get().step:
        step.note(note)


def warn(message: str) -> None:
    note(WarningNote(message))


def report_progress(label: str, done: float, total: float | None, unit: str = "") -> None:
    """Tell whoever shows progress how far the work called `label` has come."""
    frame = _frame.get()
    step_id = frame.step.id if frame.step else ""
    _deliver(frame.listeners, Progressed(step_id, _now(), label, done, total, unit))


def _now() -> float:
    return _EPOCH + time.perf_counter()


def _deliver(listeners: tuple[Listener, ...], event: Event) -> None:
    for listener in (*listeners, *_global_listeners) if _global_listeners else listeners:
        try:
            listener(event)
        except Exception as error:  # a listener only watches, so it never fails the call
            _log.warning("A listener failed: %s", redact_error(repr(error)))


@contextmanager
def _using(frame: _Frame) -> Iterator[None]:
    token = _frame.set(frame)
    try:
        yield
    finally:
        _frame.reset(token)
