"""The slash commands that only the chat screen has. The rest are in `project.commands`."""

from __future__ import annotations

from workbench.project.slash_commands import COMMANDS

SCREEN_COMMANDS = {
    "request": ("request", "Show the exact request"),
    "timeline": ("timeline", "Show or hide the timeline"),
    "rerun": ("edit", "Edit the turn and run it again"),
    "branches": ("branches", "Switch between branches, or compare them"),
    "case": ("save_case", "Save the turn as a test case"),
    "copy": ("copy", "Copy the answer"),
    "lab": ("lab", "Open the prompt lab"),
    "problems": ("problems", "Show what is wrong with the project"),
    "help": ("help", "Show the keys and commands"),
    "quit": ("app.quit", "Quit"),
}
"""Each name's action and help."""

_DIALOGS = {
    ("model", ""): "pick_model",
    ("assistant", ""): "pick_assistant",
    ("resume", ""): "pick_conversation",
    ("save", ""): "save_trace",
    ("memory", "show"): "memory",
}
NAMES = [f"/{name}" for name in (*COMMANDS, *SCREEN_COMMANDS)]


def action_for(name: str, argument: str) -> str | None:
    """Return the screen's action for a command, or None when the conversation runs it."""
    own = SCREEN_COMMANDS.get(name)
    return own[0] if own else _DIALOGS.get((name, argument.lower()))


def hint_for(typed: str) -> str:
    """Return what the command being typed does, or the commands that it could become."""
    word = typed.partition(" ")[0].lower()
    matches = [word] if word in NAMES else [name for name in NAMES if name.startswith(word)]
    if len(matches) != 1:
        return " ".join(matches)
    name = matches[0][1:]
    if name in SCREEN_COMMANDS:
        return SCREEN_COMMANDS[name][1]
    return f"{matches[0]} {COMMANDS[name].usage} · {COMMANDS[name].help}"
