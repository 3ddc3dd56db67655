"""`workbench ask`."""

from __future__ import annotations

import sys
from typing import Annotated

from workbench.cli import options
from workbench.cli.output import exit_status, print_json, summary_on_error
from workbench.cli.parameters import Argument, Option
from workbench.cli.piped_input import with_piped_input
from workbench.cli.variables import read_variables


def ask(
    text: Annotated[str, Argument(metavar="TEXT", help="Piped input is appended.")] = "",
    conversation_id: Annotated[
        str | None,
        Option("--conversation", metavar="ID", help="Continue or start this conversation."),
    ] = None,
    attach: Annotated[
        list[str] | None,
        Option("--attach", metavar="PATH", help="Send an image or a file too. Repeatable."),
    ] = None,
    trace: options.TraceOption = None,
    assistant: options.AssistantOption = None,
    model: options.ModelOption = None,
    system: options.SystemOption = None,
    prompt: options.PromptOption = None,
    no_tools: options.NoToolsOption = False,
    no_memory: options.NoMemoryOption = False,
    no_rag: options.NoRagOption = False,
    set_keys: options.SetOption = None,
    context: options.ContextOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Ask one question and print the answer.

    \b
    Examples:
      workbench ask "What is 17 * 23?" --trace trace.json
      git diff | workbench ask "Write a commit message" --no-rag
    """
    from contextlib import closing

    from workbench.project.conversation import Conversation
    from workbench.project.project import Project
    from workbench.repl.turns import run_turn

    with summary_on_error(as_json), closing(Project.open(config)) as project:
        message = with_piped_input(text)
        overrides = options.overrides_from(
            assistant, model, system, prompt, no_tools, no_memory, no_rag, set_keys
        )
        conversation = Conversation(
            project, overrides, context=read_variables(context, "--context") or None
        )
        conversation.start(conversation_id)
        for path in attach or ():
            conversation.attach(path)
        turn = run_turn(conversation, message, answer_to=None if as_json else sys.stdout)
    if as_json:
        print_json(turn.invocation.summary())
    if trace:
        conversation.save(trace)
    sys.exit(exit_status(turn.invocation, turn.error))
