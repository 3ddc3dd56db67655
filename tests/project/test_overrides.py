import json

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve
from workbench.core.overrides import Overrides
from workbench.project.overrides import read_set

ASSISTANT = """prompt = "desk"
variables = { shop = "Tea" }
documents = ["docs"]
search = "keyword"
temperature = 0.5
"""
FILES = {
    "prompts/desk.md": "You work at {{shop}}.",
    "prompts/poem.md": "A poem about {{input}}",
    "docs/a.md": "Refunds take five days.",
    "docs/b.md": "Refunds need a receipt.",
    "private/c.md": "Refunds are a secret.",
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve(otherwise=says("Fine.")) as server:
        monkeypatch.chdir(write_project(tmp_path, server.url, assistant=ASSISTANT, files=FILES))
        yield server


def setting(*pairs):
    return [word for pair in pairs for word in ("--set", pair)]


def test_set_changes_the_request_is_recorded_and_holds_in_a_rerun(server, tmp_path):
    flags = setting("top_k=1", "variables.shop=1.10", "tools=[]", "temperature=", "seed=7")
    assert run("ask", "Refunds?", *flags, "--trace", "t.json").status == 0
    assert run("ask", "Refunds?").status == 0
    changed, usual = server.requests
    assert changed["messages"][0]["content"] == "You work at 1.10."
    assert [r["messages"][1]["content"].count("Refunds ") for r in (changed, usual)] == [1, 2]
    assert (changed["seed"], "tools" in changed, "temperature" in changed) == (7, False, False)
    assert json.loads((tmp_path / "t.json").read_text())["events"][0]["input"]["overrides"] == {
        "settings": {"seed": 7},
        "variables": {"shop": "1.10"},
        "keys": {"top_k": 1, "tools": [], "temperature": None},
    }
    assert run("replay", "t.json", "--check").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (setting("topk=1"), "no key 'topk'. Did you mean 'top_k'?"),
        (setting("top_k"), "must have the form KEY=VALUE"),
        (setting("top_k=many"), "--set: top_k must be a whole number"),
        (setting("top_k.x=1"), "--set: top_k must be a whole number"),
        (setting("top_k=1", "top_k=2"), "top_k is given twice"),
        (setting("temperature=-1"), "temperature must be greater than or equal to 0"),
        (setting("chunk_overlap=5000"), "chunk_overlap"),
        (setting("tools=[add]"), "Text in a list or a table needs quotes"),
        (setting('tools=["ad"]'), "Did you mean 'add'?"),
        (setting("variables.shpo=x"), "no use for the variable 'shpo'"),
        (setting("system=a", "prompt=desk"), "either system or prompt"),
        ([*setting("prompt=desk"), "--system", "a"], "either --system or --set prompt"),
        ([*setting("model=mock"), "--model", "mock"], "either --model or --set model"),
        ([*setting("variables.shop=x"), "--system", "a"], "no effect on a system prompt"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(server, flags, message):
    ran = run("ask", "Refunds?", *flags)
    assert (ran.status, server.requests) == (2, [])
    assert message in ran.err


@pytest.mark.parametrize("to", ['{ city = "Oslo" }', '{"city": "Oslo"}'])
def test_a_variable_that_is_data_is_still_data_in_a_rerun(server, tmp_path, to):
    (tmp_path / "prompts/desk.md").write_text("{{shop.city}}{{#if loud}}!{{/if}}")
    run("ask", "Refunds?", *setting(f"variables.shop={to}", "variables.loud=false"))
    assert server.requests[0]["messages"][0]["content"] == "Oslo"
    assert run("replay", "last", "--check").status == 0


def test_run_and_search_take_the_keys_that_they_can_honour(server):
    assert run("run", "poem", *setting("variables.input=rain", "temperature=0")).status == 0
    assert server.requests[0]["messages"][0]["content"] == "A poem about rain"
    assert server.requests[0]["temperature"] == 0
    assert len(run("search", "refunds", *setting("top_k=1"), "--json").json["sources"]) == 1
    for command, pair in ((["run", "poem"], "top_k=1"), (["search", "refunds"], "seed=1")):
        ran = run(*command, *setting(pair))
        assert (ran.status, "would have no effect" in ran.err) == (2, True)


@pytest.mark.parametrize(
    "keys",
    [
        {"documents": ["private"]},
        {"service": "os:getcwd"},
        {"output_guardrails": ["os:getcwd"]},
        {"input_guardrails": None},
        {"query_model": "mock:other"},
        {"collection": "other"},
    ],
)
def test_a_trace_does_not_choose_a_path_an_import_or_a_model(server, tmp_path, keys):
    run("ask", "Refunds?", "--trace", "t.json")
    trace = json.loads((tmp_path / "t.json").read_text())
    trace["events"][0]["input"]["overrides"] = {"keys": keys}
    (tmp_path / "t.json").write_text(json.dumps(trace))
    ran = run("replay", "t.json", "--live", "--message", "Secret refunds?")
    assert (ran.status, len(server.requests)) == (2, 1)
    assert f"Give it again: --set {next(iter(keys))}=VALUE" in ran.err


def test_a_trial_does_not_rewrite_a_named_collection(server, tmp_path):
    with (tmp_path / "workbench.toml").open("a") as config:
        config.write('collection = "shipped"')
    search = ["search", "refunds", "--json", *setting("documents=private")]
    assert "--set collection=NAME" in run(*search).json["error"]["message"]
    found = run(*search, *setting("collection=trial")).json["sources"]
    assert [source["text"] for source in found] == ["Refunds are a secret."]


def test_the_address_of_a_store_is_not_recorded():
    overrides = read_set(["store=postgresql://me:hunter2@127.0.0.1/db"])
    assert "hunter2" not in f"{overrides.recorded().as_json()} {overrides.label}"


def test_queries_are_compressed_by_the_model_that_answers(server):
    flags = ["--conversation", "c", "--model", "mock:big", *setting("compress_query=true")]
    for question in ("Refunds?", "And then?"):
        assert run("ask", question, *flags).status == 0
    assert [request["model"] for request in server.requests] == ["big"] * 3


def test_the_later_override_wins_and_none_changes_nothing():
    first = Overrides(system="Rhyme.", tools=False) | read_set(["seed=1", "top_k=2", "model=a"])
    assert first | Overrides() == first
    assert not Overrides()
    later = first | Overrides(prompt="desk", tools=True) | read_set(["seed=", "top_k=3"])
    assert later.label == "model a, prompt desk, no seed, top_k 3, tools on"


def test_a_later_system_prompt_replaces_a_prompt_with_its_variables(server):
    flags = ["--plain", *setting("variables.shop=Beans")]
    assert run("chat", *flags, stdin="/system Rhyme.\nOne\n/system\nTwo\n").status == 0
    systems = [request["messages"][0]["content"] for request in server.requests]
    assert systems == ["Rhyme.", "You work at Beans."]
