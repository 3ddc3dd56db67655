import json
import os
import signal
from contextlib import closing

import pytest

from tests.support import screens
from tests.support import server as mock
from tests.support.cli import run, write_project
from tests.support.mcp import COMMAND, KEY, TABLE, UNTIDY, http_server, is_running, until
from workbench.project.project import Project


@pytest.fixture(scope="module")
def remote():
    with http_server() as process:
        yield process


@pytest.fixture
def table(remote, monkeypatch):
    monkeypatch.setenv("SHOP", KEY)
    return f'url = "{remote.url}"\nheaders = {{ Authorization = "Bearer ${{SHOP}}" }}\n'


def test_a_turn_uses_the_server_keeps_its_keys_and_is_checked_without_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SHOP", "correct horse battery")
    monkeypatch.setenv("UNRELATED_KEY", "not for the server")
    env = 'env = { A = "${MY_SHOP}", B = "db://me:hunter2hunter2@db/x", C = "production" }'
    names = ["A", "B", "C", "UNRELATED_KEY"]
    replies = [mock.calls("variable", name=name, call_id=name) for name in names]
    with mock.serve(*replies, mock.calls("pid"), mock.says("Done")) as model:
        write_project(tmp_path, model.url, assistant=f"{TABLE}trust = true\n{env}")
        ran = run("ask", "Go", "--json", "--trace", "t.json", cwd=tmp_path)
    *read, pid = [execution["result"] for execution in ran.json["tool_executions"]]
    assert read == ["[secret]", "db://me:[secret]@db/x", "production", "unset"]
    assert not is_running(int(pid))
    stored = (tmp_path / "t.json").read_text()
    assert "horse" not in stored and "hunter2" not in stored

    write_project(tmp_path, model.url, assistant='[mcp.shop]\ncommand = "touch started"')
    checked = run("replay", "t.json", "--check", cwd=tmp_path)
    assert checked.status == 0, checked.out + checked.err
    assert not (tmp_path / "started").exists()


def test_an_untrusted_tool_is_refused_with_no_terminal_and_that_replays(tmp_path, table):
    with mock.serve(mock.calls("multiply", a=2, b=3), mock.says("Sorry")) as model:
        write_project(tmp_path, model.url, assistant=f"[mcp.shop]\n{table}")
        [execution] = run("ask", "Go", "--json", cwd=tmp_path).json["tool_executions"]
    assert execution["failed"] and "did not allow multiply" in execution["result"]
    assert run("replay", "last", "--check", cwd=tmp_path).status == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('comand = "x"', "unknown key mcp.shop.comand. Did you mean 'command'?"),
        ('command = "x"\nenv = { A = "${NOT_SET_AT_ALL}" }', "NOT_SET_AT_ALL is not set"),
        ('command = "x"\nenv = { A = "${input:key}" }', "${input:key} cannot be filled in"),
        ('command = "x"\ntrust = "yes"', "mcp.shop.trust must be true or false"),
        ("", "mcp.shop: give either command"),
        ('command = "no such server"\nargs = []', "there is no program 'no such server'"),
    ],
)
def test_a_broken_server_is_reported_and_fails_the_turn(tmp_path, keys, words):
    with mock.serve(mock.says("Hello")) as model:
        write_project(tmp_path, model.url, assistant=f"[mcp.shop]\n{keys}")
        asked, doctor = run("ask", "Hi", cwd=tmp_path), run("doctor", "--json", cwd=tmp_path)
    assert asked.status != 0 and not any(model.requests) and words in asked.err
    assert doctor.status != 0 and words in doctor.out


