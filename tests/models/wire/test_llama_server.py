"""Each of its APIs against a real llama-server, started as in .ci/servers.sh."""

import json
import os

import pytest

from tests.support.exchanges import ADD, calls_of, changes, exchange, results_for
from workbench import chat_model
from workbench.core.chat import ChatSettings, ResponseFormat
from workbench.models.factory import list_models

URL = os.environ.get("WORKBENCH_TEST_LLAMA_URL")
pytestmark = [pytest.mark.server, pytest.mark.skipif(not URL, reason="needs llama-server")]


@pytest.fixture(params=["chat", "responses", "anthropic"])
def model(request):
    options = {"temperature": 0, "seed": 1, "max_tokens": 60}
    return chat_model("llamacpp:smollm2", base_url=URL, api=request.param, **options)


async def test_a_tool_turn(model):
    question = "Call the add function with a=17 and b=25."
    first = await exchange(
        model, question, tools=(ADD,), settings=ChatSettings(tool_choice="required")
    )
    assert calls_of(first) == [("add", {"a": 17, "b": 25})]
    answer = first.response.message
    # So small a model repeats its call for as long as the tool is offered.
    second = await exchange(model, question, answer, *results_for(answer, "42"), tools=())
    assert "42" in second.response.message.text
    assert second.streamed() == second.response.message.text
    assert second.usage.input_tokens > 0 < second.usage.output_tokens
    assert [len(step.children) for step in (first, second)] == [1, 1]


async def test_an_answer_follows_its_schema(model):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}}
    wanted = ResponseFormat(schema)
    step = await exchange(model, "The capital of France?", tools=(), response_format=wanted)
    if model.api == "anthropic":  # which ignores a schema, so only the prompt can ask for it
        assert ("response_format", "left out; the prompt asks for JSON") in changes(step)
    else:
        assert json.loads(step.response.message.text) == {"city": "Paris"}


async def test_a_prompt_beyond_the_context_is_explained(model):
    assert (await exchange(model, "word " * 6000, tools=())).error.code == "context_length"


async def test_its_models_are_listed():
    assert await list_models(chat_model("smollm2", base_url=URL)) == ["smollm2"]
