import asyncio
import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.cli import run, write_project
from tests.support.server import calls, says, serve
from tests.support.suites import Shop, shop
from workbench.core.messages import Attachment, UserMessage
from workbench.core.overrides import Overrides
from workbench.experiments.suites.new_cases import add_case
from workbench.project.loading.assistant import TurnRequest, open_assistant
from workbench.project.project import Project
from workbench.testing import ScriptedModel
from workbench.traces.file import Trace


def saved(project):
    return tomllib.loads((project.folder / "suites/saved.toml").read_text())["cases"]


def test_each_turn_of_a_conversation_becomes_a_case_that_passes(tmp_path):
    with serve(calls("price", seats=17), says("391"), says("Yes.")) as server:
        project = shop(tmp_path, server)
        project.run("ask", "17 seats?", "--conversation", "talk")
        project.run("ask", "Sure?", "--conversation", "talk", "--system", "A\nB", "--no-tools")
    assert "--turn" in project.test("--add", "talk", "--contains", "x").err
    assert "Added 2 cases to suites/saved.toml" in project.test("--add", "talk").out
    first, second = saved(project)
    assert first["expect"] == {
        "tool_called": {"name": "price", "arguments": {"seats": 17}},
        "no_other_tools": True,
    }
    assert (second["system"], second["tools"]) == ("A\nB", False)
    assert [m["role"] for m in second["history"]] == ["user", "assistant", "tool", "assistant"]
    assert (project.outcomes(), project.ran) == (["passed", "passed"], ["price"])


def test_a_wrong_answer_makes_a_failing_case_that_a_fix_turns(tmp_path):
    with serve(calls("add", a=1, b=1), says("2"), says("391")) as server:
        project = shop(tmp_path, server)
        project.run("ask", "17 * 23?")
        added = project.test("--add", "last", "--contains", "391")
        assert added.status == 0 and "1 failed" in added.out
        assert [(c["outcome"], c["change"]) for c in project.cases("--update")] == [
            ("passed", "fixed")
        ]


def test_a_suite_keeps_its_own_text_and_its_defaults_do_not_spoil_the_case(tmp_path):
    own = b"\xef\xbb\xbf# Mine.\r\ntools = false\r\n[[cases]]\r\nname = 'Hi'\r\ninput = 'Hi'"
    with serve(says("Hello")) as server:
        project = shop(tmp_path, server)
        project.run("ask", "Hi")
    path = project.write("suites/own.toml", own)
    assert project.test("--add", "last", path, "--name", "Hi").status == 2
    project.test("--add", "last", path)
    assert path.read_bytes().startswith(own)
    assert [(c["name"], c["outcome"]) for c in project.cases()] == [
        ("Hi", "stale"),
        ("Hi (2)", "passed"),
    ]


def test_a_branch_with_an_edited_result_gets_a_stub(tmp_path):
    with serve(calls("price", seats=1), says("23"), says("Free")) as server:
        project = shop(tmp_path, server)
        project.run("ask", "Price?")
        project.run("replay", "last", "--live", "--result", "tool:price=0", "--trace", "b.json")
    project.test("--add", "b.json", "--contains", "free")
    assert saved(project)[0]["stubs"] == {"price": [{"arguments": {"seats": 1}, "result": "0"}]}
    assert project.outcomes() == ["passed"]


def test_a_run_of_a_prompt_becomes_a_case_with_variables(tmp_path):
    with serve(says("Hello")) as server:
        project = shop(tmp_path, server, files={"prompts/greet.md": "Greet {{who}} {{n}}."})
        project.run("run", "greet", "--var", "who=Ada", "--var", "n=007")
    project.test("--add", "last")
    assert saved(project)[0]["target"] == "greet"
    assert project.outcomes() == ["passed"]


def test_a_trace_chooses_neither_code_nor_a_server(tmp_path):
    with serve(says("Hello"), says("Hello")) as server:
        project = shop(tmp_path, server, files={"other.py": "open('imported', 'w')"})
        project.run("ask", "Hi", "--model", "mock:large", "--trace", "a.json")
    text = (tmp_path / "a.json").read_text()
    project.write("b.json", text.replace('"assistant": "default"', '"target": "other:thing"'))
    project.test("--add", "a.json")
    project.test("--add", "b.json")
    assert saved(project) == [
        {"name": "Hi", "input": "Hi"},
        {"name": "Hi (2)", "as_recorded": True},
    ]
    assert project.outcomes() == ["passed", "passed"] and not (tmp_path / "imported").exists()


