"""Small invocations on the real pipeline, and their traces."""

import asyncio
import contextlib
import json

from workbench.core import gate
from workbench.core.messages import SystemMessage, UserMessage
from workbench.services.pipeline import invoke
from workbench.services.plan import Plan
from workbench.tools.functions import collect_tools
from workbench.traces.diff import diff_traces
from workbench.traces.file import Trace, from_document, trace_text
from workbench.traces.recording import Recording


def plan(model, message="hi", *, system="Be brief.", tools=(), service="chat", **options):
    async def render(arguments):
        return (SystemMessage(system), UserMessage(arguments["message"]))

    options.setdefault("render", render)
    return Plan(
        service=service,
        arguments={"message": message},
        model=model,
        tools=collect_tools(tools),
        **options,
    )


def reloaded(trace):
    return from_document(json.loads(trace_text(trace)), "the trace")


async def settle(work):
    """Run `work`, whose failure or cancel shows in its events."""
    await asyncio.gather(work, return_exceptions=True)


async def record(*plans):
    """Run the plans in order, and return their trace as a file would give it back."""
    events = []
    with gate.listening(events.append):
        for each in plans:
            with contextlib.suppress(Exception):
                await invoke(each)
    return reloaded(Trace.of(events))


async def rerun(trace, *plans):
    """Run the plans against the trace, and return the new trace and its diff with the old."""
    recording = Recording(trace)
    with gate.answering_from(recording):
        for each in plans:
            await settle(invoke(each))
    return recording.rerun, diff_traces(trace, recording.rerun)


class Unreachable:
    """A model that fails the test's turn if it is ever asked."""

    name = "scripted"

    async def chat(self, request, sink):
        raise AssertionError("the model was asked")
