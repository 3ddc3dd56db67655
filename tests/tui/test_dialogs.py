from textual.screen import Screen

from tests.support.screens import User
from workbench.tui.app import WorkbenchApp
from workbench.tui.dialogs.picker import Picker, PickerOption
from workbench.tui.widgets.items import field
from workbench.tui.widgets.strips import draw


class Hurried(Picker):
    def on_mount(self):
        self.call_next(self.action_move, 1)
        self.call_next(self.on_input_submitted)


async def test_a_picker_takes_keys_before_it_is_painted():
    chosen = []
    async with WorkbenchApp(Screen).run_test() as pilot:
        pilot.app.push_screen(
            Hurried("Leave?", [PickerOption("save"), PickerOption("drop")]), chosen.append
        )
        await User(pilot).until(lambda: chosen)
    assert chosen == ["drop"]


def test_a_long_value_wraps_under_itself():
    first, second = (line.text for line in draw(field("tools", "alpha, beta").renderable, 27))
    assert first.index("alpha") == second.index("beta")
