"""Real processes that get `kill -9` at random moments, and what must hold after each kill."""

import random
import signal
import sys
import time
from contextlib import chdir
from itertools import count, pairwise
from xml.etree import ElementTree

from tests.support import durability
from tests.support.cli import run
from tests.support.documents import write_files
from tests.support.durability import ROUNDS, check_turn, is_whole, open_traces, remembered
from tests.support.processes import Command
from workbench import load_assistant, load_trace

APP = f"""
import json, os, sys, urllib.request

messages = [{{"role": "user", "content": sys.argv[1]}}]
for number in range({ROUNDS} + 1):
    body = json.dumps({{"model": "m", "messages": messages, "stream": True}}).encode()
    address = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(address, body, {{"Content-Type": "application/json"}})
    urllib.request.urlopen(request).read()
    function = {{"name": "wait", "arguments": json.dumps({{"round": number}})}}
    call = {{"id": f"call0000{{number}}", "type": "function", "function": function}}
    messages.append({{"role": "assistant", "tool_calls": [call]}})
    messages.append({{"role": "tool", "tool_call_id": call["id"], "content": f"waited {{number}}"}})
"""
FLOW = """
import time
from workbench.agents import agent, human, sequence

def note(line):
    with open("started.log", "a") as log:
        print(line, file=log)

def write(topic: str) -> str:
    note("write")
    time.sleep(0.01)
    return f"On {topic}"

def send(draft: str, verdict: str) -> str:
    note("send")
    time.sleep(0.01)
    return f"{draft}: {verdict}"

flow = sequence(agent(write, output="draft"), human("Send {{draft}}?", output="verdict"), send)
"""
WORKER = """
import sys
from workbench import Paused, load_assistant

with load_assistant("flow", pause=True) as assistant:
    try:
        assistant.ask_sync(sys.argv[1])
    except Paused as paused:
        with open("started.log", "a") as log:
            print("paused", file=log)
        assistant.resume_sync(paused.pause.id, "yes")
"""


class Subject:
    """Something to kill. `check` returns the state in which the kill left its work."""

    has_screen = False

    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    @property
    def log(self):
        return (self.folder / "started.log").read_text().split()

    def is_over(self, command, question):
        if not self.has_screen or command.status is not None:
            return command.status is not None
        if durability.results_seen(self.server, question) != ROUNDS:
            return False
        with open_traces() as traces:
            return [one.status for one in traces.search(limit=1)] == ["ok"]


class Ask(Subject):
    """A turn that indexes 40 changed files, calls three tools and saves a trace."""

    def start(self, question):
        durability.write_documents(self.folder, question)
        self.kept = list(remembered("c").items())
        return self.open(question)

    def open(self, question):
        return Command(self.folder, "ask", question, "--conversation", "c", "--trace", "saved.json")

    def check(self, question):
        status = check_turn(self.server, question)
        if status == "ok":
            assert is_whole(question, remembered("c")[question])
        elif status == "interrupted":
            replayed = run("replay", "last", "--json", cwd=self.folder).json
            assert replayed["error"]["code"] == "interrupted"
        durability.check_memory(self.folder, self.server, question)
        assert list(remembered("c").items())[: len(self.kept)] == self.kept
        durability.check_index(self.folder, question)
        if not self.has_screen:
            assert load_trace(self.folder / "saved.json").turns[-1].status == "ok"
        if self.server.requests:  # all that was remembered was sent; the server checks its order
            assert len(self.server.requests[0]["messages"]) == 1 + sum(
                len(turn) for _, turn in self.kept
            )
        return status


class Chat(Ask):
    has_screen = True

    def open(self, question):
        command = Command(self.folder, "chat", "--conversation", "c", terminal=True)
        command.wait_for("mock")
        command.type(f"{question}\r")
        return command


class Record(Subject):
    """A program that makes four streamed calls."""

    name = "record"

    def start(self, question):
        write_files(self.folder, {"app.py": APP})
        flags = "--upstream", self.server.url, "--trace", "saved.json"
        program = sys.executable, "-S", "app.py", question
        return Command(self.folder, self.name, *flags, "--", *program, terminal=self.has_screen)

    def check(self, question):
        finished = durability.results_seen(self.server, question)
        with open_traces() as traces:
            stored = [one for one in traces.search(limit=5) if one.title == question]
            turns = [traces.load(one.id).turns[0] for one in stored]
        calls = [call.status for turn in turns for call in turn.chat_calls]
        assert calls[: finished or 0] == ["ok"] * (finished or 0), (calls, finished)
        assert all(one.status in ("ok", "interrupted") for one in stored), stored
        if not self.has_screen:
            assert len(load_trace(self.folder / "saved.json").turns[0].chat_calls) == ROUNDS + 1
        return stored[0].status if stored else "not begun"


