"""The words of `view` as Rich text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from workbench.tui.widgets.strips import MUTED, clipped
from workbench.view.lines import Line

if TYPE_CHECKING:
    from workbench.view.steps import StepView


def styled(line: Line, lead: str = "") -> Text:
    return clipped((lead, MUTED), *((text, MUTED if s == "dim" else s) for text, s in line))


def mark(view: StepView) -> Text:
    return styled([view.sign])


def call(view: StepView) -> Text:
    return clipped((view.name, "bold"), (f"({view.arguments or ''})", MUTED))
