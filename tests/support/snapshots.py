"""Screens as small text files: their characters, and the style of each cell in both themes.

`UPDATE_SNAPSHOTS=1 uv run pytest tests/tui/test_snapshots.py` rewrites them, and leaves a picture
of every screen in build/screens/. It redraws the manual's pictures, with test_walkthroughs.py.
"""

import difflib
import itertools
import os
import random
import re
import time
from pathlib import Path
from types import SimpleNamespace

from textual.widgets import Input, TextArea

from workbench.core import gate
from workbench.interop.proxy import calls, chat_calls, held_call, hold_router
from workbench.project import conversation
from workbench.tui import themes
from workbench.tui.browser import trace_list

ROOT = Path(__file__).parents[2]
SIZES = (80, 24), (160, 50)
PICTURE_SIZE = 120, 32
UPDATING = bool(os.environ.get("UPDATE_SNAPSHOTS"))
_NOON = 1_773_576_000  # 2026-03-15 12:00 UTC
_PORT = re.compile(r"(?<=127\.0\.0\.1:)\d{5}")
_TICK = 1 / 32


def hold_still(monkeypatch):
    """Make times, ids and colours the same in every run. The clock ticks once for each event."""
    ticks, chance = itertools.count(), random.Random(0)
    clock = SimpleNamespace(
        time=lambda: _NOON + next(ticks) * _TICK,
        monotonic=time.monotonic,
        localtime=lambda moment=_NOON: time.gmtime(moment),
        strftime=time.strftime,
    )
    latest = _NOON

    def now():
        """The lab renders its preview outside any invocation, and may do so while one runs."""
        nonlocal latest
        if gate.current_context():
            latest = clock.time()
        return latest

    monkeypatch.setattr(gate, "_now", now)
    # How often progress is reported depends on the machine.
    monkeypatch.setattr(gate, "report_progress", lambda *_, **__: None)
    for module in ("preview", "trace_list"):
        monkeypatch.setattr(f"{trace_list.__package__}.{module}.time", clock)
    for module in (calls, chat_calls, hold_router, held_call):
        monkeypatch.setattr(module, "time", clock)
    for module in (gate, conversation):
        monkeypatch.setattr(module, "os", SimpleNamespace(urandom=chance.randbytes))
    for field in (Input, TextArea):
        monkeypatch.setattr(field.cursor_blink, "_default", False)
    for name in ("NO_COLOR", "TEXTUAL_THEME", "COLORFGBG"):
        monkeypatch.delenv(name, raising=False)


async def matches(user, name):
    """Hold the top screen against its snapshot at both sizes."""
    shown, pictures = [], {}
    snapshot = ROOT / "tests/tui/snapshots" / f"{name}.txt"
    expected, deadline = "" if UPDATING else snapshot.read_text("utf-8"), time.monotonic() + 30

    def is_expected(rows):
        parts = [_text(row).rstrip() for row in rows], _styles(rows)
        return all("\n".join(lines) in expected for lines in parts)

    for width, height in SIZES:
        await user.pilot.resize_terminal(width, height)
        for theme in (themes.DARK, themes.LIGHT):
            user.app.theme = theme.name
            rows = await _settled(user)
            while not (UPDATING or is_expected(rows) or time.monotonic() > deadline):
                rows = await _settled(user)  # a screen also holds still while it awaits a thread
            title = f"{width}x{height}-{'dark' if theme.dark else 'light'}"
            pictures[f"{name}-{title}.svg"] = (
                user.app.export_screenshot(title="workbench") if UPDATING else None
            )
            if theme.dark:
                shown += [f"== {width}x{height}", *(_text(row).rstrip() for row in rows)]
                characters = list(map(_text, rows))
            assert list(map(_text, rows)) == characters, "A theme changes only the colours."
            shown += [f"== {title}", *_styles(rows)]
    text = "\n".join([*shown, ""])
    if UPDATING:
        _write(snapshot, text)
        for file, svg in pictures.items():
            _write(ROOT / "build/screens" / file, svg)
    kept = snapshot.read_text("utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(kept, text.splitlines(), n=0, lineterm=""))
    assert not changes, f"{changes}\n\n{__doc__}"


async def draw_picture(user, name):
    """Save the top screen as a picture of the manual, if the snapshots are being updated."""
    if UPDATING:
        await user.pilot.resize_terminal(*PICTURE_SIZE)
        user.app.theme = themes.DARK.name
        await _settled(user)
        _write(ROOT / "docs/images" / f"{name}.svg", user.app.export_screenshot(title="workbench"))


async def _settled(user):
    """Return the screen's rows, once two looks at it agree."""
    user.app.clear_notifications()
    before = None
    for _ in range(50):
        await user.pilot.pause(0.03)
        rows = [list(strip) for strip in user.screen._compositor.render_strips()]
        if rows == before:
            return rows
        before = rows
    raise AssertionError("The screen never came to rest.")


def _text(row):
    return _PORT.sub("12345", "".join(segment.text for segment in row))


def _styles(rows):
    """List the styles, and then each row as runs: `12b` is twelve cells of the style b."""
    keys, lines = {}, []
    for row in rows:
        runs = itertools.groupby((segment for segment in row if segment.text), _style)
        cells = [(sum(part.cell_length for part in parts), style) for style, parts in runs]
        lines.append(" ".join(f"{n}{keys.setdefault(s, _key(len(keys)))}" for n, s in cells))
    repeats = ((line, len(list(same))) for line, same in itertools.groupby(lines))
    legend = [f"{key}: {style}" for style, key in keys.items()]
    return [*legend, *(line + f" ×{times}" * (times > 1) for line, times in repeats)]


def _style(segment):
    style = segment.style
    colours = (style.color, style.bgcolor) if style else (None, None)
    fore, back = (colour.get_truecolor().hex if colour else "default" for colour in colours)
    flags = [f for f in ("bold", "dim", "italic", "underline", "reverse") if getattr(style, f, 0)]
    if segment.text.isspace() and not {"underline", "reverse"} & {*flags}:
        return f"on {back}"
    return " ".join([*flags, fore, "on", back])


def _key(number):
    return chr(97 + number % 26) * (number // 26 + 1)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = re.sub(r"terminal-\d+", "screen", text)  # Rich names a picture's styles by its text
    path.write_text(_PORT.sub("12345", text), "utf-8", newline="\n")
