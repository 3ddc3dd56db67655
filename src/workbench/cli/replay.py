"""`workbench replay`."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import at_terminal, print_json, summary_on_error
from workbench.cli.variables import VariablesOption, read_variables
from workbench.core.errors import UsageError
from workbench.project.prints import diverted_prints

if TYPE_CHECKING:
    from workbench.core.invocation import Invocation
    from workbench.core.jsondata import JsonObject
    from workbench.core.overrides import Overrides
    from workbench.core.steps import Step
    from workbench.project.project import Project
    from workbench.rerun.engine import Rerun
    from workbench.rerun.subjects import RecordedTurn
    from workbench.traces.file import Trace

TraceArgument = Annotated[
    str, typer.Argument(metavar="TRACE", help="A file, the start of a stored id, or last.")
]


def replay(
    reference: TraceArgument,
    plain: Annotated[bool, typer.Option("--plain", help="Print it instead of playing it.")] = False,
    steps: Annotated[bool, typer.Option("--steps", help="List its steps by address.")] = False,
    tokens: Annotated[
        bool, typer.Option("--tokens", help="Show where the input tokens went.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Run today's code against the recorded answers.")
    ] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Rerun it, and ask the model for what has changed.")
    ] = False,
    turn: Annotated[
        int | None, typer.Option("--turn", metavar="N", min=1, help="Only this turn, from 1.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="STEP", help="Ask the model again from here on.")
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            "--agent", metavar="NAME", help="Rerun only this agent of a recorded program."
        ),
    ] = None,
    carry: Annotated[
        bool,
        typer.Option("--carry-forward", help="Send each later turn the new answers before it."),
    ] = False,
    message: Annotated[
        str | None, typer.Option("--message", metavar="TEXT", help="Replace the user's message.")
    ] = None,
    variables: VariablesOption = None,
    results: Annotated[
        list[str] | None,
        typer.Option("--result", metavar="STEP=TEXT", help="Replace a tool's result. Repeatable."),
    ] = None,
    run_tools: Annotated[
        bool, typer.Option("--run-tools", help="Run new tool calls without asking.")
    ] = False,
    context: options.ContextOption = None,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Rerun the recorded messages, not the project.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(
            "--target", metavar="TARGET", help="The code to rerun, as for `workbench run`."
        ),
    ] = None,
    save_as: options.TraceOption = None,
    assistant: options.AssistantOption = None,
    model: options.ModelOption = None,
    system: options.SystemOption = None,
    prompt: options.PromptOption = None,
    set_keys: options.SetOption = None,
    no_tools: options.NoToolsOption = False,
    no_memory: options.NoMemoryOption = False,
    no_rag: options.NoRagOption = False,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Play a trace, check it, or rerun it with a change.

    \b
    Examples:
      workbench replay last
      workbench replay trace.json --check
      workbench replay last --live --system "Answer in one sentence."
      workbench replay last --live --from chat#1 --model local
      workbench replay chat.json --live --turn 1 --message "Hello" --carry-forward
    """
    from workbench.project.state.references import open_around, open_trace

    for_live = {"--from": start, "--result": results, "--run-tools": run_tools}
    for_live |= {"--as-recorded": as_recorded, "--context": context, "--carry-forward": carry}
    for_live |= {"--agent": agent}
    for_reruns: dict[str, object] = {
        "--assistant": assistant,
        "--model": model,
        "--system": system,
        "--prompt": prompt,
    }
    for_reruns |= {"--message": message, "--target": target, "--var": variables, "--set": set_keys}
    switches = {"--no-tools": no_tools, "--no-memory": no_memory, "--no-rag": no_rag}
    with summary_on_error(as_json):
        if check + live + steps + tokens > 1:
            raise UsageError("Give only one of --check, --live, --steps and --tokens.")
        if not live:
            options.refuse_flags(for_live, "is for a rerun. Add --live.")
        if not live and not check:
            flags = {**for_reruns, **switches, "--trace": save_as}
            options.refuse_flags(flags, "is for a rerun. Add --live or --check.")
        if target:
            of_messages = {"--as-recorded": as_recorded, "--agent": agent}
            options.refuse_flags(of_messages, "reruns recorded messages. Leave out --target.")
        if options.is_same_file(reference, save_as):
            raise UsageError("A rerun never changes its original. Give --trace another file.")
        trace = open_trace(reference, config)
        if turn and turn > len(trace.turns):
            raise UsageError(f"--turn is {turn}, and the trace has only {len(trace.turns)}.")
        turns = trace.turns[turn - 1 : turn] if turn else trace.turns
        if tokens:
            return _show_tokens(trace, turns, reference, config, as_json)
        if not live and not check:
            return _show(trace, turns, reference, config, plain, steps, as_json)

        from workbench.core import gate
        from workbench.core.overrides import Overrides
        from workbench.project.project import Project
        from workbench.rerun.subjects import RecordedTurn, is_own_turn
        from workbench.traces.addresses import find_step
        from workbench.view.program_agents import ProgramAgents

        if carry and len(trace.turns) == 1 and not Path(reference).is_file():
            trace, turn = open_around(trace, config)
        named = [trace.turns[turn - 1].step] if turn else []
        turns = trace.turns[turn - 1 :] if carry and turn else turns
        # A case's recording also holds what its judges and its simulated user asked.
        roots = [one.step for one in turns if is_own_turn(one.step)] or [turns[0].step]
        calls = None
        if agent is not None:
            calls = ProgramAgents(trace.tree.roots).named(agent).calls
            if not (roots := [root for root in roots if any(c.root is root for c in calls)]):
                raise UsageError(f"The agent {agent!r} has no part in turn {turn}.")
        overrides = options.overrides_from(
            assistant, model, system, prompt, no_tools, no_memory, no_rag, set_keys=set_keys
        )
        overrides |= Overrides(
            message=message,
            variables=read_variables(variables, taken=overrides.variables),
            results={
                find_step(named or roots, step).id: text
                for step, text in map(_step_and_text, results or ())
            },
        )
        first = find_step(named or roots, start) if start else None
        subjects = [
            RecordedTurn(trace, root, first, target, as_recorded, agent_calls=calls)
            for root in roots
        ]
        tool_context = gate.providing(read_variables(context, "--context") or None)
        with closing(Project.open(config)) as project, diverted_prints(), tool_context:
            rerun = _rerun(project, subjects, overrides, live, run_tools, carry, *named)
    _report(rerun, live, as_json)
    if save_as:
        from workbench.traces.file import save_trace

        save_trace(rerun.trace, save_as)
    raise typer.Exit(_status(rerun, live))


