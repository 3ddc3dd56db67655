"""The variables that a template reads and the functions that it calls, known before it renders."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.core.errors import suggest
from workbench.prompts.formats import PREDEFINED
from workbench.prompts.handlebars.builtins import BRACES, STATEFUL, find_builtin
from workbench.prompts.handlebars.expressions import Expression, Literal, Path, Term
from workbench.prompts.handlebars.parser import (
    BUILT_IN_BLOCKS,
    PARTIAL_BLOCK,
    Block,
    Body,
    Output,
    Partial,
)
from workbench.prompts.source import TemplateSource


@dataclass
class _Reads:
    """The names that a template or a partial reads from the context that it is given."""

    names: set[str] = field(default_factory=set)
    partials: list[tuple[str, set[str]]] = field(default_factory=list)
    """The partials that get the same context, each with the names that the call adds."""


@dataclass(frozen=True)
class _Position:
    reads: _Reads
    depth: int = 0
    """How many contexts lie between here and the one that `reads` is about."""
    parameters: frozenset[str] = frozenset()


class Names:
    """Goes through a template and its partials once. It also refuses a call that cannot work."""

    def __init__(self, template: Body, partials: Mapping[str, Body]) -> None:
        self.assigned: set[str] = set()
        self.functions: set[str] = set()
        self.possible: set[str] = set()
        """Names that are variables only with some values, as inside `{{#flag}}`."""
        self.reads_any = False
        """It uses the context as a whole, or a name that is computed."""
        self._root_names: set[str] = set()
        self._partials: dict[str, _Reads] = {}
        self._included: list[tuple[TemplateSource, Partial]] = []
        self._sections = 0
        main = _Reads()
        self._walk(template, _Position(main))
        for name, body in partials.items():
            self._walk(body, _Position(self._partials.setdefault(name, _Reads())))
        for source, tag in self._included:
            if (name := tag.expression.name) not in self._partials:
                raise source.error(tag.offset, no_such_partial(name, self._partials))
        self.read = self._through_partials(main) | self._root_names

    def _through_partials(self, main: _Reads) -> set[str]:
        names, entered = set(), set()
        waiting = [(main, set[str]())]
        while waiting:
            reads, given = waiting.pop()
            names |= reads.names - given
            for name, added in reads.partials:
                if name in self._partials and name not in entered:
                    entered.add(name)
                    waiting.append((self._partials[name], given | added))
                elif name in self._partials:  # this call may add less than the first did
                    self.possible |= self._partials[name].names - added
        return names

    def _walk(self, body: Body | None, at: _Position) -> None:
        while body is not None:  # a loop, since a chain of `else if` may be long
            for name, inline in body.partials.items():
                reads = self._partials.setdefault(name, _Reads())
                self._walk(inline, _Position(reads, 0, at.parameters))
            source, nodes, body = body.source, body.nodes, None
            for node in nodes:
                match node:
                    case Output(term):
                        self._term(term, source, at)
                    case Block():
                        self._block(node, source, at)
                        if node is nodes[-1]:
                            body = node.otherwise
                        else:
                            self._walk(node.otherwise, at)
                    case Partial():
                        self._partial(node, source, at)

    def _block(self, block: Block, source: TemplateSource, at: _Position) -> None:
        expression = block.expression
        is_section = not expression.has_arguments
        if expression.name in BUILT_IN_BLOCKS:
            self._arguments(expression, source, at)
        else:
            self._term(expression.as_term, source, at)
        enters = is_section or expression.name in ("each", "with")
        parameters = at.parameters.union(expression.block_names)
        self._sections += is_section
        self._walk(block.body, _Position(at.reads, at.depth + enters, parameters))
        self._sections -= is_section

    def _partial(self, tag: Partial, source: TemplateSource, at: _Position) -> None:
        expression = tag.expression
        self._arguments(expression, source, at)
        self._walk(tag.body, at)
        if not expression.name:
            self.reads_any = True
            self._term(expression.terms[0], source, at)
            return
        if len(expression.terms) == 1 and not at.depth:
            at.reads.partials.append((expression.name, set(expression.named)))
        elif self._sections:
            self.reads_any = True
        if tag.body is None and expression.name != PARTIAL_BLOCK:
            self._included.append((source, tag))

    def _arguments(self, expression: Expression, source: TemplateSource, at: _Position) -> None:
        for term in (*expression.terms[1:], *expression.named.values()):
            self._term(term, source, at)

    def _term(self, term: Term, source: TemplateSource, at: _Position) -> None:
        if isinstance(term, Path):
            self._path(term, at)
        elif isinstance(term, Expression):
            self._call(term, source)
            self._arguments(term, source, at)

    def _call(self, expression: Expression, source: TemplateSource) -> None:
        name = expression.name
        if not name:
            raise source.error(expression.offset, "A name must come first here.")
        if name in BUILT_IN_BLOCKS:
            problem = f"{name} is a block. Write {{{{#{name} …}}}} and {{{{/{name}}}}}."
            raise source.error(expression.offset, problem)
        if name not in STATEFUL and not find_builtin(name):
            self.functions.add(name)
        key = expression.named.get("name", [*expression.terms, None][1])
        if isinstance(key, Literal) and name in ("set", "get"):
            (self.assigned if name == "set" else self._root_names).add(str(key.value))
        elif name == "get":
            self.reads_any = True

    def _path(self, path: Path, at: _Position) -> None:
        names = path.names
        if path.is_data:
            self.reads_any |= names == ("root",)
            self._root_names.update(names[1:2] if names[:1] == ("root",) else ())
        elif not names:
            self.reads_any |= path.up == at.depth
        elif names[0] in at.parameters and not path.is_scoped:
            return
        elif path.text in PREDEFINED:
            self._root_names.add(path.text)
        elif path.text in BRACES:
            self.possible.add(path.text)
        elif path.may_be_function:
            self.functions.add(path.text)
            self.possible.add(path.text)
        elif path.up == at.depth:
            at.reads.names.add(names[0])
        elif path.up > at.depth or self._sections:
            self.possible.add(names[0])


def no_such_partial(name: str, known: Mapping[str, object]) -> str:
    return f"There is no partial {name!r}, such as a file _{name}.md. {suggest(name, known)}"
