"""`workbench test --live -j 32` on 200 cases, against a loopback server with a rate limit."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.server import error, says, serve
from tests.support.suites import shop

CASES = 200
PER_SECOND = 10
CASE = '[[cases]]\nname = "c{0}"\ninput = "q{0}"\nexpect.contains = "hi"\n'


class Bucket:
    """A token bucket that holds one second's requests."""

    def __init__(self, retry_after=None, quota=CASES):
        self.retry_after, self.quota = retry_after, quota
        self.tokens, self.filled = PER_SECOND, time.monotonic()

    def __call__(self, request):
        if not self.quota:
            return error(429, "You exceeded your current quota", code="insufficient_quota")
        now = time.monotonic()
        self.tokens = min(PER_SECOND, self.tokens + (now - self.filled) * PER_SECOND)
        self.filled = now
        if self.tokens < 1:
            return error(429, "Rate limit reached", retry_after=self.retry_after)
        self.tokens, self.quota = self.tokens - 1, self.quota - 1
        return None


def answer(request):
    time.sleep(0.1)
    return says("hi")


def measure(label, bucket):
    with serve(otherwise=answer, refuse=bucket) as server, tempfile.TemporaryDirectory() as folder:
        shop(Path(folder), server, "".join(map(CASE.format, range(CASES))))
        command = [Path(sys.executable).with_name("workbench"), "test", "--live", "-j32", "--json"]
        environment = {**os.environ, "WORKBENCH_HOME": f"{folder}/state"}
        began = time.monotonic()
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        seconds = time.monotonic() - began
    outcomes = Counter(case["outcome"] for case in json.loads(ran.stdout)["cases"])
    print(f"{label}: {dict(outcomes)}, {len(server.requests)} requests, {seconds:.0f} s")


if __name__ == "__main__":
    measure("Retry-After: 1", Bucket(1))
    measure("no Retry-After", Bucket())
    measure("quota of 50", Bucket(1, quota=50))
