import copy
import json
from decimal import Decimal
from importlib.resources import files

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from tests.support.recorded import plan, record, reloaded
from workbench.core import gate, secrets
from workbench.core.chat import ChatResponse, ChatSettings, ResponseFormat, TokenLogprobs, Usage
from workbench.core.clock import read_clock
from workbench.core.concurrency import run_sync
from workbench.core.errors import FileError, ModelError
from workbench.core.events import Streamed, Unknown
from workbench.core.messages import AiMessage, Attachment, UserMessage
from workbench.core.payloads import FunctionInput
from workbench.core.sources import Augmented, Source
from workbench.guardrails.verdicts import Verdict
from workbench.memory.window import ChatMemory
from workbench.reports.diff import render_diff
from workbench.services.pipeline import invoke
from workbench.services.plan import OutputFormat
from workbench.testing.scripted import ScriptedModel, tool_call
from workbench.traces.diff import diff_traces
from workbench.traces.file import Trace, from_document, load_trace, save_trace, trace_text
from workbench.traces.format import json_schema


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Policy:
    async def augment(self, message, history):
        source = Source("Refunds take 14 days.", "policy.md", 0.8, line=12, metadata={"v": 1})
        return Augmented(message.with_text(f"{message.text}\n[1] {source.text}"), (source,))


def full_plan():
    async def render(arguments):
        await read_clock()
        return [UserMessage("Café 17 + 4?", (Attachment("image/png", b"\x89PNG"),))]

    logprobs = (TokenLogprobs("It", -0.1, (("It", -0.1), ("No", -3.0))),)
    answer = ChatResponse(
        AiMessage("It is 21 [1].", reasoning="Add.", origin="x", opaque={"signature": "s"}),
        "stop",
        Usage(30, 5, cached_tokens=2),
        "scripted",
        0.002,
        4096,
        logprobs,
    )
    return plan(
        ScriptedModel(tool_call("add", a=17, b=4), "It is 21.", answer),
        render=render,
        tools=[add],
        augmentor=Policy(),
        memory=ChatMemory(),
        settings=ChatSettings(temperature=0.2, stop_sequences=("END",)),
        output=OutputFormat(response_format=ResponseFormat({"type": "string"})),
        output_guardrails=[lambda r: None if "[1]" in r.text else Verdict.retry("No citation.")],
    )


@pytest.fixture(scope="module")
def document():
    return json.loads(trace_text(run_sync(record(full_plan()))))


def write(tmp_path, content):
    path = tmp_path / "trace.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


async def test_a_saved_trace_gives_the_same_events_back(tmp_path):
    events = []
    with gate.listening(events.append):
        await invoke(full_plan())
    save_trace(Trace.of(events), tmp_path / "t.json")
    loaded = load_trace(tmp_path / "t.json")

    for old, new in zip(events, loaded.events, strict=True):
        assert type(new) is type(old)
        assert new.time == pytest.approx(old.time, abs=1e-5, rel=0)
        for name in set(old.__slots__) - {"time", "stored"}:
            assert getattr(new, name) == getattr(old, name)
    assert trace_text(loaded) == (tmp_path / "t.json").read_text(encoding="utf-8")


def test_the_published_schema_is_current_and_accepts_a_trace(document):
    published = json.loads((files("workbench.traces") / "trace.schema.json").read_text())
    assert published == json.loads(json.dumps(json_schema()))
    jsonschema.validate(document, published)
    broken = copy.deepcopy(document)
    broken["events"][0]["time"] = "noon"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(broken, published)


def test_messages_tools_and_streamed_text_are_stored_once(document):
    text = json.dumps(document)
    assert text.count("It is 21 [1].") == 1
    assert text.count("Add two numbers.") == 1


@pytest.mark.parametrize("window", [None, 40])
async def test_size_grows_with_the_conversation_and_not_its_square(window):
    async def size(turns):
        memory, model = ChatMemory(max_messages=window), ScriptedModel(*map(str, range(turns)))
        plans = (plan(model, f"q{n}", memory=memory, augmentor=Policy()) for n in range(turns))
        trace = await record(*plans)
        assert trace.turns[-1].chat_calls[0].request == model.requests[-1]
        return len(trace_text(trace))

    assert await size(200) < 10.7 * await size(20)


async def test_the_text_of_a_stream_that_broke_off_is_kept():
    class Breaking:
        name = "breaking"

        async def chat(self, request, sink):
            sink.reasoning("Hm")
            sink.text("Half an ")
            sink.text("ans")
            raise ModelError("Dropped.")

    (call,) = (await record(plan(Breaking()))).turns[0].chat_calls
    assert [piece.text for piece in call.pieces] == ["Hm", "Half an ", "ans"]
    assert call.error.message == "Dropped."


def test_unknown_events_and_keys_survive(document):
    document = copy.deepcopy(document)

    def mark(value):
        if isinstance(value, dict):
            for key, item in value.items():
                if key not in ("features", "arguments", "parameters"):
                    mark(item)
            value["later"] = 2
        elif isinstance(value, list):
            for item in value:
                mark(item)

    mark([*document["messages"].values(), *document["tools"].values(), *document["events"]])
    document["events"].insert(1, {"event": "dreamt", "of": "m2", "step": 7})
    document["producer"] = {"name": "later"}

    trace = from_document(document, "t")
    assert isinstance(trace.events[1], Unknown)
    assert json.loads(trace_text(trace)) == document


