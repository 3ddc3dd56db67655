"""`workbench traces`."""

from __future__ import annotations

import re
import sys
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options, trace_exchange
from workbench.cli.output import print_json
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from workbench.traces.store import InvocationSummary
    from workbench.view.lines import Line

app = typer.Typer(rich_markup_mode=None)

_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_STYLES = {"ok": "green", "failed": "red"}


class Status(StrEnum):
    ok = "ok"
    failed = "failed"
    cancelled = "cancelled"
    interrupted = "interrupted"
    running = "running"
    paused = "paused"


_WHEN = "2026-03-31, 2026-03-31T14:00, today, yesterday, or an age such as 2h, 7d or 4w"
StatusOption = Annotated[
    Status | None, typer.Option("--status", case_sensitive=False, help="Only those that ended so.")
]
ToolOption = Annotated[
    str | None, typer.Option("--tool", metavar="NAME", help="Only those that called this tool.")
]
SinceOption = Annotated[str | None, typer.Option("--since", metavar="WHEN", help=f"From {_WHEN}.")]
UntilOption = Annotated[
    str | None, typer.Option("--until", metavar="WHEN", help="Up to then; a day counts whole.")
]
ConversationOption = Annotated[
    str | None,
    typer.Option("--conversation", metavar="ID", help="Only turns of this conversation."),
]
LimitOption = Annotated[
    int, typer.Option("--limit", "-n", metavar="N", min=0, help="The latest N; 0 for all.")
]


@app.callback(invoke_without_command=True)
def traces(
    context: typer.Context,
    status: StatusOption = None,
    tool: ToolOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    conversation: ConversationOption = None,
    limit: LimitOption = 30,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List, search, import, export and prune the stored traces.

    \b
    Examples:
      workbench traces --status failed --since yesterday
      workbench traces search refund
      workbench traces export last trace.json --redact
    """
    if context.invoked_subcommand is None:
        search(None, status, tool, since, until, conversation, limit, config, as_json)
    elif any((status, tool, since, until, conversation, config, as_json)):
        raise UsageError(f"Write the options after `{context.invoked_subcommand}`.")


@app.command("search")
def search(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", help="In a question, answer, tool call or error."),
    ] = None,
    status: StatusOption = None,
    tool: ToolOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    conversation: ConversationOption = None,
    limit: LimitOption = 30,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the traces that hold every word, the latest first.

    \b
    Example:
      workbench traces search refund seats --tool price --since 7d
    """
    from dataclasses import asdict

    from workbench.project.state.references import open_store
    from workbench.reports.printer import Printer

    with closing(open_store(config)) as store:
        found = store.search(
            " ".join(words or ()),
            status=status.value if status else None,
            tool=tool,
            since=_moment("--since", since),
            until=_moment("--until", until, end_of_day=True),
            conversation=conversation and store.conversation_id(conversation),
            limit=limit + 1 if limit else None,
        )
        is_empty = not found and not store.search(limit=1)
    shown = found[: limit or None]
    if as_json:
        print_json({"traces": [asdict(summary) for summary in shown]})
        return
    if shown:
        Printer(sys.stdout).print(*_table(shown))
    if is_empty:
        print("No trace is stored yet. `workbench chat` records every turn.", file=sys.stderr)
    elif not found:
        print("No stored trace matches.", file=sys.stderr)
    elif len(found) > len(shown):
        print(f"These are the latest {limit}. --limit 0 lists all.", file=sys.stderr)


app.command("import")(trace_exchange.import_traces)


@app.command()
def export(
    reference: Annotated[
        str, typer.Argument(metavar="TRACE", help="A file, the start of a stored id, or last.")
    ],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="Left out: standard output.")
    ] = None,
    conversation: Annotated[
        bool, typer.Option("--conversation", help="The whole conversation that it belongs to.")
    ] = False,
    redact: Annotated[
        bool, typer.Option("--redact", help="Put placeholders for secrets and personal data.")
    ] = False,
    hide: Annotated[
        list[str] | None,
        typer.Option("--hide", metavar="TEXT", help="Redact this too, such as a name. Repeatable."),
    ] = None,
    format: trace_exchange.FormatOption = None,
    endpoint: trace_exchange.EndpointOption = None,
    content: trace_exchange.ContentOption = False,
    config: options.ConfigOption = None,
) -> None:
    """Write a trace as JSON, Markdown or OpenTelemetry spans.

    \b
    Examples:
      workbench traces export last chat.md --conversation
      workbench traces export last --endpoint http://127.0.0.1:4318
      workbench traces export last bug.json --conversation --redact --hide "Acme Ltd"
    """
    from workbench.project.state.references import open_conversation_of, open_trace

    trace_exchange.refuse_overwriting([Path(reference)], file)
    trace = open_trace(reference, config)
    if conversation:
        trace = open_conversation_of(trace, config)
    if redact or hide:
        from workbench.traces.redaction import redact_trace

        redacted = redact_trace(trace, hide or ())
        trace = redacted.trace
        print(redacted.report, file=sys.stderr)
    trace_exchange.write_export(trace, file, format, endpoint, content)


