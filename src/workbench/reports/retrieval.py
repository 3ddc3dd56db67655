"""Retrieval, drawn: sources, the reasons for them, and a passage in its document."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from workbench.core.errors import FileError
from workbench.core.payloads import IndexSearch
from workbench.core.sources import Source
from workbench.core.steps import RetrievalStep
from workbench.core.text import one_line, printable
from workbench.rag.documents.folders import Folders
from workbench.rag.explanation import Candidate, Explanation, Search
from workbench.rag.passage_context import PassageContext, passage_context
from workbench.view.figures import UNKNOWN, bar, plural

_TABLE_WIDTH = 53  # without the places
_PLACE_WIDTH = 9
_FATES = {
    "cited": ("cited", "green"),
    "injected": ("injected", "magenta"),
    "below_min_score": ("score too low", "dim"),
    "past_top_k": ("ranked too low", "dim"),
    "dropped": ("dropped", "dim"),
}
_METHODS = {"fused": "keyword and vector", "keyword": "keyword", "vector": "vector"}


def list_sources(sources: Sequence[Source]) -> RenderableType:
    """Show each source whole, under its number, place and score."""
    blocks: list[RenderableType] = []
    for number, source in enumerate(sources, 1):
        title = Text.assemble((f"[{number}] ", "bold magenta"), (_where(source), "bold"))
        if source.score is not None:
            title.append(f"  {source.score:.2f} ", "dim")
            title.append(bar(source.score, 8).rstrip(), "magenta")
        blocks += [Text()] if blocks else []
        blocks.append(title)
        if source.heading:
            blocks.append(Text(one_line(source.heading, 300), "dim"))
        blocks.append(Text(printable(source.text)))
    return Group(*blocks)


def explain(retrieval: RetrievalStep, answer: str = "") -> RenderableType:
    """Show the queries, every candidate's places, and which sources `answer` cites."""
    return Group(*_parts(Explanation.of(retrieval, answer), bool(answer)))


def _parts(explanation: Explanation, answered: bool) -> Iterator[RenderableType]:
    yield _fact("Question", one_line(explanation.question, 400))
    for warning in explanation.all_warnings():
        yield _fact("Warning", Text(one_line(warning, 400), "yellow"))
    for query, names in explanation.passed_over.items():
        if names:
            of = f" for {one_line(query)}" if query != explanation.question else ""
            yield _fact("Router", f"passed over {one_line(', '.join(names), 200)}{of}")
    for search in explanation.searches:
        if len(explanation.searches) > 1:
            yield Text()
        if search.query != explanation.question or len(explanation.searches) > 1:
            yield _fact("Query", one_line(search.query, 400))
        yield from _facts(search)
        if search.error:
            yield _fact("Failed", Text(one_line(search.error, 400), "red"))
        elif search.candidates:
            yield from (Text(), _Candidates(search))
        else:
            yield _fact("Found", "nothing")
    yield Text()
    if explanation.reranker:
        yield _fact("Re-ranker", one_line(explanation.reranker))
    limits = f"top_k {explanation.top_k}, min_score {explanation.min_score or 0:g}"
    injected = plural(len(explanation.sources), "source") if explanation.sources else "nothing"
    yield _fact("Injected", f"{injected} ({limits})" if explanation.top_k else injected)
    if answered and explanation.sources:
        cited = ", ".join(f"[{number}]" for number in sorted(explanation.cited))
        yield _fact("Cited", Text(cited, "green") if cited else Text("none of them", "yellow"))


def _facts(search: Search) -> Iterator[RenderableType]:
    facts = search.facts or IndexSearch()
    passages, documents = facts.passages or 0, facts.documents or 0
    waiting, skipped = facts.unembedded, facts.skipped or 0
    searched = one_line(search.retriever)
    if method := _METHODS.get(facts.method):
        sizes = f"{plural(documents, 'file')}, {plural(passages, 'passage')}"
        if facts.filter:
            sizes = f"{plural(documents, 'file')} that the filter admits"
        searched += f" ({sizes}) by {method}"
    if waiting:
        searched += f"; {waiting:,} still to embed"
    yield _fact("Searched", searched)
    if facts.words:
        yield _fact("Words", one_line(" ".join(facts.words), 400))
    if filter := facts.filter:
        yield _fact("Filter", one_line(", ".join(f"{k} = {v}" for k, v in filter.items()), 400))
    if first := facts.first_skipped:
        lines = [one_line(f"{name}: {reason}", 200) for name, reason in first.items()]
        if skipped > len(lines):
            lines.append(f"and {skipped - len(lines):,} more, which `workbench index` lists")
        yield _fact("Not read", "\n".join(lines))


