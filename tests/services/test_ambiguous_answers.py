"""An answer gives the right value or an error, and never a plausible wrong one."""

import json
import random
from dataclasses import asdict, dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Literal

import pytest

from tests.services.test_return_types import Asking, Mood, Pet
from workbench import OutputError, ai_service
from workbench.testing import ScriptedModel


class Level(Enum):
    NONE = "none"
    HIGH = "high"


@dataclass
class Filter:
    colour: str = "any"
    sizes: list[int] = field(default_factory=list)


@cache
def reader(kind):
    said = []
    model = ScriptedModel(otherwise=lambda request: said.pop())
    service = ai_service(Asking[kind], model=model, max_output_retries=0)
    return lambda text: said.append(text) or service.ask("?")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[int], "[1969, 1972] (source [1])", [1969, 1972]),
        (list[int], "The years are [1969, 1972].", [1969, 1972]),
        (list[int], "Here you go: [1, 2, 3]", [1, 2, 3]),
        (list[int], "Here you go:\n[7]", [7]),
        (list[int], "- 1969\n- 1972\n\nSee [1].", [1969, 1972]),
        (list[str], 'd["key"]\nd["other"]', ['d["key"]', 'd["other"]']),
        (list[str], '- x = ["a"]\n- y = {"b": 1}', ['x = ["a"]', 'y = {"b": 1}']),
        (list[str], "Alien\n2001. A Space Odyssey", ["Alien", "2001. A Space Odyssey"]),
        (list[str], "1. 2001. A Space Odyssey\n2. Heat", ["2001. A Space Odyssey", "Heat"]),
        (list[str], "1. a\n1. b", ["a", "b"]),
        (list[str], "Sure!\n- a\n- b\nAnything else?", ["a", "b"]),
        (list[str], "[docs](a.md)\n[1](b.md)", ["[docs](a.md)", "[1](b.md)"]),
        (list[str], "apple", ["apple"]),
        (list[str], "```\na\nb\n```", ["a", "b"]),
        (Pet, '{"name": "Rex"}\nOnce more: {"name": "Rex"}', Pet("Rex")),
        (Pet, '```json\n{"name": "Rex"}\n```\n```python\nprint(pet)\n```', Pet("Rex")),
        (Level | None, "null", None),
        (Level | None, '{"value": null}', None),
        (Level | None, "None", Level.NONE),
        (Literal["A", "A*"], "a*", "A*"),
        (Literal["iptal", "ışık"], "İPTAL", "iptal"),
        (Literal["iptal", "ışık"], "IŞIK", "ışık"),
        (str | None, "Run:\n```\nls\n```\nand wait.", "Run:\n```\nls\n```\nand wait."),
        (str | None, 'Sure:\n```json\n{"value": "x"}\n```', "x"),
        (str | None, 'It is {"value": "x"}.', "x"),
        (Filter, "{}", Filter()),
    ],
)
def test_a_clear_answer_is_read_whatever_it_resembles(kind, text, value):
    assert reader(kind)(text) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (list[int], "They were 1969 and 1972 [1]."),
        (list[int], "1969, 1972\n[1] Wikipedia"),
        (list[int], "Either [1969] or [1972]."),
        (list[int], "[1969, 1972,] (source [1])"),
        (list[str], "- [ ] a\nb"),
        (list[str], "1. Alien\n2001. A Space Odyssey"),
        (list[str], "3. Reich\n4. Juli"),
        (list[str], "- fruit\n  - apple\n- bread"),
        (list[str], "- a long\n  item\n- b"),
        (list[str], "a\n- b\nc"),
        (list[str], "Here they are:\na\nb"),
        (list[str], "a\nb\n\nHope this helps!"),
        (list[str], "a, b, c"),
        (list[str], "['a', 'b']"),
        (list[str], "['a']"),
        (list[str], "I cannot find any."),
        (list[str], "None"),
        (list[str], 'x = ["a"]\ny = 2'),
        (list[str], '{"error": ["no such list"]}'),
        (Pet, 'Not {"name": "Tom"} but {"name": "Rex"}.'),
        (Pet, '```json\n{"name": "Rex"}\n```\nOr:\n```json\n{"name": "Tom"}\n```'),
        (Pet, 'Like {"name": "string"}. Mine: {"name": "Re'),
        (Pet, '{name: "Rex", friend: {"name": "Tom"}}'),
        (Pet, '{"name": "Rex", "name": "Tom"}'),
        (Pet, '{"Name": "Rex", "NAME": "Tom"}'),
        (Filter, '{"filter": {"colour": "red"}}'),
        (int, "1.000"),
        (int, "```\n1\n```\nor\n```\n2\n```"),
        (Literal["us", "US"], "Us"),
        (dict[Mood, int], '{"happy": 1, "glad": 2}'),
    ],
)
def test_an_answer_with_two_readings_is_an_error(kind, text):
    with pytest.raises(OutputError):
        reader(kind)(text)


