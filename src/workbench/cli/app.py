"""The `workbench` command: its subcommands, and how errors become a message and an exit status.

Command modules import the layers below inside their functions, so that `--help` stays quick.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from importlib import import_module
from typing import Annotated

import typer

from workbench.cli.help_text import PlainHelpGroup
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.secrets import redact_error
from workbench.core.text import printable
from workbench.terminal import signals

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
_RUNNING_NO_CODE = ("record", "init", "diff", "traces", "--version")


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
        elif only in ("-h", "--help"):  # the list of commands needs none of their options
            app.command(name, help=getattr(module, name).__doc__)(lambda: None)
        else:
            app.command(name, **getattr(module, "SETTINGS", {}))(getattr(module, name))
    return app


def run(arguments: Sequence[str] | None = None) -> None:
    """Without `arguments` the process is ours, and so are its streams and signals."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _set_encodings()
    if arguments is not None:
        return _run(words)
    signals.stop_on_signals()
    try:
        with ExitStack() as cleanup:
            if words and words[0] not in _RUNNING_NO_CODE and not {"-h", "--help"} & set(words):
                cleanup.enter_context(_ready_for_user_code())
            _run(words)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if status := signals.ending_status():
            sys.exit(status)


def _set_encodings() -> None:
    """A terminal's encoding may lack a character, whereas a pipe gets the exact text."""
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
            if not stream.isatty():  # on Windows it would be cp1252
                encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
                reconfigure(encoding=encoding, errors="backslashreplace", newline="\n")


def _ready_for_user_code() -> AbstractContextManager[object]:
    from workbench.core import user_code
    from workbench.terminal.streams import take_streams

    user_code.has_own_loop = True
    return closing(take_streams())


def _run(words: list[str]) -> None:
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
