"""pydantic-ai, not instrumented."""

from contextlib import nullcontext

from pydantic_ai import Agent
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart


def chat_model(api, url, key):
    root = url.removesuffix("/v1")
    if api == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel("bench", provider=AnthropicProvider(base_url=root, api_key=key))
    if api == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel("bench", provider=GoogleProvider(base_url=root, api_key=key))
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("bench", provider=OpenAIProvider(base_url=url, api_key=key))


class Client:
    recording = nullcontext

    def __init__(self, url, key, history, add, api="chat"):
        model = chat_model(api, url, key)
        self._plain = Agent(model)
        self._calculating = Agent(model, tools=[add])
        self._history = [
            ModelRequest([UserPromptPart(t)]) if role == "user" else ModelResponse([TextPart(t)])
            for role, t in history
        ]

    async def stream(self, question):
        async with self._plain.run_stream(question) as run:
            async for piece in run.stream_text(delta=True, debounce_by=None):
                yield piece

    async def recall(self, question):
        return (await self._plain.run(question, message_history=self._history)).output

    async def use_tools(self, question):
        return (await self._calculating.run(question)).output
