"""What known keys cost a stream: `uv run python benchmarks/keys.py`."""

import random
import secrets
import time
from typing import Protocol

from workbench import TokenStream, ai_service
from workbench.core.secrets import StreamRedactor, register_secret
from workbench.testing import ScriptedModel

WORDS = ["the", "ship", "sails", "south", "as", "soon", "tasks", "allow,", "2024", "OK."]
PIECES = [f" {word}" for word in random.Random(0).choices(WORDS, k=5_000)]


class Writer(Protocol):
    def write(self, topic: str) -> TokenStream: ...


def redact_pieces():
    redactor = StreamRedactor()
    for piece in PIECES:
        redactor.feed(piece)


def stream():
    list(ai_service(Writer, model=ScriptedModel("".join(PIECES))).write("Ships"))


def best_of(work):
    times = []
    for _ in range(9):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    known = 0
    for count in (1, 2, 2_000):
        for _ in range(count - known):
            register_secret(f"sk-{secrets.token_urlsafe(36)}")
        known = count
        hiding = best_of(redact_pieces) / len(PIECES) * 1e6
        print(f"{count:5} keys: {hiding:.2f} µs a piece, {best_of(stream) * 1e3:.1f} ms a stream")
