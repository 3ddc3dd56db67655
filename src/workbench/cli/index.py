"""`workbench index`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import json_on_error, print_json
from workbench.core.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from workbench.project.config.file import AssistantConfig
    from workbench.project.loading.assistant import Assistant
    from workbench.project.project import Project
    from workbench.rag.corpus import IndexReport
    from workbench.rag.index import DocumentIndex


def index(
    no_embed: Annotated[
        bool, typer.Option("--no-embed", help="Read the files, and leave their vectors for later.")
    ] = False,
    assistant: options.AssistantOption = None,
    set_keys: options.SetOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Bring the index of an assistant's documents up to date.

    Only what has changed is read and embedded. After an interrupt, it goes on where it stopped.

    \b
    Examples:
      workbench index
      workbench index --assistant support --json
    """
    from dataclasses import asdict, replace

    from workbench.core.concurrency import run_sync
    from workbench.project.project import Project
    from workbench.rag.filters import reads_metadata

    with json_on_error(as_json), closing(Project.open(config)) as project, progress_bars():
        chosen = searching_assistant(project, assistant, set_keys, {})
        name, settings = chosen.name, chosen.config
        report = run_sync(index_of(project, name, settings).update(embed=not no_embed))
    if reads_metadata(settings.filter):
        report = replace(report, skipped=report.skipped | report.bad_front_matter)
    if as_json:
        print_json(asdict(report))
    else:
        print("\n".join(_report_lines(report)))


def searching_assistant(
    project: Project, name: str | None, set_keys: list[str] | None, flags: Mapping[str, object]
) -> Assistant:
    """Return the assistant with `--set`, and with the keys that the command's own flags give."""
    from workbench.core.overrides import Overrides
    from workbench.project.config.retrieval import RetrievalConfig
    from workbench.project.loading.assistant import open_assistant
    from workbench.project.overrides import refuse_overrides

    given = options.overrides_from(name, set_keys=set_keys)
    keys = {key: value for key, value in flags.items() if value is not None}
    for key in keys.keys() & given.keys.keys():
        raise UsageError(f"{key} is given twice: by a flag, and by --set.")
    own = RetrievalConfig.DEFAULTS
    others = {k: v for k, v in given.keys.items() if k.partition(".")[0] not in own}
    idle = given.only("system", "prompt", "settings", "variables") | Overrides(keys=others)
    refuse_overrides(idle, "the documents", *idle.as_json())
    return open_assistant(project, given | Overrides(keys=keys))


def index_of(project: Project, name: str, assistant: AssistantConfig) -> DocumentIndex:
    from workbench.project.loading.retrieval import document_index

    require_documents(project, name, assistant)
    found = document_index(project, assistant)
    assert found is not None
    return found


def require_documents(project: Project, name: str, assistant: AssistantConfig) -> None:
    if not assistant.documents:
        raise ConfigError(
            f'The assistant {name!r} has no documents. Add documents = ["FOLDER"] under '
            f"[assistants.{name}] in {project.config_name}.",
            code="no_documents",
        )


@contextmanager
def progress_bars() -> Iterator[None]:
    from workbench.core import gate
    from workbench.reports.live import ProgressBars
    from workbench.reports.printer import Printer

    with closing(ProgressBars(Printer(sys.stderr))) as bars, gate.listening(bars):
        yield


def _report_lines(report: IndexReport) -> Iterator[str]:
    from workbench.core.text import one_line
    from workbench.rag.corpus import unread_pages
    from workbench.view.figures import plural

    for name, reason in (report.skipped | unread_pages(report)).items():
        yield f"Skipped {one_line(name, 300)}: {one_line(reason, 300)}"
    changes = {"added": report.added, "changed": report.changed, "removed": report.removed}
    done = [f"{plural(len(names), 'file')} {verb}" for verb, names in changes.items() if names]
    if report.embedded:
        done.append(f"{plural(report.embedded, 'passage')} embedded")
    holds = f"{plural(report.passages, 'passage')} of {plural(report.documents, 'file')}"
    waiting = f", {report.unembedded:,} still to embed" if report.unembedded else ""
    yield f"{', '.join(done) or 'Nothing has changed'}. The index holds {holds}{waiting}."
