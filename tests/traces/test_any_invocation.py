"""Any invocation replays unchanged, and one edit is reported at its own step."""

import asyncio
import os
import random
from dataclasses import dataclass, field

import pytest

from tests.support.recorded import reloaded, settle
from workbench.core import gate
from workbench.core.chat import ChatSettings, ToolSpec
from workbench.core.concurrency import all_of
from workbench.core.errors import ModelError, ReplayError
from workbench.core.messages import SystemMessage, ToolCall, UserMessage
from workbench.core.sources import Source
from workbench.core.steps import GuardrailStep, InvocationStep
from workbench.guardrails.verdicts import Verdict
from workbench.memory.window import ChatMemory
from workbench.prompts.templates import Template
from workbench.rag.augmentor import RetrievalAugmentor
from workbench.services.pipeline import invoke
from workbench.services.plan import OutputFormat, Plan
from workbench.testing.scripted import ScriptedModel
from workbench.tools.execution import ToolPolicy
from workbench.tools.tool import Tool
from workbench.traces.diff import diff_traces
from workbench.traces.file import Trace
from workbench.traces.recording import Recording

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "60")))
SYSTEM = Template("Be brief.")
SYSTEM_WITH_CLOCK = Template("It is {{current_date_time}}.")


@dataclass
class Call:
    """The script of one invocation. All share a name, so only their input tells them apart."""

    message: str
    clock: bool
    memory: bool
    retrievers: int
    concurrent: bool
    rounds: list
    judges: list
    rejections: int
    ending: str


@dataclass
class World:
    """What a run may touch. Its `timing` differs between the recording and the replay."""

    timing: random.Random
    edit: tuple = (None, None)
    touched: list = field(default_factory=list)
    memory: ChatMemory = field(default_factory=lambda: ChatMemory(max_messages=12))
    turn: asyncio.Task | None = None

    async def dawdle(self):
        for _ in range(self.timing.randrange(12)):
            await asyncio.sleep(0)

    async def touch(self, what):
        self.touched.append(what)
        await self.dawdle()


def invent(rng, message, depth=0):
    def tool_call(label):
        nested = depth < 2 and rng.random() < 0.15
        kind = (
            "nested" if nested else rng.choice(["work", "work", "work", "fails", "asks", "unknown"])
        )
        return kind, rng.randrange(3), invent(rng, label, depth + 1) if nested else None

    judges = rng.choice([0, 0, 1, 3]) if depth < 2 else 0
    return Call(
        message,
        clock=rng.random() < 0.5,
        memory=depth == 0 and rng.random() < 0.7,
        retrievers=rng.choice([0, 0, 1, 3]),
        concurrent=rng.random() < 0.6,
        rounds=[
            [tool_call(f"{message}.t{r}{n}") for n in range(rng.randint(1, 3))]
            for r in range(rng.randrange(3))
        ],
        judges=[invent(rng, f"{message}.j{n}", depth + 1) for n in range(judges)],
        rejections=rng.choice([0, 0, 0, 0, 1, 1, 2, 3]),
        ending=rng.choices(["ok", "model fails", "cancel"], [14, 1, 1])[0],
    )


class Documents:
    def __init__(self, name, world, version):
        self.name, self.fingerprint, self._world = name, version, world

    async def retrieve(self, query):
        if self.fingerprint == "v1":
            await self._world.touch("retriever")
        return [Source(f"{self.fingerprint} of {query.text}", f"{self.name}.md", 0.5)]


def plan_for(call, world):
    edited = world.edit[1] if world.edit[0] == call.message else None
    nested = {child.message: child for calls in call.rounds for *_, child in calls if child}

    async def render(arguments):
        await world.dawdle()
        system = await (SYSTEM_WITH_CLOCK if call.clock else SYSTEM).render_text({})
        return SystemMessage(system + "!" * (edited == "prompt")), UserMessage(call.message)

    async def reply(request):
        await world.touch("model")
        number = len(model.requests) - 1
        if number < len(call.rounds):
            return [
                ToolCall(os.urandom(4).hex(), kind, f'{{"n": "{child.message if child else n}"}}')
                for kind, n, child in call.rounds[number]
            ]
        if call.ending == "model fails":
            return ModelError("The server is down.", code="server")
        if call.ending == "cancel":
            world.turn.cancel()
            await asyncio.Event().wait()
        return f"Answer {os.urandom(2).hex()} to {call.message}"

    def tool(name):
        async def execute(arguments, context):
            await world.touch("tool")
            if name == "fails":
                raise KeyError(arguments["n"])
            if name == "nested":
                return (await invoke(plan_for(nested[arguments["n"]], world))).output
            return os.urandom(2).hex()

        spec = ToolSpec(name, "Changed." if edited == "tool" else "")
        return Tool(spec, execute, approval=name == "asks", convert=dict)

    async def approve(name, arguments):
        await world.touch("approver")
        return arguments["n"] != "0"

    async def judge(request):
        async def ask(child):
            await world.dawdle()
            await invoke(plan_for(child, world))

        await all_of(map(ask, call.judges))

    async def rule(request):
        if edited == "guardrail":
            return Verdict.rewrite("Other words.")
        if request.attempt <= call.rejections:
            return Verdict.reprompt("Again.") if request.attempt % 2 else Verdict.retry("No.")
        return None

    model = ScriptedModel(otherwise=reply)
    versions = ["v2" if edited == "retriever" and n == 0 else "v1" for n in range(call.retrievers)]
    retrievers = [Documents(f"docs{n}", world, version) for n, version in enumerate(versions)]
    return Plan(
        service="any",
        arguments={"message": call.message},
        render=render,
        model=model,
        settings=ChatSettings(temperature=0.5 if edited == "setting" else 0),
        output=OutputFormat(returns="structured", parse=lambda m: [m.text, edited == "parser"]),
        tools=[tool(name) for name in ("work", "fails", "asks", "nested")],
        tool_policy=ToolPolicy(concurrent=call.concurrent, approver=approve),
        memory=world.memory if call.memory else None,
        augmentor=RetrievalAugmentor(*retrievers) if retrievers else None,
        input_guardrails=[judge] if call.judges else [],
        output_guardrails=[rule],
    )


