"""`workbench traces`."""

from __future__ import annotations

import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options, trace_exchange
from workbench.cli.output import print_json, print_json_list
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from workbench.traces.listing import InvocationSummary

app = typer.Typer(rich_markup_mode=None)


class Marked(StrEnum):
    good = "good"
    bad = "bad"
    any = "any"


class CaseOutcome(StrEnum):
    passed = "passed"
    failed = "failed"
    error = "error"


class Status(StrEnum):
    ok = "ok"
    failed = "failed"
    cancelled = "cancelled"
    interrupted = "interrupted"
    running = "running"
    paused = "paused"


_LIMIT = 30
_WHEN = "2026-03-31, 2026-03-31T14:00, today, yesterday, or an age such as 2h, 7d or 4w"
StatusOption = Annotated[
    Status | None,
    typer.Option("--status", case_sensitive=False, help="Only traces with this status."),
]
ToolOption = Annotated[
    str | None, typer.Option("--tool", metavar="NAME", help="Only traces that called this tool.")
]
SinceOption = Annotated[str | None, typer.Option("--since", metavar="WHEN", help=f"From {_WHEN}.")]
UntilOption = Annotated[
    str | None,
    typer.Option("--until", metavar="WHEN", help="Up to this time, or to the end of this day."),
]
ConversationOption = Annotated[
    str | None,
    typer.Option("--conversation", metavar="ID", help="Only turns of this conversation."),
]
MarkedOption = Annotated[
    Marked | None,
    typer.Option("--marked", case_sensitive=False, help="Only traces with this mark."),
]
TagOption = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TAG", help="Only traces with this tag. Repeatable."),
]
OutcomeOption = Annotated[
    CaseOutcome | None,
    typer.Option("--outcome", case_sensitive=False, help="Only suite runs with this outcome."),
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="Only turns of this model.")
]
AssistantOption = Annotated[
    str | None, typer.Option("--assistant", metavar="NAME", help="Only turns of this assistant.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Also list suite runs and trials.")]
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
    marked: MarkedOption = None,
    tags: TagOption = None,
    outcome: OutcomeOption = None,
    model: ModelOption = None,
    assistant: AssistantOption = None,
    experiments: AllOption = False,
    limit: LimitOption = _LIMIT,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List, search, mark, import, export and prune the stored traces.

    \b
    Examples:
      workbench traces --status failed --since yesterday
      workbench traces search refund
      workbench traces mark last --bad --note "Promised a refund"
      workbench traces export last trace.json --redact
    """
    filters = status, tool, since, until, conversation, marked, tags, outcome, model, assistant
    if context.invoked_subcommand is None:
        search(None, *filters, experiments, limit, config, as_json)
    elif any((*filters, experiments, limit != _LIMIT, config, as_json)):
        raise UsageError(f"Write the options after `{context.invoked_subcommand}`.")


@app.command("search")
def search(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", help="Text to find in messages, tool calls, errors, notes."),
    ] = None,
    status: StatusOption = None,
    tool: ToolOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    conversation: ConversationOption = None,
    marked: MarkedOption = None,
    tags: TagOption = None,
    outcome: OutcomeOption = None,
    model: ModelOption = None,
    assistant: AssistantOption = None,
    experiments: AllOption = False,
    limit: LimitOption = _LIMIT,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List the traces that hold every word, the latest first.

    \b
    Example:
      workbench traces search refund seats --tool price --since 7d
    """
    from dataclasses import replace

    from workbench.project.state.references import open_store
    from workbench.traces.listing import TraceFilter
    from workbench.traces.queries import read_moment

    with closing(open_store(config)) as store:
        wanted = TraceFilter(
            words=tuple(" ".join(words or ()).split()),
            status=status.value if status else None,
            tool=tool,
            model=model,
            assistant=assistant,
            since=read_moment("--since", since),
            until=read_moment("--until", until, end_of_day=True),
            conversation=conversation and store.conversation_id(conversation),
            marked=marked.value if marked else None,
            tags=tuple(tags or ()),
            outcome=outcome.value if outcome else None,
            experiments=experiments,
        )
        found = store.find(wanted, limit + 1 if limit else None)
        if has_more := 0 < limit < len(found):
            found.numbers.pop()
        if as_json:
            print_json_list("traces", map(vars, found))
            return
        if found:
            _print_table(found)
        if has_more:
            remark = f"These are the latest {limit}. --limit 0 lists all."
        elif wanted.hides_experiments and len(
            store.find(replace(wanted, experiments=True), len(found) + 1)
        ) > len(found):
            remark = "Suite runs and trials are left out. --all lists them too."
        elif not store.search(limit=1):
            remark = "No trace is stored yet. `workbench chat` records every turn."
        else:
            remark = "" if found else "No stored trace matches."
    if remark:
        print(remark, file=sys.stderr)


