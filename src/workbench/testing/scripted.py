"""A chat model that answers from a script."""

from __future__ import annotations

import asyncio
import inspect
import json
import re
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeAlias

from workbench.core.chat import ChatRequest, ChatResponse, Usage
from workbench.core.errors import ModelError
from workbench.core.messages import AiMessage, ToolCall
from workbench.core.tokens import estimate_message_tokens
from workbench.models.protocols import NO_SINK, ChatSink

Reply: TypeAlias = str | ToolCall | list[ToolCall] | AiMessage | ChatResponse | Exception
Responder: TypeAlias = Callable[[ChatRequest], Reply | Awaitable[Reply]]


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a reply in which the model calls a tool."""
    return ToolCall("", name, json.dumps(arguments))


class ScriptedModel:
    """Gives its replies in order, streamed word by word, and keeps the requests that it got.

    A reply is a text, one or more tool calls, a whole message or response, an exception to raise,
    or a function from the request to one of those. `otherwise` answers once the script has run out.
    """

    def __init__(
        self,
        *replies: Reply | Responder,
        otherwise: Reply | Responder | None = None,
        name: str = "scripted",
        seconds_per_word: float = 0,
    ) -> None:
        self.name = name
        self.requests: list[ChatRequest] = []
        """The requests that it got, in order."""
        self._replies = deque(replies)
        self._otherwise = otherwise
        self._seconds_per_word = seconds_per_word

    async def chat(self, request: ChatRequest, sink: ChatSink = NO_SINK) -> ChatResponse:
        """Give the next reply."""
        self.requests.append(request)
        response = _as_response(await self._next_reply(request), request, self.name)
        if response.message.reasoning:
            sink.reasoning(response.message.reasoning)
        for word in re.findall(r"\s*\S+|\s+", response.message.text):
            await asyncio.sleep(self._seconds_per_word)
            sink.text(word)
        return response

    async def _next_reply(self, request: ChatRequest) -> Reply:
        try:
            scripted = self._replies.popleft()
        except IndexError:
            if self._otherwise is None:
                message = f"The script has no reply for request {len(self.requests)}."
                raise ModelError(message, code="script_ended") from None
            scripted = self._otherwise
        reply = scripted(request) if callable(scripted) else scripted
        return await reply if inspect.isawaitable(reply) else reply


def _as_response(reply: Reply, request: ChatRequest, model: str) -> ChatResponse:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, ChatResponse):
        return reply
    if isinstance(reply, str):
        reply = AiMessage(reply)
    elif not isinstance(reply, AiMessage):
        reply = AiMessage(tool_calls=tuple(reply if isinstance(reply, list) else [reply]))
    calls = tuple(
        call if call.id else replace(call, id=f"c{len(request.messages):05}{index:03}")
        for index, call in enumerate(reply.tool_calls)
    )
    usage = Usage(
        sum(map(estimate_message_tokens, request.messages)), estimate_message_tokens(reply)
    )
    finish_reason = "tool_calls" if calls else "stop"
    return ChatResponse(replace(reply, tool_calls=calls), finish_reason, usage, model)
