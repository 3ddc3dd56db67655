"""Arithmetic without `eval`: the expression is parsed, and only what is listed here can run."""

import ast
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Annotated

from workbench import tool

MAX_LENGTH = 500
MAX_DIGITS = 1000

Number = Fraction | float  # exact for as long as it can be, so that 100.1 - 100 is 0.1

OPERATORS: dict[type[ast.AST], Callable[..., Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def rounded(number: Number, places: Number = 0) -> Fraction:
    """Round a half away from zero, as at school."""
    if places != int(places) or abs(places) > MAX_DIGITS:
        raise ValueError
    scale = Fraction(10) ** int(places)
    size = math.floor(abs(Fraction(number)) * scale + Fraction(1, 2)) / scale
    return size if number >= 0 else -size


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "abs": abs,
    "round": rounded,
    "percent": lambda number: number / 100,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "ln": math.log,
    "log10": math.log10,
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
}
CONSTANTS = {"pi": math.pi, "e": math.e}
NUMBER = r"(?<![\w.])(\d*\.?\d+)"
# How people write arithmetic, and how Python does.
SPELLINGS = {
    r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])": lambda hit: hit[0].replace(",", ""),
    r"\^": "**",
    r"×|(?<=[\d)%]) *(x|times) *(?=[\d(.-])|(?:(?<=%)|(?<=percent)) *of\b": "*",
    r"÷|divided by": "/",
    r"plus": "+",
    r"−|minus": "-",
    rf"{NUMBER}(?: *percent| *%(?= *(?:[*/)]|[+-] |$))|%(?= *[+-]))": r"percent(\1)",
    rf"{NUMBER} *(?:°|deg(?:rees?)?)(?= *\))": r"(\1*pi/180)",
    rf"{NUMBER} *rad(?:ians?)?(?= *\))": r"(\1*pi/pi)",
}


@tool
def calculator(expression: Annotated[str, "Arithmetic, such as 2 * (3 + 4) or sqrt(2)"]) -> str:
    """Calculate the result of a math expression."""
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"The expression is longer than {MAX_LENGTH} characters.")
    source = expression.lower().strip().rstrip("=? ")
    for written, meant in SPELLINGS.items():
        source = re.sub(written, meant, source)
    if re.search(r"% *[+-]|\d% +[\d(]", source):
        raise ValueError("% is unclear here. Write 15 / 100 for a share, or 7 % (-4) for a rest.")
    if re.search(r"/ *[\d.]+ *(%|percent) *of", expression.lower()):
        raise ValueError("It is unclear what to divide by. Write it as 100 / (10% of 50).")
    if "#" in source:  # Python would drop what follows
        raise ValueError(f"{expression!r} is not arithmetic. Write it as 2 * (3 + 4).")
    try:
        value = evaluate(ast.parse(source, mode="eval").body)
        is_whole = isinstance(value, Fraction) and value.denominator == 1
        return str(value) if is_whole else f"{float(value):.15g}"
    except (SyntaxError, RecursionError):
        raise ValueError(f"{expression!r} is not arithmetic. Write it as 2 * (3 + 4).") from None
    except ZeroDivisionError:
        raise ValueError("Cannot divide by zero.") from None
    except OverflowError:
        raise ValueError("The result is too large.") from None


def evaluate(node: ast.expr) -> Number:
    value: Number
    match node:
        case ast.Constant(value=int() | float() as number):
            value = Fraction(str(number)) if number < math.inf else number
        case ast.Name(id=name) if name in CONSTANTS:
            value = CONSTANTS[name]
        case ast.UnaryOp(op=op) if type(op) in OPERATORS:
            value = OPERATORS[type(op)](evaluate(node.operand))
        case ast.BinOp(op=ast.Add() | ast.Sub()) if is_share(node.right) and not is_share(
            node.left
        ):
            if ast.unparse(node.left) != "1":  # as in 200 * (1 + 15%)
                raise ValueError("A percentage of what? Write it as 200 + 15% of 200.")
            value = OPERATORS[type(node.op)](Fraction(1), evaluate(node.right))
        case ast.BinOp(op=op) if type(op) in OPERATORS:
            left, right = evaluate(node.left), evaluate(node.right)
            if isinstance(op, ast.Pow) and left and right * math.log10(abs(left)) > MAX_DIGITS:
                raise OverflowError  # before the work is done
            if isinstance(op, ast.Pow) and abs(right) * len(str(left)) > 4 * MAX_DIGITS:
                left = float(left)  # the exact fraction would be too long
            value = OPERATORS[type(op)](left, right)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in FUNCTIONS:
            value = called(name, [evaluate(argument) for argument in arguments])
        case ast.Tuple():
            raise ValueError("A comma is unclear here. Write numbers as 1234.5.")
        case _:
            allowed = ", ".join([*FUNCTIONS, *CONSTANTS])
            raise ValueError(f"Cannot work out {ast.unparse(node)}. Use numbers and {allowed}.")
    if isinstance(value, complex):
        raise ValueError("The result is not a real number.")
    if abs(value) >= 10**MAX_DIGITS:
        raise OverflowError
    if isinstance(value, Fraction) and value.denominator >= 10**MAX_DIGITS:
        return float(value)
    return Fraction(value) if isinstance(value, int) else value


def is_share(node: ast.expr) -> bool:
    """Whether it is a bare percentage, which cannot be added to an amount."""
    match node:
        case ast.Call(func=ast.Name(id="percent")):
            return True
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return is_share(node.right)
    return False


def called(name: str, numbers: list[Number]) -> Number:
    shown = ", ".join(f"{float(number):g}" for number in numbers if abs(number) < 1e300)
    is_angle = name in ("sin", "cos", "tan")
    if is_angle and any(isinstance(number, Fraction) and abs(number) > 7 for number in numbers):
        raise ValueError(f"Write {name}({shown} degrees) or {name}({shown} radians).")
    try:
        value = FUNCTIONS[name](*numbers)
        if is_angle and abs(value) > 1e15:
            raise ValueError
    except (TypeError, ValueError):
        raise ValueError(f"{name} is not defined for {shown or 'nothing'}.") from None
    # pi is not exact, which leaves a rest where 0 is meant.
    return 0.0 if is_angle and abs(value) < 1e-15 * abs(numbers[0]) else value