class Debug(Record):
    name = "debug"
    has_screen = True


class Suite(Subject):
    """Two cases at once, whose recordings and report are replaced."""

    def start(self, question):
        cases = [f'[[cases]]\nname = "{name}"\ninput = "{question}{name}"\n' for name in "ab"]
        write_files(self.folder, {"suites/s.toml": "\n".join(["version = 1\nrag = false", *cases])})
        flags = "--live", "--update", "--run-tools", "-j", "2", "--junit", "report.xml"
        return Command(self.folder, "test", *flags)

    def check(self, question):
        statuses = [check_turn(self.server, question + name) for name in "ab"]
        files = sorted(self.folder.glob("suites/recordings/s/*.json"))
        turns = [load_trace(file).turns[0] for file in files]
        assert [(turn.status, len(turn.tool_executions)) for turn in turns] == [("ok", ROUNDS)] * 2
        assert len(ElementTree.parse(self.folder / "report.xml").findall(".//testcase")) == 2
        report = run("test", "--json", cwd=self.folder).json
        assert [case["outcome"] for case in report["cases"]] == [
            "passed" if turn.text.startswith(question) else "stale" for turn in turns
        ]
        return min(statuses)


class Workflow(Subject):
    """A worker stores a workflow at its question, and then goes on with the answer."""

    def start(self, question, prelude=""):
        self.module = f"flow_{abs(hash(self.folder))}"  # earlier projects are still on sys.path
        if "flow" not in (config := (self.folder / "workbench.toml").read_text()):
            config = f'[assistants.flow]\nservice = "{self.module}:flow"\n{config}'
            write_files(self.folder, {f"{self.module}.py": FLOW, "workbench.toml": config})
        write_files(self.folder, {"worker.py": prelude + WORKER})
        return Command(self.folder, "worker.py", question)

    def stored(self, question):
        with open_traces() as traces:
            return [one.status for one in traces.search(limit=5) if question in one.title]

    def check(self, question):
        left = self.stored(question)
        if left in (["paused"], ["interrupted"]):
            assert [run("replay", "last", "--json", cwd=self.folder).json["error"]["code"]] == left
        with chdir(self.folder), load_assistant("flow", pause=True) as survivor:
            pauses = survivor.pauses()
            assert (self.stored(question) == ["paused"]) == bool(pauses), (left, pauses)
            for pause in pauses:
                assert survivor.resume_sync(pause.id, "yes").text == f"On {question}: yes"
        sys.modules.pop(self.module, None)
        ran = [line for line in self.log if line != "paused"]
        assert ran == ["write", "send"][: len(ran)], ran  # nothing ran twice
        stored = self.stored(question)
        allowed = [["ok"]] if pauses else [["ok"], ["interrupted"]] + [[]] * (not ran)
        assert stored in allowed, f"After {self.log}, with no pause left, the trace is {stored}"
        assert stored != ["ok"] or len(ran) == 2
        if pauses:
            return "paused" if left == ["paused"] else f"{left[0]} but resumable"
        return stored[0] if stored else "not begun"


SUBJECTS = {kind.__name__.lower(): kind for kind in (Ask, Chat, Record, Debug, Suite, Workflow)}


def kill_at_random(folder, name, seed=0):
    """Yield the state that each kill left. Anything lost or unreadable fails an assertion.

    Each request and each line of the tools' log is a milestone. A kill comes at a random moment
    between two of them, so that brief stretches get as many as long ones.
    """
    chance = random.Random(seed)
    with durability.project_in(folder) as server:
        subject = SUBJECTS[name](folder, server)

        def start(question):
            server.requests.clear()
            (folder / "started.log").write_text("")
            return subject.start(question)

        def has_passed(milestones):
            reached = len(server.requests) + len(subject.log)
            return reached >= milestones or subject.is_over(command, question)

        with start(question := "first") as command:
            times = [time.monotonic()]
            while not subject.is_over(command, question):
                command.wait_until(lambda: has_passed(len(times)))
                times.append(time.monotonic())
            assert not command.status, command.shown
        assert subject.check(question) == "ok"
        stretches = [end - begin for begin, end in pairwise(times)]
        for number in count():
            milestones = chance.randrange(len(stretches))
            with start(question := f"q{number}x") as command:
                command.wait_until(lambda: has_passed(milestones))  # noqa: B023
                time.sleep(stretches[milestones] * chance.random())
            assert command.status in (0, -signal.SIGKILL), command.shown
            state = subject.check(question)
            durability.check_databases()
            if command.status:
                yield state
