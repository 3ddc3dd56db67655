"""Notebooks, JSON and XML, in which escapes and encoded images would hide the words."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator

from workbench.core.errors import FileError
from workbench.core.jsondata import Json

_JSON_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})++|\\.")
_CHARACTER_REFERENCE = re.compile(r"&#?\w{1,12};")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def readable_json(text: str) -> str:
    """Write `caf\\u00e9` as café, and part the words around a `\\n`. Lines keep their numbers."""

    def written(escape: re.Match[str]) -> str:
        if len(escape[0]) == 2:
            return {"n": " ", "r": "", "t": " ", "/": "/"}.get(escape[0][1], escape[0])
        return _printable(json.loads(f'"{escape[0]}"'))

    return _JSON_ESCAPE.sub(written, text)


def readable_xml(text: str) -> str:
    return _CHARACTER_REFERENCE.sub(lambda found: _printable(html.unescape(found[0])), text)


def _printable(text: str) -> str:
    return re.sub("[\0\n\r\ud800-\udfff]", " ", text)


def notebook_as_markdown(text: str) -> str:
    notebook = json.loads(text)
    if not isinstance(notebook, dict) or "cells" not in notebook:
        raise FileError("It is not a notebook of format 4. Open it in Jupyter, and save it.")
    written = "\n\n".join(
        text for cell in notebook["cells"] for text in _cell(cell) if text.strip()
    )
    return re.sub("[\0\r\ud800-\udfff]", "", written)


def _cell(cell: Json) -> Iterator[str]:
    source = "".join(cell.get("source", ""))
    yield source if cell.get("cell_type") == "markdown" else _fenced(source)
    for output in cell.get("outputs", ()):
        shown = output.get("data", {})
        if "ename" in output:
            yield _fenced(f"{output['ename']}: {output.get('evalue', '')}")
        elif "text/markdown" in shown:
            yield "".join(shown["text/markdown"])
        elif not any(kind.startswith("image/") for kind in shown):
            yield _fenced("".join(output.get("text") or shown.get("text/plain", "")))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return text.strip() and f"{fence}\n{_COLOUR_CODE.sub('', text).rstrip()}\n{fence}"
