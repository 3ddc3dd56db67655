"""Rows that time a library's calls. Each library has a process, and they take turns."""

import subprocess
import sys
from contextlib import ExitStack
from itertools import zip_longest

from bench import HERE
from table import Line

PEERS = {"openai-agents": "openai_agents", "LangChain": "langchain", "pydantic-ai": "pydantic_ai"}
OURS = {
    "workbench": None,
    "workbench_store": "  with the SQLite store too",
    "workbench_sdk": "  with the store, through the openai SDK",
    "workbench_streaming": "  streamed, which is our default",
    "bare_sdk": "  the floor: the SDK's post and json.loads",
}
# The title, the unit and how many of it make a second, and the aims without and with the store.
CHAT_WORK = {
    "chunk": ("A streamed chunk", "µs", 1e6, 0.35, 0.4),
    "paced": ("A chunk that arrives alone", "µs", 1e6, None, None),
    "history": ("A call with 200 messages", "ms", 1e3, 0.4, 0.4),
    "tool": ("A tool round", "ms", 1e3, 0.4, 0.4),
    "concurrent": ("500 concurrent streams", "s", 1, 0.4, 0.4),
}
APIS = {"anthropic": "Anthropic", "gemini": "Gemini"}
WORK = [*CHAT_WORK, *(f"{api}-calls" for api in APIS)]


def library_rows(bench, names):
    for name in names:
        if name in CHAT_WORK:
            ours = [m for m in OURS if m != "workbench_streaming" or name in ("history", "tool")]
            yield from _rows(bench, [name], ours, PEERS)
        else:  # openai-agents speaks these only through another library
            peers = {peer: module for peer, module in PEERS.items() if peer != "openai-agents"}
            api = name.removesuffix("-calls")
            yield from _rows(bench, ["chunk", "history"], list(OURS)[:2], peers, api)


def _rows(bench, works, ours, peers, *api):
    python = bench.peer_program("protocols" if api else "libraries", "python")
    pythons = dict.fromkeys(ours, sys.executable) | dict.fromkeys(peers.values(), python)
    with ExitStack() as stack:
        workers = {
            module: stack.enter_context(_worker(bench, python, module, *api))
            for module, python in pythons.items()
        }
        for work in works:
            title, unit, scale, *aims = CHAT_WORK[work]
            title += "".join(f", over {APIS[name]}" for name in api)
            best = {
                name: scale * min(times) for name, times in _times(bench, workers, work).items()
            }
            peer, *slower = sorted(peers, key=lambda name: best[peers[name]])
            others = ", ".join(f"{name} {best[peers[name]]:.3g}" for name in slower)
            for module, aim in zip_longest(ours, () if api else aims):
                against = peer if OURS[module] else f"{peer} ({others})"
                yield Line(
                    OURS[module] or title, best[module], best[peers[peer]], unit, against, aim
                )


def _worker(bench, python, module, *api):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [python, HERE / "calls.py", module, *api]
    return subprocess.Popen(command, **pipes, **bench.setting(module))


def _times(bench, workers, work):
    seconds = {name: [] for name in workers}
    repeats = min(bench.repeats, 2) if work == "concurrent" else bench.repeats  # 45 s each
    for _ in range(1 + repeats):
        for name, worker in workers.items():
            print(work, file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                raise RuntimeError(f"{name} failed at {work}.")
            seconds[name].append(float(answer))
    return {name: times[1:] for name, times in seconds.items()}  # the first warms up
