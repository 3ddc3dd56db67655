"""How long `workbench test` takes for 1,000 recorded three-turn cases, against 100.

Run: python benchmarks/conversations.py. It exits with 1 if the ratio is above 11.

Each case has its own recording, with a rendered prompt, a tool call, an output guardrail, and
expectations for its turns and for the whole. One case is recorded, and the others are copies of it
with an order number of their own. Whole processes are timed.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.suites import ASSISTANT, timed
from tests.support.cli import write_project
from tests.support.server import calls, says, serve
from workbench.experiments.suites.case import recording_path

FEW, MANY = 100, 1000
MOST = 11
CASE = """
[[cases]]
name = "ORDER"
expect.tool_not_called = { name = "add", arguments = { a = 0 } }
expect.max_tokens = 2000
[[cases.turns]]
input = "I ask about ORDER."
[[cases.turns]]
input = "What is 1 + 2?"
expect.tool_called = "add"
[[cases.turns]]
input = "What did I ask about?"
expect.contains = "ORDER"
"""


def answer(request):
    messages = request["messages"]
    if "1 + 2" in messages[-1]["content"]:
        return calls("add", a=1, b=2, usage=(60, 12))
    return says(f"You said: {messages[1]['content']}" + " word" * 34, usage=(90, 40))


def measure(folder: Path) -> float:
    files = {"suites/one.toml": CASE, "prompts/brief.md": "You work for {{shop}}. Be brief."}
    with serve(otherwise=answer) as server:
        write_project(folder, server.url, assistant=ASSISTANT, files=files)
        timed(folder, "one", 1, "--update", "--run-tools")
    recorded = recording_path(folder / "suites/one.toml", "ORDER").read_text()
    for size in (FEW, MANY):
        suite, orders = folder / f"suites/{size}.toml", [f"A{n:04}" for n in range(size)]
        suite.write_text("".join(CASE.replace("ORDER", order) for order in orders))
        for order in orders:
            path = recording_path(suite, order)
            path.parent.mkdir(exist_ok=True)
            path.write_text(recorded.replace("ORDER", order))
    # The short run is made before and after the long one, so that both meet the same load.
    before, many, after = (timed(folder, str(size), size) for size in (FEW, MANY, FEW))
    few = [statistics.mean(pair) for pair in zip(before, after, strict=True)]
    print(f"{'':14}{f'{FEW} cases':>10}{f'{MANY:,} cases':>14}{'ratio':>8}")
    for label, short, long in zip(("clock, s", "processor, s"), few, many, strict=True):
        print(f"{label:14}{short:10.2f}{long:14.2f}{long / short:8.1f}")
    return many[0] / few[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(measure(Path(scratch)) > MOST)
