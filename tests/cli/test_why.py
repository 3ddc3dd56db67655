"""`workbench why`, against a server whose answers follow what it is sent."""

import json
import os
import signal
import threading

import pytest

from tests.support import anthropic, gemini, responses
from tests.support import server as mock
from tests.support.cli import run, write_project
from workbench.core import gate
from workbench.core.concurrency import run_sync
from workbench.models.calls import call_chat
from workbench.project.project import Project
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import RequestReader
from workbench.traces.file import Trace, save_trace

PROMPT = """---
description: Desk
---
Be brief.
You work for {{shop}}, a shop.
Be kind. Sign as Ann.
"""
FILES = {
    "prompts/desk.md": PROMPT,
    "docs/old.md": "# Returns\n\nReturns are easy.\nReturns take 90 days. Keep the box.\n",
    "docs/new.md": "# Refunds\n\nA refund for returns goes to the card that you paid with, "
    "and to no other. It is paid within 30 days.\n",
    "docs/drafts/plan.md": "# Plan\n\nThe code is ZEBRA.\n",
}
ASSISTANT = """prompt = "desk"
variables = { shop = "Spoke" }
documents = ["docs"]
exclude = ["drafts"]
search = "keyword"
top_k = 1
"""
QUESTION = "I am cross. How long do returns take?"


