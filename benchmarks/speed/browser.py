"""A large trace store: `browser.py MEASURE TRACES` fills one or browses it.

It is the store of the project in the working folder. The browser is headless, at 160×50.
"""

import asyncio
import contextlib
import json
import sqlite3
import statistics
import sys
import time

from growth import converse, turns
from screens import SIZE, painted, peak_megabytes, until
from textual import events

from workbench.cli import collect_garbage_rarely
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.project.state.references import open_store
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.browser.screen import BrowserScreen

REAL_TURNS, KEYS = 10, 40


async def fill(count):
    """Run ten turns, and copy their rows under new ids, each as a conversation of its own."""
    with contextlib.closing(Project.open()) as project:
        conversation = Conversation(project)
        for turn in turns(REAL_TURNS):
            conversation.start()
            await converse(conversation, [turn])
    with contextlib.closing(sqlite3.connect(project.traces.path)) as store, store:
        rows = store.execute("SELECT * FROM invocations").fetchall()
        batches = {
            row[0]: store.execute("SELECT * FROM batches WHERE invocation = ?", row[:1]).fetchall()
            for row in rows
        }
        for number in range(REAL_TURNS + 1, count + 1):
            old, old_id, name, title, _, *rest = rows[number % REAL_TURNS]
            id = f"{number:0{len(old_id)}x}"[::-1]
            row = number, id, name, title, f"c{number}", *rest
            store.execute(f"INSERT INTO invocations VALUES ({', '.join('?' * len(row))})", row)
            store.executemany(
                "INSERT INTO batches VALUES (?, ?, ?, ?, ?)",
                [(number, *own, body.replace(old_id, id)) for _, *own, body in batches[old]],
            )


async def keys(count):
    """The median milliseconds from a key to the paint of what it did, by kind of key."""
    app = WorkbenchApp(lambda: BrowserScreen(open_store(), Session(None)))
    async with app.run_test(size=SIZE):
        screen = app.screen
        traces, field = screen.traces, screen.field
        await until(lambda: traces.entry_count == count and screen.preview.border_title)

        async def press(key, effect):
            before, start = effect(), time.perf_counter()
            app.post_message(events.Key(key, key if len(key) == 1 else None))
            await until(lambda: effect() != before, 0.0002)
            await painted(screen)
            took = time.perf_counter() - start
            await until(lambda: not app.workers)
            return 1000 * took

        async def median(names, effect):
            return statistics.median([await press(key, effect) for key in names])

        found = {
            "move": await median((["down"] * 8 + ["up"] * 8) * 3, lambda: traces.cursor),
            "mark": await median(["minus"] * KEYS, lambda: traces.selected.marked),
            "jump": await median(["end", "home"] * (KEYS // 2), lambda: traces.cursor),
        }
        field.focus()
        found["type"] = await median(["t", "backspace"] * (KEYS // 4), lambda: field.value)
        start, field.value = time.perf_counter(), "nowhere"
        await until(lambda: not traces.entry_count, 0.005)
        return found | {"search": 1000 * (time.perf_counter() - start), "memory": peak_megabytes()}


if __name__ == "__main__":
    collect_garbage_rarely()
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](int(sys.argv[2])))))
