"""An unchanged program on the openai SDK, recorded against llama-server and then run offline."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import screens
from tests.support.cli import run
from workbench.traces.file import load_trace

URL = os.environ.get("WORKBENCH_TEST_LLAMA_URL")
APP = sys.executable, "-I", Path(__file__).parents[2] / "support" / "openai_app.py"
pytestmark = [
    pytest.mark.server,
    pytest.mark.skipif(not URL, reason="WORKBENCH_TEST_LLAMA_URL is not set"),
]


@pytest.fixture
def recorded(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as online:
        online.setenv("OPENAI_BASE_URL", URL)
        online.setenv("OPENAI_API_KEY", "sk-only-for-this-test")
        ran = run("record", "--trace", "run.json", "--", *APP)
    output = capfd.readouterr()
    assert ran.status == 0, output.err
    offline = run("record", "--replay", "run.json", "--", *APP)
    return output.out, offline, capfd.readouterr().out


async def test_it_is_recorded_with_its_tool_call_shown_and_run_offline(recorded):
    output, offline, offline_output = recorded
    trace = load_trace("run.json")
    [turn] = trace.turns
    execution = turn.tool_executions[0]
    assert "multiply({a}, {b}) = ".format(**execution.arguments) + execution.result in output
    assert output.strip().endswith(turn.summary()["text"].strip())
    assert "sk-only" not in Path("run.json").read_text()
    assert (offline.status, offline_output) == (0, output)
    assert "Answered 2 calls from the recording." in offline.err
    async with screens.replaying(trace.events) as user:
        await user.press("end")
        await user.sees(f"→ {execution.result}", "ToolsPane")
