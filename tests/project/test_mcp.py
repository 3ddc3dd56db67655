import os
import signal
from contextlib import closing

import pytest

from tests.support import screens
from tests.support import server as mock
from tests.support.cli import run, write_project
from tests.support.mcp import KEY, TABLE, http_server, is_running, until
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
