"""Rows that time a whole process: `--help`, one answer, and the start of a chat."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import answers
import trustme
from bench import MODEL_KEYS, serving
from table import Line

WORKBENCH = Path(sys.executable).with_name("workbench")
QUESTION = "stream prose 100"
ANSWER = answers.text("prose", 100).strip()
ANSWER_AIM = 0.35
KEY = "§".encode()
SECONDS_TO_PAINT = 120
BARE_APP = """
import gc
gc.disable()
from textual.app import App
from textual.widgets import TextArea
class Bare(App):
    def compose(self):
        yield TextArea(placeholder="commands")
Bare().run()
"""


class Spent(NamedTuple):
    """Milliseconds. `cpu` counts every thread, and the children that the process waited for."""

    cpu: float
    wall: float


def help_row(bench):
    llm = bench.peer_program("llm", "llm")
    ours, theirs = bench.in_pairs(
        partial(_to_the_end, bench, "process", [WORKBENCH, "--help"], "Usage:"),
        partial(_to_the_end, bench, "process", [llm, "--help"], "Usage:"),
    )
    yield from _lines("workbench --help", ours, theirs, "llm --help", 0.25)


def ask_row(bench):
    """Both stream the answer to a pipe and log the turn to SQLite."""
    ours, theirs = bench.in_pairs(_our_answer(bench, "chat"), _llm_answer(bench))
    yield from _lines("One streamed answer, whole process", ours, theirs, "llm", ANSWER_AIM)


def https_row(bench):
    """We load the system's authorities and the benchmark's. llm loads only the latter."""
    authority, own, trusted = trustme.CA(), bench.folder / "server.pem", bench.folder / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.cert_pem.write_to_path(trusted)
    trusting = ["env", f"SSL_CERT_FILE={trusted}"]
    with serving(own) as url:
        ours, theirs = bench.in_pairs(
            _our_answer(bench, "https", MODEL_KEYS.format(url=url), trusting),
            _llm_answer(bench, trusting, api_base=url),
        )
    yield from _lines("One answer over HTTPS", ours, theirs, "llm", ANSWER_AIM)


def tool_row(bench):
    """Both read a tool's signature with pydantic, and offer it to the model."""
    source = 'def add(a: int, b: int) -> int:\n    """Add two numbers."""\n    return a + b\n'
    (tools := bench.project("tools") / "tools").mkdir(exist_ok=True)
    (tools / "sums.py").write_text(f"from workbench import tool\n@tool\n{source}")
    ours, theirs = bench.in_pairs(
        _our_answer(bench, "tools"),
        _llm_answer(bench, flags=["--functions", source], supports_tools=True),
    )
    yield from _lines("One answer, with a tool on offer", ours, theirs, "llm")


def sdk_row(bench):
    """The `openai:` preset goes through the openai SDK, as llm always does."""
    floor = [sys.executable, "-c", "import gc; gc.disable(); import openai; gc.freeze(); print(1)"]
    ours, theirs, importing = bench.in_pairs(
        _our_answer(bench, "sdk", 'model = "openai:bench"\napi = "chat"'),
        _llm_answer(bench),
        partial(_to_the_end, bench, "sdk", floor, "1"),
    )
    yield from _lines("One answer through the openai SDK", ours, theirs, "llm")
    yield next(_lines("  the floor: import openai", importing, theirs, "llm"))


def responses_row(bench):
    ours, theirs = bench.in_pairs(
        _our_answer(bench, "responses", f'{MODEL_KEYS}\napi = "responses"'),
        _llm_answer(bench, responses=True),
    )
    yield from _lines("One answer over Responses", ours, theirs, "llm", ANSWER_AIM)


def anthropic_row(bench):
    llm = bench.peer_program("llm-anthropic", "llm")
    command = [llm, "-m", "claude-haiku-4.5", "--key", "sk-loopback", QUESTION]
    ours, theirs = bench.in_pairs(
        _our_answer(bench, "anthropic", 'model = "anthropic:bench"'),
        partial(_to_the_end, bench, "anthropic", command, ANSWER),
    )
    work = "One answer over Anthropic's protocol"
    yield from _lines(work, ours, theirs, "llm-anthropic", ANSWER_AIM)


