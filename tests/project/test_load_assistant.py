import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, delta, error, finish, says, serve
from workbench import (
    ArgumentError,
    ConfigError,
    ModelError,
    OutputError,
    ReplayError,
    TraceStore,
    load_assistant,
    replay,
)
from workbench.testing import ScriptedModel, capture, tool_call

ROOT = Path(__file__).parents[2]
ASSISTANT = 'prompt = "desk"\nvariables = { shop = "Tea" }'
FILES = {
    "prompts/desk.md": "You work at {{shop}}.",
    "tools/account.py": '''
from typing import Annotated
from workbench import ToolContext, tool

@tool
def whoami(user: Annotated[dict, ToolContext]) -> str:
    """Say who is signed in."""
    return user["name"]

@tool(approval=True)
def refund() -> str:
    """Pay the money back."""
    return "paid"
''',
}


def echo(request):
    """Call the tool that the message names, and else repeat all that was said."""
    last = request["messages"][-1]
    if last["role"] == "user" and last["content"] in ("whoami", "refund"):
        return calls(last["content"], {})
    if last["role"] == "tool":
        return says(last["content"])
    return says(*(f"{m['content']}|" for m in request["messages"] if m["role"] != "assistant"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve(otherwise=echo) as server:
        monkeypatch.chdir(write_project(tmp_path, server.url, assistant=ASSISTANT, files=FILES))
        yield server


def test_it_shares_memory_and_traces_with_ask(server):
    run("ask", "One", "--conversation", "c")
    with load_assistant(variables={"shop": "Beans"}) as assistant:
        assert assistant.ask_sync("Two", conversation="c").text == "You work at Beans.|One|Two|"
        assert assistant.ask_sync("Alone").text == "You work at Beans.|Alone|"
    assert run("ask", "Three", "--conversation", "c").out == "You work at Tea.|One|Two|Three|\n"
    assert run("replay", "c", "--check").status == 0


def test_stores_may_be_elsewhere_or_nowhere(server, tmp_path):
    for stores in (
        {"memory_store": None, "trace_store": None},
        {"memory_store": tmp_path / "m.db", "trace_store": "t.db"},
    ):
        assert list(Path(os.environ["WORKBENCH_HOME"]).glob("*.db")) == []
        with load_assistant(**stores) as assistant:
            assistant.ask_sync("One", conversation="c")
            assert assistant.ask_sync("Two", conversation="c").text.endswith("|One|Two|")
    assert len(TraceStore(tmp_path / "t.db").search()) == 2
    kept = [path.name for path in Path(os.environ["WORKBENCH_HOME"]).glob("*.db")]
    assert kept == ["prompts.db"]  # the versions that the traces in t.db name
    with pytest.raises(ConfigError, match="cannot be mysql://"):
        load_assistant(trace_store="mysql://127.0.0.1/db")


async def test_concurrent_calls_keep_their_conversations_and_contexts_apart(server):
    async def talk(name):
        await assistant.ask(name, conversation=name)
        said = await assistant.ask("again", conversation=name)
        return said.text, (await assistant.ask("whoami", context={"name": name})).text

    names = [f"user{number}" for number in range(12)]
    with load_assistant() as assistant, ThreadPoolExecutor(4) as pool:
        threads = [asyncio.wrap_future(pool.submit(asyncio.run, talk(n))) for n in names[:6]]
        answers = await asyncio.gather(*threads, *map(talk, names[6:]))
    assert answers == [(f"You work at Tea.|{name}|again|", name) for name in names]


def test_ask_gives_tools_their_context(server):
    assert run("ask", "whoami", "--context", "name=Ada").out == "Ada\n"


async def test_a_stream_gives_pieces_and_then_the_result(server, tmp_path):
    (tmp_path / "note.txt").write_text("Milk")
    with load_assistant() as assistant:
        stream = assistant.stream("Hi", conversation="c")
        assert [piece async for piece in stream] == ["You work at Tea.|", "Hi|"]
        assert (await stream).text == "You work at Tea.|Hi|"
        pieces = await asyncio.to_thread(
            lambda: list(assistant.stream("Read", conversation="c", attachments="note.txt"))
        )
    assert (pieces[1], "Milk" in pieces[2]) == ("Hi|", True)


def test_a_tool_that_needs_approval_runs_only_with_an_approver(server):
    with load_assistant() as refusing, load_assistant(approver=lambda *_: True) as approving:
        assert refusing.ask_sync("refund").tool_executions[0].failed
        assert approving.ask_sync("refund").text == "paid"


def test_it_raises_where_ask_fails(server, tmp_path):
    server.replies.extend([error(400, "No"), [delta(content="Half"), finish("length")]])
    with load_assistant() as assistant:
        with pytest.raises(ModelError):
            assistant.ask_sync("Hi")
        with pytest.raises(OutputError) as raised:
            assistant.ask_sync("Hi")
        with pytest.raises(ArgumentError, match="nothing to ask"):
            assistant.ask_sync(" ")
    assert (raised.value.code, raised.value.text) == ("output_cut_off", "Half")
    with pytest.raises(ConfigError, match="Did you mean 'default'"):
        load_assistant("defualt")
    with pytest.raises(ConfigError, match="no use for the variable 'shpo'"):
        load_assistant(variables={"shpo": "Beans"})
    (tmp_path / "tools/broken.py").write_text("1 / 0")
    with pytest.raises(ConfigError, match="ZeroDivisionError"):
        load_assistant()


def test_capture_and_replay_work_around_it_and_it_watches_no_files(server, tmp_path):
    model = ScriptedModel(tool_call("add", a=1, b=2), "Three.")
    with load_assistant(model=model) as assistant:
        with capture() as captured:
            assistant.ask_sync("1 + 2?", conversation="c")
        captured.invocation.assert_tool_executed("add", {"a": 1, "b": 2})
        captured.save("t.json")
        (tmp_path / "prompts/desk.md").write_text("You left {{shop}}.")
        with replay("t.json"):
            assert assistant.ask_sync("1 + 2?", conversation="c").text == "Three."
    with load_assistant() as changed, pytest.raises(ReplayError), replay("t.json"):
        changed.ask_sync("1 + 2?")
    assert server.requests == []
    assert len(TraceStore(Path(os.environ["WORKBENCH_HOME"]) / "traces.db").search()) == 1


def test_an_assistant_that_is_code_streams_and_takes_variables(server, tmp_path):
    (tmp_path / "flow.py").write_text("def greet(name: str, word: str): return f'{word}, {name}'")
    with (tmp_path / "workbench.toml").open("a") as config:
        config.write('[assistants.flow]\nservice = "flow:greet"\nvariables = { word = "Hi" }')
    with load_assistant("flow", variables={"word": "Hello"}) as assistant:
        assert assistant.ask_sync("Ada").output == "Hello, Ada"
        assert list(assistant.stream("Ada")) == ["Hello, Ada"]
    assert run("replay", "last", "--check").status == 0


def test_the_readmes_program_runs_shares_its_modules_and_loads_no_screen(server, tmp_path):
    example = re.search(r"```python notest\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    (tmp_path / "shop.py").write_text("")
    (tmp_path / "tools/uses_shop.py").write_text("import shop")
    (tmp_path / "app.py").write_text(
        f"{example}\nimport sys, shop\nload_assistant()\n"
        "assert sys.modules['shop'] is shop\n"
        "assert not {'rich', 'textual', 'typer', 'prompt_toolkit'} & sys.modules.keys()"
    )
    ran = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.startswith("You work at Tea.|What is 17 * 23?|")
    assert run("replay", "last", "--json").json["text"] == "You work at Tea.|What is 17 * 23?|"


def test_an_empty_model_is_not_the_default(tmp_path):
    (tmp_path / "workbench.toml").write_text("")
    with pytest.raises(ArgumentError, match="model"):
        load_assistant(config=tmp_path, model="")
