"""A fused query over 100,000 passages against its floor, and the cost of an idle update.

    uv run python benchmarks/retrieval/scale.py

The text and the vectors are synthetic. Each part runs in a process of its own, so that the peak
memory is that of a program that opens the index and searches it.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from itertools import accumulate
from pathlib import Path

import numpy as np

from workbench import UserMessage
from workbench.models.protocols import Embeddings
from workbench.rag import DocumentIndex
from workbench.rag.augmentor import as_augmentor

DIMENSIONS = 384
PASSAGES_A_FILE = 50
SYLLABLES = [first + second for first in "bdfgklmnprtv" for second in "aiou"]
VOCABULARY = [a + b + c for a in SYLLABLES for b in SYLLABLES for c in SYLLABLES[:20]]
ZIPF = list(accumulate(1 / (rank + 10) for rank in range(len(VOCABULARY))))


class RandomEmbedder:
    name = "random"
    batch_size = 1000

    async def embed(self, texts):
        generators = (np.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return Embeddings([each.standard_normal(DIMENSIONS).tolist() for each in generators])


def words(chance, count):
    return chance.choices(VOCABULARY, cum_weights=ZIPF, k=count)


def queries():
    chance = random.Random(2)
    return [words(chance, 6) for _ in range(30)]


def open_index(folder):
    return DocumentIndex("docs", root=folder, store=folder / "index.db", embedder=RandomEmbedder())


async def best_of_three(work):
    """Return the CPU seconds of a query: the mean over the queries of each one's best run."""
    best = []
    for query in queries():
        runs = []
        for _ in range(3):
            start = time.process_time()
            await work(query)
            runs.append(time.process_time() - start)
        best.append(min(runs))
    return sum(best) / len(best)


async def write(folder, passages):
    chance = random.Random(1)
    for number in range(passages // PASSAGES_A_FILE):
        path = folder / "docs" / f"part{number // 50}" / f"file{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        sections = (
            f"## {' '.join(words(chance, 3))}\n\n{' '.join(words(chance, 80))}\n"
            for _ in range(PASSAGES_A_FILE)
        )
        path.write_text("\n".join(sections))


async def update(folder, _):
    start = time.process_time()
    report = await open_index(folder).update()
    return {"seconds": time.process_time() - start, "passages": report.passages}


async def search(folder, _):
    augmentor = as_augmentor(open_index(folder).retriever(top_k=5))
    start = time.process_time()
    await augmentor.augment(UserMessage(VOCABULARY[100]))
    first = time.process_time() - start
    seconds = await best_of_three(lambda query: augmentor.augment(UserMessage(" ".join(query))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return {"seconds": seconds, "first": first, "megabytes": megabytes}


async def floor(folder, _):
    db = sqlite3.connect(folder / "index.db")
    data = b"".join(blob for (blob,) in db.execute("SELECT vector FROM vectors"))
    vectors = np.frombuffer(data, dtype="<f4").reshape(-1, DIMENSIONS)

    async def scan(query):
        np.argpartition(-(vectors @ vectors[0]), 5)

    async def match(query):
        statement = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words) LIMIT 5"
        db.execute(statement, (" OR ".join(query),)).fetchall()

    return {"scan": await best_of_three(scan), "match": await best_of_three(match)}


PARTS = {part.__name__: part for part in (write, update, search, floor)}


def measure(passages):
    with tempfile.TemporaryDirectory() as folder:

        def run(part):
            command = [sys.executable, __file__, f"--passages={passages}", "--part", part, folder]
            one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            return json.loads(subprocess.check_output(command, env=one_thread))

        _, first, again, ours, bare = map(run, ["write", "update", "update", "search", "floor"])
    ratio = ours["seconds"] / (bare["scan"] + bare["match"])
    print(f"{first['passages']:,} passages in {passages // PASSAGES_A_FILE:,} files; CPU time")
    print(f"First update      {first['seconds']:.1f} s")
    print(f"Unchanged update  {again['seconds']:.2f} s, {again['seconds'] / first['seconds']:.2%}")
    print(f"Bare numpy scan   {bare['scan'] * 1000:.1f} ms")
    print(f"Bare FTS5 query   {bare['match'] * 1000:.1f} ms")
    print(f"Fused query       {ours['seconds'] * 1000:.1f} ms, {ratio:.2f}× the two together")
    print(f"First query       {ours['first']:.2f} s")
    print(f"Peak memory       {ours['megabytes']:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--part", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part:
        name, folder = arguments.part
        print(json.dumps(asyncio.run(PARTS[name](Path(folder), arguments.passages))))
    else:
        measure(arguments.passages)
