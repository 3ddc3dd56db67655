"""Turning a file's bytes into text with headings."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from workbench.core import forks
from workbench.core.errors import FileError
from workbench.core.fork_delay import forks_delayed
from workbench.core.jsondata import JsonObject
from workbench.rag.documents.front_matter import FrontMatter, read_front_matter
from workbench.rag.documents.keys import refuse_key_file, without_keys
from workbench.rag.documents.outline import (
    Heading,
    code_headings,
    markdown_headings,
    underlined_headings,
)
from workbench.storage.files import MEGABYTE, decode_text

Kind = Literal["markdown", "text", "code", "html", "pdf", "docx"]

TEXT_LIMIT = 16 * MEGABYTE
CONTAINER_LIMIT = 200 * MEGABYTE
_SUFFIXES: dict[Kind, str] = {
    "markdown": "md markdown mdx mdown qmd rmd",
    "html": "html htm xhtml",
    "pdf": "pdf",
    "docx": "docx",
    "code": "py pyi js jsx mjs cjs ts tsx java kt scala go rs c h cc cpp hpp cs swift rb php lua "
    "dart sh bash zsh ps1 sql r jl pl ex exs vue svelte",
}
_KINDS = {f".{suffix}": kind for kind, names in _SUFFIXES.items() for suffix in names.split()}
_NOT_TEXT = re.compile(
    r"\.(?:png|jpe?g|gif|webp|svg|ico|bmp|tiff?|mp3|mp4|mov|wav|ogg|whl|jar|exe|dll|so|dylib|o|a"
    r"|pyc|class|bin|db|sqlite|gguf|onnx|safetensors|ttf|otf|woff2?|lock|map)"
)
_UNREAD = re.compile(r"\.(?:zip|gz|bz2|xz|tar|7z|doc|rtf|odt|xlsx?|ods|pptx?|epub)")
_PROSE = (".txt", ".text", ".rst", ".adoc", ".asciidoc", ".org", ".tex", ".ipynb")
_YAML = (".yaml", ".yml")  # these start with --- too
_EMPTY = "It is empty."
NO_WORDS = "It has no words."
_pdfium_lock = forks.Lock()  # PDFium is not thread-safe


@dataclass(frozen=True)
class Part:
    """A page of a PDF, or the whole of any other document."""

    text: str
    headings: list[Heading]
    page: int | None = None


@dataclass(frozen=True)
class Document:
    """A file as text."""

    kind: Kind
    parts: list[Part]
    metadata: JsonObject = field(default_factory=dict)
    problem: str | None = None
    """Why its metadata is not known, though its text is."""
    held_a_key: bool = False

    @property
    def has_lines(self) -> bool:
        """Whether a line of the text is that line of the file."""
        return self.kind in ("markdown", "text", "code")


def kind_of(name: str) -> Kind:
    """Choose a reader by the file's suffix. An unknown one is tried as plain text."""
    suffix = PurePosixPath(name).suffix.lower()
    refuse_key_file(name)
    if _NOT_TEXT.fullmatch(suffix) or _UNREAD.fullmatch(suffix):
        raise FileError(f"{suffix} files are not read.", code="unsupported")
    return _KINDS.get(suffix, "text")


def has_no_text(name: str, reason: str) -> bool:
    """Whether a file that was skipped for `reason` has nothing that a search could miss."""
    suffix = PurePosixPath(name).suffix.lower()
    return reason in (_EMPTY, NO_WORDS) or bool(_NOT_TEXT.fullmatch(suffix))


def size_limit(kind: Kind) -> int:
    return CONTAINER_LIMIT if kind in ("pdf", "docx") else TEXT_LIMIT


def read_document(name: str, data: bytes) -> Document:
    """Read the file called `name`. A FileError says why that cannot be done."""
    kind = kind_of(name)
    if not data:
        raise FileError(_EMPTY)
    is_prose = kind != "text" or PurePosixPath(name).suffix.lower() in _PROSE
    held_a_key = False

    def hide_keys(text: str) -> str:
        nonlocal held_a_key
        shown = without_keys(text, name, is_prose=is_prose)
        held_a_key = held_a_key or shown != text
        return shown

    try:
        with forks_delayed():
            document = _read(name, kind, data, hide_keys)
    except FileError:
        raise
    except Exception as error:  # each parser has its own errors for a damaged file
        raise FileError(f"It cannot be read as {kind.upper()}: {error}") from error
    if not any(part.text.strip() for part in document.parts):
        scan = "It has no text. A scan needs OCR first."
        raise FileError(scan if kind == "pdf" else _EMPTY)
    return replace(document, held_a_key=held_a_key)


