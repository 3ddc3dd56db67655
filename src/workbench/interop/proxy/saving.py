"""Writing a program's run to the file that `--trace` names."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from workbench.core.errors import FileError
from workbench.core.steps import ChatStep, EmbeddingStep
from workbench.traces.file import Trace, load_trace, save_trace


def save_run(trace: Trace, file: Path, report: Callable[[str], None], *, has_failed: bool) -> bool:
    """Write the run, unless it is empty, or failed and would replace a fuller one."""
    if not trace.events:
        report(f"{file} is left as it was." if file.exists() else f"{file} was not written.")
        return False
    if file.is_file() and (has_failed or any(root.status != "ok" for root in trace.tree.roots)):
        try:
            before = _answers(load_trace(file))
        except FileError:
            before = 1  # whatever it holds is more than no answer
        if _answers(trace) < before:
            report(f"{file} is left as it was, since this run failed and got fewer answers.")
            return False
    save_trace(trace, file)
    return True


def _answers(trace: Trace) -> int:
    steps = trace.tree.steps.values()
    return sum(isinstance(step, ChatStep | EmbeddingStep) and step.status == "ok" for step in steps)
