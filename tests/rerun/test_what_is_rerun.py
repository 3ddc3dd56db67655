"""What is rerun is what ran, and an edit applies or is refused."""

import json

import pytest

from tests.rerun.test_program_requests import FIRST, SECOND, log
from tests.support.recorded import plan, record
from tests.support.server import calls, says, serve
from tests.support.suites import shop
from workbench.core import gate
from workbench.core.chat import Usage
from workbench.core.overrides import Overrides
from workbench.core.payloads import EmbeddingInput, EmbeddingOutput
from workbench.core.totals import Spent
from workbench.project.project import Project
from workbench.rerun.engine import rerun
from workbench.rerun.subjects import RecordedTurn, typed_message, variables_of
from workbench.services.pipeline import invoke
from workbench.testing import ScriptedModel, capture, tool_call
from workbench.traces.replaying import replay

ORDERS = '''from typing import Annotated
from workbench import MemoryId, tool

@tool
def orders(customer: Annotated[str, MemoryId]) -> str:
    """List the customer's orders."""
    return f"orders of {customer}"
'''
DESK = """from typing import Protocol
from workbench import ai_service, chat_model, user_message

class Desk(Protocol):
    @user_message("Translate: {{text}}")
    def chat(self, text: str) -> str: ...

desk = ai_service(Desk, model=chat_model("m", base_url="URL"))
"""
FLOW = """from workbench.agents import agent, sequence

def send(text: str) -> dict:
    with open("ran.txt", "a") as ran:
        print("send", file=ran)
    return {"sent": text}

flow = sequence(agent(send))
"""


