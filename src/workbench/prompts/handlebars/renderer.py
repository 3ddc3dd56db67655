"""Renders a tree. Only the author's text comes out as strings: each value is an `Inserted`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Set
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from workbench.core import gate
from workbench.prompts.formats import (
    MAX_EXPANSION,
    PREDEFINED,
    TOO_LONG,
    Rendering,
    matching_names,
)
from workbench.prompts.handlebars.access import ABSENT, data_of, entries, is_list, is_true, member
from workbench.prompts.handlebars.builtins import BRACES, GROWING, STATEFUL, find_builtin
from workbench.prompts.handlebars.expressions import Expression, Literal, Path, Term
from workbench.prompts.handlebars.names import no_such_partial
from workbench.prompts.handlebars.parser import PARTIAL_BLOCK, Block, Body, Output, Partial
from workbench.prompts.source import TemplateSource
from workbench.prompts.values import Inserted, Piece, messages_in, text_of

MAX_RANGE_ITEMS = 100_000
MAX_REPEATS = 500_000
"""Rounds of loops, and partials included."""
MAX_NODES = 3_000_000
"""Tags and pieces of text, each time that they are rendered."""
MAX_DEPTH = 200
"""Blocks and partials inside each other, which keeps within Python's stack."""


class _Scope(NamedTuple):
    """What names mean at one point. The last of `contexts` and of `loops` is the innermost."""

    contexts: tuple[object, ...]
    loops: tuple[Mapping[str, object], ...]
    parameters: Mapping[str, object]
    partials: Mapping[str, _Included]


class _Included(NamedTuple):
    """A partial. One that is written inside a template keeps the `scope` of its place."""

    body: Body
    scope: _Scope | None = None


class _Extended(dict[str, object]):
    """The context of a partial with named arguments. Other names are looked up in `base`."""

    base: object = None


