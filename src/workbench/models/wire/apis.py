"""The chat APIs, side by side."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from workbench.core.chat import ChatRequest, ChatResponse, ToolSpec
from workbench.core.jsondata import JsonObject
from workbench.core.messages import Message
from workbench.models.wire import completions_request, responses_request
from workbench.models.wire.answer import AnswerBuffer
from workbench.models.wire.attempts import ReplyReader
from workbench.models.wire.completions_reply import CompletionsReply
from workbench.models.wire.dialect import Dialect
from workbench.models.wire.responses_reply import ResponsesReply


@dataclass(frozen=True)
class Api:
    """How one API writes a request and reads its reply."""

    path: str
    history_key: str
    parameters: Callable[[ChatRequest, Dialect, bool], JsonObject]
    tool: Callable[[ToolSpec], JsonObject]
    items: Callable[[Message, Dialect, bool], list[JsonObject]]
    reply: Callable[[ChatRequest, AnswerBuffer, str], ReplyReader[ChatResponse]]


APIS = {
    "chat": Api(
        "chat/completions",
        "messages",
        completions_request.parameters,
        completions_request.tool,
        completions_request.items,
        CompletionsReply,
    ),
    "responses": Api(
        "responses",
        "input",
        responses_request.parameters,
        responses_request.tool,
        responses_request.items,
        ResponsesReply,
    ),
}
