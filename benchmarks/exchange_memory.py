"""Measure the memory of `traces import` and of the OTLP export, for a run and one 4 times as long.

uv run python benchmarks/exchange_memory.py [--messages N]

Each figure is the process's peak, less that of the same command on two messages. It exits with 1
if one grows by the square, which would be 16 times.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FOLD = 4
MOST_GROWTH = 8
NOISE_MB = 10
COMMANDS = {
    "traces import": ["traces", "import", "log.json"],
    "OTLP export with content": [
        *("traces", "export", "log.json", "spans.json"),
        *("--format", "otlp", "--content"),
    ],
}


def peak_megabytes(arguments, count):
    roles = ("user", "assistant")
    log = [{"role": roles[n % 2], "content": f"This is message {n}."} for n in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "log.json").write_text(json.dumps(log))
        process = subprocess.Popen(
            [Path(sys.executable).with_name("workbench"), *arguments],
            cwd=folder,
            env={**os.environ, "WORKBENCH_HOME": os.path.join(folder, "state")},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"workbench {' '.join(arguments)} failed.")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=500)
    size, worst = parser.parse_args().messages, 0
    for name, arguments in COMMANDS.items():
        base, short, long = (peak_megabytes(arguments, n) for n in (2, size, FOLD * size))
        worst = max(worst, (long - base) / max(short - base, NOISE_MB))
        print(
            f"{name}: {base:.0f} MB to start, {short - base:.0f} MB more for {size:,} messages "
            f"and {long - base:.0f} MB more for {FOLD * size:,}"
        )
    sys.exit(worst > MOST_GROWTH)
