import asyncio
import threading
from typing import Protocol

import pytest

from tests.support.decisions import FixedDecisions
from workbench import ArgumentError, DeclarationError, OutputError, WorkbenchError, ai_service
from workbench.agents import (
    Condition,
    Monitor,
    Recovery,
    agent,
    conditional,
    decide,
    decision_agent,
    loop,
    map_over,
    parallel,
    sequence,
    supervisor,
)
from workbench.core.steps import AgentStep, ChatStep
from workbench.testing import ScriptedModel

increment = agent(lambda n: n + 1, name="increment", output="n")
double = agent(lambda n: n * 2, name="double", output="n")


class Echo(Protocol):
    def say(self, message: str) -> str: ...


def statuses(run):
    return {one.name: one.status for one in run.walk()}


def test_a_sequence_passes_values_on_and_answers_with_the_last():
    assert sequence(increment, double)(3) == 8
    assert sequence(increment, agent(double, when=lambda scope: False))(3) == 4


def test_a_workflow_answers_with_its_result_or_the_key_that_a_member_writes():
    assert sequence(increment, result=lambda scope: [scope["n"]])(1) == [2]
    assert sequence(increment, lambda n: "other", output="n")(1) == 2
    assert sequence(increment, lambda n: "other", output="m")(1) == "other"


def test_parallel_agents_run_at_once_each_on_the_scope_as_it_was():
    both = threading.Barrier(2, timeout=60)

    def meet(n):
        both.wait()
        return n

    left = sequence(increment, meet, output="left")
    right = sequence(double, meet, output="right")
    result = parallel(left, right).run(5)
    assert result.output == {"left": 6, "right": 10}
    assert result.scope.as_dict() == {"n": 10, "left": 6, "right": 10}


def test_map_keeps_order_limit_and_scopes_apart():
    running, most, two_run = 0, 0, asyncio.Event()

    async def square(number, offset):
        nonlocal running, most
        running += 1
        most = max(most, running)
        if running == 2:
            two_run.set()
        await two_run.wait()  # so the first ends after the second
        running -= 1
        return number * number + offset

    each = agent(square, output="one", when=lambda scope: scope["number"] != 2)
    result = map_over("numbers", each, limit=2, output="all").run(numbers=range(5), offset=1)
    assert (result.output, most) == ([1, 2, None, 10, 17], 2)
    assert set(result.scope.as_dict()) == {"numbers", "offset", "all"}


def test_map_takes_any_collection_but_text():
    times = map_over("items", lambda factor, n: n * factor, item="n")
    assert (times([], 2), times({3, 1, 2}, 2)) == ([], [2, 4, 6])
    with pytest.raises(ArgumentError, match="'items', which is a str"):
        times("abc", 2)
    with pytest.raises(ArgumentError, match="agent map needs 'items'"):
        times(factor=2)


def test_a_loop_ends_at_its_condition_or_its_limit():
    big = Condition("n is big", lambda scope: scope["n"] >= 7)
    assert loop(increment, double, until=big)(0) == 14
    assert loop(increment, double, until=big, check_after_each=True)(0) == 7
    assert loop(increment, max_rounds=3)(0) == 3
    assert loop(increment, until=big, max_rounds=7)(0) == 7


def test_nothing_follows_a_loop_that_reached_its_limit_unless_a_handler_answers():
    published = []
    never = loop(increment, until=lambda scope: False, max_rounds=2, output="n")
    publish = agent(lambda n: published.append(n), name="publish")
    with pytest.raises(WorkbenchError, match="max_rounds=2") as raised:
        sequence(never, publish)(0)
    assert (raised.value.code, published) == ("limit_reached", [])
    sequence(never, publish, on_error=lambda failure: Recovery.result(-1))(0)
    assert published == [-1]


def test_check_after_each_needs_a_condition():
    with pytest.raises(DeclarationError, match="until"):
        loop(increment, check_after_each=True)


def test_a_conditional_runs_every_match_as_the_scope_stood_before():
    def small(scope):
        return scope["n"] < 2

    both = conditional(
        agent(increment, when=small), agent(double, when=small), otherwise=lambda: "no"
    )
    assert (both(1), both(2)) == (4, "no")
    assert both.run(1).tree.children[-1].skipped == "another matched"
    nothing = conditional(agent(increment, when=small), output="m").run(5)
    assert (nothing.output, "m" in nothing.scope) == (None, False)


def test_workflows_nest():
    odd = agent(increment, when=lambda scope: scope["n"] % 2)
    each = sequence(conditional(odd), loop(double, max_rounds=2))
    system = sequence(parallel(map_over("ns", each, output="a"), agent(lambda ns: 1, output="b")))
    assert system(ns=[1, 2]) == {"a": [8, 8], "b": 1}


