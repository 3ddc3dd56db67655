"""`workbench traces import`, and the forms that `workbench traces export` writes."""

from __future__ import annotations

import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import print_json
from workbench.core.errors import UsageError
from workbench.core.text import one_line, printable
from workbench.reports.suffixes import format_named_by, require_suffix
from workbench.storage.stdin import standard_input

if TYPE_CHECKING:
    from workbench.traces.file import Trace


class Format(StrEnum):
    json = "json"
    markdown = "markdown"
    html = "html"
    otlp = "otlp"


FormatOption = Annotated[
    Format | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="The default follows the file's suffix (.md, .html), or else is json.",
    ),
]
EndpointOption = Annotated[
    str | None,
    typer.Option("--endpoint", metavar="URL", help="Send it to this OpenTelemetry receiver."),
]
ContentOption = Annotated[
    bool, typer.Option("--content", help="Put messages and results into the spans too.")
]


def import_traces(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="JSON or JSON Lines; - is standard input."),
    ],
    trace: options.TraceOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Store traces, OpenAI calls, message lists, or spans from OTLP, Jaeger, Tempo or Langfuse.

    \b
    Examples:
      workbench traces import calls.jsonl
      workbench traces import spans.json --trace trace.json
    """
    from workbench.project.state.references import open_store_to_write
    from workbench.traces.file import save_trace
    from workbench.view.figures import plural

    refuse_overwriting(files, trace)
    read = {file: _read(file) for file in files}  # all first, so that a bad one stores nothing
    with closing(open_store_to_write(config)) as store:
        added = {file: store.add(found) for file, found in read.items()}
    if trace:
        save_trace(_joined(list(read.values())), trace)
    if as_json:
        ids = [root.id for found in read.values() for root in found.tree.roots]
        print_json({"traces": ids, "new": [id for new in added.values() for id in new]})
        return
    from workbench.core.invocation import Invocation

    for file, found in read.items():
        roots = found.tree.roots
        known = len(roots) - len(added[file])
        said = plural(len(roots), "turn") + (f", {known:,} stored before" if known else "")
        shown = Invocation(roots[-1]).input.conversation if len(roots) > 1 else None
        hint = one_line((shown or roots[-1].id)[:8])
        print(f"{one_line(str(file), 200)}: {said}. To see it: workbench replay {hint}")


def refuse_overwriting(inputs: list[Path], output: Path | None) -> None:
    """What is written holds less than what was read, so it must not take its place."""
    for file in inputs:
        if options.is_same_file(file, output):
            raise UsageError(f"That would overwrite its own input, {file}. Name another file.")


def _read(file: Path) -> Trace:
    from workbench.interop.importing.files import read_any_trace, trace_from_text
    from workbench.storage.files import MEGABYTE, decode_text
    from workbench.traces.format import MAX_BYTES

    name = "The piped input" if str(file) == "-" else str(file)
    if str(file) == "-":
        if len(data := standard_input().buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UsageError(f"{name} is larger than the limit of {MAX_BYTES // MEGABYTE} MB.")
        found = trace_from_text(decode_text(data, name), name, service="piped")
    else:
        found = read_any_trace(file)
    if not found.tree.roots:
        raise UsageError(f"{name} holds no invocation.", code="bad_trace")
    return found


def _joined(traces: list[Trace]) -> Trace:
    """Return one trace, in which a turn that several files hold comes once."""
    from workbench.traces.file import Trace

    owners = {step: trace for trace in reversed(traces) for step in trace.tree.steps}
    events = (
        event for trace in traces for event in trace.events if owners.get(event.step) is trace
    )
    return traces[0] if len(traces) == 1 else Trace.of(events)


def write_export(
    trace: Trace, file: Path | None, format: Format | None, endpoint: str | None, content: bool
) -> None:
    """Write `trace` to the file, to the endpoint, or else to standard output."""
    from workbench.interop.exporting.telemetry import needing_otel
    from workbench.reports.markdown import markdown_text
    from workbench.storage.files import write_atomically
    from workbench.traces.file import save_trace, trace_text

    file = None if str(file) == "-" else file
    format = _chosen(format, file, endpoint, content)
    if format is Format.otlp:
        with needing_otel():
            from workbench.interop.exporting.otlp import otlp_pieces, send_trace
        if endpoint is not None:
            print(f"Sent {send_trace(trace, endpoint, content=content):,} spans.", file=sys.stderr)
            return
        pieces = otlp_pieces(trace, content=content)
    elif format is Format.markdown:
        pieces = iter([markdown_text(trace)])
    elif format is Format.html:
        from workbench.reports.html.trace import trace_page

        pieces = iter([trace_page(trace)])
    elif file:
        save_trace(trace, file)
        return
    else:
        pieces = iter([trace_text(trace, ascii_only=True)])
    if file:
        write_atomically(file, pieces)
    else:
        sys.stdout.writelines(map(printable, pieces) if sys.stdout.isatty() else pieces)


def _chosen(
    format: Format | None, file: Path | None, endpoint: str | None, content: bool
) -> Format:
    if endpoint is not None:
        if file or format not in (None, Format.otlp):
            raise UsageError("--endpoint sends spans, so it takes no file and no other --format.")
        return Format.otlp
    advice = "" if format else "A trace is written as .json, .md or .html."
    format = format or Format((file and format_named_by(file)) or "json")
    if file:
        require_suffix(file, format, advice)
    if content and format is not Format.otlp:
        raise UsageError(f"--content is for --format otlp; {format} always holds the messages.")
    return format
