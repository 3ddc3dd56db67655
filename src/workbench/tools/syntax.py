"""What a piece of Python says, whatever its layout, and which names it binds and uses."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Reference: TypeAlias = tuple[str, ...]
"""A name, and the attributes that are read from it."""

_COMPREHENSION = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_WITHOUT_EFFECT = frozenset({"ctx", "kind", "type_comment", "returns"})


def meaning(node: object) -> object:
    """Return a node as plain data that is the same in every version of Python.

    Docstrings, the annotations of functions and `@tool` are left out. Where a model reads them,
    they are compared as part of the request.
    """
    match node:
        case list():
            return [meaning(item) for item in node if not _is_remark(item)]
        case ast.arg():
            return node.arg
        case ast.Constant(value=value):
            return ascii(value)
        case ast.JoinedStr(values=parts):  # versions cut the text between the braces differently
            return ["JoinedStr", "".join(map(_part_of_string, parts))]
        case ast.AST():
            fields = {name: meaning(value) for name, value in _fields(node)}
            return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _fields(node: ast.AST) -> Iterator[tuple[str, object]]:
    for name, value in ast.iter_fields(node):
        if name == "decorator_list":
            yield name, [item for item in value if not _is_tool_mark(item)]
        elif name not in _WITHOUT_EFFECT and not isinstance(node, ast.arg):
            yield name, value


def _part_of_string(part: ast.expr) -> str:
    return str(part.value) if isinstance(part, ast.Constant) else f"\0{meaning(part)!a}\0"


def _is_remark(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_tool_mark(decorator: ast.expr) -> bool:
    called = decorator.func if isinstance(decorator, ast.Call) else decorator
    return _reference(called) in (("tool",), ("workbench", "tool"))


def _children(node: ast.AST) -> Iterator[ast.AST]:
    for _, value in _fields(node):
        items = value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, ast.AST))


def _reference(node: ast.AST) -> Reference | None:
    if isinstance(node, ast.Attribute) and (owner := _reference(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes and all in them, but not the inside of a scope of its own."""
    for node in nodes:
        yield node
        if not isinstance(node, (Function, ast.ClassDef, *_COMPREHENSION)):
            yield from in_scope(_children(node))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    outer: set[str] = set()
    for node in in_scope(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.Global() | ast.Nonlocal():
                outer.update(node.names)
    return names - outer


def changed_names(statement: ast.stmt) -> set[str]:
    """Return the names whose objects it changes, as `PRICES["a"] = 1` and `TAGS.add("a")` do."""
    names = set()
    for node in in_scope([statement]):
        match node:
            case (
                ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
                | ast.Subscript(value=owner, ctx=ast.Store() | ast.Del())
                | ast.Attribute(value=owner, ctx=ast.Store())
            ):
                while isinstance(owner, ast.Subscript | ast.Attribute):
                    owner = owner.value
                if isinstance(owner, ast.Name):
                    names.add(owner.id)
    return names


def references(node: ast.AST) -> set[Reference]:
    """Return what it takes from the scopes around it, and from the imports inside it."""
    if reference := _reference(node):
        return {reference}
    if isinstance(node, Function):
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        outside = [child for child in _children(node) if child not in body]
        imported = bound_names(item for item in in_scope(body) if isinstance(item, ast.alias))
        return _in(outside) | _in(body, bound_names([node.args, *body]) - imported)
    if isinstance(node, _COMPREHENSION):
        own = bound_names(generator.target for generator in node.generators)
        return references(node.generators[0].iter) | _in(_children(node), own)
    return _in(_children(node))


def _in(nodes: Iterable[ast.AST], local: Iterable[str] = ()) -> set[Reference]:
    hidden = set(local)
    return {found for node in nodes for found in references(node) if found[0] not in hidden}
