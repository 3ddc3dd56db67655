import json
from pathlib import Path

import pytest

from workbench.core.chat import ChatSettings, ResponseFormat
from workbench.core.errors import ArgumentError, FileError, TemplateError
from workbench.prompts.files import PromptFiles, find_prompts, load_prompt, prompt_from_json
from workbench.prompts.prompt import InputVariable, default_of
from workbench.prompts.setting_edits import with_setting


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


async def text_of(prompt, **arguments):
    return "|".join(message.text for message in await prompt.render(arguments, preview=True))


async def test_a_folder_with_the_older_completion_block():
    write("Poem/skprompt.txt", "\ufeff{{$input}} in\r\n{{$STYLE}}")
    config = {
        "schema": 1,
        "type": "completion",
        "description": "A poem",
        "completion": {"max_tokens": 60, "temperature": 0.5, "stop_sequences": ["##"]},
        "input": {"parameters": [{"name": "style", "description": "How", "defaultValue": "rhyme"}]},
    }
    write("Poem/config.json", json.dumps(config))
    prompt = load_prompt("Poem")
    assert (prompt.name, prompt.description, prompt.unknown_keys) == ("Poem", "A poem", ())
    assert prompt.variables == [InputVariable("style", "How", "rhyme"), InputVariable("input")]
    settings = ChatSettings(max_tokens=60, temperature=0.5, stop_sequences=("##",))
    assert default_of(prompt.execution_settings).chat == settings
    assert await text_of(prompt, input="Rain") == "Rain in\nrhyme"
    assert await text_of(load_prompt("Poem/skprompt.txt"), Style="prose") == " in\nprose"


def test_a_config_as_dotnet_takes_it():
    write("P/SKPrompt.txt", "a")
    write(
        "P/Config.json",
        '{ // why\n\t"executionSettings": {"default": {"maxTokens": "9", /* x */ "stop": "//,]",\n'
        '  "logit_bias": {"1": 2},},},}',
    )
    prompt = load_prompt("P")
    assert prompt.execution_settings[0].chat == ChatSettings(max_tokens=9, stop_sequences=("//,]",))
    assert prompt.unknown_keys[0][1].startswith(
        "P/Config.json:3:3: The key 'logit_bias' has no meaning"
    )


async def test_yaml():
    path = write(
        "story.yaml",
        """\
name: Story
template_format: handlebars
template: |
  {{topic}} {{code}} {{#if long}}long{{/if}}{{unset}}
input_variables:
  - {name: topic, description: What it is about., is_required: true}
  - {name: code, default: 007}
  - {name: long, default: false}
execution_settings:
  fast:
    model_id: small
    function_choice_behavior: {type: required, functions: [time.date]}
  default:
    response_format:
      type: json_schema
      json_schema: {name: S, schema: '{"type": "object"}'}
""",
    )
    prompt = load_prompt(path)
    fast, default = prompt.execution_settings
    assert (fast.service_id, fast.model_id) == ("fast", "small")
    assert (fast.tool_choice, fast.functions) == ("required", ("time.date",))
    assert default.response_format == ResponseFormat({"type": "object"}, "S")
    assert default_of(prompt.execution_settings) is default
    assert await text_of(prompt, TOPIC="Rain") == "Rain 007 \n"
    with pytest.raises(ArgumentError, match=r"needs a value for 'topic' \(What it is about\)"):
        await text_of(prompt)


