"""The summary of the turns that have left a window: how it is written, stored and sent."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.chat import ChatRequest
from workbench.core.errors import ModelError, OutputError
from workbench.core.jsondata import digest
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.memory.trimming import Messages, joined, tokens_of, without_middle
from workbench.models.calls import call_chat
from workbench.models.protocols import ChatModel

PURPOSE = "summary"
"""The name of the model call that writes a summary, and of the memory step that stores it."""

# A summary is sent as a turn of its own. Every server takes that, whereas some refuse a second
# system message, and what users and tools once said gains no authority that it did not have.
QUESTION = UserMessage("Summarise our earlier conversation, so that we can go on from there.")
# Asked for a summary, a small model copies the conversation out.
_INSTRUCTION = (
    "What are the key facts of this conversation? Give all names, numbers, decisions and open "
    "requests, those of an earlier summary too, in at most 200 words."
)
_VERSION = 1


def summary_key(key: str) -> str:
    """Return where a store keeps the summary of the conversation under `key`."""
    return f"summary of {key}"


def summary_turn(text: str) -> Messages:
    return QUESTION, AiMessage(text)


def split_summary(history: Sequence[Message]) -> tuple[Messages, Messages]:
    """Return the turn that holds the summary, if `history` begins with one, and the others."""
    length = 2 if len(history) > 1 and history[0] == QUESTION else 0
    return tuple(history[:length]), tuple(history[length:])


@dataclass(frozen=True)
class StoredSummary:
    """It stands for the first `covers` messages of its conversation."""

    text: str
    covers: int
    last: str
    """The mark of the last of those, by which a conversation that was since edited is noticed."""

    @classmethod
    def read(cls, messages: Sequence[Message]) -> StoredSummary | None:
        """Return None for what is not a summary of this version: it is then written afresh."""
        try:
            summary, position = messages
            fields = json.loads(position.text)
            if fields["version"] == _VERSION and fields["covers"] > 0:
                return cls(summary.text, int(fields["covers"]), fields["last"])
        except (ValueError, KeyError, TypeError):
            pass
        return None

    @property
    def messages(self) -> Messages:
        position = {"version": _VERSION, "covers": self.covers, "last": self.last}
        return AiMessage(self.text), SystemMessage(json.dumps(position))


def mark_of(message: Message) -> str:
    return digest([message.role, message.text])[:12]


async def summarise(
    model: ChatModel, summary: Messages, turns: Sequence[Messages], tokens: int
) -> tuple[str, int]:
    """Add the oldest of `turns` to `summary`, about `tokens` of them. Say how many those were."""
    count, size = 1, tokens_of(turns[0])
    while count < len(turns) and (size := size + tokens_of(turns[count])) <= tokens:
        count += 1
    is_cut = False
    while True:
        said = [_quoted(message) for message in joined(turns[:count])]
        lines = [f"Earlier summary: {summary[1].text}"] if summary else []
        lines += map(without_middle, said) if is_cut else said
        prompt = UserMessage("\n\n".join(["Conversation:", *lines, _INSTRUCTION]))
        try:
            response = await call_chat(model, ChatRequest((prompt,)), purpose=PURPOSE)
        except ModelError as error:
            if error.code != "context_length" or is_cut:
                raise
            count, is_cut = max(1, count // 2), count == 1
            continue
        if text := response.message.text.strip():
            return text, count
        raise OutputError(f"{model.name} wrote an empty summary.", code="no_summary")


def _quoted(message: Message) -> str:
    parts = [message.text]
    if isinstance(message, AiMessage):
        parts += [f"(calls {call.name} with {call.arguments})" for call in message.tool_calls]
    elif isinstance(message, UserMessage | ToolMessage):
        parts += [f"(attached: {file.name or file.media_type})" for file in message.attachments]
    speaker = f"result of {message.name}" if isinstance(message, ToolMessage) else message.role
    return f"{speaker}: {' '.join(filter(None, parts))}"
