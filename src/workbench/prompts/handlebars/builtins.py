"""The helpers that only compute, as Semantic Kernel's Handlebars templates expect them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from workbench.prompts.handlebars.access import ABSENT, is_true, member
from workbench.prompts.values import json_of, text_of


def _number(value: object) -> Decimal:
    """Variables from a command line are text, and 0.1 + 0.2 should be 0.3."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > 100:
        raise ValueError(f"{value!r} is not a number")
    return number


def _plain(number: Decimal) -> int | float:
    return int(number) if number == number.to_integral_value() else float(number)


def _add(first: object, *rest: object) -> int | float:
    return _plain(sum(map(_number, rest), _number(first)))


def _subtract(first: object, *rest: object) -> int | float:
    return _plain(_number(first) - sum(map(_number, rest)))


def _equals(left: object, right: object) -> bool:
    one_is_text = isinstance(left, str) != isinstance(right, str)
    return left == right or (one_is_text and text_of(left) == text_of(right))


def _range(first: object, second: object = None, step: object = 1) -> range:
    bounds = (0, first, step) if second is None else (first, second, step)
    return range(*(int(_number(bound)) for bound in bounds))


def _lookup(collection: object, key: object) -> object:
    found = member(collection, key)
    return None if found is ABSENT else found


def _snake_case(text: object) -> str:
    words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|-", "_", text_of(text))
    return words.lower()


def _camel_case(text: object) -> str:
    return "".join(word.capitalize() for word in text_of(text).split("_"))


def _comparing(holds: Callable[[Decimal, Decimal], bool]) -> Callable[[object, object], bool]:
    return lambda left, right: holds(_number(left), _number(right))


def _giving(text: str) -> Callable[[], str]:
    return lambda: text


_BY_NAME: dict[str, Callable[..., object]] = {
    "json": json_of,
    "concat": lambda *values: "".join(map(text_of, values)),
    "array": lambda *values: list(values),
    "range": _range,
    "or": lambda *values: any(map(is_true, values)),
    "add": _add,
    "subtract": _subtract,
    "equals": _equals,
    "less_than": _comparing(operator.lt),
    "greater_than": _comparing(operator.gt),
    "less_than_or_equal": _comparing(operator.le),
    "greater_than_or_equal": _comparing(operator.ge),
    "camel_case": _camel_case,
    "snake_case": _snake_case,
    "double_open": _giving("{{"),
    "double_close": _giving("}}"),
    "lookup": _lookup,
}
STATEFUL = ("message", "message_to_prompt", "messageToPrompt", "set", "get", "log")
"""The helpers that the renderer has itself, since they do more than compute."""
BRACES = ("double_open", "doubleOpen", "double_close", "doubleClose")
GROWING = frozenset(_BY_NAME[name] for name in ("json", "concat", "array"))
"""Those that can double a value each time it is fed back to them."""


def find_builtin(name: str) -> Callable[..., object] | None:
    """Return the helper called `less_than` or, as .NET spells it, `lessThan`."""
    return _BY_NAME.get(name) or _BY_NAME.get(_snake_case(name))