class Desk:
    """A project whose model says BAD when `rule` holds of the text of a request."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.rule = lambda sent: False

    def reply(self, request):
        held = self.rule(json.dumps(request))
        return (
            mock.says("BAD" if held else "Fine.", usage=(9, 1)) if held in (True, False) else held
        )

    def run(self, *arguments):
        return run(*arguments, cwd=self.folder)

    def ask(self, text=QUESTION, *flags):
        ran = self.run("ask", text, "--json", *flags)
        assert ran.status == 0, ran.err
        return ran.json["id"]

    def why(self, *flags, trace="last"):
        before = len(self.server.requests)
        ran = self.run("why", trace, *(flags or ("--says", "bad")), "--json")
        assert ran.status == 0, ran.err
        assert ran.json["model_calls"] == len(self.server.requests) - before
        return ran.json


@pytest.fixture
def desk(tmp_path):
    with mock.serve(otherwise=lambda request: desk.reply(request)) as server:
        desk = Desk(write_project(tmp_path, server.url, assistant=ASSISTANT, files=FILES), server)
        yield desk


def named(found):
    return [(cause["kind"], cause["location"], cause["text"]) for cause in found["causes"]]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("Sign as Ann", ("system", "prompts/desk.md:6", "Sign as Ann.")),
        ("Spoke", ("system", "prompts/desk.md:5", "You work for Spoke, a shop.")),
        ("90 days", ("source", "docs/old.md:4", "Returns take 90 days.")),
        ("cross", ("message", "turn1", "I am cross.")),
        ("Add two", ("tool", "tool:add", "add: Add two numbers.")),
    ],
)
def test_it_names_the_sentence_with_its_file_and_line(desk, words, cause):
    desk.rule = lambda sent: words in sent
    desk.ask()
    found = desk.why()
    assert (found["verdict"], named(found)) == ("found", [cause])
    assert (found["with"], found["without"]) == ({"seen": 6, "of": 6}, {"seen": 0, "of": 6})
    assert found["model_calls"] <= 32


def test_the_report_and_the_trials(desk):
    desk.rule = lambda sent: "Sign as" in sent and "90 days" in sent
    id = desk.ask()
    ran = desk.run("why", "last", "--says", "bad")
    assert "at most 100 times" in ran.err
    assert "These two parts cause it together" in ran.out
    trial = ran.out.split("(trace ")[2][:8]
    assert desk.run("replay", trial, "--json").json["text"] == "Fine."
    assert desk.run("replay", "last", "--json").json["id"] == id
    assert [row["id"] for row in desk.run("traces", "--json").json["traces"]] == [id]
    desk.run("traces", "prune", "--keep", "0")
    assert desk.run("replay", trial).status == 2


def test_an_earlier_turn_keeps_its_number_when_the_window_has_moved(desk):
    desk.rule = lambda sent: "vegan" in sent and "returns take?" in sent
    for text in ("One.", "Two.", "Hello. I am vegan.", "Four.", QUESTION):
        desk.ask(text, "--conversation", "c", "--set", "max_messages=5")
    assert "One." not in json.dumps(desk.server.requests[-1])
    assert named(desk.why()) == [("history", "turn3", "I am vegan.")]
    lost = desk.why("--lacks", "Two.")
    assert (lost["verdict"], named(lost)) == ("never_sent", [("history", "turn2", "Two.")])
    assert "window" in lost["causes"][0]["reason"]


def test_a_call_and_its_result_and_no_tool_runs(desk):
    (desk.folder / "tools" / "orders.py").write_text(
        "from workbench import tool\n@tool\ndef order() -> dict:\n"
        "    'Find it.'\n    open('ran', 'a').write('x')\n    return {'id': 7, 'state': 'lost'}\n"
    )

    def rule(sent):
        wants = '"tool_call_id"' not in sent and "cross" in sent and '"order"' in sent
        return mock.calls("order") if wants else "lost" in sent

    desk.rule = rule
    desk.ask()
    assert named(desk.why()) == [("tool_result", "turn1/tool:order#0", '"state": "lost"')]
    found = desk.why("--calls", "order")
    assert ([kind for kind, *_ in named(found)], found["rule"]) == (["message", "tool"], "1 and 2")
    assert (desk.folder / "ran").read_text() == "x"


def test_the_verdicts_that_name_nothing(desk):
    desk.rule = lambda sent: True
    desk.ask()
    assert desk.why()["verdict"] == "model"
    assert desk.server.requests[-1]["messages"] == [
        {"role": "user", "content": "How long do returns take?"}
    ]
    desk.rule = lambda sent: False
    assert desk.why()["verdict"] == "not_reproduced"
    desk.rule = lambda sent: "Ann" in sent
    found = desk.why("--regex", "B.D", "--budget", "9")
    assert (found["verdict"], found["causes"]) == ("inconclusive", [])
    assert found["model_calls"] <= 9


@pytest.mark.parametrize(
    ("words", "location", "reason"),
    [
        ("30 days", "docs/new.md:3", "ranked number 2, and top_k is 1"),
        ("zebra", "docs/drafts/plan.md:3", "never indexed. It is excluded."),
    ],
)
def test_a_text_that_was_never_sent_needs_no_model(desk, words, location, reason):
    desk.ask()
    found = desk.why("--lacks", words)
    assert (found["verdict"], found["model_calls"]) == ("never_sent", 0)
    assert found["causes"][0]["location"] == location
    assert reason in found["causes"][0]["reason"]


def test_documents_that_the_turn_did_not_search_are_not_blamed(desk):
    (desk.folder / "other").mkdir()
    (desk.folder / "other" / "a.md").write_text("Returns are free.")
    desk.ask(QUESTION, "--set", 'documents=["other"]')
    assert desk.why("--lacks", "30 days")["verdict"] != "never_sent"


def test_a_text_that_was_sent_and_is_held_back(desk):
    desk.rule = lambda sent: "take 90 days" in sent and "Never" not in sent and mock.says("90 days")
    desk.ask(QUESTION, "--system", "Be brief.\nNever say 90 days.")
    assert named(desk.why("--lacks", "90 days")) == [("system", "system:2", "Never say 90 days.")]


@pytest.mark.parametrize(
    ("rule", "text", "was"),
    [
        (lambda sent: "as Bob" in sent, "Be kind. Sign as Bob.", "Be kind. Sign as Ann."),
        (lambda sent: "Be brief" not in sent, "", "Be brief."),
        (lambda sent: '"temperature": 1.5' in sent, "temperature = 1.5", ""),
        (lambda sent: '"model": "big"' in sent, 'model = "big"', 'model = "m"'),
        (lambda sent: "Add two" not in sent, "", "add: Add two numbers."),
    ],
)
def test_since_finds_the_change(desk, rule, text, was):
    desk.rule = rule
    good = desk.ask()
    edited = PROMPT.replace("Ann", "Bob").replace("Be brief.\n", "") + "Use no emoji.\n"
    (desk.folder / "prompts/desk.md").write_text(edited)
    with (desk.folder / "workbench.toml").open("a") as config:
        config.write(f'[models.big]\nmodel = "big"\nbase_url = "{desk.server.url}"\n')
    desk.ask(QUESTION, "--set", "temperature=1.5", "--model", "big", "--no-tools")
    found = desk.why("--says", "bad", "--since", good)
    assert [(cause["text"], cause["was"]) for cause in found["causes"]] == [(text, was)]
    assert desk.server.requests[3] == desk.server.requests[0]  # every change undone


def test_a_judge_counts_towards_the_budget(desk):
    def rule(sent):
        if "rubric" in sent:
            return mock.says(json.dumps({"reason": "So.", "passed": "BAD" in sent}))
        return "Ann" in sent

    desk.rule = rule
    desk.ask()
    assert named(desk.why("--judge", "It is rude."))[0][2] == "Sign as Ann."
    assert desk.why("--judge", "It is rude.", "--budget", "4")["model_calls"] <= 4


def test_it_never_asks_another_model(desk):
    desk.rule = lambda sent: True
    config = desk.folder / "workbench.toml"
    spare = f'[models.spare]\nmodel = "spare"\nbase_url = "{desk.server.url}"\n'
    own = config.read_text().replace('model = "m"', 'model = "m"\nfallback = ["spare"]')
    config.write_text(spare + own)
    desk.ask()
    desk.rule = lambda sent: "spare" in sent or mock.error(503, "Down.", retry_after=0)
    ran = desk.run("why", "last", "--says", "bad")
    assert (ran.status, "Down." in ran.err) == (2, True)
    assert {request["model"] for request in desk.server.requests} == {"m"}
    config.write_text(spare)
    ran = desk.run("why", "last", "--says", "bad")
    assert (ran.status, "--model NAME" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give one of"),
        (["--says", "a", "--lacks", "b"], "Give one of"),
        (["--says", " "], "is empty"),
        (["--regex", "("], "not a regular expression"),
        (["--says", "other"], "does not show this"),
        (["--lacks", "fine"], "does not show this"),
        (["--says", "fine", "--since", "last"], "also says"),
    ],
)
def test_it_does_not_start(desk, flags, message):
    desk.ask()
    ran = desk.run("why", "last", *flags)
    assert (ran.status, len(desk.server.requests)) == (2, 1)
    assert message in ran.err


def test_ctrl_c_gives_what_it_has(desk):
    desk.rule = lambda sent: True
    desk.ask()
    once = threading.Lock()

    def rule(sent):
        if len(desk.server.requests) < 4:
            return True
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        return [mock.HANG]

    desk.rule = rule
    ran = desk.run("why", "last", "--says", "bad", "--json")
    assert (ran.status, ran.json["verdict"]) == (130, "inconclusive")
    assert [trial["seen"] for trial in ran.json["trials"]] == [True, True]


SYSTEM = "Be brief.\nAlways offer the voucher.\nBe kind."
BODIES = {
    "anthropic": {
        "model": "m",
        "max_tokens": 50,
        "metadata": {"user_id": "id: 7"},
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "order", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": "Hi."},
            {"role": "assistant", "content": "Hello."},
            {"role": "user", "content": "Where is it?"},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "t1", "name": "order", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "It is lost."}],
            },
        ],
    },
    "gemini": {
        "generationConfig": {"topK": 7},
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "tools": [{"functionDeclarations": [{"name": "order", "description": "Find."}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Hi."}]},
            {"role": "model", "parts": [{"text": "Hello."}]},
            {"role": "user", "parts": [{"text": "Where is it?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "order", "args": {}}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "order", "response": {"state": "lost"}}}],
            },
        ],
    },
    "responses": {
        "model": "m",
        "max_tool_calls": 7,
        "instructions": SYSTEM,
        "tools": [{"type": "function", "name": "order", "parameters": {"type": "object"}}],
        "input": [
            {"role": "user", "content": "Hi."},
            {"role": "assistant", "content": "Hello."},
            {"role": "user", "content": "Where is it?"},
            {"type": "function_call", "call_id": "c1", "name": "order", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": "It is lost."},
        ],
    },
}


def another_programs(desk, api, body, rule, name="app.json"):
    """Record `body` as that program's request, to a server that answers in its protocol."""

    def reply(request):
        said = "BAD" if rule(json.dumps(request)) else "Fine."
        if api == "gemini":
            gemini.validate(request)
            is_stream = "stream" in desk.server.paths[-1]
            return gemini.streamed(said) if is_stream else gemini.whole(said)
        if api == "anthropic":
            anthropic.validate(request)
            return anthropic.says(said)(request)
        return responses.responds(responses.message(said))

    desk.reply = reply
    config = desk.folder / "workbench.toml"
    config.write_text(f'[models.m]\nmodel = "m"\napi = "{api}"\nbase_url = "{desk.server.url}"\n')
    project, events = Project(config), []
    path = "/v1beta/models/m:generateContent" if api == "gemini" else ""
    request = RequestReader().read(PROTOCOLS[api], body, path=path, url=desk.server.url)

    async def call():
        with gate.invocation("app", listeners=[events.append]):
            await call_chat(project.chat_model("m"), request)

    run_sync(call())
    project.close()
    save_trace(Trace(tuple(events)), desk.folder / name)
    return name


