"""The workbench, with capture on."""

from contextlib import contextmanager
from typing import Protocol

from workbench import AiMessage, ChatMemory, TokenStream, UserMessage, ai_service, chat_model, tool
from workbench.testing import capture


class Assistant(Protocol):
    async def answer(self, message: str) -> str: ...

    async def stream(self, message: str) -> TokenStream: ...


class Client:
    def __init__(
        self, url, key, history, add, api="chat", listeners=(), always_stream=False, uses_sdk=False
    ):
        name, server = "bench", {"api_key": key, "api": api}
        if uses_sdk:
            name = "openai:bench"  # OPENAI_BASE_URL is the loopback server
        else:
            server["base_url"] = url if api == "chat" else url.removesuffix("/v1")
        # The peers ask for a whole answer unless their caller streams, so this does too.
        whole = chat_model(name, stream=always_stream, **server)
        options = {"model": whole, "listeners": listeners}
        memory = ChatMemory(max_messages=len(history) + 1)
        memory.add(*((UserMessage if role == "user" else AiMessage)(t) for role, t in history))
        self._history = memory.messages
        self._memory = memory
        self._plain = ai_service(Assistant, model=chat_model(name, **server), listeners=listeners)
        self._remembering = ai_service(Assistant, memory=memory, **options)
        self._calculating = ai_service(Assistant, tools=[tool(add)], max_tool_rounds=99, **options)

    @contextmanager
    def recording(self):
        with capture() as captured:
            yield
        assert captured.invocations

    async def stream(self, question):
        async for piece in await self._plain.stream(question):
            yield piece

    async def recall(self, question):
        self._memory.clear()  # the peers send the same history each time, so this does too
        self._memory.add(*self._history)
        return await self._remembering.answer(question)

    async def use_tools(self, question):
        return await self._calculating.answer(question)
