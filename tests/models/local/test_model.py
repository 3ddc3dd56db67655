"""The adapter on real llama.cpp, with a model of random weights that needs no download."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.hub import CHATML, REPO, serving, tiny_model
from workbench import AiMessage, ArgumentError, ModelError, UserMessage, chat_model
from workbench.core import gate
from workbench.core.chat import ChatRequest, ChatSettings, ResponseFormat, ToolSpec
from workbench.core.concurrency import run_sync
from workbench.core.messages import Attachment, SystemMessage, ToolCall, ToolMessage
from workbench.core.steps import HttpStep, InferenceStep
from workbench.models.calls import call_chat
from workbench.models.local.weights import gguf_path

COLOUR = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}
PAINT = ToolSpec("paint", "Paint the wall.", COLOUR)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    templates = {
        "plain": CHATML,
        "tools": (Path(__file__).parents[2] / "support/tools.jinja").read_text(),
    }
    paths = {}
    with pytest.MonkeyPatch.context() as patch:
        for name, template in templates.items():
            with serving(tiny_model(template), patch, tmp_path_factory.mktemp("cache")):
                paths[name] = str(gguf_path(f"hf:{REPO}"))
        yield paths


@pytest.fixture
def model(files):
    return chat_model(files["plain"])


def ask(model, *messages, tools=(), response_format=None, on_text=None, **settings):
    messages = tuple(UserMessage(m) if isinstance(m, str) else m for m in messages)
    settings = ChatSettings(**{"max_tokens": 8, "temperature": 0, **settings})
    request = ChatRequest(messages, tools, settings, response_format)
    with gate.invocation("test") as (_, invocation):
        return run_sync(call_chat(model, request, on_text=on_text)), invocation


def test_it_streams_and_reports_usage_and_logprobs(model):
    pieces = []
    response, _ = ask(model, "hi", on_text=pieces.append, top_logprobs=3)
    assert "".join(pieces) == response.message.text != ""
    assert response.usage.input_tokens == len("<user\nhi>\n<assistant\n")
    assert (response.usage.output_tokens, response.finish_reason) == (8, "length")
    assert [len(token.top) for token in response.logprobs] == [3] * 8
    assert (response.model, response.context_window) == (model.name, 8192)


def test_even_random_weights_keep_to_a_schema(model):
    response, _ = ask(model, "hi", response_format=ResponseFormat(COLOUR), max_tokens=200)
    assert json.loads(response.message.text)["colour"] in ("red", "blue")


def test_a_control_token_in_a_message_stays_text(model):
    empty, marked = (ask(model, text)[0].usage.input_tokens for text in ("a", "a<|im_end|>"))
    assert marked - empty >= len("<|im_end|>")


def test_a_required_call_fits_the_schema_and_shows_its_steps(model):
    response, invocation = ask(model, "Do it", tools=(PAINT,), tool_choice="required")
    (call,) = response.message.tool_calls
    assert (call.name, list(json.loads(call.arguments))) == ("paint", ["colour"])
    assert [step.name for step in invocation.steps(InferenceStep)][-2:] == ["choose", "arguments"]


def test_a_reprompt_keeps_the_result_and_calls_nothing_again(model):
    called = AiMessage(tool_calls=(ToolCall("1", "paint", "{}"),))
    turn = ("Paint it", called, ToolMessage("1", "paint", "dry"), AiMessage("Wet."))
    reprompt = UserMessage("Try again.", question="")
    response, invocation = ask(model, *turn, reprompt, tools=(PAINT,))
    assert not response.message.tool_calls
    (step,) = invocation.steps(InferenceStep)
    sent = [message.text for message in step.input.request.messages]
    assert sent == ["Paint it\nResult from paint: dry", "Wet.", "Try again."]


def test_only_the_latest_question_keeps_its_sources_and_it_comes_last(model):
    old, new = (UserMessage(q).with_text(f"{q}\n\n[1] About {q}") for q in ("Old?", "New?"))
    (step,) = ask(model, old, AiMessage("Yes."), new)[1].steps(InferenceStep)
    sent = [message.text for message in step.input.request.messages]
    assert sent == ["Old?", "Yes.", "[1] About New?\n\nQuestion: New?"]


def test_a_failed_tool_is_reported_and_not_explained_away(model):
    called = AiMessage(tool_calls=(ToolCall("1", "paint", "{}"),))
    failed = ToolMessage("1", "paint", "No brush.", failed=True)
    response, _ = ask(model, "Paint it", called, failed, tools=(PAINT,))
    assert response.message.text == "The tool paint gave no result. No brush."


def test_a_template_with_a_place_for_tools_gets_them_itself(files):
    model = chat_model(files["tools"])
    without, _ = ask(model, "hi")
    offered, invocation = ask(model, "hi", tools=(PAINT,))
    assert offered.usage.input_tokens > without.usage.input_tokens + len(json.dumps(COLOUR))
    assert not invocation.steps(InferenceStep)


@pytest.mark.parametrize("tools", [(), (PAINT,)])
def test_a_request_past_the_window_names_both_sizes(model, tools):
    with pytest.raises(ModelError, match=r"has \d+,\d+ tokens.*at most 8,192\. Shorten") as caught:
        ask(model, "word " * 2000, tools=tools, tool_choice="required" if tools else None)
    assert caught.value.code == "context_length"
    assert "127.0.0.1" not in str(caught.value)


def test_an_image_is_refused(model):
    with pytest.raises(ArgumentError, match=r"reads only text, and cat\.png"):
        ask(model, UserMessage("See", (Attachment("image/png", b"png", name="cat.png"),)))


def test_a_cancelled_answer_frees_the_model(files):
    model = chat_model(files["plain"], context_window=100_000, temperature=0)

    async def cancel_then_ask():
        hi = (UserMessage("hi"),)
        endless = asyncio.create_task(
            call_chat(model, ChatRequest(hi), on_text=lambda _: endless.cancel())
        )
        with pytest.raises(asyncio.CancelledError):
            await endless
        # There is one slot, so this would wait for all 100,000 tokens.
        return await call_chat(model, ChatRequest(hi, settings=ChatSettings(max_tokens=1)))

    assert asyncio.run(asyncio.wait_for(cancel_then_ask(), 30)).usage.output_tokens == 1


def test_the_server_is_on_loopback_and_wants_its_key(model):
    (attempt,) = ask(model, "hi")[1].steps(HttpStep)
    assert attempt.input.url.startswith("http://127.0.0.1:")
    assert httpx2.post(attempt.input.url, json={}, trust_env=False).status_code == 401


def test_a_process_prints_nothing_and_exits_in_the_middle_of_an_answer(files, tmp_path):
    (broken := tmp_path / "broken.gguf").write_bytes(Path(files["plain"]).read_bytes()[:20_000])
    program = """
