import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, error, says, serve

APP = """
from dataclasses import dataclass
from datetime import date
from enum import Enum

from workbench import Kernel, Prompt
from workbench.models.factory import chat_model

class Size(Enum):
    SMALL = 1

@dataclass
class Place:
    city: str

def order(count: int, size: Size, due: date, tags: list[int], to: Place, /,
          note: str = "", gift: bool = False):
    print("ordering")
    return [count + 1, size.name, due.year, tags, to.city, note, gift]

async def pieces(word: str):
    yield word
    yield "!"

def fails():
    raise RuntimeError("out of stock")

class Desk:
    def ask(self, question: str):
        kernel = Kernel(chat_model("m", base_url=URL))
        return kernel.invoke_sync(Prompt.of("Q: {{$input}}"), question)

class Two(Desk):
    def other(self): ...

desk, two = Desk(), Two()
"""
HOOKS = """
from dataclasses import replace
from workbench.core.hooks import PromptRendering

def shout(at: PromptRendering):
    return replace(at, arguments={key: text.upper() for key, text in at.arguments.items()})

def sign(at):
    return replace(at, result=at.result + " -- us")
"""


def project(folder, server, **files):
    files = {name.replace("__", "/") + ".md": text for name, text in files.items()}
    code = {"shop.py": f"URL = {server.url!r}\n{APP}", "own_hooks.py": HOOKS}
    return write_project(folder, server.url, files=files | code)


def test_a_prompt_runs_with_its_settings_and_is_checked_again_offline(tmp_path):
    prompt = "---\nmax_tokens: 7\n---\nOn {{time-iso_date}}: {{sums-add a 2}}"
    with serve(says("Fine", usage=(5, 1))) as server:
        project(tmp_path, server, prompts__sum=prompt)
        ran = run("run", "sum", "--var", "a=1", "--json", "--trace", "t.json", cwd=tmp_path)
    assert (ran.status, ran.json["output"], ran.json["usage"]["input_tokens"]) == (0, "Fine", 5)
    (request,) = server.requests
    assert request["messages"][0]["content"].endswith(": 3")
    assert 7 in (request.get("max_tokens"), request.get("max_completion_tokens"))
    assert run("replay", "t.json", "--check", cwd=tmp_path).status == 0
    (tmp_path / "prompts" / "sum.md").write_text(prompt.replace("On", "At"))
    assert run("replay", "t.json", "--check", cwd=tmp_path).status == 1


def test_a_prompt_may_offer_the_projects_tools(tmp_path):
    with serve(calls("sums-add", a=1, b=2), says("3"), says("No tools")) as server:
        project(tmp_path, server, prompts__ask="---\nfunction_choice_behavior: auto\n---\n1+2?")
        ran = run("run", "ask", cwd=tmp_path)
        run("run", "ask", "--no-tools", "--system", "Be brief.", cwd=tmp_path)
    assert (ran.out, "sums-add(a=1, b=2) → 3" in ran.err) == ("3\n", True)
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["sums-add"]
    assert not {"tools", "tool_choice"} & set(server.requests[2])
    assert server.requests[2]["messages"][0]["content"] == "Be brief."


def test_a_prompt_chooses_among_the_projects_models(tmp_path):
    settings = "execution_settings:\n  default: {seed: 1}\n  other: {seed: 2}"
    with serve(says("a"), says("b"), says("c")) as server:
        project(
            tmp_path,
            server,
            prompts__both=f"---\n{settings}\n---\nHi",
            prompts__foreign="---\nmodel_id: gpt-4\n---\nHi",
        )
        with (tmp_path / "workbench.toml").open("a") as config:
            config.write(f'[models.other]\nbase_url = "{server.url}"\nmodel = "o"\n')
        run("run", "both", cwd=tmp_path)
        run("run", "both", "--model", "mock", cwd=tmp_path)
        ran = run("run", "foreign", cwd=tmp_path)
        run("run", "foreign", "--model", "mock", cwd=tmp_path)
    used = [(request["model"], request.get("seed")) for request in server.requests]
    assert used == [("o", 2), ("m", 1), ("m", None)]
    assert (ran.status, "'gpt-4'" in ran.err, "--model" in ran.err) == (2, True, True)


