"""`with replay():` notices what a turn leaves out, and knows whose work a thread does."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import pytest

from workbench import ReplayError, WorkbenchError, ai_service, replay
from workbench.guardrails import Verdict, regex
from workbench.testing import ScriptedModel, capture, tool_call


class Desk(Protocol):
    def answer(self, text: str) -> str: ...

    async def answer_later(self, text: str) -> str: ...


def desk(*replies, **options):
    return ai_service(Desk, model=ScriptedModel(*replies), **options)


def recorded(service):
    with capture() as captured:
        try:
            service.answer("When?")
        except WorkbenchError as error:
            assert error.code == "output_rejected"
    return captured.trace


def judging(verdict):
    def judge(request):
        return verdict

    return judge


@pytest.mark.parametrize(
    ("then", "now", "problem"),
    [
        ([regex(require="look")], [], "guardrail:regex#0 is in the recording"),
        ([regex(require="look")], [regex(require=".")], "guardrail:regex#0 passes now"),
        ([judging(Verdict.fatal("No."))], [], "guardrail:judge#0 is in the recording"),
        ([judging(Verdict.fatal("No."))], [judging(None)], "recorded verdict is fatal"),
        ([judging(Verdict.rewrite("Soon."))], [], "guardrail:judge#0 is in the recording"),
    ],
)
def test_a_rejected_answer_does_not_come_back(then, now, problem):
    trace, returned = recorded(desk("Tomorrow.", "We will look.", output_guardrails=then)), []
    with pytest.raises(ReplayError, match=problem), replay(trace):
        returned.append(desk(output_guardrails=now).answer("When?"))
    assert returned == []


def test_a_new_guardrail_is_tried_on_the_recorded_answer():
    trace = recorded(desk("Tomorrow."))
    with replay(trace):
        assert desk(output_guardrails=[judging(None)]).answer("When?") == "Tomorrow."


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def paying(refunds):
    def refund() -> str:
        refunds.append(1)
        return "Paid"

    return lambda: desk(tool_call("refund"), "Done.", tools=[refund])


def test_a_thread_pool_is_answered_from_the_recording_or_refused(paying, refunds):
    trace = recorded(paying())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # its thread is older than the block
        with replay(trace):
            assert pool.submit(paying().answer, "When?").result() == "Done."
            with pytest.raises(ReplayError):
                pool.submit(paying().answer, "Other").result()
        assert refunds == [1]
        assert pool.submit(paying().answer, "Other").result() == "Done."
    assert refunds == [1, 1]


def test_of_two_blocks_neither_answers_a_thread_without_context(paying, refunds):
    trace = recorded(paying())
    with replay(trace), replay(trace), ThreadPoolExecutor() as pool:
        assert pool.submit(paying().answer, "When?").exception().code == "stray_thread"
    assert refunds == [1]


def test_a_turn_that_began_on_another_thread_goes_on(paying, refunds):
    trace, begun, go = recorded(paying()), threading.Event(), threading.Event()

    def wait() -> str:
        begun.set()
        go.wait(30)
        return "Ready"

    other = desk(tool_call("wait"), tool_call("wait"), "Real.", tools=[wait])
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(other.answer, "Mine")
        assert begun.wait(30)
        with replay(trace):
            go.set()
            assert answer.result() == "Real."


async def test_another_task_s_turn_goes_through(paying, refunds):
    with capture() as captured:
        await paying().answer_later("When?")
    inside = asyncio.Event()

    async def other():
        await inside.wait()
        return await paying().answer_later("Mine")

    task = asyncio.create_task(other())
    with replay(captured.trace):
        inside.set()
        assert await task == "Done."
    assert refunds == [1, 1]
