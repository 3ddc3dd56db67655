"""How costs grow: `growth.py NAME SIZE REPEATS` prints the figures at SIZE and at ten times SIZE.

The work is a chat's, with the trace store and the memory in SQLite, in a new project each time.
"""

import asyncio
import gc
import io
import json
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import answers
from calls import expect
from rich.console import Console

from workbench.cli import collect_garbage_rarely
from workbench.core import gate
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.project.state.references import open_trace
from workbench.reports.diff import render_diff
from workbench.traces.diff import diff_traces
from workbench.traces.file import load_trace
from workbench.traces.recording import Recording

TOOLS = '''from workbench import tool

@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@tool
def read(size: int) -> str:
    """Return that many characters."""
    return ("Tokens and traces.\\n" * (size // 19 + 1))[: size - 1] + "."
'''


def turns(count):
    return [(f"turn {n}", answers.PROSE.format(n=n)) for n in range(count)]


SCRIPTS = {
    "turns": turns,
    "rounds": lambda count: [(f"rounds {count}", str(count))],
    "chunks": lambda count: [(f"stream prose {count}", answers.text("prose", count))],
    "result": lambda size: [(f"read {size}", str(size))],
}
"""For a size, the questions and the answers that they must get."""


@contextmanager
def new_conversation():
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as name:
        config = Path(name, "workbench.toml")
        config.write_text(Path("workbench.toml").read_text() + "max_tool_rounds = 1000\n")
        Path(name, "tools").mkdir()
        Path(name, "tools", "bench.py").write_text(TOOLS)
        with closing(Project(config)) as project:
            yield Conversation(project)


async def converse(conversation, script):
    for question, answer in script:
        turn = await conversation.send(question)
        expect(str(turn.error or turn.invocation.text), answer)


@contextmanager
def timed(figures, name):
    start = time.process_time()
    yield
    figures[name] = 1000 * (time.process_time() - start)


async def costs(script):
    figures = {}
    with new_conversation() as conversation:
        project = conversation.project
        gc.collect()
        with timed(figures, "run"):
            await converse(conversation, script)
        with timed(figures, "save, load, check"):
            file = conversation.save(project.root / "trace.json")
            recording = Recording(trace := load_trace(file))
            project.traces.close()
            with new_conversation() as again, gate.answering_from(recording):
                again.start(conversation.id)
                await converse(again, script)
            assert diff_traces(trace, recording.rerun).first is None
        figures["store"] = project.traces.path.stat().st_size / 1000
        figures["trace file"] = file.stat().st_size / 1000
    return figures


async def peak_memory(script):
    with new_conversation() as conversation:
        gc.collect()
        tracemalloc.start()
        await converse(conversation, script)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1e6


async def scripted(name, size, repeats):
    scripts = SCRIPTS[name](size), SCRIPTS[name](10 * size)
    await costs(scripts[0])  # so that imports are not counted
    rounds = [[await costs(script) for script in scripts] for _ in range(repeats)]
    return [
        best_of(runs) | {"memory": await peak_memory(script)}
        for script, runs in zip(scripts, zip(*rounds, strict=True), strict=True)
    ]


async def stored(size, repeats):
    found = []
    with new_conversation() as conversation:
        store = conversation.project.traces
        script = turns(10 * size)
        for part in script[:size], script[size:]:
            for turn in part:
                conversation.start()
                await converse(conversation, [turn])
            runs = [await store_costs(conversation) for _ in range(3 * repeats)]
            store.close()
            found.append(best_of(runs) | {"store": store.path.stat().st_size / 1000})
    return found


async def store_costs(conversation):
    figures, store = {}, conversation.project.traces
    with timed(figures, "one more turn"):
        conversation.start()
        await converse(conversation, turns(1))
    with timed(figures, "load the last"):
        assert store.load("last").events
    with timed(figures, "list chats"):
        assert store.conversations()
    with timed(figures, "search all"):
        assert not store.search("nowhere")
    return figures


async def window(repeats):
    """Alternate between a young and an old conversation, so that both meet the same machine."""
    script, young_times, old_times = turns(1_100), {}, {}
    with new_conversation() as young, new_conversation() as old:
        await converse(old, script[:999])
        for n in range(30 * repeats):
            young.start()
            await converse(young, script[:9])
            with timed(young_times, n):
                await converse(young, script[9:10])
            with timed(old_times, n):
                await converse(old, [script[999 + n]])
    return [statistics.median(times.values()) for times in (young_times, old_times)]


def diffs(size, repeats):
    """Time the command's work on two logs of a conversation that differ in the first answer."""
    collect_garbage_rarely()  # as the command does
    found = []
    for count in (size, size, 10 * size):  # the first is for the imports
        log = [{"role": role, "content": text} for role, text in answers.history(2 * count)]
        Path("a.json").write_text(json.dumps(log))
        Path("b.json").write_text(json.dumps([log[0], log[1] | {"content": "Other."}, *log[2:]]))
        runs = [{} for _ in range(repeats)]
        for figures in runs:
            with timed(figures, "diff"):
                diff = diff_traces(open_trace("a.json", None), open_trace("b.json", None))
                Console(file=io.StringIO()).print(render_diff(diff), soft_wrap=True)
            assert len(diff.differences) == count + 1
        found.append(best_of(runs))
    return found[1:]


def best_of(runs):
    return {figure: min(run[figure] for run in runs) for figure in runs[0]}


async def measure(name, size, repeats):
    if name == "window":
        return await window(repeats)
    if name == "diff":
        return diffs(size, repeats)
    return await (stored(size, repeats) if name == "stored" else scripted(name, size, repeats))


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))))
