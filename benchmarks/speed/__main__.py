"""Measure the workbench against its peers, on one loopback server. docs/speed.md has the method."""

import argparse
import os
import platform
import sys
from pathlib import Path

from bench import open_bench
from growth_rows import GROWTH, growth_rows
from library_rows import WORK, library_rows
from process_rows import ask_row, chat_row, help_row
from proxy_rows import PROXY, proxy_rows
from screen_rows import SCREENS
from table import HEADING

PROCESSES = {"help": help_row, "ask": ask_row, "chat": chat_row}
GROUPS = {
    "process": PROCESSES,
    "library": WORK,
    "screen": SCREENS,
    "growth": GROWTH,
    "proxy": PROXY,
}


def measure(bench, rows):
    for name in rows["process"]:
        yield from PROCESSES[name](bench)
    if rows["library"]:
        yield from library_rows(bench, rows["library"])
    for name in rows["screen"]:
        yield from SCREENS[name](bench)
    for name in rows["growth"]:
        yield from growth_rows(bench, name)
    if rows["proxy"]:
        yield from proxy_rows(bench, rows["proxy"])


def read_arguments():
    listing = "; ".join(f"{group} ({', '.join(rows)})" for group, rows in GROUPS.items())
    parser = argparse.ArgumentParser(prog="python benchmarks/speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"a group or a row: {listing}")
    parser.add_argument("--repeats", type=int, default=5, help="take the best of this many (5)")
    parser.add_argument("--scratch", type=Path, help="keep the peers here, for the next run")
    arguments = parser.parse_args()
    for name in arguments.rows:
        if name not in GROUPS and not any(name in rows for rows in GROUPS.values()):
            parser.error(f"There is no row {name!r}. Choose from: {listing}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    return arguments


def main():
    arguments = read_arguments()
    asked = set(arguments.rows or GROUPS)
    rows = {group: [n for n in names if {group, n} & asked] for group, names in GROUPS.items()}
    misses = 0
    with open_bench(arguments.scratch, arguments.repeats) as bench:
        print(HEADING, flush=True)
        for line in measure(bench, rows):
            print(line, flush=True)
            misses += line.misses
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        print(f"\nPython {platform.python_version()}, {machine}, load {os.getloadavg()[1]:.1f}")
        print(", ".join(bench.peer_versions()))
    sys.exit(1 if misses else 0)


main()
