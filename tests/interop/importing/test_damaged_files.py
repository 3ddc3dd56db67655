"""Whatever a file holds, it is refused with a message or gives a trace that can be used."""

import json
import random
from contextlib import suppress

from tests.interop.importing.test_logs import SAME_TURN
from tests.interop.importing.test_spans import FIXTURES
from workbench.core.errors import FileError
from workbench.interop.importing.files import trace_from_text
from workbench.reports.html.trace import trace_page
from workbench.reports.markdown import markdown_text
from workbench.traces.file import from_document, trace_text

ODD = [None, True, -1, 0, 1.5, 10**30, 1e308, "", "x", "\ud800", "²", "[", "{}", [], [[]], [1], {}]
WORDS = [
    "role",
    "type",
    "content",
    "text",
    "tool",
    "user",
    "assistant",
    "function_call",
    "error",
    "choices",
    "index",
    "id",
    "0",
]


def samples():
    texts = [path.read_text() for path in sorted(FIXTURES.rglob("*.json*"))]
    texts += [form if type(form) is str else json.dumps(form) for form in SAME_TURN.values()]
    return [[json.loads(line) for line in text.splitlines()] for text in texts]


def damaged(value, chance, dice):
    if dice.random() < chance:
        odd = dice.choice([*ODD, *WORDS])
        return dice.choice([odd, odd, [value], {dice.choice(WORDS): value}])
    if type(value) is dict:
        return {k: damaged(v, chance, dice) for k, v in value.items() if dice.random() > chance / 2}
    if type(value) is list:
        items = [damaged(item, chance, dice) for item in value]
        return items + items[:1] if dice.random() < chance else items
    if type(value) is str and value.startswith(("{", "[")):
        with suppress(ValueError):
            return json.dumps(damaged(json.loads(value), chance, dice))
    return value


def check(text):
    try:
        trace = trace_from_text(text, "f", service="f")
    except FileError as error:
        assert str(error).startswith(("Cannot read f: ", "f "))
        return None
    stored = from_document(json.loads(trace_text(trace)), "f")
    assert stored.turns and all(turn.summary()["status"] != "running" for turn in stored.turns)
    assert markdown_text(stored).encode() and trace_page(stored).encode()
    return stored


def damaged_text(records, dice):
    chance = dice.choice([0.003, 0.02, 0.1])
    return "\n".join(json.dumps(damaged(record, chance, dice)) for record in records)


def test_damaged_files_are_read_or_refused():
    dice = random.Random(0)
    outcomes = [check(damaged_text(records, dice)) for records in samples() * 5]
    assert any(outcomes) and not all(outcomes)
