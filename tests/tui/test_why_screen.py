"""From words in an answer to their cause, on the screen."""

import json

import pytest

from tests.support import server as mock
from tests.support.cli import write_project
from tests.support.screens import chatting
from workbench.tui import external_editor

PROMPT = "Be brief.\nAlways offer a voucher.\nAdd things up.\n"


def reply(request):
    sent = json.dumps(request)
    if "Add things" in sent and "2+2" in sent and "tools" in request and "call_id" not in sent:
        return mock.calls("add", a=2, b=2)
    if "Returns?" in sent:
        return mock.says("Within 130 days." if "voucher" in sent else "Within 30 days.")
    return mock.says("Have a **free** coupon." if "voucher" in sent else "Hello there.")


@pytest.fixture
def config(tmp_path):
    with mock.serve(otherwise=reply) as server:
        files = {"prompts/desk.md": PROMPT}
        write_project(tmp_path, server.url, assistant='prompt = "desk"', files=files)
        yield tmp_path / "workbench.toml"


def place(user, words):
    rows = user.reads("Transcript").split("\n")
    return next((row.index(words), y) for y, row in enumerate(rows) if words in row)


async def test_marked_words_lead_to_the_line_and_on_to_the_editor_the_lab_and_a_case(
    config, monkeypatch
):
    opened = []
    monkeypatch.setattr(external_editor, "edit_outside", lambda app, *at: opened.append(at))
    async with chatting(config) as user:
        await user.says("Hi")
        await user.sees("free coupon", "Transcript")
        x, y = place(user, "free coupon")
        await user.pilot.mouse_down("Transcript", (x, y))
        await user.pilot.hover("Transcript", (x + 10, y))
        await user.pilot.mouse_up("Transcript", (x + 10, y))
        await user.press("w")
        await user.sees("prompts/desk.md:2", "#verdict")
        assert "Hello there." in user.reads("#verdict")
        assert "▎  Always offer a voucher." in user.reads("#request")
        await user.press("o")
        assert opened == [(config.parent / "prompts/desk.md", 2)]
        await user.press("l")
        await user.sees("Always offer a voucher.", "SourceArea")
        await user.rests()
        assert user.screen.source.cursor_location[0] == 1
        await user.press("escape")
        await user.sees("desk.md:2", "#verdict")
        await user.press("t")
        await user.sees("Which words must")
        await user.enters("")
        await user.until(lambda: list(config.parent.glob("suites/*.toml")))


async def test_a_tool_call_needs_one_key_and_an_answer_asks_for_words(config):
    async with chatting(config) as user:
        await user.says("2+2")
        await user.sees("free coupon", "Transcript")
        await user.pilot.click("Transcript", place(user, "add("))
        await user.press("w")
        await user.sees("Add things up.", "#verdict")
        await user.press("escape")
        await user.sees("free coupon", "Transcript")
        await user.pilot.click("Transcript", place(user, "coupon"))
        await user.press("w")
        await user.sees("Which words of the answer")
        await user.enters("Hello there")
        await user.sees("does not say “Hello there”", "Header")
        await user.sees("prompts/desk.md:2", "#verdict")


async def test_a_number_inside_another_is_not_said(config):
    async with chatting(config) as user:
        await user.says("Returns?")
        await user.press("shift+tab", "w")
        await user.sees("Which words of the answer")
        await user.enters("30 days")
        await user.sees("does not say “30 days”", "Header")
