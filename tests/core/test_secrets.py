import gc
import json
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import pairwise
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.core import secrets
from workbench.core.secrets import StreamRedactor, redact, redact_error, register_secret
from workbench.models.wire.keys import ApiKey
from workbench.tools.mcp.endpoints import hide_keys_of_server
from workbench.transport.address import Address, hide_secret_values

KEY = "made/up+key 0123456789="


def key(number):
    return "sk-" + sha256(str(number).encode()).hexdigest()[:24]


@pytest.mark.parametrize(
    "dummy",
    [
        "placeholder",
        "not-needed",
        "lm-studio",
        "sk-no-key-required",
        "your-api-key-here",
        "EMPTY",
        "ollama",
        "none",
        "x",
        "YOUR_API_KEY",
        "<your-key>",
        "sk-xxxxxxxxxxxx",
        "dummy-key",
        "changeme",
        "N/A",
        "sk-11111111111111",
    ],
)
def test_a_dummy_key_is_hidden_nowhere(dummy):
    register_secret(dummy)
    assert redact(f"a {dummy} b") == f"a {dummy} b"
    assert dummy == "x" or redact_error(f"a {dummy} b") == f"a {dummy} b"


@pytest.mark.parametrize("word", ["ab12cd", "sk-1234", "sesame", "production", "secret"])
def test_a_short_key_or_a_word_is_hidden_in_errors_only(word):
    register_secret(word)
    assert redact(f"See {word}.") == f"See {word}."
    hidden = redact_error(f"Refused '{word}', not {word}s.")
    assert hidden == redact_error(hidden) == f"Refused '[secret]', not {word}s."


@pytest.mark.parametrize(
    "real",
    [
        "madeup-mcp-token",
        "correct horse battery",
        "qzxkvbnwplmr",
        "12345678",
        "пароль-12345",
    ],
)
def test_a_key_of_any_other_form_is_hidden(real):
    register_secret(real)
    assert redact(f"a {real} b") == "a [secret] b"


@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("Failed with url: /v1?appid={}&q=1", "abcdef0123456789"),
        ("GET https://shop.test/x?a=1&key={} failed", "abc123"),
        ("'https://shop.test/x?token={}'", "abcdefgh"),
        ("/in?next=https%3A%2F%2Fshop.test%2F%3Fapi_key%3D{}%26a%3D1", "abc123def456"),
        ("mysql://root:{}@db/shop", "p@ss/w"),
        ("redis://:{}@db:6379", "pw1"),
        ("Authorization: Basic {}", "dTpw"),
        ("[(b'authorization', b'Bearer {}')]", "abc"),
        ("Server=db;Uid=me;Pwd={};", "abc"),
    ],
)
def test_an_error_loses_a_credential_that_nobody_configured(form, value):
    hidden = form.format("[secret]")
    assert redact_error(form.format(value)) == redact_error(hidden) == hidden


@pytest.mark.parametrize(
    "error",
    ["KeyError: 'token'", "Invalid token: expired", "http://db:80/u/a@b.test?max_tokens=5&page=2"],
)
def test_an_ordinary_error_stays_as_it_is(error):
    assert redact_error(error) == error


@pytest.mark.parametrize("spell", [quote, quote_plus, lambda text: quote(text, safe="")])
def test_a_key_is_hidden_in_an_address(spell):
    register_secret(KEY)
    assert redact(f"/a?x={spell(KEY)}&y") == "/a?x=[secret]&y"


@pytest.mark.parametrize("before", ["", "a:", "api:", "user:"])
def test_base64_loses_the_key_and_stays_base64(before):
    register_secret(KEY)
    hidden = redact(b64encode(f"{before}{KEY} and more".encode()).decode())
    plain = b64decode(hidden, validate=True).decode()
    assert "[secret]" in plain and "key" not in plain and plain.endswith(" and more")


