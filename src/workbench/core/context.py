"""What tools, guardrails and providers may know of the invocation that calls them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_MEMORY_ID = "default"


@dataclass(frozen=True)
class InvocationContext:
    """The identity and arguments of one invocation."""

    id: str
    parent_id: str | None
    service: str
    method: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    memory_id: Hashable = DEFAULT_MEMORY_ID
    tool_context: Any = field(default=None, repr=False)
    """What the caller supplied for the tools. It is never recorded."""


class MemoryId:
    """Marks a parameter as the memory id: `user: Annotated[int, MemoryId]`.

    A service's method takes the id from it. A tool is given the id, and the model never sees it.
    """


class ToolContext:
    """Marks a parameter as the tools' context: `account: Annotated[Account, ToolContext]`.

    A service's method takes the value from it, and a tool or a function agent is given that value.
    It reaches neither the model nor the trace.
    """
