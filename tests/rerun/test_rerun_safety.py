"""A rerun does nothing unasked, whatever the code, the flags or the trace say."""

import json

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, says, serve
from workbench.project.consent import Consent
from workbench.project.conversation import Conversation
from workbench.project.project import Project

SEND = """
from workbench import tool

@tool(approval=APPROVAL)
def send(to: str) -> str:
    open("ran", "a").close()
    return "sent"
"""
APP = """
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol
from workbench import Attachment, ai_service, chat_model

class Desk(Protocol):
    def chat(self, message: str) -> str: ...

    def look(self, message: str, photo: Attachment) -> str: ...

    def wipe(self, what: str) -> None:
        open("ran", "a").close()

desk = ai_service(Desk, model=chat_model("m", base_url="URL"), tools=[send])

def pooled(message: str) -> str:
    with ThreadPoolExecutor() as pool:
        return pool.submit(desk.chat, message).result()
"""


async def yes(name, arguments):
    return Consent(True)


@pytest.fixture
def server():
    def reply(request):
        last = request["messages"][-1]
        return says("Done.") if last["role"] == "tool" else calls("send", to=last["content"])

    with serve(otherwise=reply) as server:
        yield server


def recorded_service(folder, server, service):
    (folder / "app.py").write_text(
        SEND.replace("APPROVAL", "False") + APP.replace("URL", server.url)
    )
    (folder / "workbench.toml").write_text(f'[assistants.default]\nservice = "{service}"')
    assert run("ask", "Oslo", "--trace", "t.json", cwd=folder).status == 0
    (folder / "ran").unlink()
    server.requests.clear()


@pytest.mark.parametrize("live", [False, True])
def test_a_thread_that_lost_its_context_runs_no_tool(tmp_path, server, live):
    recorded_service(tmp_path, server, "app:pooled")
    run("test", "--add", "t.json", cwd=tmp_path)
    for words in (
        ["replay", "t.json", "--live" if live else "--check"],
        ["test", *["--live"] * live],
    ):
        ran = run(*words, cwd=tmp_path)
        assert ran.status != 0 and "copy_context" in ran.out + ran.err, ran
    assert not (tmp_path / "ran").exists() and bool(server.requests) == live


@pytest.mark.parametrize(("method", "status"), [("wipe", 2), ("chat", 0)])
def test_a_trace_may_name_only_a_method_that_asks_a_model(tmp_path, server, method, status):
    recorded_service(tmp_path, server, "app:desk")
    document = json.loads((tmp_path / "t.json").read_text())
    given = document["events"][0]["input"]
    del given["assistant"]
    given |= {"target": f"app:desk.{method}"}
    given |= {"arguments": {"what": "all"}} if method == "wipe" else {}
    (tmp_path / "t.json").write_text(json.dumps(document))
    assert (run("replay", "t.json", "--check", cwd=tmp_path).status == 2) == (status == 2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "flags",
    [["--message", "Lima"], ["--message", "Lima", "--as-recorded"], ["--from", "tool:send"]],
)
async def test_run_tools_is_no_approval(tmp_path, server, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    write_project(tmp_path, server.url, files={"tools/sums.py": SEND.replace("APPROVAL", "True")})
    await Conversation(Project.open()).send("Oslo", ask_consent=yes)
    (tmp_path / "ran").unlink()
    assert run("replay", "last", "--live", "--run-tools", *flags).status in (0, 1)
    assert not (tmp_path / "ran").exists()


def test_an_mcp_table_hides_neither_a_deleted_tool_nor_a_misspelt_one(tmp_path, server):
    table = '[mcp.idle]\ncommand = "true"\nenabled = false'
    files = {"tools/sums.py": SEND.replace("APPROVAL", "False")}
    write_project(tmp_path, server.url, assistant=table, files=files)
    run("ask", "Oslo", cwd=tmp_path)
    (tmp_path / "tools/sums.py").unlink()
    assert run("replay", "last", "--check", cwd=tmp_path).status == 1
    write_project(tmp_path, server.url, assistant=f'tools = ["ad"]\n{table}')
    assert "Did you mean 'add'" in run("ask", "Oslo", cwd=tmp_path).err


async def test_a_function_in_the_prompt_asks_for_approval_in_a_turn_and_again_in_a_rerun(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    files = {"tools/sums.py": SEND.replace("APPROVAL", "True"), "prompts/p.md": '{{send "x"}}'}
    with serve(otherwise=says("Hi")) as server:
        write_project(tmp_path, server.url, assistant='prompt = "p"', files=files)
        assert (await Conversation(Project.open()).send("Hi", ask_consent=yes)).error is None
        (tmp_path / "ran").unlink()
        start = "turn1/prompt#0/function:sums.send#0"
        assert run("replay", "last", "--live", "--run-tools", "--from", start).status == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", ["photo", "input"])
@pytest.mark.parametrize("words", [["replay", "t.json", "--live"], ["test", "--add", "t.json"]])
def test_a_trace_cannot_name_a_file_to_attach(tmp_path, server, words, key):
    recorded_service(tmp_path, server, "app:desk.chat")
    (tmp_path / "workbench.toml").write_text('[assistants.default]\nservice = "app:desk"')
    document = json.loads((tmp_path / "t.json").read_text())
    arguments = {"message": "Hi", key: "app.py"}
    document["events"][0]["input"] |= {"target": "app:desk.look", "arguments": arguments}
    (tmp_path / "t.json").write_text(json.dumps(document))
    ran = run(*words, cwd=tmp_path)
    assert (ran.status, server.requests) == (2, []) and "never chooses a file" in ran.err