def test_the_parts_of_a_login_are_hidden():
    held = Address("http://me:swordfish@127.0.0.1/v1"), Address(f"http://{key(1)}@127.0.0.1/v1")
    hide_secret_values({"Authorization": f"Basic {b64encode(f'me:{key(2)}'.encode()).decode()}"})
    text = f"A swordfish, db://me:swordfish@db, {key(1)} {key(2)} {held[0].login}"
    assert redact(text) == "A swordfish, db://[secret]@db, [secret] [secret] [secret]"


@pytest.mark.parametrize("others", [0, 50])
@given(parts=st.lists(st.integers(0, 5)), cuts=st.lists(st.integers(0, 90)))
def test_keys_that_begin_alike_are_hidden_whole_in_a_stream(others, parts, cuts):
    short, long = key("a"), key("a") + "-more-s"
    for value in (short, long, *map(key, range(others))):
        register_secret(value)
    pieces = [short, long, "sk-", " ", short[:12], "!"]
    text, redactor = "".join(pieces[part] for part in parts), StreamRedactor()
    shown = "".join(redactor.feed(text[a:b]) for a, b in pairwise([0, *sorted(cuts), None]))
    expected = text.replace(long, "[secret]").replace(short, "[secret]")
    assert shown + redactor.flush() == redact(text) == expected


def test_keys_from_many_threads_are_hidden_at_once():
    def use(number):
        register_secret(key(number))
        return redact(json.dumps([key(number)]))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(use, range(400))) == {'["[secret]"]'}


def test_only_old_keys_that_nothing_holds_are_forgotten(monkeypatch):
    monkeypatch.setattr(secrets, "_RECENT_KEYS", 10)
    monkeypatch.setattr(secrets, "_known", secrets._Known())
    register_secret(key("configured"))
    held = ApiKey(key("held"))
    for number in range(100):
        ApiKey(key(number))
    gc.collect()
    assert {redact(key(name)) for name in ("configured", "held", *range(90, 100))} == {"[secret]"}
    assert redact(key(0)) == key(0) and held


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("STAGE", "production"),
        ("AWS_REGION", "eu-central-1"),
        ("WHERE", "ap-southeast-2"),
        ("PGHOST", "db-7.internal.shop.test"),
        ("GCP_PROJECT", "my-project-production-482113"),
        ("TENANT_ID", "3f2b8c1e-9a4d-4e6f-8b2a-7c5d1e0f9a3b"),
        ("API", "https://api.shop.test/v2/orders"),
        ("TOKEN_URL", "https://login.shop.test/oauth/token"),
        ("AUTHOR", "ann.smith@shop.test"),
        ("TEAM_NAME", "Customer Care"),
        ("MAX_TOKENS", "100000"),
    ],
)
def test_a_servers_setting_is_not_a_key(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    used = f"${{{variable}}}"
    hide_keys_of_server({"env": {variable: used}, "command": ["serve", used]})
    hide_keys_of_server({"env": {variable: value}})
    assert redact(value) == redact_error(value) == value


@pytest.mark.parametrize(
    ("table", "value"),
    [
        ({"env": {"A": "${V}"}}, "9f3a7c21d05e77b4"),
        ({"env": {"A": "${V}"}}, "3f2b8c1e-9a4d-4e6f-8b2a-7c5d1e0f9a3b"),
        ({"env": {"SHOP_TOKEN": "${V}"}}, "made-up-words"),
        ({"env": {"DB_URL": "postgres://me:${V}@db/shop"}}, "made-up-words"),
        ({"headers": {"Authorization": "Bearer ${V}"}}, "made-up-words"),
        ({"command": ["serve", "--api-key", "${V}"]}, "made-up-words"),
        ({"command": "serve --token=${V}"}, "made-up-words"),
        ({"url": "http://127.0.0.1/mcp?key=${V}"}, "made-up-words"),
        ({"url": "http://127.0.0.1/s/${V}/mcp"}, "9f3a7c21d05e77b49f3a7c21"),
    ],
)
def test_a_servers_key_is_hidden_before_it_starts(monkeypatch, table, value):
    monkeypatch.setenv("V", value)
    hide_keys_of_server(table)
    assert redact(value) == "[secret]"
