"""One turn on a plain terminal or in a pipe."""

from __future__ import annotations

import asyncio
import json
import sys
from contextlib import closing
from functools import partial
from typing import TextIO

from workbench.core.concurrency import run_sync
from workbench.core.human_input import AskPerson, answered_by
from workbench.core.invocation import Invocation
from workbench.core.jsondata import JsonObject
from workbench.core.text import one_line
from workbench.project.consent import Consent
from workbench.project.conversation import Conversation, TurnResult
from workbench.project.prints import diverted_prints
from workbench.rag.keyword_choice import offering_keywords
from workbench.reports.live import LiveDisplay
from workbench.reports.plain import answer_text, closing_lines
from workbench.storage.stdin import can_ask_at_terminal, standard_input
from workbench.terminal.streams import own

_OFFER_AFTER_SECONDS = 0.5
_KEY_SECONDS = 0.05


def run_turn(
    conversation: Conversation,
    text: str,
    *,
    answer_to: TextIO | None,
    told: set[str] | None = None,
    is_chat: bool = False,
) -> TurnResult:
    """Run a turn with its progress on standard error. Ctrl+C stops it, and it is still returned.

    `told` holds the project's problems that have been shown already, and gets the new ones.
    """
    first_event = len(conversation.events)
    display = LiveDisplay(sys.stderr, answer_to)
    # Before a tool call a model may say something that is not the answer: keep that out of pipes.
    may_call_tools = conversation.overrides.tools_on and any(conversation.tool_switches().values())
    streams = answer_to is not None and (answer_to.isatty() or not may_call_tools)
    sending = conversation.send(
        text,
        listener=display,
        ask_consent=partial(ask_consent, display) if can_ask_at_terminal() else None,
        on_text=display.write if streams else None,
    )
    if is_chat and can_ask_at_terminal():
        sending = offering_keywords(partial(_escape_pressed, display), sending)
    # What a tool prints must not mix with the answer.
    with closing(display), diverted_prints(), answered_by(person_at_terminal(display)):
        try:
            turn = run_sync(sending)
        except (KeyboardInterrupt, asyncio.CancelledError):
            if len(conversation.events) == first_event:
                raise KeyboardInterrupt from None
            turn = TurnResult(Invocation.following(conversation.events[first_event:]))
        if not display.wrote_answer:
            display.write(answer_text(turn.invocation) or "")
    display.printer.print(*closing_lines(turn.invocation))
    told = set() if told is None else told
    for problem in conversation.project.problems():
        if problem not in told:
            told.add(problem)
            display.printer.print([("Warning: ", "bold yellow"), (problem, "")])
    return turn


async def _escape_pressed(display: LiveDisplay) -> None:
    """Offer a search by keyword once the wait is long enough to matter, and wait for Esc."""
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import store_typeahead
    from prompt_toolkit.keys import Keys

    await asyncio.sleep(_OFFER_AFTER_SECONDS)
    display.pause()
    display.printer.say("Esc searches by keyword now, without waiting for embeddings.", "dim")
    keyboard = create_input(standard_input())
    with keyboard.raw_mode():
        while True:
            await asyncio.sleep(_KEY_SECONDS)
            pressed = keyboard.read_keys() or keyboard.flush_keys()
            if any(press.key == Keys.ControlC for press in pressed):
                raise asyncio.CancelledError
            if [press.key for press in pressed] == [Keys.Escape]:
                return
            store_typeahead(keyboard, pressed)  # the start of the next message


async def ask_consent(display: LiveDisplay, name: str, arguments: JsonObject) -> Consent:
    """Show a tool's full arguments, and ask at the terminal whether it may run."""
    display.pause()
    shown = json.dumps(arguments, indent=2, ensure_ascii=False)
    if arguments:
        display.printer.print([(name, "bold"), (" asks to run with:", "")], [(shown, "")])
    else:
        display.printer.print([(name, "bold"), (" asks to run.", "")])
    return Consent.read(await ask_line("Run it? [y]es, [a]lways, or [n]o and a reason: "))


async def ask_secret(display: LiveDisplay, place: str) -> str:
    """Ask for a credential of a recorded request, without showing what is typed."""
    display.pause()
    said = "The trace does not hold the credential at "
    display.printer.print([(said, ""), (one_line(place, 200), "bold"), (".", "")])
    return await ask_line("Its whole value (it is not stored): ", hidden=True)


def person_at_terminal(display: LiveDisplay) -> AskPerson | None:
    """Return what puts the questions of human agents at the terminal, if there is one."""
    one_at_a_time = asyncio.Lock()

    async def ask(asker: str, question: str) -> str:
        async with one_at_a_time:
            display.pause()
            display.printer.print([(f"{asker} asks: ", "bold yellow"), (question, "")])
            return await ask_line("> ")

    return ask if can_ask_at_terminal() else None


async def ask_line(question: str, *, hidden: bool = False) -> str:
    """Read one line at the terminal. Ctrl+C stops the turn, and Ctrl+D answers nothing."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.output import create_output

    session: PromptSession[str] = PromptSession(
        input=create_input(standard_input()),
        output=create_output(own(sys.stderr)),
        interrupt_exception=_Interrupted,
        is_password=hidden,
    )
    try:
        return (await session.prompt_async(question, handle_sigint=False)).strip()
    except EOFError:
        return ""
    except _Interrupted:
        raise asyncio.CancelledError from None


class _Interrupted(Exception):
    """Stands in for KeyboardInterrupt, which would end the event loop."""