def _step_and_text(given: str) -> tuple[str, str]:
    step, equals, text = given.partition("=")
    if not equals:
        raise UsageError("Write --result as STEP=TEXT, as in --result tool:add=42.")
    return step, text


def _show(
    trace: Trace,
    turns: list[Invocation],
    title: str,
    config: Path | None,
    plain: bool,
    steps: bool,
    as_json: bool,
) -> None:
    from workbench.reports.outline import outline_lines, step_summaries
    from workbench.reports.printer import Printer

    roots = [turn.step for turn in turns]
    running = {root.id for root in roots if root.runs_elsewhere}
    shown = trace if len(turns) == len(trace.turns) else trace.only(*roots)
    if as_json:
        print_json(_summary(turns[-1]) | ({"steps": step_summaries(roots)} if steps else {}))
    elif steps:
        Printer(sys.stdout).print(*outline_lines(roots))
    elif plain or not at_terminal():
        from workbench.reports.plain import print_trace

        print_trace(shown.events, Printer(sys.stdout), running)
    else:
        from workbench.tui.launch import run_replay

        run_replay(shown, config, title=title, running=running)


def _show_tokens(
    trace: Trace, turns: list[Invocation], reference: str, config: Path | None, as_json: bool
) -> None:
    from workbench.project.state.references import open_store
    from workbench.reports.printer import Printer
    from workbench.reports.tokens import TokenReport
    from workbench.traces.totals import Reruns

    roots, reruns = [turn.step for turn in turns], Reruns()
    if not os.path.isfile(reference):  # a file is read without the store
        with closing(open_store(config)) as store:
            reruns = store.reruns(root.id for root in roots)
    report = TokenReport(roots, trace.tree.roots, reruns)
    if as_json:
        print_json(report.as_json())
    else:
        out = Printer(sys.stdout)
        out.print(*report.lines(out.console.width if out.is_terminal else 200))


