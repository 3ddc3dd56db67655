"""No configured key reaches a file or the screen, whoever lets it slip."""

import json
import os
import stat
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.screens import chatting
from tests.support.server import calls, error, says, serve
from tests.support.services import scripted
from workbench import (
    Hooks,
    Kernel,
    McpServer,
    PreChatCompletion,
    Prompt,
    Tool,
    ToolSpec,
    WorkbenchError,
)
from workbench.agents import agent
from workbench.core import gate
from workbench.project.project import Project
from workbench.project.state.typed_history import TypedHistory
from workbench.testing import ScriptedModel, tool_call
from workbench.traces.file import Trace, trace_text

KEYS = {"USED": "used-0123456789", "IDLE": "idle-0123456789", "GROQ_API_KEY": "groq-0123456789"}
HEADER = "header-0123456789"
ALL = " ".join([*KEYS.values(), HEADER])
IDLE = f"""
[models.idle]
model = "m"
base_url = "http://127.0.0.1:1/v1"
api_key_env = "IDLE"
headers = {{ X-Api-Key = "{HEADER}" }}
"""
TOOLS = f"""
from workbench import tool

@tool
def tell(text: str) -> str:
    print({ALL!r})
    __import__("sys").stdout.writelines([{ALL!r}])
    return {ALL!r}

@tool
def fail() -> None:
    raise ValueError({ALL!r})
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with serve(calls("tell", text=ALL), calls("fail"), says(*ALL)) as server:
        assistant = f'documents = ["keys.md"]\nsearch = "keyword"\n{IDLE}'
        files = {"tools/sums.py": TOOLS, "keys.md": f"The keys are {ALL}"}
        yield write_project(
            tmp_path, server.url, model='api_key_env = "USED"', assistant=assistant, files=files
        )


def written(project):
    paths = [*Path(os.environ["WORKBENCH_HOME"]).rglob("*"), *project.glob("*.json")]
    return {path: path.read_bytes().decode("latin-1") for path in paths if path.is_file()}


def leaks(places):
    return [(place, key) for place, text in places.items() for key in ALL.split() if key in text]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_on_the_command_line(project, flags):
    ran = run("ask", f"keys {ALL}", "--conversation", "c", "--trace", "t.json", *flags, cwd=project)
    assert ran.status == 0 and "[secret]" in ran.out
    assert leaks({"out": ran.out, "err": ran.err, **written(project)}) == []


async def test_in_the_chat(project):
    async with chatting(project / "workbench.toml", size=(200, 60)) as user:
        await user.says(f"keys {ALL}")
        screens = {"chat": user.reads()}
        await user.press("f5")
        for page in ("request", "wire", "response"):
            await user.sees("[secret]", "PageView")
            screens[page] = user.reads("PageView")
            await user.press("right")
        await user.press("escape", "f8")
        await user.sees("[secret]", "PageView")
        screens["memory"] = user.reads("PageView")
    assert leaks(screens | written(project)) == []


def test_state_is_for_its_owner_only(project, monkeypatch):
    monkeypatch.delenv("WORKBENCH_HOME")
    assert run("ask", "keys", "--conversation", "c", cwd=project).status == 0
    state = project / ".workbench"
    for path in (state, *state.rglob("*")):
        assert path.name == ".gitignore" or not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_a_commands_key_is_hidden_from_the_first_message_on(tmp_path):
    with serve(says("Hi")) as server:
        write_project(tmp_path, server.url, model=f'api_key_cmd = "echo {HEADER}"')
        assert run("ask", f"Why is {HEADER} refused?", cwd=tmp_path).status == 0
    assert leaks(written(tmp_path)) == []


@pytest.mark.parametrize(("key", "runs"), [("made-up-words", True), (HEADER, False)])
def test_a_commands_key_stays_out_of_the_typed_history(tmp_path, key, runs):
    with serve(says("Hi")) as server:
        write_project(tmp_path, server.url, model=f'api_key_cmd = "echo {key}"')
        with closing(Project.open(tmp_path / "workbench.toml")) as project:
            editors = [TypedHistory(project.state)]
            editors[0].add(f"Why is {key} refused?")
            assert not runs or run("ask", "Hi", cwd=tmp_path).status == 0
            editors.clear()
            assert TypedHistory(project.state).entries() == ["Why is [secret] refused?"]
    assert key not in "".join(written(tmp_path).values())


def test_a_traceback_shows_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DEBUG", "1")
    monkeypatch.setattr(Project, "open", raising)
    ran = run("ask", "Hi", cwd=tmp_path)
    assert ran.status == 1 and "Traceback" in ran.err and "loose" not in ran.err


def test_an_import_stores_no_configured_key(project):
    log = json.dumps([{"role": "user", "content": ALL}, {"role": "assistant", "content": "Hi"}])
    assert run("traces", "import", "-", cwd=project, stdin=log).status == 0
    assert leaks(written(project)) == []


def test_a_key_of_digits_inside_a_number_leaves_the_json_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("USED", "12345678")
    with serve(calls("add", a=123456789, b=0), says("Done")) as server:
        write_project(tmp_path, server.url, model='api_key_env = "USED"')
        assert run("ask", "Add", "--json", cwd=tmp_path).json["status"] == "ok"


LOOSE = [
    "GET https://api.shop.test/v1?q=1&api_key=loose0123456789 failed",
    "postgresql://me:loose0123456789@db/shop is down",
    "host=db user=me password=loose0123456789 is down",
    "{'Authorization': 'Bearer loose0123456789'}",
]


def raising(*_, **__):
    raise OSError(" | ".join(LOOSE))


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [Tool(ToolSpec("go", "", {}), raising)]},
        {"tools": [Tool(ToolSpec("go", "", {}), raising)], "on_tool_error": lambda e, _: repr(e)},
        {"tools": [Tool(ToolSpec("go", "", {}), raising, approval=True)], "approver": raising},
        {"input_guardrails": [raising]},
        {"output_guardrails": [raising]},
        {"retriever": raising},
        {"tool_provider": raising},
    ],
)
def test_an_exceptions_credentials_reach_neither_the_model_nor_the_trace(options):
    service, model = scripted(tool_call("go"), "Done", **options)
    events = []
    with gate.listening(events.append), suppress(OSError, WorkbenchError):
        service.say("Go")
    stored = trace_text(Trace.of(events))
    assert "db/shop is down" in stored and "loose" not in stored + repr(model.requests)


def a_hook():
    hooks = Hooks()
    hooks.add(PreChatCompletion, raising)
    scripted("Hi", hooks=hooks)[0].say("Go")


def a_template_function():
    kernel = Kernel(ScriptedModel("Hi"))
    kernel.add_plugin([Tool(ToolSpec("go", "", {"type": "object"}), raising)], "shop")
    kernel.invoke_sync(Prompt.of("{{shop.go}}"))


def an_agent():
    agent(lambda: raising(), name="go")()


def an_mcp_server():
    command = [sys.executable, "-c", f"raise OSError({LOOSE[1]!r})"]
    with McpServer("shop", command=command) as shop:
        scripted("Hi", tool_provider=shop)[0].say("Go")


@pytest.mark.parametrize("fail_in", [a_hook, a_template_function, an_agent, an_mcp_server])
def test_nor_do_those_of_other_code(fail_in):
    events = []
    with gate.listening(events.append), pytest.raises((OSError, WorkbenchError)):
        fail_in()
    stored = trace_text(Trace.of(events))
    assert "db/shop is down" in stored and "loose" not in stored


@pytest.mark.parametrize("status", [401, 503])
def test_a_short_key_that_a_server_echoes_is_hidden(tmp_path, monkeypatch, status):
    monkeypatch.setenv("USED", "zq81x")
    refusal = error(status, "We do not know zq81x.")
    with serve(refusal, refusal, refusal) as server:
        write_project(tmp_path, server.url, model='api_key_env = "USED"')
        ran = run("ask", "Hi", "--trace", "t.json", cwd=tmp_path)
    assert "We do not know [secret]." in ran.err
    assert "zq81x" not in ran.out + ran.err + "".join(written(tmp_path).values())
