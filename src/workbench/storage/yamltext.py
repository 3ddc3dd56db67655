"""YAML, read within a limit, and without YAML 1.1's guesses: `no`, `12:30` and `010` are text.

Import this where it is used: PyYAML takes long to load.
"""

from __future__ import annotations

import re
from typing import Any, cast

import yaml

from workbench.core.jsondata import Json

MAX_VALUES = 100_000

YAML_FAULTS = (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError)
"""PyYAML lets the errors of its own conversions through."""

_TAG = "tag:yaml.org,2002:"
_KEPT = ("null", "merge", "timestamp")
# YAML 1.2's truth values and decimal numbers, less those with a leading zero, which are codes.
_PLAIN = re.compile(
    r"(?P<bool>true|True|TRUE|false|False|FALSE)|(?P<int>[-+]?(?:0|[1-9][0-9]*))"
    r"|(?P<float>[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)


class TooManyValuesError(yaml.YAMLError):
    def __init__(self) -> None:
        super().__init__(f"There are more than {MAX_VALUES:,} values.")


class _Loader(yaml.SafeLoader):
    """Stops at the limit, and not after the minutes that the rest of a large file would take."""

    _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise TooManyValuesError
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0] or tag.removeprefix(_TAG) in _KEPT:
            return tag
        plain = _PLAIN.fullmatch(value)
        return f"{_TAG}{plain.lastgroup if plain else 'str'}"


class _Reader(yaml.constructor.SafeConstructor):
    def __init__(self, exact_numbers: bool) -> None:
        super().__init__()
        self._exact_numbers = exact_numbers

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        is_changed = type(value) in (int, float) and str(value) != node.value
        return node.value if is_changed and self._exact_numbers else value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """A key is the text that was typed, as in JSON."""
        if isinstance(node, yaml.MappingNode):
            self.flatten_mapping(node)
            pairs = [
                (yaml.ScalarNode(f"{_TAG}str", key.value) if key.id == "scalar" else key, value)
                for key, value in node.value
            ]
            node = yaml.MappingNode(node.tag, pairs, node.start_mark)
        return super().construct_mapping(node, deep)


def compose_yaml(text: str) -> yaml.Node | None:
    """Return the tree of nodes, which know their places in `text`."""
    root = _Loader(text).get_single_node()
    if root and _size(root, {}) > MAX_VALUES:
        raise TooManyValuesError
    return root


def yaml_data(root: yaml.Node | None, *, exact_numbers: bool = False) -> Json:
    """With `exact_numbers`, a number that would be written back otherwise, as 1.10, is text."""
    return root and _Reader(exact_numbers).construct_document(root)


def repeated_key(node: yaml.Node | None) -> yaml.Node | None:
    """Return a key that its group already has. PyYAML would keep the last without a word."""
    inner = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        firsts: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if key.id == "scalar" and firsts.setdefault(key.value, key) is not key:
                return cast("yaml.Node", key)
        inner = [value for _, value in node.value]
    return next(filter(None, map(repeated_key, inner)), None)


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    """Count the values as aliases multiply them, without writing them out."""
    if id(node) not in known:
        inner = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            inner = [part for pair in node.value for part in pair]
        known[id(node)] = 1 + sum(_size(child, known) for child in inner)
    return known[id(node)]