@pytest.mark.parametrize("api", BODIES)
def test_another_programs_request_is_patched_in_its_own_protocol(desk, api, monkeypatch):
    monkeypatch.setattr(mock, "history_fault", lambda messages: None)  # it knows only OpenAI's
    (desk.folder / "app.py").write_text(f'import sdk\nSYSTEM = """{SYSTEM}"""\n')
    trace = another_programs(desk, api, BODIES[api], lambda s: "voucher" in s and "lost" in s)
    found = desk.why(trace=trace)
    assert [cause[:2] for cause in named(found)] == [
        ("system", "app.py:3"),
        ("tool_result", "turn2/tool:order"),
    ]
    assert all(": 7" in json.dumps(request) for request in desk.server.requests)
    assert desk.server.requests[1] == desk.server.requests[0]


def test_since_undoes_a_key_that_only_the_provider_reads(desk):
    def recorded(name, **keys):
        body = BODIES["responses"] | keys
        return another_programs(desk, "responses", body, lambda sent: ": 1," in sent, name)

    good, bad = recorded("good.json"), recorded("bad.json", max_tool_calls=1, temperature=0.5)
    found = desk.why("--says", "bad", "--since", good, trace=bad)
    assert named(found) == [("setting", "max_tool_calls", "max_tool_calls = 1")]


def test_it_asks_before_the_provider_runs_a_tool(desk):
    body = BODIES["responses"] | {"tools": [{"type": "web_search"}]}
    trace = another_programs(desk, "responses", body, lambda sent: "voucher" in sent)
    ran = desk.run("why", trace, "--says", "bad")
    assert (ran.status, len(desk.server.requests)) == (2, 1)
    assert "web_search" in ran.err
    assert desk.why("--says", "bad", "--yes", trace=trace)["verdict"] == "found"
