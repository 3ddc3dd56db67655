"""A large paste: from the terminal, through a text field, to the model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from textual.app import App
from textual.events import Key, Paste
from textual.widgets import Input
from textual.widgets.text_area import Selection

from tests.support.screens import User, chatting, write_project
from tests.support.server import says, serve
from workbench.tui.paste_parser import PasteParser
from workbench.tui.widgets import plain_area
from workbench.tui.widgets.plain_area import PlainArea
from workbench.tui.widgets.soft_wrap import wrap


@pytest.mark.parametrize("size", [1, 4, 7, 4096])
def test_a_paste_is_one_event_wherever_the_reads_end(size):
    typed, parser = "a\x1b[200~one\rtwo three\x1b[201~b\x1b[200~four\x1b[201~", PasteParser()
    events = [e for at in range(0, len(typed), size) for e in parser.feed(typed[at : at + size])]
    assert [e.key if isinstance(e, Key) else [e.text] for e in events] == [
        *("a", ["one\rtwo three"], "b", ["four"])
    ]


def test_an_escape_in_a_paste_is_no_key():
    (paste,) = PasteParser().feed("\x1b[200~\x1b[31mred\x1b[0m\x1b[201~")
    assert paste.text == "\x1b[31mred\x1b[0m"


@given(st.text("ab 日é\u0301", max_size=60), st.integers(2, 12))
def test_rows_fit_and_lose_nothing(line, width):
    rows = wrap(line, width)
    assert "".join(rows) == line and max(map(cell_len, rows)) <= width


def test_rows_break_between_words():
    assert wrap("one two three\n日本語です", 8) == ["one two ", "three", "日本語で", "す"]


@pytest.mark.parametrize("part", ["A line of a log.\n", "one long line ", "日本語\t"])
async def test_a_large_paste_is_shown_and_sent_whole(tmp_path, part):
    text = f"START{part * (200_000 // len(part))}END"
    with serve(otherwise=says("Fine.")) as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            user.app.post_message(Paste(text))
            await user.sees("D", "Editor")
            await user.press("!", "enter")
            await user.sees("Fine.", "Transcript")
            await user.sees("more characters", "Transcript")
    assert server.requests[0]["messages"][-1]["content"] == f"{text}!"


async def test_a_field_of_one_line_refuses_a_large_paste(tmp_path):
    with serve() as server:
        async with chatting(write_project(tmp_path, server.url)) as user:
            await user.press("ctrl+f")
            await user.until(lambda: isinstance(user.app.focused, Input))
            for text in ("x" * 10_001, "short"):
                user.app.post_message(Paste(text))
            await user.sees("Nothing was pasted")
            await user.until(lambda: user.app.focused.value == "short")


async def test_edits_keep_the_rows_right_and_a_long_line_looks_like_any_other(monkeypatch):
    area = PlainArea("first\n" + "some 日本\twords\x07 " * 9 + "\n\nlast", show_line_numbers=True)
    async with App().run_test(size=(40, 20)) as pilot:
        await pilot.app.mount(area)
        area.cursor_blink = area.highlight_cursor_line = False
        area.focus()
        area.selection = Selection((1, 3), (1, 50))
        await pilot.pause()

        def cells():
            strips = [area.render_line(y) for y in range(area.size.height)]
            return [[(c, part.style) for part in strip for c in part.text] for strip in strips]

        usual = cells()
        monkeypatch.setattr(plain_area, "_LONG_LINE", 20)
        assert cells() == usual

        keys = "enter x down end delete up up backspace ctrl+z ctrl+z ctrl+y f7 y ctrl+z"
        for key in keys.split():
            await pilot.press(key)
            edited = User(pilot).reads("PlainArea")
            area.wrapped_document.wrap(area.wrap_width)
            area.notify_style_update()
            area.refresh()
            assert User(pilot).reads("PlainArea") == edited
        assert "words␇" in edited