@pytest.fixture
def server():
    def reply(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return says(last["content"])
        wanted = {"Price?": calls("price", seats=17), "Orders?": calls("orders")}
        return wanted.get(last["content"]) or says("Fine.")

    with serve(otherwise=reply) as server:
        yield server


def last_message(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_a_result_of_code_that_has_changed_is_never_reused(tmp_path, server):
    project = shop(tmp_path, server)
    project.run("ask", "Price?", "--trace", "t.json")
    project.test("--add", "last", "--contains", "391")
    assert project.outcomes() == project.outcomes("--live") == ["passed"]

    project.edit("tools/shop.py", "seats * 23", "seats * 24")
    (stale,) = project.cases()
    assert stale["outcome"] == "stale" and "its code changed" in stale["problems"][0]["message"]
    assert project.outcomes("--live") == ["error"]
    for mode in ("--check", "--live"):
        ran = project.run("replay", "t.json", mode)
        assert ran.status == 1 and "its code changed" in ran.out, ran
    assert project.ran == ["price"]
    assert project.outcomes("--live", "--run-tools") == ["failed"]
    assert project.run("replay", "t.json", "--live", "--run-tools", "--json").json["text"] == "408"

    project.edit("suites/saved.toml", "expect.contains", "stubs.price = 391\nexpect.contains")
    assert project.outcomes() == ["passed"]


def test_a_function_agent_is_a_tool(tmp_path, server):
    project = shop(tmp_path, server, files={"flows.py": FLOW})
    project.run("run", "flows:flow", "--var", "text=Hi", "--plain")
    again = "replay", "last", "--target", "flows:flow"
    assert project.run(*again, "--check").status == project.run(*again, "--live").status == 0
    assert project.run(*again, "--live", "--var", "text=Ho").status == 1
    assert project.ran == ["send"]
    assert project.run(*again, "--live", "--var", "text=Ho", "--run-tools").status == 0
    assert project.ran == ["send", "send"]


def test_a_case_keeps_its_memory_id(tmp_path, server):
    project = shop(tmp_path, server, files={"tools/orders.py": ORDERS})

    def answer():
        return project.cases("--live", "--run-tools")[0]["answer"]

    project.run("ask", "Orders?", "--conversation", "c1")
    project.test("--add", "last")
    assert answer() == "orders of c1"
    project.edit("suites/saved.toml", 'conversation = "c1"', 'conversation = "c2"')
    assert answer() == "orders of c2"
    project.edit("suites/saved.toml", 'conversation = "c2"', "")
    assert answer() == "orders of c1"


class TestTwoModels:
    @pytest.fixture
    def project(self, tmp_path, server):
        project = shop(tmp_path, server)
        project.write("log.json", json.dumps(log({**SECOND, "model": "big"}, FIRST)))
        server.replies += [calls("now", **{"in": "Oslo"}), says("Mittag")]
        return project

    def test_each_call_goes_to_its_own(self, project, server):
        table = f'[models.big]\nbase_url = "{server.url}"\nmodel = "big"\n[models.mock]'
        project.edit("workbench.toml", "[models.mock]", table)
        assert project.run("replay", "log.json", "--live").status == 0
        assert server.requests == []
        assert project.run("replay", "log.json", "--live", "--system", "German.").status == 0
        assert [request["model"] for request in server.requests] == ["m", "big"]

    def test_none_stands_in_for_a_missing_one(self, project, server):
        ran = project.run("replay", "log.json", "--live", "--system", "German.")
        assert ran.status == 1 and "'big' is not under [models]" in ran.out
        assert [request["model"] for request in server.requests] == ["m"]


async def test_the_model_calls_inside_a_reused_step_still_count():
    async def search() -> str:
        async def embed(step):
            return EmbeddingOutput(Usage(7, 0), 0.5, ("AAAAAA==",))

        await gate.perform(EmbeddingInput("embedder", ("query",)), embed)
        return "Found"

    trace = await record(plan(ScriptedModel(tool_call("search"), "Done."), tools=[search]))
    with replay(trace), capture() as captured:
        await invoke(plan(ScriptedModel(), tools=[search]))
    before, after = (Spent.on(*each.tree.roots) for each in (trace, captured.trace))
    assert after == before and after.known_cost == 0.5


class TestRunOfAPrompt:
    @pytest.mark.parametrize(
        "template",
        [
            "{{input}}",
            "Sum up: {{input}}",
            '<message role="system">On {{input}}.</message><message role="user">Go.</message>',
            '<message role="system">On {{input}}.</message>',
            '<message role="system">{{input}}</message><message role="user">cats</message>',
        ],
    )
    def test_a_message_and_a_variable_apply(self, tmp_path, server, template):
        project = shop(tmp_path, server, files={"prompts/p.md": template})
        project.run("run", "p", "--var", "input=cats", "--plain")
        assert project.run("replay", "last", "--live", "--message", "dogs").status == 0
        assert last_message(server) == "dogs"
        assert project.run("replay", "last", "--live", "--var", "input=birds").status == 0
        first = json.dumps(server.requests[0])
        assert json.dumps(server.requests[-1]) == first.replace("cats", "birds", 1)

    @pytest.mark.parametrize(
        "flags",
        [
            ["--live", "--var", "inptu=x"],
            ["--live", "--var", "input=x", "--message", "y"],
            ["--live", "--var", "input=x", "--as-recorded"],
            ["--live", "--set", "top_k=2"],
            ["--live", "--as-recorded", "--assistant", "default"],
            ["--check", "--message", "y"],
        ],
    )
    def test_what_cannot_apply_is_refused(self, tmp_path, server, flags):
        project = shop(tmp_path, server, files={"prompts/p.md": "Sum up: {{input}}"})
        project.run("run", "p", "--var", "input=cats", "--plain")
        assert project.run("replay", "last", *flags).status == 2
        assert len(server.requests) == 1


async def test_the_message_to_edit_is_the_one_before_the_user_template(tmp_path, server):
    files = {"desks.py": DESK.replace("URL", server.url)}
    shop(tmp_path, server, files=files, assistant='service = "desks:desk"').run("ask", "Hi")
    project = Project.open(tmp_path / "workbench.toml")
    subject = RecordedTurn.at(project.traces.load("last"), "turn1")
    assert (typed_message(subject.turn), variables_of(subject.turn)) == ("Hi", {})
    await rerun(project, subject, Overrides(message="Hi there"))
    assert last_message(server) == "Translate: Hi there"


async def test_a_case_from_an_edit_of_the_prompt_follows_its_file(tmp_path, server):
    files = shop(tmp_path, server)
    files.run("ask", "Hi")
    project = Project.open(tmp_path / "workbench.toml")
    subject = RecordedTurn.at(project.traces.load("last"), "turn1")
    done = await rerun(project, subject, Overrides(drafts={"prompts/brief.md": "Be terse."}))
    assert server.requests[-1]["messages"][0]["content"] == "Be terse."

    added = files.test("--add", done.invocation.id)
    assert "stale until prompts/brief.md" in added.out
    outcomes = []
    for text in ("Be brief.", "Be terse.", "Be rude."):
        files.write("prompts/brief.md", text)
        outcomes += files.outcomes()
    assert outcomes == ["stale", "passed", "stale"]


def test_a_set_key_given_several_times_is_compared(tmp_path, server):
    project = shop(tmp_path, server, '[[cases]]\ninput = "Hi"\ntemperature = 0.5')
    flags = ["temperature=0", "temperature=1", "seed=7", "prompt=kind"]
    report = project.test(
        "--live", "--json", "-j1", "--prompt=brief", *map("--set={}".format, flags)
    )
    sent = [(r["messages"][0]["content"], r["temperature"], r["seed"]) for r in server.requests]
    assert sent == [(text, heat, 7) for text in ("Be brief.", "Be kind.") for heat in (0, 1)]
    assert [row["set"]["temperature"] for row in report.json["variants"]] == [0, 1, 0, 1]
    assert len({row["variant"] for row in report.json["variants"]}) == 4
    for wrong in (
        ["--set", "seed=1"],
        ["--update", "--set", "seed=1"],
        ["--live", "--set", "sed=1"],
    ):
        assert project.test(*wrong).status == 2


def test_a_case_keeps_the_keys_that_its_turn_ran_with(tmp_path, server):
    files = {"prompts/brief.md": "Be {{tone}}."}
    project = shop(tmp_path, server, files=files, assistant='prompt = "brief"\nseed = 1')
    keys = 'tools=["price"]', "variables.tone=dry", "seed="
    assert project.run("ask", "Hi", *map("--set={}".format, keys)).status == 0
    project.test("--add", "last")
    assert project.outcomes() == project.outcomes("--live") == ["passed"]
    assert server.requests[0] == server.requests[1]
