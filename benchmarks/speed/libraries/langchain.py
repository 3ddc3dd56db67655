"""LangChain: the chat model alone, which is its cheapest way, and an agent for the tools."""

from contextlib import nullcontext

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, convert_to_messages


def chat_model(api, url, key):
    root = url.removesuffix("/v1")
    if api == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model="bench", base_url=root, api_key=key, max_tokens=4096)
    if api == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(model="bench", base_url=root, api_key=key)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="bench", base_url=url, api_key=key, use_responses_api=False)


class Client:
    recording = nullcontext

    def __init__(self, url, key, history, add, api="chat"):
        self._model = chat_model(api, url, key)
        self._calculating = create_agent(self._model, [add])
        self._history = convert_to_messages(history)

    async def stream(self, question):
        async for chunk in self._model.astream(question):
            yield chunk.content

    async def recall(self, question):
        return (await self._model.ainvoke([*self._history, HumanMessage(question)])).content

    async def use_tools(self, question):
        state = await self._calculating.ainvoke({"messages": [HumanMessage(question)]})
        return state["messages"][-1].content
