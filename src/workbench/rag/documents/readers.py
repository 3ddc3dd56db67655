"""Turning a file's bytes into the text that a reader sees, with its headings and tables."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from workbench.core.errors import FileError
from workbench.core.fork_delay import forks_delayed
from workbench.core.jsondata import JsonObject
from workbench.rag.documents.blocks import part_of
from workbench.rag.documents.data_files import notebook_as_markdown, readable_json, readable_xml
from workbench.rag.documents.front_matter import FrontMatter, read_front_matter
from workbench.rag.documents.keys import refuse_key_file, without_keys
from workbench.rag.documents.outline import (
    DocumentPart,
    Heading,
    code_headings,
    markdown_part,
    underlined_headings,
)
from workbench.rag.documents.pdf import pdf_pages
from workbench.rag.documents.tables import csv_tables
from workbench.rag.documents.web_pages import decode_html, html_blocks
from workbench.storage.files import MEGABYTE, decode_document

Kind = Literal[
    "markdown", "text", "code", "csv", "html", "ipynb", "eml", "pdf", "docx", "pptx", "epub"
]

BINARY_KINDS = ("pdf", "docx", "pptx", "epub")
TEXT_LIMIT = 16 * MEGABYTE
CONTAINER_LIMIT = 200 * MEGABYTE
_SUFFIXES: dict[Kind, str] = {
    "markdown": "md markdown mdx mdown qmd rmd",
    "csv": "csv tsv",
    "html": "html htm xhtml",
    "ipynb": "ipynb",
    "eml": "eml mht mhtml",
    "pdf": "pdf",
    "docx": "docx docm dotx",
    "pptx": "pptx pptm ppsx",
    "epub": "epub",
    "code": "py pyi js jsx mjs cjs ts tsx java kt scala go rs c h cc cpp hpp cs swift rb php lua "
    "dart sh bash zsh ps1 sql r jl pl ex exs vue svelte",
}
_KINDS = {f".{suffix}": kind for kind, names in _SUFFIXES.items() for suffix in names.split()}
_NOT_TEXT = re.compile(
    r"\.(?:png|jpe?g|gif|webp|svg|ico|bmp|tiff?|mp3|mp4|mov|wav|ogg|whl|jar|exe|dll|so|dylib|o|a"
    r"|pyc|class|bin|db|sqlite|gguf|onnx|safetensors|ttf|otf|woff2?|lock|map)"
)
_ADVICE = {
    "Save each sheet as CSV.": "xlsx xlsm xlsb xls ods fods numbers parquet",
    "Save it as DOCX or PDF.": "doc rtf odt fodt pages wpd one",
    "Save it as PPTX or PDF.": "ppt pps odp fodp",
    "Save it as PDF.": "ps eps xps djvu mobi azw3 chm",
    "Save each message as EML.": "msg mbox pst emlx",
    "Unpack it.": "zip gz tgz bz2 xz zst tar 7z rar",
}
_UNREAD = {f".{suffix}": advice for advice, names in _ADVICE.items() for suffix in names.split()}
_PROSE = (".txt", ".text", ".rst", ".adoc", ".asciidoc", ".org", ".tex")
_YAML = (".yaml", ".yml")  # these start with --- too
_ESCAPED = dict.fromkeys((".json", ".jsonl", ".ndjson", ".geojson"), readable_json)
_ESCAPED |= dict.fromkeys((".xml", ".rss", ".atom"), readable_xml)
_EMBEDDED_FILE = re.compile(r"(?<=;base64,)[A-Za-z0-9+/]{100,}+=*+")
_EMPTY = "It is empty."
NO_WORDS = "It has no words."


@dataclass(frozen=True)
class Document:
    """A file as text."""

    kind: Kind
    parts: list[DocumentPart]
    metadata: JsonObject = field(default_factory=dict)
    problem: str | None = None
    """Why its metadata is not known, though its text is."""
    held_a_key: bool = False

    @property
    def has_lines(self) -> bool:
        """Whether a line of the text is that line of the file."""
        return self.kind in ("markdown", "text", "code", "csv")


def kind_of(name: str) -> Kind:
    """Choose a reader by the file's suffix. An unknown one is tried as plain text."""
    suffix = PurePosixPath(name).suffix.lower()
    refuse_key_file(name)
    if _NOT_TEXT.fullmatch(suffix) or suffix in _UNREAD:
        problem = f"{suffix} files are not read. {_UNREAD.get(suffix, '')}"
        raise FileError(problem.strip(), code="unsupported")
    return _KINDS.get(suffix, "text")


