"""Model calls that a module makes as it is imported, which belong to no test's recording."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.interop.proxy.interception import intercepting
from workbench.pytest_plugin.unrecordable import Refusals, watching, why_unrecordable


@contextmanager
def refusing_calls(refusals: Refusals, unmarked: Path | None = None) -> Iterator[None]:
    """`unmarked` is a test module without the marker. Its own calls are its own business."""
    importer = threading.get_ident()  # it may wait for another thread, which makes the call

    def check(method: str, url: str, read_body: Callable[[], object]) -> None:
        if refusals.lets_pass(url) or not why_unrecordable(method, url, read_body):
            return
        file, line = _importing(importer)
        if unmarked is None or file != unmarked:
            place = f"{file.name}, line {line}," if file else "a thread"
            why = f"{place} makes it during an import. Move it into a test or a fixture"
            refusals.refuse(url, why)

    with intercepting(check), watching(check):
        yield


def _importing(thread: int) -> tuple[Path | None, int]:
    for frame, line in traceback.walk_stack(sys._current_frames()[thread]):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
            return Path(frame.f_code.co_filename), line
    return None, 0
