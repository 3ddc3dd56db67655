"""The content blocks of an answer: their neutral reading, and what must go back with it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from workbench.core.json_fields import as_count, as_objects, as_text
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import ToolCall

BETWEEN_PARTS = "\n\n"
THOUGHTS = ("thinking", "redacted_thinking")
_PLAIN_CALL = frozenset({"type", "id", "name", "input"})


def text_of(blocks: Sequence[JsonObject]) -> str:
    return "".join(gap + as_text(block.get("text")) for gap, block in _with_gaps(blocks))


def reasoning_of(blocks: Sequence[JsonObject]) -> str | None:
    thoughts = (as_text(b.get("thinking")) for b in blocks if b.get("type") == "thinking")
    return BETWEEN_PARTS.join(filter(None, thoughts)) or None


def call_of(block: JsonObject) -> ToolCall:
    return ToolCall(as_text(block.get("id")), as_text(block.get("name")), arguments_of(block))


def arguments_of(block: JsonObject) -> str:
    given: Json = block.get("input")
    return given if type(given) is str else json.dumps(given or {}, ensure_ascii=False)


def outline(blocks: Sequence[JsonObject]) -> list[JsonObject]:
    """Keep the blocks in their order, without the text and the calls that the message holds.

    It is empty for an answer that has nothing else.
    """
    kept: list[JsonObject] = []
    for gap, block in _with_gaps(blocks, every=True):
        rest = {key: value for key, value in block.items() if value is not None}
        if block.get("type") == "text":
            if text := as_text(rest.pop("text", "")):
                kept.append({**rest, "skip": len(gap), "length": len(text)})
        elif block.get("type") == "tool_use":
            if rest.get("caller") == {"type": "direct"}:  # the default
                del rest["caller"]
            kept.append({"type": "tool_use", **{k: rest[k] for k in rest if k not in _PLAIN_CALL}})
        else:
            kept.append(block)
    plain = {"type", "skip", "length"}
    is_needed = any(b.get("type") not in ("text", "tool_use") or b.keys() - plain for b in kept)
    return kept if is_needed else []


def filled(kept: Json, text: str, calls: Sequence[JsonObject]) -> list[JsonObject]:
    """Undo `outline`. If the text or the calls were changed since, they come last."""
    blocks = as_objects(kept)
    sizes = (as_count(b.get(key)) or 0 for b in blocks for key in ("skip", "length"))
    slots = sum(block.get("type") == "tool_use" for block in blocks)
    if sum(sizes) != len(text) or slots != len(calls):
        others = [block for block in blocks if block.get("type") not in ("text", "tool_use")]
        return [*others, *text_blocks(text), *calls]
    whole, waiting, at = [], iter(calls), 0
    for block in map(dict, blocks):
        if block.get("type") == "tool_use":
            block.update(next(waiting))
        elif block.get("type") == "text":
            start = at + (as_count(block.pop("skip", 0)) or 0)
            at = start + (as_count(block.pop("length", 0)) or 0)
            block["text"] = text[start:at]
        whole.append(block)
    return whole


def text_blocks(text: str) -> list[JsonObject]:
    """A block with no text, or only white space, is refused."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _with_gaps(
    blocks: Sequence[JsonObject], *, every: bool = False
) -> Iterator[tuple[str, JsonObject]]:
    """Citations split a sentence into blocks, so only another kind of block begins a paragraph."""
    gap, has_text = "", False
    for block in blocks:
        if block.get("type") == "text" and block.get("text"):
            yield gap, block
            gap, has_text = "", True
            continue
        if has_text and block.get("type") != "text":
            gap = BETWEEN_PARTS
        if every:
            yield "", block
