"""The headings and tables of a text: Markdown, reStructuredText and plain text, and source code."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_LONGEST_TITLE = 100
_DEFINITION_LEVEL = 100  # below any heading
_RULE = re.compile(r"""([=\-~^"'`#*+])\1{2,}\s*""")
_DIRECTIVE = re.compile(
    r"( *)\.\. +(?:\w+:)?(?:\w*function|\w*method|class|exception|data|attribute|property"
    r"|decorator|type|member|macro|var|envvar|\w*option|opcode|pdbcommand):: +([^(\n]+)"
)
_ROLE_MARKS = re.compile(r":[\w:]+:(?=`)|`")
_DEFINITION = re.compile(
    r"(\s*)(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|abstract|final"
    r"|async)\s+)*(?:def|class|function|fn|fun|func(?:\s*\([^)]*\))?|interface|struct|enum|trait"
    r"|impl)\s+(\w+)\s*(?:[({:<\[]|extends|implements|for|$)"
)
_UNDER_HEADER = re.compile(r"(?=.*\|)[ \t]*+\|?+(?:[ \t]*+:?-++:?[ \t]*+(?:\||$))++[ \t]*")
_PREAMBLE = ("@", "#", "//", "/*", "*")  # decorators and comments belong to what follows them


class Heading(NamedTuple):
    """A section starts at line `start`, and its body at line `body`. Both count from 0."""

    start: int
    body: int
    level: int
    title: str


class TextTable(NamedTuple):
    """Its header starts at line `start`. `rows` has the first line of each row, then its end."""

    start: int
    rows: Sequence[int]
    separator: str
    is_csv: bool = False

    @property
    def end(self) -> int:
        return self.rows[-1]


@dataclass(frozen=True)
class DocumentPart:
    """A page of a PDF, a slide, or the whole of any other document."""

    text: str
    headings: list[Heading]
    tables: Sequence[TextTable] = ()
    page: int | None = None
    is_picture: bool = False
    """It is a scan or another picture, so it may show words that `text` lacks."""


def markdown_part(text: str) -> DocumentPart:
    tokens, lines = _markdown_parser().parse(text), text.split("\n")
    headings: list[Heading] = []
    tables: list[TextTable] = []
    for place, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            title = short_title(tokens[place + 1].content)
            headings.append(Heading(token.map[0], token.map[1], int(token.tag[1]), title))
        elif token.type == "paragraph_open" and token.map:
            tables += _table_in(lines, *token.map)
    return DocumentPart(text, headings, tables)


def _table_in(lines: list[str], start: int, end: int) -> Iterator[TextTable]:
    """The parser takes a table for a paragraph, which spares three tokens for each cell."""
    for number in range(start + 1, end):
        if _UNDER_HEADER.fullmatch(lines[number].lstrip("> ")):
            yield TextTable(number - 1, range(number + 1, end + 1), "|")
            return


@cache
def _markdown_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt().disable("inline")


def underlined_headings(text: str) -> list[Heading]:
    """Find underlined titles, and the definitions that Sphinx directives open."""
    lines = text.split("\n")
    styles: list[tuple[str, bool]] = []
    headings = []
    for number, line in enumerate(lines):
        if directive := _DIRECTIVE.match(line):
            level = _DEFINITION_LEVEL + len(directive[1])
            headings.append(Heading(number, number + 1, level, short_title(directive[2])))
        elif number and _RULE.fullmatch(line) and _is_title(lines[number - 1], line):
            above = lines[number - 2].strip() if number > 1 else ""
            overlined = above == line.strip()
            if above and not overlined:
                continue
            if (style := (line[0], overlined)) not in styles:
                styles.append(style)
            title = short_title(_ROLE_MARKS.sub("", lines[number - 1]))
            headings.append(Heading(number - 1 - overlined, number + 1, styles.index(style), title))
    return headings


def _is_title(line: str, rule: str) -> bool:
    return 0 < len(line.strip()) <= 2 * len(rule) and not _RULE.fullmatch(line)


def code_headings(text: str) -> list[Heading]:
    """Find definitions by their keyword, which serves most languages without a parser for each."""
    lines = text.split("\n")
    headings = []
    for number, line in enumerate(lines):
        if definition := _DEFINITION.match(line):
            start = number
            while start and lines[start - 1].lstrip().startswith(_PREAMBLE):
                start -= 1
            headings.append(
                Heading(start, number + 1, len(definition[1]), short_title(definition[2]))
            )
    return headings


def short_title(title: str) -> str:
    return " ".join(title.split())[:_LONGEST_TITLE]
