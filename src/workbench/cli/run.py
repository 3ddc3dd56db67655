"""`workbench run`."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from workbench.cli import options
from workbench.cli.output import at_terminal, exit_status, print_json, summary_on_error
from workbench.cli.variables import VariablesOption, read_variables


def run(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="A prompt's name or path; or module:object[.method], which is a service, an "
            "agent, a workflow or a function.",
        ),
    ],
    variables: VariablesOption = None,
    trace: options.TraceOption = None,
    plain: Annotated[
        bool, typer.Option("--plain", help="Print plain lines, and never open the TUI.")
    ] = False,
    model: options.ModelOption = None,
    system: options.SystemOption = None,
    no_tools: options.NoToolsOption = False,
    no_memory: options.NoMemoryOption = False,
    no_rag: options.NoRagOption = False,
    set_keys: options.SetOption = None,
    assistant: options.AssistantOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run a prompt, a service, an agent or a workflow once.

    \b
    Examples:
      workbench run translate --var language=French --var input="Good morning"
      workbench run app:support.answer --var question="Where is my order?" --trace trace.json
    """
    from contextlib import closing

    from workbench.cli.target_run import TargetRun, run_plainly, run_with_panes
    from workbench.project.loading.targets import names_code
    from workbench.project.project import Project
    from workbench.traces.file import Trace, save_trace

    with summary_on_error(as_json), closing(Project.open(config)) as project:
        overrides = options.overrides_from(
            assistant, model, system, None, no_tools, no_memory, no_rag, set_keys
        )
        given = read_variables(variables, taken=overrides.variables)
        ran = TargetRun(project, target, given, overrides)
        if names_code(target) and at_terminal() and not (plain or as_json):
            run_with_panes(ran)
        else:
            run_plainly(ran, None if as_json else sys.stdout)
        invocation = ran.invocation
    if as_json:
        print_json(invocation.summary())
    if trace and ran.events:
        save_trace(Trace.of(ran.events), trace)
    raise typer.Exit(exit_status(invocation, ran.error))
