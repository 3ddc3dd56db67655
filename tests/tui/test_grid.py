import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from textual import events

from tests.support.screens import on_screen
from tests.support.server import calls, says, serve
from tests.support.suites import shop
from workbench.core.overrides import Overrides
from workbench.experiments.suites.grid import Grid, GridRow, GridRun
from workbench.experiments.suites.live import LiveOptions
from workbench.experiments.suites.stored_runs import load_run, past_runs
from workbench.experiments.suites.suite_files import load_suite
from workbench.project.config.paths import state_folder
from workbench.tui.grid.screen import GridScreen
from workbench.tui.grid.suites import SuiteRun
from workbench.tui.replay.screen import ReplayScreen

SUITE = 'expect.contains = "yes"\n' + "".join(
    f'[[cases]]\ninput = "{name}"\n' for name in ("both", "broken", "mended", "neither")
)
BOTH = Overrides(prompt="brief"), Overrides(prompt="kind")


def answer(request):
    system, asked = (message["content"] for message in request["messages"][:2])
    passing = ("both", "broken") if system == "Be brief." else ("both", "mended")
    return says(f"{'yes' if asked in passing else 'no'} to {asked}, {system[3:-1]}")


@pytest.fixture
def project(tmp_path):
    with serve(otherwise=answer) as server:
        yield shop(tmp_path, server, SUITE)


@asynccontextmanager
async def running(project, *variants, size=(120, 36), repeat=1):
    def screen(session):
        opened = session._open().project
        cases = load_suite(opened, project.folder / "suites/shop.toml")
        live = LiveOptions(variants=variants, jobs=1, repeat=repeat) if variants else None
        run = SuiteRun(opened, cases, live)
        return GridScreen(session, run.grid, run.fill)

    async with on_screen(screen, project.folder / "workbench.toml", size) as user:
        yield user


def showing(grid, size=(80, 24)):
    return on_screen(lambda session: GridScreen(session, grid), size=size)


def names(user):
    return [user.screen.grid.rows[row].name for row in user.screen.table.rows]


async def test_cells_fill_as_they_finish_and_a_stopped_run_is_kept(tmp_path):
    release = threading.Event()

    def slow(request):
        if request["messages"][1]["content"] == "mended":
            release.wait(60)
        return answer(request)

    with serve(otherwise=slow) as server:
        try:
            async with running(shop(tmp_path, server, SUITE), *BOTH) as user:
                await user.sees("4 of 8 done", "Activity")
                await user.sees("✗▼ no to broken, kind", "GridTable")
                assert "to mended" not in user.reads("GridTable")
                assert "100% 2/2" in user.reads("GridTable")
                await user.press("escape")
                await user.sees("4 not run", "Header")
        finally:
            release.set()
    [stored], _ = past_runs(state_folder(None))
    assert (stored.finished, stored.planned) == (4, 8)


async def test_filters_follow_the_baseline_and_the_words_to_find(project):
    async with running(project, *BOTH) as user:
        await user.sees("▲1 ▼1 within chance", "GridTable")
        await user.rests()
        shown = []
        for _ in range(4):
            await user.press("f")
            shown.append(names(user))
        assert shown[:3] == [["broken", "mended", "neither"], ["broken"], ["broken", "mended"]]
        assert len(shown[3]) == 4
        await user.press("3", "right", "b")
        assert names(user) == ["mended"]
        await user.press("1", "slash", *"YES", "space", *"ed,", "enter")
        assert names(user) == ["mended"]
        await user.press("slash", "x")
        await user.sees("No case matches.", "GridTable")
        await user.press("enter", "enter", "d", "n", "y", "down", "escape")
        await user.until(lambda: len(names(user)) == 4)


async def test_a_cell_opens_its_trace_and_its_diff(project):
    async with running(project, *BOTH) as user:
        await user.sees("no to neither, kind", "GridTable")
        await user.press("n")
        await user.sees('contains: The answer lacks "yes".', "PageView")
        assert "worse than column 1" in user.reads("PageView")
        await user.press("enter")
        await user.until(lambda: isinstance(user.screen, ReplayScreen))
        await user.sees("no to broken, kind", "Transcript")
        await user.press("escape")
        await user.until(lambda: isinstance(user.screen, GridScreen))
        await user.press("d")
        await user.sees("Side by side")
        assert "Be brief." in user.reads() and "Be kind." in user.reads()


