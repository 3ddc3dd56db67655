"""The REPL's input line: history, completion, and the state of the toggles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.styles import Style

from workbench.core.errors import WorkbenchError
from workbench.core.text import one_line
from workbench.project.conversation import Conversation
from workbench.project.slash_commands import COMMANDS
from workbench.project.state.typed_history import TypedHistory
from workbench.storage.stdin import standard_input
from workbench.terminal.signals import ending_status, stopped_by


def typed_lines(
    conversation: Conversation, own_commands: Mapping[str, str]
) -> Iterator[tuple[str, bool]]:
    """Yield each entry, and whether it began with a paste, until Ctrl+D."""
    history = TypedHistory(conversation.project.state)
    keys = KeyBindings()
    pasted = False

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add(Keys.BracketedPaste)
    def paste(event: KeyPressEvent) -> None:
        nonlocal pasted
        pasted = pasted or not event.current_buffer.document.text_before_cursor.strip()
        event.current_buffer.insert_text(event.data.replace("\r\n", "\n").replace("\r", "\n"))

    session: PromptSession[str] = PromptSession(
        [("bold ansicyan", "you  ")],
        history=InMemoryHistory(history.entries()),
        completer=_CommandCompleter(conversation, own_commands),
        key_bindings=keys,
        bottom_toolbar=lambda: _status(conversation),
        style=Style.from_dict({"bottom-toolbar": "noreverse ansibrightblack"}),
        reserve_space_for_menu=5,
        input=create_input(standard_input()),
    )

    def stop() -> None:
        """An exception in the middle of drawing would leave the terminal's modes set."""
        if not (session.app.is_running and session.app.loop):
            raise KeyboardInterrupt
        session.app.loop.call_soon_threadsafe(partial(session.app.exit, exception=EOFError))

    while not ending_status():
        pasted = False
        try:
            with stopped_by(stop):
                text = session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        history.add(text)
        yield text, pasted


def _status(conversation: Conversation) -> str:
    overrides = conversation.overrides
    toggles = {
        "tools": overrides.tools_on,
        "memory": overrides.memory_on,
        "rag": overrides.retrieval_on,
    }
    parts = [f"{name} {'on' if on else 'off'}" for name, on in toggles.items()]
    parts += [f"+ {item.name or item.media_type}" for item in conversation.attachments]
    return one_line(" · ".join(parts), 200)


class _CommandCompleter(Completer):
    def __init__(self, conversation: Conversation, own_commands: Mapping[str, str]) -> None:
        self._conversation = conversation
        self._helps = {name: command.help for name, command in COMMANDS.items()} | dict(
            own_commands
        )

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        if not typed.startswith("/"):
            return
        name, space, argument = typed[1:].partition(" ")
        if not space:
            for known, help in self._helps.items():
                if known.startswith(name):
                    yield Completion(known, -len(name), display=f"/{known}", display_meta=help)
        elif name in ("attach", "save"):
            yield from PathCompleter(expanduser=True).get_completions(Document(argument), event)
        elif name in COMMANDS:
            try:
                choices = list(COMMANDS[name].choices(self._conversation))
            except WorkbenchError:
                return  # running the command shows the error
            for choice in choices:
                if choice.startswith(argument):
                    yield Completion(choice, -len(argument), display=one_line(choice))
