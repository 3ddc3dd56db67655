"""The chat's help."""

from __future__ import annotations

from workbench.project.slash_commands import COMMANDS
from workbench.tui.branches.branching import BRANCHING_HELP
from workbench.tui.chat.commands import SCREEN_COMMANDS
from workbench.tui.dialogs.help import help_dialog
from workbench.tui.dialogs.viewer import Viewer
from workbench.tui.inspector.widget import INSPECTOR_HELP

_KEYS = {
    "Writing": {
        "Enter": "Send, or queue during an answer. Ctrl+J or Shift+Enter makes a new line",
        "@path": "Attach a file to this message. Tab completes the path",
        "↑ ↓": "What you sent before; in an empty chat, the suggestions",
        "Esc": "Stop the turn, or its wait for embeddings; otherwise go back to the editor",
        "Shift+Tab": "Go to the transcript, or to the timeline if that is shown",
    },
    "The next turn": {
        "F2  F3  F4": "Switch tools, memory, retrieval",
        "F8": "Show the memory, and clear it",
        "Ctrl+T  Ctrl+G": "Choose the model, the assistant",
        "Ctrl+N  Ctrl+O": "Start a new conversation; browse the traces, and resume one",
        "Ctrl+L": "Open the prompt lab",
    },
}


def chat_help() -> Viewer:
    shared = {f"/{name} {command.usage}": command.help for name, command in COMMANDS.items()}
    own = {f"/{name}": command.help for name, command in SCREEN_COMMANDS.items()}
    return help_dialog(
        keys=_KEYS | BRANCHING_HELP | INSPECTOR_HELP,
        commands={"Typed in the editor (Tab completes; a paste is never a command)": shared | own},
    )
