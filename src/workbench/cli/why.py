"""`workbench why`."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workbench.cli import options
from workbench.cli.output import json_on_error, print_json
from workbench.cli.replay import TraceArgument
from workbench.core.errors import UsageError
from workbench.project.prints import diverted_prints

if TYPE_CHECKING:
    from workbench.experiments.why.forecast import Forecast
    from workbench.experiments.why.inquiry import Inquiry
    from workbench.reports.printer import Printer


def why(
    reference: TraceArgument,
    says: Annotated[
        str | None, typer.Option("--says", metavar="TEXT", help="The answer has these words.")
    ] = None,
    lacks: Annotated[
        str | None, typer.Option("--lacks", metavar="TEXT", help="The answer lacks these words.")
    ] = None,
    regex: Annotated[
        str | None, typer.Option("--regex", metavar="RE", help="The answer matches this pattern.")
    ] = None,
    calls: Annotated[
        str | None, typer.Option("--calls", metavar="TOOL", help="The model calls this tool.")
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option("--judge", metavar="RUBRIC", help="A model finds this true of the answer."),
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(
            "--step", metavar="STEP", help="The model call, turn or tool call to explain."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            "--since", metavar="GOOD_TRACE", help="Search only what differs from this trace."
        ),
    ] = None,
    model: options.ModelOption = None,
    judge_model: Annotated[
        str | None,
        typer.Option(
            "--judge-model", metavar="NAME", help="The judge. The default is the trace's model."
        ),
    ] = None,
    budget: Annotated[
        int, typer.Option("--budget", metavar="CALLS", min=1, help="The limit on model calls.")
    ] = 100,
    jobs: Annotated[
        int | None,
        typer.Option(
            "--jobs",
            metavar="N",
            min=1,
            help="How many trials at once. The default is 4, or 1 for a model in this process.",
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Accept the cost, and let the provider run its tools.")
    ] = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find which prompt line, source, earlier turn or tool caused an answer, and prove it.

    \b
    Examples:
      workbench why last --says "90 days"
      workbench why last --calls refund
      workbench why last --lacks "30 days"
      workbench why bad.json --since good.json --judge "The answer is rude."
    """
    from workbench.experiments.why.inquiry import Inquiry
    from workbench.experiments.why.symptoms import Symptom
    from workbench.project.project import Project
    from workbench.project.state.references import open_trace
    from workbench.reports.printer import Printer
    from workbench.reports.why import finding_lines

    flags: dict[Literal["says", "lacks", "regex", "calls", "judge"], str | None]
    flags = {"says": says, "lacks": lacks, "regex": regex, "calls": calls, "judge": judge}
    with json_on_error(as_json, lambda: {"verdict": None, "causes": []}):
        given = [Symptom(kind, text) for kind, text in flags.items() if text is not None]
        if len(given) != 1:
            raise UsageError("Give one of --says, --lacks, --regex, --calls and --judge.")
        if judge_model is not None and judge is None:
            raise UsageError("--judge-model is for a rubric. Add --judge.")
        trace, good = open_trace(reference, config), since and open_trace(since, config)
        with closing(Project.open(config)) as project, diverted_prints():
            inquiry = Inquiry(
                project,
                trace,
                given[0],
                step=step,
                since=good or None,
                model=model,
                judge_model=judge_model,
                budget=budget,
                jobs=jobs,
            )
            is_whole = _run(inquiry, yes)
            finding = inquiry.finding()
    if as_json:
        print_json(finding.as_json())
    else:
        Printer(sys.stdout).print(*finding_lines(finding))
    raise typer.Exit(0 if is_whole else 130)


def _run(inquiry: Inquiry, yes: bool) -> bool:
    """Say whether it ran to its end."""
    import asyncio

    from workbench.core.concurrency import run_sync
    from workbench.repl.turns import ask_secret
    from workbench.reports.live import LiveDisplay
    from workbench.storage.stdin import can_ask_at_terminal

    if inquiry.forecast is None:
        return True
    with closing(LiveDisplay(sys.stderr)) as display:
        printer = display.printer
        printer.say(f"Why {inquiry.question}", "bold")
        _agree(inquiry.forecast, printer, yes)

        async def secret(place: str) -> str:
            return await ask_secret(display, place)

        try:
            run_sync(inquiry.run(display, secret if can_ask_at_terminal() else None))
        except (KeyboardInterrupt, asyncio.CancelledError):
            return False
    printer.say("")
    return True


def _agree(forecast: Forecast, printer: Printer, yes: bool) -> None:
    from workbench.core.concurrency import run_sync
    from workbench.repl.turns import ask_line
    from workbench.storage.stdin import can_ask_at_terminal

    printer.say(forecast.words, "dim")
    if forecast.warning:
        printer.say(forecast.warning, "yellow")
    if yes or not (forecast.warning or forecast.is_much):
        return
    if can_ask_at_terminal():
        if run_sync(ask_line("Go on? [y]es or [n]o: ")).lower() not in ("y", "yes"):
            raise UsageError("No model was asked.", code="declined")
    elif forecast.warning:
        raise UsageError(
            f"{forecast.warning} Pass --yes, or run at a terminal and answer yes.",
            code="tool_not_allowed",
        )
