"""Which heavy modules each way in may load. Start-up time is mostly these."""

import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import workbench", set()),
        ("import workbench.pytest_plugin.capture", {"pygments"}),  # pytest's own
        ("from workbench import ai_service, chat_model, tool", {"asyncio", "sqlite3"}),
        (command("--help"), {"typer"}),
        (command("replay", TRACE, "--json"), {"typer", "pydantic", "sqlite3"}),
        (command("replay", TRACE, "--plain"), {"typer", "pydantic", "sqlite3"}),
        ("import workbench.tui.launch, workbench.tui.chat.screen", {"asyncio", "rich", "textual"}),
    ],
)
def test_only_what_is_needed_is_loaded(code, allowed):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = set(ran.stdout.splitlines()[-1].split())
    assert "workbench" in loaded and not (loaded & HEAVY) - allowed


def test_help_loads_none_of_the_data_types():
    script = (
        f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {command('--help')}"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "typer" in ran.stdout.split() and "msgspec" not in ran.stdout.split()
