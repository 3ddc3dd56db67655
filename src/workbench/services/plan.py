"""Everything that one invocation needs. Services, the kernel and the chat each make these."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from workbench.core.chat import ChatSettings, ResponseFormat
from workbench.core.context import DEFAULT_MEMORY_ID
from workbench.core.errors import OutputError
from workbench.core.events import Listener
from workbench.core.hooks import Hooks
from workbench.core.messages import AiMessage, Message
from workbench.core.parsing.json_search import fenced_blocks
from workbench.core.payloads import InvocationInput, PromptVersion
from workbench.core.schema_checks import json_checker
from workbench.core.sources import Augmentor
from workbench.guardrails.verdicts import Guardrail
from workbench.memory.window import ChatMemory
from workbench.models.protocols import ChatModel, ModerationModel
from workbench.tools.execution import ToolPolicy
from workbench.tools.tool import Tool, ToolProvider


@dataclass(frozen=True, kw_only=True)
class OutputFormat:
    """How an answer is asked for and read. `parse` raises OutputError with what is wrong."""

    returns: Literal["text", "structured", "none"] = "text"
    parse: Callable[[AiMessage], Any] = lambda message: message.text
    response_format: ResponseFormat | None = None
    instructions: str | None = None
    needs_whole: bool = False
    """A reply that was cut off, refused or filtered is an error, as the caller could not tell."""
    follows_cut_calls: bool = False
    """The tool calls of such a reply are answered, as they were in a recording of other code."""
    drafts: Callable[[], Callable[[str], None]] | None = None
    """Called as each reply begins, for what takes its pieces. A later reply replaces it."""
    is_answer: Callable[[AiMessage], bool] = lambda message: not message.tool_calls
    """Whether a reply ends the tool loop. Another program may have taken a call as the answer."""


def text_format(wanted: ResponseFormat | None) -> OutputFormat:
    """Ask for text that is the JSON `wanted`, and check it, since a server may not."""
    if wanted is None:
        return OutputFormat()
    fault_in = json_checker({"type": "object"} if wanted.schema is None else wanted.schema)

    def parse(message: AiMessage) -> str:
        if (fault := fault_in(message.text)) is None:
            return message.text
        fitting = {block for block in fenced_blocks(message.text) if fault_in(block) is None}
        if len(fitting) == 1:
            return fitting.pop()
        if fitting:
            fault = "It holds more than one value that fits"
        raise OutputError(f"The answer is not the JSON that was asked for. {fault}.")

    return OutputFormat(parse=parse, response_format=wanted, needs_whole=True)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One invocation, ready to run.

    `render` makes the prompt from the arguments. Its last user message is the turn's own, which
    guardrails check, retrieval adds to and memory keeps; the history goes just before that one.
    """

    service: str
    method: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    render: Callable[[Mapping[str, Any]], Awaitable[Sequence[Message]]]
    model: ChatModel
    settings: ChatSettings = ChatSettings()
    output: OutputFormat = OutputFormat()
    tools: Sequence[Tool] = ()
    unlisted_tools: Collection[str] = ()
    """Those that may be called although a request does not list them, as an import's may not."""
    tool_provider: ToolProvider | None = None
    tool_context: object = field(default=None, repr=False)
    """None keeps that of the calling invocation."""
    tool_policy: ToolPolicy = ToolPolicy()  # noqa: RUF009 (frozen)
    memory: ChatMemory | None = None
    memory_id: Hashable = DEFAULT_MEMORY_ID
    augmentor: Augmentor | None = None
    remember_sources: bool = False
    input_guardrails: Sequence[Guardrail] = ()
    output_guardrails: Sequence[Guardrail] = ()
    max_output_retries: int = 2
    moderator: ModerationModel | None = None
    hooks: Hooks = field(default_factory=Hooks)
    listeners: Sequence[Listener] = ()
    on_text: Callable[[str], None] | None = None
    """Gets the text that may be released: as it streams, or once it has been accepted."""
    details: InvocationInput = InvocationInput()
    """What the invocation's step records beside the arguments."""
    versions: Sequence[Callable[[], PromptVersion | None]] = ()
    """Each counts a run of a prompt file, and may block. The trace names the last one's version."""

    @property
    def name(self) -> str:
        return f"{self.service}.{self.method}" if self.method else self.service
