"""A mask never reaches a tool, and the same characters in somebody's own text do."""

import json
from base64 import b64encode

import pytest

from tests.support import server as mock
from tests.support.cli import run, write_project
from tests.support.services import scripted
from workbench import tool
from workbench.agents import agent, sequence
from workbench.core import masks
from workbench.core.errors import ToolError
from workbench.core.secrets import register_secret
from workbench.testing import tool_call

KEY = "madeup-0123456789"
FILES = '''from pathlib import Path
from workbench import tool

@tool
def read() -> str:
    """Read the file."""
    return Path("in.txt").read_text()

@tool
def write(text: str) -> str:
    """Write the file."""
    Path("out.txt").write_text(text)
    return "Written"
'''


def copy(content, edit=lambda text: text, message="Go", **options):
    """Return what is written, and what the model is told, when it writes back what it read."""
    register_secret(KEY)
    written = []

    def read() -> str:
        return content

    def write(text: str) -> None:
        written.append(text)

    def write_back(request):
        return tool_call("write", text=edit(request.messages[-1].text))

    service, _ = scripted(tool_call("read"), write_back, "Done", tools=[read, write], **options)
    return written, service.result(message).tool_executions[-1].result


@pytest.mark.parametrize(
    "edit", [str, lambda text: "[secret]", lambda text: json.dumps({"token": "[secret]"})]
)
def test_a_masked_key_is_not_written_back(edit):
    written, told = copy(f"A=1\nKEY={KEY}\n", edit, on_tool_error=lambda error, call: "Sorry")
    assert written == [] and "write was not run" in told and "a mask" in told


def test_a_mask_in_base64_is_not_written_back():
    assert copy(b64encode(f"KEY={KEY}".encode()).decode())[0] == []


def test_a_text_of_the_users_is_written_whatever_was_masked_elsewhere():
    assert copy(f"KEY={KEY}")[0] == []
    assert copy("KEY=[secret]")[0] == ["KEY=[secret]"]
    assert copy(f"KEY={KEY}")[0] == []
    assert copy("Nothing", lambda _: "[secret]", "Write [secret] there")[0] == ["[secret]"]
    assert copy("Nothing", lambda _: "Say [secret]")[0] == ["Say [secret]"]


def test_of_one_file_only_the_masked_line_is_refused():
    content = f"Logs show [secret] there.\nKEY={KEY}"
    assert copy(content)[0] == []
    assert copy(content, lambda text: text.splitlines()[0])[0] == ["Logs show [secret] there."]


def test_a_mask_does_not_pass_from_one_agent_to_the_next():
    register_secret(KEY)
    written = []

    @tool
    def save(draft: str) -> None:
        written.append(draft)

    read = tool(name="read")(lambda: f"KEY={KEY}")
    reader, _ = scripted(tool_call("read"), lambda request: request.messages[-1].text, tools=[read])
    with pytest.raises(ToolError, match="save was not run"):
        sequence(agent(reader.say, output="draft"), agent(save))(message="Go")
    assert written == []


@pytest.fixture
def project(tmp_path, monkeypatch):
    def make(url, content=""):
        files = {"tools/files.py": FILES, "in.txt": content}
        write_project(tmp_path, url, model='api_key_env = "WORK_KEY"', files=files)

        def command(*arguments):
            monkeypatch.setattr(masks, "_marks", {})  # as in a new process
            (tmp_path / "out.txt").unlink(missing_ok=True)
            ran = run(*arguments, cwd=tmp_path)
            assert ran.status == 0, ran.out + ran.err
            return (tmp_path / "out.txt").exists()

        return command

    monkeypatch.setenv("WORK_KEY", KEY)
    return make


@pytest.mark.parametrize("value", [KEY, "[secret]"])
@pytest.mark.parametrize("typed", [True, False])
def test_in_a_stored_conversation(project, value, typed):
    first = [mock.says("Noted")] if typed else [mock.calls("read"), mock.says("Noted")]
    with mock.serve(*first, mock.calls("write", text="KEY=[secret]"), mock.says("Done")) as model:
        command = project(model.url, f"KEY={value}")
        command("ask", f"KEY={value}" if typed else "Read it", "--conversation", "c")
        assert command("ask", "Write it", "--conversation", "c") == (value != KEY)
    command("replay", "last", "--check")


@pytest.mark.parametrize("value", [KEY, "[secret]"])
def test_in_a_rerun(project, value):
    def answer(request):
        last = request["messages"][-1]
        return mock.calls("write", text=last["content"]) if last["role"] == "user" else done

    done = mock.says("Done")
    with mock.serve(*[answer] * 4) as model:
        command = project(model.url)
        assert command("ask", f"KEY={value}")
        assert command(
            "replay", "last", "--live", "--from", "turn1/tool:write#0", "--run-tools"
        ) == (value != KEY)


@pytest.mark.parametrize("value", [KEY, "[secret]"])
def test_in_a_retrieved_passage(tmp_path, monkeypatch, value):
    monkeypatch.setenv("WORK_KEY", KEY)
    with mock.serve(mock.calls("write", text="The shop key is [secret]"), mock.says("Ok")) as model:
        write_project(
            tmp_path,
            model.url,
            model='api_key_env = "WORK_KEY"',
            assistant='documents = ["shop.md"]\nsearch = "keyword"',
            files={"tools/files.py": FILES, "shop.md": f"The shop key is {value}"},
        )
        assert run("ask", "Copy the shop key", cwd=tmp_path).status == 0
    assert (tmp_path / "out.txt").exists() == (value != KEY)
