"""`workbench record`."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.interop.proxy.playback import RecordedServer

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def record(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND", help="The program, with its own arguments."),
    ],
    trace: options.TraceOption = None,
    upstream: options.UpstreamOption = None,
    replay: Annotated[
        str | None,
        typer.Option(
            "--replay", metavar="TRACE", help="Answer from this trace, and ask no server."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore",
            metavar="REGEX",
            help="With --replay: text to leave out when requests are compared. Repeatable.",
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="With --replay: ask the server what the trace lacks.")
    ] = False,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="STEP", help="With --live: ask the server from here on."),
    ] = None,
    spans: Annotated[
        bool,
        typer.Option("--spans", help="In place of the proxy, receive its OpenTelemetry spans."),
    ] = False,
    config: options.ConfigOption = None,
) -> None:
    """Trace any program that calls a model's API, or run it offline.

    \b
    Examples:
      workbench record --trace run.json -- python app.py
      workbench record --replay run.json -- python app.py
      workbench record --replay run.json --live --from turn3 -- python app.py
    """
    import asyncio

    from workbench.cli.program_report import ProgramReport, say
    from workbench.interop.proxy.env_files import find_env_files
    from workbench.interop.proxy.program import pointed_at, program_name, run_program
    from workbench.interop.proxy.recorder import Recorder
    from workbench.interop.proxy.redirect import no_call_message, redirected
    from workbench.project.config.prices import ConfiguredPrices
    from workbench.project.state.references import open_store_to_write, readable_config
    from workbench.view.figures import plural

    for flag, is_given in (("--ignore", ignore), ("--live", live), ("--from", start is not None)):
        if is_given and replay is None:
            raise UsageError(f"{flag} needs a recording. Name one with --replay TRACE.")
    if start is not None and not live:
        raise UsageError("--from needs --live, since the server answers from that step on.")
    if spans and (replay is not None or upstream is not None):
        flag = "--upstream" if replay is None else "--replay"
        raise UsageError(f"{flag} needs the proxy, and with --spans the calls go past it.")
    is_offline = replay is not None and not live
    if is_offline and upstream is not None:
        raise UsageError("Give either --replay or --upstream: without --live, no server is asked.")
    options.refuse_folder_as_trace(trace)
    if replay and options.is_same_file(replay, trace):
        raise UsageError(f"--trace would replace {replay}, the recording. Name another file.")
    if spans:
        raise typer.Exit(_record_spans(command, trace, config))
    files = find_env_files(command)
    playback = None if replay is None else _playback(replay, config, ignore or [], live, start)
    report = ProgramReport(trace)

    def keep(event: Event) -> None:
        report.hear(event)
        if not is_offline:  # so that `last` stays the recording
            store.record_from_loop(event)

    async def run() -> tuple[int, int]:
        proxy = redirected(recorder, say, files=files, upstream=upstream, playback=playback)
        async with proxy as redirection:
            status = await run_program(command, pointed_at(redirection.variables, os.environ))
        return status, redirection.refused

    prices = ConfiguredPrices(readable_config(config))
    with closing(open_store_to_write(config)) as store:
        recorder = Recorder(keep, program_name(command), prices=prices, on_settled=store.write_now)
        status, refused = asyncio.run(run())
    report.save(store, has_failed=bool(status or refused))
    if playback and is_offline and (playback.answers or playback.misses):
        answered = f"Answered {plural(playback.answers, 'call')} from the recording"
        say(f"{answered}; {playback.misses} not recorded." if playback.misses else f"{answered}.")
    else:
        report.sum_up(
            no_call_message(files), refused=refused, reused=playback.answers if playback else None
        )
    if not is_offline:
        report.offer_as_test(command, config, ignore or ())
    is_unanswered = playback and (playback.misses or not recorder.calls)
    raise typer.Exit(status or int(bool(refused or is_unanswered)))


def _record_spans(command: list[str], file: Path | None, config: Path | None) -> int:
    import asyncio

    from workbench.cli.program_report import ProgramReport, say
    from workbench.interop.importing.receiver import SpanReceiver
    from workbench.interop.proxy.program import pointed_at, program_name, run_program
    from workbench.project.state.references import open_store_to_write

    report = ProgramReport(file)

    def keep(event: Event) -> None:
        report.hear(event)
        store.record(event)

    async def run() -> int:
        async with receiver.serving() as variables:
            return await run_program(command, pointed_at(variables, os.environ))

    receiver = SpanReceiver(keep, program_name(command), say)
    with closing(open_store_to_write(config)) as store:
        status = asyncio.run(run()) or int(bool(receiver.faults))
    report.save(store, has_failed=bool(status))
    report.sum_up(receiver.why_empty)
    return status


def _playback(
    reference: str, config: Path | None, ignore: list[str], live: bool, start: str | None
) -> RecordedServer:
    from workbench.cli.program_report import say
    from workbench.interop.proxy.playback import RecordedServer
    from workbench.project.state.references import open_run
    from workbench.traces.addresses import find_step

    trace = open_run(reference, config)
    before = None if start is None else find_step(trace.tree.roots, start)
    return RecordedServer(trace, reference, say, ignore=ignore, is_partial=live, before=before)
