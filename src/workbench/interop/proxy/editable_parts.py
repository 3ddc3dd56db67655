"""The pieces of a held request or reply, as texts that a person edits."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.core.errors import UsageError
from workbench.core.messages import ToolCall
from workbench.core.notes import HookChange
from workbench.core.text import one_line
from workbench.protocols.tool_calls import new_call_id

CALL_FORM = 'NAME {"argument": "value"}'


@dataclass(frozen=True)
class EditablePart:
    name: str
    """It is the only one of its name."""
    text: str
    hint: str = ""
    """What to write where the text is empty."""


def changes_in(parts: Sequence[EditablePart], texts: Mapping[str, str]) -> tuple[HookChange, ...]:
    return tuple(
        HookChange(part.name, part.text, texts[part.name])
        for part in parts
        if texts.get(part.name, part.text) != part.text
    )


def call_text(call: ToolCall) -> str:
    text = f"{call.name} {call.arguments}"
    return text if call.is_custom else text.rstrip()


def read_call(text: str, old: ToolCall | None = None, custom: Collection[str] = ()) -> ToolCall:
    """An edited call keeps the id and the signature of the `old` one.

    The `custom` tools take any text, which is all that follows the name and one space.
    """
    if not (found := re.fullmatch(r"\s*([^\s{(]+)\s?(.*)", text, re.S)):
        raise UsageError(f"Write a tool call as {CALL_FORM}.")
    name, arguments = found.groups()
    is_custom = name in custom or bool(old and old.is_custom and old.name == name)
    arguments = arguments if is_custom else arguments.strip() or "{}"
    if not is_custom and (old is None or old.is_custom or _is_object(old.arguments)):
        try:
            if type(json.loads(arguments)) is not dict:
                raise UsageError(f"Write a tool call as {CALL_FORM}.")
        except (ValueError, RecursionError) as error:
            problem = f"The arguments of {one_line(name, 30)} are not JSON: {error}."
            raise UsageError(problem) from None
    if old and old.is_custom == is_custom:
        return replace(old, name=name, arguments=arguments)
    id = old.id if old else new_call_id()
    return ToolCall(id, name, arguments, {"custom": True} if is_custom else {})


def _is_object(arguments: str) -> bool:
    return arguments.lstrip().startswith("{") or not arguments.strip()
