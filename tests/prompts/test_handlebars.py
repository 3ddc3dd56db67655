import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import pytest

from workbench.core import gate
from workbench.core.errors import TemplateError
from workbench.core.notes import WarningNote
from workbench.core.steps import FunctionStep
from workbench.prompts.formats import TemplateFunction
from workbench.prompts.handlebars import renderer
from workbench.prompts.source import TemplateSource
from workbench.prompts.templates import Template
from workbench.prompts.values import typed


class Mood(Enum):
    GLAD = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Person:
    name: str
    born: date
    _secret: str = "hidden"

    @property
    def initial(self):
        return self.name[0]

    def erase(self):
        raise AssertionError("a template called a method")


async def shout(arguments):
    await asyncio.sleep(0)
    return arguments["text"].upper()


async def search(arguments):
    return [Person("Ada", date(1815, 12, 10)), Person("Bo", date(2000, 1, 1))]


FUNCTIONS = {
    "text.shout": TemplateFunction(["text"], shout),
    "db.all": TemplateFunction([], search),
}
VALUES = {
    "text": "a<b",
    "message": "m",
    "count": "2",
    "nothing": None,
    "items": ["x", "y"],
    "person": Person("Ada", date(1815, 12, 10)),
    "table": {"k": 1, "two words": 2},
    "point": Point(1, 2),
    "mood": Mood.GLAD,
    "price": Decimal("1.10"),
}


async def render(source, **options):
    return await Template(source, origin="p.md", **options).render_text(VALUES, FUNCTIONS)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{text}} {{{text}}} {{&text}}", "a<b a<b a<b"),
        ("{{message}}{{#if message}}{{message}}{{/if}}", "mm"),
        ("[{{nothing}}] {{items}} {{mood}} {{price}}", "[] x, y GLAD 1.10"),
        ("{{table}}", '{"k": 1, "two words": 2}'),
        ("{{person.name}} {{person.initial}} {{person.born}} {{point.y}}", "Ada A 1815-12-10 2"),
        ("{{items.[1]}} {{items.0}} {{table.[two words]}} {{lookup items 1}}", "y x 2 y"),
        (
            "{{#each items}}{{@index}}{{this}}{{../count}}{{#unless @last}},{{/unless}}{{/each}}",
            "0x2,1y2",
        ),
        ("{{#each table as |v k|}}{{k}}={{v}};{{/each}}", "k=1;two words=2;"),
        ("{{#each nothing}}a{{else}}none{{/each}}", "none"),
        ("{{#with person}}{{name}}{{@root.count}}{{/with}}", "Ada2"),
        ("{{#if absent}}a{{else if nothing}}b{{else}}c{{/if}}", "c"),
        ("{{#person}}{{name}}{{/person}}{{^nothing}}!{{/nothing}}", "Ada!"),
        (
            "a\n{{#if text}}\nb\n{{/if}}\n{{! note }}\n{{!-- {{x}} --}}\nc  {{~count~}}  d",
            "a\nb\nc2d",
        ),
        (r"\{{text}} \\{{count}} {{{{raw}}}}{{x}}{{{{/raw}}}}", r"{{text}} \2 {{x}}"),
        ('{{#*inline "p"}}<{{v}}>{{/inline}}{{> p v=text}}{{#> q}}no q{{/q}}', "<a<b>no q"),
        (
            '{{set "a" 1}}{{set name="b" value=(add a 1)}}{{#each items}}{{b}}{{/each}}{{get "a"}}',
            "221",
        ),
        ("{{json text}} {{json (array 1 nothing true)}}", '"a<b" [1, null, true]'),
        ('{{concat "}}" \'"\' count 1.5}}', '}}"21.5'),
        ("{{range 3}}; {{range 1 7 count}}", "0, 1, 2; 1, 3, 5"),
        ("{{add 0.1 0.2}} {{subtract count 5}}", "0.3 -3"),
        ("{{equals count 2}} {{less_than count 10}} {{greaterThan 1 2}}", "true true false"),
        ("{{#if (or absent count)}}y{{/if}}{{#equals 1 2}}same{{else}}not{{/equals}}", "ynot"),
        ("{{snake_case 'HTTPServer'}} {{camelCase 'a_b'}} {{doubleOpen}}", "http_server AB {{"),
        ("{{text-shout}} {{text-shout 'x'}} {{text.shout text=(concat 'y' 'z')}}", "A<B X YZ"),
        ("{{#each (db-all)}}{{text-shout name}} {{/each}}", "ADA BO "),
    ],
)
async def test_renders(source, expected):
    assert await render(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n {{txet}}", "p.md:2:4: The variable 'txet' has no value. Did you mean 'text'?"),
        ("{{person.age}}", "p.md:1:3: The variable 'person.age' has no value"),
        ("{{person._secret}}", "has no value"),
        ("{{person.erase}}", "has no value"),
        ("{{#each gone}}{{/each}}", "p.md:1:9: The variable 'gone'"),
        ("a {{text", "p.md:1:3: This tag is never closed"),
        ("\n{{#if a}}", "p.md:2:1: This block is never closed. End it with {{/if}}."),
        ("{{#if a}}{{/each}}", "p.md:1:10: {{/each}} closes nothing. Expected {{/if}}."),
        ("{{else}}", "p.md:1:1: This else belongs to no block"),
        ("{{#if a == b}}{{/if}}", "p.md:1:10: Cannot read = b"),
        ("{{add (add 1 2}}", "p.md:1:7: This ( is never closed"),
        ("{{}}", "p.md:1:3: A name is missing"),
        ("{{add text 1}}", "p.md:1:3: add: 'a<b' is not a number"),
        ("{{equals 1}}", "equals: missing a required argument: 'right'"),
        ("{{#each (range 999999999999)}}{{/each}}", "100,000 numbers"),
        ("{{db-al}}", "p.md:1:3: There is no function 'db-al'. Did you mean 'db.all'?"),
        ("{{> gone}}", "p.md:1:1: There is no partial 'gone'"),
        ('{{#*inline "p"}}{{> p}}{{/inline}}{{> p}}', "include each other without end"),
        ("{{#if a}}" * 99, "nest 30 deep"),
        ("x" * 1_000_001, "longer than the limit"),
    ],
    ids=lambda value: value[:30],
)
async def test_faults_name_their_place(source, message):
    with pytest.raises(TemplateError) as raised:
        await render(source)
    assert message in str(raised.value)


