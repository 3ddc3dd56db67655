"""`workbench browse`."""

from __future__ import annotations

from contextlib import closing
from typing import Annotated

import typer

from workbench.cli import options
from workbench.cli.output import at_terminal
from workbench.core.errors import UsageError


def browse(
    query: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", help="Text to find, or a filter such as marked:bad."),
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Search, read and mark the stored traces, and add the marked to a suite.

    \b
    Examples:
      workbench browse
      workbench browse refund tool:price since:7d
    """
    if not at_terminal():
        raise UsageError("browse needs a terminal. `workbench traces search` prints a list.")

    from workbench.project.state.references import open_store_to_write
    from workbench.tui.launch import run_browser

    with closing(open_store_to_write(config)) as store:
        run_browser(store, " ".join(query or ()), config)
