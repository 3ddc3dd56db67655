"""The time, read through the gate."""

from datetime import datetime

from workbench.core.gate import OpenStep, perform
from workbench.core.payloads import ClockInput, ClockOutput


async def read_clock() -> datetime:
    """Return the local time. A rerun gets the recorded one, so its prompts come out the same."""

    async def read(step: OpenStep) -> ClockOutput:
        return ClockOutput(datetime.now().astimezone().isoformat())

    return datetime.fromisoformat((await perform(ClockInput(), read)).now)