def _read(name: str, kind: Kind, data: bytes, hide_keys: Callable[[str], str]) -> Document:
    suffix = PurePosixPath(name).suffix.lower()
    if kind == "pdf":
        return Document(kind, _pdf_pages(data, hide_keys))
    if kind == "docx":
        text = hide_keys(_docx_as_markdown(data))
        return Document(kind, [Part(text, markdown_headings(text))])
    text = hide_keys(decode_text(data, "It"))
    front = FrontMatter()
    if kind != "code" and suffix not in _YAML:
        front = read_front_matter(text, bare_json=kind == "markdown")
    if kind == "html":  # tags and entities may have stood in a key's way
        text = hide_keys(_html_as_markdown(text[front.end :]))
    elif kind == "markdown":  # blank lines stand in its place, so the others keep their numbers
        text = "\n" * text.count("\n", 0, front.end) + text[front.end :]
    outline = {"code": code_headings, "text": underlined_headings}.get(kind, markdown_headings)
    return Document(kind, [Part(text, outline(text))], front.fields, front.problem)


def _html_as_markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(io.StringIO(html), "html.parser")
    title = page.title.get_text(" ", strip=True) if page.title else ""
    for clutter in page.select("title, script, style, template, nav, svg, a.headerlink"):
        clutter.decompose()
    converter = MarkdownConverter(
        heading_style="atx", strip=["a", "img"], escape_asterisks=False, escape_underscores=False
    )
    text: str = converter.convert_soup(page).strip()
    return f"# {title}\n\n{text}" if title and not page.h1 else text


def _docx_as_markdown(data: bytes) -> str:
    import zipfile

    import docx
    from docx.table import Table

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > CONTAINER_LIMIT:
            raise FileError(f"It unpacks to more than {CONTAINER_LIMIT // MEGABYTE} MB.")
    blocks = []
    for item in docx.Document(io.BytesIO(data)).iter_inner_content():
        if isinstance(item, Table):
            rows = ([" ".join(cell.text.split()) for cell in row.cells] for row in item.rows)
            blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in rows))
        elif item.text.strip():
            blocks.append(_markdown_mark(item.style.name if item.style else "") + item.text)
    return "\n\n".join(blocks)


def _markdown_mark(style: str | None) -> str:
    if style == "Title":
        return "# "
    if heading := re.fullmatch(r"Heading (\d)", style or ""):
        return "#" * min(int(heading[1]) + 1, 6) + " "
    return "- " if style and style.startswith("List") else ""


def _pdf_pages(data: bytes, hide_keys: Callable[[str], str]) -> list[Part]:
    import pypdfium2

    with _pdfium_lock, pypdfium2.PdfDocument(data) as pdf:
        bookmarks: dict[int, list[tuple[int, str]]] = {}
        for bookmark in pdf.get_toc():
            if destination := bookmark.get_dest():
                entry = bookmark.level, " ".join(bookmark.get_title().split())
                bookmarks.setdefault(destination.get_index(), []).append(entry)
        parts = []
        for index, page in enumerate(pdf):
            text = page.get_textpage().get_text_bounded()
            page.close()
            # PDFium marks a hyphen that only ends a line with U+0002 or U+FFFE.
            text = re.sub("[\0\x02\ufffe\r]", "", text)
            text = hide_keys(text)
            parts.append(Part(text, _bookmarked(text, bookmarks.get(index, [])), index + 1))
        return parts


def _bookmarked(text: str, bookmarks: list[tuple[int, str]]) -> list[Heading]:
    """Place each bookmark at the line that has its title, or else where the last one was."""
    lines = [" ".join(line.split()).casefold() for line in text.split("\n")]
    headings, start = [], 0
    for level, title in bookmarks:
        found = (n for n in range(start, len(lines)) if lines[n].endswith(title.casefold()))
        line = next(found, None)
        start = start if line is None else line
        headings.append(Heading(start, start if line is None else start + 1, level, title))
    return headings
