"""The peak memory of `workbench record --trace`, as the recorded conversation grows.

Usage: python benchmarks/recording.py [CALLS...]

The program holds one conversation, so each request repeats all before it, and the bytes sent grow
by the square. The file does not, and memory must follow the file. It exits with 1 if it does not.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MOST_GROWTH = 1.5
"""Of the memory that a further byte of the file takes. By the square, it doubles with the calls."""

PROGRAM = """
import json, os, sys, urllib.request
messages = []
for number in range(int(sys.argv[1])):
    messages.append({"role": "user", "content": f"Question {number}. " + "Why is that? " * 30})
    body = json.dumps({"model": "m", "messages": messages}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    messages.append(json.load(reply)["choices"][0]["message"])
"""
WORKBENCH = """
import atexit, resource, sys
from workbench.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
main()
"""
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Answers(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["content-length"])))
        message = {"role": "assistant", "content": f"Answer {size}. " + "It is so. " * 40}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def measure(url, calls):
    """Return the megabytes of peak memory and of the trace file."""
    with tempfile.TemporaryDirectory() as folder:
        record = "record", "--upstream", url, "--trace", "run.json"
        program = sys.executable, "-S", "-c", PROGRAM, str(calls)
        ran = subprocess.run(
            [sys.executable, "-c", WORKBENCH, *record, "--", *program],
            cwd=folder,
            env=os.environ | {"WORKBENCH_HOME": folder},
            capture_output=True,
            text=True,
            check=False,
        )
        if ran.returncode or f"Recorded {calls:,} call" not in ran.stderr:
            sys.exit(ran.stderr)
        return int(ran.stdout) * PEAK_UNIT / 1e6, Path(folder, "run.json").stat().st_size / 1e6


def main(sizes):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Answers)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    last_peak, last_file = measure(url, 1)
    print(f"One call takes {last_peak:.0f} MB.\n")
    print("| Calls | Trace file | Peak memory | For each further MB of the file |")
    print("|---|---|---|---|")
    ratios = []
    for calls in sizes:
        peak, file = measure(url, calls)
        ratios.append((peak - last_peak) / (file - last_file))
        last_peak, last_file = peak, file
        print(f"| {calls} | {file:.2f} MB | {peak:.0f} MB | {ratios[-1]:.0f} MB |", flush=True)
    return len(ratios) < 2 or ratios[-1] <= MOST_GROWTH * max(ratios[:-1])


if __name__ == "__main__":
    sys.exit(0 if main(list(map(int, sys.argv[1:])) or [150, 300, 600]) else 1)
