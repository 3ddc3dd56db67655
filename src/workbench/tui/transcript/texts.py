"""What a search of the transcript reads of a turn."""

from collections.abc import Iterator

from workbench.core.steps import CallStep, ChatStep
from workbench.tui.turns import Turn
from workbench.tui.widgets.strips import Target
from workbench.view.turns import gist, question, rejection, said, whole_text


def turn_texts(turn: Turn) -> Iterator[tuple[Target, str]]:
    """Yield all that was said in a turn, each text with the row that shows some or all of it."""
    root = turn.root
    if asked := question(root):
        yield Target(root.id, "more"), asked.text
    else:
        yield Target(root.id, "question"), turn.view(root).call
    yield Target(root.id, "answer"), gist(root) if root.end else ""
    for step in root.walk():
        if isinstance(step, ChatStep):
            reason = rejection(root, step) if step.parent is root else None
            yield Target(step.id, "reasoning"), said(step, "reasoning")
            yield (
                Target(step.id, "rejected" if reason else "answer"),
                f"{reason or ''} {said(step)}",
            )
        elif isinstance(step, CallStep):
            yield Target(step.id), f"{step.name} {whole_text(step.input.arguments)} {gist(step)}"
        else:
            view = turn.view(step)
            yield Target(step.id), f"{view.label} {view.outcome}"
