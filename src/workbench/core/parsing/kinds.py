"""What kind of thing an annotation stands for."""

from __future__ import annotations

import collections.abc
import dataclasses
import types
import typing
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

from workbench.core.annotations import LocalTypes, type_hints

_LISTS = (
    list,
    set,
    frozenset,
    tuple,
    collections.abc.Collection,
    collections.abc.Sequence,
    collections.abc.Set,
)


def unwrapped(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the type beneath `Annotated`, aliases and the like, and the marks on the way."""
    marks: list[Any] = []
    while True:
        if get_origin(annotation) in (Annotated, Required, NotRequired):
            annotation, *found = get_args(annotation)
            marks += found
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        else:
            return annotation, tuple(marks)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """Return the members of a union, or else the type alone."""
    bare = unwrapped(annotation)[0]
    return get_args(bare) if get_origin(bare) in (typing.Union, types.UnionType) else (annotation,)


def admits_none(annotation: Any) -> bool:
    kinds = [unwrapped(member)[0] for member in alternatives(annotation)]
    return any(kind in (types.NoneType, Any, object) or _is_literal_none(kind) for kind in kinds)


def _is_literal_none(kind: Any) -> bool:
    return get_origin(kind) is typing.Literal and None in get_args(kind)


def marks_of(annotation: Any) -> list[Any]:
    """Return all that may mark a parameter: its types, and what `Annotated` attached to them."""
    members = (unwrapped(member) for member in alternatives(annotation) if member is not annotation)
    return [item for bare, marks in (*members, unwrapped(annotation)) for item in (bare, *marks)]


def item_type(annotation: Any) -> Any:
    """Return the type of a list's, set's or open-ended tuple's items, or None for any other."""
    bare = unwrapped(annotation)[0]
    origin, parts = get_origin(bare) or bare, get_args(bare)
    if origin not in _LISTS or (origin is tuple and parts and parts[-1] is not ...):
        return None
    return parts[0] if parts else Any


def record_fields(kind: Any, local: LocalTypes) -> dict[str, Any] | None:
    """Return the annotations of a dataclass, TypedDict or pydantic model, by their JSON keys."""
    kind = get_origin(kind) or kind
    if not isinstance(kind, type):
        return None
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        return {field.alias or name: field.rebuild_annotation() for name, field in fields.items()}
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
        return type_hints(kind, local)
    return None


def takes_other_keys(kind: Any) -> bool:
    """Whether a pydantic model may read keys that `record_fields` does not list."""
    kind = get_origin(kind) or kind
    if (fields := getattr(kind, "__pydantic_fields__", None)) is None:
        return False
    return (
        getattr(kind, "model_config", {}).get("extra") == "allow"
        or getattr(kind, "__pydantic_root_model__", False)
        or bool(kind.__pydantic_decorators__.model_validators)
        or any(field.validation_alias for field in fields.values())
    )
