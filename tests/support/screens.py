"""Driving the TUI through Textual's pilot."""

import asyncio
from contextlib import asynccontextmanager, closing

from workbench.project.conversation import Conversation
from workbench.project.project import Project
from workbench.tui.app import WorkbenchApp
from workbench.tui.background.session import Session
from workbench.tui.chat.editor import Editor
from workbench.tui.chat.paths import mentions
from workbench.tui.chat.screen import ChatScreen
from workbench.tui.replay.screen import ReplayScreen

PATIENCE = 60
TOOLS = '''
from pathlib import Path
from workbench.tools.functions import tool

@tool
def price(seats: int) -> int:
    """The monthly price of some seats."""
    with (Path(__file__).parent / "priced.log").open("a") as log:
        log.write(f"{seats}\\n")
    return seats * 23

@tool(approval=True)
def email(to: str) -> str:
    """Send a mail."""
    return f"sent to {to}"
'''


def write_project(folder, url, assistant="", more=""):
    (folder / "tools").mkdir(exist_ok=True)
    (folder / "tools" / "shop.py").write_text(TOOLS)
    config = folder / "workbench.toml"
    config.write_text(
        f'[models.work]\nbase_url = "{url}"\nmodel = "m"\n'
        f'[assistants.default]\nmodel = "work"\nsystem = "Be brief."\n{assistant}\n{more}'
    )
    return config


class User:
    """Presses keys and reads the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return self.app.screen

    def reads(self, selector=None):
        """Return what one widget shows, or the whole top screen."""
        if selector is None:
            shown = [w for w in self.screen.query("*") if w.region and w.is_on_screen]
            return "\n".join(_text(widget) for widget in shown)
        return _text(self.screen.query_one(selector))

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition):
        """Let the app work until `condition` holds."""
        try:
            async with asyncio.timeout(PATIENCE):
                while not condition():
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise AssertionError(f"It never came about. The screen:\n{self.reads()}") from None

    async def sees(self, words, selector=None):
        await self.until(
            lambda: (
                (selector is None or self.screen.query(selector)) and words in self.reads(selector)
            )
        )

    async def rests(self):
        """Wait for the workers, and for those that they start."""
        await self.pilot.pause(0)
        await self.until(lambda: all(worker.is_finished for worker in self.app.workers))
        await self.pilot.pause(0)

    async def enters(self, text):
        """Put `text` in the focused field as if it was typed, and press Enter."""
        await self.until(lambda: self.app.focused)  # a dialog takes the focus after it opens
        field = self.app.focused
        if isinstance(field, Editor):
            field.write(Editor.Submitted(text, True, tuple(mentions(text))))
        else:
            field.value = text
        await self.press("enter")

    async def says(self, text):
        await self.enters(text)
        await self.rests()


def _text(widget):
    return "\n".join(strip.text for strip in widget.render_lines(widget.outer_size.region))


@asynccontextmanager
async def on_screen(make_screen, config=None, size=(120, 36)):
    with closing(Project(config)) as project:
        app = WorkbenchApp(lambda: make_screen(Session(lambda: Conversation(project))))
        async with app.run_test(size=size, notifications=True) as pilot:
            yield User(pilot)


@asynccontextmanager
async def chatting(config, size=(120, 36)):
    async with on_screen(ChatScreen, config, size) as user:
        await user.sees("memory on", "Header")
        await user.rests()
        yield user


@asynccontextmanager
async def replaying(events, config=None, size=(120, 36)):
    async with on_screen(lambda s: ReplayScreen(events, "trace.json", s), config, size) as user:
        await user.rests()
        yield user