def _fact(label: str, value: str | Text) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_column(width=9, style="dim", no_wrap=True)
    row.add_column(overflow="fold")
    row.add_row(label, Text(value) if isinstance(value, str) else value)
    return row


@dataclass(frozen=True)
class _Candidates:
    """A table where there is room for one, else two or three lines a candidate."""

    search: Search

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        candidates = self.search.candidates
        method = self.search.facts and self.search.facts.method
        stages = {
            "keyword": method in ("fused", "keyword"),
            "vector": method in ("fused", "vector"),
            "fused": method not in ("keyword", "vector"),
            "merged": any(candidate.merged for candidate in candidates),
            "reranked": any(candidate.reranked for candidate in candidates),
        }
        renamed = {"reranked": "re-rank", "fused": "fused" if method else "place"}
        shown = {name: renamed.get(name, name) for name, used in stages.items() if used}
        if options.max_width >= _TABLE_WIDTH + _PLACE_WIDTH * len(shown):
            yield _table(candidates, shown, options.max_width)
            return
        for candidate in candidates:
            places = "  ".join(f"{shown[name]} {_place(candidate, name)}" for name in shown)
            outcome = Text.assemble(_fate(candidate), f" {_score(candidate)} ")
            yield _clipped(outcome, _location(candidate, options.max_width - len(outcome)))
            yield Padding(Group(Text(places), _about(candidate)), (0, 0, 0, 2), expand=False)


def _table(candidates: list[Candidate], stages: dict[str, str], width: int) -> Table:
    room = width - len("ranked too low  score  ") - sum(len(title) + 2 for title in stages.values())
    table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
    table.add_column("", no_wrap=True)
    for title in ("score", *stages.values()):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("passage", ratio=1)
    for candidate in candidates:
        places = [_place(candidate, name) for name in stages]
        passage = Group(_clipped(_location(candidate, room)), _about(candidate))
        table.add_row(_fate(candidate), _score(candidate), *places, passage)
    return table


def _fate(candidate: Candidate) -> Text:
    words, style = _FATES[candidate.fate]
    return Text(f"[{candidate.number}] {words}" if candidate.number else words, style)


def _score(candidate: Candidate) -> str:
    if candidate.score is None:
        return UNKNOWN
    if candidate.fate == "below_min_score":  # rounded up, it could seem to have reached it
        return f"{candidate.score:.4f}"[:-2]
    return f"{candidate.score:.2f}"


def _place(candidate: Candidate, stage: str) -> str:
    return str(getattr(candidate, stage) or UNKNOWN)


def _location(candidate: Candidate, width: int) -> Text:
    """Cut a long path at its start, since its end says more."""
    where = _where(candidate.source)
    where = where if len(where) <= width else "…" + where[len(where) - max(width, 8) + 1 :]
    return Text(where, "bold" if candidate.number else "")


def _about(candidate: Candidate) -> Text:
    section = (candidate.source.heading or "").rpartition(" › ")[2]
    text = candidate.source.text.lstrip("# ").removeprefix(section).lstrip("\n=-~^ ")
    return _clipped(Text(one_line(f"{section}: {text}" if section else text, 200), "dim"))


def _clipped(*parts: Text) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _where(source: Source) -> str:
    return one_line(source.location, 300) or "(unnamed)"


@dataclass(frozen=True)
class Context:
    """A passage among the lines around it. It starts at line `focus` of `text`, from 0."""

    title: str
    text: Text
    focus: int


def in_context(source: Source, root: Path | None = None, documents: Sequence[str] = ()) -> Context:
    """Show `source` in its file, which is read only if it lies in the project's `documents`."""
    around, remark = PassageContext("", "", source.line), ""
    try:
        if root is None:
            raise FileError("No project is open.")
        around = passage_context(
            source, Folders([*map(Path, documents)], Path(os.path.abspath(root)))
        )
    except FileError as error:
        remark = f"As it was retrieved. {one_line(str(error), 300)}"
    before, after = (printable(text) for text in (around.before, around.after))
    passage = printable(source.text)
    whole = Text.assemble((before, "dim"), (passage, "bold"), (after.rstrip(), "dim"))
    first = before.count("\n")
    marked = range(first, first + passage.count("\n") + 1)
    lines = [Text(remark, "italic dim"), Text()] if remark else []
    focus = len(lines) + first
    for offset, line in enumerate(whole.split("\n", allow_blank=True)):
        number = "" if around.first_line is None else f"{around.first_line + offset:>5} "
        mark = ("▌ ", "magenta") if offset in marked else "  "
        lines.append(Text.assemble((number, "dim"), mark, line))
    title = " · ".join(filter(None, [_where(source), one_line(source.heading or "", 200)]))
    return Context(title, Text("\n").join(lines), focus)
