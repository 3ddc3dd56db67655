import asyncio

import pytest

from tests.support.cli import run, write_project
from tests.support.recorded import plan, record
from tests.support.server import HANG, calls, says, serve
from workbench.core.chat import ChatSettings
from workbench.core.events import Streamed
from workbench.core.overrides import Overrides
from workbench.core.sources import Source
from workbench.guardrails.verdicts import Verdict
from workbench.memory.window import ChatMemory
from workbench.project.consent import Consent
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.rag.augmentor import RetrievalAugmentor
from workbench.rerun.engine import chat_from, rerun
from workbench.rerun.policy import RerunPolicy
from workbench.rerun.subjects import RecordedTurn
from workbench.services.pipeline import invoke
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.file import Trace

WIPE = '''from workbench import tool


@tool(approval=True)
def wipe(disk: str) -> str:
    """Wipe a disk."""
    return f"Wiped {disk}"
'''


@pytest.fixture
def server():
    with serve() as server:
        yield server


@pytest.fixture
def project(tmp_path, server):
    files = {"tools/wipe.py": WIPE, "prompts/greet.md": "Greet {{name}} at {{current_time}}."}
    return Project.open(write_project(tmp_path, server.url, files=files))


@pytest.fixture
async def trace(project, server):
    server.replies += [calls("add", a=1, b=2), says("3.")]
    conversation = Conversation(project)
    await conversation.send("1+2?")
    server.requests.clear()
    return Trace.of(conversation.events)


at = RecordedTurn.at


def check(project, trace, **subject):
    return rerun(project, at(trace, "turn1", **subject), offline=True)


def answering(consent, asked):
    async def ask(name, arguments):
        asked.append(name)
        return consent

    return ask


async def test_a_rerun_streams_and_is_kept_beside_the_other_branches(project, server, trace):
    server.replies += [says("Th", "ree."), says("Drei.")]
    events, turn = [], trace.turns[0].id
    hotter = Overrides(settings=ChatSettings(temperature=1))
    first = await rerun(project, at(trace, turn, start="chat#1"), hotter, listener=events.append)
    await rerun(project, at(first.trace, "turn1", start="chat#1"))

    assert [event.text for event in events if isinstance(event, Streamed)] == ["Th", "ree."]
    assert [request["temperature"] for request in server.requests] == [1, 1]
    branches = project.traces.branches(turn)
    assert [branch.label for branch in branches] == ["temperature 1", "asked again"]
    assert [project.traces.load(b.id).turns[0].text for b in branches] == ["Three.", "Drei."]
    assert project.traces.conversations()[0].turns == 1


@pytest.mark.parametrize(
    ("call", "consent", "result"),
    [
        (calls("add", a=2, b=2), Consent(True), "4"),
        (
            calls("add", a=2, b=2),
            Consent(False, reason="Later."),
            "did not allow add to run. Later.",
        ),
        (calls("wipe", disk="a"), Consent(True), "Wiped a"),
    ],
)
async def test_a_person_is_asked_once_about_a_new_call(
    project, server, trace, call, consent, result
):
    server.replies += [call, says("Done.")]
    asked = []
    await rerun(
        project,
        at(trace, "turn1"),
        Overrides(message="Other"),
        RerunPolicy(ask=answering(consent, asked)),
    )
    assert len(asked) == 1
    assert server.requests[1]["messages"][-1]["content"].endswith(result)


async def test_run_tools_is_no_approval(project, server, trace):
    server.replies += [calls("wipe", disk="a"), says("I may not.")]
    done = await rerun(
        project, at(trace, "turn1"), Overrides(message="Wipe"), RerunPolicy(run=True)
    )
    assert "it needs approval" in str(done.left_recording) and len(server.requests) == 1


