"""A recorded program's agents: their names, their branches, and a rerun of one of them."""

import json
import sys
import threading

import pytest

from tests.support import server as mock
from tests.support.cli import run
from tests.support.suites import Shop

APP = """
import json, os, time, urllib.request
from concurrent.futures import ThreadPoolExecutor

def ask(system, messages, *tools):
    specs = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in tools]
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *messages]}
    body |= {"tools": specs} if specs else {}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    reply = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
    return reply["choices"][0]["message"]

def research(topic):
    system = f"You are a researcher who checks facts.\\n\\nNotes on {topic}: {time.time()}"
    return ask(system, [{"role": "user", "content": topic}])

list(ThreadPoolExecutor().map(research, ["tides", "winds"]))
messages = [{"role": "user", "content": "Bill me"}]
messages.append(ask("You are the triage agent.", messages, "transfer_to_billing"))
messages.append({"role": "tool", "tool_call_id": "c1", "content": "ok"})
ask("Handle invoices.", messages, "invoice")
"""


def _calling(name, call_id="c1"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    return mock.completion(tool_calls=[call], finish_reason="tool_calls")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    both = threading.Barrier(2)

    def model(request):
        if "Notes on" in request["messages"][0]["content"]:
            both.wait(30)
        tools = [tool["function"]["name"] for tool in request.get("tools", ())]
        return _calling(tools[0]) if tools == ["transfer_to_billing"] else mock.completion("Done.")

    project = Shop(tmp_path_factory.mktemp("agents"))
    project.write("app.py", APP)
    with mock.serve(otherwise=model) as server:
        project.write("workbench.toml", f'[models.m]\nbase_url = "{server.url}"\nmodel = "m"')
        command = "--upstream", server.url, "--", sys.executable, "-S", "app.py"
        assert project.run("record", "--trace", "run.json", *command).status == 0
        yield project, server


def test_calls_are_grouped_and_named_and_parallel_ones_drawn_so(recorded):
    lines = recorded[0].run("replay", "run.json", "--plain").out.splitlines()
    assert lines[:3] == [
        "agent  researcher  turn1, turn2",
        "agent  triage agent  turn3 · transfer_to_billing",
        "agent  billing  turn3 · invoice",
    ]
    assert [line for line in lines if line.startswith(("┌", "└", "▸ t"))] == [
        "┌═ researcher  parallel, 1 of 2",
        "└═ researcher  parallel, 2 of 2",
        "▸ triage agent → billing",
    ]


@pytest.mark.parametrize(
    ("agent", "sent"),
    [("Researcher", ["New."] * 2), ("billing", ["New."]), ("triage agent", ["New."])],
)
def test_one_agents_prompt_changes_and_no_other_agent_is_asked(recorded, agent, sent):
    project, server = recorded
    before = len(server.requests)
    ran = project.run("replay", "run.json", "--live", "--agent", agent, "--system", "New.")
    assert ran.status == 0, ran.err
    assert [request["messages"][0]["content"] for request in server.requests[before:]] == sent


def test_the_agent_that_took_over_keeps_its_prompt_when_the_run_goes_another_way(recorded):
    project, server = recorded
    server.replies += [_calling("transfer_to_billing"), mock.completion("Other.")]
    flags = "--agent", "triage agent", "--system", "New.", "--result", "tool:transfer_to_billing=no"
    project.run("replay", "run.json", "--live", *flags)
    first, second = (request["messages"] for request in server.requests[-2:])
    assert (first[0]["content"], second[0]["content"]) == ("New.", "Handle invoices.")
    assert second[-1]["content"] == "no"


def test_what_cannot_be_kept_to_one_agent_is_refused(recorded):
    live = "replay", "run.json", "--live", "--agent"
    assert "Did you mean 'billing'" in recorded[0].run(*live, "biling").err
    assert "Other agents share turn3" in recorded[0].run(*live, "billing", "--no-tools").err


def test_one_agent_with_changing_context_gets_no_heading(tmp_path):
    def call(notes):
        system = {
            "role": "system",
            "content": f"Answer on 2026-03-0{len(notes)}.\nContext: {notes}",
        }
        request = {"model": "m", "messages": [system, {"role": "user", "content": notes}]}
        answer = {"choices": [{"message": {"role": "assistant", "content": "Yes."}}]}
        return json.dumps({"request": request, "response": answer})

    (tmp_path / "log.jsonl").write_text(f"{call('a')}\n{call('bc')}")
    said = run("replay", "log.jsonl", "--plain", cwd=tmp_path).out
    assert said.startswith("you") and said.count("Yes.") == 2 and "parallel" not in said
