"""A case as TOML, in the form that a person would write it."""

from __future__ import annotations

import tomli_w

from workbench.core.errors import UsageError
from workbench.core.jsondata import Json, JsonObject


def case_text(keys: JsonObject, header: str = "cases") -> str:
    lines = ["", f"[[{header}]]"]
    for key, value in keys.items():
        if key in ("variables", "set", "stubs", "expect"):
            lines += [f"{key}.{_key(name)} = {_value(item)}" for name, item in value.items()]
        elif key != "turns":
            lines.append(f"{key} = {_value(value)}")
    turns = (case_text(turn, "cases.turns") for turn in keys.get("turns", ()))
    return "\n".join(lines) + "\n" + "".join(turns)


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _value(value: Json, *, inline: bool = False) -> str:
    if isinstance(value, dict):
        pairs = (f"{_key(k)} = {_value(v, inline=True)}" for k, v in value.items() if v is not None)
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    if isinstance(value, list):
        items = [_value(item, inline=True) for item in value]
        if inline or not any(isinstance(item, dict) for item in value):
            return f"[{', '.join(items)}]"
        return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
    if value is None:
        raise UsageError("A list in this turn's arguments holds null, which TOML cannot hold.")
    is_prose = not inline and isinstance(value, str) and "\r" not in value
    return tomli_w.dumps({"v": value}, multiline_strings=is_prose).removeprefix("v = ")[:-1]
