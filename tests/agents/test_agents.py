"""What every agent has in common."""

import asyncio
import inspect
import threading
from dataclasses import dataclass
from typing import Annotated, Protocol

import pytest

from tests.support.decisions import FixedDecisions
from workbench import (
    ArgumentError,
    ChatMemory,
    DeclarationError,
    MemoryId,
    Result,
    TokenStream,
    ToolError,
    UsageError,
    ai_service,
    tool,
    user_message,
)
from workbench.agents import (
    Condition,
    Key,
    Monitor,
    Scope,
    agent,
    decide,
    decision_agent,
    human,
    loop,
    sequence,
)
from workbench.core.human_input import answered_by
from workbench.core.payloads import HumanOutput
from workbench.core.steps import HumanStep
from workbench.testing import ScriptedModel, capture


class Writer(Protocol):
    """Writes a poem."""

    @user_message("Write about {{topic}}.")
    def write(self, topic: str) -> str: ...


def shout(topic):
    """Makes it loud.

    And nothing else."""
    return topic.upper()


@decide("Is it about the sea?")
def marine(topic: str) -> bool: ...


def five_kinds(**options):
    return {
        "service": agent(ai_service(Writer, model=ScriptedModel(otherwise="SEA")), **options),
        "function": agent(shout, **options),
        "decision": decision_agent(marine, model=FixedDecisions(0.9), **options),
        "human": human("Which {{topic}}?", ask=lambda question: "SEA", **options),
        "sequence": sequence(shout, **options),
    }


@pytest.fixture(params=list(five_kinds()))
def kind(request):
    return request.param


def answer_of(kind):
    return True if kind == "decision" else "SEA"


def test_each_kind_has_a_name_a_description_listeners_and_an_output_key(kind):
    monitor = Monitor()
    options = {"name": "one", "description": "Does it.", "output": "done", "listeners": [monitor]}
    result = sequence(five_kinds(**options)[kind], lambda done: [done]).run(topic="sea")
    assert result.output == [answer_of(kind)]
    assert result.scope.as_dict() == {"topic": "sea", "done": answer_of(kind)}
    (run,) = monitor.runs
    assert (run.name, run.kind, run.description) == ("one", kind, "Does it.")


def test_each_kind_is_skipped_when_optional_and_an_argument_is_missing(kind):
    result = sequence(five_kinds(output="done", optional=True)[kind]).run(other=1)
    assert result.output is None
    assert "done" not in result.scope
    assert result.tree.children[0].skipped == "optional, and the scope has no 'topic'"


def test_each_kind_is_skipped_by_its_condition_but_not_on_a_direct_call(kind):
    never = Condition("pigs fly", lambda scope: False)
    one = five_kinds(output="done", when=never)[kind]
    result = sequence(one).run(topic="sea")
    assert "done" not in result.scope
    (run,) = result.tree.children
    assert (run.status, run.skipped, run.step.children) == (
        "skipped",
        "runs only when pigs fly",
        [],
    )
    assert one("sea") == answer_of(kind)


def test_each_kind_may_run_in_the_background_and_its_readers_wait(kind):
    later = sequence(five_kinds(output="done", background=True)[kind], lambda done: [done])
    assert later("sea") == [answer_of(kind)]


def test_a_missing_argument_names_the_agent_and_the_key():
    with pytest.raises(ArgumentError, match=r"agent shout needs 'topic'.*mean 'topics'") as raised:
        sequence(shout)(topics="sea")
    assert raised.value.code == "missing_argument"
    assert raised.value.invocation.status == "failed"


def test_names_and_descriptions_come_from_the_declaration():
    made = five_kinds()
    assert [(one.name, one.description) for one in made.values()] == [
        ("write", "Writes a poem."),
        ("shout", "Makes it loud."),
        ("marine", "Is it about the sea?"),
        ("human", "Asks a person: Which {{topic}}?"),
        ("sequence", ""),
    ]


def test_a_condition_is_described_by_its_docstring_or_name():
    def is_late(scope):
        return False

    def other(scope):
        """The shop is open."""

    tree = sequence(agent(shout, when=is_late), agent(shout, when=other)).run("a").tree
    reasons = [run.skipped for run in tree.children]
    assert reasons == ["runs only when is late", "runs only when The shop is open"]


