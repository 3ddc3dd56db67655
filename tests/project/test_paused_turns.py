"""A turn that waits for a person is stored, and goes on in another worker."""

import asyncio
import json
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.cli import run
from tests.support.databases import sql
from tests.support.documents import write_files
from workbench import (
    AiMessage,
    Approval,
    ArgumentError,
    Attachment,
    Paused,
    ReplayError,
    ToolCall,
    TraceStore,
    UsageError,
    load_assistant,
    replay,
)
from workbench.interop.exporting.telemetry import Telemetry
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.project.slash_commands import run_command
from workbench.testing import ScriptedModel, tool_call

in_a_file = pytest.mark.parametrize("place", ["sqlite"], indirect=True)
CONFIG = """
[assistants.default]
system = "Be brief."
concurrent_tools = true
[assistants.flow]
service = "{module}:flow"
[assistants.inside]
service = "{module}:inside"
[assistants.opaque]
service = "{module}:opaque"
[assistants.script]
service = "{module}:script"
"""
NOTE = """
import time
from pathlib import Path
from typing import Annotated
from workbench import ToolContext, tool

def note(line):
    with Path("done.txt").open("a") as file:
        print(line, file=file)
"""
TOOLS = '''
@tool
def look_up(order: str) -> str:
    """Find an order."""
    time.sleep(0.05)
    note(f"look_up {order}")
    return "It cost 40."

@tool(approval=True)
def refund(amount: int, user: Annotated[str, ToolContext]) -> str:
    """Pay the money back."""
    note(f"refund {amount} by {user}")
    return "Refunded."
'''
FLOW = """
from workbench.agents import agent, human, parallel, sequence

def write(topic: str) -> str:
    note("write")
    return f"On {topic}"

def research(topic: str) -> int:
    time.sleep(0.1)
    note("research")
    return 3

def send(draft: str, verdict: str, facts: int, fee: str) -> str:
    note("send")
    return f"{draft}, {verdict}, {facts + 1}, {fee}"

check = human("Send {{draft}}?", name="editor", output="verdict")
flow = sequence(
    agent(write, output="draft"),
    parallel(check, agent(research, output="facts"), human("Fee?", name="boss", output="fee")),
    send,
)

def asks(draft: str) -> str:
    return check(draft=draft)

def make(draft: str) -> object:
    return object()

def script(topic: str) -> str:
    return check(draft=agent(write)(topic))

inside, opaque = sequence(asks), sequence(make, check)
"""


@pytest.fixture
def workers(place, tmp_path, monkeypatch):
    """Load the project anew, as another worker would, with a model that has these replies."""
    module = f"flow_{abs(hash(tmp_path))}"
    files = {"tools/desk.py": NOTE + TOOLS, f"{module}.py": NOTE + FLOW, "done.txt": ""}
    write_files(tmp_path, files)
    stores = f'memory_store = "{place}"\ntrace_store = "{traces_of(place)}"'
    (tmp_path / "workbench.toml").write_text(stores + CONFIG.format(module=module))
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def load(*replies, name=None, **options):
            model = ScriptedModel(*replies)
            loaded = stack.enter_context(load_assistant(name, model=model, pause=True, **options))
            loaded.requests = model.requests
            return loaded

        yield load


def traces_of(place):
    return place if "://" in place else f"{place}.traces"


def done():
    with open("done.txt") as file:
        return file.read().splitlines()


def paused(call, *args, **options):
    with pytest.raises(Paused) as raised:
        call(*args, **options)
    return raised.value.pause


def waiting_refund(workers, **options):
    first = workers(tool_call("look_up", order="A"), tool_call("refund", amount=40))
    return paused(first.ask_sync, "Refund A", conversation="c", context="token-one", **options)