def gemini_row(bench):
    """llm-gemini takes no address but Google's, so it cannot run here."""
    gemini, chat = bench.in_pairs(
        _our_answer(bench, "gemini", 'model = "gemini:bench"'), _our_answer(bench, "chat")
    )
    yield from _lines(
        "One answer over Gemini's protocol", gemini, chat, "our Chat Completions", 1.1
    )


def chat_row(bench):
    elia = bench.peer_program("elia", "elia")
    bare = [sys.executable, "-c", BARE_APP]
    ours, theirs, floor, opened = bench.in_pairs(
        partial(_until_shown, bench, [WORKBENCH, "chat"], b"commands", then_type=KEY),
        partial(_until_shown, bench, [elia], b"Enter your"),
        partial(_until_shown, bench, bare, b"commands", then_type=KEY),
        partial(_until_shown, bench, [WORKBENCH, "chat"], b"Ask something"),
    )
    peer = "elia's first screen"
    yield from _lines("chat until a key is echoed", ours, theirs, peer, 0.42)
    yield next(_lines("  the floor: Textual with one TextArea", floor, theirs, peer))
    yield next(_lines("  until the project is open too", opened, theirs, peer))


def _lines(work, ours, theirs, peer, target=None):
    (our_cpu, our_wall), (cpu, wall) = zip(*ours, strict=True), zip(*theirs, strict=True)
    yield Line.of_pairs(work, our_cpu, cpu, "ms", peer, target)
    yield Line.of_pairs("  by the clock", our_wall, wall, "ms", peer)


def _our_answer(bench, project, model_keys=None, prefix=()):
    bench.project(project, model_keys)
    return partial(_to_the_end, bench, project, [*prefix, WORKBENCH, "ask", QUESTION], ANSWER)


def _llm_answer(bench, prefix=(), flags=(), **keys):
    model = {"model_id": "bench", "model_name": "bench", "api_base": bench.url, **keys}
    (bench.project("llm") / "extra-openai-models.yaml").write_text(json.dumps([model]))
    command = [*prefix, bench.peer_program("llm", "llm"), "-m", "bench", *flags, QUESTION]
    return partial(_to_the_end, bench, "llm", command, ANSWER)


def _to_the_end(bench, project, command, expected):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    setting, start = bench.setting(project), time.perf_counter()
    with subprocess.Popen(command, **streams, **setting) as process:
        printed = process.stdout.read().decode()
        spent = Spent(_cpu_of(process), 1000 * (time.perf_counter() - start))
    if process.returncode or expected not in printed:
        raise RuntimeError(f"{command} printed:\n{printed}")
    return spent


def _until_shown(bench, command, first_screen, then_type=None):
    """Run on a terminal of 160×50, and count the CPU of all threads up to that moment."""
    terminal, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    setting, start = bench.setting("process"), time.perf_counter()
    with subprocess.Popen(command, **streams, **setting, start_new_session=True) as process:
        os.close(inside)
        try:
            _wait_for(terminal, first_screen)
            if then_type:
                if termios.tcgetattr(terminal)[3] & termios.ECHO:
                    raise RuntimeError("The terminal itself would echo the key.")
                os.write(terminal, then_type)
                _wait_for(terminal, then_type)
            wall = 1000 * (time.perf_counter() - start)
        finally:
            process.kill()
            os.close(terminal)
        return Spent(_cpu_of(process), wall)


def _wait_for(terminal, expected):
    shown = b""
    while expected not in shown:
        try:
            ready = select.select([terminal], [], [], SECONDS_TO_PAINT)[0]
            more = os.read(terminal, 1 << 16) if ready else b""
        except OSError:  # the program has ended
            more = b""
        if not more:
            raise RuntimeError(f"{expected!r} never came. The screen ended with {shown[-3000:]!r}")
        shown += more


def _cpu_of(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return 1000 * (usage.ru_utime + usage.ru_stime)


PROCESSES = {
    "help": help_row,
    "ask": ask_row,
    "https": https_row,
    "tools": tool_row,
    "sdk": sdk_row,
    "responses": responses_row,
    "anthropic": anthropic_row,
    "gemini": gemini_row,
    "chat": chat_row,
}