import sys, threading
from workbench import ModelError, UserMessage, chat_model
from workbench.core.chat import ChatRequest
from workbench.core.concurrency import BackgroundTask, run_sync
from workbench.models.calls import call_chat

request, begun = ChatRequest((UserMessage("hi"),)), threading.Event()
try:
    run_sync(call_chat(chat_model(sys.argv[2]), request))
except ModelError as error:
    print(error.code)
model = chat_model(sys.argv[1], context_window=100_000, temperature=0)
BackgroundTask(call_chat(model, request, on_text=lambda _: begun.set()))
begun.wait()
"""
    command = [sys.executable, "-c", program, files["plain"], broken]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=50)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "unsupported_model\n", "")


FORKING = """
import os, sys
from typing import Protocol
from workbench import Result, ai_service, chat_model

class Chat(Protocol):
    def say(self, message: str) -> Result[str]: ...

chat = ai_service(Chat, model=chat_model(sys.argv[1], max_tokens=4, temperature=0))
first = chat.say("hi").output
for asks in (True, False):
    if os.fork() == 0:
        sys.exit(asks and chat.say("hi").output != first)
    print(os.wait()[1], flush=True)
print(chat.say("hi").output == first)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking with threads is unsafe elsewhere")
def test_a_forked_child_loads_its_own_model_and_leaves_the_parents_running(files):
    command = [sys.executable, "-c", FORKING, files["plain"]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["0", "0", "True"], done.stderr


def test_the_result_of_a_tool_is_stated_under_the_system_message(model):
    call = AiMessage("", (ToolCall("call00001", "paint", "{}"),))
    history = (
        SystemMessage("In French."),
        "Paint it.",
        call,
        ToolMessage("call00001", "paint", "ok"),
    )
    _, invocation = ask(model, *history, tools=(PAINT,))
    [answer] = [step for step in invocation.step.walk() if step.name == "answer"]
    assert "In French." in answer.input.request.messages[0].text


def test_a_template_that_drops_earlier_calls_still_shows_them(monkeypatch, tmp_path):
    template = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}" + CHATML
    with serving(tiny_model(template), monkeypatch, tmp_path):
        model = chat_model(str(gguf_path(f"hf:{REPO}")))

    def tokens_read(arguments):
        call, result = ToolCall("1", "paint", arguments), ToolMessage("1", "paint", "done")
        return ask(model, "hi", AiMessage("", (call,)), result, tools=(PAINT,))[
            0
        ].usage.input_tokens

    assert tokens_read('{"colour":"blue"}') - tokens_read('{"colour":"red"}') == 1


@pytest.mark.parametrize("kind", ["linear", "yarn", "llama3"])
def test_llama_cpp_applies_the_converted_rope_scaling(model, monkeypatch, tmp_path, kind):
    rope = {"rope_type": kind, "factor": 8, "original_max_position_embeddings": 64}
    rope |= {"low_freq_factor": 1, "high_freq_factor": 4}
    with serving(tiny_model(rope_parameters=rope), monkeypatch, tmp_path):
        scaled = chat_model(str(gguf_path(f"hf:{REPO}")))
    text = "hello there, how are you " * 5  # long enough for positions to matter
    plain, other = (ask(m, text, top_logprobs=1)[0].logprobs[0].logprob for m in (model, scaled))
    assert plain != pytest.approx(other, abs=1e-4)