def has_no_text(name: str, reason: str) -> bool:
    """Whether a file that was skipped for `reason` has nothing that a search could miss."""
    suffix = PurePosixPath(name).suffix.lower()
    return reason in (_EMPTY, NO_WORDS) or bool(_NOT_TEXT.fullmatch(suffix))


def size_limit(kind: Kind) -> int:
    return CONTAINER_LIMIT if kind in BINARY_KINDS else TEXT_LIMIT


def read_document(name: str, data: bytes) -> Document:
    """Read the file called `name`. A FileError says why that cannot be done."""
    kind = kind_of(name)
    if not data:
        raise FileError(_EMPTY)
    is_prose = kind not in ("text", "csv") or PurePosixPath(name).suffix.lower() in _PROSE
    held_a_key = False

    def hide_keys(text: str) -> str:
        nonlocal held_a_key
        text = _EMBEDDED_FILE.sub("…", text)
        shown = without_keys(text, name, is_prose=is_prose)
        held_a_key = held_a_key or shown != text
        return shown

    try:
        with forks_delayed():
            if kind in BINARY_KINDS or kind == "eml":
                document = Document(kind, _read_binary(kind, data, hide_keys))
            else:
                document = _read_text(PurePosixPath(name).suffix.lower(), kind, data, hide_keys)
    except FileError:
        raise
    except Exception as error:  # each parser has its own errors for a damaged file
        raise FileError(f"It cannot be read as {kind.upper()}: {error}") from error
    if not any(part.text.strip() for part in document.parts):
        scan = "It has no text. A scan needs OCR first."
        raise FileError(scan if kind in BINARY_KINDS else _EMPTY)
    return replace(document, held_a_key=held_a_key)


def _read_binary(kind: Kind, data: bytes, hide_keys: Callable[[str], str]) -> list[DocumentPart]:
    if kind == "pdf":
        return pdf_pages(data, hide_keys)
    if kind == "eml":
        from workbench.rag.documents.mail import mail_blocks

        return [part_of(mail_blocks(data), hide_keys)]
    from workbench.rag.documents import archives, books, slides, word

    archive = archives.Archive(data, CONTAINER_LIMIT)
    if kind == "pptx":
        parts = [part_of(blocks, hide_keys, page) for page, blocks in slides.slide_blocks(archive)]
        # A slide with no title does not stand under that of the one before.
        return [replace(part, headings=part.headings or [Heading(0, 0, 1, "")]) for part in parts]
    read = word.word_blocks if kind == "docx" else books.book_blocks
    return [part_of(read(archive), hide_keys)]


def _read_text(suffix: str, kind: Kind, data: bytes, hide_keys: Callable[[str], str]) -> Document:
    is_marked_up = kind == "html" or _ESCAPED.get(suffix) is readable_xml
    text = decode_html(data) if is_marked_up else decode_document(data, "It")
    if kind == "ipynb":
        return Document(kind, [markdown_part(hide_keys(notebook_as_markdown(text)))])
    if text.startswith("{\\rtf"):
        raise FileError(f"It is an RTF file. {_UNREAD['.rtf']}", code="unsupported")
    text = hide_keys(text)
    front = FrontMatter()
    if kind != "code" and suffix not in _YAML:
        front = read_front_matter(text, bare_json=kind == "markdown")
    # Tags and escapes may have stood in a key's way, so keys are looked for again.
    if kind == "html":
        part = part_of(html_blocks(text[front.end :]), hide_keys)
    elif suffix in _ESCAPED:
        part = DocumentPart(hide_keys(_ESCAPED[suffix](text)), [])
    elif kind == "markdown":  # blank lines stand in its place, so the others keep their numbers
        part = markdown_part("\n" * text.count("\n", 0, front.end) + text[front.end :])
    elif kind == "csv":
        part = DocumentPart(text, [], csv_tables(text))
    else:
        part = DocumentPart(
            text, code_headings(text) if kind == "code" else underlined_headings(text)
        )
    return Document(kind, [part], front.fields, front.problem)