def test_a_turn_goes_on_in_another_worker_as_one_trace_and_one_memory(workers, place):
    photo = Attachment(data=b"\x89PNG", media_type="image/png")
    pause = waiting_refund(workers, attachments=photo)
    assert (pause.tool, pause.arguments, pause.conversation) == ("refund", {"amount": 40}, "c")
    assert "token-one" not in repr(sql(place, "SELECT * FROM pauses"))
    traces = TraceStore(traces_of(place))
    assert [(s.id, s.status) for s in traces.search()] == [(pause.trace, "paused")]
    assert run("replay", "last", "--json").json["error"]["code"] == "paused"

    second = workers("Done.", "Welcome.")
    assert second.pauses() == second.pauses("c") == [pause]
    with pytest.raises(UsageError, match=f"abandon the pause {pause.id}"):
        second.ask_sync("Hello?", conversation="c")
    result = second.resume_sync(pause.id, True, context="token-two")
    assert (result.text, result.invocation.id, second.pauses()) == ("Done.", pause.trace, [])
    assert done() == ["look_up A", "refund 40 by token-two"]
    second.ask_sync("Thanks", conversation="c")
    said = ["Be brief.", "Refund A", "", "It cost 40.", "", "Refunded.", "Done.", "Thanks"]
    assert [message.text for message in second.requests[1].messages] == said
    assert second.requests[0].messages[1].attachments == (photo,)

    second.close()
    assert [s.status for s in traces.search()] == ["ok", "ok", "failed"]  # as they ended
    trace = traces.load(pause.trace)
    steps = [step for step in trace.tree.steps.values() if step.start.gated]
    kinds = "memory chat tool chat approval tool chat memory"
    assert [(s.kind, s.status, s.reused) for s in steps] == [
        (k, "ok", False) for k in kinds.split()
    ]
    assert len(result.invocation.chat_calls) == 3
    with replay(trace):
        again = workers().ask_sync("Refund A", conversation="c", context="x", attachments=photo)
    assert (again.text, len(done())) == ("Done.", 2)


async def test_of_several_workers_that_get_the_answer_one_goes_on(workers):
    pause = await asyncio.to_thread(waiting_refund, workers)
    racing = [workers("Done.").resume(pause.id, True, context="me") for _ in range(4)]
    ends = await asyncio.gather(*racing, return_exceptions=True)
    assert sorted(getattr(end, "code", "ok") for end in ends) == [*["no_pause"] * 3, "ok"]
    assert done() == ["look_up A", "refund 40 by me"]
    after = workers("Hi.")
    await after.ask("Hello", conversation="c")
    assert len(after.requests[0].messages) == 8


