"""`record` sends a key only to where the program would have sent it."""

import json
import sys
from contextlib import nullcontext

import pytest

from tests.support import server as mock
from tests.support.cli import run
from workbench.core.errors import ConfigError
from workbench.interop.proxy.env_files import find_env_files
from workbench.interop.proxy.routing import Routes
from workbench.transport.address import joined

A, B, OPENAI = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1", "https://api.openai.com/v1"
URL, OLD, KEY = "OPENAI_BASE_URL", "OPENAI_API_BASE", "OPENAI_API_KEY"
WHOLE = f"{URL}={A}\n{KEY}=mine\n"
REFUSED = None


@pytest.mark.parametrize(
    ("files", "shell", "key", "wanted"),
    [
        ({}, {KEY: "mine"}, "mine", OPENAI),
        ({}, {}, "sk-proj-1", OPENAI),
        ({}, {}, "gsk_of_another_provider", REFUSED),
        ({}, {OLD: A}, "", A),
        ({".env": f"{KEY}=mine"}, {}, "mine", OPENAI),
        ({".env.example": WHOLE}, {KEY: "sk-1"}, "sk-1", OPENAI),
        *(
            ({name: WHOLE}, {}, "mine", A)
            for name in (".env", ".env.local", "../.env", "app/.env", "config/prod.env")
        ),
        ({".env": f"\ufeffHOST={A}\r\nexport {OLD}='${{HOST}}'\r\n{KEY}=mine"}, {}, "mine", A),
        ({".env": f"{URL}={A}\nWORK_KEY=mine"}, {}, "mine", A),
        ({".env": WHOLE}, {URL: B}, "mine", A),
        ({".env": WHOLE}, {URL: B, KEY: "sk-1"}, "sk-1", B),
        ({".env": WHOLE}, {URL: B, KEY: "mine"}, "mine", REFUSED),
        ({".env": WHOLE}, {KEY: "sk-1"}, "sk-1", REFUSED),
        ({".env": f"{URL}={A}"}, {}, "sk-1", REFUSED),
        ({".env": f"{URL}={A}"}, {URL: A}, "sk-1", A),
        ({".env": f"{URL}={A}", ".env.local": f"{KEY}=mine"}, {}, "mine", REFUSED),
        ({".env": WHOLE, ".env.local": f"{URL}={B}"}, {}, "mine", REFUSED),
        ({".env": WHOLE, "../.env": f"{URL}={B}\n{KEY}=mine"}, {}, "mine", REFUSED),
        ({".env": WHOLE, "../.env": f"{URL}={B}\n{KEY}=other"}, {}, "mine", A),
        ({"other/.env": WHOLE}, {KEY: "sk-1"}, "sk-1", OPENAI),
    ],
)
def test_the_server_is_chosen_by_the_key(tmp_path, monkeypatch, files, shell, key, wanted):
    for name, text in {"app/main.py": "", **files}.items():
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).write_bytes(text.encode())
    monkeypatch.chdir(tmp_path / "work")
    routes = Routes(URL, shell, find_env_files(["python", "-m", "app.main"]))
    if wanted is REFUSED:
        with pytest.raises(ConfigError):
            routes.choose(key)
    else:
        assert routes.choose(key).url == wanted


APP = """
import sys, dotenv, openai
dotenv.load_dotenv(override="override" in sys.argv)
openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
"""


@pytest.fixture
def servers(tmp_path, monkeypatch):
    with mock.serve(mock.completion("Own")) as own, mock.serve(mock.completion("Other")) as other:
        (tmp_path / "app.py").write_text(APP)
        (tmp_path / ".env").write_text(f"{URL}={own.url}\n{KEY}=key-of-the-file\n")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv(URL, other.url)
        yield own, other


@pytest.mark.parametrize(
    ("flag", "said"),
    [("", "Calls go to {} (from OPENAI_BASE_URL in .env)"), ("override", "to {};")],
)
def test_a_files_key_goes_to_the_files_server(servers, flag, said):
    own, other = servers
    ran = run("record", "--", sys.executable, "app.py", flag)
    assert ran.status == 0 and said.format(own.url) in ran.err
    assert ("No model call came through" in ran.err) == bool(flag)
    assert (own.headers[0]["authorization"], other.paths) == ("Bearer key-of-the-file", [])


