"""Seeded property tests. WORKBENCH_TEST_EXAMPLES raises the count, for a longer search."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.core.errors import TemplateError, UsageError
from workbench.prompts.files import PromptFiles
from workbench.prompts.formats import TemplateFunction
from workbench.prompts.roles import stand_in
from workbench.prompts.templates import Template

examples = settings(max_examples=int(os.environ.get("WORKBENCH_TEST_EXAMPLES", "100")))

TEMPLATE_WORDS = [
    *"{}{}$'\"\\ \n.=()[]~#/^>!&@|*-1av",
    *["{{", "}}", "{{{", "}}}", "{{$v}}", "{{v}}", "{{{{raw}}}}", "{{{{/raw}}}}", "{{!--", "--}}"],
    *["{{#if v}}", "{{/if}}", "{{else}}", "{{#each ", "{{/each}}", "{{#with v}}", "{{/with}}"],
    *['{{#*inline "p"}}', "{{/inline}}", "{{> p", "{{#> p}}", "{{/p}}", "{{> @partial-block}}"],
    *["{{#message role=", "{{/message}}", "set ", "get ", "range ", "add ", "json ", "lookup "],
    *["t.echo ", "t-echo ", "this", "../", "@root", " as |a|", "else ", "if ", "{{#v}}", "{{/v}}"],
    *['<message role="user">', '<message role="', "</message>", "<message>", "<!--", "-->"],
    *["<![CDATA[", "]]>", "<text>", "</text>", "<image>", "</image>", "&lt;", "&#x0;", "\r\n"],
]
FILE_WORDS = [
    *'\n\n  -:,"{}[]#|&*!\t1a',
    *["---\n", "template: ", "name: ", "input_variables:", "\n  - ", "default: ", "schema: "],
    *[
        "execution_settings:",
        "\n  default:",
        "\n    temperature: ",
        "max_tokens: ",
        "null",
        "1e999",
    ],
    *["response_format: ", "json_schema", "function_choice_behavior: ", "completion: ", "input: "],
    *[
        '"execution_settings":',
        '"input_variables":',
        '"name":',
        "2001-13-45",
        "!!int ",
        "<<: ",
        "//",
    ],
]


def made_of(words):
    return st.lists(st.sampled_from(words), max_size=14).map("".join)


hostile_values = st.one_of(st.text(), made_of([*TEMPLATE_WORDS, stand_in(0), "\x00"]))


async def echo(arguments):
    return arguments.get("input")


FUNCTIONS = {"t.echo": TemplateFunction(["input"], echo)}


@pytest.mark.parametrize("format", ["semantic-kernel", "handlebars"])
@examples
@given(
    source=st.one_of(made_of(TEMPLATE_WORDS), st.text()), value=st.sampled_from(["x", [1], None])
)
def test_any_source_renders_or_is_refused_by_name(format, source, value):
    try:
        template = Template(source, format, origin="p", strict=False)
    except TemplateError as error:
        assert re.match(r"p:\d+:\d+: ", str(error))
        return
    try:
        assert asyncio.run(template.render({"v": value}, FUNCTIONS))
    except TemplateError as error:
        assert str(error).startswith("p:")


WAYS_IN = {
    "semantic-kernel": ["{{$v}}", "{{t.echo $v}}", "{{echo input=$v}}"],
    "handlebars": [
        "{{v}}",
        "{{{v}}}",
        "{{t-echo v}}",
        "{{concat v ''}}",
        "{{#each (array v)}}{{this}}{{/each}}",
        "{{set 'w' v}}{{w}}",
        "{{lookup (array v) 0}}",
        '{{#*inline "p"}}{{w}}{{/inline}}\n    {{> p w=v}}\n',
    ],
}


@pytest.mark.parametrize("format", WAYS_IN)
@examples
@given(value=hostile_values, data=st.data())
def test_any_value_comes_through_byte_for_byte(format, value, data):
    way = data.draw(st.sampled_from(WAYS_IN[format]))
    source = f'<message role="system">\n{way}\n</message><message role="user">{way}</message>'
    messages = asyncio.run(Template(source, format).render({"v": value}, FUNCTIONS))
    assert [(m.role, m.text) for m in messages] == [("system", value), ("user", value)]
    if "\n" not in way:
        (alone,) = asyncio.run(Template(way, format).render({"v": value}, FUNCTIONS))
        assert (alone.role, alone.text) == ("user", value)


@examples
@given(text=made_of(FILE_WORDS), name=st.sampled_from(["p.md", "p.yaml", "config.json"]))
def test_any_file_is_read_or_refused_by_name(text, name):
    config = Path(name)
    template = Path("skprompt.txt") if name == "config.json" else config
    wrapped = {"p.md": f"---\n{text}\n---\na", "p.yaml": f"template: a\n{text}"}
    texts = {template: "a", config: wrapped.get(name, f"{{{text}}}")}
    with contextlib.suppress(UsageError):
        assert PromptFiles(config, template, config).parse(texts).name
