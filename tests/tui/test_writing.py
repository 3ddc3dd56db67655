"""The chat's editor: paths, the queue, and keys that must not turn letters into shortcuts."""

import threading

import pytest
from textual.drivers.headless_driver import HeadlessDriver
from textual.events import Paste

from tests.support.screens import chatting, write_project
from tests.support.server import DONE, delta, error, finish, says, serve


@pytest.fixture
def server():
    with serve(otherwise=says("Fine.")) as server:
        yield server


@pytest.fixture
def config(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "my plan.txt").write_text("the attached words")
    (tmp_path / "notes" / "more.txt").write_text("other words")
    return write_project(tmp_path, server.url)


def asked(server):
    return [str(request["messages"][-1]["content"]) for request in server.requests]


async def test_typing_goes_on_after_the_timeline_is_shown_and_hidden(config):
    async with chatting(config) as user:
        await user.says("Hello")
        await user.press("f7", "e", "t")
        await user.sees("chat", "Timeline")
        await user.press("shift+tab", "f7", "c")
        assert user.screen.editor.text == "etc"


async def test_tab_completes_the_path_after_attach_and_never_leaves_a_command(server, config):
    async with chatting(config) as user:
        await user.press(*"/at", "tab", "space", "n", "tab", "tab")
        assert user.screen.editor.text == "/attach notes/m"
        await user.sees("more.txt my plan.txt", "Editor")
        await user.press("x", "tab")
        await user.sees("no such file", "Editor")
        await user.press("backspace", "y", "tab", "enter")
        await user.sees("1 attachment: my plan.txt", "Editor")


async def test_a_typed_at_path_attaches_the_file_once(server, config):
    server.replies.append(error(400, "not now"))
    async with chatting(config) as user:
        await user.press(*"@n", "tab", *"my", "tab", "question_mark")
        assert user.screen.editor.text == r"@notes/my\ plan.txt?"
        for _ in range(2):  # it fails, comes back to the editor, and is sent again
            await user.press("enter")
            await user.rests()
        await user.says("Ask @ada about @notes/gone.txt")
        assert "no file notes/gone.txt" in user.reads("Transcript")
        assert "no file ada" not in user.reads("Transcript")
    assert [text.count("the attached words") for text in asked(server)] == [1, 1, 0]


async def test_a_pasted_at_path_attaches_nothing_even_when_recalled(server, config):
    async with chatting(config) as user:
        user.app.post_message(Paste("Send me @notes/more.txt"))
        await user.until(lambda: user.screen.editor.text)
        for keys in (("full_stop", "enter"), ("up", "enter")):
            await user.press(*keys)
            await user.rests()
    assert asked(server) == ["Send me @notes/more.txt."] * 2


async def test_enter_during_an_answer_queues_the_message(tmp_path):
    released = threading.Event()

    def answer(request):
        released.wait(30)
        return says(f"Answer {len(request['messages']) // 2}.")

    with serve(otherwise=answer) as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            for text in ("one", "two", "three"):
                await user.enters(text)
            await user.sees("2 queued: two", "Editor")
            released.set()
            await user.sees("Answer 3.", "Transcript")
            assert "queued" not in user.reads("Editor")
    said = [message["content"] for message in server.requests[-1]["messages"]]
    assert said[1:] == ["one", "Answer 1.", "two", "Answer 2.", "three"]


@pytest.mark.parametrize(("reason", "words"), [("length", "cut off"), ("content_filter", "filter")])
async def test_an_answer_that_is_not_whole_is_marked(server, config, reason, words):
    server.replies.append([delta(content="It was a dark and"), finish(reason), DONE])
    async with chatting(config, size=(80, 24)) as user:
        await user.says("Tell")
        marked = [line for line in user.reads("Transcript").splitlines() if "■" in line]
        assert words in marked[0]


async def test_the_terminal_is_told_to_send_text_as_text(config, monkeypatch):
    """Else a phrase from an input method comes as an escape too long for Textual to read."""
    written = []
    monkeypatch.setattr(HeadlessDriver, "write", lambda driver, data: written.append(data))
    async with chatting(config) as user:
        assert written.count("\x1b[=1;1u") == 1
        user.app.app_resume_signal.publish(user.app)  # as after $EDITOR
        await user.until(lambda: written.count("\x1b[=1;1u") == 2)


async def test_a_click_presses_a_named_key_or_closes_a_dialog(config):
    async with chatting(config) as user:
        await user.pilot.click("KeyBar", offset=(2, 0))
        await user.sees("tools off", "Header")
        await user.press("f1")
        await user.sees("Writing", "PageView")
        await user.pilot.click(offset=(0, 0))
        await user.until(lambda: len(user.app.screen_stack) == 1)