def test_a_call_for_either_server_reaches_neither_until_one_is_named(servers, monkeypatch):
    own, other = servers
    monkeypatch.setenv(KEY, "key-of-the-file")
    ran = run("record", "--", sys.executable, "app.py")
    assert ran.status == 1 and own.url in ran.err and other.url in ran.err
    assert "Refused 1 call" in ran.err and own.paths == other.paths == []
    assert run("record", "--upstream", other.url, "--", sys.executable, "app.py").status == 0
    assert (len(other.paths), own.paths) == (1, [])


def test_each_spelling_keeps_its_own_server(servers, monkeypatch, tmp_path):
    own, other = servers
    (tmp_path / ".env").unlink()
    monkeypatch.setenv(OLD, own.url)
    code = f"import os, urllib.request as r; r.urlopen(os.environ['{OLD}'] + '/x', b'{{}}')"
    assert run("record", "--", sys.executable, "-S", "-c", code).status == 0
    assert (own.paths, other.paths) == (["/v1/x"], [])


@pytest.mark.parametrize(
    ("text", "shell", "key", "wanted"),
    [
        ("", {}, "sk-ant-1", "https://api.anthropic.com/v1"),
        ("", {"ANTHROPIC_AUTH_TOKEN": "mine"}, "mine", "https://api.anthropic.com/v1"),
        ("", {KEY: "sk-1", URL: A}, "sk-1", REFUSED),
        (WHOLE, {"ANTHROPIC_API_BASE": B}, "any", B),
        (f"ANTHROPIC_BASE_URL={A}\nANTHROPIC_API_KEY=mine", {"ANTHROPIC_BASE_URL": B}, "mine", A),
        (f"ANTHROPIC_BASE_URL={A}", {}, "sk-ant-1", REFUSED),
    ],
)
def test_each_provider_has_variables_of_its_own(tmp_path, monkeypatch, text, shell, key, wanted):
    (tmp_path / ".env").write_text(text)
    monkeypatch.chdir(tmp_path)
    routes = Routes("ANTHROPIC_BASE_URL", shell, find_env_files(["app"]))
    with pytest.raises(ConfigError) if wanted is REFUSED else nullcontext():
        assert routes.choose(key).url == wanted


@pytest.mark.parametrize("base", ["", "/v1", "/v1/messages"])
def test_the_version_is_sent_once(base):
    assert joined(f"http://v1{base}", "/v1/messages") == "http://v1/v1/messages"


AZURE_APP = """
import os, openai
assert "OPENAI_API_BASE" not in os.environ  # LangChain's Azure client would refuse it
client = openai.AzureOpenAI(api_version="2024-10-21")
client.chat.completions.create(model="mine", messages=[{"role": "user", "content": "Hi"}])
"""


def test_an_azure_program_is_recorded_and_replays_without_its_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "--", sys.executable, "-c", AZURE_APP
    with mock.serve(mock.completion("Hello")) as server, monkeypatch.context() as shell:
        shell.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("v1"))
        shell.setenv("AZURE_OPENAI_API_KEY", "key-of-azure")
        assert run("record", "--trace", "run.json", *command).status == 0
    assert server.paths == ["/openai/deployments/mine/chat/completions?api-version=2024-10-21"]
    assert run("record", "--replay", "run.json", *command).status == 0


def test_a_replay_keeps_a_call_from_ollama_and_says_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = {"request": {"model": "m", "messages": []}, "response": mock.completion("Hi").body}
    (tmp_path / "log.json").write_text(json.dumps(log))
    code = "import os, urllib.request as r; r.urlopen(os.environ['OLLAMA_HOST'] + '/api/chat', b'')"
    with mock.serve() as ollama:
        monkeypatch.setenv("OLLAMA_HOST", ollama.url)
        ran = run("record", "--replay", "log.json", "--", sys.executable, "-S", "-c", code)
    assert (ran.status, ollama.paths) == (1, []) and "Ollama's own API" in ran.err
