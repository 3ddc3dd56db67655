"""Making a time limit run out at a chosen moment, without waiting for it."""

import asyncio


def skip(loop, seconds):
    """Put the loop's clock forward for good. Any thread may call this."""

    def forward():
        before = loop.time
        loop.time = lambda: before() + seconds

    loop.call_soon_threadsafe(forward)


async def hurried(work, when):
    """Await `work`. An hour passes at each moment at which `when()` holds."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    real, skipped = loop.time, 0
    loop.time = lambda: real() + skipped
    while not task.done():
        skipped += 3600 * bool(when())
        await asyncio.wait([task], timeout=0.005)
    return task.result()
