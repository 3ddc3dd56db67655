"""One measurement of a TUI, headless at 160×50: `screens.py MEASURE ARGUMENTS` prints it as JSON.

Ours is the real chat screen on the project in the working folder, so the request, the pipeline and
the trace store all count. The peer reads the same stream from the same server, as the floor does.
"""

import asyncio
import json
import resource
import statistics
import sys
import time
from itertools import product

import answers
from calls import expect, open_client
from growth import converse, new_conversation
from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.containers import VerticalScroll
from textual.widgets import Markdown, TextArea

from workbench.cli import collect_garbage_rarely
from workbench.experiments.suites.grid import Grid, GridRow, GridRun
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.chat.editor import Editor
from workbench.tui.chat.screen import ChatScreen
from workbench.tui.grid.screen import GridScreen
from workbench.tui.paste_parser import PasteParser
from workbench.tui.replay.screen import ReplayScreen

SIZE = 160, 50
CHUNKS, CHUNKS_A_SECOND = 4_000, 200
KEYS, SECONDS_BETWEEN_KEYS = 200, 0.047
REPLAY_STEPS = 30
TERMINAL_READ = 4_096
GRID_ROUND = ["down"] * 9 + ["right"] * 3 + ["up"] * 9 + ["left"] * 3


async def until(condition, pause=0.02):
    async with asyncio.timeout(300):
        while not condition():
            await asyncio.sleep(pause)


async def painted(screen):
    done = asyncio.Event()
    screen.call_after_refresh(done.set)
    await done.wait()


def chat_app():
    return WorkbenchApp(lambda: ChatScreen(Session(lambda: Conversation(Project.open()))))


async def settled(app):
    await until(lambda: app.screen.session.setup.assistant)
    await until(lambda: not app.workers)
    return app.screen


