"""The keys that the tutorial and the README tell a reader to press, and the pictures beside them.

The model is scripted to say what the local one says.
"""

import asyncio
from contextlib import closing
from pathlib import Path

import pytest
import tomli_w

from tests.support import server as mock
from tests.support.cli import run
from tests.support.screens import chatting
from tests.support.snapshots import PICTURE_SIZE, ROOT, draw_picture, hold_still
from tests.test_docs import blocks
from workbench.project.config.toml import read_toml
from workbench.project.project import Project
from workbench.traces.listing import TraceFilter

TUTORIAL = ROOT / "docs/tutorial.md"
HOURS, TEA_PROMPT, TEA_FACTS = (text.strip() for text in blocks(TUTORIAL, "text"))
TEA_ASSISTANT, TEA_SUITE = blocks(TUTORIAL, "toml")
CLOSING, BIKE = "When does the help desk close?", "How much is delivery for a bike?"
TEA_QUESTIONS = DELIVERY, SHIPPING, WHERE = (
    "How long does delivery take?",
    "What does shipping cost?",
    "Where is the shop?",
)
FREE = "Delivery for a bike is free."
ANSWERS = {  # the text that decides, the answer without it, and the answer with it
    CLOSING: (HOURS, "The help desk closes at 5:00 PM.", HOURS),
    BIKE: (FREE, "Delivery for a bike is $15.", FREE),
    DELIVERY: ("three days", "", "Delivery takes three days."),
    SHIPPING: (TEA_FACTS, "Shipping costs vary with the weight.", "Shipping costs $4."),
    WHERE: (TEA_FACTS, "The shop is located in a busy area.", "The shop is in Lisbon."),
}


def reply(request):
    messages = request["messages"]
    asked = next((question for question in ANSWERS if question in messages[-1]["content"]), None)
    decisive, *answers = ANSWERS.get(asked, ("", "", "I cannot say."))
    answer = answers[decisive in str(messages)]
    return mock.says(answer, usage=(len(str(messages)) // 4, len(answer) // 4))


@pytest.fixture
def starter(tmp_path, monkeypatch):
    """Return a function that leaves one assistant in a new project, so that a chat opens on it."""
    hold_still(monkeypatch)
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "workbench.toml"

    def with_only(name):
        config = read_toml(path)
        config["assistants"] = {name: config["assistants"][name] | {"model": "work"}}
        if name == "default":  # its documents need the real embedder
            for key in ("documents", "exclude", "top_k", "min_score"):
                del config["assistants"][name][key]
        path.write_text(tomli_w.dumps(config), "utf-8")
        return path

    with mock.serve(otherwise=reply) as server:
        assert run("init", "--model", "scripted", "--base-url", server.url).status == 0
        path.write_text(path.read_text("utf-8") + TEA_ASSISTANT, "utf-8")
        yield with_only


async def types_in_the_lab(user, text):
    await user.press("ctrl+l")
    await user.sees("Old answer")
    await user.rests()
    user.screen.source.insert(text)
    await user.sees("not saved")


def marked_bad():
    with closing(Project(Path("workbench.toml").resolve())) as project:
        return len(project.traces.find(TraceFilter(marked="bad"), 10))


async def test_a_wrong_answer_is_fixed_and_kept_as_a_case(starter):
    async with chatting(starter("default")) as user:
        await user.says(CLOSING)
        await types_in_the_lab(user, HOURS)
        await user.press("ctrl+s")
        await user.until(lambda: "not saved" not in user.reads())
        await user.press("escape")
        await user.sees("memory on", "Header")
        await user.press("ctrl+r")
        await user.sees("as it is saved now")
        await user.press("enter")
        await user.sees("Step by step")
        await user.sees("assistant@2")
        await draw_picture(user, "branches")
        await user.press("t")
        await user.sees("Which words must the answer contain?")
        await user.enters("16:45")
        await user.sees("Test case saved")
    tested = await asyncio.to_thread(run, "test")
    assert (tested.status, "1 passed" in tested.out) == (0, True)


async def test_an_edit_is_tried_on_the_bad_answers_and_on_a_suite(starter):
    Path("prompts/tea.md").write_text(f"{TEA_PROMPT}\n", "utf-8")
    Path("suites").mkdir()
    Path("suites/tea.toml").write_text(TEA_SUITE, "utf-8")
    async with chatting(starter("tea")) as user:
        for question in TEA_QUESTIONS:
            await user.says(question)
        await user.press("ctrl+o")
        await user.sees("tea · scripted · conversation")
        await user.press("tab", "minus")
        await user.until(lambda: marked_bad() == 1)
        await user.press("down", "minus")
        await user.until(lambda: marked_bad() == 2)
        await user.press("escape")
        await user.sees("memory on", "Header")
        await types_in_the_lab(user, TEA_FACTS)
        await user.press("ctrl+g")
        await user.sees("the latest 2")
        await user.press("enter")
        await user.until(lambda: user.reads().count("changed") >= 2)
        await user.rests()
        await draw_picture(user, "lab")
        await user.press("ctrl+g")
        await user.sees("suites/tea.toml")
        await user.press(*"tea")
        await user.until(lambda: "marked bad" not in user.reads())
        await user.press("enter")
        await user.sees("▲2 within chance")
        await user.sees("3/3")
        await user.press("down", "right")
        await draw_picture(user, "grid")


async def test_the_shops_free_delivery_is_traced_to_its_newsletter(starter):
    async with chatting(starter("shop"), PICTURE_SIZE) as user:
        await user.says(BIKE)
        await user.press("shift+tab", "w")
        await user.sees("Which words of the answer")
        await user.enters("free")
        await user.sees("shop/newsletter.md:4", "#verdict")
        await user.until(lambda: not user.screen.runner.busy)
        await draw_picture(user, "why")
