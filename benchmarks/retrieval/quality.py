"""Recall@5 and MRR@10 of each kind of search, by `workbench search --eval`, on two manuals.

    sudo apt-get install python3.11-doc debian-reference-en
    uv run python benchmarks/retrieval/quality.py

The first run embeds 25,000 passages, and can be interrupted and run again.

All questions were written and labelled by a model, before any search was run for them. Settle a
choice on the `-dev` tables, with `--dev`, and only then score the others, which ask about other
sections.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import platformdirs

WORKBENCH = Path(sys.executable).with_name("workbench")
CORPORA = {
    "python": ("usr/share/doc/python3.11/html/_sources", []),
    "debian": ("usr/share/debian-reference", ["*.*", "!ch*.en.html", "images"]),
}
METHODS = {
    "keyword": ["search=keyword"],
    "vector": ["search=vector"],
    "fused (the default)": [],
    "fused, 20 re-ranked": ["reranker=local"],
}


def places(config, table, settings):
    """Return the place of each question's first right source among the first ten."""
    command = [WORKBENCH, "search", "--config", config, "--eval", table]
    command += ["--json", "--top-k", "10", *(f"--set={pair}" for pair in settings)]
    [row] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["rows"]
    return row["places"]


def figures(places):
    recall = sum(1 for place in places if place and place <= 5) / len(places)
    return f"{recall:.3f} / {sum(1 / place for place in places if place) / len(places):.3f}"


def main():
    cache = platformdirs.user_cache_path("workbench", appauthor=False) / "benchmarks"
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", type=Path, default="/", help="where the packages are unpacked")
    parser.add_argument("--projects", type=Path, default=cache, help="where the indexes are kept")
    parser.add_argument("--corpus", choices=CORPORA, help="score this one alone")
    parser.add_argument("--dev", action="store_true", help="score the development questions")
    parser.add_argument("--rerank", action="store_true", help="add the re-ranker, which is slow")
    arguments = parser.parse_args()

    print("| Recall@5 / MRR@10 | All | Paraphrases | Exact terms |\n|---|---|---|---|")
    for corpus in [arguments.corpus] if arguments.corpus else CORPORA:
        folder, exclude = CORPORA[corpus]
        config = arguments.projects / corpus / "workbench.toml"
        config.parent.mkdir(parents=True, exist_ok=True)
        documents = json.dumps([str(arguments.root.absolute() / folder)])
        keys = f"documents = {documents}\nexclude = {json.dumps(exclude)}"
        config.write_text(f"[assistants.default]\n{keys}\n", encoding="utf-8")
        table = Path(__file__).with_name(f"{corpus}{'-dev' * arguments.dev}.csv")
        with table.open(encoding="utf-8", newline="") as file:
            kinds = {row["question"]: row["kind"] for row in csv.DictReader(file)}.values()
        for method, settings in list(METHODS.items())[: None if arguments.rerank else -1]:
            found = places(config, table, settings)
            groups = [
                [place for place, kind in zip(found, kinds, strict=True) if kind == wanted]
                for wanted in ("paraphrase", "exact")
            ]
            cells = " | ".join(map(figures, [found, *groups]))
            print(f"| {corpus.title()}, {method} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