async def test_markdown_is_strict_handlebars_with_partials():
    write("_tone.md", "Be {{tone}}.\n")
    prompt = load_prompt(write("a.md", "---\ntemperature: 0\n---\n\n{{> tone}}\n---\n{{name}}\n"))
    assert default_of(prompt.execution_settings).temperature == 0
    assert prompt.template.variables == {"tone", "name"}
    assert await text_of(prompt, tone="kind", name="Ada") == "Be kind.\n---\nAda"
    with pytest.raises(TemplateError, match=r"^a\.md:7:3: The variable 'name'"):
        await text_of(prompt, tone="kind")
    with pytest.raises(TemplateError, match=r"^_tone\.md:1:6: The variable 'tone'"):
        await text_of(prompt, name="Ada")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "name: a\ntemplate: |\n    {{$a}}\n     b {{$c d}}", "a.yaml:4:13: Only a func"),
        ("a.yaml", "template: >\n  a\n  b\n  {{$c d}}", "a.yaml:4:8: Only a function"),
        ("a.yaml", "template: {{$a}} b", "Write a template as an indented block"),
        ("a.yaml", "name: a", "a.yaml:1:1: A YAML prompt needs the key `template`"),
        ("a.yaml", "- a", "a.yaml:1:1: The file must be keys with values, not a list"),
        ("a.yaml", "template: a\ntemplate_format: liquid", "a.yaml:2:18: There is no template fo"),
        ("a.yaml", "template: a\nschema: 2", "a.yaml:2:9: This prompt has schema 2"),
        ("a.yaml", ALIASES, "more than 100,000 values"),
        ("a.yaml", "[" * 5000, "nest too deep"),
        (
            "a.md",
            "---\ntemprature: 1\n---\n",
            "a.md:2:1: The key 'temprature' has no meaning here. Did you mean 'temperature'?",
        ),
        (
            "a.md",
            "---\n\ntemperature: 0,5\n---\n",
            "a.md:3:14: temperature must be a number, not '0,5'",
        ),
        ("a.md", "---\nmax_tokens: 0\n---\n", "max_tokens must be at least 1"),
        ("a.md", "---\nname: a\nb", "a.md:1:1: The front matter needs a closing"),
        ("a.md", "---\nname: [a\n---\n", "a.md:3:1: This is not valid YAML"),
        ("P/config.json", '{\n  "name" "a"}', "P/config.json:2:10: This is not valid JSON"),
        (
            "P/config.json",
            '{"completion":\n {"top_p": 7}}',
            "P/config.json:2:12: top_p must be at most 1",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_faults_name_file_line_and_column(name, text, message):
    write("P/skprompt.txt", "a")
    with pytest.raises(TemplateError) as raised:
        load_prompt(write(name, text))
    assert message in str(raised.value)


def test_finding_prompts():
    for name in [
        "a.md",
        "a.yaml",
        "README.md",
        "_part.md",
        "W/Poem/skprompt.txt",
        "W/b.prompt.YML",
    ]:
        write(f"prompts/{name}", "")
    Path("prompts/W/loop").symlink_to("..")
    assert list(find_prompts(Path("prompts"))) == ["a", "a.yaml", "W.b", "W.Poem"]
    assert find_prompts(Path("absent")) == {}
    with pytest.raises(FileError, match=r"Name one of the prompts in it: b, loop\.a"):
        load_prompt("prompts/W")


@pytest.mark.parametrize(
    ("name", "before", "value", "after"),
    [
        ("a.md", "Hi", 0.5, "---\ntemperature: 0.5\n---\nHi"),
        ("a.md", "---\n# why\n---\nHi", 1, "---\n# why\ntemperature: 1\n---\nHi"),
        ("a.md", "---\ntemperature:   0 # cool\n---\n", 1, "---\ntemperature:   1 # cool\n---\n"),
        ("a.md", "---\ntemperature: 0 # cool\n---\n", None, "---\n# cool\n---\n"),
        ("a.md", "---\nname: a\ntemperature: 0\n---\n", None, "---\nname: a\n---\n"),
        (
            "a.yaml",
            "template: |\n  a\n# end\n",
            1,
            "template: |\n  a\nexecution_settings:\n  default:\n    temperature: 1\n# end\n",
        ),
        (
            "a.yaml",
            "execution_settings:\n   x:\n      seed: 1\n   default:\n      seed: 2 # s\n"
            "\ntemplate: a",
            1,
            "execution_settings:\n   x:\n      seed: 1\n   default:\n      seed: 2 # s\n"
            "      temperature: 1\n\ntemplate: a",
        ),
        (
            "P/config.json",
            '{"completion": {\n\t"seed": 1 // s\n}}',
            1,
            '{"completion": {\n\t"seed": 1,\n\t"temperature": 1 // s\n}}',
        ),
        (
            "P/config.json",
            '{"completion": {"seed": 1, "temperature": 1}}',
            None,
            '{"completion": {"seed": 1}}',
        ),
        ("P/config.json", "{}", 1, '{"execution_settings": {"default": {"temperature": 1}}}'),
    ],
)
def test_changing_a_setting_keeps_the_rest(name, before, value, after):
    write("P/skprompt.txt", "a")
    path = write(name, before)
    assert with_setting(PromptFiles.at(path), before, "temperature", value) == after
    assert default_of(load_prompt(write(name, after)).execution_settings).temperature == value


WORDS = "yes, NO, on, 12:30, 010, 1.10, 0x1F, 1_000, 1e3, .inf, =, 2026-01-02 10:00:00"


async def test_yaml_values_stay_as_they_are_typed():
    text = f"""---
response_format:
  type: json_schema
  schema:
    properties:
      no: {{type: string, enum: [{WORDS}]}}
      1.10: {{type: number, minimum: 0.50, enum: [1.10, 1e3]}}
    required: [no, 1.10]
    additionalProperties: no
stop: [{WORDS}]
temperature: 0.70
input_variables:
  - {{name: words, default: [{WORDS}]}}
  - {{name: table, default: {{no: [010, 7, 1.5, true, null]}}}}
  - {{name: extra, is_required: no}}
---
{{{{words}}}} {{{{table}}}}{{{{extra}}}}"""
    prompt = load_prompt(write("p.md", text))
    assert await text_of(prompt) == WORDS + ' {"no": ["010", 7, 1.5, true, null]}'
    settings = default_of(prompt.execution_settings)
    assert (settings.temperature, list(settings.stop_sequences)) == (0.7, WORDS.split(", "))
    assert settings.response_format.schema == {
        "properties": {
            "no": {"type": "string", "enum": WORDS.split(", ")},
            "1.10": {"type": "number", "minimum": 0.5, "enum": [1.1, 1000]},
        },
        "required": ["no", "1.10"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("value", ["no", "True", "null", "010", "12:30", "gpt-4.1", "é 🙂"])
def test_a_text_that_is_written_reads_the_same_in_yaml_1_1(value):
    import yaml

    text = with_setting(PromptFiles.at(Path("p.md")), "Hi", "user", value)
    assert yaml.safe_load(text.split("---")[1]) == {"user": value}


async def test_a_prompt_from_a_json_string():
    config = {
        "name": "poem",
        "input_variables": [{"name": "style", "default": "rhyme"}],
        "execution_settings": {"default": {"max_tokens": 60}},
    }
    whole = json.dumps({**config, "template": "In {{$style}}"})
    for prompt in prompt_from_json(json.dumps(config), "In {{$style}}"), prompt_from_json(whole):
        assert (prompt.name, await text_of(prompt)) == ("poem", "In rhyme")
        assert default_of(prompt.execution_settings).max_tokens == 60
    for arguments, message in [
        ((whole, "Again"), "given twice"),
        (("{}",), "needs the key `template`"),
        (('{\n"temperature": "hot"}', "Hi"), "config:2:16: temperature must be a number"),
        (("{", "Hi"), "not valid JSON"),
    ]:
        with pytest.raises(TemplateError, match=message):
            prompt_from_json(*arguments)
