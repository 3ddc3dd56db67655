"""Replay in Python: the user's own wiring, with a recording behind the gate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

from workbench.core import gate
from workbench.core.errors import ReplayError
from workbench.traces.file import Trace, load_trace
from workbench.traces.recording import Recording


@contextmanager
def replay(trace: Trace | str | PathLike[str]) -> Iterator[None]:
    """Answer what the block asks of models, tools, retrievers, memory and the clock from `trace`.

    Templates, guardrails, hooks and parsers run as they are today. No model is called, no tool runs
    and no memory is written. A step that the trace cannot answer raises ReplayError, and so does a
    turn that leaves out a recorded call or guardrail.
    """
    recording = Recording(trace if isinstance(trace, Trace) else load_trace(trace))
    with (
        gate.answering_from(recording, review=recording.review),
        gate.sealed(offline=True, adopt=True),
    ):
        yield
    for turn, error in recording.errors.items():
        if turn.error is None or turn.error.type != ReplayError.__name__:
            raise error  # code inside the invocation caught it
