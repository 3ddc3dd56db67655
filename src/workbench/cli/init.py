"""`workbench init`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.core.shell import quoted


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write it.")] = Path(),
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="NAME", help="PRESET:MODEL, or the model at --base-url."),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option("--base-url", metavar="URL", help="An OpenAI-compatible server.")
    ] = None,
    api_key_env: Annotated[
        str | None,
        typer.Option("--api-key-env", metavar="NAME", help="The variable that holds its key."),
    ] = None,
) -> None:
    """Write a starter project. No file is overwritten.

    \b
    Examples:
      workbench init my-assistant
      workbench init --model qwen3 --base-url http://127.0.0.1:8080/v1
    """
    from collections import Counter

    from workbench.project.config.starter import write_starter
    from workbench.reports.printer import Printer
    from workbench.view.figures import plural

    written, kept = write_starter(folder, model=model, base_url=base_url, api_key_env=api_key_env)
    printer = Printer(sys.stdout)
    for name, files in Counter(path.relative_to(folder).parts[0] for path in written).items():
        shown = f"{name}/  {plural(files, 'file')}" if (folder / name).is_dir() else name
        printer.print([("wrote ", "green"), (shown, "")])
    for path in kept:
        printer.print([("kept  ", "yellow"), (f"{path}, which was there already", "")])
    then = ", then" if sys.platform == "win32" else " &&"  # Windows PowerShell has no &&
    enter = "" if folder.resolve() == Path.cwd() else f"cd {quoted(str(folder))}{then} "
    printer.print([], [("Next: ", ""), (f"{enter}workbench chat", "bold")])
