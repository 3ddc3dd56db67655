"""Typed AI services, prompts and tools, with every invocation recorded for replay.

What `__all__` names is public. Each name loads on first use, so importing this is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS = {
    "core.chat": [
        "ChatRequest",
        "ChatResponse",
        "ChatSettings",
        "ResponseFormat",
        "ToolSpec",
        "Usage",
    ],
    "core.context": ["InvocationContext", "MemoryId", "ToolContext"],
    "core.errors": [
        "ArgumentError",
        "ConfigError",
        "DeclarationError",
        "FileError",
        "GuardrailError",
        "ModelError",
        "ModerationError",
        "OutputError",
        "ReplayError",
        "TemplateError",
        "ToolError",
        "UsageError",
        "WorkbenchError",
    ],
    "core.events": ["Ended", "Event", "Noted", "Started", "Streamed"],
    "core.hooks": [
        "ChatCompletionFailed",
        "FunctionFailed",
        "FunctionInvoked",
        "FunctionInvoking",
        "Hooks",
        "PostChatCompletion",
        "PreChatCompletion",
        "PromptRendered",
        "PromptRendering",
    ],
    "core.invocation": ["Invocation", "ToolExecution"],
    "core.messages": [
        "AiMessage",
        "Attachment",
        "Message",
        "SystemMessage",
        "ToolCall",
        "ToolMessage",
        "UserMessage",
    ],
    "core.sources": ["Source"],
    "memory.pauses": ["Pause", "Paused"],
    "memory.postgres": ["PostgresMemoryStore"],
    "memory.sqlite": ["SqliteMemoryStore"],
    "memory.stores": ["InMemoryStore", "MemoryStore"],
    "memory.window": ["ChatMemory"],
    "models.factory": ["chat_model", "embedding_model", "moderation_model", "scoring_model"],
    "models.protocols": ["ChatModel", "ChatSink"],
    "prompts.files": ["load_prompt", "prompt_from_json"],
    "prompts.prompt": ["ExecutionSettings", "InputVariable", "Prompt"],
    "prompts.templates": ["register_template_format"],
    "prompts.values": ["Inserted"],
    "services.decisions.answers": ["Choice", "DecisionResult", "Scale", "YesNoAnswer"],
    "services.decisions.method": ["decide"],
    "services.decisions.service": ["decision_service"],
    "services.kernel.kernel": ["Kernel"],
    "services.kernel.time_plugin": ["time_plugin"],
    "services.decorators": [
        "UserTemplate",
        "input_guardrails",
        "moderate",
        "output_guardrails",
        "system_message",
        "user_message",
    ],
    "services.partial_stream": ["PartialStream"],
    "project.loaded_assistant": ["LoadedAssistant", "load_assistant"],
    "services.result": ["Result"],
    "services.service": ["ai_service", "evict_memory", "memory_of", "with_options"],
    "services.stream": ["TokenStream"],
    "services.structured": ["structured_prompt"],
    "storage.attachments": ["load_attachment"],
    "tools.execution": ["Approval"],
    "tools.functions": ["tool"],
    "tools.mcp.server": ["McpServer"],
    "tools.tool": ["Tool", "ToolRequest"],
    "interop.exporting.telemetry": ["Telemetry"],
    "traces.file": ["Trace", "load_trace", "save_trace"],
    "traces.replaying": ["replay"],
    "traces.store": ["TraceStore"],
}

if TYPE_CHECKING:
    from workbench.core.chat import (
        ChatRequest,
        ChatResponse,
        ChatSettings,
        ResponseFormat,
        ToolSpec,
        Usage,
    )
    from workbench.core.context import InvocationContext, MemoryId, ToolContext
    from workbench.core.errors import (
        ArgumentError,
        ConfigError,
        DeclarationError,
        FileError,
        GuardrailError,
        ModelError,
        ModerationError,
        OutputError,
        ReplayError,
        TemplateError,
        ToolError,
        UsageError,
        WorkbenchError,
    )
    from workbench.core.events import Ended, Event, Noted, Started, Streamed
    from workbench.core.hooks import (
        ChatCompletionFailed,
        FunctionFailed,
        FunctionInvoked,
        FunctionInvoking,
        Hooks,
        PostChatCompletion,
        PreChatCompletion,
        PromptRendered,
        PromptRendering,
    )
    from workbench.core.invocation import Invocation, ToolExecution
    from workbench.core.messages import (
        AiMessage,
        Attachment,
        Message,
        SystemMessage,
        ToolCall,
        ToolMessage,
        UserMessage,
    )
    from workbench.core.sources import Source
    from workbench.interop.exporting.telemetry import Telemetry
    from workbench.memory.pauses import Pause, Paused
    from workbench.memory.postgres import PostgresMemoryStore
    from workbench.memory.sqlite import SqliteMemoryStore
    from workbench.memory.stores import InMemoryStore, MemoryStore
    from workbench.memory.window import ChatMemory
    from workbench.models.factory import (
        chat_model,
        embedding_model,
        moderation_model,
        scoring_model,
    )
    from workbench.models.protocols import ChatModel, ChatSink
    from workbench.project.loaded_assistant import LoadedAssistant, load_assistant
    from workbench.prompts.files import load_prompt, prompt_from_json
    from workbench.prompts.prompt import ExecutionSettings, InputVariable, Prompt
    from workbench.prompts.templates import register_template_format
    from workbench.prompts.values import Inserted
    from workbench.services.decisions.answers import Choice, DecisionResult, Scale, YesNoAnswer
    from workbench.services.decisions.method import decide
    from workbench.services.decisions.service import decision_service
    from workbench.services.decorators import (
        UserTemplate,
        input_guardrails,
        moderate,
        output_guardrails,
        system_message,
        user_message,
    )
    from workbench.services.kernel.kernel import Kernel
    from workbench.services.kernel.time_plugin import time_plugin
    from workbench.services.partial_stream import PartialStream
    from workbench.services.result import Result
    from workbench.services.service import ai_service, evict_memory, memory_of, with_options
    from workbench.services.stream import TokenStream
    from workbench.services.structured import structured_prompt
    from workbench.storage.attachments import load_attachment
    from workbench.tools.execution import Approval
    from workbench.tools.functions import tool
    from workbench.tools.mcp.server import McpServer
    from workbench.tools.tool import Tool, ToolRequest
    from workbench.traces.file import Trace, load_trace, save_trace
    from workbench.traces.replaying import replay
    from workbench.traces.store import TraceStore
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"workbench.{module}"), name)
                return value
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AiMessage",
    "Approval",
    "ArgumentError",
    "Attachment",
    "ChatCompletionFailed",
    "ChatMemory",
    "ChatModel",
    "ChatRequest",
    "ChatResponse",
    "ChatSettings",
    "ChatSink",
    "Choice",
    "ConfigError",
    "DecisionResult",
    "DeclarationError",
    "Ended",
    "Event",
    "ExecutionSettings",
    "FileError",
    "FunctionFailed",
    "FunctionInvoked",
    "FunctionInvoking",
    "GuardrailError",
    "Hooks",
    "InMemoryStore",
    "InputVariable",
    "Inserted",
    "Invocation",
    "InvocationContext",
    "Kernel",
    "LoadedAssistant",
    "McpServer",
    "MemoryId",
    "MemoryStore",
    "Message",
    "ModelError",
    "ModerationError",
    "Noted",
    "OutputError",
    "PartialStream",
    "Pause",
    "Paused",
    "PostChatCompletion",
    "PostgresMemoryStore",
    "PreChatCompletion",
    "Prompt",
    "PromptRendered",
    "PromptRendering",
    "ReplayError",
    "ResponseFormat",
    "Result",
    "Scale",
    "Source",
    "SqliteMemoryStore",
    "Started",
    "Streamed",
    "SystemMessage",
    "Telemetry",
    "TemplateError",
    "TokenStream",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolExecution",
    "ToolMessage",
    "ToolRequest",
    "ToolSpec",
    "Trace",
    "TraceStore",
    "Usage",
    "UsageError",
    "UserMessage",
    "UserTemplate",
    "WorkbenchError",
    "YesNoAnswer",
    "ai_service",
    "chat_model",
    "decide",
    "decision_service",
    "embedding_model",
    "evict_memory",
    "input_guardrails",
    "load_assistant",
    "load_attachment",
    "load_prompt",
    "load_trace",
    "memory_of",
    "moderate",
    "moderation_model",
    "output_guardrails",
    "prompt_from_json",
    "register_template_format",
    "replay",
    "save_trace",
    "scoring_model",
    "structured_prompt",
    "system_message",
    "time_plugin",
    "tool",
    "user_message",
    "with_options",
]
