"""The loop of `chat --plain`."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from workbench.core.errors import UsageError, WorkbenchError
from workbench.core.invocation import Invocation
from workbench.core.messages import AiMessage
from workbench.core.steps import ChatStep, HttpStep, StepTree
from workbench.core.text import one_line
from workbench.project.conversation import Conversation
from workbench.project.project import LOCAL_MODEL
from workbench.project.slash_commands import COMMANDS, run_command, split_command
from workbench.repl.turns import run_turn
from workbench.reports.plain import print_trace
from workbench.reports.printer import Printer
from workbench.storage.files import decode_lines
from workbench.storage.stdin import standard_input
from workbench.terminal.signals import ending_status
from workbench.view.figures import plural
from workbench.view.steps import call_text


def run_repl(conversation: Conversation) -> None:
    _Repl(conversation).run()


class _Repl:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._printer = Printer(sys.stdout)
        self._told: set[str] = set()
        self._own: dict[str, tuple[str, Callable[[], None]]] = {
            "request": ("Show the last request as it was sent", self._show_request),
            "sources": ("Show the last turn's sources in full", self._show_sources),
            "history": ("Show what the memory holds", self._show_memory),
            "conversations": ("List the stored conversations", self._show_conversations),
            "help": ("Show these commands", self._show_help),
            "quit": ("Leave; Ctrl+D does too", lambda: None),
        }

    def run(self) -> None:
        self._greet()
        for text, pasted in self._inputs():
            command = None if pasted else split_command(text)
            if command and command[0] in ("quit", "exit"):
                break
            try:
                if command:
                    self._run_command(*command)
                elif text.strip():
                    run_turn(
                        self._conversation,
                        text,
                        answer_to=sys.stdout,
                        told=self._told,
                        is_chat=True,
                    )
            except WorkbenchError as error:
                Printer(sys.stderr).print([("Error: ", "bold red"), (str(error), "")])
            except KeyboardInterrupt:
                self._printer.say("Stopped.", "yellow")
            if ending_status():
                break

    def _inputs(self) -> Iterator[tuple[str, bool]]:
        if not standard_input().isatty():
            piped = decode_lines(standard_input().buffer, "The piped input")
            return ((line, False) for line in piped)
        if not sys.stdout.isatty():
            return ((line.rstrip("\r\n"), False) for line in standard_input())
        from workbench.repl.editor import typed_lines

        threading.Thread(target=self._warm_up, daemon=True).start()
        return typed_lines(self._conversation, {name: own[0] for name, own in self._own.items()})

    def _warm_up(self) -> None:
        with suppress(WorkbenchError):  # the first turn meets the same error, and shows it
            self._conversation.warm_up()

    def _greet(self) -> None:
        assistant = self._conversation.assistant
        status = f"  {assistant.name} · {assistant.model_name} · /help lists the commands"
        self._printer.print([("workbench", "bold"), (status, "dim")])
        if assistant.model_name == LOCAL_MODEL:
            self._printer.say(
                "local is a tiny demo model. Switch with /model, as in /model ollama:qwen3.",
                "yellow",
            )
        for problem in self._conversation.project.problems():
            self._told.add(problem)
            self._printer.print([("Warning: ", "bold yellow"), (problem, "")])
        print_trace(self._conversation.events, self._printer)

    def _run_command(self, name: str, argument: str) -> None:
        if name in self._own:
            self._own[name][1]()
            return
        said = run_command(self._conversation, name, argument, self._own)
        if name == "resume":
            print_trace(self._conversation.events, self._printer)
        self._printer.say(said, "dim")

    def _last_turn(self) -> Invocation:
        if roots := StepTree(self._conversation.events).roots:
            return Invocation(roots[-1])
        raise UsageError("There is no turn yet. Send a message first.")

    def _show_request(self) -> None:
        from workbench.models.wire.rebuild import wire_body

        calls = [step for step in self._last_turn().step.walk() if isinstance(step, ChatStep)]
        if not calls:
            raise UsageError("The last turn sent no request.")
        if attempts := [step for step in calls[-1].children if isinstance(step, HttpStep)]:
            body = wire_body(attempts[-1])
        else:
            request = calls[-1].request
            body = {
                "messages": [message.stored for message in request.messages],
                "tools": [vars(tool) for tool in request.tools],
                **request.settings.as_json(),
            }
        self._printer.say(json.dumps(body, indent=2, ensure_ascii=False))

    def _show_sources(self) -> None:
        sources = self._last_turn().sources
        for number, source in enumerate(sources, 1):
            score = "" if source.score is None else f"  {source.score:.2f}"
            self._printer.print([(f"[{number}] {source.location}", "bold"), (score, "dim")])
            self._printer.say(source.text)
        if not sources:
            self._printer.say("The last turn had no sources.", "dim")

    def _show_memory(self) -> None:
        messages = self._conversation.memory.messages
        for message in messages:
            made = message.tool_calls if isinstance(message, AiMessage) else ()
            calls = [call_text(call.name, call.arguments) for call in made]
            text = " ".join(filter(None, [message.text, *calls]))
            self._printer.print([(f"{message.role:<10}", "bold"), (text, "")])
        self._printer.say(f"The memory holds {plural(len(messages), 'message')}.", "dim")

    def _show_conversations(self) -> None:
        stored = self._conversation.project.traces.conversations()
        for item in stored[:20]:
            when = f"{datetime.fromtimestamp(item.updated):%Y-%m-%d %H:%M}"
            figures = f"  {when}  {plural(item.turns, 'turn'):>9}  "
            self._printer.print(
                [(item.id, "bold"), (figures, "dim"), (one_line(item.title, 50), "")]
            )
        self._printer.say(
            "/resume ID goes on with one." if stored else "None is stored yet.", "dim"
        )

    def _show_help(self) -> None:
        rows = [(f"/{item.name} {item.usage}", item.help) for item in COMMANDS.values()]
        rows += [(f"/{name}", own[0]) for name, own in self._own.items()]
        rows += [("Alt+Enter", "Start a new line"), ("Ctrl+C", "Stop the answer")]
        self._printer.print(*([(f"{usage:<26}", "bold"), (help, "")] for usage, help in rows))