def _summary(turn: Invocation) -> JsonObject:
    if turn.status != "running" or turn.step.runs_elsewhere:
        return turn.summary()
    error = {"code": "interrupted", "message": "The trace ends before the invocation does."}
    if turn.step.is_paused:
        error = {"code": "paused", "message": "The turn waits for a person."}
    return turn.summary() | {"status": "cancelled", "error": error}


def _rerun(
    project: Project,
    subjects: list[RecordedTurn],
    overrides: Overrides,
    live: bool,
    run_tools: bool,
    carry: bool,
    edited: Step | None = None,
) -> Rerun:
    from workbench.core.concurrency import run_sync
    from workbench.repl.turns import ask_consent, ask_secret
    from workbench.reports.live import LiveDisplay
    from workbench.rerun.engine import rerun_turns
    from workbench.rerun.policy import RerunPolicy
    from workbench.storage.stdin import can_ask_at_terminal

    if not live:
        return run_sync(rerun_turns(project, subjects, overrides, offline=True))
    can_ask = can_ask_at_terminal()
    with closing(LiveDisplay(sys.stderr)) as display:
        policy = RerunPolicy(
            run=run_tools,
            ask=partial(ask_consent, display) if can_ask else None,
            ask_secret=partial(ask_secret, display) if can_ask else None,
        )
        return run_sync(
            rerun_turns(
                project, subjects, overrides, policy, listener=display, carry=carry, edited=edited
            )
        )


def _report(rerun: Rerun, live: bool, as_json: bool) -> None:
    from workbench.reports.diff import render_check, render_diff
    from workbench.reports.plain import answer_text, closing_lines
    from workbench.reports.printer import Printer

    out, err = Printer(sys.stdout), Printer(sys.stderr)
    for remark in rerun.remarks:
        err.print([("Note: ", "bold yellow"), (remark, "")])
    if as_json:
        passed = {} if live else {"passed": _status(rerun, live) == 0}
        print_json(_summary(rerun.invocation) | passed | {"diff": rerun.diff.as_json()})
    elif live:
        out.console.print(render_diff(rerun.diff, before="recorded", after="rerun"), soft_wrap=True)
        out.say("")
        if (answer := answer_text(rerun.invocation)) is not None:
            out.print([("assistant  ", "bold magenta"), (answer, "")])
        out.print(*closing_lines(rerun.invocation))
    elif rerun.left_recording and not rerun.diff.first:
        out.print([("✗ ", "red"), (str(rerun.left_recording), "")])
    else:
        out.console.print(render_check(rerun.diff), soft_wrap=True)


def _status(rerun: Rerun, live: bool) -> int:
    """A check that reproduces a failure has passed; a live rerun fails as an invocation does."""
    from workbench.core.invocation import Invocation

    if not live:
        return 1 if rerun.diff.first or rerun.left_recording else 0
    ended_badly = [
        turn
        for turn in rerun.diff.turns
        if turn.after and (turn.after.status != "ok" or Invocation(turn.after).incomplete)
    ]
    if any(turn.after and turn.after.status == "cancelled" for turn in ended_badly):
        return 130
    for turn in ended_badly:
        calls = [step for step in turn.after.walk() if step.start.gated] if turn.after else []
        if turn.outputs or not all(step.reused for step in calls):
            return 2 if isinstance(rerun.error, UsageError) else 1
    return 0
