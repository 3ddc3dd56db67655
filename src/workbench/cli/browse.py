"""`workbench browse`."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import at_terminal
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation


def browse(
    query: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD", help="To search for, or a filter such as marked:bad."),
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

    with ExitStack() as cleanup:

        def open_conversation() -> Conversation:
            from workbench.project.conversation import Conversation
            from workbench.project.project import Project

            return Conversation(cleanup.enter_context(closing(Project.open(config))))

        store = cleanup.enter_context(closing(open_store_to_write(config)))
        run_browser(store, " ".join(query or ()), open_conversation)
