"""Checking an answer, or a tool's arguments, against a JSON Schema."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench.core.errors import DeclarationError
from workbench.core.jsondata import refuse_constant
from workbench.core.patterns import user_pattern
from workbench.core.text import one_line

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError

_TIME = r"\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:[0-5]\d)"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_URI = r"(?:[\w\-.~:/?#\[\]@!$&'()*+,;=]|%[0-9A-Fa-f]{2})*+"
# jsonschema checks these only if further packages happen to be installed, or not in earnest.
_PATTERNS = {
    "date-time": rf"\d{{4}}-\d\d-\d\d[Tt]{_TIME}",
    "time": _TIME,
    "duration": r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)",
    "email": r'(?:[^\s@"]+|"[^"]+")@[^\s@]+',
    "hostname": rf"(?=.{{1,253}}$){_LABEL}(?:\.{_LABEL})*",
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]*:{_URI}",
    "uri-reference": _URI,
    "json-pointer": r"(?:/(?:[^~/]|~[01])*+)*+",
}
_is_checking = ContextVar("is_checking_schema", default=False)


def json_checker(schema: Mapping[str, Any]) -> Callable[[str], str | None]:
    """Return a function that says why a text is not JSON that fits `schema`, if it is not."""
    import jsonschema

    try:
        _dialect(schema).check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise DeclarationError(
            f"schema is not a JSON Schema: at {error.json_path}, {one_line(error.message, 200)}."
        ) from None
    validator = _validator(schema, strict=True)

    def fault_in(text: str) -> str | None:
        try:
            data = json.loads(text, parse_constant=refuse_constant)
        except (ValueError, RecursionError) as error:
            return f"It is not JSON: {error}"
        worst = _worst_fault(validator, data)
        return None if worst is None else f"At {worst.json_path}, {one_line(worst.message, 300)}"

    return fault_in


def arguments_fault(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> str | None:
    """Say why a tool's arguments do not fit its schema, which may be somebody else's."""
    worst = _worst_fault(_validator(schema, strict=False), dict(arguments))
    if worst is None:
        return None
    place = ".".join(map(str, worst.absolute_path))
    return f"{place}: {worst.message}" if place else str(worst.message)


def _dialect(schema: Mapping[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, Draft202012Validator)


def _validator(schema: Mapping[str, Any], *, strict: bool) -> Any:
    """Unless it is `strict`, formats are not checked, and a `$ref` to nothing allows any value."""
    from jsonschema import validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = _dialect(schema)

    def follow(validator: Any, reference: str, *rest: Any) -> Iterator[ValidationError]:
        try:
            yield from kind.VALIDATORS["$ref"](validator, reference, *rest)
        except Unresolvable:
            if strict:
                problem = f"The schema refers to {one_line(reference)}, which it does not hold."
                raise DeclarationError(f"{problem} Add that under $defs.") from None

    extend: Any = validators.extend
    return extend(kind, {"multipleOf": _multiple_of, "$ref": follow})(
        # A $ref to the root would take its $schema as a cue to change back to the plain validator.
        {key: value for key, value in schema.items() if key != "$schema"},
        registry=Registry(),  # so that a $ref is never fetched
        format_checker=_formats() if strict else None,
    )


def _worst_fault(validator: Any, value: object) -> Any:
    """jsonschema matches the schema's patterns with `re`, and has no setting for another engine.

    Replacing its keywords would not do: several share private code that calls `re`, and a
    `$schema` further down brings the plain ones back.
    """
    from jsonschema import _keywords, _legacy_keywords, _utils
    from jsonschema.exceptions import best_match

    for module in (_keywords, _legacy_keywords, _utils):
        vars(module)["re"] = _LimitedRe()
    token = _is_checking.set(True)
    try:
        return best_match(validator.iter_errors(value))
    finally:
        _is_checking.reset(token)


class _LimitedRe:
    """Has the time limit of users' patterns. For other users of jsonschema it is plain `re`."""

    def search(self, pattern: str, text: str) -> object:
        if _is_checking.get():
            return user_pattern(pattern).is_found_in(text)
        return re.search(pattern, text)

    def __getattr__(self, name: str) -> object:
        return getattr(re, name)


def _multiple_of(validator: Any, unit: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Divide the numbers as they are written: in binary, 19.99 is not a multiple of 0.01."""
    from jsonschema import ValidationError

    if validator.is_type(value, "number"):
        is_finite = isinstance(value, int) or math.isfinite(value)
        if not is_finite or Fraction(str(value)) % Fraction(str(unit)):
            yield ValidationError(f"{value!r} is not a multiple of {unit}")


def _formats() -> FormatChecker:
    from jsonschema import FormatChecker

    checker = FormatChecker(["date", "idn-email", "ipv4", "ipv6", "regex", "uuid"])
    for name in _PATTERNS:
        checker.checks(name, raises=ValueError)(partial(_has_format, name))
    return checker


def _has_format(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    if not re.fullmatch(_PATTERNS[name], value, re.ASCII):
        return False
    if name in ("date-time", "time"):
        moment = value.upper() if name == "date-time" else f"2000-01-01T{value.upper()}"
        datetime.fromisoformat(moment.replace(":59:60", ":59:59"))  # a leap second is allowed
    return True
