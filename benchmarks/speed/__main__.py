"""Measure the workbench against its peers, on one loopback server. docs/speed.md has the method."""

import argparse
import os
import platform
import sys
import time
from pathlib import Path

from bench import open_bench
from growth_rows import GROWTH, growth_rows
from library_rows import WORK, library_rows
from process_rows import PROCESSES
from proxy_rows import PROXY, proxy_rows
from screen_rows import SCREENS
from table import HEADING

GROUPS = {
    "process": PROCESSES,
    "library": WORK,
    "screen": SCREENS,
    "growth": GROWTH,
    "proxy": PROXY,
}


def measure(bench, group, name):
    match group:
        case "process":
            return PROCESSES[name](bench)
        case "library":
            return library_rows(bench, [name])
        case "screen":
            return SCREENS[name](bench)
        case "growth":
            return growth_rows(bench, name)
        case "proxy":
            return proxy_rows(bench, [name])


def read_arguments():
    listing = "\n".join(f"  {group:<9}{' '.join(parts)}" for group, parts in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python benchmarks/speed",
        description=__doc__,
        epilog=f"groups, and their parts, each of which takes under five minutes:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="a part or a group (all)")
    parser.add_argument("--pairs", type=int, default=21, help="runs of a whole process (21)")
    parser.add_argument("--repeats", type=int, default=5, help="runs of other work (5)")
    parser.add_argument("--scratch", type=Path, help="keep the peers here, for the next run")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in GROUPS and not any(name in parts for parts in GROUPS.values()):
            parser.error(f"There is no part {name!r}. Choose from:\n{listing}")
    if arguments.pairs < 2:
        parser.error("--pairs must be 2 or more.")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    return arguments


def main():
    arguments = read_arguments()
    asked = set(arguments.parts or GROUPS)
    parts = [(group, n) for group, names in GROUPS.items() for n in names if {group, n} & asked]
    misses, took = 0, []
    with open_bench(arguments.scratch, arguments.repeats, arguments.pairs) as bench:
        print(HEADING, flush=True)
        for group, name in parts:
            start = time.monotonic()
            for line in measure(bench, group, name):
                print(line, flush=True)
                misses += line.misses
            took.append(f"{name} {time.monotonic() - start:.0f} s")
        machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
        print(f"\nPython {platform.python_version()}, {machine}, load {os.getloadavg()[1]:.1f}")
        print(", ".join(bench.peer_versions()))
        print("The parts took:", ", ".join(took))
    sys.exit(1 if misses else 0)


main()
