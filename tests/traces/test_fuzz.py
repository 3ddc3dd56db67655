"""Damaged traces. For a long run: WORKBENCH_FUZZ_SECONDS=180 pytest -s --timeout 0 THIS_FILE"""

import json
import os
import random
import time
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from msgspec import inspect as types

from tests.interop.importing.test_damaged_files import ODD, damaged, damaged_text, samples
from tests.support.cli import run
from workbench import FileError
from workbench.core.notes import NOTE_KINDS
from workbench.core.steps import STEP_KINDS
from workbench.interop.importing.files import read_any_trace
from workbench.traces.format import REFERRING, stored_type

SECONDS = float(os.environ.get("WORKBENCH_FUZZ_SECONDS", 0))
ROUNDS = 20
EXAMPLE = Path(__file__).parents[2] / "examples" / "trace.json"
SCALARS = {
    types.StrType: [
        "",
        "x",
        "l1",
        "m2",
        "\ud800",
        "\x1b[2J",
        "[/b]",
        "{",
        "a@b.org",
        "loop",
        "retry",
    ],
    types.IntType: [0, 1, -1, 10**15, 10**400],
    types.FloatType: [0, 0.5, -1, 10**15, 1e300],
    types.BoolType: [True, False],
}
INPUTS = {kind: step.input_type for kind, step in STEP_KINDS.items()}
OUTPUTS = {kind: type(step.no_output) for kind, step in STEP_KINDS.items()}
KEYS = [
    "arguments",
    "result",
    "candidates",
    "search",
    "fingerprint",
    "rerun_of",
    "redacted",
    "field",
    "retrievers",
    "order",
    "url",
    "status",
    "headers",
    "body",
    "method",
    "model",
    "attempt",
    "text",
    "value",
    "error",
    "usage",
    "cost",
    "settings",
]
COMMANDS = [
    ("replay", "t.json", "--plain"),
    ("replay", "t.json", "--steps"),
    ("replay", "t.json", "--json"),
    ("diff", EXAMPLE, "t.json"),
    ("diff", "t.json", "t.json"),
    ("traces", "export", "t.json", "--format", "markdown"),
    ("traces", "export", "t.json", "--format", "html"),
    ("traces", "export", "t.json", "--format", "otlp", "--content"),
    ("traces", "export", "t.json", "--redact", "--hide", "x"),
]


sound_imports = cache(samples)


def fitting(kind, dice):
    """Return a value that has this type, however odd."""
    match kind:
        case types.IntType(ge=least, le=most) | types.FloatType(ge=least, le=most) if most:
            return dice.choice([v for v in SCALARS[type(kind)] if least <= v <= most])
        case _ if type(kind) in SCALARS:
            return dice.choice(SCALARS[type(kind)])
        case types.NoneType():
            return None
        case types.LiteralType(values=values):
            return dice.choice(values)
        case types.UnionType(types=members):
            return fitting(dice.choice(members), dice)
        case types.CollectionType(item_type=item):
            return [fitting(item, dice) for _ in range(dice.randrange(3))]
        case types.DictType(value_type=item):
            return {key: fitting(item, dice) for key in dice.sample(KEYS, dice.randrange(4))}
        case types.StructType(fields=fields) | types.DataclassType(fields=fields):
            known = {field.name for field in fields}
            unknown = [key for key in dice.sample(KEYS, dice.randrange(4)) if key not in known]
            return {key: fitting(None, dice) for key in unknown} | {
                field.name: fitting(field.type, dice)
                for field in fields
                if field.required or (field.name not in REFERRING and dice.random() < 0.5)
            }
    odd = dice.choice(ODD)
    return dice.choice([odd, odd, [odd], {dice.choice(KEYS): odd}, [{dice.choice(KEYS): odd}]])


def payload(known, kind, dice):
    filled = fitting(types.type_info(stored_type(known[kind]) if kind in known else dict), dice)
    return filled | ({"request": {"messages": "l1"}} if kind == "chat" else {})


def with_odd_steps(document, dice):
    events = document["events"]
    for number in range(dice.randrange(5)):
        at = dice.randrange(1, len(events))
        parent = dice.choice([None, *(e["step"] for e in events[:at] if e["event"] == "started")])
        own = {"step": f"odd{number}", "time": dice.choice([0, events[at]["time"], 10**11])}
        kind, note = dice.choice(["later", *INPUTS]), dice.choice(["later", *NOTE_KINDS])
        started = {"parent": parent, "kind": kind, "name": dice.choice(SCALARS[types.StrType])}
        status = dice.choice(["ok", "ok", "failed", "cancelled"])
        events[at:at] = [
            {"event": "started", **own, **started, "input": payload(INPUTS, kind, dice)},
            {"event": "noted", **own, "kind": note, "data": payload(NOTE_KINDS, note, dice)},
            {
                "event": "ended",
                **own,
                "status": status,
                "output": payload(OUTPUTS, kind, dice),
            },
        ][: dice.choice([1, 3, 3, 3])]
    return document


def odd_trace(dice):
    document = with_odd_steps(json.loads(EXAMPLE.read_text("utf-8")), dice)
    events = document["events"]
    for _ in range(dice.choice([0, 0, 1, 2])):
        at = dice.randrange(len(events))
        match dice.randrange(4):
            case 0:
                del events[at]
            case 1:
                events.insert(dice.randrange(len(events)), events[at])
            case _:
                events[at] = damaged(events[at], 0.08, dice)
    text = json.dumps(damaged(document, dice.choice([0, 0, 0, 0.001]), dice))
    return text.replace("1e+308", "1e999")  # valid JSON, which Python reads as infinity


def odd_import(dice):
    return damaged_text(dice.choice(sound_imports()), dice)


def is_usable(folder):
    """The file is refused by name, or every command that reads a trace copes with it."""
    try:
        read_any_trace(folder / "t.json")
    except FileError as error:
        assert "t.json" in str(error)
        return False
    for command in COMMANDS:
        ran = run(*command, cwd=folder)
        assert "WORKBENCH_DEBUG" not in ran.err, (command, ran.err)
    return True


@pytest.mark.parametrize("make", [odd_trace, odd_import])
def test_no_command_crashes_on_a_file_that_was_accepted(make, tmp_path):
    end, usable = time.monotonic() + SECONDS, 0
    for seed in count():
        if seed >= ROUNDS and time.monotonic() > end:
            break
        (tmp_path / "t.json").write_text(make(random.Random(seed)))
        try:
            usable += is_usable(tmp_path)
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise
    print(f"{make.__name__}: {seed} files, {usable} of them accepted")
    assert usable > seed / 4  # else the damage is too heavy to reach the commands


def test_an_outermost_step_of_any_kind_is_shown_as_an_invocation(tmp_path):
    events = [
        {"event": "started", "step": "a", "time": 0, "kind": "memory", "input": {"model": 1}},
        {"event": "ended", "step": "a", "time": 0, "status": "ok", "output": {"text": []}},
    ]
    document = {"format": "workbench-trace", "version": 1, "events": events}
    (tmp_path / "t.json").write_text(json.dumps(document))
    ran = run("replay", "t.json", "--json", cwd=tmp_path)
    summary = json.loads(ran.out)
    assert (ran.status, summary["status"], summary["model"], summary["text"]) == (
        0,
        "ok",
        None,
        None,
    )
