"""The sync tools of a turn share a thread, which no other turn gets and no hung tool keeps."""

import asyncio
import threading

from tests.support.clock import skip
from tests.support.services import scripted
from workbench import tool
from workbench.core import threads
from workbench.core.concurrency import background_loop, in_thread
from workbench.testing import tool_call


def test_a_turn_reuses_its_thread_and_then_ends_it():
    used = []

    def look() -> None:
        used.append(threading.current_thread())

    turn = [tool_call("look"), tool_call("look"), "Done"]
    service, _ = scripted(*turn, *turn, tools=[look])
    service.result("One")
    service.result("Two")
    assert used[0] is used[1] and used[2] is used[3] and used[0] is not used[2]
    for thread in used:
        thread.join(60)
        assert not thread.is_alive()


def test_a_tool_runs_while_an_earlier_one_of_its_turn_hangs():
    release, used = threading.Event(), []

    def look() -> str:
        return "Seen"

    @tool(timeout=60)
    def hang() -> None:
        used.append(threading.current_thread())
        skip(background_loop(), 60)
        release.wait()

    calls = map(tool_call, ["look", "hang", "look"])
    service, _ = scripted(*calls, "Done", tools=[look, hang])
    try:
        first, hung, last = (call.result for call in service.result("Go").tool_executions)
    finally:
        release.set()
    assert first == last == "Seen" and "did not finish" in hung
    used[0].join(60)
    assert not used[0].is_alive()


async def test_jobs_at_once_get_a_thread_each():
    meeting = threading.Barrier(3, timeout=60)
    with threads.reusing():
        await in_thread(int)
        places = await asyncio.gather(*(in_thread(meeting.wait) for _ in range(3)))
    assert sorted(places) == [0, 1, 2]


async def test_many_waiting_turns_do_not_hold_a_thread_each():
    used, everyone = [], asyncio.Barrier(100)

    async def turn():
        with threads.reusing():
            first = await in_thread(threading.current_thread)
            await everyone.wait()
            used.append(first is await in_thread(threading.current_thread))

    await asyncio.gather(*(turn() for _ in range(100)))
    assert sum(used) <= 32
