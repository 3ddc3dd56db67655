"""Reading users' type annotations, and the JSON Schemas that they stand for."""

from __future__ import annotations

import inspect
import operator
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from workbench.core.errors import DeclarationError
from workbench.core.jsondata import Json, JsonObject

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError
    from pydantic.json_schema import GenerateJsonSchema

LocalTypes = Mapping[str, Any]
_HOLDS_NAMED_SCHEMAS = ("properties", "$defs", "patternProperties")
_HOLDS_DATA = ("default", "enum", "const", "examples")


def local_types() -> LocalTypes:
    """Return the types that the calling functions hold in local variables.

    An annotation that is a string cannot be resolved otherwise when it names a class that was
    defined inside a function. Call this where the user's code declares or builds something.
    """
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_locals is frame.f_globals:
            continue
        for name, value in list(frame.f_locals.items()):
            kind = type(value)
            if issubclass(kind, type | types.ModuleType) or kind.__module__ in ("typing", "types"):
                found.setdefault(name, value)
    return found


def type_hints(owner: Callable[..., Any], local: LocalTypes) -> dict[str, Any]:
    """Return the annotations of a function or class, resolved and with their `Annotated` parts."""
    module = inspect.getmodule(owner)
    own = getattr(inspect.unwrap(owner), "__globals__", vars(module) if module else {})
    # A caller's local must not hide the owner's global of the same name.
    names = {name: value for name, value in local.items() if name not in own}
    try:
        return typing.get_type_hints(owner, localns=names or None, include_extras=True)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise DeclarationError(
            f"The annotations of {getattr(owner, '__qualname__', owner)} cannot be read: {error}. "
            "Define or import that name at run time, not only under TYPE_CHECKING."
        ) from None


def split_annotated(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the bare type, and what `Annotated` attached to it."""
    if get_origin(annotation) is Annotated:
        bare, *marks = get_args(annotation)
        return bare, tuple(marks)
    return annotation, ()


def type_adapter(annotation: Any, local: LocalTypes) -> TypeAdapter[Any]:
    """Return pydantic's validator for a type. Raises TypeError when it has no JSON form."""
    import pydantic

    try:
        adapter: TypeAdapter[Any] = pydantic.TypeAdapter(portable(annotation, local))
        adapter.rebuild(_types_namespace=dict(local))
        adapter.json_schema()
    except (pydantic.PydanticUserError, NameError) as error:
        raise TypeError(str(error).splitlines()[0].split(". Set `")[0]) from None
    return adapter


def json_schema(
    adapter: TypeAdapter[Any], generator: type[GenerateJsonSchema] | None = None
) -> JsonObject:
    """Return a schema as models take it best: no titles, and references only for recursion."""
    schema = adapter.json_schema(schema_generator=generator) if generator else adapter.json_schema()
    definitions = schema.pop("$defs", {})
    recursive: set[str] = set()

    def plain(node: Json, inside: tuple[str, ...]) -> Json:
        if isinstance(node, list):
            return [plain(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        result: JsonObject = {}
        for key, value in node.items():
            if key == "$ref" and (name := value.rpartition("/")[2]) not in inside:
                result = plain(definitions[name], (*inside, name)) | result
            elif key == "$ref":
                recursive.add(name)
                result[key] = value
            elif key in _HOLDS_NAMED_SCHEMAS:
                result[key] = {field: plain(item, inside) for field, item in value.items()}
            elif key not in ("title", "discriminator"):
                result[key] = value if key in _HOLDS_DATA else plain(value, inside)
        return result

    result: JsonObject = plain(schema, ())
    while missing := sorted(recursive - set(result.get("$defs", ()))):
        result.setdefault("$defs", {})[missing[0]] = plain(definitions[missing[0]], (missing[0],))
    return result


def describe_invalid(error: ValidationError) -> str:
    """Say what is wrong in a few words that a model can act on."""
    faults = []
    for fault in error.errors()[:10]:
        place = ".".join(map(str, fault["loc"]))
        faults.append(f"{place}: {fault['msg']}" if place else fault["msg"])
    return "; ".join(faults)


def portable(annotation: Any, local: LocalTypes, inside: tuple[type, ...] = ()) -> Any:
    """Restate what pydantic refuses or would check only as it is read.

    That is a `Collection`, an `Iterable`, and before Python 3.12 a `typing.TypedDict`.
    """
    import typing_extensions

    if typing.is_typeddict(annotation) and annotation not in inside:
        fields = {}
        for name, hint in type_hints(annotation, local).items():
            marked = get_origin(hint) in (typing.Required, typing.NotRequired)
            required = marked or name in annotation.__required_keys__
            field = portable(hint, local, (*inside, annotation))
            fields[name] = field if required else typing.NotRequired[field]
        restated = typing.cast(Any, typing_extensions.TypedDict)(annotation.__name__, fields)
        restated.__doc__ = annotation.__doc__
        return restated
    origin, parts = get_origin(annotation), get_args(annotation)
    changed = tuple(portable(part, local, inside) for part in parts)
    if (origin or annotation) in (Collection, Iterable):
        return types.GenericAlias(list, changed or (Any,))
    if all(map(operator.is_, parts, changed)):
        return annotation
    if origin is types.UnionType:
        return reduce(operator.or_, changed)
    return origin[changed[0] if len(changed) == 1 else changed]
