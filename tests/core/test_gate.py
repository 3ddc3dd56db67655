import asyncio
import random
import threading

import pytest

from workbench import ModelError
from workbench.core import gate
from workbench.core.clock import read_clock
from workbench.core.concurrency import all_of, in_thread, run_sync
from workbench.core.events import Progressed
from workbench.core.payloads import ChatInput, ClockOutput, PromptInput, ToolInput
from workbench.core.steps import ClockStep, StepTree


async def nothing(step):
    return step.output


async def test_steps_are_addressed_by_place_and_occurrence():
    events = []
    with gate.listening(events.append):
        for _ in range(2):
            with gate.invocation("Service"):
                await gate.perform(ChatInput(), nothing)
                await gate.perform(ToolInput(), nothing, "add")
                with gate.span(ToolInput(), "add"):
                    await gate.perform(ChatInput(), nothing)
    second = StepTree(events).roots[1]
    assert [step.address for step in second.walk()] == [
        "turn2/chat#0",
        "turn2/tool:add#0",
        "turn2/tool:add#1",
        "turn2/tool:add#1/chat#0",
    ]


async def test_a_recording_answers_gated_steps_in_their_place():
    class Recording:
        offline = True

        def observe(self, event):
            pass

        async def answer(self, step):
            step.reused = True
            return ClockOutput("2020-01-02T03:04:05+00:00")

    with gate.answering_from(Recording()), gate.invocation("Service") as (_, view):
        assert gate.is_offline()
        assert (await read_clock()).year == 2020
    assert view.steps(ClockStep)[0].reused
    assert not gate.is_offline()


def test_an_error_carries_its_invocation():
    with pytest.raises(ModelError) as raised, gate.invocation("Service", "ask"):
        raise ModelError("down", code="unreachable")
    invocation = raised.value.invocation
    assert (invocation.name, invocation.status) == ("Service.ask", "failed")
    assert invocation.summary()["error"] == {"code": "unreachable", "message": "down"}
    assert invocation.summary()["usage"] is invocation.summary()["cost"] is None


def test_a_failing_listener_fails_nothing():
    with gate.invocation("Service", listeners=[lambda event: 1 / 0]) as (_, view):
        pass
    assert view.status == "ok"


def test_a_listener_of_an_outer_and_a_nested_invocation_hears_each_event_once():
    events = []
    with gate.invocation("Outer", listeners=[events.append]):  # noqa: SIM117
        with gate.invocation("Inner", listeners=[events.append]):
            pass
    assert len(events) == 4


def test_detached_work_reports_only_to_its_own_listeners():
    outer, own = [], []
    with gate.invocation("Service", listeners=[outer.append]), gate.detached(own.append):
        gate.report_progress("Indexing", 1, 2)
    assert [type(event) for event in own] == [Progressed]
    assert len(outer) == 2


def test_seeding_random_does_not_repeat_ids():
    ids = set()
    for _ in range(2):
        random.seed(1)
        ids.add(gate.span(PromptInput()).id)
    assert len(ids) == 2


def test_sync_work_keeps_the_callers_context_across_loop_and_thread():
    async def work():
        return await in_thread(gate.current_context)

    with gate.invocation("Service"):
        assert run_sync(work()).service == "Service"


def test_a_sync_call_on_the_background_loop_raises_rather_than_hangs():
    async def blocking():
        run_sync(asyncio.sleep(0))

    with pytest.raises(Exception, match="would wait forever"):
        run_sync(blocking())


async def test_cancelling_does_not_wait_for_a_hung_thread():
    started, release = threading.Event(), threading.Event()
    task = asyncio.create_task(in_thread(lambda: (started.set(), release.wait())))
    await asyncio.to_thread(started.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    release.set()


async def test_the_first_error_cancels_the_other_branches():
    async def fail():
        raise KeyError("first")

    waiting = asyncio.create_task(asyncio.Event().wait())
    with pytest.raises(KeyError):
        await all_of([waiting, fail()])
    assert waiting.cancelled()
