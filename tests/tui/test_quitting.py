"""Work that is still ending when the app quits."""

from contextlib import suppress

import pytest
from textual.css.query import NoMatches
from textual.screen import Screen
from textual.widgets import Label
from textual.worker import WorkerFailed

from workbench.tui.app import WorkbenchApp


class LateScreen(Screen):
    def compose(self):
        yield Label("Here")

    async def on_unmount(self):
        with suppress(WorkerFailed):
            await self.app.run_worker(self.finish()).wait()

    async def finish(self):
        self.query_one(Label).update("Too late")


async def test_an_update_to_a_widget_that_has_gone_is_no_crash():
    app = WorkbenchApp(Screen)
    async with app.run_test() as pilot:
        await app.push_screen(LateScreen())
        await pilot.pause()
    assert not app.return_code


async def test_a_missing_widget_is_still_a_fault_while_the_app_runs():
    app = WorkbenchApp(Screen)
    with pytest.raises(NoMatches):
        async with app.run_test() as pilot:
            app.call_later(app.query_one, Label)
            await pilot.pause()
