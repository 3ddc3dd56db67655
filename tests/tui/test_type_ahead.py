"""Keys that come before the screen is ready, or faster than it takes them."""

import inspect
from contextlib import closing
from pathlib import Path

from textual.events import Key, Paste
from textual.widgets import Input

from tests.support.screens import User, chatting, write_project
from tests.support.server import says, serve
from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.chat.screen import ChatScreen


def burst(app, *keys):
    for key in keys:
        app.post_message(Key(key, key if len(key) == 1 else None))


async def test_what_is_typed_before_the_first_paint_is_sent(tmp_path):
    class TypedAhead(WorkbenchApp):
        CSS_PATH = Path(inspect.getfile(WorkbenchApp)).parent / WorkbenchApp.CSS_PATH

        def on_load(self):
            burst(self, *"Hi")
            self.post_message(Paste(" there"))
            burst(self, "enter", *"So")

    with (
        serve(says("Fine.")) as server,
        closing(Project(write_project(tmp_path, server.url))) as project,
    ):
        app = TypedAhead(lambda: ChatScreen(Session(lambda: Conversation(project))))
        async with app.run_test() as pilot:
            await User(pilot).sees("Fine.", "Transcript")
            await User(pilot).sees("So", "Editor")
    assert server.requests[0]["messages"][-1]["content"] == "Hi there"


async def test_a_burst_of_keys_keeps_its_order(tmp_path):
    with serve(says("Fine.")) as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            burst(user.app, *"acx", "backspace", "left", "b", "end", "ctrl+j", "d", "enter")
            await user.sees("Fine.", "Transcript")
    assert server.requests[0]["messages"][-1]["content"] == "abc\nd"


async def test_a_burst_keeps_its_order_in_a_field_of_one_line(tmp_path):
    with serve() as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            await user.press("ctrl+t")
            await user.until(lambda: isinstance(user.app.focused, Input))
            burst(user.app, *"acx", "backspace", "left", "b", "end", "d")
            await user.until(lambda: user.app.focused.value == "abcd")
