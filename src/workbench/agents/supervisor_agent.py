"""The supervisor: a model reads the agents' descriptions and picks the next, or finishes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar, Unpack

from workbench.agents.definition import Agent
from workbench.agents.inputs import Input, merged
from workbench.agents.runner import Call, MemberAnswer, is_active
from workbench.agents.scope import ABSENT, Key, key_name
from workbench.agents.workflows import WorkflowOptions, check_limit, members_of, workflow
from workbench.core import gate
from workbench.core.errors import ArgumentError, DeclarationError, ToolError, WorkbenchError
from workbench.core.jsondata import text_or_json
from workbench.core.notes import ExitNote
from workbench.models.decisions import (
    DecisionModel,
    DecisionRequest,
    Question,
    as_decision_model,
    call_decision,
)
from workbench.models.protocols import ChatModel
from workbench.services.decorators import system_message
from workbench.services.service import ai_service
from workbench.tools.results import readable

DONE = "done"
T_co = TypeVar("T_co", covariant=True)


class Supervisor(Protocol[T_co]):
    @system_message("You write the arguments for the next step of a task. Take them from the task.")
    async def arguments(self, task: str) -> T_co: ...


def supervisor(
    *agents: object,
    model: ChatModel | DecisionModel,
    request: str | Key[str] = "request",
    instructions: str = "",
    max_calls: int = 10,
    **options: Unpack[WorkflowOptions],
) -> Agent:
    """Have `model` call the agents one at a time, until the key `request` has been dealt with.

    Each pick is a decision. An argument that neither the caller nor an agent has put in the scope
    is written by the model, anew for each call. The answer is the last one given. It fails if
    the model still wants a call after `max_calls`.
    """
    members = members_of("supervisor", agents)
    check_limit(max_calls or 0, "max_calls")
    _check_members(members)
    decider = as_decision_model(model)

    async def body(call: Call) -> list[MemberAnswer]:
        task = await call.scope._find(request)
        if task is ABSENT:
            problem = f"The agent {call.agent.name} needs {key_name(request)!r}, the task to do."
            raise ArgumentError(problem, code="missing_argument")
        story = (
            [instructions, f"Task: {text_or_json(task)}"]
            if instructions
            else [f"Task: {text_or_json(task)}"]
        )
        answers: list[MemberAnswer] = []
        invented: set[str] = set()
        for number in range(1, max_calls + 2):  # one more pick, to hear whether it is done
            available = {m.name: m for m in members if await is_active(m, call.scope)}
            if not available and not answers:
                raise WorkbenchError(
                    f"{call.agent.name} cannot begin its task, since no agent's condition holds.",
                    code="no_agent",
                )
            member = available.get(await _pick(decider, "\n".join(story), available))
            if member is None:
                gate.note(
                    ExitNote(reason="the task is done" if available else "no agent is active")
                )
                return answers
            if number > max_calls:
                break
            wanted = [
                item
                for item in member.inputs
                if item.key in invented
                or (item.required and await call.scope._find(item.key) is ABSENT)
            ]
            written = await _write_arguments(model, "\n".join(story), member, wanted)
            for key, value in written.items():
                call.scope[key] = value
            # The next pick depends on the answer, so nothing runs in the background here.
            answer = await call.run_on(call.scope, member, active=True, round=number)
            invented = (invented | written.keys()) - member.keys
            answers.append(answer)
            story.append(_report(answer, written))
        raise WorkbenchError(
            f"{call.agent.name} reached max_calls={max_calls}, and the task is not done. "
            "Raise max_calls, or answer the error with on_error.",
            code="limit_reached",
        )

    others = (replace(item, required=False) for member in members for item in member.inputs)
    inputs = merged([replace(Input.named(request), annotation=str), *others])
    return workflow("supervisor", members, inputs, body, options)


def _check_members(members: Sequence[Agent]) -> None:
    taken = {DONE}
    for member in members:
        if member.name.casefold() in taken:
            raise DeclarationError(
                f"A supervisor picks agents by name, and {member.name!r} is taken. Give it another."
            )
        if not member.description.strip():
            raise DeclarationError(
                f"A supervisor picks agents by their descriptions, and {member.name} has none. "
                "Give it a docstring or `description=`."
            )
        taken.add(member.name.casefold())


async def _pick(model: DecisionModel, story: str, available: Mapping[str, Agent]) -> str:
    if not available:
        return DONE
    described = {name: member.description for name, member in available.items()}
    described[DONE] = "Everything that the task asks for has been done."
    question = Question("next", "Which step comes next?", "choice", tuple(described), described)
    return (await call_decision(model, DecisionRequest(story, (question,)))).answers["next"].label


async def _write_arguments(
    model: Any, story: str, member: Agent, wanted: Sequence[Input]
) -> dict[str, Any]:
    if not wanted or not hasattr(model, "chat"):  # a decision model cannot write
        return {}

    import pydantic

    # A key need not be a name that pydantic allows for a field.
    fields: dict[str, Any] = {
        f"field{number}": (
            str if item.annotation is Any else item.annotation,
            pydantic.Field(alias=item.key),
        )
        for number, item in enumerate(wanted)
    }
    interface: Any = Supervisor
    writer = ai_service(interface[pydantic.create_model("Arguments", **fields)], model=model)
    written = await writer.arguments(f"{story}\n\nNext step: {member.name}. {member.description}")
    return {item.key: getattr(written, name) for name, item in zip(fields, wanted, strict=True)}


def _report(answer: MemberAnswer, arguments: Mapping[str, Any]) -> str:
    given = ", ".join(f"{key}={text_or_json(value)}" for key, value in arguments.items())
    outcome = "was skipped" if answer.value is ABSENT else f"answered: {_in_words(answer.value)}"
    return f"Already done: {answer.agent.name}({given}) {outcome}"


def _in_words(answer: object) -> str:
    if answer is not None and not isinstance(answer, Iterator):  # the caller has yet to read that
        with suppress(ToolError):
            return readable(answer).text
    return text_or_json(answer)
