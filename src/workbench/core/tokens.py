"""Token estimates, for use before a server has reported real counts."""

from workbench.core.messages import AiMessage, Message, ToolMessage, UserMessage

_MESSAGE_OVERHEAD = 4
_ATTACHMENT_TOKENS = 800


def estimate_tokens(text: str) -> int:
    """Count a token for four bytes of UTF-8, which also weighs other scripts about right."""
    return (len(text.encode(errors="replace")) + 3) // 4


def estimate_message_tokens(message: Message) -> int:
    tokens = _MESSAGE_OVERHEAD + estimate_tokens(message.text)
    match message:
        case AiMessage(tool_calls=calls):
            tokens += sum(estimate_tokens(call.name + call.arguments) for call in calls)
        case UserMessage(attachments=attachments) | ToolMessage(attachments=attachments):
            tokens += _ATTACHMENT_TOKENS * len(attachments)
    return tokens
