"""Token estimates, for use before a server has reported real counts."""

from workbench.core.messages import AiMessage, Message, attachments_of

_MESSAGE_OVERHEAD = 4
_ATTACHMENT_TOKENS = 800


def estimate_tokens(text: str) -> int:
    """Count a token for four bytes of UTF-8, which also weighs other scripts about right."""
    return (len(text.encode(errors="replace")) + 3) // 4


def estimate_message_tokens(message: Message, *, weigh_files: bool = True) -> int:
    """Without `weigh_files`, an attached text counts as much as an image, however long it is."""
    tokens = _MESSAGE_OVERHEAD + estimate_tokens(message.text)
    if isinstance(message, AiMessage):
        tokens += sum(estimate_tokens(call.name + call.arguments) for call in message.tool_calls)
    for file in attachments_of(message):
        text = file.data if weigh_files and file.is_text else None
        tokens += _ATTACHMENT_TOKENS if text is None else (len(text) + 3) // 4
    return tokens