class Renderer:
    """One rendering."""

    def __init__(self, rendering: Rendering, assigned: Set[str]) -> None:
        self._values = dict(rendering.values)
        self._rendering = replace(rendering, values=self._values)
        self._global_names = PREDEFINED | assigned
        self._pieces: list[Piece] = []
        self._reported: set[tuple[int, int]] = set()
        self._range_items = self._repeats = self._nodes = self._characters = self._depth = 0

    async def render(self, template: Body, partials: Mapping[str, Body]) -> list[Piece]:
        included = {name: _Included(body) for name, body in partials.items()}
        await self._body(template, _Scope((self._values,), (), {}, included))
        return self._pieces

    async def _body(self, body: Body, scope: _Scope) -> None:
        source, scope = body.source, _with_inline_partials(body, scope)
        self._nodes += len(body.nodes) + len(body.partials)
        self._depth += 1
        for node in body.nodes:
            match node:
                case str():
                    self._characters += len(node)
                    self._pieces.append(node)
                case Partial():
                    await self._partial(node, source, scope)
                case Output(term):
                    self._pieces.append(Inserted(await self._value(term, source, scope)))
                case Block():
                    await self._block(node, source, scope)
        self._depth -= 1

    def _count(self, repeats: int, source: TemplateSource, offset: int) -> None:
        self._repeats += repeats
        if self._repeats > MAX_REPEATS:
            problem = f"Loops and partials repeat more than the limit of {MAX_REPEATS:,} times."
            raise source.error(offset, problem)
        if self._nodes > MAX_NODES:
            problem = f"Loops and partials render more than the limit of {MAX_NODES:,} pieces."
            raise source.error(offset, problem)
        if self._characters > MAX_EXPANSION:
            raise source.error(offset, TOO_LONG)

    async def _block(self, block: Block, source: TemplateSource, scope: _Scope) -> None:
        while not await self._entered(block, source, scope):
            match block.otherwise:
                case Body(nodes=[Block() as chained], partials=inline) if not inline:
                    block = chained  # `else if` takes no stack, however long the chain
                    self._nodes += 1
                case otherwise:
                    await self._body(otherwise, scope)
                    return

    async def _entered(self, block: Block, source: TemplateSource, scope: _Scope) -> bool:
        """Render a block's body as often as it asks, and say whether that was at all."""
        tag = block.expression
        kind = tag.name if tag.has_arguments else "section"
        if kind == "message":
            await self._message(block, source, scope)
            return True
        if kind == "section":
            value = await self._value(tag.as_term, source, scope, optional=True)
        elif kind in ("if", "unless", "with", "each"):
            value = await self._value(tag.terms[1], source, scope, optional=kind != "each")
        else:  # as a condition, so that no result becomes the author's text
            kind, value = "if", await self._call(tag, source, scope)
        if kind == "each" or (kind == "section" and is_list(value)):
            return await self._loop(block, value, source, scope)
        data = data_of(value)
        is_zero = data is not False and isinstance(data, int | float) and data == 0
        if kind in ("if", "unless"):
            zero = await self._value(tag.named.get("includeZero", _NOTHING), source, scope)
            holds = (is_true(value) or (is_zero and is_true(zero))) == (kind == "if")
        else:
            holds = is_true(value) or is_zero or (kind == "section" and data == "")
            if holds and not (kind == "section" and data is True):
                scope = _entering(scope, value, dict(zip(tag.block_names, [value], strict=False)))
        if holds:
            await self._body(block.body, scope)
        return holds

    async def _loop(
        self, block: Block, value: object, source: TemplateSource, scope: _Scope
    ) -> bool:
        tag = block.expression
        rounds = list(islice(entries(value), MAX_REPEATS + 1))
        self._count(len(rounds), source, tag.offset)
        last = len(rounds) - 1
        for index, (key, item) in enumerate(rounds):
            loop = {"index": index, "key": key, "first": index == 0, "last": index == last}
            parameters = dict(zip(tag.block_names, (item, key), strict=False))
            await self._body(block.body, _entering(scope, item, parameters, loop))
            self._count(0, source, tag.offset)
        return bool(rounds)

    async def _message(self, block: Block, source: TemplateSource, scope: _Scope) -> None:
        tag = block.expression
        if "role" not in tag.named:
            raise source.error(tag.offset, 'A message needs a role, as in role="user".')
        self._pieces.append("<message")
        for key, term in tag.named.items():
            self._pieces += f' {key}="', Inserted(await self._value(term, source, scope)), '"'
        self._pieces.append(">")
        await self._body(block.body, scope)
        self._pieces.append("</message>")

    async def _partial(self, tag: Partial, source: TemplateSource, scope: _Scope) -> None:
        expression = tag.expression
        self._count(1, source, tag.offset)
        if self._depth > MAX_DEPTH:
            problem = "Partials include each other without end, or nest too deep."
            raise source.error(tag.offset, problem)
        name = expression.name or text_of(await self._value(expression.terms[0], source, scope))
        context, partials = scope.contexts[-1], scope.partials
        if len(expression.terms) > 1:
            context = await self._value(expression.terms[1], source, scope)
        if expression.named:
            extended = _Extended()
            extended.base = context
            for key, term in expression.named.items():
                extended[key] = await self._value(term, source, scope)
            context = extended
        found = partials.get(name)
        if tag.body is not None:
            block = _Included(tag.body, scope)
            found = found or block
            partials = {**_with_inline_partials(tag.body, scope).partials, PARTIAL_BLOCK: block}
        if found is None:
            raise source.error(tag.offset, no_such_partial(name, partials))
        own = found.scope or scope._replace(parameters={})
        if found.scope and (name == PARTIAL_BLOCK or found.body is tag.body):
            partials = own.partials
        contexts = own.contexts if context is own.contexts[-1] else (*own.contexts, context)
        start = len(self._pieces)
        await self._body(found.body, _Scope(contexts, scope.loops, own.parameters, partials))
        if tag.indent and len(self._pieces) > start:
            self._indent(start, tag, source)

    def _indent(self, start: int, tag: Partial, source: TemplateSource) -> None:
        """Indent the lines that a partial wrote, but none inside a value, which stays as it is."""
        pieces, indent = self._pieces[start:], tag.indent
        self._nodes += len(pieces)
        self._characters += len(indent) * sum(p.count("\n") for p in pieces if isinstance(p, str))
        self._count(0, source, tag.offset)
        while pieces and isinstance(last := pieces[-1], Inserted) and _is_nothing(last.value):
            pieces.pop()
        lines = [p.replace("\n", f"\n{indent}") if isinstance(p, str) else p for p in pieces]
        if pieces and isinstance(end := pieces[-1], str) and end.endswith("\n"):
            lines[-1] = end[:-1].replace("\n", f"\n{indent}") + "\n"
        self._pieces[start:] = [indent, *lines] if lines else []

    async def _value(
        self, term: Term, source: TemplateSource, scope: _Scope, *, optional: bool = False
    ) -> object:
        """An `optional` term may read a variable that has no value."""
        if isinstance(term, Literal):
            return term.value
        if isinstance(term, Expression):
            return await self._call(term, source, scope, optional=optional)
        if (found := self._find(term, scope)) is not ABSENT:
            return _whole(found)
        name, offset = term.text, term.offset
        if name in BRACES:
            return self._compute(name, [], source, offset)
        # `{{a-b}}` that is not a variable calls a function, but `{{#if a-b}}` may be false.
        if term.may_be_function and (
            not optional or matching_names(name, self._rendering.functions)
        ):
            return await self._rendering.call(name, [], {}, source, offset)
        if not optional and (id(source), offset) not in self._reported:
            self._reported.add((id(source), offset))
            self._rendering.missing(name, source, offset)
        return None

    def _find(self, path: Path, scope: _Scope) -> object:
        names, found = path.names, ABSENT
        is_plain = not (path.is_data or path.is_scoped)
        if path.is_data and names[:1] == ("root",):
            found, names = self._values, names[1:]
        elif path.text == PARTIAL_BLOCK:
            return PARTIAL_BLOCK in scope.partials
        elif is_plain and names[0] in scope.parameters:
            found = scope.parameters
        elif path.up < len(stack := scope.loops if path.is_data else scope.contexts):
            found = stack[-1 - path.up]
            if is_plain and names[0] in self._global_names and _member(found, names[0]) is ABSENT:
                found = self._values
        for name in names:
            if found is not ABSENT:
                found = _member(found, name)
        return found

    async def _call(
        self, call: Expression, source: TemplateSource, scope: _Scope, *, optional: bool = False
    ) -> object:
        name, offset = call.name, call.offset
        optional = optional or name == "or"
        self._nodes += len(call.terms) + len(call.named) - 1
        positional = [
            await self._value(term, source, scope, optional=optional) for term in call.terms[1:]
        ]
        named = {
            key: await self._value(term, source, scope, optional=optional)
            for key, term in call.named.items()
        }
        if name in STATEFUL:
            given = positional + [named[key] for key in ("name", "value") if key in named]
            return self._stateful(name, given, source, offset)
        if not find_builtin(name):
            return await self._rendering.call(name, positional, named, source, offset)
        if named:
            raise source.error(offset, f"{name} takes no named arguments.")
        return self._compute(name, positional, source, offset)

    def _stateful(
        self, name: str, given: list[object], source: TemplateSource, offset: int
    ) -> object:
        match name, given:
            case "set", [str(key), value]:
                self._values[key] = dict(value) if value is self._values else value
                return None
            case "get", [str(key)]:
                return self._values.get(key)
            case "log", _:
                gate.warn(f"{source.place(offset)}: {' '.join(map(text_of, given))}")
                return None
            case _, [value] if messages_in(value):
                return value
        usage = {"set": '{{set "name" value}}', "get": '{{get "name"}}'}
        example = usage.get(name, '{{#message role="user"}}…{{/message}}')
        raise source.error(offset, f"Write {example}.")

    def _compute(
        self, name: str, given: list[object], source: TemplateSource, offset: int
    ) -> object:
        helper = find_builtin(name)
        assert helper is not None
        if helper in GROWING and self._length(given, source, offset) > MAX_EXPANSION:
            raise source.error(offset, TOO_LONG)
        try:
            result = helper(*given)
            if isinstance(result, range):
                self._range_items += len(result[: MAX_RANGE_ITEMS + 1])
                if self._range_items > MAX_RANGE_ITEMS:
                    raise ValueError(f"ranges may hold {MAX_RANGE_ITEMS:,} numbers in all")
                return list(result)
        except (TypeError, ValueError) as error:
            problem = str(error)
            try:
                inspect.signature(helper).bind(*given)
            except TypeError as misfit:
                problem = str(misfit)
            raise source.error(offset, f"{name}: {problem}.") from None
        return result

    def _length(self, given: list[object], source: TemplateSource, offset: int) -> int:
        """Lists share their items, so one that was doubled in a loop is larger than its memory."""
        length, waiting = 0, list(given)
        while waiting:
            if type(value := waiting.pop()) is list:
                self._count(len(value), source, offset)
                waiting += value
            elif isinstance(value, str):
                length += len(value)
        return length


_NOTHING = Literal(None)


def _is_nothing(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _member(holder: object, name: str) -> object:
    while isinstance(holder, _Extended) and name not in holder:
        holder = holder.base
    return member(holder, name)


def _whole(value: object) -> object:
    """Merge a partial's context only where it is used as a whole."""
    if not isinstance(value, _Extended):
        return value
    return {**dict(entries(_whole(value.base))), **value}


def _entering(
    scope: _Scope,
    context: object,
    parameters: Mapping[str, object],
    loop: Mapping[str, object] | None = None,
) -> _Scope:
    is_same = loop is None and context is scope.contexts[-1]  # {{#with this}} is not a level
    return _Scope(
        scope.contexts if is_same else (*scope.contexts, context),
        scope.loops if loop is None else (*scope.loops, loop),
        {**scope.parameters, **parameters} if parameters else scope.parameters,
        scope.partials,
    )


def _with_inline_partials(body: Body, scope: _Scope) -> _Scope:
    if not body.partials:
        return scope
    inline = {name: _Included(partial, scope) for name, partial in body.partials.items()}
    return scope._replace(partials={**scope.partials, **inline})