async def test_secrets_are_not_written(monkeypatch):
    key, digits = 'sk-"é-0123456789', "17982204"
    model = ScriptedModel(tool_call("add", a=key), f"It is {key}!")
    events = []
    with gate.listening(events.append):
        await invoke(plan(model, f"{key} {digits}", tools=[add]))
    secrets.register_secret(key)
    secrets.register_secret(digits)
    secrets.register_secret(str(int(events[0].time)))

    trace = reloaded(Trace.of(events))
    assert "0123456789" not in trace_text(trace)
    assert trace.turns[0].user_message.text == "[secret] [secret]"
    assert trace.turns[0].chat_calls[1].streamed() == "It is [secret]!"


def test_whatever_a_step_holds_can_be_read_back(tmp_path):
    deep = []
    for _ in range(300):
        deep = [deep]
    odd = {"nan": float("nan"), "deep": deep, "text": "\ud800\x00", "set": {1}, "keys": {(1,): 2}}
    events = []
    with gate.listening(events.append), gate.span(FunctionInput(odd)):
        pass
    save_trace(Trace.of(events), tmp_path / "t.json")
    read = load_trace(tmp_path / "t.json").events[0].input.arguments
    assert (read["nan"], read["text"], read["set"]) == ("nan", "\ud800\x00", [1])


async def test_odd_values_from_a_users_own_parts_do_not_cost_the_trace():
    class Odd:
        async def augment(self, message, history):
            return Augmented(message, (Source("Text.", None, line="12", page="iv", heading=3),))

    response = ChatResponse(AiMessage("Hi."), usage=Usage(None, 2), cost=Decimal("0.5"))
    options = {"augmentor": Odd(), "settings": ChatSettings(max_tokens=100.0)}
    fails = [lambda request: Verdict.fail(404)]
    (turn,) = (
        await record(plan(ScriptedModel(response), output_guardrails=fails, **options))
    ).turns
    assert turn.sources == (Source("Text.", line=12, heading="3"),)
    assert (turn.usage, turn.cost, turn.verdicts[0].message) == (None, 0.5, "404")
    assert turn.chat_calls[0].request.settings == ChatSettings(max_tokens=100)


def test_a_file_saved_on_windows_or_reformatted_reads_the_same(document, tmp_path):
    path = tmp_path / "t.json"
    text = json.dumps(document, indent=2, sort_keys=True).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert load_trace(path).events == from_document(document, "t").events


async def test_a_long_trace_with_sorted_keys_reads_the_same():
    memory, model = ChatMemory(), ScriptedModel(*map(str, range(9)))
    trace = await record(*(plan(model, f"q{n}", memory=memory) for n in range(9)))
    resorted = from_document(json.loads(json.dumps(trace.stored, sort_keys=True)), "t")
    assert resorted.events == trace.events
    assert reloaded(resorted).events == trace.events


def started(step, parent=None):
    return {"event": "started", "step": step, "parent": parent, "time": 1, "kind": "x"}


def doubling(times):
    lists = {"l0": ["m"]}
    for n in range(times):
        lists[f"l{n + 1}"] = [{"list": f"l{n}", "start": 0, "stop": 2**n}] * 2
    return lists


HEAD = {"format": "workbench-trace", "version": 1, "events": []}
USER = {"m": {"role": "user", "text": "x" * 10_000}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"format": "workbench-trace", "ver', "not valid JSON .line 1"),
        ("[1]", "not a workbench trace"),
        ('{"a": NaN}', "NaN is not a number"),
        ("[" * 100_000, "more than 100 levels"),
        ("[" * 101 + "]" * 101, "more than 100 levels"),
        (
            HEAD | {"version": 7, "events": "new"},
            "version 7, and this workbench reads up to version 2",
        ),
        (HEAD | {"version": "1"}, "version must be an integer"),
        (HEAD | {"events": [started("a") | {"time": None}]}, r"events\[0\].time must be a number"),
        (HEAD | {"events": [started("a"), started("a")]}, "has started before"),
        (HEAD | {"events": [started(str(n), str(n - 1)) for n in range(101)]}, "100 steps deep"),
        (HEAD | {"events": [started("a") | {"input": {"messages": "l9"}}]}, "names 'l9'"),
        (HEAD | {"lists": {"l": [{"list": "l", "start": 0, "stop": 1}]}}, "in a circle"),
        (HEAD | {"messages": USER, "lists": doubling(40)}, "more text than a trace may hold"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    path = write(tmp_path, content)
    with pytest.raises(FileError, match=message) as raised:
        load_trace(path)
    assert str(path) in str(raised.value)


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


ODD = [
    None,
    True,
    -1,
    0.5,
    10**30,
    1e308,
    "",
    "m1",
    "l1",
    "chat",
    "\x1b[2J",
    [],
    [None],
    {},
    {"a": []},
]


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_trace_is_refused_or_can_be_shown(document, data):
    damaged = json.loads(json.dumps(document))
    *way, key = data.draw(st.sampled_from(list(places(document))))
    holder = damaged
    for part in way:
        holder = holder[part]
    if data.draw(st.integers(0, 4)):
        holder[key] = data.draw(st.sampled_from(ODD))
    else:
        del holder[key]
    try:
        trace = from_document(damaged, "t")
    except FileError as error:
        assert error.code in ("bad_trace", "newer_version")
        return
    json.dumps([turn.summary() for turn in trace.turns])
    console = Console(width=80)
    with console.capture() as shown:
        console.print(render_diff(diff_traces(from_document(document, "t"), trace)))
    assert "\x1b[2J" not in shown.get()
    pieces = [
        [e.text for e in t.events if isinstance(e, Streamed)] for t in (trace, reloaded(trace))
    ]
    assert sorted(pieces[0]) == sorted(pieces[1])
