from dataclasses import replace

import pytest

from tests.support.cli import run, write_project
from tests.support.recorded import plan, record
from workbench.core.chat import Usage
from workbench.core.totals import Spent
from workbench.reports.markdown import markdown_text
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.diff import Totals
from workbench.traces.file import save_trace
from workbench.view.figures import spent_dollars, spent_tokens


async def two_calls(*figures, name="work"):
    class Metered(ScriptedModel):
        async def chat(self, request, sink):
            usage, cost = left.pop(0)
            return replace(await super().chat(request, sink), usage=usage, cost=cost)

    def ping() -> str:
        return "pong"

    left, model = list(figures), Metered(tool_call("ping"), "Done.")
    model.name = name
    return await record(plan(model, tools=[ping]))


async def test_a_total_that_lacks_a_call_is_unknown_or_marked():
    trace = await two_calls((Usage(10, 2), 0.25), (None, None))
    turn = trace.turns[0]
    assert (turn.cost, turn.usage, turn.total_usage, turn.summary()["cost"]) == (None,) * 4
    totals = Totals.of([turn.step])
    assert (totals.cost, totals.input_tokens) == (None, None)
    assert (spent_dollars(turn.spent), spent_tokens(turn.spent)) == ("≥$0.2500", "≥12")
    assert "at least 10 tokens in, 2 out · at least 0.2500 USD" in markdown_text(trace)
    assert (turn.spent + Spent(Usage(1, 1), 1.0)).cost is None


@pytest.mark.parametrize(("name", "cost"), [("local", 0.25), ("a.gguf", 0.25), ("work", None)])
async def test_a_local_call_is_free(name, cost):
    turn = (await two_calls((Usage(10, 2), 0.25), (Usage(1, 1), None), name=name)).turns[0]
    assert (turn.cost, turn.total_usage) == (cost, Usage(11, 3))


@pytest.mark.parametrize("key", ["max_cost", "max_tokens"])
@pytest.mark.parametrize(("second", "status"), [((None, None), 1), ((Usage(1, 1), 0.5), 0)])
async def test_a_limit_does_not_pass_on_a_partial_total(tmp_path, key, second, status):
    write_project(tmp_path, "http://127.0.0.1:9/v1")
    save_trace(await two_calls((Usage(10, 2), 0.25), second), tmp_path / "run.json")
    run("test", "--add", "run.json", cwd=tmp_path)
    with (tmp_path / "suites/saved.toml").open("a") as suite:
        suite.write(f"expect.{key} = 100\n")
    checked = run("test", cwd=tmp_path)
    assert (checked.status, "cannot be checked" in checked.out) == (status, bool(status))
