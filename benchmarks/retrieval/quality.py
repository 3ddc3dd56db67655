"""Recall@5 and MRR@10 of each kind of search, on the sources of the Python 3.11 manual.

    sudo apt-get install python3.11-doc
    uv run python benchmarks/retrieval/quality.py

The first run embeds 24,000 passages, and can be interrupted and run again.
"""

import argparse
import asyncio
import sys
import time
import tomllib
from pathlib import Path

import platformdirs

from workbench import UserMessage, scoring_model
from workbench.core import gate
from workbench.rag import DocumentIndex, Reranker, RetrievalAugmentor
from workbench.reports.live import ProgressBars
from workbench.reports.printer import Printer

DEPTH = 10
KINDS = ("paraphrase", "exact")


def answers(source, question):
    file = source.source.partition("/")[2].removesuffix(".rst.txt")
    sections, text = (source.heading or "").split(" › "), " ".join(source.text.split())
    return any(
        label["section"] in sections if "section" in label else label["phrase"] in text
        for label in question["answers"]
        if label["file"] == file
    )


async def first_place(augmentor, question):
    sources = (await augmentor.augment(UserMessage(question["text"]))).sources[:DEPTH]
    return next((n for n, source in enumerate(sources, 1) if answers(source, question)), None)


def figures(places):
    recall = sum(1 for place in places if place and place <= 5) / len(places)
    return f"{recall:.3f} / {sum(1 / place for place in places if place) / len(places):.3f}"


def methods(index):
    keyword, vector, fused = (
        index.retriever(top_k=20, search=search) for search in ("keyword", "vector", "fused")
    )
    return {
        "keyword": RetrievalAugmentor(keyword),
        "vector": RetrievalAugmentor(vector),
        "both, by reciprocal rank": RetrievalAugmentor(keyword, vector),
        "fused (the default)": RetrievalAugmentor(fused),
        "fused, 20 re-ranked": RetrievalAugmentor(
            fused, aggregator=Reranker(scoring_model("local"), top_k=DEPTH)
        ),
    }


async def main():
    cache = platformdirs.user_cache_path("workbench", appauthor=False) / "benchmarks"
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--corpus", default="/usr/share/doc/python3.11/html/_sources")
    parser.add_argument("--store", default=cache / "python-docs.db", help="a file or an address")
    parser.add_argument(
        "--questions", type=Path, default=Path(__file__).with_name("questions.toml")
    )
    parser.add_argument("--misses", action="store_true", help="list what each method missed")
    arguments = parser.parse_args()
    questions = tomllib.loads(arguments.questions.read_text(encoding="utf-8"))["questions"]

    index = DocumentIndex(Path(arguments.corpus).absolute(), store=arguments.store)
    with gate.listening(ProgressBars(Printer(sys.stderr))):
        report = await index.update()
    print(f"{len(questions)} questions, {report.documents} files, {report.passages:,} passages\n")
    print("| Recall@5 / MRR@10 | All | Paraphrases | Exact terms | CPU a query |")
    print("|---|---|---|---|---|")
    for name, augmentor in methods(index).items():
        await first_place(augmentor, questions[0])  # loads the models and the vectors
        start = time.process_time()
        results = [(question, await first_place(augmentor, question)) for question in questions]
        cost = (time.process_time() - start) / len(questions)
        groups = [[place for _, place in results]]
        groups += [[place for q, place in results if q["kind"] == kind] for kind in KINDS]
        print(
            f"| {name} | {' | '.join(map(figures, groups))} | {cost * 1000:,.0f} ms |", flush=True
        )
        for question, place in results:
            if arguments.misses and (place or DEPTH) > 5:
                print(f"    {place or '-':>2} {question['text']}", file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main())
