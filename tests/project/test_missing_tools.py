"""A turn fails rather than answer with fewer tools, another tool, or an outdated config."""

import sys
from contextlib import closing

import pytest

from tests.support.cli import SUMS, run, write_project
from tests.support.server import says, serve
from workbench import ConfigError
from workbench.project.conversation import Conversation
from workbench.project.project import Project

BROKEN = {"tools/price.py": "import no_such_package\n"}
TWIN = {"tools/twin.py": SUMS.replace("a + b", "a - b")}
TWICE = {"tools/sums.py": SUMS + '\n@tool(name="add")\ndef other() -> int:\n    return 1\n'}
IMPORTED = {"tools/a.py": "from sums import add\n", "tools/z.py": "from sums import *\n"}
DOWN = f"\n[mcp.shop]\ncommand = [{sys.executable!r}, '-c', 'pass']"


@pytest.mark.parametrize(
    ("assistant", "files", "complaint"),
    [
        ('tools = ["price"]', BROKEN, "no_such_package"),
        ("", BROKEN, "no_such_package"),
        ('tools = ["add"]', BROKEN, None),
        ("", TWIN, "both have a tool named 'add'"),
        ('tools = ["add"]', TWIN, "both have a tool named 'add'"),
        ("tools = []", TWIN, None),
        ("", TWICE, "two tools named 'add'"),
        ("", IMPORTED, None),
        ('tools = ["price"]' + DOWN, {}, "'shop'"),
        (DOWN, {}, "'shop'"),
        ('tools = ["add"]' + DOWN, {}, None),
    ],
)
def test_a_turn_needs_every_tool_that_it_would_offer(tmp_path, assistant, files, complaint):
    with serve(otherwise=says("Ok.")) as server:
        write_project(tmp_path, server.url, assistant=assistant, files=files)
        ran = run("ask", "Hi", cwd=tmp_path)
        if complaint:
            assert ran.status and complaint in ran.err and not server.requests
            ran = run("ask", "Hi", "--no-tools", cwd=tmp_path)
    assert (ran.status, ran.out) == (0, "Ok.\n")


def test_a_case_fails_when_a_tool_file_breaks(tmp_path):
    suite = {"suites/a.toml": '[[cases]]\nname = "a"\ninput = "Hi"\nexpect.contains = "Ok"\n'}
    with serve(otherwise=says("Ok.")) as server:
        write_project(tmp_path, server.url, files=suite)
        assert run("test", "--update", cwd=tmp_path).status == 0
        write_project(tmp_path, server.url, files=BROKEN)
        assert run("test", cwd=tmp_path).status and run("test", "--live", cwd=tmp_path).status
    assert len(server.requests) == 1


@pytest.mark.parametrize("name", ["workbench.toml", "tools/sums.py"])
async def test_a_chat_fails_its_turns_until_a_file_is_mended(tmp_path, name):
    with (
        serve(otherwise=says("Ok.")) as server,
        closing(Project.open(write_project(tmp_path, server.url))) as project,
    ):
        chat, good = Conversation(project), (tmp_path / name).read_text()
        (tmp_path / name).write_text("[broken")
        with pytest.raises(ConfigError, match=name):
            await chat.send("Hi")
        chat.assistant.check()
        (tmp_path / name).write_text(good)
        assert (await chat.send("Hi")).invocation.text == "Ok."
    assert len(server.requests) == 1
