"""What a case or a flag asks for happens, or the run is refused."""

import pytest

from tests.support.mcp import TABLE
from tests.support.server import says, serve
from tests.support.suites import shop


@pytest.fixture
def server():
    with serve(otherwise=says("So sorry.")) as server:
        yield server


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('input = "Hi"\ntools_off = ["refnud"]', "tools_off names 'refnud'"),
        ('input = "Hi"\nset.model = "mock"', "model = "),
        ('input = "Hi"\nset.prompt = "kind"', "prompt = "),
        ('target = "kind"\nhistory = [{role = "user", text = "Hi"}]', "history"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(tmp_path, server, keys, words):
    ran = shop(tmp_path, server, f"[[cases]]\n{keys}\n").test("--live")
    assert ran.status == 2 and words in ran.err and not server.requests


DESK = """
from workbench import ai_service, chat_model


def cancel(order: str) -> str:
    return "cancelled"


class Desk:
    def answer(self, message: str) -> str: ...


model = chat_model("openai:mock", base_url="URL")
fixed = ai_service(Desk, model=model, tools=[cancel])
bare = ai_service(Desk, model=model)


def provided(input: str) -> str:
    return ai_service(Desk, model=model, tool_provider=lambda _: [cancel]).answer(input)


def routed(input: str) -> str:
    return (fixed if "order" in input else bare).answer(input)
"""


@pytest.mark.parametrize(
    ("assistant", "keys", "tool"),
    [
        ('service = "desk:fixed.answer"', "", "cancel"),
        ('service = "desk:provided"', "", "cancel"),
        (TABLE, "", "pid"),
        ("", 'target = "desk:fixed.answer"', "cancel"),
        ("", 'target = "desk:provided"', "cancel"),
        ("", 'target = "desk:routed"', "cancel"),
    ],
)
def test_a_misspelt_tools_off_is_refused_where_only_a_run_shows_the_tools(
    tmp_path, server, assistant, keys, tool
):
    suite = f'[[cases]]\ninput = "Hi"\n{keys}\ntools_off = ["{tool}"]\n'
    desk = DESK.replace("URL", server.url)
    if "provided" in assistant + keys:
        desk = desk.replace(", tools=[cancel]", "")
    project = shop(tmp_path, server, suite, assistant=assistant, files={"desk.py": desk})
    assert project.outcomes("--update") == project.outcomes() == ["passed"]
    assert tool not in str(server.requests[0].get("tools"))
    recordings = project.recordings
    project.edit("suites/shop.toml", f'"{tool}"', f'"{tool}", "{tool}l"')
    for flags in ((), ("--update",)):
        ran = project.test(*flags)
        assert ran.status == 2 and f"tools_off names '{tool}l'" in ran.out + ran.err
    assert project.recordings == recordings


def test_a_misspelt_tools_off_is_refused_for_recorded_messages(tmp_path, server):
    project = shop(tmp_path, server, '[[cases]]\nname = "c"\ninput = "Hi"\n')
    project.test("--update")
    (tmp_path / "tools/shop.py").unlink()
    project.edit("suites/shop.toml", 'input = "Hi"', 'as_recorded = true\ntools_off = ["refund"]')
    for _ in range(2):  # the new recording no longer offers it
        assert project.outcomes("--update") == project.outcomes() == ["passed"]
    project.edit("suites/shop.toml", '"refund"', '"refund", "prise"')
    for flags in ((), ("--live",)):
        ran = project.test(*flags)
        assert ran.status == 2 and "Did you mean 'price'?" in ran.out + ran.err


def test_a_wrong_variant_is_refused_before_any_other_runs(tmp_path, server):
    project = shop(tmp_path, server, '[[cases]]\ninput = "Hi"\n')
    ran = project.test("--live", "--set", "max_messages=3", "--set", "max_messages=many")
    assert ran.status == 2 and "max_messages" in ran.err and not server.requests


def test_a_cell_may_list_the_words_that_an_answer_must_not_have(tmp_path, server):
    rows = (
        'input,not_contains,contains\nHi,"[""sorry"", ""regret""]",\nHo,[1],"[""so"", ""rry""]"\n'
    )
    project = shop(tmp_path, server, '[[cases]]\ninputs = "a.csv"', files={"suites/a.csv": rows})
    assert project.outcomes("--live") == ["failed", "passed"]


@pytest.mark.parametrize("paths", [("a/suites", "b/suites"), (".",)])
def test_a_suite_never_runs_on_another_project(tmp_path, server, paths):
    a, b = (shop(tmp_path / name, server, '[[cases]]\ninput = "Hi"\n') for name in "ab")
    ran = type(a)(tmp_path).test("--update", *paths)
    assert ran.status == 2 and "two projects" in ran.err
    assert not b.recordings and not server.requests


def test_a_folder_above_one_project_runs_on_that_project(tmp_path, server):
    project = shop(tmp_path / "a", server, '[[cases]]\ninput = "Hi"\n')
    project.test("--update")
    assert type(project)(tmp_path).outcomes(".") == ["passed"]


def test_a_refusal_in_a_report_holds_no_card_number(tmp_path, server):
    suite = '[[cases]]\nname = "Card 4111 1111 1111 1111"\ninput = "Hi"\ntools_off = "x"\n'
    message = shop(tmp_path, server, suite).test("--json").json["error"]["message"]
    assert "tools_off" in message and "4111 1111 1111 1111" not in message


def test_the_model_that_a_prompt_names_judges_and_not_the_demo_model(tmp_path, server):
    files = {"prompts/brief.md": "---\nmodel: mock\n---\nBe brief."}
    project = shop(tmp_path, server, '[[cases]]\ninput = "Hi"\nexpect.judge = "Kind."', files=files)
    project.edit("workbench.toml", 'model = "mock"\n', "")
    server.replies.extend([says("Hello."), says('{"reason": "Curt.", "passed": false}')])
    assert project.outcomes("--live") == ["failed"] and len(server.requests) == 2
