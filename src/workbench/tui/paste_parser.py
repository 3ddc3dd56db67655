"""Reading a paste from the terminal in one piece."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.events import Paste
from textual.message import Message


class PasteParser(XTermParser):
    """Textual's reads a paste letter by letter, and takes an escape in it for a key."""

    _pasted: list[str] | None = None
    _held = ""
    """The last characters read, which may be the beginning of the end."""

    def feed(self, data: str) -> Iterable[Message]:
        if not data:  # the end of input
            yield from super().feed(data)
        while data:
            if self._pasted is None:
                before, start, data = data.partition(BRACKETED_PASTE_START)
                yield from super().feed(before + start)
                self._pasted = [] if start else None
                continue
            text, end, data = (self._held + data).partition(BRACKETED_PASTE_END)
            certain = len(text) if end else max(len(text) - len(BRACKETED_PASTE_END), 0)
            self._pasted.append(text[:certain])
            self._held = text[certain:]
            if end:
                whole, self._pasted = "".join(self._pasted).replace("\x00", ""), None
                for event in super().feed(end):
                    yield Paste(event.text + whole) if isinstance(event, Paste) else event


def read_pastes_whole() -> None:
    """Textual's drivers have no setting for their parser."""
    if sys.platform == "win32":
        from textual.drivers import win32 as driver
    else:
        from textual.drivers import linux_driver as driver
    vars(driver)["XTermParser"] = PasteParser