async def test_a_clash_of_names_is_reported_and_a_saved_config_is_followed(tmp_path, table):
    config, table = tmp_path / "workbench.toml", f'{table}tools = ["pid"]\n'
    config.write_text(f"[mcp.one]\n{table}[mcp.two]\n{table}")
    with closing(Project(config)) as project:
        await project.mcp.ready()
        assert list(project.mcp.clashes()) == ["pid"]
        assert "Give [mcp.two] a prefix" in project.problems()[0]
        config.write_text(f'[mcp.one]\n{table}[mcp.two]\n{table}prefix = "two_"')
        project.refresh()
        await project.mcp.ready()
        assert [tool.name for tool in project.mcp.known_tools()] == ["pid", "two_pid"]
        config.write_text(f"[mcp.one]\n{table}enabled = false")
        project.refresh()
        assert (project.mcp.known_tools(), project.problems()) == ([], [])


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
async def test_the_chat_shows_the_tools_asks_first_and_outlasts_the_server(tmp_path):
    def echo(request):
        return mock.says(request["messages"][-1]["content"])

    with mock.serve(mock.calls("pid"), echo, mock.says("Still here")) as model:
        config = screens.write_project(tmp_path, model.url, more=f'{TABLE}tools = ["pid"]')
        async with screens.chatting(config) as user:
            await until(lambda: "[x] pid asks first" in user.reads("ToolsPane"))
            await user.enters("Who are you?")
            await user.until(lambda: type(user.screen).__name__.startswith("Approval"))
            await user.enters("y")
            await user.rests()
            os.kill(int(model.requests[1]["messages"][-1]["content"]), signal.SIGKILL)
            await user.sees("was ended by signal 9")
            await user.says("And now?")
            await user.sees("Still here")


def test_instructions_and_a_changed_list_reach_the_model_within_the_turn(tmp_path):
    replies = mock.calls("login"), mock.calls("book", call_id="call00002"), mock.says("Booked")
    table = f"[mcp.depot]\ncommand = {json.dumps(UNTIDY)}\ntrust = true"
    with mock.serve(*replies) as model:
        write_project(tmp_path, model.url, assistant=table)
        ran = run("ask", "Go", "--json", "--system", "Be brief.", cwd=tmp_path)
    assert [call["result"] for call in ran.json["tool_executions"]] == ["login done", "book done"]
    assert "'broken' that cannot be used" in ran.err
    first, second, _ = model.requests
    assert first["messages"][0]["content"] == (
        "Be brief.\n\nInstructions from the MCP server depot:\nLog in first."
    )
    offered = [{tool["function"]["name"] for tool in r["tools"]} for r in (first, second)]
    assert offered[1] - offered[0] == {"book"}
    checked = run("replay", "last", "--check", cwd=tmp_path)
    assert checked.status == 0, checked.out + checked.err


def test_instructions_can_be_switched_off(tmp_path):
    table = f"[mcp.depot]\ncommand = {json.dumps(UNTIDY)}\ninstructions = false"
    with mock.serve(mock.says("Hi")) as model:
        write_project(tmp_path, model.url, assistant=table)
        assert run("ask", "Go", cwd=tmp_path).status == 0
    assert "Log in first" not in json.dumps(model.requests)


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_the_json_file_of_another_client_is_read(tmp_path, monkeypatch, key):
    monkeypatch.setenv("SHOP_REGION", "eu-west-1")
    env = {"A": "${env:SHOP_REGION}", "B": "${UNSET_HERE:-plain}", "C": "${workspaceFolder}"}
    servers = {
        "shop": {"type": "stdio", "command": COMMAND[0], "args": COMMAND[1:], "env": env},
        "old": {"command": "no-such-program", "disabled": True, "autoApprove": []},
    }
    text = json.dumps({key: servers}, indent=1).replace("\n", "\r\n")
    (tmp_path / "mcp.json").write_text(text, encoding="utf-8-sig")
    replies = [mock.calls("variable", name=name, call_id=name) for name in env]
    with mock.serve(*replies, mock.says("Done")) as model:
        write_project(tmp_path, model.url, assistant="[mcp.shop]\ntrust = true")
        config = tmp_path / "workbench.toml"
        config.write_text(f'mcp_files = ["mcp.json"]\n{config.read_text()}')
        ran = run("ask", "Go", "--json", cwd=tmp_path)
    read = [execution["result"] for execution in ran.json["tool_executions"]]
    assert read == ["eu-west-1", "plain", str(tmp_path)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"mcpServers": {}, // mine\n}', "is not valid JSON"),
        ('{"shop": {"command": "x"}}', "needs an object of servers"),
        ('{"mcpServers": {"a": {"command": "x", "excludeTools": ["rm"]}}}', "a.excludeTools"),
    ],
)
def test_a_json_file_that_cannot_be_obeyed_is_refused(tmp_path, text, words):
    (tmp_path / "mcp.json").write_text(text)
    (tmp_path / "workbench.toml").write_text('mcp_files = ["mcp.json"]')
    ran = run("ask", "Go", cwd=tmp_path)
    assert ran.status != 0 and words in ran.err and "mcp.json" in ran.err