@pytest.mark.parametrize("combine", [sequence, parallel])
@pytest.mark.parametrize("background", [False, True])
def test_agents_that_wait_for_each_other_raise(combine, background):
    hen = agent(lambda egg: 1, name="lay", output="hen", background=background)
    egg = agent(lambda hen: 1, name="hatch", output="egg", background=background)
    with pytest.raises(ArgumentError, match=r"lay needs 'egg'.*hatch writes it"):
        combine(hen, egg)()


def stuck_agents():
    """Agents that never end, each once it has got as far as its model."""
    reached = threading.Semaphore(0)

    async def forever(request=None):
        reached.release()
        await asyncio.Event().wait()

    echo = ai_service(Echo, model=ScriptedModel(otherwise=forever))
    stuck = [
        agent(echo, output="said"),
        agent(lambda message: echo.say(message), name="sync_call"),
        agent(forever),
    ]
    return stuck, lambda: all(reached.acquire(timeout=60) for _ in stuck)


@pytest.mark.parametrize("beside", ["parallel", "background"])
def test_a_failed_branch_cancels_the_others_and_is_raised_as_it_is(beside):
    stuck, all_reached = stuck_agents()

    def fail():
        raise KeyError(all_reached())

    monitor = Monitor()
    if beside == "parallel":
        system = parallel(*stuck, fail, listeners=[monitor])
    else:
        started = [agent(one, background=True) for one in (*stuck, fail)]
        system = sequence(*started, lambda scope: scope["said"], listeners=[monitor])
    with pytest.raises(KeyError, match="True"):
        system(message="Hi")
    (run,) = monitor.runs
    assert [step.status for step in run.step.walk() if isinstance(step, ChatStep)] == [
        "cancelled"
    ] * 2
    assert statuses(run)["forever"] == "cancelled"
    assert all(step.end for step in run.step.walk())


async def test_a_cancel_reaches_every_branch():
    stuck, all_reached = stuck_agents()
    monitor = Monitor()
    system = sequence(agent(stuck[0], background=True), parallel(*stuck[1:]), listeners=[monitor])
    task = asyncio.ensure_future(system.run_async(message="Hi"))
    assert await asyncio.to_thread(all_reached)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert set(statuses(monitor.runs[0]).values()) == {"cancelled"}
    assert all(step.end for step in monitor.runs[0].step.walk())


def test_a_failed_item_keeps_the_waiting_ones_from_starting():
    seen = []

    async def invert(n):
        seen.append(n)
        return 1 / n

    with pytest.raises(ZeroDivisionError):
        map_over("ns", invert, limit=1)([1, 0, 2])
    assert seen == [1, 0]


invert = agent(lambda n: 1 / n, name="invert", output="inverse")


def test_a_handler_retries_the_failed_agent_after_mending_the_scope():
    heard = []

    def mend(failure):
        heard.append((failure.agent, type(failure.error), failure.attempt))
        failure.scope["n"] = 4 * (failure.attempt - 1)
        return Recovery.retry()

    assert sequence(sequence(invert), on_error=mend)() == 0.25
    assert heard == [("invert", ArgumentError, 1), ("invert", ZeroDivisionError, 2)]


def test_a_handler_supplies_a_result_and_the_rest_goes_on():
    system = sequence(invert, lambda inverse: inverse + 1, on_error=lambda _: Recovery.result(9))
    assert system(0) == 10


@pytest.mark.parametrize("answer", [None, Recovery.fail()])
def test_an_error_rises_past_each_handler_once_nearest_first(answer):
    heard = []

    def handler(name):
        return lambda failure: heard.append(name) or answer

    inner = sequence(agent(invert, on_error=handler("own")), on_error=handler("inner"))
    with pytest.raises(ZeroDivisionError):
        sequence(inner, on_error=handler("outer"))(0)
    assert heard == ["own", "inner", "outer"]


def test_retries_are_bounded_and_a_faulty_handler_is_named():
    monitor = Monitor()
    with pytest.raises(ZeroDivisionError):
        sequence(invert, on_error=lambda _: Recovery.retry(), listeners=[monitor])(0)
    assert len(monitor.runs[0].children) == 10
    with pytest.raises(DeclarationError, match="handler for invert returned 'retry'"):
        sequence(invert, on_error=lambda _: "retry")(0)


def bank():
    def withdraw(amount: float) -> str:
        """Takes money out."""
        return f"took {amount}"

    def credit(amount: float, account: str) -> str:
        """Pays money in."""
        return f"gave {account} {amount}"

    return withdraw, credit


