"""Text and keys go only to a server that the user chose."""

import pytest

from tests.support.cli import run
from tests.support.exchanges import exchange
from tests.support.server import Whole, says, serve
from workbench import chat_model, embedding_model, moderation_model, scoring_model
from workbench.core.errors import ConfigError
from workbench.models.factory import on_same_server

NOT_OPENAI = """qwen3 gpt-oss-20b gpt-oss:20b openai/gpt-4o gpt-35-turbo gpt-4o-prod gpt2 gpt-j-6b
gpt4all gpt-4-x-alpaca o1-open olmo text-embedding-004 text-embedding-nomic-v1.5 ft:mistral-7b:org
opnai:gpt-4o ollama/qwen3 mistral:7b mistral:latest"""
OPENAI = """gpt-5 gpt-4o-mini-2024-07-18 gpt-4.1-nano gpt-3.5-turbo-16k o3 o4-mini chatgpt-4o-latest
text-embedding-3-small omni-moderation-latest ft:gpt-4o-mini:org::x1 openai:qwen3"""


@pytest.mark.parametrize("make", [chat_model, embedding_model, scoring_model, moderation_model])
def test_only_openais_own_names_need_no_address(make):
    for name in NOT_OPENAI.split():
        with pytest.raises(ConfigError, match="has no base_url"):
            make(name, api_key_env="WORK_KEY")
    for name in OPENAI.split():
        assert make(name).endpoint.address.host == "api.openai.com"


def test_another_providers_key_does_not_go_to_openai():
    with pytest.raises(ConfigError, match="azure:gpt-4o"):
        chat_model("gpt-4o", api_key_env="AZURE_OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("name", "options", "other"),
    [
        ("groq:llama", {}, "groq:gpt-4o"),
        ("gpt-5", {}, "openai:gpt-4o"),
        ("qwen3", {"base_url": "http://127.0.0.1/v1"}, "gpt-4o"),
    ],
)
def test_another_model_of_a_table_stays_on_its_server(name, options, other):
    assert on_same_server(name, "gpt-4o", options) == other


@pytest.mark.parametrize("name", ["qwen3", "local"])
def test_a_table_without_a_server_has_no_other_model(name):
    with pytest.raises(ConfigError):
        on_same_server(name, "gpt-4o", {})


async def test_nothing_of_openais_goes_to_another_address_or_after_a_redirect(monkeypatch):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "for-openai-only")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Mine: for-openai-only")
    with serve(says("hi")) as other:
        with serve(Whole({}, 307, {"Location": f"{other.url}/chat/completions"})) as home:
            monkeypatch.setenv("OPENAI_BASE_URL", home.url)
            await exchange(chat_model("openai:m"))
            assert (len(home.requests), other.requests) == (1, [])
        await exchange(chat_model("openai:m", base_url=other.url))
    assert len(other.headers) == 1 and "for-openai-only" not in str(other.headers)


def test_commands_refuse_a_table_that_lacks_its_address(tmp_path, monkeypatch):
    config = '[models.work]\nmodel = "qwen3"\n[assistants.default]\nmodel = "work"\n'
    (tmp_path / "workbench.toml").write_text(config)
    with serve() as openai:
        monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
        for command in (["ask", "Hi"], ["doctor"]):
            ran = run(*command, cwd=tmp_path)
            assert ran.status and "has no base_url" in ran.out + ran.err
    assert openai.paths == []


@pytest.mark.parametrize("model", ["qwen3", "olama:qwen3", "local"])
def test_init_writes_no_table_that_lacks_its_address(tmp_path, model):
    ran = run("init", tmp_path, "--model", model, "--api-key-env", "WORK_KEY")
    assert ran.status == 2 and "--base-url" in ran.err and not list(tmp_path.iterdir())
