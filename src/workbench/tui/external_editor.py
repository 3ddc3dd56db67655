"""Editing a file in the user's own editor."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from workbench.core.errors import ConfigError
from workbench.core.shell import split_command_line


def edit_outside(app: App[Any], path: Path, line: int | None = None) -> None:
    """Hand the terminal to $VISUAL or $EDITOR, and wait until it ends."""
    chosen = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    try:
        command = split_command_line(chosen or "")
    except ValueError as error:
        raise ConfigError(f"EDITOR cannot be read: {error}.") from None
    command = command or [next(filter(shutil.which, ("nano", "vi", "notepad")), "")]
    if not (program := shutil.which(command[0])):  # on Windows this finds code.cmd
        problem = f"The editor {command[0]!r} was not found." if chosen else "No editor was found."
        raise ConfigError(f"{problem} Name one in EDITOR, as in EDITOR=nano.")
    try:
        with app.suspend():
            subprocess.run(  # descriptors 0, 1 and 2 are not the terminal's
                [program, *command[1:], *_at_line(command[0], path.absolute(), line)],
                stdin=sys.__stdin__,
                stdout=sys.__stdout__,
                stderr=sys.__stderr__,
                check=False,
            )
    except (SuspendNotSupported, OSError) as error:
        raise ConfigError(f"The editor could not be started: {error}") from None


def _at_line(editor: str, path: Path, line: int | None) -> list[str]:
    """Editors spell it in three ways. One that we do not know gets only the file."""
    name = Path(editor).stem.lower()
    if line and name in ("code", "codium", "cursor"):
        return ["--goto", f"{path}:{line}"]
    if line and name in ("subl", "zed", "hx"):
        return [f"{path}:{line}"]
    takes_plus = name in ("vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak")
    return [f"+{line}", str(path)] if line and takes_plus else [str(path)]