def test_a_supervisor_reads_descriptions_picks_agents_and_writes_their_arguments():
    model = ScriptedModel("withdraw", '{"amount": 10}', "credit", '{"amount": 9}', "done")
    system = supervisor(*bank(), model=model, instructions="The fee is 1.")
    result = system.run("Move 10 dollars.", account="B")
    assert result.output == "gave B 9.0"
    assert [run.name for run in result.tree.children] == ["withdraw", "credit"]
    assert [d.answers["next"].label for d in result.tree.decisions] == [
        "withdraw",
        "credit",
        "done",
    ]
    last = model.requests[-1].messages[-1].text
    assert all(part in last for part in ("fee is 1", "Move 10", "Pays money in.", "took 10.0"))


def test_a_supervisor_makes_ten_calls_at_most():
    again = agent(increment, description="Counts.")
    with pytest.raises(WorkbenchError, match="max_calls=10") as raised:
        supervisor(again, model=FixedDecisions("increment")).run("Count.", n=0)
    picks = raised.value.invocation.step.children[0].children
    assert sum(isinstance(step, AgentStep) for step in picks) == 10
    just_enough = FixedDecisions("increment", "increment", "done")
    assert supervisor(again, model=just_enough, max_calls=2)("Count.", n=0) == 2


@pytest.mark.parametrize("choice", ["banana", "It is not done yet.", "I don't think we are done"])
def test_an_unreadable_choice_does_not_finish_a_supervisor(choice):
    with pytest.raises(OutputError):
        supervisor(agent(increment, description="Counts."), model=ScriptedModel(choice))("Go", n=0)


def test_a_supervisor_that_can_call_nobody_fails():
    idle = agent(increment, description="Counts.", when=lambda scope: False)
    with pytest.raises(WorkbenchError, match="cannot begin"):
        supervisor(idle, model=FixedDecisions("done"))("Go.", n=0)


def test_a_supervisor_is_not_offered_an_inactive_agent():
    model = FixedDecisions("increment", "done")
    first = agent(increment, description="Counts.", when=lambda scope: scope["n"] == 0)
    supervisor(first, agent(double, description="Doubles."), model=model)("Go.", n=0)
    offered = [request.questions[0].options for request in model.requests]
    assert offered == [("increment", "double", "done"), ("double", "done")]


def test_the_monitor_gives_the_tree_with_inputs_outputs_timings_usage_and_decisions():
    @decide("Is it kind?")
    def kind(said: str) -> bool: ...

    monitor = Monitor(keep=2)
    system = sequence(
        agent(ai_service(Echo, model=ScriptedModel(otherwise="Hello.")), output="said"),
        decision_agent(kind, model=FixedDecisions(0.75)),
        listeners=[monitor],
    )
    for message in "abc":
        system(message)
    assert [run.children[0].inputs for run in monitor.runs] == [{"message": "b"}, {"message": "c"}]
    whole = monitor.runs[-1]
    said, judged = whole.children
    assert (said.output, judged.inputs, judged.output) == ("Hello.", {"said": "Hello."}, True)
    assert whole.seconds >= said.seconds + judged.seconds > 0
    assert whole.usage.input_tokens == said.usage.input_tokens + 10
    (response,) = judged.decisions
    assert (response.model, response.answers["kind"].probabilities["yes"]) == ("fixed", 0.75)
    assert whole.decisions == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: parallel(increment, double), "Two parallel agents answer under 'n'"),
        (lambda: parallel(increment, limit=0), "limit is 0"),
        (lambda: loop(increment, max_rounds=0), "max_rounds is 0"),
        (lambda: loop(increment, until="n"), "exit condition"),
        (lambda: conditional(increment), "increment has no condition"),
        (lambda: map_over(increment, "ns"), "key of a collection first"),
        (lambda: map_over("ns", lambda: 1), "no input to take an item"),
        (lambda: sequence(increment, result="n"), "function of one argument"),
        (lambda: supervisor(increment, model=ScriptedModel()), "increment has none"),
        (lambda: supervisor(*bank(), *bank(), model=ScriptedModel()), "'withdraw' is taken"),
    ],
)
def test_mistakes_raise_at_build_time(build, message):
    with pytest.raises(DeclarationError, match=message):
        build()


def test_parallel_agents_with_conditions_cannot_lose_an_answer_either():
    small = agent(lambda n: "small", output="size", when=lambda scope: scope["n"] <= 5)
    large = agent(lambda n: "large", output="size", when=lambda scope: scope["n"] >= 5)
    assert parallel(small, large)(n=1) == {"size": "small"}
    with pytest.raises(DeclarationError, match="answer under 'size'"):
        parallel(small, large)(n=5)