def test_an_assistants_prompt_and_the_configs_hooks(tmp_path):
    hooks = 'hooks = ["own_hooks:shout", { function = "own_hooks:sign", on = "function_invoked" }]'
    with serve(says("Hello")) as server:
        project(tmp_path, server, prompts__desk="---\ntemperature: 0.25\n---\nYou serve {{firm}}.")
        config = tmp_path / "workbench.toml"
        config.write_text(f'{hooks}\n{config.read_text()}prompt = "desk"\nvariables.firm = "Acme"')
        ran = run("ask", "hi", cwd=tmp_path)
    (request,) = server.requests
    assert [message["content"] for message in request["messages"]] == ["You serve Acme.", "HI"]
    assert (request["temperature"], ran.out) == (0.25, "Hello -- us\n")
    assert "the hook shout changed arguments.message" in ran.err


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"own_hooks:sign"', "hooks[1]: own_hooks:sign does not say where it runs"),
        ('{ function = "own_hooks:sign", on = "PreChat" }', "no hook point 'PreChat'"),
        ('{ function = "own_hooks:sign", priorty = 1 }', "Did you mean 'priority'?"),
    ],
)
def test_a_wrong_hook_is_named(tmp_path, entry, message):
    with serve() as server:
        config = project(tmp_path, server, prompts__a="a") / "workbench.toml"
        config.write_text(f"hooks = [{entry}]\n{config.read_text()}")
        ran = run("run", "a", cwd=tmp_path)
    assert (ran.status, message in ran.err) == (2, True)


def test_values_are_converted_to_the_parameters_types_and_again_in_a_rerun(tmp_path):
    values = ["count=2", "size=small", "due=2030-01-02", "tags=1, 2", 'to={"city": "Oslo"}']
    words = [word for value in (*values, "note=007", "gift=yes") for word in ("--var", value)]
    with serve() as server:
        ran = run("run", "shop:order", *words, "--json", cwd=project(tmp_path, server))
    assert ran.json["output"] == [3, "SMALL", 2030, [1, 2], "Oslo", "007", True]
    assert run("replay", "last", "--check", "--target", "shop:order", cwd=tmp_path).status == 0


def test_an_objects_only_method_a_result_and_a_stream(tmp_path):
    with serve(says("Soon", usage=(4, 1))) as server:
        project(tmp_path, server)
        ran = run("run", "shop:desk", "--var", "input=When?", "--json", cwd=tmp_path)
    assert (ran.json["output"], ran.json["total_usage"]["input_tokens"]) == ("Soon", 4)
    assert run("replay", "last", "--check", "--target", "shop:desk", cwd=tmp_path).status == 0
    assert run("run", "shop.py:pieces", "--var", "word=Hi", cwd=tmp_path).out == "Hi!\n"


def test_a_failure_exits_with_one_and_still_leaves_its_trace(tmp_path):
    with serve(error(400, "No such model")) as server:
        project(tmp_path, server, prompts__a="a")
        refused = run("run", "a", "--trace", "t.json", cwd=tmp_path)
    assert (refused.status, "No such model" in refused.err) == (1, True)
    assert "No such model" in (tmp_path / "t.json").read_text()
    raised = run("run", "shop:fails", "--json", cwd=tmp_path)
    assert (raised.status, raised.json["error"]["message"]) == (1, "out of stock")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["shop:two"], "Name one: shop:two.ask, shop:two.other."),
        (["shop:Desk"], "is a class"),
        (["shop:URL"], "cannot be called"),
        (["shop:dsek"], "Did you mean"),
        (["shop:pieces"], "needs a value for word: add --var word=…"),
        (["shop:pieces", "--var", "wrod=a"], "no parameter 'wrod'. Did you mean 'word'?"),
        (
            ["shop:order", *(f"--var={k}=x" for k in ("count", "size", "due", "tags", "to"))],
            "count cannot be 'x'",
        ),
    ],
)
def test_bad_usage_prints_the_json_object_too(tmp_path, words, message):
    with serve() as server:
        ran = run("run", *words, "--json", cwd=project(tmp_path, server))
    assert (ran.status, ran.json["status"]) == (2, "failed")
    assert message in ran.json["error"]["message"]
