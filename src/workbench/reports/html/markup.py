"""Elements and the page around them. A plain `str` is always text: only `Markup` is not escaped."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Iterable
from importlib.resources import files
from typing import TypeAlias

from workbench.core.text import printable
from workbench.view.lines import Line

_VOID = frozenset({"meta", "img", "input"})
_FOLDED_LINES, _FOLDED_CHARACTERS = 12, 900


class Markup(str):
    """HTML that `tag` has made."""


Child: TypeAlias = "str | Iterable[Child] | None"


def tag(element: str, /, *children: Child, **attributes: object) -> Markup:
    """`element` is a name, and classes after dots. It is never anything that a trace gave."""
    name, *classes = element.split(".")
    given = {"class": " ".join(filter(None, classes)) or None} | attributes
    written = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    closing = "" if name in _VOID else f"{_joined(children)}</{name}>"
    return Markup(f"<{name}{written}>{closing}")


def _joined(child: Child) -> str:
    if isinstance(child, str):
        return child if isinstance(child, Markup) else html.escape(printable(child), quote=False)
    return "".join(map(_joined, child or ()))


def styled(line: Line) -> list[Markup]:
    return [tag(".".join(["span", *style.split()]), text) for text, style in line]


def text_block(text: str, kind: str = "") -> Markup:
    return tag(f"div.text.{kind}", text, dir="auto")


def folded_block(text: str, kind: str = "") -> Markup:
    """A long text shows its start, and the whole of it at a click."""
    text = printable(text)  # before the cut, which must not leave half a key
    start = "\n".join(text[:_FOLDED_CHARACTERS].split("\n")[:_FOLDED_LINES])
    if len(start) == len(text):
        return text_block(text, kind)
    start = start[: len(start) // 2].rstrip()
    more = tag("span.more", f"Show all {len(text):,} characters")
    summary = tag("summary", tag(f"span.text.start.{kind}", f"{start}…", dir="auto"), more)
    return tag("details.long", summary, text_block(text, kind))


def page(title: str, *body: Child) -> str:
    """The policy has the browser refuse every request and script, as a second line of defence."""
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(style)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"
