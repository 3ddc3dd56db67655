"""The `workbench` command: its subcommands, and how errors become a message and an exit status.

Command modules import the layers below inside their functions, so that `--help` stays quick.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from workbench.cli.help_text import PlainHelpGroup
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.secrets import redact_error
from workbench.core.text import printable

_COMMANDS = (
    "chat",
    "ask",
    "replay",
    "diff",
    "why",
    "test",
    "render",
    "prompts",
    "run",
    "index",
    "search",
    "record",
    "debug",
    "browse",
    "traces",
    "init",
    "doctor",
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"workbench {version('assistant-workbench')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A debugger for LLM assistants: see why an answer came out so, change it, and replay it.

    \b
    Examples:
      workbench chat
      workbench replay last
    """


def build_app(only: str | None = None) -> typer.Typer:
    """Return the app; with `only`, without the cost of building the other commands."""
    app = typer.Typer(
        name="workbench",
        cls=PlainHelpGroup,
        callback=_root,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in [only] if only in _COMMANDS else _COMMANDS:
        module = import_module(f"workbench.cli.{name}")
        if group := getattr(module, "app", None):
            app.add_typer(group, name=name)
        else:
            app.command(name, **getattr(module, "SETTINGS", {}))(getattr(module, name))
    return app


def run(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a character
            if stream is sys.stdout and not stream.isatty():  # whereas a pipe gets the exact text
                encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
                reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")
    try:
        try:
            build_app(words[0] if words else None)(words, prog_name="workbench")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes again
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("WORKBENCH_DEBUG"):
            import traceback

            print(printable(redact_error(traceback.format_exc())), end="", file=sys.stderr)
            sys.exit(1)
        message = str(error)
        if not isinstance(error, WorkbenchError):
            message = f"{type(error).__name__}: {error} (WORKBENCH_DEBUG=1 shows the traceback)"
        print(f"Error: {printable(redact_error(message))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