@app.command()
def prune(
    older_than: Annotated[
        str | None, typer.Option("--older-than", metavar="WHEN", help=f"Before {_WHEN}.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option("--keep", metavar="N", min=0, help="Spare the latest N.")
    ] = None,
    status: StatusOption = None,
    conversation: ConversationOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Erase the traces that meet every condition, with their branches and their memory.

    \b
    Examples:
      workbench traces prune --older-than 30d --dry-run
      workbench traces prune --keep 1000
    """
    from workbench.core.jsondata import without_blanks
    from workbench.project.state import pruning
    from workbench.project.state.references import open_store
    from workbench.reports.printer import Printer
    from workbench.view.figures import plural

    if older_than is None and keep is None and status is None and conversation is None:
        raise UsageError(
            "Say what to erase: --older-than 30d, --keep 1000, --status failed or "
            "--conversation ID. --keep 0 erases all."
        )
    with closing(open_store(config)) as store:
        until = _moment("--older-than", older_than)
        whole = until is None and not keep and status is None
        untraced = pruning.untraced_conversations(store, config) if whole else []
        if conversation is not None:
            untraced = [id for id in untraced if id == conversation]
            conversation = conversation if untraced else store.conversation_id(conversation)
        found = store.search(
            status=status.value if status else None,
            until=until,
            conversation=conversation,
            trials=True,
            limit=None,
        )
        latest = {summary.id for summary in store.search(branches=False, limit=keep or 0)}
        doomed = store.with_branches([s for s in found if not latest & {s.id, s.origin}])
        if not dry_run:
            everything = whole and conversation is None
            pruning.prune(
                store,
                doomed,
                config,
                untraced=untraced,
                by_age=status is None,
                everything=everything,
            )
    if as_json:
        erased = [summary.id for summary in doomed]
        print_json({"erased": erased, "dry_run": dry_run} | without_blanks(memories=untraced))
        return
    if dry_run and doomed:
        Printer(sys.stdout).print(*_table(doomed))
    more = f", and the memory of {plural(len(untraced), 'conversation')} with none" * bool(untraced)
    print(f"{'Would erase' if dry_run else 'Erased'} {plural(len(doomed), 'trace')}{more}.")


def _table(summaries: list[InvocationSummary]) -> list[Line]:
    import shutil

    from workbench.core.text import one_line
    from workbench.view.figures import duration

    rows = [["ID", "STARTED", "STATUS", "TIME", "NAME", "CONVERSATION"]]
    rows += [
        [
            one_line(summary.id[:8]),
            f"{datetime.fromtimestamp(summary.started):%Y-%m-%d %H:%M}",
            summary.status,
            duration(summary.ended and summary.ended - summary.started),
            one_line(summary.name, 24),
            one_line((summary.conversation or "")[:12]),
        ]
        for summary in summaries
    ]
    titles = [f"↳ {s.origin[:8]}: {s.label}" if s.origin else s.title for s in summaries]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    rows = rows if columns >= 110 else [row[:4] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    lines: list[Line] = []
    for row, title in zip(rows, ["MESSAGE", *titles], strict=True):
        cells = [*map(str.ljust, row, widths), one_line(title, max(20, columns - sum(widths) - 1))]
        styles = ["cyan", "dim", _STYLES.get(row[2], "yellow"), *["dim"] * (len(row) - 3), ""]
        lines.append(list(zip(cells, styles if lines else ["bold"] * len(cells), strict=True)))
    return lines


def _moment(option: str, text: str | None, *, end_of_day: bool = False) -> float | None:
    """Return a Unix time. Dates are local, and only in ISO form, which cannot be misread."""
    if text is None:
        return None
    word = text.strip().lower()
    if age := re.fullmatch(r"(\d{1,9}) ?([mhdw])", word):
        return time.time() - int(age[1]) * _UNITS[age[2]]
    if word in ("today", "yesterday"):
        word = str(date.today() - timedelta(days=word == "yesterday"))
    try:
        moment = datetime.fromisoformat(word.upper())
        is_day = len(word) <= len("2026-03-31")
        return (moment + timedelta(days=is_day and end_of_day)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(f"{option} cannot read {text!r}. Write {_WHEN}.") from None
