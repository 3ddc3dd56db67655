"""The help: every key and command."""

from __future__ import annotations

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from workbench.project.slash_commands import COMMANDS
from workbench.tui.chat.commands import SCREEN_COMMANDS
from workbench.tui.dialogs.viewer import Page
from workbench.tui.widgets.item_list import Item
from workbench.tui.widgets.items import SPACE, heading

Keys = dict[str, dict[str, str]]

_OWN: dict[str, Keys] = {
    "chat": {
        "Writing": {
            "Enter": "Send. Ctrl+J or Shift+Enter makes a new line",
            "↑ ↓": "What you sent before; in an empty chat, the suggestions",
            "Esc": "Stop the turn, or its wait for embeddings; otherwise go back to the editor",
            "Shift+Tab": "Go to the transcript",
        },
        "The next turn": {
            "F2  F3  F4": "Switch tools, memory, retrieval",
            "F8": "Show the memory, and clear it",
            "Ctrl+T  Ctrl+G": "Choose the model, the assistant",
            "Ctrl+N  Ctrl+O": "Start a new conversation, open a stored one",
            "Ctrl+L": "Open the prompt lab",
        },
    },
    "replay": {
        "Playing": {
            "← →": "Step back, step on. From a pane, use , and .",
            "Space": "Play or pause",
            "+ -": "Faster, slower",
            "0  $": "Go to the start, the end",
            "q": "Quit",
        },
    },
    "run": {"Running": {"Esc": "Stop", "q": "Quit"}},
}
_SHARED: Keys = {
    "In the transcript, the timeline and the panes": {
        "↑ ↓  PgUp PgDn": "Move. The panes show the turn that the cursor is in",
        "[ ]": "The turn before, the turn after",
        "Enter": "Open a step or a passage; unfold reasoning; flip a tool's switch",
        "e": "Edit the message, prompt, tool result, model or a setting, and rerun from here",
        "b": "Switch between branches, or compare them",
        "c": "Go on chatting from this turn",
        "t": "Save this turn as a test case",
        "r  y  z": "Show the request; copy; fill the screen with this part",
    },
    "Anywhere": {
        "Tab  F6": "The next part of the screen, the next pane",
        "F5": "The exact request, its HTTP body, and the response",
        "F7  Ctrl+B": "Show or hide the timeline, the panes",
        "Ctrl+R": "Edit and rerun the selected turn",
        "Ctrl+S  Ctrl+Y": "Save the trace, copy the answer",
        "Ctrl+P": "Every command by name, and the themes",
        "Ctrl+Q": "Quit",
    },
}


def help_pages(screen: str) -> list[Page]:
    pages = [Page("Keys", lambda: _sections(_OWN[screen] | _SHARED, 16))]
    if screen == "chat":
        shared = {f"/{name} {command.usage}": command.help for name, command in COMMANDS.items()}
        own = {f"/{name}": words for name, (_, words) in SCREEN_COMMANDS.items()}
        commands = {"Typed in the editor (Tab completes; a paste is never a command)": shared | own}
        pages.append(Page("Commands", lambda: _sections(commands, 24)))
    return pages


def _sections(sections: Keys, key_width: int) -> Iterator[Item]:
    for title, keys in sections.items():
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        table.add_column(width=key_width, style="bold")
        for key, what in keys.items():
            table.add_row(Text(key), Text(what))
        yield from (heading(title), Item(table), SPACE)
