"""What the rerun dialog opens with, and what becomes of an edit of a prompt file."""

import asyncio

import pytest

from tests.interop.proxy.test_proxy import proxied
from tests.support.cli import run
from tests.support.screens import chatting, replaying, write_project
from tests.support.server import completion, says, serve
from workbench.traces.file import load_trace

SERVICE = """
from workbench import ai_service, chat_model, user_message

class Translator:
    @user_message("Translate: {{text}}")
    def chat(self, text: str) -> str: ...

service = ai_service(Translator, model=chat_model("m", base_url="URL"))
"""


@pytest.fixture
def server():
    with serve(otherwise=says("Fine.")) as server:
        yield server


@pytest.fixture
def prompt(tmp_path):
    (tmp_path / "prompts").mkdir()
    (path := tmp_path / "prompts" / "support.md").write_text("You work for {{shop}}.")
    return path


@pytest.fixture
def config(tmp_path, server, prompt, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = write_project(tmp_path, server.url, 'variables = { shop = "Acme" }')
    config.write_text(config.read_text().replace('system = "Be brief."', 'prompt = "support"'))
    return config


def said(server):
    return [message["content"] for message in server.requests[-1]["messages"]]


def field(user, name):
    return user.screen.query_one(f"#{name}")


async def opens(user, key="ctrl+r"):
    await user.press(key)
    await user.sees("temperature")
    await user.pilot.pause()


async def reruns(user):
    await user.press("enter")
    await user.sees("Step by step", "PageView")


async def command(*words):
    """Run the command line, which starts its own loop, beside the test's."""
    return (await asyncio.to_thread(run, *words)).status


async def test_a_user_template_is_applied_once(tmp_path, server, config):
    (tmp_path / "translating.py").write_text(SERVICE.replace("URL", server.url))
    config.write_text('[assistants.default]\nservice = "translating:service"\n')
    async with chatting(config) as user:
        await user.says("cat")
        await opens(user)
        assert field(user, "message").text == "cat"
        await user.press("s")
        await reruns(user)
    assert said(server) == ["Translate: cats"]


async def test_the_variables_of_a_run_of_a_prompt_are_edited(tmp_path, server, config):
    front = "---\ninput_variables:\n  - {name: tone, default: calm}\n---\n"
    (tmp_path / "prompts" / "poem.md").write_text(front + "A {{tone}} poem on {{topic}}")
    assert await command("run", "poem", "--var", "topic=rain", "--plain", "--trace", "t.json") == 0
    async with replaying(load_trace(tmp_path / "t.json").events, config) as user:
        await opens(user)
        assert not user.screen.query("#message")
        assert "Variable topic" in user.reads() and "Prompt prompts/poem.md" in user.reads()
        await user.press(*"ish", "tab", *"bows")
        await reruns(user)
    assert said(server) == ["A calmish poem on rainbows"]


async def test_an_edit_is_laid_on_the_file_as_it_is_saved_now(server, config, prompt):
    async with chatting(config) as user:
        await user.says("Hi")
        prompt.write_text("You work for {{shop}}. Be kind.")
        await opens(user)
        await user.press("tab", "!", "tab", *" Ok")
        await reruns(user)
        assert said(server) == ["You work for Acme!. Be kind. Ok", "Hi"]

        await opens(user, "e")  # the branch keeps its edit
        await user.press("?")
        await reruns(user)
        assert said(server) == ["You work for Acme!. Be kind. Ok", "Hi?"]

        prompt.write_text("Newer for {{shop}}.")
        await opens(user, "e")
        assert field(user, "system").text == "Newer for {{shop}}."
        assert "without this branch's edit" in user.reads()


async def test_an_edit_is_laid_on_the_system_text_that_the_config_has_now(tmp_path, server):
    async with chatting(config := write_project(tmp_path, server.url)) as user:
        await user.says("Hi")
        config.write_text(config.read_text().replace("Be brief.", "Be very brief."))
        await opens(user)
        assert field(user, "system").text == "Be very brief."


@pytest.mark.parametrize("saves", [True, False])
async def test_a_case_of_an_edited_branch_follows_the_file(tmp_path, config, prompt, saves):
    async with chatting(config) as user:
        await user.says("Hi")
        await opens(user)
        await user.press("tab", "tab", *" Ok")
        await reruns(user)
        await user.press("t")
        await user.sees("Which words")
        await user.press("enter")
        await user.sees("Save the edit in prompts/support.md")
        await user.press(*["down"] * saves, "enter")
        await user.sees("Test case saved")
    assert "You work" not in (tmp_path / "suites" / "saved.toml").read_text()
    assert prompt.read_text() == "You work for {{shop}}." + " Ok" * saves
    assert (await command("test") == 0) == saves
    prompt.write_text("You quit {{shop}}.")
    assert await command("test") == 1


async def test_using_an_edited_branch_never_saves_over_a_newer_file(server, config, prompt):
    async with chatting(config) as user:
        await user.says("Hi")
        await opens(user)
        await user.press("tab", "tab", "!")
        await reruns(user)
        prompt.write_text("Newer for {{shop}}.")
        await user.press("enter")
        await user.sees("Save the edit")
        await user.press("down", "enter")
        await user.sees("has changed since")
        await user.press("f1")
        await user.sees("Use the branch on the right", "PageView")
    assert prompt.read_text() == "Newer for {{shop}}."


@pytest.mark.parametrize(("size", "rows"), [((80, 24), 13), ((160, 50), 33)])
async def test_a_long_prompt_gets_the_rows_that_are_left(config, prompt, size, rows):
    prompt.write_text("\n".join(f"Rule {n} of {{{{shop}}}}" for n in range(60)))
    async with chatting(config, size) as user:
        await user.says("Hi")
        await opens(user)
        await user.until(lambda: field(user, "system").size.height >= rows)
        assert field(user, "retrieval").region.bottom < size[1]
        await user.press("tab", "tab", "f7")
        await user.until(lambda: field(user, "system").size.height == size[1])
        await user.press("escape")
        await user.until(lambda: rows <= field(user, "system").size.height < size[1] - 8)


async def test_the_lab_shows_and_sends_an_assistants_prompt_as_its_turn(server, config):
    config.write_text(config.read_text() + "max_tokens = 200\n")
    async with chatting(config) as user:
        await user.says("/tools email off")
        await user.press("ctrl+l")
        await user.sees("Runs as the assistant default, with the tools price.", "Messages")
        shown = user.reads("Messages")
        assert shown.index("system") < shown.index("You work for Acme.") < shown.index("user")
        await user.sees("the assistant's: 200", "#max_tokens")
        await user.press("!", "tab", "tab", *"Hi", "ctrl+r")
        await user.sees("Fine.")
    (request,) = server.requests
    assert [message["role"] for message in request["messages"]] == ["system", "user"]
    assert said(server) == ["You work for Acme.!", "Hi"]
    assert [tool["function"]["name"] for tool in request["tools"]] == ["price"]


@pytest.mark.parametrize("whole", [True, False])
async def test_t_keeps_a_later_turn_alone_or_with_its_conversation(tmp_path, config, whole):
    async with chatting(config) as user:
        await user.says("Hi")
        await user.says("Bye")
        await user.press("shift+tab", "t")
        await user.sees("Which words")
        await user.press(*"fine", "enter")
        await user.sees("All 2 turns up to here")
        await user.press(*["down"] * whole, "enter")
        await user.sees("Test case saved")
    saved = (tmp_path / "suites" / "saved.toml").read_text()
    assert (saved.count("[[cases.turns]]"), "history" in saved) == (2 * whole, not whole)
    assert await command("test") == 0


async def test_only_the_selected_steps_agent_gets_the_edited_prompt(server, config):
    function = {"name": "transfer_to_billing", "arguments": "{}"}
    tools = [{"type": "function", "function": {"name": "transfer_to_billing"}}]
    calls = [{"id": "c1", "type": "function", "function": function}]
    history = [
        {"role": "user", "content": "My bill?"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    ]
    server.replies += [completion(tool_calls=calls, finish_reason="tool_calls"), completion("9")]
    async with proxied(server.url) as proxy:
        for prompt, messages in (("Sort it.", history[:1]), ("Bill.", history)):
            messages = [{"role": "system", "content": prompt}, *messages]
            body = {"model": "m", "messages": messages, "tools": tools}
            await proxy.http.post("chat/completions", json=body)
    server.requests.clear()
    config.write_text(f'[models.m]\nmodel = "m"\nbase_url = "{server.url}"')
    async with replaying(proxy.trace.events, config) as user:
        await user.press("end")
        await opens(user, "e")
        await user.sees("System prompt of the agent billing")
        assert field(user, "system").text == "Bill."
        field(user, "system").text, field(user, "seed").value = "Bill kindly.", "1"
        await user.press("enter")
        await user.sees("Other agents share this turn")
        field(user, "seed").value = ""
        await reruns(user)
        assert len(server.requests) == 1
        assert server.requests[0]["messages"][0]["content"] == "Bill kindly."

        await opens(user, "e")  # the branch as a whole, which begins with the other agent
        assert field(user, "system").text == "Sort it."
        field(user, "system").text = "Sort well."
        server.replies.append(completion(tool_calls=calls, finish_reason="tool_calls"))
        await user.press("enter")
        await user.until(lambda: len(getattr(user.screen, "versions", ())) == 3)
    assert [request["messages"][0]["content"] for request in server.requests[1:]] == ["Sort well."]
