"""Models by name: presets, listing and prices. No provider is contacted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.exchanges import answered, exchange
from tests.support.server import DONE, Whole, chunk, delta, says, serve, tokens
from workbench import chat_model, embedding_model, scoring_model
from workbench.core.chat import ResponseFormat, Usage
from workbench.core.errors import ConfigError
from workbench.models.factory import list_models
from workbench.models.presets import PRESETS
from workbench.protocols import quirks

MANUAL = Path(__file__).parents[2] / "docs" / "models.md"


@pytest.mark.parametrize("name", PRESETS)
async def test_each_preset_is_as_the_manual_says(monkeypatch, name):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://resource.openai.azure.com/")
    row = re.search(rf"^\| `{name}` \| `(.+?)` \| `(\w+)`", MANUAL.read_text(), re.M)
    monkeypatch.setenv(row[2], "the-presets-key")
    model = chat_model(f"{name}:some/model:7b")
    url = row[1].replace("$AZURE_OPENAI_ENDPOINT", "https://resource.openai.azure.com")
    assert (model.name, model.endpoint.address.url) == ("some/model:7b", url)
    assert model.api == {"openai": "responses", "gemini": name, "anthropic": name}.get(name, "chat")
    native = {"gemini": ("X-Goog-Api-Key", ""), "anthropic": ("X-Api-Key", "")}
    header, value = native.get(name, ("Authorization", "Bearer "))
    assert (await model.endpoint.headers())[header] == f"{value}the-presets-key"


def test_presets_name_only_quirks_that_exist():
    words = {value for value in vars(quirks).values() if isinstance(value, str)}
    named = {quirk.partition("@")[0] for preset in PRESETS.values() for quirk in preset.quirks}
    assert {quirk for quirk in named if not quirk.startswith("without_")} <= words


async def test_a_preset_brings_its_quirks_to_another_address():
    with serve(says("{}")) as server:
        model = chat_model("anthropic:m", base_url=server.url, api="chat")
        await exchange(model, response_format=ResponseFormat({"title": "Place"}))
    assert "response_format" not in server.requests[0]
    assert '"Place"' in server.requests[0]["messages"][0]["content"]


async def test_openai_base_url_takes_the_place_of_openai(monkeypatch):
    with serve(says("hi")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert (await exchange(chat_model("openai:m"))).streamed() == "hi"


def test_a_tuned_model_means_openai_and_a_tag_beside_a_base_url_is_no_preset():
    assert chat_model("ft:gpt-4o:org").origin == "ft:gpt-4o:org at https://api.openai.com/v1"
    assert chat_model("mistral:7b", base_url="http://127.0.0.1/v1").name == "mistral:7b"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("olama:qwen3", {}, "ollama"),
        ("ollama", {}, "ollama:MODEL"),
        ("azure:m", {}, "AZURE_OPENAI_ENDPOINT"),
        ("m", {"base_url": "localhost:8080"}, "http://"),
        ("m", {"temprature": 0}, "temperature"),
        ("gpt-5", {"api": "response"}, "responses"),
        ("gpt-5", {"prices": {"input": -1}}, "prices.input"),
        ("gpt-5", {"api_key": "a", "api_key_env": "B"}, "only one"),
    ],
)
def test_a_mistake_is_named_with_its_fix(name, options, words):
    with pytest.raises(ConfigError, match=words):
        chat_model(name, **options)


@pytest.mark.parametrize(
    "body",
    [
        {"data": [{"id": "b"}, {"id": "a"}]},
        {"models": [{"name": "a"}, {"name": "b"}]},
        [{"id": "a"}, {"id": "b"}],
    ],
)
async def test_a_servers_models_are_listed(body):
    with serve(Whole(body)) as server:
        assert await list_models(chat_model("m", base_url=server.url)) == ["a", "b"]
    assert server.paths == ["/v1/models"]


USED = {
    **tokens(1000, 200),
    "prompt_tokens_details": {"cached_tokens": 600},
    "completion_tokens_details": {"reasoning_tokens": 150},
}


@pytest.mark.parametrize(
    ("usage", "prices", "cost"),
    [
        (USED, {"input": 2, "cached": 0.5, "output": 10}, (400 * 2 + 600 * 0.5 + 200 * 10) / 1e6),
        (USED, {"input": 2, "output": 10}, (1000 * 2 + 200 * 10) / 1e6),
        ({**USED, "cost": 0.25}, None, 0.25),
        (USED, None, None),
        (None, {"input": 2}, None),
    ],
)
async def test_a_call_is_priced_by_the_config_or_the_server(usage, prices, cost):
    step = await answered([delta(content="hi"), chunk(usage=usage), DONE], prices=prices)
    assert step.cost == pytest.approx(cost)


async def test_the_catalogue_prices_a_providers_model_and_its_cached_tokens():
    prices = chat_model("gpt-4o").prices
    full = await prices.quote(Usage(1_000_000, 1_000_000))
    cached = await prices.quote(Usage(1_000_000, 1_000_000, cached_tokens=1_000_000))
    assert (full.cost, cached.cost, full.context_window) == (12.5, 11.25, 128_000)
    assert (await chat_model("openai:no-such-model").prices.quote(Usage(1, 1))).cost is None
    assert (await chat_model("ollama:gpt-4o").prices.quote(Usage(1, 1))).cost is None


def test_making_a_model_imports_no_http_client():
    code = "import sys, workbench; workbench.chat_model('gpt-4o'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openai", "httpx2", "genai_prices"} & set(loaded)


@pytest.mark.parametrize("make", [chat_model, embedding_model, scoring_model])
@pytest.mark.parametrize("option", [{"extra_body": {"top_k": 1}}, {"timeout": 5}, {"api_key": "k"}])
def test_a_model_in_this_process_refuses_a_servers_options(make, option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} is for a model on a server"):
        make("local", **option)


def test_a_default_setting_of_the_wrong_type_is_refused():
    with pytest.raises(ConfigError, match="temperature must be a number"):
        chat_model("local", temperature="0.2")
