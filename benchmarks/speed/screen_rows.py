"""Rows that time the TUI. screens.py takes each measurement, in a process of its own."""

import subprocess
import sys
from functools import partial

from process_rows import WORKBENCH
from table import Line

MOST_REPEATS = 3  # a stream takes 20 s, and the peer opens its messages in about a minute
LAG_MILLISECONDS = 200
LONG_ANSWER = 15_600  # chunks; as a table they are just over 2,000 rows
# A child's peak starts at the size of its parent, so a small process stands in between.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def stream_row(kind, chunks, what, bench):
    """The peer's time for one block grows by the square, so it gets fewer chunks of those."""
    pace = kind, chunks, 200
    ours, theirs = _best_in_turn(bench, ("our_stream", *pace), ("their_stream", *pace))
    work = f"TUI, {chunks:,} chunks {what}"
    yield Line(work, ours["cpu"], theirs["cpu"], "s", "Markdown.get_stream", 0.25)
    yield Line("  done after the last chunk", ours["lag"], LAG_MILLISECONDS, "ms", "the limit", 1)


def long_block_rows(works, bench):
    """Each is one block, at 1,000 chunks a second. Prose is the same length in short blocks."""
    cases = [("our_stream", kind, LONG_ANSWER, 1_000) for kind in ("prose", *works)]
    prose, *blocks = _best_in_turn(bench, *cases)
    for work, block in zip(works.values(), blocks, strict=True):
        yield Line(f"Streaming {work}", block["cpu"], prose["cpu"], "s", "our prose", 1.5)


def paste_row(bench):
    for shape, what in ("lines", "of lines"), ("line", "on one line"):
        ours, theirs = _best_in_turn(bench, ("our_paste", shape), ("their_paste", shape))
        peer = "a bare TextArea"
        yield Line(f"Pasting 2 MB {what}", ours["paste"], theirs["paste"], "ms", peer, 0.25)
        yield Line("  the next key", ours["key"], theirs["key"], "ms", peer)


def open_row(bench):
    bench.ask_script("screens.py", "store_messages", 1_000, project="our_opening")
    ours, theirs = _best_in_turn(bench, ("our_opening", 1_000), ("their_opening", 1_000))
    peer = "a Markdown widget each"
    yield Line("Opening 1,000 messages", ours["cpu"], theirs["cpu"], "s", peer, 0.02)
    yield Line("  memory", ours["memory"], theirs["memory"], "MB", peer, 0.1)


def key_row(bench):
    bench.ask_script("screens.py", "store_messages", 10_000, project="busy_keys")
    busy, empty = _best_in_turn(bench, ("busy_keys", 10_000), ("idle_keys", 0))
    work, peer = "A key with 10,000 messages, while streaming", "our empty chat"
    yield Line(work, busy["median"], empty["median"], "ms", peer, 1.5)
    yield Line("  the 95th percentile", busy["slow"], empty["slow"], "ms", peer)


def resume_row(bench):
    for turns in (5_000, 50):
        bench.ask_script("screens.py", "store_messages", 2 * turns, project=f"resumed_{turns}")
    rounds = [
        [bench.ask_script("screens.py", "resumed", n, project=f"resumed_{n}") for n in (5_000, 50)]
        for _ in range(min(bench.repeats, MOST_REPEATS))
    ]
    long, short = _best(rounds)
    yield Line("Resuming 5,000 turns, whole process", long["cpu"], short["cpu"], "s", "50", 1.5)
    yield Line("  memory", long["memory"], short["memory"], "MB", "50", 1.5)


def step_row(bench):
    long, short = _best_in_turn(bench, ("replay_steps", 300), ("replay_steps", 30))
    work = "A replay step in a turn of 300 calls"
    yield Line(work, long["median"], short["median"], "ms", "30 calls", 1.5)


def browse_row(bench):
    def ask(measure):
        return [
            bench.ask_script("browser.py", measure, n, project=f"browsed_{n}") for n in (50_000, 10)
        ]

    ask("fill")
    many, few = _best([ask("keys") for _ in range(min(bench.repeats, MOST_REPEATS))])
    yield Line("Browsing 50,000 traces: a move", many["move"], few["move"], "ms", "10", 1.5)
    yield Line("  a mark", many["mark"], few["mark"], "ms", "10", 1.5)
    yield Line("  a letter of a search", many["type"], few["type"], "ms", "10", 1.5)
    yield Line("  End or Home, a new screenful", many["jump"], few["jump"], "ms", "10")
    yield Line("  a search through all text", many["search"], few["search"], "ms", "10")
    yield Line("  memory", many["memory"], few["memory"], "MB", "10", 1.5)
    for form, flags in ("a table", []), ("JSON", ["--json"]):
        many, few = (_listing_megabytes(bench, n, flags) for n in (50_000, 10))
        yield Line(f"Listing 50,000 traces as {form}: memory", many, few, "MB", "10", 1.5)


def _listing_megabytes(bench, count, flags):
    command = [sys.executable, "-c", PEAK_OF_CHILD, WORKBENCH, "traces", "--limit", "0", *flags]
    ran = subprocess.run(
        command, capture_output=True, check=True, **bench.setting(f"browsed_{count}")
    )
    assert len(ran.stdout) > 50 * count
    return int(ran.stderr.split()[-1]) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def grid_row(bench):
    large, small = _best_in_turn(bench, ("grid_keys", 1_000), ("grid_keys", 10))
    work = "A key in a grid of 1,000 cases by 4 columns"
    yield Line(work, large["median"], small["median"], "ms", "10 cases", 1.5)
    yield Line("  one that scrolls", large["scrolling"], small["median"], "ms", "10 cases", 1.5)


def _best_in_turn(bench, *cases):
    rounds = [
        [bench.ask_script("screens.py", *case, project=case[0]) for case in cases]
        for _ in range(min(bench.repeats, MOST_REPEATS))
    ]
    return _best(rounds)


def _best(rounds):
    return [
        {figure: min(run[figure] for run in runs) for figure in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


SCREENS = {
    "prose": partial(stream_row, "prose", 4_000, "of prose"),
    "code": partial(stream_row, "code", 2_000, "in one code block"),
    "table": partial(stream_row, "table", 1_000, "in one table"),
    "long-table": partial(long_block_rows, {"table": "a table of 2,000 rows"}),
    "long-list": partial(long_block_rows, {"list": "one nested list", "quote": "one quote"}),
    "long-line": partial(long_block_rows, {"paragraph": "one paragraph", "line": "one code line"}),
    "paste": paste_row,
    "open": open_row,
    "key": key_row,
    "resume": resume_row,
    "step": step_row,
    "grid": grid_row,
    "browse": browse_row,
}