def test_another_programs_log_becomes_a_case_with_no_project(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "sky", "arguments": "{}"}}
    log = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "rain"},
        {"role": "assistant", "content": "It rains."},
    ]
    project = Shop(tmp_path)
    project.write("log.json", json.dumps(log))
    assert "1 skipped" in project.test("--add", "log.json", "--contains", "rains").out
    assert project.outcomes() == ["skipped"]

    project.edit("suites/saved.toml", "as_recorded", 'system = "Be kind."\nas_recorded')
    assert project.outcomes() == ["stale"]
    with serve(calls("sky"), says("It rains, sorry.")) as server:
        project.write("workbench.toml", f'[models.own]\nbase_url = "{server.url}"\nmodel = "m"')
        assert project.outcomes("--update", "--model", "own") == ["passed"]
    sent = [message.get("content") for message in server.requests[1]["messages"]]
    assert (sent[0], sent[-1]) == ("Be kind.", "rain")
    assert project.outcomes() == ["skipped"]


@pytest.mark.parametrize("name", ["genai_openai", "openinference_langchain"])
def test_a_program_that_varies_its_settings_from_call_to_call_is_not_stale(tmp_path, name):
    spans = Path(__file__).parents[2] / f"interop/importing/fixtures/{name}.json"
    project = Shop(tmp_path)
    project.test("--add", spans)
    assert set(project.outcomes()) == {"skipped"}
    project.edit("suites/saved.toml", "as_recorded", "seed = 5\nas_recorded")
    assert set(project.outcomes()) == {"stale"}


@pytest.fixture
def offline_shop(tmp_path):
    with serve() as server:
        return shop(tmp_path, server)


def add_answered(project, message):
    opened, events, model = Project.open(project.folder), [], ScriptedModel("Fine.")
    model.name = "m"
    assistant = open_assistant(opened, Overrides())
    request = TurnRequest(
        message=message, memory=assistant.new_memory(), listeners=[events.append], model=model
    )
    asyncio.run(assistant.answer(request))
    return add_case(opened, Trace.of(events), contains="fine")


def test_an_attachment_is_kept_beside_the_recording(offline_shop):
    image = Attachment("image/png", b"\x89PNG", name="../../cat.png")
    add_answered(offline_shop, UserMessage("What is this?", (image,)))
    assert saved(offline_shop)[0]["attachments"][0]["file"].startswith("recordings/")
    assert offline_shop.outcomes() == ["passed"]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a\"'\\\n\r\t\x00\x1b\x7f[]#=./é😀 ", min_size=1).filter(str.strip))
def test_any_message_survives_in_a_suite(offline_shop, text):
    path = add_answered(offline_shop, UserMessage(text))
    assert saved(offline_shop)[0]["input"] == text
    assert offline_shop.outcomes() == ["passed"]
    path.unlink()


def test_a_case_keeps_its_assistant_and_its_name_and_a_report_overwrites_no_input(tmp_path):
    files = {
        "suites/q.toml": 'assistant = "other"\n[[cases]]\ninputs = "q.csv"\n',
        "suites/q.csv": "input\nHello\n",
    }
    with serve(says("Hi")) as server:
        write_project(
            tmp_path, server.url, assistant='[assistants.other]\nsystem = "x"', files=files
        )
        run("ask", "Hi", cwd=tmp_path)
    add = "test", "--add", "last", "suites/q.toml", "--name", "Cafe\u0301"
    assert "would overwrite" in run(*add, "--csv", "suites/q.csv", cwd=tmp_path).err
    assert (tmp_path / "suites/q.csv").read_text() == files["suites/q.csv"]
    assert run("test", "-k", "Caf", cwd=tmp_path).status == 0
    assert "has a case named" in run(*add, cwd=tmp_path).err
