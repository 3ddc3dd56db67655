"""`workbench record`."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.core.errors import UsageError
from workbench.core.shell import command_line, quoted
from workbench.core.text import printable

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.interop.proxy.env_files import EnvFile
    from workbench.interop.proxy.playback import RecordedServer
    from workbench.interop.proxy.recorder import Recorder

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

    from workbench.interop.importing.final_answers import tools_in
    from workbench.interop.proxy.env_files import find_env_files
    from workbench.interop.proxy.program import pointed_at, program_name, run_program
    from workbench.interop.proxy.recorder import Recorder
    from workbench.interop.proxy.redirect import redirected
    from workbench.interop.proxy.saving import save_run
    from workbench.project.config.prices import ConfiguredPrices
    from workbench.project.state.references import open_store_to_write, readable_config
    from workbench.traces.file import Trace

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
    events: list[Event] = []
    tools: set[str] = set()

    def keep(event: Event) -> None:
        tools.update(tools_in(event))
        if trace:
            events.append(event)
        if not is_offline:  # so that `last` stays the recording
            store.record_from_loop(event)

    async def run() -> tuple[int, int]:
        proxy = redirected(recorder, _say, files=files, upstream=upstream, playback=playback)
        async with proxy as redirection:
            status = await run_program(command, pointed_at(redirection.variables, os.environ))
        return status, redirection.refused

    prices = ConfiguredPrices(readable_config(config))
    with closing(open_store_to_write(config)) as store:
        recorder = Recorder(keep, program_name(command), prices=prices, on_settled=store.write_now)
        status, refused = asyncio.run(run())
    if store.failure:
        _say(f"Not every call could be stored. {store.failure}")
    is_saved = trace and save_run(Trace.of(events), trace, _say, has_failed=bool(status or refused))
    _say(_summary(recorder, playback, refused, trace if is_saved else None, files))
    if recorder.calls and not is_offline:
        reference = str(trace) if is_saved else recorder.id[:8]
        _say(_how_to_keep(reference, command, ignore or [], config, has_tools=bool(tools)))
    is_unanswered = playback and (playback.misses or not recorder.calls)
    raise typer.Exit(status or int(bool(refused or is_unanswered)))


def _record_spans(command: list[str], file: Path | None, config: Path | None) -> int:
    import asyncio

    from workbench.interop.importing.receiver import SpanReceiver
    from workbench.interop.proxy.program import pointed_at, program_name, run_program
    from workbench.interop.proxy.saving import save_run
    from workbench.project.state.references import open_store_to_write
    from workbench.traces.file import Trace
    from workbench.view.figures import plural

    events: list[Event] = []

    def keep(event: Event) -> None:
        if file:
            events.append(event)
        store.record(event)

    async def run() -> int:
        async with receiver.serving() as variables:
            return await run_program(command, pointed_at(variables, os.environ))

    receiver = SpanReceiver(keep, program_name(command), _say)
    with closing(open_store_to_write(config)) as store:
        status = asyncio.run(run()) or int(bool(receiver.faults))
    if store.failure:
        _say(f"Not every call could be stored. {store.failure}")
    is_saved = file and save_run(Trace.of(events), file, _say, has_failed=bool(status))
    if not receiver.turns:
        _say(receiver.why_empty)
        return status
    only, *others = receiver.conversations  # spans may name sessions of their own
    stored = "traces" if others else f"replay {only[:8]}"
    shown = f"replay {quoted(str(file))}" if is_saved else stored
    counts = f"{plural(receiver.calls, 'call')} in {plural(receiver.turns, 'turn')}"
    _say(f"Recorded {counts}. To see them: workbench {shown}")
    return status


def _how_to_keep(
    reference: str, command: list[str], ignore: list[str], config: Path | None, *, has_tools: bool
) -> str:
    from workbench.core.secrets import redact_error

    shown = redact_error(command_line(command))
    words = ["workbench", "test", "--add", reference, "--command", shown]
    words += [word for pattern in ignore for word in ("--ignore", pattern)]
    words += ["--config", str(config)] * bool(config) + ["--run-tools"] * has_tools
    warning = ", which really runs its tools" * has_tools
    return f"To keep it as a test{warning}: {command_line(words)}"


def _playback(
    reference: str, config: Path | None, ignore: list[str], live: bool, start: str | None
) -> RecordedServer:
    from workbench.interop.proxy.playback import RecordedServer
    from workbench.project.state.references import open_run
    from workbench.traces.addresses import find_step

    trace = open_run(reference, config)
    before = None if start is None else find_step(trace.tree.roots, start)
    return RecordedServer(trace, reference, _say, ignore=ignore, is_partial=live, before=before)


def _summary(
    recorder: Recorder,
    playback: RecordedServer | None,
    refused: int,
    file: Path | None,
    env_files: list[EnvFile],
) -> str:
    from workbench.interop.proxy.redirect import no_call_message
    from workbench.view.figures import plural

    if playback and not playback.is_partial and (playback.answers or playback.misses):
        answered = f"Answered {plural(playback.answers, 'call')} from the recording"
        return f"{answered}; {playback.misses} not recorded." if playback.misses else f"{answered}."
    refusals = f"Refused {plural(refused, 'call')}. " if refused else ""
    if not recorder.calls:
        return f"{refusals}Nothing was recorded." if refused else no_call_message(env_files)
    calls, turns = plural(recorder.calls, "call"), plural(recorder.turns.count, "turn")
    shown = quoted(str(file)) if file else recorder.id[:8]
    reused = f", {playback.answers} of them answered from the recording" if playback else ""
    return f"{refusals}Recorded {calls} in {turns}{reused}. To see them: workbench replay {shown}"


def _say(message: str) -> None:
    print(f"workbench: {printable(message)}", file=sys.stderr, flush=True)