def test_a_condition_that_reads_a_missing_key_names_the_agent():
    with pytest.raises(ArgumentError, match=r"condition of shout failed.*no 'mood'"):
        sequence(agent(shout, when=lambda scope: scope["mood"]))("a")


def test_a_default_serves_and_none_is_a_value():
    assert agent(lambda a, b=2: (a, b))(a=None) == (None, 2)
    assert sequence(agent(lambda: None, output="a"), lambda a: [a])() == [None]


def test_a_typed_key_is_written_read_and_has_a_default():
    score, bonus = Key("the score", float), Key("bonus", int, default=5)

    def total(points: Annotated[float, score], extra: Annotated[int, bonus]):
        return points + extra

    result = sequence(agent(lambda: 1, output=score), total).run()
    assert (result.output, result.scope[score], result.scope[bonus]) == (6, 1, 5)
    assert bonus not in result.scope


def test_a_typed_key_refuses_another_type_at_build_time_or_else_when_written():
    def word() -> str:
        return "x"

    with pytest.raises(DeclarationError, match="word answers str, and its key 'n' holds int"):
        agent(word, output=Key("n", int))
    with pytest.raises(ArgumentError, match=r"answer of guess .* 'n' holds int, and was given str"):
        agent(lambda: "x", name="guess", output=Key("n", int))()
    assert agent(lambda: None, output=Key("n", int | None))() is None
    assert agent(lambda: [1], output=Key("n", list[int]))() == [1]


def test_a_function_may_take_the_scope_and_write_to_it():
    def stamp(state: Scope):
        state["seen"] = state["topic"] * 2

    assert sequence(stamp, lambda seen: seen)(topic="ab") == "abab"


def test_the_signature_asks_only_for_what_no_earlier_agent_writes():
    def edit(poem: str, style: int, mood="calm"): ...

    system = sequence(five_kinds(output="poem")["service"], edit)
    assert (
        str(inspect.signature(system)) == "(topic: str, style: int, mood: Any = 'calm', **_others)"
    )
    with pytest.raises(TypeError, match=r"sequence\(\): too many"):
        system(1, 2, 3, 4)


def test_results_and_streams_give_their_output():
    @dataclass
    class Place:
        city: str

    class Guide(Protocol):
        def place(self, topic: str) -> Result[Place]: ...
        def tell(self, topic: str) -> TokenStream: ...

    guide = ai_service(Guide, model=ScriptedModel('{"city": "Oslo"}', "Go north.", "Go on."))
    assert agent(guide.place, output=Key("place", Place))("x") == Place("Oslo")
    assert agent(guide.tell)("x") == "Go north."
    assert agent(lambda topic: guide.tell(topic))("x") == "Go on."
    with pytest.raises(DeclarationError, match="methods place, tell"):
        agent(guide)


async def test_a_memory_id_comes_from_the_scope_or_else_from_the_invocation():
    class Chat(Protocol):
        def chat(self, user: Annotated[str, MemoryId], message: str) -> str: ...

    asked = []

    def memory(user):
        asked.append(user)
        return ChatMemory(user, max_messages=4)

    chat = agent(ai_service(Chat, model=ScriptedModel(otherwise="Hi."), memory_provider=memory))
    await chat.run_async(user="a", message="Hi")
    await chat.invoke({"message": "Hi"}, memory_id="b")
    assert asked == ["a", "b"]


def test_a_background_agent_runs_beside_the_next_ones():
    went_on = threading.Event()

    def slow():
        return went_on.wait(60)

    system = sequence(agent(slow, output="slow", background=True), went_on.set, lambda slow: slow)
    assert system() is True


def test_conditions_and_functions_that_read_a_background_key_wait_for_it():
    async def slow():
        await asyncio.sleep(0.02)
        return 7

    async def awaiting(scope):
        return await scope.read("n")

    first = agent(slow, output="n", background=True)
    assert sequence(first, agent(lambda: "ran", when=lambda scope: scope["n"] == 7))() == "ran"
    assert sequence(first, lambda scope: scope["n"])() == 7
    assert sequence(first, awaiting)() == 7
    assert sequence(first)() == 7


