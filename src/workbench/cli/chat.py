"""`workbench chat`."""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Annotated

from workbench.cli import options
from workbench.cli.output import at_terminal
from workbench.cli.parameters import Argument, Option
from workbench.cli.variables import read_variables
from workbench.core.errors import UsageError

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation


def chat(
    conversation_id: Annotated[
        str | None,
        Argument(metavar="ID", help="With --resume: the start of a conversation's id."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the latest conversation, or with ID.")
    ] = False,
    named: Annotated[
        str | None,
        Option("--conversation", metavar="ID", help="Continue or start this conversation."),
    ] = None,
    plain: Annotated[bool, Option("--plain", help="Use the line REPL.")] = False,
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
) -> None:
    """Chat, with tools, sources, guardrails and usage in view.

    \b
    Examples:
      workbench chat
      workbench chat --model ollama:qwen3 --resume
      workbench chat --conversation customer-7 --context plan=free
    """
    if named is not None and resume:
        raise UsageError("Give either --conversation or --resume, not both.")
    if conversation_id and not resume:
        raise UsageError(
            "chat takes no message. To go on with a conversation write --resume ID; "
            "for one question use `workbench ask`."
        )

    with ExitStack() as cleanup:

        def open_conversation() -> Conversation:
            from workbench.project.conversation import Conversation
            from workbench.project.project import Project

            project = cleanup.enter_context(closing(Project.open(config)))
            overrides = options.overrides_from(
                assistant, model, system, prompt, no_tools, no_memory, no_rag, set_keys
            )
            conversation = Conversation(
                project, overrides, context=read_variables(context, "--context") or None
            )
            if resume:
                conversation.resume(conversation_id, keep_assistant=assistant is not None)
            elif named:
                conversation.start(named)
                if project.keeps_traces and (earlier := project.traces.turns(named)).ids:
                    conversation.unread = earlier
            conversation.assistant.check()
            return conversation

        if plain or not at_terminal():
            from workbench.repl.loop import run_repl

            run_repl(open_conversation())
        else:
            from workbench.tui.launch import run_chat

            run_chat(open_conversation)
