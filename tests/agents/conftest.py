import asyncio

import pytest

from workbench.core.concurrency import background_loop


@pytest.fixture(autouse=True)
async def no_task_is_left_running():
    """Whatever a test does to a system, none of its tasks may outlive the call."""
    before = asyncio.all_tasks(background_loop())
    yield
    await asyncio.sleep(0)
    left = (asyncio.all_tasks() - {asyncio.current_task()}) | asyncio.all_tasks(background_loop())
    ours = [task for task in left - before if "workbench" in task.get_coro().cr_code.co_filename]
    # A sync call's own task ends a moment after it has handed its result over.
    assert not [task for task in ours if task.get_coro().__name__ != "_settle"]
