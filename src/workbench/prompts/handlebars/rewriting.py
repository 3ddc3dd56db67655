"""Rewrites a template so that every value passes through our own helpers.

The library returns one string, in which the author's text and the values can no longer be told
apart, and its errors carry no position. So `{{name}}` becomes `{{·print (·read 3 name)}}`, where
3 is the number of a `Site`, and whatever is wrong with the tags is found here, with its place.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from workbench.prompts.handlebars.expressions import (
    MAX_NESTING,
    STRING,
    Expression,
    Literal,
    Path,
    Term,
    read_expression,
)
from workbench.prompts.rendering import PREDEFINED
from workbench.prompts.source import TemplateSource

# The library tries a helper before a variable of the same name, so these are names nobody uses.
PRINT, READ, CALL, CONSTANT = "·print", "·read", "·call", "·constant"
TEXT, ROUNDS = "·text", "·rounds"

_OPENING = re.compile(r"(?<!\\)(\\*+)\{\{")
_RAW = re.compile(r"\{\{\{\{raw\}\}\}\}.*?\{\{\{\{/raw\}\}\}\}", re.DOTALL)
_COMMENT = re.compile(r"\{\{~?!(?:--.*?--~?\}\}|(?!--).*?\}\})", re.DOTALL)
_TAG = re.compile(
    r"\{\{(?P<before>~?)(?P<triple>\{)?\s*(?P<sign>#\*inline\b|#>|[#^/>&]|else(?=[\s~}]))?"
    rf"""(?P<body>(?:{STRING}|[^{{}}~"'])*+)(?(triple)\}})(?P<after>~?)\}}\}}"""
)
# After such a character, a tag that prints nothing changes no rule on white space or escapes.
_PLAIN_CHARACTER = re.compile(r"[^\s\\{}]")
_BUILT_IN_BLOCKS = ("if", "unless", "each", "with")


@dataclass(frozen=True)
class Site:
    """A place that reads a variable, calls something or holds a constant."""

    source: TemplateSource
    offset: int
    name: str = ""
    optional: bool = False
    constant: object = None


@dataclass
class Reads:
    """The names that a template or a partial reads from the context that it is given."""

    names: set[str] = field(default_factory=set)
    partials: list[tuple[str, set[str]]] = field(default_factory=list)
    """The partials that get the same context, each with the names that the call adds."""


@dataclass
class RewrittenTemplate:
    """What the rewriting of a template and its partials found."""

    sites: list[Site] = field(default_factory=list)
    root_names: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    partials: dict[str, Reads] = field(default_factory=dict)
    included: list[Site] = field(default_factory=list)
    calls: set[str] = field(default_factory=set)
    reads_any: bool = False
    """It uses the context as a whole, or a name that is computed."""


@dataclass
class _Block:
    name: str
    offset: int
    closing: str
    reads: Reads
    depth: int = 0
    """How many contexts lie between its body and the one that `reads` is about."""
    names: frozenset[str] = frozenset()
    has_else: bool = False

    @property
    def repeats(self) -> bool:
        return self.closing not in ("", "if", "unless", "with", CALL)


class Rewriter:
    """Rewrites one source, and adds what it finds to `program`."""

    def __init__(
        self, source: TemplateSource, program: RewrittenTemplate, *, repeats: bool = False
    ) -> None:
        self._repeats = repeats
        self.reads = Reads()
        self._source = source
        self._program = program
        self._blocks = [_Block("", 0, "", self.reads)]
        self.text = self._rewritten()

    def _rewritten(self) -> str:
        text, done, at = self._source.text, 0, 0
        parts: list[str] = []
        while opening := _OPENING.search(text, at):
            start, at = opening.end() - 2, opening.end()
            if len(opening[1]) == 1:
                continue
            if kept := _RAW.match(text, start) or _COMMENT.match(text, start):
                parts += self._counted(text[done:start], len(kept[0])), kept[0]
                done = at = kept.end()
                continue
            tag = _TAG.match(text, start)
            if tag is None:
                problem = "This tag is never closed. End it with }}, or write \\{{ for braces."
                raise self._source.error(start, problem)
            parts += (
                self._counted(text[done:start]),
                "{{",
                tag["before"],
                self._tag(tag),
                tag["after"],
                "}}",
            )
            done = at = tag.end()
        if (block := self._blocks[-1]).closing:
            problem = f"This block is never closed. End it with {{{{/{block.name}}}}}."
            raise self._source.error(block.offset, problem)
        return "".join(parts) + self._counted(text[done:])

    def _counted(self, text: str, more: int = 0) -> str:
        """Have text that may be repeated report its length, since the library sets no limit."""
        repeats = self._repeats or any(block.repeats for block in self._blocks)
        if not (repeats and (plain := _PLAIN_CHARACTER.search(text))):
            return text
        return f"{text[: plain.end()]}{{{{{TEXT} {len(text) + more}}}}}{text[plain.end() :]}"

    def _tag(self, tag: re.Match[str]) -> str:
        sign, offset = tag["sign"], tag.start()
        if sign == "/":
            return self._close(tag["body"].strip(), offset)
        if sign in ("else", "^") and not tag["body"].strip():
            self._turn_to_else(offset)
            return "else"
        expression = read_expression(self._source, *tag.span("body"))
        match sign:
            case "else":
                return self._else_if(expression, offset)
            case "#" | "^":
                return sign + self._open(expression, offset, inverted=sign == "^")
            case ">" | "#>":
                return f"{sign} {self._partial(expression, offset, is_block=sign == '#>')}"
            case "#*inline":
                name = self._name(expression)
                reads = self._program.partials[name] = Reads()
                self._push(_Block("inline", offset, "inline", reads))
                return f'#*inline "{name}"'
        is_call = len(expression.terms) > 1 or expression.named
        return f"{PRINT} {self._term(expression if is_call else expression.terms[0])}"

    def _open(self, expression: Expression, offset: int, *, inverted: bool) -> str:
        name, outer = self._name(expression), self._blocks[-1]
        if name in _BUILT_IN_BLOCKS:
            closing, header = name, self._built_in(expression, offset)
        elif len(expression.terms) > 1 or expression.named:
            closing, header = CALL, self._call(expression)
        else:
            closing = header = self._path(Path(name, expression.offset))
        enters = closing not in ("if", "unless", CALL) and not inverted
        names = outer.names.union(expression.block_names)
        self._push(_Block(name, offset, closing, outer.reads, outer.depth + enters, names))
        aliases = " ".join(expression.block_names)
        return f"{header} as |{aliases}|" if aliases else header

    def _built_in(self, expression: Expression, offset: int) -> str:
        name = self._name(expression)
        if len(expression.terms) != 2:
            problem = f"#{name} takes one value. To compare, write (equals a b)."
            raise self._source.error(offset, problem)
        if name == "each":
            return f"each ({ROUNDS} {self._arguments(expression)})"
        return f"{name} {self._arguments(expression, optional=True)}"

    def _else_if(self, expression: Expression, offset: int) -> str:
        if self._name(expression) not in ("if", "unless"):
            raise self._source.error(offset, "Only if or unless may follow else.")
        self._turn_to_else(offset)
        self._blocks[-1].has_else = False
        return f"else {self._built_in(expression, offset)}"

    def _turn_to_else(self, offset: int) -> None:
        block = self._blocks[-1]
        if not block.closing or block.has_else:
            raise self._source.error(offset, "This else belongs to no block.")
        block.has_else, block.depth = True, self._blocks[-2].depth

    def _close(self, name: str, offset: int) -> str:
        block = self._blocks[-1]
        if name != block.name or not block.closing:
            expected = f"Expected {{{{/{block.name}}}}}." if block.closing else "No block is open."
            raise self._source.error(offset, f"{{{{/{name}}}}} closes nothing. {expected}")
        return f"/{self._blocks.pop().closing}"

    def _push(self, block: _Block) -> None:
        if len(self._blocks) > MAX_NESTING:
            raise self._source.error(block.offset, f"Blocks may nest {MAX_NESTING} deep at most.")
        self._blocks.append(block)

    def _partial(self, expression: Expression, offset: int, *, is_block: bool) -> str:
        first, outer = expression.terms[0], self._blocks[-1]
        if isinstance(first, Expression) and not is_block:
            self._program.reads_any = True
            return f"{self._term(first)} {self._arguments(expression)}"
        name = self._name(expression)
        if not re.fullmatch(r"[^\W\d][\w-]*|@partial-block", name):
            raise self._source.error(offset, f"{name!r} cannot be the name of a partial.")
        if len(expression.terms) == 1 and not outer.depth:
            outer.reads.partials.append((name, set(expression.named)))
        header = f"{name} {self._arguments(expression)}"
        if is_block:
            self._push(_Block(name, offset, name, outer.reads, outer.depth, outer.names))
        elif name != "@partial-block":
            self._program.included.append(Site(self._source, offset, name))
        return header

    def _name(self, expression: Expression) -> str:
        match expression.terms[0]:
            case Path(text):
                return text
            case Literal(str(text)) if re.fullmatch(r"[^\W\d][\w-]*", text):
                return text
        raise self._source.error(expression.offset, "A name must come first here.")

    def _call(self, expression: Expression, *, optional: bool = False) -> str:
        name = self._name(expression)
        if name in _BUILT_IN_BLOCKS:
            problem = f"{name} is a block. Write {{{{#{name} …}}}} and {{{{/{name}}}}}."
            raise self._source.error(expression.offset, problem)
        self._program.calls.add(name)
        key = expression.named.get("name", [*expression.terms, None][1])
        if isinstance(key, Literal) and name in ("set", "get"):
            names = self._program.assigned if name == "set" else self._program.root_names
            names.add(str(key.value))
        elif name == "get":
            self._program.reads_any = True
        site = self._site(Site(self._source, expression.offset, name))
        return f"{CALL} {site} {self._arguments(expression, optional=optional or name == 'or')}"

    def _arguments(self, expression: Expression, *, optional: bool = False) -> str:
        words = [self._term(term, optional) for term in expression.terms[1:]]
        words += [f"{key}={self._term(term, optional)}" for key, term in expression.named.items()]
        return " ".join(words)

    def _term(self, term: Term, optional: bool = False) -> str:
        match term:
            case Literal(value):
                return f"({CONSTANT} {self._site(Site(self._source, 0, constant=value))})"
            case Path(text, offset):
                site = self._site(Site(self._source, offset, text, optional))
                return f"({READ} {site} {self._path(term)})"
        return f"({self._call(term, optional=optional)})"

    def _path(self, path: Path) -> str:
        """Note which top-level name a path reads, and spell it as the library wants it."""
        block, segments = self._blocks[-1], path.segments
        climbed = segments.count("..")
        names = [segment for segment in segments if segment not in ("..", "this")]
        if path.text == "@root" or (not names and climbed == block.depth):
            self._program.reads_any = True
        elif path.text.startswith("@"):
            self._program.root_names.update(names[1:2] if names[:1] == ["root"] else ())
        elif path.text in PREDEFINED:
            self._program.root_names.add(path.text)
        elif "-" in path.text and len(segments) == 1:
            self._program.calls.add(path.text)  # plugin-function, unless a variable has that name
        elif names and climbed == block.depth and (climbed or names[0] not in block.names):
            block.reads.names.add(names[0])
        spelled = [part if part in ("..", "this") else f"[{part}]" for part in segments]
        if path.text.startswith(".") and not climbed:
            spelled.insert(0, "this")
        return "@" * path.text.startswith("@") + "/".join(spelled)

    def _site(self, site: Site) -> int:
        self._program.sites.append(site)
        return len(self._program.sites) - 1
