"""What is said of a stored invocation after it ran: a person's mark, and its case's outcome."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from workbench.core.errors import UsageError
from workbench.core.text import caseless, one_line
from workbench.storage.database import Connection
from workbench.traces.entries import searchable, storable

Marked: TypeAlias = Literal["good", "bad"]

_LONGEST_TAG = 40


@dataclass(frozen=True)
class Mark:
    """A person's opinion of a turn. Any of the three may stand alone."""

    marked: Marked | None = None
    note: str | None = None
    tags: tuple[str, ...] = ()


def read_tags(texts: Iterable[str]) -> tuple[str, ...]:
    """Return each tag once. Commas and spaces part them; letter case and a `#` do not count."""
    tags: dict[str, str] = {}
    for text in texts:
        for word in storable(unicodedata.normalize("NFC", text)).replace(",", " ").split():
            tag = word.lstrip("#")
            if not tag or len(tag) > _LONGEST_TAG or one_line(tag) != tag:
                raise UsageError(
                    f"{one_line(word)!r} is not a tag. A tag is one word of up to {_LONGEST_TAG} "
                    "characters, such as wrong-price."
                )
            tags.setdefault(caseless(tag), tag)
    return tuple(tags.values())


def tag_key(tag: str) -> str:
    """Return what the column `tag_keys` holds for one tag."""
    return f"\n{searchable(tag.lstrip('#'))}\n"


def read_mark(connection: Connection, id: str) -> Mark:
    query = "SELECT marked, note, tags FROM marks WHERE trace = ?"
    for marked, note, tags in connection.execute(query, (id,)).fetchall():
        return Mark(marked, note, tuple((tags or "").split()))
    return Mark()


def write_mark(connection: Connection, id: str, mark: Mark) -> None:
    tags = " ".join(mark.tags)
    connection.execute(
        "INSERT INTO marks (trace, marked, note, tags, tag_keys, mark_words)"
        " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (trace) DO UPDATE SET marked = excluded.marked,"
        " note = excluded.note, tags = excluded.tags, tag_keys = excluded.tag_keys,"
        " mark_words = excluded.mark_words",
        (
            id,
            mark.marked,
            mark.note,
            tags or None,
            "".join(map(tag_key, mark.tags)),
            searchable(f"{mark.note or ''}\n{tags}"),
        ),
    )


def write_outcome(connection: Connection, ids: Iterable[str], outcome: str) -> None:
    connection.executemany(
        "INSERT INTO marks (trace, outcome) VALUES (?, ?)"
        " ON CONFLICT (trace) DO UPDATE SET outcome = excluded.outcome",
        [(storable(id), outcome) for id in ids],
    )
