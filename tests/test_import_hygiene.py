"""Which heavy modules each way in may load. Start-up time is mostly these."""

import os
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

from tests.support.cli import write_project
from tests.support.server import says, serve

TRACE = str(Path(__file__).parents[1] / "examples/trace.json")
HEAVY = {
    *("aiohttp", "asyncio", "genai_prices", "httpx2", "jsonschema", "markdown_it", "mcp", "numpy"),
    *(
        "onnxruntime",
        "openai",
        "opentelemetry",
        "prompt_toolkit",
        "psycopg",
        "pydantic",
        "pygments",
    ),
    *("rich", "sqlite3", "textual", "tokenizers", "typer", "xllamacpp", "yaml"),
}


def command(*words):
    return f"from workbench.cli import main; sys.argv[1:] = {list(words)}; main()"


def loaded_by(code, **options):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    ran = subprocess.run(
        [sys.executable, "-c", script], input="", capture_output=True, text=True, **options
    )
    assert ran.returncode == 0, ran.stderr
    return set(ran.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import workbench", set()),
        ("import workbench.pytest_plugin.capture", {"pygments"}),  # pytest's own
        ("from workbench import ai_service, chat_model, tool", {"asyncio", "sqlite3"}),
        (command("--help"), {"typer"}),
        (command("replay", TRACE, "--json"), {"typer", "pydantic", "sqlite3"}),
        (command("replay", TRACE, "--plain"), {"typer", "pydantic", "sqlite3"}),
    ],
)
def test_only_what_is_needed_is_loaded(code, allowed):
    loaded = loaded_by(code)
    assert "workbench" in loaded and not (loaded & HEAVY) - allowed


def test_help_loads_none_of_the_data_types():
    loaded = loaded_by(command("--help"))
    assert "typer" in loaded and "msgspec" not in loaded


def test_an_answer_without_tools_loads_one_protocol_and_no_framework(tmp_path):
    with serve(says("Fine.")) as server:
        write_project(tmp_path, server.url, assistant="temperature = 0\nmax_messages = 10")
        (tmp_path / "tools/sums.py").unlink()
        loaded = loaded_by(command("ask", "Hi", "--model", "mock", "--no-rag"), cwd=tmp_path)
    assert loaded & HEAVY == {"asyncio", "sqlite3"}
    protocols = {name for name in loaded if fnmatch(name, "workbench.protocols.*.protocol")}
    assert protocols == {"workbench.protocols.openai_chat.protocol"}


def test_the_chat_paints_without_the_project_the_data_types_or_the_panes():
    code = """
import workbench.cli.app, workbench.cli.chat
from workbench.tui.chat.screen import ChatScreen
from workbench.tui.launch import Session, WorkbenchApp
ChatScreen._open = lambda screen: screen.app.exit()  # this follows the first paint
app = WorkbenchApp(lambda: ChatScreen(Session(None)))
app.run(headless=True)
sys.exit(app.return_code)
"""
    loaded = loaded_by(f"exec({code!r})")
    assert loaded & HEAVY == {"asyncio", "rich", "textual"}
    assert not loaded & {"msgspec", "workbench.project.project", "workbench.tui.panes.pane"}


def test_a_library_that_a_tool_imports_is_compiled_once_but_the_project_never(tmp_path):
    (libraries := tmp_path / "libraries").mkdir()
    (libraries / "pricing.py").write_text("")
    files = {"tools/uses.py": "import pricing, neighbour", "neighbour.py": ""}
    unset = ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    with serve(says("Fine.")) as server:
        folder = write_project(tmp_path / "project", server.url, files=files)
        loaded_by(command("ask", "Hi"), cwd=folder, env=variables | {"PYTHONPATH": str(libraries)})
    assert [file.name.partition(".")[0] for file in tmp_path.rglob("*.pyc")] == ["pricing"]