async def test_when_not_strict_a_missing_variable_is_warned_of_once():
    with gate.invocation("test") as (_, view):
        assert await render("{{#each items}}[{{gone}}]{{/each}}", strict=False) == "[][]"
    assert len(view.step.noted(WarningNote)) == 1


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("{{a}} {{ it }} {{current_date}}", "a it"),
        ("{{a.b}} {{#if c}}{{d}}{{/if}} {{add e 1}} {{p-f g k=h}}", "a c d e g h"),
        ("{{#each a as |x|}}{{x}}{{inner}}{{../b}}{{@root.c}}{{else}}{{d}}{{/each}}", "a b c d"),
        ('{{set "own" a}}{{own}}{{#*inline "p"}}{{v}}{{b}}{{/inline}}{{> p v=1}}', "a b"),
    ],
)
def test_variables_are_the_top_level_names(source, names):
    assert Template(source).variables == set(names.split())


async def test_cancelling_stops_a_function_and_the_rest_of_the_template():
    started, calls = asyncio.Event(), []

    async def hang(arguments):
        calls.append(1)
        started.set()
        await asyncio.Event().wait()

    with gate.invocation("test") as (_, view):
        functions = {"a.b": TemplateFunction([], hang)}
        task = asyncio.ensure_future(Template("{{a-b}}{{a-b}}").render_text({}, functions))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert [step.status for step in view.steps(FunctionStep)] == ["cancelled"]
    assert calls == [1]


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(TemplateError, match=r"'jinja2'\. Known: .*handlebars.*semantic-kernel"):
        Template("", "jinja2")


@pytest.mark.parametrize("first", ["x", " ", ""])
async def test_partials_that_double_each_other_are_stopped(first, monkeypatch):
    monkeypatch.setattr(renderer, "MAX_REPEATS", 1000)
    source = f'{{{{#*inline "p0"}}}}{first}{{{{/inline}}}}'
    for n in range(28):
        source += f'{{{{#*inline "p{n + 1}"}}}}{f"{{{{> p{n}}}}}" * 2}{{{{/inline}}}}'
    with pytest.raises(TemplateError, match=r"p\.md:1:\d+: .*limit of 1,000 times"):
        await render(source + "{{> p28}}")


async def test_a_long_chain_of_else_if_is_not_nesting():
    chain = "".join(f"{{{{else if (equals {n} 1999)}}}}{n}" for n in range(2000))
    assert await render(f"{{{{#if nothing}}}}{chain}{{{{/if}}}}") == "1999"


@pytest.mark.parametrize(
    "items",
    [("a", "b"), {"b", "a"}, {1: "a", 2: "b"}.values(), typed('["a", "b"]')],
    ids=lambda items: type(items).__name__,
)
async def test_any_collection_is_a_list(items):
    template = Template("{{items.length}} {{items.[1]}} {{#each items}}{{this}}{{/each}}")
    assert await template.render_text({"items": items}) == "2 b ab"


async def test_where_it_differs_from_handlebars_js_on_purpose():
    template = Template('{"a": {"b": {{b}}}} {{#if empty}}full{{else}}empty{{/if}} {{"{{"}}')
    assert await template.render_text({"b": 1, "empty": {}}) == '{"a": {"b": 1}} empty {{'


AS_IN_JS = json.loads(Path(__file__).with_name("handlebars_js.json").read_text())


@pytest.mark.parametrize(("source", "expected"), AS_IN_JS["rendered"].items())
async def test_renders_what_handlebars_js_does(source, expected):
    partials = {name: TemplateSource(text) for name, text in AS_IN_JS["partials"].items()}
    template = Template(TemplateSource(source, partials=partials), strict=False)
    assert await template.render_text(AS_IN_JS["values"]) == expected
