"""`workbench debug`."""

from __future__ import annotations

import os
import shlex
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import at_terminal
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    pass

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def debug(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND]",
            help="The program, with its own arguments. Without one, wait for any program's calls.",
        ),
    ] = None,
    breakpoints: Annotated[
        list[str] | None,
        typer.Option(
            "--break",
            metavar="WHEN",
            help="A breakpoint: all, error, tool:NAME, model:NAME or text:REGEX. Repeatable.",
        ),
    ] = None,
    trace: options.TraceOption = None,
    upstream: options.UpstreamOption = None,
    spans: Annotated[
        bool, typer.Option("--spans", help="Receive OpenTelemetry spans, in place of the proxy.")
    ] = False,
    env: Annotated[
        bool, typer.Option("--env", help="Print the lines that point a program at the debugger.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(
            "--port", metavar="N", min=1, max=65_535, help="With no command: wait on this port."
        ),
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Watch a program's model calls live, hold them at breakpoints, and edit them.

    \b
    Examples:
      workbench debug -- python app.py
      workbench debug --break tool:refund -- python app.py
      workbench debug                       # and in the program's terminal:
      eval "$(workbench debug --env)"
    """
    from workbench.interop.proxy.breakpoints import Breakpoint
    from workbench.interop.proxy.standing_address import StandingAddress
    from workbench.project.config.paths import state_folder

    points = list(map(Breakpoint.parse, breakpoints or ()))
    for flag, is_given in (("--env", env), ("--port", port)):
        if is_given and command:
            raise UsageError(f"{flag} is for a debugger that waits. Leave out the command.")
    for flag, value in (("--break", points), ("--trace", trace)):
        if env and value:
            raise UsageError(f"--env only prints lines. Give {flag} to the debugger itself.")
    if spans and (points or upstream is not None):
        flag = "--break" if points else "--upstream"
        raise UsageError(
            f"{flag} needs the proxy. With --spans, calls go straight to their server."
        )
    options.refuse_folder_as_trace(trace)
    if not env and not at_terminal():
        raise UsageError("workbench debug needs a terminal. Without one, use workbench record.")
    address = None if command else StandingAddress.load(state_folder(None), port)
    if address and upstream and address.is_named_by(upstream):
        raise UsageError("--upstream names the debugger's own address. Name the model's server.")
    if address and env and spans:
        return _print_exports(address.span_variables(os.environ))
    if address and env:
        return _print_exports(address.variables(os.environ, upstream))

    from workbench.cli.program_report import ProgramReport
    from workbench.interop.proxy.debugger import Debugger
    from workbench.interop.proxy.holds import Holds
    from workbench.project.config.prices import ConfiguredPrices
    from workbench.project.state.references import open_store_to_write, readable_config
    from workbench.tui.launch import run_debug

    with closing(open_store_to_write(config)) as store:
        debugger = Debugger(
            command or (),
            Holds(points),
            store.record if spans else store.record_from_loop,
            upstream=upstream,
            address=address,
            prices=ConfiguredPrices(readable_config(config)),
            has_spans=spans,
            on_settled=store.write_now,
        )
        try:
            run_debug(debugger, config)
        finally:  # the program has a session of its own, so nothing else would end it
            debugger.stop().exception()
    status = 0 if debugger.was_stopped else debugger.status or int(bool(debugger.refused))
    report = ProgramReport(trace)
    for event in debugger.events:
        report.hear(event)
    report.save(store, has_failed=bool(status) or debugger.was_stopped)
    report.sum_up(None, refused=0 if spans else debugger.refused)
    if command and not (spans or debugger.was_stopped):  # a case needs all of the program's calls
        report.offer_as_test(command, config)
    raise typer.Exit(status)


def _print_exports(variables: dict[str, str]) -> None:
    from workbench.interop.proxy.program import pointed_at

    for name, value in pointed_at(variables, os.environ).items():
        if name in variables or value != os.environ.get(name):
            if os.name == "nt":
                print(f"$env:{name} = '" + value.replace("'", "''") + "'")
            else:
                print(f"export {name}={shlex.quote(value)}")