@app.command()
def mark(
    reference: Annotated[
        str, typer.Argument(metavar="TRACE", help="The start of a stored turn's id, or last.")
    ],
    good: Annotated[bool, typer.Option("--good", help="The answer is as it should be.")] = False,
    bad: Annotated[bool, typer.Option("--bad", help="The answer is wrong.")] = False,
    note: Annotated[
        str | None, typer.Option("--note", metavar="TEXT", help='Replace the note; "" removes it.')
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Add a tag. Repeatable.")
    ] = None,
    untags: Annotated[
        list[str] | None, typer.Option("--untag", metavar="TAG", help="Remove a tag. Repeatable.")
    ] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="First remove the mark, the note and all tags.")
    ] = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Mark a stored turn as good or bad, and give it a note and tags.

    \b
    Examples:
      workbench traces mark last --bad --note "Promised a refund" --tag refunds
      workbench traces --marked bad
    """
    from workbench.project.state.references import open_store_to_write, stored_turn_id
    from workbench.traces.marks import Mark, read_tags, tag_key

    if good and bad:
        raise UsageError("Give only one of --good and --bad.")
    if not all(read_tags([text]) for text in (*(tags or ()), *(untags or ()))):
        raise UsageError("A tag cannot be empty.")
    if not (good or bad or note is not None or tags or untags or clear):
        raise UsageError("Say how to mark it: --good, --bad, --note TEXT, --tag TAG or --clear.")
    removed = set(map(tag_key, read_tags(untags or ())))

    def change(old: Mark) -> Mark:
        old = Mark() if clear else old
        return Mark(
            "good" if good else "bad" if bad else old.marked,
            old.note if note is None else note,
            (*(tag for tag in old.tags if tag_key(tag) not in removed), *(tags or ())),
        )

    with closing(open_store_to_write(config)) as store:
        summary = store.change_mark(stored_turn_id(store, reference), change)
    if as_json:
        print_json(vars(summary))
    else:
        _print_table([summary])


app.command("import")(trace_exchange.import_traces)


@app.command()
def export(
    reference: Annotated[
        str, typer.Argument(metavar="TRACE", help="A file, the start of a stored id, or last.")
    ],
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="The default is standard output.")
    ] = None,
    conversation: Annotated[
        bool, typer.Option("--conversation", help="Export the whole conversation of this turn.")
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
    """Write a trace as JSON, Markdown, HTML or OpenTelemetry spans.

    \b
    Examples:
      workbench traces export last chat.md --conversation
      workbench traces export last turn.html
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
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list what would be erased.")
    ] = False,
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
    from workbench.experiments.suites.stored_runs import erase_answers
    from workbench.project.config.paths import find_config, state_folder
    from workbench.project.state.prune import PruneChoice, prune_traces
    from workbench.project.state.references import open_store
    from workbench.traces.queries import read_moment
    from workbench.view.figures import plural

    if older_than is None and keep is None and status is None and conversation is None:
        raise UsageError(
            "Say what to erase: --older-than 30d, --keep 1000, --status failed or "
            "--conversation ID. --keep 0 erases all."
        )
    with closing(open_store(config)) as store:
        until = read_moment("--older-than", older_than)
        chosen = PruneChoice.of(
            store, config, until, keep, status.value if status else None, conversation
        )
        doomed, untraced = chosen.traces, chosen.untraced
        if not dry_run:
            state = state_folder(find_config(config))
            erase_answers(state, [one.id for one in doomed], everything=chosen.is_everything)
            prune_traces(store, chosen, config)
    if as_json:
        erased = [summary.id for summary in doomed]
        print_json({"erased": erased, "dry_run": dry_run} | without_blanks(memories=untraced))
        return
    if dry_run and doomed:
        _print_table(doomed)
    more = f", and the memory of {plural(len(untraced), 'conversation')} with none" * bool(untraced)
    print(f"{'Would erase' if dry_run else 'Erased'} {plural(len(doomed), 'trace')}{more}.")


def _print_table(summaries: Iterable[InvocationSummary]) -> None:
    import shutil

    from workbench.reports.printer import Printer
    from workbench.reports.traces import trace_table

    out = Printer(sys.stdout)
    for line in trace_table(
        summaries, shutil.get_terminal_size().columns if out.is_terminal else 200
    ):
        out.print(line)
