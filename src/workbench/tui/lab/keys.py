"""The lab's keys, and its help."""

from __future__ import annotations

from textual.binding import Binding

from workbench.tui.dialogs.help import help_dialog
from workbench.tui.dialogs.viewer import Viewer
from workbench.tui.widgets.key_bar import KeyHint


def _key(key: str, action: str, tooltip: str) -> Binding:
    return Binding(key, action, priority=True, tooltip=tooltip)


LAB_BINDINGS = (
    _key("ctrl+r", "run", "Run the prompt, saved or not"),
    _key("ctrl+g", "run_many", "Run it on the pinned turns, those marked bad, or a suite"),
    _key("ctrl+s", "save", "Save the prompt"),
    _key("ctrl+o", "choose", "Open another prompt, or start a new one"),
    _key("ctrl+e", "edit_outside", "Save, and edit the file in $EDITOR"),
    _key("ctrl+t", "model", "Choose the model"),
    _key("f1", "help", "Help: the lab's keys"),
    _key("f2", "other_file", "Switch between skprompt.txt and config.json"),
    _key("f3", "flip", "Show the answers, or the messages and settings"),
    _key("f4", "versions", "Go back to an earlier version's text"),
    _key("f5", "request", "Show the last run's exact request"),
    _key("f6", "turn(1)", "Go to the next pinned turn"),
    _key("shift+f6", "turn(-1)", "Go to the pinned turn before"),
    _key("f7", "zoom", "Enlarge the part that has the focus"),
    Binding("escape", "escape", "back", tooltip="Stop the run; otherwise leave the lab"),
)
HINTS = {
    "run": KeyHint("^R", "run"),
    "run_many": KeyHint("^G", "run many"),
    "save": KeyHint("^S", "save"),
    "turn": KeyHint("F6", "next"),
    "flip": KeyHint("F3", "messages"),
    "escape": KeyHint("esc", "back"),
    "versions": KeyHint("F4", "versions"),
    "other_file": KeyHint("F2", "config"),
    "choose": KeyHint("^O", "prompts"),
    "edit_outside": KeyHint("^E", "$EDITOR"),
    "model": KeyHint("^T", "model"),
    "request": KeyHint("F5", "request"),
    "zoom": KeyHint("F7", "zoom"),
}
"""By their actions, the most needed first."""
_NOTES = {
    "Turns": "A run has the turn's history, sources and tool results, and is kept as its branch. "
    "A call with no recorded result asks before it runs. In a transcript, l opens a turn here, "
    "and P pins it",
    "Versions": "Each text that you run gets a number, saved or not",
    "Messages": "They follow what you type. No model, function or hook runs for them: ‹name› "
    "stands for an empty variable, or for a function that has not run yet",
    "Roles": "An assistant's system prompt is sent as one, with the assistant's tools and "
    'variables. In any other prompt, text with no <message role="…"> tag is the user\'s message',
    "Variables": "Write a list or an object as JSON",
    "Settings": "A setting goes straight into the prompt's text, and Ctrl+Z there takes it back",
}


def lab_help() -> Viewer:
    keys = {key.key.title(): key.tooltip for key in LAB_BINDINGS}
    tab = {"Tab  Shift+Tab": "Go to the next part, the part before"}
    return help_dialog(keys={"Keys": tab | keys, "Good to know": _NOTES})