WORDS = ["Heat", "Alien", "2001. A Space Odyssey", 'd["key"]', "a[0]", "-5 °C", "C++", "İzmir"]
WORDS += ["x ``` y", "1984", "f({})", "[draft] plan", "3.5 mm jack", "Dr. No", "Up [2009]"]
BEFORE = ["", "", "Sure!", "Here it is:", "According to [2], this is it:", "As f(a[1]) shows:"]
BEFORE += ["I checked {both} sources [1, 2].", "## Answer", "Sources [3] and [4] agree."]
AFTER = ["", "", "(source [1])", "Hope this helps!", "See [1](a.md).", "[1] Wikipedia, 2020."]
AFTER += ['Read it with d["key"].', "Both agree [1][2].", "Use {braces} with care [sic]."]


def drawn(pick):
    """Return a type, a value, and the ways in which a model may write it."""
    words = pick.sample(WORDS, pick.randint(1, 4))
    numbers = [pick.choice([1, 2, 7, -3, 1969, 250]) for _ in words]
    pet, amount = Pet(words[0], None, words[1:]), Decimal(pick.randint(1, 10**20)) / 100
    day, mood = date.fromordinal(pick.randint(700_000, 740_000)), pick.choice(list(Mood))
    kind, value, data = pick.choice(
        [
            (list[str], words, words),
            (list[int], numbers, numbers),
            (Pet, pet, asdict(pet)),
            (list[Pet], [pet], [asdict(pet)]),
            (dict[str, int], dict(zip(words, numbers)), dict(zip(words, numbers))),  # noqa: B905
            (int, numbers[0], {"value": numbers[0]}),
            (Decimal, amount, {"value": str(amount)}),
            (date, day, {"value": str(day)}),
            (Mood, mood, {"value": mood.name.lower()}),
        ]
    )
    written = json.dumps(data, indent=pick.choice([None, 2]), ensure_ascii=pick.random() < 0.5)
    forms = [written, f"```json\n{written}\n```"]
    if kind in (list[str], list[int]):
        marks = (lambda n: "- ", lambda n: f"{n}. ", lambda n: "")
        forms += ["\n".join(f"{m(n)}{item}" for n, item in enumerate(data, 1)) for m in marks]
    return kind, value, forms


@pytest.mark.parametrize("seed", range(4))
def test_a_value_in_noisy_text_is_read_rightly_or_not_at_all(seed):
    pick, right, rounds = random.Random(seed), 0, 400
    for _ in range(rounds):
        kind, value, forms = drawn(pick)
        form = pick.choice(forms)
        gaps = ["\n", "\n\n", "\r\n\r\n", *([" "] if form is forms[0] else [])]
        text = pick.choice(gaps).join(filter(None, [pick.choice(BEFORE), form, pick.choice(AFTER)]))
        try:
            found = reader(kind)(text)
        except OutputError:
            continue
        assert found == value, text
        right += 1
    assert right > rounds * 0.7  # refusing everything would be safe too, and useless


def test_json_that_stops_early_is_never_read():
    pick = random.Random(0)
    for _ in range(300):
        kind, _, (written, *_) = drawn(pick)
        text = f"{pick.choice(BEFORE)}\n{written[: pick.randrange(1, len(written))]}"
        with pytest.raises(OutputError):
            pytest.fail(f"{text!r} gave {reader(kind)(text)!r}")
