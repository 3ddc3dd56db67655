"""A message with what was piped in."""

from __future__ import annotations

import sys
import threading

from workbench.core.errors import UsageError
from workbench.storage.stdin import standard_input

_PATIENCE_SECONDS = 2
_WAITING = (
    "Waiting for standard input to end, since piped text is part of the message. "
    "To go without, add {} to the command."
)


def with_piped_input(text: str) -> str:
    from workbench.project.conversation import MAX_MESSAGE_CHARACTERS
    from workbench.storage.files import decode_text

    piped = ""
    if standard_input() is not None and not standard_input().isatty():
        data = _read(MAX_MESSAGE_CHARACTERS + 1)
        if len(data) > MAX_MESSAGE_CHARACTERS:
            limit = MAX_MESSAGE_CHARACTERS // 1_000_000
            raise UsageError(f"The piped input is larger than the limit of {limit} MB.")
        piped = decode_text(data, "The piped input").strip("\n")
    if message := "\n\n".join(part for part in (text, piped) if part.strip()):
        return message
    raise UsageError(
        'There is nothing to ask. Write workbench ask "your question", or pipe text in.'
    )


def _read(limit: int) -> bytes:
    """An idle pipe cannot be told from a slow one, whose text must not be dropped. So wait."""
    words = _WAITING.format("< NUL" if sys.platform == "win32" else "< /dev/null")
    notice = threading.Timer(_PATIENCE_SECONDS, lambda: print(words, file=sys.stderr, flush=True))
    notice.start()
    try:
        return standard_input().buffer.read(limit)
    finally:
        notice.cancel()
