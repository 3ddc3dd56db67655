"""One call to a chat model, and the step that recorded it."""

import json
from contextlib import suppress

from tests.support.server import serve
from workbench import chat_model
from workbench.core import gate
from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.errors import WorkbenchError
from workbench.core.messages import ToolMessage, UserMessage
from workbench.core.notes import AdaptedNote
from workbench.models.calls import call_chat

NUMBER = {"type": "integer"}
ADD = ToolSpec(
    "add",
    "Add two numbers.",
    {"type": "object", "properties": {"a": NUMBER, "b": NUMBER}, "required": ["a", "b"]},
)
TOOLS = (ADD, ToolSpec("ping"), ToolSpec("add_all"))


async def exchange(model, *messages, tools=TOOLS, **fields):
    """Return the `chat` step, also when it failed. A plain text is the user's."""
    messages = tuple(UserMessage(m) if isinstance(m, str) else m for m in messages or ["go"])
    with suppress(WorkbenchError), gate.invocation("test") as (_, invocation):
        await call_chat(model, ChatRequest(messages, tools, **fields))
    return invocation.step.children[0]


async def answered(*replies, refuse=None, **options):
    """Return the `chat` step of one question to a server with this script."""
    with serve(*replies, refuse=refuse) as server:
        return await exchange(chat_model("m", base_url=server.url, **options))


def results_for(answer, text="3"):
    return [ToolMessage(call.id, call.name, text) for call in answer.tool_calls]


def calls_of(step):
    return [(call.name, json.loads(call.arguments)) for call in step.response.message.tool_calls]


def changes(step):
    return [(note.parameter, note.change) for note in step.noted(AdaptedNote)]
