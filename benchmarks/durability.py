"""Kill `workbench ask` at random moments, then run many at once, and check that nothing is lost.

uv run python benchmarks/durability.py [--kills N]
"""

import argparse
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.durability import kill_at_random, write_at_once


@contextmanager
def scratch_project():
    with tempfile.TemporaryDirectory() as name:
        os.environ["WORKBENCH_HOME"] = os.path.join(name, "state")
        yield Path(name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    with scratch_project() as folder:
        landed = kill_at_random(folder, parser.parse_args().kills)
    print(f"{landed.total()} kills lost no step or tool call, and left every store readable:")
    for place, count in landed.most_common():
        print(f"{count:5}  {place}")
    with scratch_project() as folder:
        print(f"8 processes at once stored all {write_at_once(folder, 8, 10)} turns whole.")