async def test_one_column_is_held_against_the_recordings(project):
    await asyncio.to_thread(project.test, "--update")
    async with running(project, BOTH[1]) as user:
        await user.sees("no to neither, kind", "GridTable")
        await user.press("3")
        assert names(user) == ["broken"]
        await user.press("d")
        await user.sees("today's recording")
        assert "yes to broken, brief" in user.reads()
    async with running(project) as user:
        await user.sees("✗ no to neither, brief", "GridTable")
        await user.press("enter")
        await user.sees("yes to both, brief", "Transcript")


async def test_a_past_run_opens_alone_or_beside_this_one(project):
    await asyncio.to_thread(project.test, "--live", "--prompt", "brief", "-k", "b")
    async with running(project, BOTH[1]) as user:
        await user.sees("no to neither, kind", "GridTable")
        await user.rests()
        await user.press("a")
        await user.sees("2/2")
        await user.press("enter")
        await user.sees("✗▼ no to broken, kind", "GridTable")
        assert names(user) == ["both", "broken", "mended", "neither"]
        await user.press("w")
        await user.sees("To which file?")
        await user.enters(str(project.folder / "out"))
        await user.until((project.folder / "out.html").exists)
        assert "0 cases better, 1 worse" in (project.folder / "out.html").read_text()
        await user.press("ctrl+o")
        await user.sees("Past runs")
        await user.press("down", "enter")
        await user.sees("2 cases", "Header")
    assert len(load_run(state_folder(None), "last").rows) == 4


async def test_a_question_names_its_case_and_a_conversation_opens_whole(tmp_path):
    suite = '[[cases]]\nname = "Returns"\nturns = [{input = "Hello"}, {input = "Refund A."}]'
    with serve(says("Welcome."), calls("refund", order="A"), says("Refunded.")) as server:
        async with running(shop(tmp_path, server, suite), BOTH[0]) as user:
            await user.sees("Run the tool refund for the case “Returns”?")
            await user.enters("y")
            await user.sees("✓ Refunded.", "GridTable")
            assert "1 brief@1" in user.reads("GridTable") and "Welcome." in user.reads("PageView")
            await user.press("enter")
            await user.sees("2 turns", "Header")


async def test_a_resize_and_a_burst_of_keys_are_followed():
    grid = Grid([GridRow(name=name) for name in ("fondue", "other")], "ab")
    grid.add(GridRun(row=0, column=1, outcome="answered", answer="word " * 30))
    async with showing(grid) as user:
        await user.sees("● word", "GridTable")
        await user.pilot.resize_terminal(160, 50)
        await user.until(lambda: user.reads("GridTable").count("word") > 15)
        for key, character in [("slash", "/"), *zip("fond", "fond", strict=True), ("enter", None)]:
            user.app.post_message(events.Key(key, character))
        await user.sees("fond", "Input")
        await user.until(lambda: names(user) == ["fondue"])
        assert user.screen.filter == "all" and user.screen.search.display


async def test_repeats_show_the_miss_first():
    grid = Grid([GridRow(name="flaky")], ["a"], planned=3)
    for repeat, outcome in enumerate(("passed", "failed", "passed"), 1):
        grid.add(GridRun(row=0, column=0, repeat=repeat, outcome=outcome, answer=f"try {repeat}"))
    async with showing(grid) as user:
        await user.sees("✓✗✓ try 2", "GridTable")
        await user.press("full_stop")
        await user.sees("try 3", "PageView")
        await user.press("4")
        assert names(user) == ["flaky"]


@pytest.mark.parametrize("size", [(80, 24), (20, 8)])
async def test_totals_and_names_stay_in_sight_and_text_stays_text(size):
    odd = "[bold]\x1b[2J[@click=app.quit]日本語"
    grid = Grid((GridRow(name=f"case {n}", input=odd) for n in range(300)), [odd, *"bcdef"])
    for row in range(300):
        for column in range(6):
            grid.add(GridRun(row=row, column=column, outcome="passed", answer=f"{column} {odd}"))
    async with showing(grid, size) as user:
        first = user.reads()
        assert user.screen.max_scroll_y == 0 or size != (80, 24)
        await user.press("pagedown", "end", *["right"] * 5, "z", "z", "z")
        last = user.reads("GridTable")
    assert "\x1b" not in first + last
    if size == (80, 24):
        assert "[bold]␛[2J[@click=app.quit]日本語" in first
        assert "100% 300/300" in last and "case 299" in last and "4–6 of 6" in last