def test_async_code_that_would_block_on_a_background_key_raises():
    async def blocking(scope):
        return scope["n"]

    never = agent(asyncio.Event().wait, name="slow", output="n", background=True)
    with pytest.raises(UsageError, match=r"slow is still working on 'n'.*await scope.read"):
        sequence(never, blocking)()


@pytest.mark.parametrize("waits", [(0.02, 0), (0, 0.02)])
def test_the_later_writer_wins_whichever_finishes_first(waits):
    def writing(value, wait, **options):
        async def write():
            await asyncio.sleep(wait)
            return value

        return agent(write, output="n", **options)

    first = writing(False, waits[0], background=True)
    for background in (True, False):
        result = sequence(first, writing(True, waits[1], background=background)).run(n=True)
        assert result.scope["n"] is True
    skipped = writing(True, 0, background=True, when=lambda scope: False)
    assert sequence(first, skipped).run(n=True).scope["n"] is False


def test_a_background_agent_builds_on_its_own_earlier_answer():
    count = agent(lambda n: n + 1, output="n", background=True)
    assert loop(count, max_rounds=5).run(n=0).scope["n"] == 5


def test_a_human_answers_the_rendered_question_in_a_gated_step():
    asked = []

    async def person(asker, question):
        asked.append((asker, question))
        return "yes"

    with answered_by(person), capture() as captured:
        assert human("Send {{draft}}?", name="lead")(draft="{{x}} <b>") == "yes"
    assert asked == [("lead", "Send {{x}} <b>?")]
    (step,) = captured.trace.turns[0].steps(HumanStep)
    assert (step.start.gated, step.output) == (True, HumanOutput("yes"))


def test_a_human_with_nobody_to_ask_says_so():
    with pytest.raises(UsageError, match="nobody is at a terminal"):
        human("Well?")()


@tool(approval=True)
def wipe() -> str:
    """Wipe it."""


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: agent(Writer), "Writer is a class"),
        (lambda: agent(marine), "use decision_agent"),
        (lambda: agent(shout, outputs="x"), "no option 'outputs'. Did you mean 'output'"),
        (lambda: agent(shout, output=3), "Give a name or a Key"),
        (lambda: agent(shout, name="a/b"), "not a name for an agent"),
        (lambda: agent(shout, when=True), "function of one argument, the scope"),
        (lambda: agent(shout, when=lambda: True), "function of one argument, the scope"),
        (lambda: agent(shout, listeners=print), "as a list"),
        (lambda: agent(shout, on_error="retry"), "AgentFailure"),
        (lambda: agent(lambda a, /: a), "by position only"),
        (lambda: agent(lambda scope: 1, side_effects=True), "a parameter for each key"),
        (lambda: agent(wipe), "needs approval"),
        (lambda: sequence([shout, shout]), "each as an argument"),
        (lambda: sequence(), "at least one agent"),
        (lambda: human(""), "has no question"),
        (lambda: Key("", int), "not a name for a key"),
    ],
)
def test_mistakes_raise_at_build_time(build, message):
    with pytest.raises(DeclarationError, match=message):
        build()


def test_a_tool_keeps_its_time_limit_as_an_agent():
    @tool(timeout=0.01)
    async def hang(message: str) -> str:
        return await asyncio.Future()

    with pytest.raises(ToolError, match="hang did not finish"):
        agent(hang)("Hi")


def test_a_type_that_cannot_be_read_costs_no_other_parameter_its_key():
    def review(text: "Annotated[str, Key('draft', str)]" = "", client: "Unknown" = None):  # noqa: F821
        return text

    def keyed(text: "Annotated[Unknown, Key('draft', str)]" = ""):  # noqa: F821
        return text

    assert agent(review)(draft="A poem") == "A poem"
    with pytest.raises(DeclarationError, match="Unknown"):
        agent(keyed)


@pytest.mark.parametrize("mark", [MemoryId, Annotated[str, MemoryId] | None])
def test_the_memory_id_is_marked_as_for_a_tool(mark):
    def whose(user: mark):
        return user

    assert agent(whose)() == "default"
