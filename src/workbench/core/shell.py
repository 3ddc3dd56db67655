"""Command lines as the user's shell writes them: by the rules of POSIX, or those of Windows."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable


def _is_windows() -> bool:
    return sys.platform == "win32"


def quoted(word: str) -> str:
    """cmd.exe does not know single quotes. Double quotes work in PowerShell too."""
    if not _is_windows():
        return shlex.quote(word)
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # Backslashes are plain, but for those before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda m: m[1] * 2 + m[2].replace('"', '\\"'), word) + '"'


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quoted, words))


def split_command_line(line: str) -> list[str]:
    """Raises ValueError if a quote is left open."""
    if not _is_windows():
        return shlex.split(line)

    def for_shlex(found: re.Match[str]) -> str:
        return found[0] if found[1] else found[0] * 2

    lexer = shlex.shlex(re.sub(r'\\+(")?', for_shlex, line), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'
    return list(lexer)
