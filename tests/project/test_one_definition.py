"""Every way to ask an assistant sends the same request."""

import json

from tests.support.cli import run, write_project
from tests.support.screens import chatting
from tests.support.server import says, serve
from workbench import load_assistant
from workbench.core.overrides import Overrides
from workbench.experiments.lab.draft import MESSAGE, Draft
from workbench.experiments.lab.preview import preview_of
from workbench.project.project import Project

QUESTION = "When are refunds paid?"
ASSISTANT = """prompt = "desk"
variables = { shop = "Tea & Co", days = ["Monday", "Friday"] }
documents = ["docs"]
search = "keyword"
max_tokens = 50
"""
FILES = {
    "prompts/desk.md": "---\ntemperature: 0.25\n---\n"
    "You work at {{shop}}.{{#each days}} {{this}}.{{/each}}",
    "prompts/poem.md": "A poem about {{input}}",
    "docs/refunds.md": "Refunds are paid within five days.",
    "suites/desk.toml": f'[[cases]]\nname = "refunds"\ninput = "{QUESTION}"\n'
    'expect.contains = "Soon"',
}
SYSTEM = "You work at Tea & Co. Monday. Friday."


def project(folder, server):
    return write_project(folder, server.url, assistant=ASSISTANT, files=FILES) / "workbench.toml"


async def test_the_chat_ask_a_program_the_lab_and_a_case_send_equal_requests(tmp_path):
    with serve(otherwise=says("Soon.")) as server:
        config = project(tmp_path, server)
        async with chatting(config) as user:
            await user.says(QUESTION)
            await user.sees("Soon.")
            await user.press("ctrl+n")  # with no turn, the lab asks for a message
            await user.rests()
            await user.press("ctrl+l")
            await user.sees(SYSTEM, "Messages")
            await user.rests()
            user.screen.query("ValueArea").last().insert(QUESTION)
            await user.sees(QUESTION, "Messages")
            await user.press("ctrl+r")
            await user.sees("Soon.")
            await user.rests()
        assert run("ask", QUESTION, cwd=tmp_path).out == "Soon.\n"
        with load_assistant(config=config) as assistant:
            assert (await assistant.ask(QUESTION)).text == "Soon."
        assert run("test", "--live", cwd=tmp_path).status == 0

    first = server.requests[0]
    assert [json.dumps(request) for request in server.requests] == [json.dumps(first)] * 5
    system, question = first["messages"]
    assert system == {"role": "system", "content": SYSTEM}
    assert QUESTION in question["content"]
    assert "within five days" in question["content"]
    assert [tool["function"]["name"] for tool in first["tools"]] == ["add"]
    assert first["temperature"] == 0.25
    assert first.get("max_tokens", first.get("max_completion_tokens")) == 50


async def test_the_lab_runs_unsaved_text_with_the_chats_overrides(tmp_path):
    with serve(otherwise=says("Soon.")) as server:
        chat = Overrides(model="mock:big", retrieval=False, system="Replaced in the chat.")
        draft = Draft(Project(project(tmp_path, server)), "desk", chat)
        draft.texts[draft.files.template] += " Be {{tone}}."
        draft.values.update({"tone": "dry", "shop": "Beans", MESSAGE: "Hello"})
        await draft.run()
        draft.change_setting("model_id", "mock:small")
        draft.change_setting("max_tokens", "9")
        preview = await preview_of(draft)
        await draft.run()
    sent = ["You work at Beans. Monday. Friday. Be dry.", "Hello"]
    assert [message["content"] for message in server.requests[0]["messages"]] == sent
    assert [message.text for message in preview.messages] == sent
    assert [request["model"] for request in server.requests] == ["big", "small"]
    assert preview.warnings == (
        "The assistant default has max_tokens = 50, which beats this prompt's.",
    )
    assert list(draft.runs[0].overrides.drafts) == ["prompts/desk.md"]
    assert (tmp_path / "prompts/desk.md").read_text() == FILES["prompts/desk.md"]


def test_render_shows_a_system_prompt_as_its_assistant_sends_it(tmp_path):
    with serve() as server:
        project(tmp_path, server)

    def rendered(*arguments):
        shown = run("render", *arguments, "--json", cwd=tmp_path).json
        return [(m["role"], m["content"]) for m in shown["messages"]], shown["settings"]

    assert rendered("desk") == ([("system", SYSTEM)], {"temperature": 0.25, "max_tokens": 50})
    for flags in (["--var", "shop=Beans"], ["--set", "variables.shop=Beans"]):
        assert rendered("desk", *flags)[0] == [("system", SYSTEM.replace("Tea & Co", "Beans"))]
    poem = ["poem", "--var", "input=rain"]
    assert rendered(*poem)[0] == [("user", "A poem about rain")]
    assert rendered(*poem, "--assistant", "default")[0] == [("system", "A poem about rain")]
