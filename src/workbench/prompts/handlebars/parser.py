"""From a template's text to a tree. Whatever is wrong with a tag is found here, with its place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.prompts.handlebars.expressions import (
    BRACKETED,
    MAX_NESTING,
    STRING,
    Expression,
    Term,
    read_expression,
)
from workbench.prompts.source import TemplateSource

BUILT_IN_BLOCKS = ("if", "unless", "each", "with")
PARTIAL_BLOCK = "@partial-block"

_OPENING = re.compile(r"(?<!\\)(\\*+)\{\{")
_RAW = re.compile(r"\{\{\{\{raw\}\}\}\}(?P<body>.*?)\{\{\{\{/raw\}\}\}\}", re.DOTALL)
_COMMENT = re.compile(
    r"\{\{(?P<before>~?)(?P<sign>!)(?:(?=--).*?--|(?!--).*?)(?P<after>~?)\}\}", re.DOTALL
)
# A third closing brace belongs to the tag only after a third opening one, so `{"a": {{a}}}` works.
_TAG = re.compile(
    r"\{\{(?P<before>~?)(?P<triple>\{)?\s*+(?P<sign>#\*\s*inline\b|#>|[#^/>&]|else(?=[\s~}]))?"
    rf"""(?P<body>(?:{STRING}|{BRACKETED}|[^{{}}~"'\[])*+)(?(triple)\}})(?P<after>~?)\}}\}}"""
)
_REST_OF_LINE = re.compile(r"[ \t]*\r?\n?")


@dataclass
class Body:
    """The nodes of a template or a block. Its inline `partials` hold from its start."""

    source: TemplateSource
    nodes: list[Node] = field(default_factory=list)
    partials: dict[str, Body] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    term: Term


@dataclass(frozen=True)
class Block:
    expression: Expression
    body: Body
    otherwise: Body


@dataclass(frozen=True)
class Partial:
    """With a `body` it is a partial block. `indent` is the margin of a tag on a line of its own."""

    expression: Expression
    offset: int
    indent: str = ""
    body: Body | None = None


Node: TypeAlias = str | Output | Block | Partial


@dataclass
class _OpenBlock:
    """`filling` takes the next node, and `after_else` those after an else, if one may come."""

    name: str
    offset: int
    filling: Body
    after_else: Body | None = None


def parse(source: TemplateSource) -> Body:
    root = Body(source)
    blocks = [_OpenBlock("", 0, root)]
    for text, tag, indent in _trimmed(source):
        if text:
            blocks[-1].filling.nodes.append(text)
        if tag:
            _add_tag(source, tag, indent, blocks)
    if len(blocks) > 1:
        problem = f"This block is never closed. End it with {{{{/{blocks[-1].name}}}}}."
        raise source.error(blocks[-1].offset, problem)
    return root


def _add_tag(
    source: TemplateSource, tag: re.Match[str], indent: str, blocks: list[_OpenBlock]
) -> None:
    sign, offset, block = tag["sign"], tag.start(), blocks[-1]
    if sign == "!":
        return
    if sign == "/":
        name = read_expression(source, *tag.span("body")).name
        if name != block.name or len(blocks) == 1:
            expected = f"Expected {{{{/{block.name}}}}}." if block.name else "No block is open."
            raise source.error(offset, f"{{{{/{name}}}}} closes nothing. {expected}")
        blocks.pop()
        return
    is_bare = not tag["body"].strip()
    if sign == "else" or (sign == "^" and is_bare):
        if block.after_else is None:
            raise source.error(offset, "This else belongs to no block.")
        block.filling, block.after_else = block.after_else, None
        if is_bare:
            return
    expression = read_expression(source, *tag.span("body"))
    nodes, body, otherwise = block.filling.nodes, Body(source), Body(source)
    if sign not in (">", None, "&") and not expression.name:
        raise source.error(expression.offset, "A name must come first here.")
    match sign:
        case None | "&":
            nodes.append(Output(expression.as_term))
        case ">" | "#>":
            if len(expression.terms) > 2:
                raise source.error(offset, "A partial takes one value. Name the others: a=b.")
            nodes.append(Partial(expression, offset, indent, body if sign == "#>" else None))
            if sign == "#>":
                blocks.append(_OpenBlock(expression.name, offset, body))
        case "#" | "^" | "else":
            if expression.name in BUILT_IN_BLOCKS and len(expression.terms) != 2:
                problem = f"#{expression.name} takes one value. To compare, write (equals a b)."
                raise source.error(offset, problem)
            nodes.append(Block(expression, body, otherwise))
            first, second = (otherwise, body) if sign == "^" else (body, otherwise)
            if sign == "else":  # it ends with the block that it continues
                block.filling, block.after_else = first, second
            else:
                blocks.append(_OpenBlock(expression.name, offset, first, second))
        case _:
            block.filling.partials[expression.name] = body
            blocks.append(_OpenBlock("inline", offset, body))
    if len(blocks) > MAX_NESTING + 1:
        raise source.error(offset, f"Blocks may nest {MAX_NESTING} deep at most.")


def _trimmed(source: TemplateSource) -> Iterator[tuple[str, re.Match[str] | None, str]]:
    """Yield each text, the tag after it and that tag's margin.

    `~` takes the white space beside a tag. A tag that prints no value and stands alone on its line
    takes that line.
    """
    texts, tags = _split(source)
    start = 0
    for number, tag in enumerate(tags):
        before, after = texts[number], texts[number + 1]
        _, line_above, margin = before.rpartition("\n")
        rest, line_below, _ = after.partition("\n")
        is_alone = (
            tag["sign"] not in (None, "&")
            and (line_above or number == 0)
            and (line_below or number == len(tags) - 1)
            and not (margin + rest).strip()
        )
        text, indent = before[start:], ""
        if tag["before"]:
            text = text.rstrip()
        elif is_alone:
            kept = text.rstrip(" \t")
            text, indent = kept, text[len(kept) :]
        yield text, tag, indent if tag["sign"] == ">" else ""
        if tag["after"]:
            start = len(after) - len(after.lstrip())
        else:
            start = line.end() if is_alone and (line := _REST_OF_LINE.match(after)) else 0
    yield texts[-1][start:], None, ""


def _split(source: TemplateSource) -> tuple[list[str], list[re.Match[str]]]:
    """Return the tags, and the texts around them, of which there is one more."""
    text, done = source.text, 0
    texts: list[list[str]] = [[]]
    tags = []
    while opening := _OPENING.search(text, done):
        start, backslashes = opening.end() - 2, len(opening[1])
        texts[-1].append(text[done : start - bool(backslashes)])
        if backslashes == 1:
            texts[-1].append("{{")
            done = opening.end()
        elif raw := _RAW.match(text, start):
            texts[-1].append(raw["body"])
            done = raw.end()
        elif tag := _COMMENT.match(text, start) or _TAG.match(text, start):
            tags.append(tag)
            texts.append([])
            done = tag.end()
        else:
            problem = "This tag is never closed. End it with }}, or write \\{{ for braces."
            raise source.error(start, problem)
    texts[-1].append(text[done:])
    return ["".join(parts) for parts in texts], tags
