"""The protocols, by name."""

from __future__ import annotations

from workbench.core.errors import ConfigError, suggest
from workbench.protocols.anthropic.protocol import AnthropicMessages
from workbench.protocols.gemini.protocol import GenerateContent
from workbench.protocols.interface import WireProtocol
from workbench.protocols.openai_chat.protocol import ChatCompletions
from workbench.protocols.openai_responses.protocol import Responses

# Chat Completions comes last, since it takes any logged body with `messages` for its own.
PROTOCOLS: dict[str, WireProtocol] = {
    protocol.name: protocol
    for protocol in (
        GenerateContent(),
        Responses(),
        AnthropicMessages(),
        ChatCompletions(),
    )
}
DEFAULT_PROTOCOL = PROTOCOLS["chat"]


def protocol_named(api: str) -> WireProtocol:
    if api not in PROTOCOLS:
        raise ConfigError(f"There is no api {api!r}. {suggest(api, PROTOCOLS)}")
    return PROTOCOLS[api]


def protocol_serving(path: str) -> WireProtocol | None:
    return next((p for p in PROTOCOLS.values() if p.serves(path.rstrip("/"))), None)
