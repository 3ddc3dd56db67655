"""The chat's keys, and its own slash commands. The rest are in `project.slash_commands`."""

from __future__ import annotations

from typing import Literal, NamedTuple

from workbench.project.slash_commands import COMMANDS
from workbench.tui.widgets.key_bar import KeyHint


class ScreenCommand(NamedTuple):
    """An action of one part of the chat screen."""

    part: Literal["screen", "inspector", "branching"]
    action: str
    help: str = ""


SCREEN_COMMANDS = {
    "request": ScreenCommand("inspector", "request", "Show the exact request"),
    "timeline": ScreenCommand("inspector", "timeline", "Show or hide the timeline"),
    "rerun": ScreenCommand("branching", "edit", "Edit the turn and run it again"),
    "branches": ScreenCommand("branching", "branches", "Switch between branches, or compare them"),
    "case": ScreenCommand("branching", "save_case", "Save the turn as a test case"),
    "copy": ScreenCommand("inspector", "copy", "Copy the answer"),
    "lab": ScreenCommand("branching", "lab", "Open the prompt lab"),
    "problems": ScreenCommand("screen", "problems", "Show what is wrong with the project"),
    "help": ScreenCommand("screen", "help", "Show the keys and commands"),
    "quit": ScreenCommand("screen", "app.quit", "Quit"),
}
_DIALOGS = {
    ("model", ""): ScreenCommand("screen", "pick('model')"),
    ("assistant", ""): ScreenCommand("screen", "pick('assistant')"),
    ("resume", ""): ScreenCommand("screen", "browse"),
    ("save", ""): ScreenCommand("inspector", "save_trace"),
    ("memory", "show"): ScreenCommand("screen", "memory"),
}
NAMES = [f"/{name}" for name in (*COMMANDS, *SCREEN_COMMANDS)]
WRITING_KEYS = (
    KeyHint("F2", "tools"),
    KeyHint("F3", "memory"),
    KeyHint("F4", "rag"),
    KeyHint("F5", "request"),
    KeyHint("F6", "panes"),
    KeyHint("^R", "rerun"),
    KeyHint("^S", "save"),
    KeyHint("^T", "model"),
    KeyHint("F7", "timeline"),
    KeyHint("^F", "find"),
    KeyHint("^O", "browse"),
    KeyHint("^L", "prompt lab"),
    KeyHint("^Q", "quit"),
)


def screen_command(name: str, argument: str) -> ScreenCommand | None:
    """Return the screen's action for a command, or None when the conversation runs it."""
    return SCREEN_COMMANDS.get(name) or _DIALOGS.get((name, argument.lower()))


def hint_for(typed: str) -> str:
    """Return what the command being typed does, or the commands that it could become."""
    word = typed.partition(" ")[0].lower()
    matches = [word] if word in NAMES else [name for name in NAMES if name.startswith(word)]
    if len(matches) != 1:
        return " ".join(matches)
    name = matches[0][1:]
    if name in SCREEN_COMMANDS:
        return SCREEN_COMMANDS[name].help
    return f"{matches[0]} {COMMANDS[name].usage} · {COMMANDS[name].help}"