async def converse(calls, world):
    for call in calls:
        world.turn = asyncio.ensure_future(invoke(plan_for(call, world)))
        await settle(world.turn)


async def recorded(seed):
    rng = random.Random(seed)
    calls = [invent(rng, f"q{n}") for n in range(rng.randint(1, 3))]
    events = []
    with gate.listening(events.append):
        await converse(calls, World(random.Random(seed)))
    return calls, reloaded(Trace.of(events))


async def replayed(trace, calls, world):
    recording = Recording(trace)
    with gate.answering_from(recording):
        await converse(calls, world)
    assert world.touched == []
    assert world.memory.messages == ()
    return recording, diff_traces(trace, recording.rerun)


def results_of(turn):
    return sorted((ran.name, str(ran.arguments), ran.result) for ran in turn.tool_executions)


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_invocation_replays_unchanged(seed):
    calls, trace = await recorded(seed)
    recording, diff = await replayed(trace, calls, World(random.Random(-seed - 1)))

    assert diff.first is None, diff.first.as_json()
    assert recording.errors == {}
    for old, new in zip(trace.turns, recording.rerun.turns, strict=True):
        if old.status == "cancelled" and any(each.error for each in old.nested):
            continue  # a cancel from outside may have overtaken that failure by a hair
        assert (new.status, new.error, new.output) == (old.status, old.error, old.output)
        assert (new.usage, new.verdicts) == (old.usage, old.verdicts)
        assert results_of(new) == results_of(old)


def possible_edits(step):
    """Yield the call's message, a kind of edit, and the step at which that edit shows first."""
    raced = isinstance(step, GuardrailStep) and step.status != "ok" and len(step.children) > 1
    if step.start.gated or raced:  # neither a reused tool's inside nor a lost race is checked
        return
    if isinstance(step, InvocationStep) and step.status in ("ok", "failed"):
        own = {child.place: child for child in step.children}
        found = [child for child in step.walk(nested=False) if child.place == "retriever:docs0#0"]
        places = {
            "prompt": own.get("prompt#0"),
            "setting": own.get("chat#0"),
            "tool": own.get("chat#0"),
            "guardrail": own.get("guardrail:rule#0"),
            "retriever": found[0] if found else None,
            "parser": step if step.status == "ok" else None,
        }
        message = step.input.arguments["message"]
        yield from ((message, kind, place) for kind, place in places.items() if place)
    for child in step.children:
        yield from possible_edits(child)


@pytest.mark.parametrize("seed", SEEDS)
async def test_one_edit_is_reported_at_its_own_step(seed):
    edits = []
    while not edits:
        calls, trace = await recorded(seed := seed + 100_000)
        edits = [edit for turn in trace.tree.roots for edit in possible_edits(turn)]
    message, kind, place = random.Random(seed).choice(edits)
    recording, diff = await replayed(trace, calls, World(random.Random(-seed), (message, kind)))

    assert diff.first and diff.first.address == place.address, (kind, diff.first)
    if kind in ("prompt", "setting", "tool") and place.parent.status == "ok":
        assert all(isinstance(error, ReplayError) for error in recording.errors.values())
        assert len(recording.errors) == 1


async def test_the_invented_invocations_cover_every_feature():
    seen = set()
    for seed in range(30):
        for step in (await recorded(seed))[1].tree.steps.values():
            seen |= {(step.kind, step.status), (step.kind, step.parent and step.parent.kind)}
            seen |= {event.note.kind for event in step.notes}
    assert seen >= {
        *((kind, "ok") for kind in ("clock", "memory", "retriever", "approval", "tool")),
        *((kind, "failed") for kind in ("chat", "tool", "invocation")),
        *((kind, "cancelled") for kind in ("chat", "tool", "invocation")),
        ("invocation", "tool"),
        ("invocation", "guardrail"),
        "retry",
    }
