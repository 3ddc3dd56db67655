"""`workbench record`."""

from __future__ import annotations

import os
import sys
from contextlib import AsyncExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.core.errors import FileError, UsageError
from workbench.core.steps import ChatStep, EmbeddingStep
from workbench.core.text import printable

if TYPE_CHECKING:
    from workbench.core.events import Event
    from workbench.interop.proxy.env_files import EnvFile
    from workbench.interop.proxy.exchange import Router
    from workbench.interop.proxy.playback import RecordedServer
    from workbench.interop.proxy.recorder import Recorder
    from workbench.traces.file import Trace

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def record(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND", help="The program, with its own arguments."),
    ],
    trace: options.TraceOption = None,
    upstream: Annotated[
        str | None,
        typer.Option(
            "--upstream",
            metavar="URL",
            help="The real server. Left out: the one that the program would have called.",
        ),
    ] = None,
    replay: Annotated[
        str | None,
        typer.Option(
            "--replay", metavar="TRACE", help="Answer from this trace, and ask no server."
        ),
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Trace any program that calls a model's API, or run it offline.

    \b
    Examples:
      workbench record --trace run.json -- python app.py
      workbench record --replay run.json -- python app.py
    """
    import asyncio

    from workbench.interop.proxy.env_files import find_env_files
    from workbench.interop.proxy.program import program_name
    from workbench.interop.proxy.recorder import Recorder
    from workbench.interop.proxy.routing import Forwarder
    from workbench.project.state.references import open_store_to_write
    from workbench.traces.file import Trace

    if replay is not None and upstream is not None:
        raise UsageError("Give either --replay or --upstream: a replay asks no server.")
    if trace and trace.is_dir():
        raise UsageError(f"--trace needs the name of a file, and {trace} is a folder.")
    if trace and replay and trace.exists() and os.path.exists(replay) and trace.samefile(replay):
        raise UsageError(f"--trace would replace {replay}, the recording. Name another file.")
    files = find_env_files(command)
    playback = None if replay is None else _playback(replay, config)
    routers = _routers(playback, upstream, files)
    events: list[Event] = []
    with closing(open_store_to_write(config)) as store:

        def keep(event: Event) -> None:
            if trace:
                events.append(event)
            if replay is None:  # so that `last` stays the recording
                store.record(event)

        recorder = Recorder(keep, program_name(command), replaying=replay is not None)
        status = asyncio.run(_run(command, routers, recorder, playback))
    if store.failure:
        _say(f"Not every call could be stored. {store.failure}")
    refused = sum(router.refused for router in routers.values() if isinstance(router, Forwarder))
    is_saved = trace and _save(Trace.of(events), trace, has_failed=bool(status or refused))
    _say(_summary(recorder, playback, refused, trace if is_saved else None, files))
    is_unanswered = playback and (playback.misses or not recorder.calls)
    raise typer.Exit(status or int(bool(refused or is_unanswered)))


def _routers(
    playback: Router | None, upstream: str | None, files: list[EnvFile]
) -> dict[tuple[str, ...], Router]:
    """Return who gets the calls to each set of address variables."""
    from workbench.interop.proxy import routing
    from workbench.interop.proxy.providers import PROVIDERS

    only = playback
    if upstream is not None:
        destination = routing.Destination.of(upstream, "--upstream")
        only = routing.open_upstream(destination)
        _say(f"Calls go to {destination}.")
    sets: list[tuple[str, ...]] = []
    for provider in PROVIDERS:
        names = provider.address_variables
        differ = not only and routing.spellings_differ(provider, os.environ, files)
        sets += [(name,) for name in names] if differ else [names]
    return {
        names: only or routing.Forwarder(routing.Routes(names[0], os.environ, files), _say)
        for names in sets
    }


def _playback(reference: str, config: Path | None) -> RecordedServer:
    from workbench.interop.proxy.playback import RecordedServer
    from workbench.project.state.references import open_conversation_of, open_trace

    trace = open_trace(reference, config)
    if reference == "last":  # a run is all of its turns
        trace = open_conversation_of(trace, config)
    return RecordedServer(trace, reference, _say)


async def _run(
    command: list[str],
    routers: dict[tuple[str, ...], Router],
    recorder: Recorder,
    playback: RecordedServer | None,
) -> int:
    from workbench.interop.proxy.program import pointed_at, run_program
    from workbench.interop.proxy.providers import OPENAI, provider_of
    from workbench.interop.proxy.server import serving

    variables: dict[str, str] = {}
    async with AsyncExitStack() as stack:
        for names, router in routers.items():
            provider = provider_of(names[0])
            proxy = serving(router, recorder, _say, provider.version)
            variables |= dict.fromkeys(names, await stack.enter_async_context(proxy))
            # SDKs refuse to start without a key, but a needless one may change a program's choice.
            is_replayed = playback and (provider is OPENAI or playback.apis & {*provider.apis})
            if is_replayed and not any(map(os.environ.get, provider.key_variables)):
                variables[provider.key_variables[0]] = "replay"
        return await run_program(command, pointed_at(variables, os.environ))


def _save(trace: Trace, file: Path, *, has_failed: bool) -> bool:
    """Write the run, unless it is empty, or failed and would replace a fuller one."""
    from workbench.traces.file import load_trace, save_trace

    if not trace.events:
        _say(f"{file} is left as it was." if file.exists() else f"{file} was not written.")
        return False
    if file.is_file() and (has_failed or any(root.status != "ok" for root in trace.tree.roots)):
        try:
            before = _answers(load_trace(file))
        except FileError:
            before = 1  # whatever it holds is more than no answer
        if _answers(trace) < before:
            _say(f"{file} is left as it was, since this run failed and got fewer answers.")
            return False
    save_trace(trace, file)
    return True


def _answers(trace: Trace) -> int:
    steps = trace.tree.steps.values()
    return sum(isinstance(step, ChatStep | EmbeddingStep) and step.status == "ok" for step in steps)


def _summary(
    recorder: Recorder,
    playback: RecordedServer | None,
    refused: int,
    file: Path | None,
    env_files: list[EnvFile],
) -> str:
    from shlex import quote

    from workbench.view.figures import plural

    if playback and (playback.answers or playback.misses):
        answered = f"Answered {plural(playback.answers, 'call')} from the recording"
        return f"{answered}; {playback.misses} not recorded." if playback.misses else f"{answered}."
    refusals = f"Refused {plural(refused, 'call')}. " if refused else ""
    if not recorder.calls:
        return f"{refusals}Nothing was recorded." if refused else _no_call(env_files)
    calls, turns = plural(recorder.calls, "call"), plural(recorder.turns.count, "turn")
    shown = quote(str(file)) if file else recorder.id[:8]
    return f"{refusals}Recorded {calls} in {turns}. To see them: workbench replay {shown}"


def _no_call(files: list[EnvFile]) -> str:
    from workbench.interop.proxy.providers import PROVIDERS
    from workbench.interop.proxy.routing import Destination, variable_for

    variables = [provider.address_variables[0] for provider in PROVIDERS]
    message = (
        "No model call came through. The program must take its server's address from "
        f"{' or '.join(variables)}, and not set one of its own."
    )
    for file in files:
        names = (variable_for(variable, file.values) for variable in variables)
        if file.is_likely and (name := next(filter(None, names), None)):
            return (
                f"{message} If it loads {file} with override=True, its calls went straight to "
                f"{Destination.of(file.values[name])}; load the file without that."
            )
    return message


def _say(message: str) -> None:
    print(f"workbench: {printable(message)}", file=sys.stderr, flush=True)
