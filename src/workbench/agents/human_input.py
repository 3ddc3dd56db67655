"""Human agents: a question to a person, whose answer is a gated step."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import Unpack

from workbench.agents.definition import Agent, AgentOptions, configured
from workbench.agents.inputs import Input
from workbench.agents.runner import Call
from workbench.core import forks, gate
from workbench.core.concurrency import call_user, in_thread
from workbench.core.errors import DeclarationError, UsageError
from workbench.core.human_input import current_person
from workbench.core.payloads import HumanInput, HumanOutput
from workbench.core.text import printable
from workbench.prompts.templates import Template
from workbench.storage.stdin import can_ask_at_terminal, standard_input

_terminal = forks.Lock()


def human(
    question: str,
    /,
    *,
    ask: Callable[[str], str | Awaitable[str]] | None = None,
    **options: Unpack[AgentOptions],
) -> Agent:
    """Make an agent that asks a person. The variables of the template `question` are its inputs.

    The question appears in the TUI or at the terminal, unless `ask` takes it somewhere else.
    """
    name = options.get("name", "human")
    if not isinstance(question, str) or not question.strip():
        raise DeclarationError(f'{name} has no question. Write human("Send {{{{draft}}}}?").')
    template = Template(question, origin=f"The question of {name}")

    async def work(call: Call) -> str:
        text = await template.render_text(call.arguments)

        async def put(step: gate.OpenStep) -> HumanOutput:
            person = current_person() or _at_terminal
            answer = await (call_user(ask, text) if ask else person(call.agent.name, text))
            return HumanOutput(str(answer))

        return str((await gate.perform(HumanInput(text), put)).answer)

    inputs = tuple(map(Input.named, sorted(template.variables, key=template.first_use)))
    made = Agent("human", name, work, inputs, returns=str, description=f"Asks a person: {question}")
    return configured(made, options)


async def _at_terminal(asker: str, question: str) -> str:
    def read() -> str:
        with _terminal:
            print(printable(f"{asker} asks: {question}\n> "), end="", file=sys.stderr, flush=True)
            return standard_input().readline()

    if can_ask_at_terminal() and (line := await in_thread(read)):
        return line.strip()
    raise UsageError(
        f"{asker} has a question, and nobody is at a terminal to answer. Run it at one, or give "
        "the agent `ask=`, a function that gets the answer elsewhere.",
        code="no_person",
    )
