"""The memory and time that recording, exporting and importing take, as one conversation grows.

Usage: python benchmarks/recording.py [CALLS...]

Each request repeats all before it, so the bytes sent grow by the square. The files do not, and
memory must follow the files. It exits with 1 if it does not.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

MOST_GROWTH = 1.3
"""Of the memory that a further call takes. By the square, it grows as the calls do."""

PROGRAM = """
import json, os, sys, urllib.request
messages = []
for number in range(int(sys.argv[1])):
    messages.append({"role": "user", "content": f"Question {number}. Why is that?"})
    body = json.dumps({"model": "m", "messages": messages}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    messages.append(json.load(reply)["choices"][0]["message"])
with open("log.json", "w") as log:
    json.dump(messages, log)
"""
WORKBENCH = """
import atexit, resource, time
from workbench.cli import main
def report():
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time())
atexit.register(report)
main()
"""
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Answers(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["content-length"])))
        message = {"role": "assistant", "content": f"Answer {size}. It is so."}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def run(folder, arguments, expected):
    """Return the command's peak megabytes and its seconds of CPU time."""
    ran = subprocess.run(
        [sys.executable, "-c", WORKBENCH, *arguments],
        cwd=folder,
        env=os.environ | {"WORKBENCH_HOME": folder},
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode or expected not in ran.stderr + ran.stdout:
        sys.exit(ran.stderr + ran.stdout)
    peak, seconds = ran.stdout.split()[-2:]
    return int(peak) * PEAK_UNIT / 1e6, float(seconds)


def measure(url, calls):
    """Yield each command with the megabytes of its file, its peak memory and its seconds."""
    program = sys.executable, "-S", "-c", PROGRAM, str(calls)
    record = "record", "--upstream", url, "--trace", "run.json", "--", *program
    export = "traces", "export", "run.json", "spans.json", "--format", "otlp"
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments, file, expected in (
            ("record --trace", record, "run.json", f"Recorded {calls:,} call"),
            ("traces export --format otlp", export, "run.json", ""),
            ("traces import", ("traces", "import", "log.json"), "log.json", f"{calls:,} turn"),
        ):
            peak, seconds = run(folder, arguments, expected)
            yield name, (calls, Path(folder, file).stat().st_size / 1e6, peak, seconds)
        assert Path(folder, "spans.json").read_text().count('"name": "chat m"') == calls


def main(sizes):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rows, is_linear = {}, True
    for calls in (1, *sizes):
        for name, row in measure(f"http://127.0.0.1:{server.server_port}/v1", calls):
            rows.setdefault(name, []).append(row)
    print("| Command | Calls | File | Peak memory | CPU time | For each further call |")
    print("|---|---|---|---|---|---|")
    for name, measured in rows.items():
        further = []
        for (fewer, _, less, sooner), (calls, file, peak, seconds) in pairwise(measured):
            further.append((peak - less) * 1000 / (calls - fewer))
            each = f"{further[-1]:.0f} kB, {(seconds - sooner) * 1000 / (calls - fewer):.1f} ms"
            figures = f"{calls:,} | {file:.2f} MB | {peak:.0f} MB | {seconds:.1f} s | {each}"
            print(f"| `{name}` | {figures} |")
        is_linear &= len(further) < 2 or further[-1] <= MOST_GROWTH * max(further[:-1])
    return is_linear


if __name__ == "__main__":
    sys.exit(0 if main(list(map(int, sys.argv[1:])) or [150, 600, 2400]) else 1)
