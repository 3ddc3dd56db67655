import sys
from contextlib import asynccontextmanager, closing, nullcontext

from textual.screen import Screen

from tests.support.cli import write_project
from tests.support.screens import User
from tests.support.server import HANG, delta, says, serve
from workbench.project.project import Project
from workbench.tui.app import WorkbenchApp
from workbench.tui.lab.screen import LabScreen

FILES = {
    "prompts/ask.md": "---\ntemperature: 0 # cold\n---\n[b]\x1b About {{topic}}",
    "prompts/Poem/skprompt.txt": "On {{$input}}",
}


@asynccontextmanager
async def in_lab(folder, server, prompt=None, size=(120, 36)):
    with closing(
        Project(write_project(folder, server.url, files=FILES) / "workbench.toml")
    ) as project:
        app = WorkbenchApp(Screen)
        async with app.run_test(size=size, notifications=True) as pilot:
            await app.push_screen(LabScreen(project, prompt))
            yield User(pilot)


async def test_typing_shows_the_messages_and_two_runs_are_compared(tmp_path):
    with serve(says("Rain is wet."), says("Rain is cold.")) as server:
        async with in_lab(tmp_path, server, "ask") as user:
            await user.sees("[b]␛ About ‹topic›", "Messages")
            assert "\x1b" not in user.reads()
            await user.rests()
            await user.press("tab", "x")
            await user.sees("About x", "Messages")
            await user.press("ctrl+r")
            await user.sees("Rain is wet.")
            await user.rests()
            user.screen.query_one("#temperature").value = "0.7"
            await user.sees("temperature: 0.7 # cold", "SourceArea")
            await user.press("ctrl+r")
            await user.sees("Rain is cold.")
            await user.rests()
            runs = user.screen.runs
            answers = [box.items[-1].renderable for box in (runs.previous, runs.latest)]
            assert [{a.plain[s.start : s.end] for s in a.spans} for a in answers] == [
                {"wet"},
                {"cold"},
            ]
            await user.press("ctrl+s")
            await user.rests()
    assert [request["temperature"] for request in server.requests] == [0, 0.7]
    saved = (tmp_path / "prompts" / "ask.md").read_text()
    assert saved == FILES["prompts/ask.md"].replace("0 #", "0.7 #")


async def test_a_fault_a_stop_and_leaving_with_edits_on_a_small_screen(tmp_path):
    with serve([delta(content="Roses"), HANG]) as server:
        async with in_lab(tmp_path, server, size=(80, 24)) as user:
            await user.sees("Poem")
            await user.enters("Poem")
            await user.sees("On ‹input›", "Messages")
            await user.rests()
            await user.press("tab", "x", "shift+tab", "ctrl+r")
            await user.sees("Roses")
            await user.press("escape")
            await user.sees("Stopped.")
            await user.rests()
            await user.press("f2", "{")
            await user.sees("✗ prompts/Poem/config.json:1:2", "Messages")
            await user.press("escape")
            await user.sees("Not saved: Poem")
            await user.press("down", "enter")
            await user.until(lambda: len(user.app.screen_stack) == 1)
    assert not (tmp_path / "prompts" / "Poem" / "config.json").exists()


async def test_typing_starts_below_the_front_matter(tmp_path):
    with serve() as server:
        async with in_lab(tmp_path, server, "ask") as user:
            await user.sees("About ‹topic›", "Messages")
            await user.press("!")
            await user.sees("About ‹topic›!", "Messages")


async def test_editing_outside(tmp_path, monkeypatch):
    script = "import sys; open(sys.argv[1], 'a').write(' in {{style}}')"
    monkeypatch.setenv("VISUAL", f'{sys.executable} -c "{script}"')
    monkeypatch.setattr(WorkbenchApp, "suspend", lambda app: nullcontext())  # there is no terminal
    with serve() as server:
        async with in_lab(tmp_path, server, "ask") as user:
            await user.sees("‹topic›", "Messages")
            await user.press("ctrl+e")
            await user.sees("‹topic› in ‹style›", "Messages")
            monkeypatch.setenv("VISUAL", "no-such-editor")
            await user.press("ctrl+e")
            await user.sees("'no-such-editor' was not found")


async def test_quitting_asks_about_unsaved_edits(tmp_path):
    with serve() as server:
        async with in_lab(tmp_path, server, "ask") as user:
            await user.sees("About ‹topic›", "Messages")
            await user.press("!", "ctrl+q")
            await user.sees("Not saved: ask")
            await user.press("enter")
            await user.until(lambda: "!" in (tmp_path / "prompts/ask.md").read_text())
