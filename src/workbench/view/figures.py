"""Times, counts and costs, written the same way everywhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.core.chat import Usage
    from workbench.core.totals import Spent

UNKNOWN = "–"
_EIGHTHS = " ▏▎▍▌▋▊▉█"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s"


def dollars(cost: float | None) -> str:
    if cost is None:
        return UNKNOWN
    if 0 < cost < 0.00005:
        return "<$0.0001"
    return f"${cost:.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def count(number: int | None) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def tokens(usage: Usage | None) -> str:
    return f"{count(usage.input_tokens)} in · {count(usage.output_tokens)} out" if usage else ""


def spent_dollars(spent: Spent) -> str:
    """Return the cost, marked if it lacks that of some calls. Free and unknown are both empty."""
    if not spent.known_cost:
        return ""
    if not spent.unpriced:
        return dollars(spent.known_cost)
    return ">$0" if spent.known_cost < 0.00005 else f"≥{dollars(spent.known_cost)}"


def spent_tokens(spent: Spent, form: str = "{total}") -> str:
    """Fill `total`, `sent` and `received` into `form`, marked if they lack some calls' tokens."""
    if (usage := spent.known_usage) is None:
        return ""
    mark = "≥" if spent.uncounted else ""
    return form.format(
        total=mark + count(usage.total_tokens),
        sent=mark + count(usage.input_tokens),
        received=mark + count(usage.output_tokens),
    )


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def bar(fraction: float, width: int) -> str:
    """Return `width` cells, filled to the nearest eighth of a cell."""
    full, part = divmod(round(max(0.0, min(1.0, fraction)) * width * 8), 8)
    return ("█" * full + _EIGHTHS[part].strip()).ljust(width)
