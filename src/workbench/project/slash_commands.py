"""The slash commands that the TUI and the line REPL share."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import UsageError, suggest
from workbench.core.shell import quoted

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation

_SWITCH = {"on": True, "off": False}


@dataclass(frozen=True)
class Command:
    """`run` gets the text after the name, and returns what to tell the user."""

    name: str
    usage: str
    help: str
    run: Callable[[Conversation, str], str]
    choices: Callable[[Conversation], Iterable[str]] = lambda conversation: ()


def split_command(line: str) -> tuple[str, str] | None:
    """Return the name and the argument of a typed command. A path or several lines is a message."""
    word, _, argument = line.strip().partition(" ")
    if word.startswith("/") and word[1:].isalpha() and "\n" not in line.strip():
        return word[1:].lower(), argument.strip()
    return None


def run_command(
    conversation: Conversation, name: str, argument: str, own: Iterable[str] = ()
) -> str:
    """Run a shared command. `own` names the front end's commands, for the nearest-name hint."""
    if name not in COMMANDS:
        known = [f"/{known}" for known in (*COMMANDS, *own)]
        raise UsageError(f"There is no command /{name}. {suggest(f'/{name}', known)}")
    conversation.project.refresh()
    return COMMANDS[name].run(conversation, argument)


def _toggle(conversation: Conversation, field: str, word: str, command: str) -> str:
    on = _SWITCH.get(word.lower()) if word else getattr(conversation.overrides, field) is False
    if on is None:
        raise UsageError(f"Write /{command} {COMMANDS[command].usage}.")
    conversation.change(**{field: on})
    return f"{field.capitalize()} {'on' if on else 'off'} from the next turn."


def _tools(conversation: Conversation, argument: str) -> str:
    if not argument or argument.lower() in _SWITCH:
        return _toggle(conversation, "tools", argument, "tools")
    name, _, word = argument.partition(" ")
    off = conversation.overrides.tools_off or ()
    on = _SWITCH.get(word.strip().lower()) if word else name in off
    if on is None:
        raise UsageError(f"Write /tools {name} on or /tools {name} off.")
    conversation.switch_tool(name, on)
    return f"{name} {'on' if on else 'off'} from the next turn."


def _memory(conversation: Conversation, argument: str) -> str:
    if argument.lower() != "clear":
        return _toggle(conversation, "memory", argument, "memory")
    from workbench.project.paused_turns import abandon_pauses

    abandon_pauses(conversation)  # the memory would drop them, and leave their traces `paused`
    conversation.memory.clear()
    return "Memory cleared. The traces stay."


def _model(conversation: Conversation, name: str) -> str:
    if name:
        conversation.change(model=name)
        return f"{name} answers from the next turn."
    known = ", ".join(conversation.project.model_names())
    return f"The model is {conversation.assistant.model_name}. Also: {known}, or PRESET:MODEL."


def _assistant(conversation: Conversation, name: str) -> str:
    if name:
        conversation.change(assistant=name)
        return f"{name} answers from the next turn."
    known = ", ".join(conversation.project.config.assistants) or "no others"
    return f"The assistant is {conversation.assistant.name}. Known: {known}."


def _system(conversation: Conversation, text: str) -> str:
    conversation.change(system=text or None, prompt=None)
    return "System prompt replaced." if text else "The assistant's own system prompt is back."


def _prompt(conversation: Conversation, name: str) -> str:
    conversation.change(prompt=name or None, system=None)
    return f"The system prompt is {name}." if name else "The assistant's own prompt is back."


def _prompt_names(conversation: Conversation) -> Iterable[str]:
    from workbench.prompts.files import find_prompts

    return find_prompts(conversation.project.prompts_folder)


def _attach(conversation: Conversation, path: str) -> str:
    if not path:
        conversation.attachments.clear()
        return "Nothing is attached. Write /attach PATH to add an image or a file."
    attachment = conversation.attach(_unquoted(path))
    return f"{attachment.name or path} goes with the next message."


def _save(conversation: Conversation, path: str) -> str:
    file = Path(_unquoted(path)).expanduser() if path else None
    if file and _holds_other_data(file):
        raise UsageError(f"{file} exists and is not a trace, so it is kept. Name another file.")
    return f"Saved. Play it with: workbench replay {quoted(str(conversation.save(file)))}"


def _holds_other_data(file: Path) -> bool:
    from workbench.traces.format import FORMAT

    try:
        with file.open("rb") if file.is_file() else io.BytesIO() as opened:
            start = opened.read(200)
    except OSError:  # saving says what is wrong
        return False
    return bool(start) and FORMAT.encode() not in start


def _new(conversation: Conversation, argument: str) -> str:
    conversation.start()
    return "A new conversation has started."


def _resume(conversation: Conversation, reference: str) -> str:
    conversation.resume(reference or None)
    return f"Conversation {conversation.id} goes on."


def _unquoted(path: str) -> str:
    """Terminals put quotes around a file that is dropped on them."""
    return path[1:-1] if path[0] in "'\"" and path[0] == path[-1] else path


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "tools",
            "[NAME] [on|off]",
            "Switch all tools, or one",
            _tools,
            lambda conversation: [*_SWITCH, *conversation.tool_switches()],
        ),
        Command(
            "memory",
            "[on|off|clear]",
            "Switch or clear memory",
            _memory,
            lambda _: [*_SWITCH, "clear"],
        ),
        Command(
            "rag",
            "[on|off]",
            "Switch retrieval",
            lambda conversation, word: _toggle(conversation, "retrieval", word, "rag"),
            lambda _: _SWITCH,
        ),
        Command("model", "[NAME]", "Switch the model", _model, lambda c: c.project.model_names()),
        Command(
            "assistant",
            "[NAME]",
            "Switch the assistant",
            _assistant,
            lambda c: c.project.config.assistants,
        ),
        Command("system", "[TEXT]", "Replace the system prompt, or restore it", _system),
        Command(
            "prompt",
            "[NAME]",
            "Use a file in prompts/ as the system prompt",
            _prompt,
            _prompt_names,
        ),
        Command("attach", "[PATH]", "Add an image or a file to the next message", _attach),
        Command("save", "[PATH]", "Save the conversation as a trace", _save),
        Command("new", "", "Start a new conversation", _new),
        Command(
            "resume",
            "[ID]",
            "Go on with a stored conversation",
            _resume,
            lambda conversation: [item.id for item in conversation.project.traces.conversations()],
        ),
    )
}
