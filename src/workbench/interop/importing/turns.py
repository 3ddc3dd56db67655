"""Single model calls joined into turns: a call that brings tool results continues their turn."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile, zip_longest

from msgspec import UNSET

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.events import Failure, Listener
from workbench.core.finish_reasons import PAUSED
from workbench.core.jsondata import Json
from workbench.core.messages import Message, ToolCall
from workbench.core.payloads import (
    ChatOutput,
    EmbeddingInput,
    EmbeddingOutput,
    InvocationInput,
    InvocationOutput,
)
from workbench.interop.importing.final_answers import final_value, is_acknowledgement, turn_output
from workbench.interop.importing.steps import (
    ImportedStep,
    chat_input,
    emit_prompt,
    emit_tool,
    executions,
    invocation_input,
    last_question,
    tool_input,
)

MAX_WAITING = 1000
"""Turns that a later call may still continue. Beyond this, the oldest is ended."""


@dataclass(eq=False)
class _Turn:
    step: ImportedStep
    output: InvocationOutput | None = None
    error: Failure | None = None
    keys: list[Hashable] = field(default_factory=list)


@dataclass(frozen=True)
class OpenCall:
    """A chat call that has begun."""

    step: ImportedStep
    model: str
    request: ChatRequest
    turn: _Turn


@dataclass(frozen=True)
class OpenEmbedding:
    """An embedding call that has begun, in an invocation of its own."""

    step: ImportedStep
    invocation: ImportedStep


class TurnJoiner:
    """Tells `listener` the events of the turns. `details` go into each invocation's input.

    `on_settled` is called after a call's end, and after its turn's too if that ends with it.
    """

    def __init__(
        self,
        listener: Listener,
        service: str,
        details: InvocationInput,
        on_settled: Callable[[], None] = lambda: None,
    ) -> None:
        self._listener = listener
        self._service = service
        self._details = details
        self._on_settled = on_settled
        self._waiting: dict[_Turn, None] = {}
        self._by_key: dict[Hashable, list[_Turn]] = {}

    def begin(self, seed: Json, time: float, model: str, request: ChatRequest) -> OpenCall:
        messages = request.messages
        turn = self._take([_repeat_key(model, messages)]) or self._continued(messages, time)
        if turn is None and messages and messages[-1].role == "assistant":
            turn = self._take([(PAUSED, _question(messages), messages[-1].text)])
        if turn is None:
            turn = _Turn(self._open(seed, time, invocation_input(self._service, model, request)))
            emit_prompt(turn.step, messages)
            for call, result in executions(messages[last_question(messages) + 1 :]):
                emit_tool(turn.step, call, result, time, time)
        step = turn.step.child(max(time, turn.step.time), chat_input(model, request))
        return OpenCall(step, model, request, turn)

    def answered(
        self, call: OpenCall, time: float, response: ChatResponse, *, reused: bool = False
    ) -> None:
        call.step.end(time, ChatOutput(response), reused=reused)
        call.turn.output, call.turn.error = turn_output(call.request, response.message), None
        question = _question(call.request.messages)
        keys = [key for asked in response.message.tool_calls for key in _keys(question, asked)]
        if response.finish_reason == PAUSED:
            keys.append((PAUSED, question, response.message.text))
        self._wait(call.turn, keys)
        self._on_settled()

    def failed(self, call: OpenCall, time: float, error: Failure, *, may_repeat: bool) -> None:
        call.step.end(time, error=error)
        call.turn.output, call.turn.error = None, error
        self._wait(call.turn, [_repeat_key(call.model, call.request.messages)] * may_repeat)
        self._on_settled()

    def abandoned(self, call: OpenCall, time: float) -> None:
        call.step.end(time, cancelled=True)
        call.turn.step.end(time, cancelled=True)
        self._on_settled()

    def begin_embedding(self, seed: Json, time: float, input: EmbeddingInput) -> OpenEmbedding:
        asked = InvocationInput(method="embed", arguments={"text": "".join(input.texts[:1])[:200]})
        invocation = self._open(
            seed, time, invocation_input(self._service, input.model, None) | asked
        )
        return OpenEmbedding(invocation.child(time, input), invocation)

    def end_embedding(
        self,
        call: OpenEmbedding,
        time: float,
        outcome: EmbeddingOutput | Failure | None,
        *,
        reused: bool = False,
    ) -> None:
        """With no `outcome`, the call was abandoned."""
        output, error = (None, outcome) if isinstance(outcome, Failure) else (outcome, None)
        call.step.end(time, output, error, cancelled=outcome is None, reused=reused)
        call.invocation.end(error=error, cancelled=outcome is None)
        self._on_settled()

    def add_results(self, messages: Sequence[Message], time: float) -> None:
        """Take tool results that were never sent to the model, as at the end of a message list."""
        if turn := self._continued(messages, time, is_sent=False):
            self._end(turn)

    def close(self) -> None:
        for turn in list(self._waiting):
            self._forget(turn)
            self._end(turn)
        self._on_settled()

    def _open(self, seed: Json, time: float, input: InvocationInput) -> ImportedStep:
        name = ".".join(filter(None, (self._service, input.method)))
        return ImportedStep(self._listener, seed, time, input | self._details, name)

    def _continued(
        self, messages: Sequence[Message], time: float, *, is_sent: bool = True
    ) -> _Turn | None:
        """Give the latest tool results to the turn that called for them, and say if it goes on."""
        if (found := self._caller(messages)) is None:
            return None
        turn, start = found
        ran = executions(messages[start:])
        began = turn.step.time  # the tools ran at some time between the two calls
        goes_on = last_question(messages) < start
        is_final = not (goes_on and is_sent) and any(is_acknowledgement(*pair) for pair in ran)
        for call, result in () if is_final else ran:
            emit_tool(turn.step, call, result, began, time)
        if turn.output:
            said = turn.output.messages
            finals = tuple(call for call, result in ran if is_acknowledgement(call, result))
            value = final_value(finals) if is_final else UNSET
            turn.output = InvocationOutput(said, value=value)
        if goes_on:
            return turn
        self._end(turn)
        return None

    def _caller(self, messages: Sequence[Message]) -> tuple[_Turn, int] | None:
        """Take the turn that waits for these results, and say where its answer is in `messages`.

        A program may add calls of its own, beside those of the answer or after their results.
        """
        answers = (at for at in reversed(range(len(messages))) if messages[at].role == "assistant")
        if not self._waiting or (latest := next(answers, None)) is None:
            return None
        asked, end = last_question(messages, latest), len(messages)
        question = "" if asked < 0 else messages[asked].text
        for start in takewhile(lambda at: at > asked, chain([latest], answers)):
            by_call = [_keys(question, call) for call, _ in executions(messages[start:end])]
            keys = [key for alike in zip_longest(*by_call) for key in alike if key]
            if turn := self._take(keys):
                return turn, start
            end = start
        return None

    def _wait(self, turn: _Turn, keys: list[Hashable]) -> None:
        if not keys:
            self._end(turn)
            return
        turn.keys = list(dict.fromkeys(keys))
        self._waiting[turn] = None
        for key in turn.keys:
            self._by_key.setdefault(key, []).append(turn)
        if len(self._waiting) > MAX_WAITING:
            self._forget(oldest := next(iter(self._waiting)))
            self._end(oldest)

    def _take(self, keys: list[Hashable]) -> _Turn | None:
        turn = next((self._by_key[key][-1] for key in keys if key in self._by_key), None)
        if turn:
            self._forget(turn)
        return turn

    def _forget(self, turn: _Turn) -> None:
        del self._waiting[turn]
        for key in turn.keys:
            self._by_key[key].remove(turn)
            if not self._by_key[key]:
                del self._by_key[key]

    def _end(self, turn: _Turn) -> None:
        turn.step.end(output=turn.output or InvocationOutput(), error=turn.error)


def _question(messages: Sequence[Message], before: int | None = None) -> str:
    asked = last_question(messages, before)
    return "" if asked < 0 else messages[asked].text


def _keys(question: str, call: ToolCall) -> list[Hashable]:
    """The surest first: servers repeat ids, and programs rewrite ids, arguments and questions."""
    asked = call.name, json.dumps(tool_input(call).arguments, sort_keys=True)
    by_id = [(question, call.id, asked), (question, call.id), (call.id, asked)] if call.id else []
    return [*by_id, (question, asked)]


def _repeat_key(model: str, messages: Sequence[Message]) -> Hashable:
    """What a request shares with the failed one that it tries again."""
    return model, len(messages), _question(messages), tuple(m.digest for m in messages[-1:])
