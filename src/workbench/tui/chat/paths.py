"""File paths in what is typed: after `/attach`, and as `@path` in a message."""

from __future__ import annotations

import os
import re

_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_BEING_TYPED = re.compile(r"(?<!\S)@((?:\\ |\S)*)\Z")
_PUNCTUATION = ".,;:!?)'\"。，？！"
_LONGEST_PATH = 4_096


def mentions(text: str) -> list[str]:
    """Return the words after each `@` that begins a word, once each."""
    return list(dict.fromkeys(word.replace("\\ ", " ") for word in _MENTION.findall(text)))


def mentioned_file(word: str) -> str | None:
    """Return the file that a mention names, without the punctuation of its sentence."""
    paths = (word, word.rstrip(_PUNCTUATION))
    return next((path for path in paths if os.path.isfile(os.path.expanduser(path))), None)


def looks_like_path(word: str) -> bool:
    """Whether this is more likely a mistyped file than somebody's name."""
    return bool(set("./") & set(word.rstrip(_PUNCTUATION)))


def complete(before_cursor: str, *, is_command: bool) -> tuple[str, list[str]] | None:
    """Return what to insert and the names that fit, or None if no path is being typed."""
    command, space, argument = before_cursor.partition(" ")
    if is_command and space and command.lower() == "/attach":
        return _complete(argument.lstrip())
    if mention := _BEING_TYPED.search(before_cursor[-_LONGEST_PATH:]):
        rest, names = _complete(mention[1].replace("\\ ", " "))
        return rest.replace(" ", "\\ "), names
    return None


def _complete(typed: str) -> tuple[str, list[str]]:
    folder, start = os.path.split(typed)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            names = sorted(
                entry.name + "/" * entry.is_dir()
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
    except (OSError, ValueError):
        return "", []
    shared = os.path.commonprefix(names)  # noqa: RUF071 (letter by letter is what Tab does)
    return shared[len(start) :], names
