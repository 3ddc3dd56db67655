"""A stored trace as one row of a list."""

from __future__ import annotations

from workbench.core.text import one_line
from workbench.traces.listing import InvocationSummary
from workbench.view.lines import Line

_STYLES = {"ok": "green", "passed": "green", "good": "green"}
_STYLES |= dict.fromkeys(("failed", "error", "bad"), "red")
_WIDEST = 200


def state_style(word: str | None) -> str:
    """Return the colour of a status, an outcome or a mark."""
    return _STYLES.get(word or "", "yellow")


def outcome_word(summary: InvocationSummary) -> str:
    """A case that was stopped, or ran before outcomes were kept, is only known to be a case."""
    return summary.outcome or summary.purpose or ""


def headline(summary: InvocationSummary, faint: str = "dim") -> Line:
    """Return the tags, and what the turn is about: its case, its message or how it branched."""
    tags = [(f"#{one_line(tag)} ", "cyan") for tag in summary.tags]
    title = one_line(summary.title, _WIDEST)
    if summary.origin:
        branch = one_line(f"↳ {summary.origin[:8]}: {summary.label}", _WIDEST)
        return [*tags, (branch, ""), (f" · {title}", faint)]
    if summary.case and one_line(summary.case, _WIDEST) != title:
        return [*tags, (f"{one_line(summary.case, 40)} · ", faint), (title, "")]
    return [*tags, (title or one_line(summary.name), "")]
