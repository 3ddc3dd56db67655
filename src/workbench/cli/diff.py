"""`workbench diff`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from workbench.cli import options
from workbench.cli.output import print_json

_HELP = "A file, the start of a stored id, or last."


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help=_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help=_HELP)],
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with status 1 if any step differs.")
    ] = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Compare two traces step by step, with their tokens, cost and time.

    \b
    Examples:
      workbench diff before.json after.json
      workbench diff 3fa2 last --json
    """
    from workbench.project.state.references import open_trace
    from workbench.traces.diff import diff_traces

    compared = diff_traces(open_trace(first, config), open_trace(second, config))
    if as_json:
        print_json(compared.as_json())
    else:
        from workbench.reports.diff import render_diff
        from workbench.reports.printer import Printer

        drawn = render_diff(compared, before=first, after=second)
        Printer(sys.stdout).console.print(drawn, soft_wrap=True)
    raise typer.Exit(1 if exit_code and compared.differences else 0)