async def test_cancelling_stops_the_rerun(project, server, trace):
    server.replies.append([HANG])
    task = asyncio.create_task(rerun(project, at(trace, "turn1", start="turn1")))
    await asyncio.to_thread(server.hanging.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [branch.status for branch in project.traces.branches(trace.turns[0].id)] == ["cancelled"]


async def test_a_prompt_is_checked_with_the_recorded_clock(project, server):
    server.replies.append(says("Hello, Ann."))
    run("run", "greet", "--var", "name=Ann", cwd=project.root)
    trace = project.traces.load("last")
    assert (await check(project, trace)).diff.first is None
    (project.root / "prompts/greet.md").write_text("Hail {{name}} at {{current_time}}.")
    project.refresh()
    assert (await check(project, trace)).diff.first.address == "turn1/prompt#0"


async def test_code_runs_when_a_flag_names_it(project, server):
    (project.root / "sums.py").write_text("def double(n: int) -> int:\n    return 2 * n\n")
    run("run", "sums:double", "--var", "n=4", cwd=project.root)
    trace, named = project.traces.load("last"), {"target": "sums:double"}
    assert (await check(project, trace, **named)).diff.first is None
    (project.root / "sums.py").write_text("def double(n: int) -> int:\n    return 3 * n\n")
    (change,) = (await check(Project.open(project.root), trace, **named)).diff.first.changes
    assert (change.before, change.after) == ("8", "12")


class TestWithoutItsCode:
    @pytest.fixture
    async def foreign(self):
        def weather(city: str) -> str:
            return "Fog"

        def cites(request):
            return Verdict.reprompt("Cite it.") if request.text == "Foggy." else None

        model = ScriptedModel(
            "Hello.",
            tool_call("weather", town="x"),
            tool_call("weather", city="Oslo"),
            "Foggy.",
            "[1]",
        )
        augmentor = RetrievalAugmentor(lambda query: [Source("It is often foggy.")])
        options = {"memory": ChatMemory(), "tools": [weather], "output_guardrails": [cites]}
        return await record(
            plan(model, **options), plan(model, "Oslo?", augmentor=augmentor, **options)
        )

    async def test_refused_calls_and_reprompts_are_repeated(self, project, server, foreign):
        done = await rerun(project, at(foreign, "turn2"))
        assert (done.diff.differences, done.invocation.text, server.requests) == ([], "[1]", [])

    async def test_a_new_message_keeps_its_sources_and_history(self, project, server, foreign):
        server.replies.append(says("Rain."))
        await rerun(project, at(foreign, "turn2"), Overrides(message="Bergen?", model="mock"))
        *earlier, asked = (message["content"] for message in server.requests[0]["messages"])
        assert earlier == ["Be brief.", "hi", "Hello."]
        assert ("Bergen?" in asked, "Oslo" in asked, "often foggy" in asked) == (True, False, True)

    async def test_the_toggles_take_them_out(self, project, server, foreign):
        server.replies.append(says("No idea."))
        await rerun(
            project,
            at(foreign, "turn2"),
            Overrides(memory=False, retrieval=False, tools=False, model="mock"),
        )
        (request,) = server.requests
        assert [message["content"] for message in request["messages"]] == ["Be brief.", "Oslo?"]
        assert "tools" not in request

    async def test_an_invocation_inside_a_tool_can_be_rerun_alone(self, project, server):
        async def expert() -> str:
            return (await invoke(plan(ScriptedModel("Old."), "Inner?", service="expert"))).output

        trace = await record(plan(ScriptedModel(tool_call("expert"), "Done."), tools=[expert]))
        server.replies.append(says("New."))
        done = await rerun(
            project,
            at(trace, "turn1", start="tool:expert/invocation:expert"),
            Overrides(model="mock"),
        )
        assert (done.invocation.name, done.invocation.text) == ("expert", "New.")

    async def test_a_chat_goes_on_with_the_recorded_prompt_and_history(
        self, project, server, foreign
    ):
        server.replies.append(says("Bye."))
        chat = chat_from(project, foreign, "turn1")
        chat.change(model="mock")
        await chat.send("Thanks")
        sent = [message["content"] for message in server.requests[0]["messages"]]
        assert sent == ["Be brief.", "hi", "Hello.", "Thanks"]


async def test_another_turn_goes_through_during_a_check(project, server, trace):
    server.replies += [calls("add", a=2, b=2), says("4.")]
    holding = "import threading\nbegun, go = threading.Event(), threading.Event()\n"
    holding += "def hold(request):\n    begun.set()\n    go.wait(30)\n"
    (project.root / "holding.py").write_text(holding)
    config = project.root / "workbench.toml"
    config.write_text(
        config.read_text()
        + '[assistants.held]\nmodel = "mock"\ninput_guardrails = ["holding:hold"]'
    )
    project = Project.open(config)
    begun, go = project.load_object("holding:begun"), project.load_object("holding:go")
    subject = at(trace, "turn1")
    checking = asyncio.create_task(
        rerun(project, subject, Overrides(assistant="held"), offline=True)
    )
    assert await asyncio.to_thread(begun.wait, 30)
    other = await Conversation(project).send("2+2?")
    assert not checking.done()
    go.set()
    await checking
    assert (other.error, other.invocation.tool_executions[0].result) == (None, "4")
