"""Making cases of the stored turns that a person has marked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.errors import FileError, UsageError
from workbench.experiments.suites.new_cases import SAVED, add_turn
from workbench.experiments.suites.suite_files import SUITES, read_suite, suites_in
from workbench.project.project import Project
from workbench.traces.listing import InvocationSummary
from workbench.traces.store import TraceStore


@dataclass
class Additions:
    added: int = 0
    present: int = 0
    refused: list[tuple[InvocationSummary, str]] = field(default_factory=list)


def suites_on_offer(project: Project) -> list[str]:
    """Name the default suite and the project's others, from the project's folder."""
    paths = (project.root / SUITES / SAVED, *suites_in(project.root / SUITES))
    return list(dict.fromkeys(path.relative_to(project.root).as_posix() for path in paths))


def suite_named(project: Project, name: str) -> Path:
    """A name with no folder lies in suites/, and needs no `.toml`."""
    path = Path(name if name.endswith(".toml") else f"{name}.toml")
    return project.root / (SUITES / path if len(path.parts) == 1 else path)


def add_marked(
    project: Project, store: TraceStore, marked: Iterable[InvocationSummary], suite: Path
) -> Additions:
    """A good turn makes a case that passes, and a bad one a case that fails until it is fixed.

    A case's description names its trace, so that no turn is added to one suite twice.
    """
    done = Additions()
    described = " ".join(c.description for c in read_suite(suite).cases) if suite.exists() else ""
    for summary in marked:
        source = f"Trace {summary.id[:12]}"
        if f"{source}," in described:
            done.present += 1
            continue
        if summary.purpose:
            done.refused.append((summary, "It was run by a suite, or as a trial."))
            continue
        tags = "".join(f" #{tag}" for tag in summary.tags)
        note = f": {summary.note}" if summary.note else ""
        try:
            trace = store.load(summary.id)
            add_turn(
                project,
                trace,
                trace.tree.roots[0],
                suite=suite,
                description=f"{source}, marked {summary.marked}{tags}{note}",
                fault=(summary.note or "") if summary.marked == "bad" else None,
            )
        except (UsageError, FileError) as error:
            done.refused.append((summary, str(error)))
        else:
            done.added += 1
    return done