async def resume(screen, messages):
    screen.action_command("resume", "stored")
    await until(lambda: len(screen.inspector.turns) >= messages // 2)
    await painted(screen)


def peak_megabytes():
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


async def store_messages(messages):
    conversation = Conversation(Project.open())
    for n in range(messages // 2):
        conversation.start("stored")
        turn = await conversation.send(f"turn {n}")
        expect(turn.invocation.text, answers.PROSE.format(n=n))
    conversation.project.close()


async def our_stream(kind, chunks, a_second):
    async with (app := chat_app()).run_test(size=SIZE):
        screen = await settled(app)
        start = time.process_time()
        screen.send(Editor.Submitted(f"stream {kind} {chunks} {a_second}"))
        await asyncio.sleep(chunks / a_second)
        await until(lambda: screen.inspector.turn and not screen.inspector.turn.running, 0.005)
        await painted(screen)
        cpu, done = time.process_time() - start, time.time()
        (call,) = screen.inspector.turn.invocation.chat_calls
        expect(call.streamed(), answers.text(kind, chunks))
        # The server keeps to a timetable, so a reader that falls behind is late by this measure.
        last_chunk = call.pieces[0].time + (chunks - 1) / a_second
        return {"cpu": cpu, "lag": 1000 * (done - last_chunk)}


async def their_stream(kind, chunks, a_second):
    client = open_client("bare_sdk")
    async with (app := App()).run_test(size=SIZE):
        await app.mount(scroll := VerticalScroll(markdown := Markdown()))
        scroll.anchor()
        start, stream = time.process_time(), Markdown.get_stream(markdown)
        async for piece in client.stream(f"stream {kind} {chunks} {a_second}"):
            await stream.write(piece)
        await stream.stop()
        await painted(app.screen)
        expect(markdown.source, answers.text(kind, chunks))
        return {"cpu": time.process_time() - start}


async def our_paste(shape):
    async with (app := chat_app()).run_test(size=SIZE):
        return await paste((await settled(app)).editor, PasteParser(), shape)


async def their_paste(shape):
    async with (app := App()).run_test(size=SIZE):
        await app.mount(area := TextArea())
        area.styles.height = 10
        area.focus()
        await painted(app.screen)
        return await paste(area, XTermParser(), shape)


async def paste(area, parser, shape):
    """The CPU time from the terminal's characters to their paint, and then that of a key."""
    text = ("Refunds are open for fourteen days, in every shop." + " \n"[shape == "lines"]) * 40_000
    figures = {}
    for name, sent in ("paste", f"\x1b[200~{text}\x1b[201~"), ("key", "x"):
        start, end = time.process_time(), area.document.end
        for at in range(0, len(sent), TERMINAL_READ):
            for event in parser.feed(sent[at : at + TERMINAL_READ]):
                area.app.post_message(event)
        await until(lambda end=end: area.document.end != end, 0.005)
        for _ in range(3):  # the field grows, and gets its scroll bar
            await painted(area.screen)
        figures[name] = 1000 * (time.process_time() - start)
    expect(area.text, f"{text}x")
    return figures


async def our_opening(messages):
    """This includes reading the turns from SQLite, while the peer is handed its texts."""
    async with (app := chat_app()).run_test(size=SIZE):
        screen = await settled(app)
        start, memory = time.process_time(), peak_megabytes()
        await resume(screen, messages)
        return {"cpu": time.process_time() - start, "memory": peak_megabytes() - memory}


async def resumed(turns):
    """What `chat --continue` does, from the start of the process to the paint."""

    def latest():
        (conversation := Conversation(Project.open())).resume()
        return conversation

    async with (app := WorkbenchApp(lambda: ChatScreen(Session(latest)))).run_test(size=SIZE):
        await until(lambda: len(app.screen.inspector.turns) == turns)
        await painted(await settled(app))
        return {"cpu": time.process_time(), "memory": peak_megabytes()}


async def their_opening(messages):
    texts = [text for _, text in answers.history(messages)]
    async with (app := App()).run_test(size=SIZE):
        start, memory = time.process_time(), peak_megabytes()
        await app.mount(scroll := VerticalScroll(*map(Markdown, texts)))
        await until(lambda: all(markdown.children for markdown in scroll.children), 0.2)
        await painted(app.screen)
        return {"cpu": time.process_time() - start, "memory": peak_megabytes() - memory}


async def replay_steps(calls):
    """The median CPU time of a step back or on, near the end of a turn of that many calls."""
    with new_conversation() as conversation:
        await converse(conversation, [(f"rounds {calls}", str(calls))])
    session, times = Session(lambda: conversation), []
    app = WorkbenchApp(lambda: ReplayScreen(conversation.events, "trace", session))
    async with app.run_test(size=SIZE):
        await painted(screen := app.screen)
        for direction in [-1] * REPLAY_STEPS + [1] * REPLAY_STEPS:
            start = time.process_time()
            screen.action_step(direction)
            await painted(screen)
            times.append(1000 * (time.process_time() - start))
        assert screen.playback.at_end
    return {"median": statistics.median(times)}


async def grid_keys(cases):
    """The median CPU time from an arrow key to its paint, within the view and past its edge."""
    grid = Grid((GridRow(name=f"Case {n}", input=f"turn {n}") for n in range(cases)), "abcd")
    for row, column in product(range(len(grid.rows)), range(4)):
        outcome = "passed" if (row + column) % 5 else "failed"
        answer = answers.PROSE.format(n=row)
        grid.add(GridRun(row=row, column=column, outcome=outcome, answer=answer, seconds=1.0))
    app = WorkbenchApp(lambda: GridScreen(Session(lambda: Conversation(Project.open())), grid))

    async def median(keys):
        table, times = app.screen.table, []
        for key in keys:
            start, was = time.process_time(), (table.place, table.column)
            app.post_message(events.Key(key, None))
            await until(lambda was=was: (table.place, table.column) != was, 0.001)
            await painted(app.screen)
            times.append(1000 * (time.process_time() - start))
        return statistics.median(times)

    async with app.run_test(size=SIZE):
        await painted(app.screen)
        figures = {"median": await median(GRID_ROUND * 4)}
        if len(grid.rows) > 500:
            app.screen.table.go_to(400, 0)
            await painted(app.screen)
            figures["scrolling"] = await median(["down"] * len(GRID_ROUND) * 4)
        return figures


async def busy_keys(messages):
    async with (app := chat_app()).run_test(size=SIZE):
        screen = await settled(app)
        await resume(screen, messages)
        await settled(app)
        screen.send(Editor.Submitted(f"stream prose {10 * CHUNKS} {CHUNKS_A_SECOND}"))
        await until(lambda: screen.inspector.turn.running)
        times = await press_keys(app)
        assert screen.inspector.turn.running
        return times


async def idle_keys(_):
    async with (app := chat_app()).run_test(size=SIZE):
        await settled(app)
        return await press_keys(app)


async def press_keys(app):
    """Return the wall time from a key to its paint. A thread types, as a terminal's reader does."""
    editor, loop, times = app.screen.editor, asyncio.get_running_loop(), []

    async def press():
        typed = len(editor.text)
        app.post_message(events.Key("x", "x"))
        await until(lambda: len(editor.text) > typed, 0)
        await painted(app.screen)
        return time.perf_counter()

    def type_keys():
        for _ in range(KEYS):
            time.sleep(SECONDS_BETWEEN_KEYS)
            start = time.perf_counter()
            times.append(1000 * (asyncio.run_coroutine_threadsafe(press(), loop).result() - start))

    await asyncio.to_thread(type_keys)
    return {"median": statistics.median(times), "slow": statistics.quantiles(times, n=20)[-1]}


if __name__ == "__main__":
    collect_garbage_rarely()  # as the command does; the peer gains from it too
    arguments = [int(word) if word.isdigit() else word for word in sys.argv[2:]]
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*arguments))))
