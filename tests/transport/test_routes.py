"""Every way to a server gives the same answers and errors: ours, the SDK, and the user's own."""

import asyncio
import subprocess
import sys

import httpx2
import openai
import pytest

from tests.support import server as mock
from tests.support.exchanges import exchange
from workbench import ConfigError, chat_model, embedding_model
from workbench.core.secrets import redact
from workbench.models.factory import list_models
from workbench.transport.clients import library_of

KEY = "key-4711-of-a-client"
SDK_HTTP = library_of(openai.DefaultHttpxClient)  # httpx on openai 2
WAYS = {
    "direct": lambda url: {"base_url": url, "api_key": KEY},
    "sdk": lambda url: {"api_key": KEY},
    "OpenAI": lambda url: {"client": openai.OpenAI(base_url=url, api_key=KEY)},
    "AsyncOpenAI": lambda url: {"client": openai.AsyncOpenAI(base_url=url, api_key=KEY)},
    "Client": lambda url: {"base_url": url, "api_key": KEY, "http_client": SDK_HTTP.Client()},
    "AsyncClient": lambda url: {
        "base_url": url,
        "http_client": SDK_HTTP.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}),
    },
}


@pytest.fixture(params=WAYS)
def model_on(request, monkeypatch):
    def model(server, **options):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        return chat_model(
            "openai:m" if request.param == "sdk" else "m",
            **WAYS[request.param](server.url),
            **options,
        )

    return model


async def test_an_answer_streams_and_each_attempt_is_a_step(model_on):
    with mock.serve(mock.error(429, "Slow", retry_after=0), mock.says("a", "b")) as server:
        step = await exchange(model_on(server))
    assert step.streamed() == "ab"
    assert [child.output.status for child in step.children] == [429, 200]
    assert server.paths == ["/v1/chat/completions"] * 2
    assert server.headers[1]["authorization"] == f"Bearer {KEY}"
    assert KEY not in redact(KEY)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (mock.error(401, "Who?"), "unauthorized"),
        (mock.Whole("", 307, {"Location": "/v2/chat/completions"}), "redirected"),
        ([mock.delta(content="a"), mock.DROP], "cut_short"),
        ([mock.HANG], "timeout"),
    ],
)
async def test_a_failure_has_the_same_code(model_on, reply, code):
    with mock.serve(reply) as server:
        timeout = 0.5 if code == "timeout" else None
        step = await exchange(model_on(server, max_retries=0, timeout=timeout))
        assert code != "timeout" or server.hanging.wait(60)  # the server may be the slower one
    assert (step.error.code, len(server.requests)) == (code, 1)


async def test_a_server_that_is_down_is_unreachable(model_on):
    with mock.serve() as server:
        model = model_on(server)
    assert (await exchange(model)).error.code == "unreachable"


async def test_a_cancel_does_not_wait_for_a_silent_server(model_on):
    with mock.serve([mock.delta(content="a"), mock.HANG]) as server:
        asking = asyncio.create_task(exchange(model_on(server)))
        assert await asyncio.to_thread(server.hanging.wait, 60)
        asking.cancel()
        await asyncio.wait([asking], timeout=60)
        assert asking.cancelled()


async def test_models_are_listed(model_on):
    with mock.serve(mock.Whole({"data": [{"id": "m"}]})) as server:
        assert await list_models(model_on(server)) == ["m"]


async def test_an_azure_client_keeps_its_deployment_version_and_token():
    with mock.serve(mock.says("hi")) as server:
        client = openai.AzureOpenAI(
            azure_endpoint=server.url.removesuffix("/v1"),
            api_version="2024-10-21",
            azure_ad_token_provider=lambda: KEY,
        )
        assert (await exchange(chat_model("prod", client=client))).streamed() == "hi"
    assert server.paths == ["/openai/deployments/prod/chat/completions?api-version=2024-10-21"]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in redact(KEY)


async def test_a_clients_own_limits_hold():
    with mock.serve([mock.HANG]) as server:
        client = openai.AsyncOpenAI(base_url=server.url, api_key=KEY, timeout=0.5, max_retries=0)
        step = await exchange(chat_model("m", client=client))
        assert server.hanging.wait(60)
    assert "nothing for 0.5 s" in step.error.message and len(server.requests) == 1


async def test_an_http_clients_transport_serves_any_kind_of_model():
    reply = httpx2.Response(200, json={"data": [{"index": 0, "embedding": [0.6, 0.8]}]})
    http_client = httpx2.Client(transport=httpx2.MockTransport(lambda request: reply))
    model = embedding_model("e", base_url="http://127.0.0.1:9/v1", http_client=http_client)
    assert list((await model.embed(["a"])).vectors[0]) == pytest.approx([0.6, 0.8])


def test_options_that_cannot_hold_are_refused():
    url = "http://127.0.0.1:9/v1"
    client = openai.OpenAI(base_url=url, api_key=KEY)
    with pytest.raises(ConfigError, match="only one of client and base_url"):
        chat_model("m", client=client, base_url=url)
    with pytest.raises(ConfigError, match=r"client must be an openai\.OpenAI"):
        chat_model("m", client=httpx2.Client())
    with pytest.raises(ConfigError, match=r"http_client must be an httpx\.Client"):
        chat_model("m", base_url=url, http_client=client)
    with pytest.raises(ConfigError, match="no base_url"):
        chat_model("local", http_client=httpx2.Client())


@pytest.mark.parametrize(("name", "loads"), [("vllm:m", False), ("azure:m", True)])
def test_only_openai_and_azure_load_the_sdk(monkeypatch, name, loads):
    with mock.serve(mock.Whole({"data": []})) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        program = (
            "import asyncio, sys; from workbench.models.factory import chat_model, list_models\n"
            f"asyncio.run(list_models(chat_model({name!r}, base_url={server.url!r})))\n"
            f"assert ('openai' in sys.modules) is {loads}"
        )
        subprocess.run([sys.executable, "-c", program], check=True)
