"""What another program did between the model calls of one turn, done again in a rerun.

Our tool loop only adds answers and results to its request. Other programs also withdraw their
tools, change settings, or rewrite the messages, and their logs may leave out the tools' schemas.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise, takewhile
from typing import TypeAlias

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.hooks import Hooks, PreChatCompletion
from workbench.core.jsondata import Json
from workbench.core.messages import AiMessage, Message, ToolMessage
from workbench.core.steps import ChatStep, Step, ToolStep
from workbench.interop.importing.steps import tool_input
from workbench.traces.fingerprints import comparable_messages
from workbench.view.program_agents import instructions_of

_Rounds: TypeAlias = tuple[tuple[str, ...], ...]
_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object"}


@dataclass(frozen=True)
class _Recorded:
    request: ChatRequest
    answers: tuple[AiMessage, ...]
    """The model's answers before it in the turn."""
    is_rewritten: bool


def offered_tools(calls: Sequence[ChatStep]) -> list[ToolSpec]:
    requests = (call.request for call in calls if call.request)
    return list({spec.name: spec for request in requests for spec in request.tools}.values())


def guessed_tools(turn: Step, offered: Iterable[ToolSpec]) -> list[ToolSpec]:
    """Return a schema for each tool that ran without a recorded one, from its arguments."""
    known = {spec.name for spec in offered}
    properties: dict[str, dict[str, Json]] = {}
    for step in turn.children:
        if isinstance(step, ToolStep) and step.start.gated and step.name not in known:
            arguments = step.input.arguments
            given = arguments.items() if isinstance(arguments, dict) else ()
            properties.setdefault(step.name, {}).update((k, _schema_of(v)) for k, v in given)
    return [
        ToolSpec(name, "", {"type": "object", "properties": found})
        for name, found in properties.items()
    ]


def following_hooks(
    calls: Sequence[ChatStep],
    edited: Callable[[ChatRequest], Awaitable[ChatRequest]],
    *,
    ends_in_call: bool,
) -> Hooks:
    """Return a hook that sets each request up like the recorded one after the same tool rounds.

    After other rounds it is like the first, with all the tools, or like the last one of the agent
    that took over. `edited` applies the overrides.
    """
    by_rounds = _by_rounds(calls)
    first = by_rounds[()].request
    # After the first round the choice is free, or the model could never answer.
    choice = first.settings.tool_choice
    choice = "auto" if choice == "required" and not ends_in_call else choice
    settings = replace(first.settings, tool_choice=choice)
    other = _Recorded(
        replace(first, tools=tuple(offered_tools(calls)), settings=settings), (), False
    )
    start: int | None = None

    async def as_recorded(point: PreChatCompletion) -> PreChatCompletion:
        nonlocal start
        messages = point.request.messages
        start = len(messages) if start is None else start
        added = messages[start:]
        answers = [message for message in added if isinstance(message, AiMessage)]
        rounds = _rounds(answers)
        begun = (rounds[:length] for length in range(len(rounds), -1, -1))
        latest = by_rounds[next(filter(by_rounds.__contains__, begun))]
        is_handed_over = instructions_of(latest.request) != instructions_of(first)
        recorded = latest if is_handed_over or rounds in by_rounds else other
        request = await edited(recorded.request)
        if recorded.is_rewritten and _went_as(recorded, answers, added):
            messages = request.messages
        elif is_handed_over:  # the loop's own messages still begin with the first agent's prompt
            prompt = takewhile(_is_system, request.messages)
            messages = (*prompt, *dropwhile(_is_system, messages))
        elif (
            request.verbatim
            and not recorded.is_rewritten
            and len(request.messages) == len(messages)
        ):
            messages = (*request.messages[:start], *map(_as_spelt, added, request.messages[start:]))
        return PreChatCompletion(replace(request, messages=messages))

    hooks = Hooks()
    hooks.add(PreChatCompletion, as_recorded)
    return hooks


def _is_system(message: Message) -> bool:
    return message.role == "system"


def _as_spelt(new: Message, recorded: Message) -> Message:
    """Take the program's spelling of an answer that came again, and of the results for it."""
    match new, recorded:
        case AiMessage(), AiMessage() if _said(new) == _said(recorded):
            return recorded
        case ToolMessage(), ToolMessage() if new.call_id == recorded.call_id:
            if new.text == recorded.text:
                return recorded
            return replace(new, verbatim=recorded.verbatim)
    return new


def _said(answer: AiMessage) -> object:
    calls = [(call.id, call.name, tool_input(call).arguments) for call in answer.tool_calls]
    return answer.text, calls


def _by_rounds(calls: Sequence[ChatStep]) -> dict[_Rounds, _Recorded]:
    answered = [(call.request, call.response.message) for call in calls if call.response]
    found: dict[_Rounds, _Recorded] = {
        (): _Recorded(calls[0].request or ChatRequest(()), (), False)
    }
    answers: tuple[AiMessage, ...] = ()
    is_rewritten = False
    for (before, answer), (request, _) in pairwise(answered):
        if before is None or request is None or not answer.tool_calls:
            break
        answers = (*answers, answer)
        expected = (*before.messages, answer)
        kept = request.messages[: len(request.messages) - len(answer.tool_calls)]
        is_rewritten |= comparable_messages(kept) != comparable_messages(expected)
        found[_rounds(answers)] = _Recorded(request, answers, is_rewritten)
    return found


def _rounds(answers: Iterable[AiMessage]) -> _Rounds:
    return tuple(tuple(call.name for call in answer.tool_calls) for answer in answers)


def _went_as(recorded: _Recorded, answers: Sequence[AiMessage], added: Sequence[Message]) -> bool:
    """Whether the calls and results are the recorded ones, so that the recorded messages fit."""
    results = {m.text for m in recorded.request.messages if isinstance(m, ToolMessage)}
    same_results = all(m.text in results for m in added if isinstance(m, ToolMessage))
    return same_results and _arguments(answers) == _arguments(recorded.answers)


def _arguments(answers: Iterable[AiMessage]) -> list[Json]:
    return [tool_input(call).arguments for answer in answers for call in answer.tool_calls]


def _schema_of(value: Json) -> Json:
    return {} if value is None else {"type": _JSON_TYPES.get(type(value), "number")}
