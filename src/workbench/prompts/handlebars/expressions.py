"""The expression inside one Handlebars tag."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypeAlias

from workbench.core.text import one_line
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import text_of

MAX_NESTING = 30

STRING = r""""(?:\\"|[^"])*+"|'(?:\\'|[^'])*+'"""
BRACKETED = r"\[(?:\\\]|[^\]\n])*+\]"
_SEGMENT = rf"""(?:{BRACKETED}|[^\s!"#%-,./;->@\[-^`{{-~]++)"""
_PATH = rf"@?(?:(?:\.\.?/)*(?:{_SEGMENT}(?:[./]{_SEGMENT})*|\.\.?))"
_ENDS = r"(?=[\s)]|\Z)"
_TOKEN = re.compile(
    rf"\s*(?:(?P<end>\Z)|(?P<open>\()|(?P<close>\))|as\s+\|(?P<names>[\w\s-]+)\|"
    rf"|(?P<key>{_SEGMENT})\s*=|(?P<string>{STRING})"
    rf"|(?P<number>-?[0-9]{{1,30}}(?:\.[0-9]+)?){_ENDS}|(?P<path>{_PATH}){_ENDS})"
)
_WORDS = {"true": True, "false": False, "null": None, "undefined": None}


@dataclass(frozen=True)
class Literal:
    value: object


@dataclass(frozen=True)
class Path:
    """Such as `../order.id`: it climbs `up` one context, then follows two `names`."""

    text: str
    offset: int
    names: tuple[str, ...]
    up: int = 0
    is_data: bool = False
    """It starts with @."""
    is_scoped: bool = False
    """It starts with `this` or a dot, so it means the context and no block parameter."""

    @property
    def may_be_function(self) -> bool:
        """`plugin-function` is one, unless a variable has that name."""
        return "-" in self.text and self.names == (self.text,)


@dataclass
class Expression:
    """Terms in a row. Where it is a call, the first one names the helper or function."""

    offset: int
    terms: list[Term] = field(default_factory=list)
    named: dict[str, Term] = field(default_factory=dict)
    block_names: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The first term as a name. Empty if it is computed."""
        match self.terms[0]:
            case Path(text):
                return text
            case Literal(value):
                return text_of(value)
        return ""

    @property
    def has_arguments(self) -> bool:
        return len(self.terms) > 1 or bool(self.named)

    @property
    def as_term(self) -> Term:
        """What a tag stands for. `{{"first name"}}` is a variable, but `{{"{{"}}` is text."""
        match self.terms[0]:
            case _ if self.has_arguments:
                return self
            case Literal(str(name)) if re.search(r"\w", name):
                return Path(name, self.offset, (name,))
            case first:
                return first


Term: TypeAlias = Literal | Path | Expression


def read_expression(source: TemplateSource, start: int, end: int) -> Expression:
    text, at = source.text, start
    nested = [Expression(start)]
    key = None
    while True:
        token = _TOKEN.match(text, at, end)
        if token is None:
            raise source.error(end - len(text[at:end].lstrip()), _unreadable(text[at:end].strip()))
        kind, current, at = token.lastgroup or "", nested[-1], token.end()
        offset = token.start(kind)
        if key and kind in ("end", "close", "key", "names"):
            raise source.error(offset, f"A value must follow {key}=.")
        if kind in ("end", "close"):
            if not current.terms:
                raise source.error(current.offset, "A name is missing here.")
            if kind == "end" and len(nested) > 1:
                raise source.error(current.offset, "This ( is never closed.")
            if kind == "end":
                return current
            if len(nested) == 1:
                raise source.error(offset, "This ) closes nothing.")
            nested.pop()
        elif kind == "key":
            key = _unbracketed(token[kind])
        elif kind == "names":
            current.block_names = token[kind].split()
        else:
            term = _term(kind, token[kind], offset)
            if key:
                current.named[key], key = term, None
            else:
                current.terms.append(term)
            if isinstance(term, Expression):
                nested.append(term)
            if len(nested) > MAX_NESTING:
                raise source.error(offset, f"Brackets may nest {MAX_NESTING} deep at most.")


def _term(kind: str, text: str, offset: int) -> Term:
    match kind:
        case "open":
            return Expression(offset)
        case "string":
            return Literal(text[1:-1].replace(f"\\{text[0]}", text[0]))
        case "number":
            return Literal(float(text) if "." in text else int(text))
    return Literal(_WORDS[text]) if text in _WORDS else _path(text, offset)


def _path(text: str, offset: int) -> Path:
    parts = re.findall(rf"\.\.|{_SEGMENT}", text)
    up = parts.count("..")
    has_this = parts[up : up + 1] == ["this"]
    names = tuple(map(_unbracketed, parts[up + has_this :]))
    return Path(text, offset, names, up, text[0] == "@", has_this or text[0] == ".")


def _unbracketed(segment: str) -> str:
    return segment[1:-1].replace("\\]", "]") if segment[0] == "[" else segment


def _unreadable(rest: str) -> str:
    return f"Cannot read {one_line(rest, 40)}. Write {{{{name}}}}, or \\{{{{ for literal braces."
