"""What flags and toggles change about an assistant, from the next turn on."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.core.chat import ChatSettings
from workbench.core.payloads import RecordedOverrides


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """`system` is literal text, and wins over `prompt`. `tools_off` names single tools."""

    assistant: str | None = None
    model: str | None = None
    system: str | None = None
    prompt: str | None = None
    tools: bool = True
    memory: bool = True
    retrieval: bool = True
    tools_off: frozenset[str] = frozenset()
    settings: ChatSettings = ChatSettings()

    def allows(self, tool: str) -> bool:
        return self.tools and tool not in self.tools_off

    def recorded(self) -> RecordedOverrides:
        """Return what differs from the config, for the trace."""
        changed = {k: v for k, v in vars(self).items() if v != getattr(Overrides, k)}
        if self.tools_off:
            changed["tools_off"] = tuple(sorted(self.tools_off))
        return RecordedOverrides(**changed)
