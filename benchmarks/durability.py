"""Kill commands at random moments, then run many at once, and check that nothing is lost.

uv run python benchmarks/durability.py                   # 1,000 kills
uv run python benchmarks/durability.py chat --kills 50   # one part
"""

import argparse
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.durability import write_at_once
from tests.support.kills import SUBJECTS, kill_at_random

KILLS = {"ask": 150, "chat": 150, "record": 200, "debug": 150, "suite": 150, "workflow": 200}
KILLS_IN_ONE_PROJECT = 25  # each check reads all that the project has stored


@contextmanager
def scratch_project():
    with tempfile.TemporaryDirectory() as name:
        os.environ["WORKBENCH_HOME"] = os.path.join(name, "state")
        yield Path(name)


def kill(subject, kills, seed):
    states = Counter()
    while done := min(kills - states.total(), KILLS_IN_ONE_PROJECT):
        with (
            scratch_project() as folder,
            closing(kill_at_random(folder, subject, seed + states.total())) as killed,
        ):
            states.update(islice(killed, done))
    left = ", ".join(f"{count} {state}" for state, count in states.most_common())
    print(f"{subject}: {kills} kills lost nothing. They left: {left}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=[*SUBJECTS, "at-once"])
    parser.add_argument("--kills", type=int, help="for each part")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    given = parser.parse_args()
    print(f"Seed {given.seed}", flush=True)
    for subject in SUBJECTS:
        if given.part in (None, subject):
            kill(subject, given.kills or KILLS[subject], given.seed)
    if given.part in (None, "at-once"):
        with scratch_project() as folder:
            print(f"8 processes at once stored all {write_at_once(folder, 8, 10)} turns whole.")
