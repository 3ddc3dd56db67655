"""`workbench test`."""

from __future__ import annotations

from contextlib import closing
from functools import reduce
from itertools import product
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.options import refuse_flags
from workbench.cli.output import json_on_error

if TYPE_CHECKING:
    from workbench.core.overrides import Overrides

_SEVERAL = "Give it several times to compare."


def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Suite files or folders. The default is suites/."),
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Ask the real model.")] = False,
    update: Annotated[
        bool, typer.Option("--update", help="Ask the real model, and record its answers.")
    ] = False,
    match: Annotated[
        str | None,
        typer.Option("--match", "-k", metavar="TEXT", help="Only cases whose name has this text."),
    ] = None,
    stale: Annotated[
        bool, typer.Option("--stale", help="Run live only the cases that are stale.")
    ] = False,
    prompts: Annotated[
        list[str] | None,
        typer.Option("--prompt", metavar="NAME", help=f"A system prompt in prompts/. {_SEVERAL}"),
    ] = None,
    systems: Annotated[
        list[str] | None,
        typer.Option("--system", metavar="TEXT", help=f"A literal system prompt. {_SEVERAL}"),
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="NAME", help=f"A model. {_SEVERAL}")
    ] = None,
    set_keys: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key of the assistant's table. Give one key several times to compare.",
        ),
    ] = None,
    repeat: Annotated[
        int, typer.Option("--repeat", metavar="N", min=1, max=1000, help="Run each case N times.")
    ] = 1,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            "-j",
            metavar="N",
            min=1,
            max=256,
            help="How many live runs at once. The default is 4, or 1 for a model in this process.",
        ),
    ] = None,
    run_tools: Annotated[
        bool, typer.Option("--run-tools", help="Run the tools that have no stub, without asking.")
    ] = False,
    assistant: options.AssistantOption = None,
    no_tools: options.NoToolsOption = False,
    no_memory: options.NoMemoryOption = False,
    no_rag: options.NoRagOption = False,
    add: Annotated[
        str | None,
        typer.Option("--add", metavar="TRACE", help="Make a case of each turn, in PATH if given."),
    ] = None,
    contains: Annotated[
        list[str] | None,
        typer.Option("--contains", metavar="TEXT", help="With --add: words the answer must have."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="With --add: the case's name.")
    ] = None,
    turn: Annotated[
        int | None, typer.Option("--turn", metavar="N", min=1, help="With --add: only this turn.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="With --add: keep the conversation as one case.")
    ] = False,
    target: Annotated[
        str | None, typer.Option("--target", metavar="TARGET", help="With --add: the turn's code.")
    ] = None,
    command: Annotated[
        str | None,
        typer.Option("--command", metavar="TEXT", help="With --add: the recorded program to run."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="REGEX", help="With --command: text not to compare."),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML.")
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option("--csv", metavar="FILE", help="Also write CSV, with one row for each run."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Also write the grid as a page.")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Show the results as a grid.")] = False,
    runs: Annotated[bool, typer.Option("--runs", help="List the past live runs.")] = False,
    past: Annotated[
        str | None,
        typer.Option("--open", metavar="RUN", help="Show a past run's grid: its id, or last."),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="List only the cases that do not pass.")
    ] = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run suites of cases: offline from their recordings, or live.

    \b
    Examples:
      workbench test --add last --contains 391
      workbench test --add last --whole
      workbench test --add run.json --command "python app.py"
      workbench test
      workbench test --update --stale
      workbench test --live --prompt short --prompt long --model work --repeat 3
      workbench test --live --prompt short --prompt long --view
      workbench test --open last --html results.html
    """
    from workbench.cli import suite_grid
    from workbench.cli.suite_runs import (
        NewProgramCase,
        ReportOptions,
        add_cases,
        add_program_case,
        run_suites,
    )
    from workbench.experiments.suites.credentials import hidden
    from workbench.experiments.suites.suite_files import config_of_suites
    from workbench.project.project import Project

    changes: dict[str, object] = {
        "--prompt": prompts,
        "--system": systems,
        "--assistant": assistant,
        "--set": set_keys,
    }
    changes |= {"--no-tools": no_tools, "--no-memory": no_memory, "--no-rag": no_rag}
    several = {"--repeat": repeat > 1, "A second --model": len(models or ()) > 1}
    for_live = {"--model": models, "--jobs": jobs, "--run-tools": run_tools, "--stale": stale}
    if command is None:
        for_command = {"--ignore": ignore}
    else:
        for_command = {}
        del for_live["--run-tools"]
    view = view or (past is not None and not html)
    output = ReportOptions(as_json=as_json, quiet=quiet, junit=junit, csv=csv, html=html, view=view)
    with json_on_error(as_json, _empty_report, hidden):
        if runs or past is not None:
            running: dict[str, object] = {"PATH": paths, "--live": live, "--update": update}
            running |= {"--match": match, "--add": add, "--junit": junit, "--csv": csv, "-q": quiet}
            running |= {"--open": past, "--view": view, "--html": html} if runs else {}
            reason = f"does not go with {'--runs' if runs else '--open'}, which runs no case."
            refuse_flags({**running, **changes, **for_live, "--json": as_json and not runs}, reason)
        suite_grid.check_grid_flags(view=view, html=html, as_json=as_json)
        if add is None:
            for_add: dict[str, object]
            for_add = {"--contains": contains, "--name": name, "--turn": turn, "--target": target}
            for_add["--whole"] = whole
            refuse_flags(
                {**for_add, "--command": command is not None}, "is for a new case. Add --add TRACE."
            )
        else:
            refuse_flags(
                {"--live": live, "--update": update, "--match": match}, "does not go with --add."
            )
        refuse_flags(
            for_command, "is for a new case with a command. Add --add TRACE --command TEXT."
        )
        if command is not None:
            reason = "does not go with --command, which keeps the whole run."
            refuse_flags({"--turn": turn, "--target": target, "--whole": whole}, reason)
        if whole:
            refuse_flags(
                {"--target": target}, "does not go with --whole, which is for an assistant."
            )
        if not (live or update):
            refuse_flags({**changes, **for_live, **several}, "needs the real model. Add --live.")
        if update:
            reason = "does not go with --update, which records each case as its files describe it."
            refuse_flags({**changes, **several}, f"{reason} Use --live.")
        with closing(Project.open(config or config_of_suites(paths or []))) as project:
            if runs:
                return suite_grid.list_past_runs(project, as_json=as_json)
            if past is not None:
                return suite_grid.open_past_run(project, past, view=view, html=html)
            if add is not None and command is not None:
                new = NewProgramCase(command, name, contains or (), ignore or (), run_tools)
                raise typer.Exit(add_program_case(project, add, paths or [], output, new))
            if add is not None:
                status = add_cases(
                    project, add, paths or [], output, turn, name, contains, target, whole
                )
                raise typer.Exit(status)
            plan = None
            if live or update:
                from workbench.experiments.suites.live import LiveOptions

                shared = options.overrides_from(
                    assistant, no_tools=no_tools, no_memory=no_memory, no_rag=no_rag
                )
                variants = _variants(shared, prompts, systems, models, set_keys)
                plan = LiveOptions(variants=variants, repeat=repeat, jobs=jobs, update=update)
            status = run_suites(
                project, paths or [], output, plan, match=match, stale=stale, run_tools=run_tools
            )
    raise typer.Exit(status)


def _variants(
    shared: Overrides,
    prompts: list[str] | None,
    systems: list[str] | None,
    models: list[str] | None,
    set_keys: list[str] | None,
) -> list[Overrides]:
    """Return each combination of the values. A flag and the `--set` of its key are one choice."""
    from workbench.core.overrides import Overrides
    from workbench.project.overrides import read_set

    choices = {
        "prompt": [Overrides(prompt=name) for name in prompts or ()],
        "model": [Overrides(model=name) for name in models or ()],
    }
    choices["prompt"] += [Overrides(system=text) for text in systems or ()]
    for pair in set_keys or ():
        key = pair.partition("=")[0].strip()
        choices.setdefault("prompt" if key == "system" else key, []).append(read_set([pair]))
    variants: list[Overrides] = []
    for chosen in product(*filter(None, choices.values())):
        if (variant := reduce(or_, chosen, shared)) not in variants:
            variants.append(variant)
    return variants


def _empty_report() -> dict[str, object]:
    from workbench.reports.result_files import Report, as_json

    return as_json(Report(False, 0)) | {"passed": False}
