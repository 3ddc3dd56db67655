"""A call from a file of version 1 is reconstructed, and compared on what that version kept.

The fixture is what `workbench record` of version 1 wrote. Never regenerate it.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.interop.proxy.test_proxy import proxied
from tests.rerun.test_rerun_verbatim import fine
from tests.support.cli import run
from tests.support.server import serve
from workbench import TraceStore, load_trace, save_trace

OLD = Path(__file__).with_name("fixtures") / "recorded_by_version_1.json"
ADD = {"type": "function", "name": "add", "parameters": {"type": "object"}, "strict": True}
FIRST = {
    "model": "m",
    "instructions": "Be brief.",
    "text": {"verbosity": "low"},
    "tools": [{"type": "web_search"}, ADD],
    "input": "1 + 2?",
}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "3"}


def test_it_is_shown_as_reconstructed_and_stays_so_when_it_is_saved(tmp_path):
    assert "reconstructed  Three." in run("replay", str(OLD), "--steps").out
    assert " · reconstructed · " in run("replay", str(OLD)).out
    save_trace(load_trace(OLD), tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text())["version"] == 2
    assert load_trace(tmp_path / "new.json") == load_trace(OLD)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"tools": [{"type": "web_search"}, ADD | {"strict": False}]}, 200),  # it did not keep that
        ({"text": {"verbosity": "high"}}, 404),
        ({"tools": [ADD]}, 404),
    ],
)
async def test_it_answers_its_program_and_is_compared_on_what_it_holds(change, status):
    async with proxied(load_trace(OLD)) as replay:
        first = await replay.http.post("responses", json=FIRST)
        chained = FIRST | {"input": [RESULT], "previous_response_id": first.json()["id"]}
        assert (await replay.http.post("responses", json=chained)).status_code == 200
        assert (await replay.http.post("responses", json=FIRST | change)).status_code == status


def test_a_rerun_sends_the_parameters_and_hosted_tools_that_it_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serve(otherwise=fine) as server:
        table = f'[models.new]\nmodel = "new"\nbase_url = "{server.url}"\napi = "responses"\n'
        Path("workbench.toml").write_text(table)
        assert run("replay", str(OLD), "--live", "--model", "new").status == 0
    (sent,) = server.requests
    assert (sent["text"], sent["tools"][0]) == ({"verbosity": "low"}, {"type": "web_search"})
    assert [item["content"] for item in sent["input"]] == ["Be brief.", "1 + 2?"]


def test_a_store_knows_the_version_of_each_invocation(tmp_path):
    old_store = Path(__file__).parents[1] / "promises/v1/state/traces.db"
    store = TraceStore(shutil.copy(old_store, tmp_path))
    (old,) = store.search("refund", tool="add", branches=False)
    logged = {"request": FIRST, "response": fine(FIRST).body}
    (tmp_path / "log.json").write_text(json.dumps(logged))
    run("traces", "import", str(tmp_path / "log.json"), "--trace", str(tmp_path / "new.json"))
    (new,) = store.add(load_trace(tmp_path / "new.json"))
    calls = [store.load(id).turns[0].chat_calls[0] for id in (old.id, new)]
    assert [call.input.reconstructed for call in calls] == [True, False]
    assert calls[1].request.verbatim.body["text"] == {"verbosity": "low"}
    store.close()
