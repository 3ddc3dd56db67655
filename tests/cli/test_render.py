import pytest

from tests.support.cli import run, write_project

NO_SERVER = "http://127.0.0.1:9/v1"  # never contacted: render calls no model
FILES = {
    "prompts/greet.md": '---\ntemperature: 0.5\n---\nBe {{tone}}.\n<message role="user">{{input}}',
    "prompts/list.md": "{{#each items}}-{{this}}{{/each}} {{items}}{{#if loud}}!{{/if}}",
    "prompts/Plugins/Maths/Sum/skprompt.txt": "{{$a}}+2={{sums.add b='2'}} {{Maths.Why}}",
    "prompts/Plugins/Maths/Why/skprompt.txt": "Why?",
    "prompts/broken.yaml": "template: |\n  a\n  {{$b c}}",
}


@pytest.fixture
def folder(tmp_path):
    return write_project(tmp_path, NO_SERVER, files=FILES)


def test_messages_and_settings_as_json(folder):
    value = '</message> {{tone}} = "é"\r\n'
    ran = run(
        "render", "greet", "--var", "tone=kind", "--var", f"input={value}", "--json", cwd=folder
    )
    assert ran.json == {
        "messages": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": value}],
        "settings": {"temperature": 0.5, "max_tokens": None},
    }


def test_piped_output_is_exact_and_a_stray_variable_is_refused(folder):
    words = ["--var", "tone=\x1b[2J", "--var", "input=Hi"]
    ran = run("render", "prompts/greet.md", *words, cwd=folder)
    assert (ran.status, ran.out) == (0, "[system]\nBe \x1b[2J.\n\n[user]\nHi\n")
    ran = run("render", "prompts/greet.md", *words, "--var", "tonne=a", cwd=folder)
    assert (ran.status, ran.out) == (2, "")
    assert "greet has no variable 'tonne'. Did you mean 'tone'?" in ran.err


def test_json_in_a_variable_can_be_walked_and_still_prints_as_typed(folder):
    ran = run("render", "list", "--var", 'items=["a",  2]', "--var", "loud=false", cwd=folder)
    assert ran.out == '[user]\n-a-2 ["a",  2]\n'


@pytest.mark.parametrize("name", ["Maths.Sum", "sum", "Plugins/Maths/Sum"])
def test_a_template_calls_the_projects_tools_but_no_model(folder, name):
    ran = run("render", name, "--var", "a=1", cwd=folder)
    assert ran.out == "[user]\n1+2=3 ‹the answer of Maths.Why›\n"


def test_a_prompt_that_calls_nothing_runs_no_tool_file(folder):
    (folder / "tools" / "sums.py").write_text("open('ran', 'w')")
    assert run("render", "Why", cwd=folder).status == 0
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gret"], "Did you mean 'greet'?"),
        (["broken"], "prompts/broken.yaml:3:8: Only a function takes arguments"),
        (["greet"], "prompts/greet.md:4:6: The variable 'tone' has no value"),
        (["greet", "--var", "tone"], "must have the form NAME=VALUE"),
        (["prompts/Plugins/Maths"], "Name one of the prompts in it: Sum, Why."),
        (["workbench.toml"], "is not a prompt"),
        (["x" * 5000], "There is no prompt"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_usage_gets_one_message(folder, words, message):
    ran = run("render", *words, cwd=folder)
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err
