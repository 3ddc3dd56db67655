"""What was tried in one place is what runs in every other."""

import json

from tests.support.cli import run, write_project
from tests.support.screens import chatting
from tests.support.server import says, serve

QUESTION = "When are refunds paid?"
ASSISTANT = """prompt = "desk"
variables = { shop = "Tea & Co" }
documents = ["docs"]
search = "keyword"
max_tokens = 50
"""
FILES = {
    "prompts/desk.md": "---\ntemperature: 0.25\n---\nYou work at {{shop}}.",
    "docs/refunds.md": "Refunds are paid within five days.",
    "suites/desk.toml": f'[[cases]]\ninput = "{QUESTION}"\nmodel = "mock:big"\ntemperature = 0.75',
}


async def test_one_edit_by_flags_the_dialog_the_lab_and_a_case_sends_equal_requests(tmp_path):
    with serve(says("Hello."), otherwise=says("Soon.")) as server:
        write_project(tmp_path, server.url, assistant=ASSISTANT, files=FILES)
        async with chatting(tmp_path / "workbench.toml") as user:
            await user.says("Hi")
            turn = run("replay", "last", "--json", cwd=tmp_path).json["id"]

            await user.press("ctrl+r")
            await user.sees("temperature")
            await user.pilot.pause(0)
            user.screen.query_one("#message").text = QUESTION
            user.screen.query_one("#model").value = "mock:big"
            user.screen.query_one("#temperature").value = "0.75"
            await user.press("enter")
            await user.sees("Soon.", "PageView")
            await user.press("escape")
            await user.rests()

            await user.press("ctrl+n")  # with no turn, the lab asks for a message
            await user.rests()
            await user.press("ctrl+l")
            await user.sees("You work at Tea & Co.", "Messages")
            await user.rests()
            user.screen.query("ValueArea").last().insert(QUESTION)
            for field, value in {"#model_id": "mock:big", "#temperature": "0.75"}.items():
                user.screen.query_one(field).value = value
                await user.until(lambda v=value: v in str(user.screen.draft.texts))
            await user.sees(QUESTION, "Messages")
            await user.press("ctrl+r")
            await user.sees("Soon.")
            await user.rests()
        flags = "--message", QUESTION, "--model", "mock:big", "--set", "temperature=0.75"
        assert run("replay", turn, "--live", *flags, cwd=tmp_path).status == 0
        assert run("test", "--live", cwd=tmp_path).status == 0

    original, first, *others = server.requests
    assert [json.dumps(request) for request in others] == [json.dumps(first)] * 3
    assert (original["model"], original["temperature"]) == ("m", 0.25)
    assert (first["model"], first["temperature"]) == ("big", 0.75)
    system, question = (message["content"] for message in first["messages"])
    assert system == "You work at Tea & Co."
    assert QUESTION in question and "within five days" in question
    assert first["tools"] == original["tools"]
