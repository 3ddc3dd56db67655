"""What a caller put into a prompt beside the user's message, for the guardrails that screen it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from workbench.core.errors import ArgumentError, FileError
from workbench.core.messages import AiMessage, Attachment, Message, UserMessage
from workbench.storage.files import decode_text

Span: TypeAlias = tuple[int, int]
Screen: TypeAlias = Callable[[str, str], Awaitable[str]]
"""Gets the name of a part and its text, and returns the text to send."""


@dataclass(frozen=True)
class Rendered:
    """A message of the prompt. Its text is the author's, but for the `spans`."""

    message: Message
    spans: Sequence[Span] = ()

    async def screened(self, screen: Screen) -> Rendered:
        """Return it with each of the caller's parts as `screen` leaves it."""
        message, text, spans, done = self.message, "", [], 0
        for start, end in _runs(message.text, self.spans):
            text += message.text[done:start]
            value = await screen(f"a value in the {message.role} message", message.text[start:end])
            spans.append((len(text), len(text) + len(value)))
            text, done = text + value, end
        if (text := text + message.text[done:]) != message.text:
            message = replace(message, text=text)
        return Rendered(await _with_screened_extras(message, screen), spans)


def _runs(text: str, spans: Sequence[Span]) -> list[Span]:
    """Values with at most spaces between them read as one, as the groups of a card number do."""
    runs: list[Span] = []
    for start, end in sorted(spans):
        if runs and not text[runs[-1][1] : start].strip(" "):
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs


async def _with_screened_extras(message: Message, screen: Screen) -> Message:
    match message:
        case UserMessage(attachments=given):
            attachments = tuple(
                [
                    await _screened(item, f"attachment {n}", screen)
                    for n, item in enumerate(given, 1)
                ]
            )
            return message if attachments == given else replace(message, attachments=attachments)
        case AiMessage(tool_calls=made) if made:  # a template makes none, so these were inserted
            part = "the arguments of a tool call"
            calls = [replace(call, arguments=await screen(part, call.arguments)) for call in made]
            return replace(message, tool_calls=tuple(calls))
    return message


async def _screened(attachment: Attachment, part: str, screen: Screen) -> Attachment:
    if attachment.name and not attachment.is_image:  # the name of a file is sent with it
        attachment = replace(attachment, name=await screen(f"the name of {part}", attachment.name))
    if attachment.data is None and attachment.is_text:
        raise ArgumentError(
            f"The guardrails cannot read {part}, a text that the model's server would fetch. "
            "Attach its content in place of its address."
        )
    if (text := text_in(attachment)) is None or (new := await screen(part, text)) == text:
        return attachment
    return replace(attachment, data=new.encode(errors="replace"))


def text_in(attachment: Attachment) -> str | None:
    """Return an attachment's text, whatever its media type claims, or None if it is binary."""
    if attachment.data is None or attachment.is_image or attachment.data.startswith(b"%PDF"):
        return None
    try:
        return decode_text(attachment.data, attachment.name or "The attachment")
    except FileError as error:
        if attachment.is_text:
            raise ArgumentError(str(error)) from None
        return None
