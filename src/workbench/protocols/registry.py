"""The protocols, by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib import import_module

from workbench.core.errors import ConfigError, suggest
from workbench.protocols.interface import WireProtocol

# Chat Completions comes last, since it takes any logged body with `messages` for its own.
_CLASSES = {
    "gemini": "gemini.protocol:GenerateContent",
    "responses": "openai_responses.protocol:Responses",
    "anthropic": "anthropic.protocol:AnthropicMessages",
    "chat": "openai_chat.protocol:ChatCompletions",
}


class _Protocols(Mapping[str, WireProtocol]):
    """Each is imported when it is first asked for, since most programs speak only one."""

    def __init__(self) -> None:
        self._made: dict[str, WireProtocol] = {}

    def __getitem__(self, name: str) -> WireProtocol:
        if name not in self._made:
            module, _, kind = _CLASSES[name].partition(":")
            made = getattr(import_module(f"workbench.protocols.{module}"), kind)()
            self._made.setdefault(name, made)  # of two threads, both get the first
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in _CLASSES

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


PROTOCOLS: Mapping[str, WireProtocol] = _Protocols()
DEFAULT_PROTOCOL = PROTOCOLS["chat"]


def protocol_named(api: str) -> WireProtocol:
    if api not in PROTOCOLS:
        raise ConfigError(f"There is no api {api!r}. {suggest(api, PROTOCOLS)}")
    return PROTOCOLS[api]


@lru_cache(maxsize=64)  # the proxy asks with each request
def protocol_serving(path: str) -> WireProtocol | None:
    return next((p for p in PROTOCOLS.values() if p.serves(path.rstrip("/"))), None)
