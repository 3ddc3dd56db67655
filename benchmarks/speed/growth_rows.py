"""Rows that compare ten times the work with the work. growth.py measures them."""

from index_rows import index_rows
from table import Line

ABOUT_TEN, ABOUT_THE_SAME = 12, 1.2
MOST_REPEATS = 3
GROWTH = {
    "turns": ("turns", 100),
    "rounds": ("tool rounds", 20),
    "chunks": ("chunks", 4_000),
    "result": ("characters of a tool result", 500_000),
    "stored": ("stored traces", 500),
    "diff": ("turns in two logs", 100),
    "window": ("", 0),
    "index": ("", 0),
}
UNITS = {"memory": "MB", "store": "kB", "trace file": "kB"}


def growth_rows(bench, name):
    if name == "index":
        yield from index_rows(bench, min(bench.repeats, MOST_REPEATS))
        return
    what, size = GROWTH[name]
    repeats = min(bench.repeats, MOST_REPEATS)
    small, large = bench.ask_script("growth.py", name, size, repeats, project=name)
    if name == "window":
        work = "Turn 1,000 of a windowed conversation"
        yield Line(work, large, small, "ms", "turn 10", ABOUT_THE_SAME)
        return
    for figure in large:
        work, unit = f"{10 * size:,} {what}: {figure}", UNITS.get(figure, "ms")
        yield Line(work, large[figure], small[figure], unit, f"{size:,}", ABOUT_TEN)
