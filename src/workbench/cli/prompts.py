"""`workbench prompts`."""

from __future__ import annotations

import sys
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import print_json
from workbench.core.errors import ArgumentError
from workbench.core.text import one_line

if TYPE_CHECKING:
    from pathlib import Path

    from workbench.project.project import Project

app = typer.Typer(rich_markup_mode=None, no_args_is_help=True)
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@app.callback()
def prompts() -> None:
    """List, compare and restore the versions of a prompt.

    Each distinct text of a prompt that has been run is a version, numbered from 1.

    \b
    Examples:
      workbench prompts log support
      workbench prompts diff support@1 support@2
      workbench prompts restore support@1
      workbench test --live --prompt support@1 --prompt support@2
    """


@app.command()
def log(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name in prompts/, or a path.")],
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """List a prompt's versions, the oldest first, with what each changed."""
    from workbench.project.project import Project
    from workbench.project.prompt_files import split_version
    from workbench.project.prompt_history import version_log
    from workbench.reports.printer import Printer
    from workbench.view.figures import plural

    with closing(Project.open(config)) as project:
        if (split := split_version(project, name))[1] is not None:
            raise ArgumentError(f"log lists every version. Name the prompt: {one_line(split[0])}.")
        entries = version_log(project, name)
    if as_json:
        rows = [
            {
                "version": entry.version.number,
                "first_run": _iso(entry.version.first_run),
                "runs": entry.version.runs,
                "change": entry.change,
                "saved": entry.is_saved,
            }
            for entry in entries
        ]
        print_json({"versions": rows})
        return
    printer = Printer(sys.stdout)
    for entry in entries:
        version, width = entry.version, len(entries[-1].version.label)
        first = version.first_run
        when = f"{datetime.fromtimestamp(first):%Y-%m-%d %H:%M}" if first else "not run"
        printer.print(
            [
                (version.label.ljust(width), "bold"),
                (f"  {when:<16}  {plural(version.runs, 'run'):>9}  ", "dim"),
                (entry.change, ""),
                ("  ← in the file" * entry.is_saved, "green"),
            ]
        )
    if not any(entry.is_saved for entry in entries):
        words = "What the file holds now has not been run, so it is not a version yet."
        Printer(sys.stderr).say(words, "dim")


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="NAME@1", help="A version, or a prompt's file.")],
    new: Annotated[
        str | None,
        typer.Argument(metavar="[NAME@2]", help="The other version. The default is the file."),
    ] = None,
    config: options.ConfigOption = None,
) -> None:
    """Show the lines that differ between two versions."""
    import difflib

    from workbench.project.project import Project
    from workbench.project.prompt_files import split_version
    from workbench.reports.printer import Printer

    with closing(Project.open(config)) as project:
        plain, number = split_version(project, old)
        if new is None and number is None:
            raise ArgumentError(f"Name a version to compare with, as in {one_line(old)}@1.")
        new = new or plain
        before, after = _texts(project, old), _texts(project, new)
    templates = next(iter(before)), next(iter(after))
    others = [file for file in {**before, **after} if file not in templates]
    printer, is_same = Printer(sys.stdout), True
    for left, right in (templates, *((file, file) for file in others)):
        lines = difflib.unified_diff(
            _lines(before.get(left, "")),
            _lines(after.get(right, "")),
            f"{old} {left.name}",
            f"{new} {right.name}",
            lineterm="",
        )
        for index, line in enumerate(lines):
            printer.say(line, "bold" if index < 2 else _LINE_STYLES.get(line[0], ""))
            is_same = False
    if is_same:
        but = "" if [*before.values()] == [*after.values()] else ", but for a last line break"
        Printer(sys.stderr).say(f"{old} and {new} have the same text{but}.", "dim")


@app.command()
def restore(
    version: Annotated[str, typer.Argument(metavar="NAME@1", help="The version to go back to.")],
    config: options.ConfigOption = None,
) -> None:
    """Write a version into the prompt's file. What the file holds now is kept as a version."""
    from workbench.project import prompt_history
    from workbench.project.project import Project
    from workbench.project.prompt_files import named_version
    from workbench.reports.printer import Printer

    with closing(Project.open(config)) as project:
        if (stored := named_version(project, version)) is None:
            shown = one_line(version)
            raise ArgumentError(
                f"Name a version, as in {shown}@1. `workbench prompts log {shown}` lists them."
            )
        done = prompt_history.restore(project, stored)
    root, printer = project.root, Printer(sys.stdout)
    files = [file.relative_to(root) if file.is_relative_to(root) else file for file in done.written]
    if not files:
        printer.say(f"The file already holds {stored.label}.")
        return
    kept = f" The text before it is kept as {done.kept.label}." if done.kept else ""
    printer.say(f"Restored {stored.label} in {', '.join(map(str, files))}.{kept}")


def _texts(project: Project, name: str) -> dict[Path, str]:
    from workbench.project.prompt_files import named_version, prompt_files, version_texts
    from workbench.prompts.files import texts_with_partials

    if version := named_version(project, name):
        return version_texts(project, version)
    return texts_with_partials(*prompt_files(project, name))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _iso(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
