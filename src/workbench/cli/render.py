"""`workbench render`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import options
from workbench.cli.output import print_json
from workbench.cli.variables import VariablesOption, read_variables
from workbench.project.prints import diverted_prints

if TYPE_CHECKING:
    from collections.abc import Sequence

    from workbench.core.chat import ChatSettings
    from workbench.core.jsondata import JsonObject
    from workbench.core.messages import Message
    from workbench.core.overrides import Overrides
    from workbench.project.loading.prompts import ProjectPrompt
    from workbench.project.project import Project


def render(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="A name in prompts/, or a path.")],
    variables: VariablesOption = None,
    model: options.ModelOption = None,
    assistant: options.AssistantOption = None,
    set_keys: options.SetOption = None,
    config: options.ConfigOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show the messages that a prompt makes, with no model call.

    An assistant's system prompt is shown as that assistant sends it, with its variables.

    \b
    Examples:
      workbench render translate --var language=French --var input="Good morning"
      workbench render plugins/WriterPlugin/ShortPoem --var input=rain --json
    """
    from contextlib import closing

    from workbench.cli.target_run import terminal_approver
    from workbench.core import gate
    from workbench.core.concurrency import run_sync
    from workbench.core.payloads import PromptInput
    from workbench.project.project import Project
    from workbench.reports.live import LiveDisplay

    with closing(Project.open(config)) as project, closing(LiveDisplay(sys.stderr)) as display:
        overrides = options.overrides_from(assistant, model, set_keys=set_keys)
        opened, defaults, over = _open(project, prompt, overrides)
        given = {**overrides.variables, **read_variables(variables, taken=overrides.variables)}
        # The step is there to carry warnings and hooks' changes to the display.
        with diverted_prints(), gate.listening(display), gate.span(PromptInput()):
            messages = run_sync(opened.render(given, terminal_approver(display), defaults=defaults))
    settings = opened.settings.as_json() | over.as_json()
    if as_json:
        usual = {"temperature": None, "max_tokens": None}
        print_json({"messages": list(map(_as_json, messages)), "settings": usual | settings})
    else:
        _print(messages, settings)


def _open(
    project: Project, name: str, overrides: Overrides
) -> tuple[ProjectPrompt, JsonObject, ChatSettings]:
    """Return the prompt, and the variables and the settings that its assistant adds."""
    from workbench.core.overrides import Overrides
    from workbench.project.loading.assistant import assistant_of_prompt
    from workbench.project.loading.prompts import SystemPrompt, open_prompt
    from workbench.project.overrides import refuse_overrides

    refuse_overrides(overrides, "a prompt's messages", "keys", "system", "prompt")
    if overrides.assistant:
        overrides |= Overrides(prompt=name)
    if owner := assistant_of_prompt(project, name, overrides):
        return SystemPrompt(project, name, owner.overrides), owner.variables, owner.settings
    return open_prompt(project, name, overrides), {}, overrides.settings


def _as_json(message: Message) -> JsonObject:
    others = {key: value for key, value in message.stored.items() if key not in ("role", "text")}
    return {"role": message.role, "content": message.text, **others}


def _print(messages: Sequence[Message], settings: JsonObject) -> None:
    from workbench.core.messages import UserMessage
    from workbench.core.text import one_line
    from workbench.core.tokens import estimate_message_tokens
    from workbench.reports.printer import Printer
    from workbench.view.figures import plural

    printer = Printer(sys.stdout)
    for number, message in enumerate(messages):
        printer.print(*[[]] * bool(number), [(f"[{message.role}]", "bold cyan")])
        printer.quote(message.text.removesuffix("\n"))
        for attachment in message.attachments if isinstance(message, UserMessage) else ():
            printer.say(f"+ {one_line(attachment.url or attachment.media_type)}", "dim")
    facts = [f"about {plural(sum(map(estimate_message_tokens, messages)), 'token')}"]
    facts += [
        f"{key} {one_line(str(value), 40)}"
        for key, value in settings.items()
        if key != "service_id"
    ]
    Printer(sys.stderr).say("  " + " · ".join(facts), "dim")