@in_a_file
def test_a_turn_goes_on_after_a_restart(workers):
    pause = waiting_refund(workers)
    program = f"""
from workbench import load_assistant
from workbench.testing import ScriptedModel
assistant = load_assistant(model=ScriptedModel("Done."), pause=True)
print(assistant.resume_sync("{pause.id}", True, context="me"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Done.\n"
    assert done() == ["look_up A", "refund 40 by me"]


@in_a_file
def test_calls_in_flight_end_first_and_each_approval_is_a_pause(workers):
    asked = [("refund", {"amount": 100}), ("look_up", {"order": "A"}), ("refund", {"amount": 200})]
    asked.append(("refund", {"amount": 1}))
    calls = tuple(ToolCall(f"c{n}", name, json.dumps(a)) for n, (name, a) in enumerate(asked))
    options = {"approver": lambda name, arguments: True if arguments["amount"] < 10 else None}
    pause = paused(workers(AiMessage("", calls), **options).ask_sync, "Go", context="me")
    pause = paused(workers(**options).resume_sync, pause.id, True, context="me")
    assert pause.arguments == {"amount": 200}
    last = workers("Done.", **options)
    last.resume_sync(pause.id, Approval(False, "Too much."), context="me")
    assert sorted(done()) == ["look_up A", "refund 1 by me", "refund 100 by me"]
    assert last.requests[0].messages[-2].text.endswith("Too much.")


def test_a_workflow_waits_for_two_people_and_repeats_no_agent(workers, place):
    pause = paused(workers(name="flow").ask_sync, "tea")
    answers = {"Send On tea?": "yes", "Fee?": "5"}
    pause = paused(workers(name="flow").resume_sync, pause.id, answers.pop(pause.question))
    last = workers(name="flow")
    assert last.resume_sync(pause.id, answers[pause.question]).output == "On tea, yes, 4, 5"
    assert done() == ["write", "research", "send"]
    last.close()
    steps = TraceStore(traces_of(place)).load("last").tree.steps.values()
    assert {step.status for step in steps} == {"ok"}
    gated = sorted(step.name or step.kind for step in steps if step.start.gated)
    assert gated == ["human", "human", "research", "send", "write"]
    written = [note.note.key for step in steps for note in step.notes if note.note.kind == "scope"]
    assert sorted(written) == ["draft", "facts", "fee", "verdict"]


@in_a_file
def test_sync_code_around_the_agents_pauses_too(workers):
    pause = paused(workers(name="script").ask_sync, "tea")
    assert workers(name="script").resume_sync(pause.id, "yes").output == "yes"
    assert done() == ["write"]


@in_a_file
@pytest.mark.parametrize(("name", "why"), [("inside", "inside asks"), ("opaque", "after make")])
def test_a_turn_that_could_not_go_on_without_repeating_a_call_fails(workers, name, why):
    assistant = workers(name=name)
    with pytest.raises(UsageError, match=f"cannot pause {why}"):
        assistant.ask_sync("tea")
    assert assistant.pauses() == []


@in_a_file
def test_a_mistake_in_resuming_leaves_the_pause_waiting(workers, tmp_path):
    pause, config = waiting_refund(workers), tmp_path / "workbench.toml"
    with pytest.raises(ArgumentError, match="Give context="):
        workers().resume_sync(pause.id, True)
    with pytest.raises(ArgumentError, match="Give True, False"):
        workers().resume_sync(pause.id, "no", context="me")
    with pytest.raises(UsageError, match="No turn of this assistant"):
        workers(name="flow").resume_sync(pause.id, True, context="me")
    before = config.read_text()
    config.write_text(before.replace("concurrent_tools = true", 'tools = ["refund"]'))
    with pytest.raises(ReplayError, match="still waits"):
        workers().resume_sync(pause.id, True, context="me")
    config.write_text(before.replace("Be brief.", "Be kind."))
    changed = workers("Done.")
    changed.resume_sync(pause.id, True, context="me")
    assert [request.messages[0].text for request in changed.requests] == ["Be kind."]
    assert done() == ["look_up A", "refund 40 by me"]


def test_an_abandoned_turn_is_cancelled_and_its_tools_are_remembered(workers, place):
    pause, other = waiting_refund(workers), workers("Hi.")
    other.abandon(pause.id)
    other.ask_sync("Hello", conversation="c")
    other.close()
    said = ["Be brief.", "Refund A", "", "It cost 40.", "Hello"]
    assert [message.text for message in other.requests[0].messages] == said
    assert [s.status for s in TraceStore(traces_of(place)).search()] == ["ok", "cancelled"]


def test_a_pruned_turn_leaves_the_history_of_a_paused_one(workers, place):
    with workers("Noted.") as earlier:
        earlier.ask_sync("I live in Oslo.", conversation="c")
    pause = waiting_refund(workers)
    assert run("traces", "prune", "--status", "ok").out == "Erased 1 trace.\n"
    assert "Oslo" not in repr(sql(place, "SELECT * FROM pauses"))
    later = workers("Done.")
    later.resume_sync(pause.id, True, context="me")
    assert later.requests[0].messages[1].text == "[pruned]"


def test_pruning_erases_a_pause(workers, place):
    waiting_refund(workers)
    assert run("traces", "prune", "--status", "paused").out == "Erased 1 trace.\n"
    left = [sql(place, f"SELECT * FROM {table}") for table in ("pauses", "drafts", "messages")]
    assert left == [[], [], []]


@in_a_file
def test_telemetry_gets_each_call_once(workers, monkeypatch):
    spans = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    listener = Telemetry(tracer_provider=provider)
    monkeypatch.setattr(Project, "listeners", property(lambda self: [self.traces.record, listener]))
    workers("Done.").resume_sync(waiting_refund(workers).id, True, context="me")
    ended = [span.attributes for span in spans.get_finished_spans()]
    operations = [(each.get("gen_ai.operation.name"), each["workbench.status"]) for each in ended]
    assert (operations.count(("chat", "ok")), operations.count(("execute_tool", "ok"))) == (3, 2)
    assert [status for name, status in operations if name == "invoke_agent"] == ["cancelled", "ok"]


@in_a_file
def test_pausing_needs_a_store_that_lasts(workers):
    with pytest.raises(ArgumentError, match="keeps waiting turns"):
        workers(memory_store=None)


def test_clearing_the_memory_cancels_the_turn_that_waits(workers, place, tmp_path):
    pause = waiting_refund(workers)
    with closing(Project(tmp_path / "workbench.toml")) as project:
        conversation = Conversation(project)
        conversation.start("c")
        run_command(conversation, "memory", "clear")
        assert [(s.id, s.status) for s in project.traces.search()] == [(pause.trace, "cancelled")]
        assert conversation.memory.messages == ()
    assert workers().pauses() == []
