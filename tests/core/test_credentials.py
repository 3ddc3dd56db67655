import json

import pytest

from workbench.core.credentials import find_credentials
from workbench.core.keyforms import names_a_secret
from workbench.core.sensitive import find_sensitive

MCP = {"type": "mcp", "server_label": "shop"}
BODIES = [
    {"tools": [{**MCP, "authorization": "KEY"}]},
    {"tools": [{**MCP, "headers": {"Authorization": "Bearer KEY", "X-Shop": "KEY"}}]},
    {"tools": [{**MCP, "server_url": "https://shop.test/mcp?apiKey=KEY&v=2"}]},
    {"tools": [{**MCP, "server_url": "https://me:KEY@shop.test/s/KEY/mcp"}]},
    {"tools": [{"domain_secrets": [{"domain": "shop.test", "name": "T", "value": "KEY"}]}]},
    {"mcp_servers": [{"name": "shop", "authorization_token": "KEY"}]},
    {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": "KEY"}}}]},
    {"data_sources": [{"parameters": {"connection_string": "Account=a;AccountKey=KEY"}}]},
    {"dataSources": [{"parameters": {"key": "KEY", "embeddingKey": "KEY"}}]},
    {"api_key": "KEY", "aws_secret_access_key": "KEY", "azure_ad_token": "KEY"},
    {"extra_headers": [{"name": "x-api-key", "value": "KEY"}], "fallbacks": [{"api_key": "KEY"}]},
    {"vertex_credentials": json.dumps({"private_key": "KEY"})},
    {"body": json.dumps({"api_key": "KEY"})},
    {"url": "https://files.test/a.png?se=KEY&sig=KEY"},
]


@pytest.mark.parametrize("body", BODIES)
def test_a_credential_is_found_and_a_rotated_one_gives_the_same_body(body):
    old, new = "made-up-credential-000000001", "made-up-credential-000000002"
    first, second = (json.loads(json.dumps(body).replace("KEY", key)) for key in (old, new))
    cleaned, found = find_credentials(first)
    assert old in found and old not in json.dumps(cleaned) and old in json.dumps(first)
    assert cleaned == find_credentials(second)[0]


def test_what_only_sounds_like_a_credential_stays():
    schema = {"properties": {"api_key": {"type": "string", "description": "The key."}}}
    body = {
        "messages": [{"role": "user", "content": '{"password": "the user wrote this"}'}],
        "tools": [
            {"type": "function", "name": "log_in", "parameters": schema},
            {"type": "file_search", "filters": {"key": "author_of_2024_report", "value": "Me"}},
            {**MCP, "server_url": "https://shop.test/mcp?v=2"},
        ],
        "max_tokens": 5,
        "prompt_cache_key": "customer-1234567890",
        "eos_token": "</s>",
        "metadata": {"ticket_key": "SHOP-12"},
    }
    assert find_credentials(body) == (body, [])


def test_a_plain_header_is_not_stored_but_is_not_taken_for_a_key():
    cleaned, found = find_credentials({"headers": {"Accept": "application/json"}})
    assert (cleaned, found) == ({"headers": {"Accept": "[secret]"}}, [])


@pytest.mark.parametrize(
    "name",
    ["passcode", "signing_key", "bot_token", "sas_token", "jwt", "creds", "connection_string"],
)
def test_a_name_means_a_secret_in_a_body_a_query_a_variable_and_a_text_alike(name):
    key = "q7Zr2mXv9Lk4Tb8Wn3Hs"
    assert find_credentials({name: "plain-one"})[1] == ["plain-one"]
    assert key in find_credentials({"url": f"https://shop.test/?{name}={key}"})[1]
    assert names_a_secret(f"SHOP_{name.upper()}")
    text = f"{name}: {key}"
    assert [text[start:end] for start, end, _ in find_sensitive(text)] == [key]


@pytest.mark.parametrize("name", ["AUTH_PASSWORD", "OAUTH_PWD", "JWT_SECRET", "KEY_PASS"])
def test_a_weaker_word_before_a_password_does_not_excuse_it(name):
    text = f"{name}=hunter22"
    assert [text[start:end] for start, end, _ in find_sensitive(text)] == ["hunter22"]
