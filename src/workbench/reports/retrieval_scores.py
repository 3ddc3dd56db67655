"""The scores of `search --eval`, drawn: a row for each setting, and the misses below."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from workbench.core.text import one_line
from workbench.experiments.retrieval.misses import Miss
from workbench.experiments.retrieval.questions import MODEL_LABELLED, QuestionTable
from workbench.experiments.retrieval.scores import RetrievalScore
from workbench.view.figures import plural

_MISSES_ALONE = 20
_MISSES_COMPARED = 3
_LOSSES = {
    "not_indexed": "not indexed",
    "not_in_file": "not in the file",
    "split": "cut in two",
    "filtered": "filtered out",
    "routed": "routed away",
    "not_found": "not found",
    "past_top_k": "ranked too low",
    "below_min_score": "score too low",
}


def score_report(
    table: QuestionTable, scores: Sequence[RetrievalScore], every_miss: bool
) -> RenderableType:
    """The table comes last, where a terminal leaves it in sight."""
    parts: list[RenderableType] = []
    most = _MISSES_ALONE if len(scores) == 1 else _MISSES_COMPARED
    for score in scores:
        if score.misses:
            title = f"Missed with {_label(score, scores)}" if len(scores) > 1 else "Missed"
            parts += [*_misses(title, score.misses, None if every_miss else most), Text()]
    about = plural(len(table.questions), "question")
    if count := table.model_labelled:
        about += f", {'' if count == len(table.questions) else f'{count:,} '}{MODEL_LABELLED}"
    about += ". Intervals are 95%. Characters are those of one question's sources."
    return Group(*parts, _table(scores), Text(), Text(about, "dim"))


def _misses(title: str, misses: Sequence[Miss], most: int | None) -> Iterator[RenderableType]:
    counts = Counter(_LOSSES[miss.lost] for miss in misses).most_common()
    yield Text.assemble((f"{title}: ", "bold"), ", ".join(f"{n:,} {loss}" for loss, n in counts))
    for miss in misses[:most]:
        yield Padding(Text(one_line(miss.question.text, 300)), (0, 0, 0, 2), expand=False)
        where = miss.nearest.source.location if miss.nearest else miss.source
        detail = Text.assemble((one_line(where, 200), "magenta"), "  ", one_line(miss.reason, 400))
        if most is None:
            got = ", ".join(source.location for source in miss.instead) or "nothing"
            detail.append(f"\nGot {one_line(got, 400)}", "dim")
        yield Padding(detail, (0, 0, 0, 4), expand=False)
    if most is not None and len(misses) > most:
        yield Text(f"  and {len(misses) - most:,} more, which --explain lists", "dim")


def _table(scores: Sequence[RetrievalScore]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("settings", overflow="fold")
    compares = len(scores) > 1
    depths = {score.trial.config.top_k for score in scores}
    at = f"@{depths.pop()}" if len(depths) == 1 else ""
    for title in (f"recall{at}", "", f"MRR{at}", "", *["vs first"] * compares, "characters"):
        table.add_column(title, justify="right", no_wrap=True)
    best = max(score.recall for score in scores)
    for score in scores:
        won, lost = score.against(scores[0])
        table.add_row(
            Text(_label(score, scores), "bold" if compares and score.recall == best else ""),
            *_figure(score, score.recall),
            *_figure(score, score.mrr),
            *["" if score is scores[0] else f"+{won:,} -{lost:,}"] * compares,
            f"{score.characters:,}",
        )
    return table


def _figure(score: RetrievalScore, value: float) -> tuple[Text, Text]:
    low, high = score.interval(value)
    return Text(f"{value:.3f}", "bold"), Text(f"{low:.2f}–{high:.2f}", "dim")


def _label(score: RetrievalScore, scores: Sequence[RetrievalScore]) -> str:
    """Name the settings in which the rows differ."""
    own = score.trial.settings
    differing = [key for key in own if any(s.trial.settings[key] != own[key] for s in scores)]
    pairs = (f"{key}={'' if own[key] is None else own[key]}" for key in differing or own)
    return one_line(" ".join(pairs), 200) or "as configured"
