"""The `workbench` command: its streams, and how errors become a message and an exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from importlib import import_module

from workbench.cli.parameters import read_plainly
from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.secrets import redact_error
from workbench.core.text import printable
from workbench.terminal import signals

_RUNNING_NO_CODE = ("record", "init", "diff", "traces", "--version")
_READ_PLAINLY = ("ask", "chat")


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


def _call_command(words: list[str]) -> None:
    name = words[0] if words else None
    if name in _READ_PLAINLY:
        command = getattr(import_module(f"workbench.cli.{name}"), name)
        if (keywords := read_plainly(command, words[1:])) is not None:
            command(**keywords)
            sys.exit(0)
    from workbench.cli.commands import build_app

    build_app(name)(words, prog_name="workbench")


def _run(words: list[str]) -> None:
    try:
        try:
            _call_command(words)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or the exit flushes again
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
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
