"""Changes one setting in a prompt's file, and keeps every other byte: comments, order and style."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from workbench.core.jsondata import Json
from workbench.prompts.config import OTHER_SPELLINGS
from workbench.prompts.documents import KeyPath, PromptDocument
from workbench.prompts.fields import TRUTHS, Field
from workbench.prompts.files import PromptFiles
from workbench.prompts.prompt import DEFAULT_SERVICE

if TYPE_CHECKING:
    from workbench.prompts.documents import Node


def with_setting(
    files: PromptFiles, text: str, key: str, value: Json, service_id: str | None = None
) -> str:
    """Return the text of `files.config` with `key` set for `service_id`, or removed for None."""
    document = files.document(text)
    if document is None:
        return text if value is None else f"---\n{key}: {_yaml(value)}\n---\n{text}"
    root = Field(document, (), document.data)
    group = _settings_group(root, service_id or DEFAULT_SERVICE)
    for holder in (group, root) if group else (root,):
        for name, field in holder.keys().items():
            if OTHER_SPELLINGS.get(name, name) == key:
                return _changed(document, field.path, value)
    if value is None:
        return text
    if group is not None or files.is_markdown:
        return _added(document, group.path if group else (), {key: value})
    return _added(document, (), {"execution_settings": {DEFAULT_SERVICE: {key: value}}})


def _settings_group(root: Field, service_id: str) -> Field | None:
    keys = root.keys()
    listed = keys.get("execution_settings") or keys.get("models")
    if listed is None:
        return keys.get("completion")
    if isinstance(listed.value, list):
        groups = {
            str(item.value.get("service_id", DEFAULT_SERVICE)): item for item in listed.items()
        }
    else:
        groups = listed.entries()
    if not all(isinstance(group.value, dict) for group in groups.values()):
        return listed  # the settings stand in it directly
    return groups.get(service_id) or next(iter(groups.values()), None)


def _changed(document: PromptDocument, path: KeyPath, value: Json) -> str:
    text, (key, old) = document.text, _nodes(document, path)
    start, end = old.start_mark.index, old.end_mark.index
    if value is not None:
        return text[:start] + (json.dumps(value) if document.is_json else _yaml(value)) + text[end:]
    before, after = text[: key.start_mark.index], text[end:]
    if _is_flow(_nodes(document, path[:-1])[1]):
        if comma := re.match(r"\s*,\s*", after):
            return before + after[comma.end() :]
        return before.rstrip().removesuffix(",") + after
    line_start = before.rfind("\n") + 1
    if before[line_start:].strip():  # it shares its line with a list's dash
        return text[:start] + "null" + after
    rest, newline, below = after.partition("\n")
    return before + rest.lstrip() + newline + below if rest.strip() else before[:line_start] + below


def _added(document: PromptDocument, path: KeyPath, entry: dict[str, Json]) -> str:
    text = document.text
    if not path and document.nodes(()) is None:  # there is nothing yet but comments
        if document.is_json and not text.strip():
            return json.dumps(entry, indent=2) + "\n"
        if not document.is_json:
            return text[: document.end] + _block(entry, 0) + text[document.end :]
    group = _nodes(document, path)[1]
    if not isinstance(group.value, list):  # front matter that is empty
        return text[: document.end] + _block(entry, 0) + text[document.end :]
    if not group.value:
        return text[: group.start_mark.index] + json.dumps(entry) + text[group.end_mark.index :]
    last_key, last_value = group.value[-1]
    end, indent = _end(last_value), last_key.start_mark.column
    if not _is_flow(group):
        line_end = text.find("\n", end - 1) + 1 or len(text)
        return text[:line_end].removesuffix("\n") + "\n" + _block(entry, indent) + text[line_end:]
    margin = text[last_key.start_mark.index - indent : last_key.start_mark.index]
    if margin.strip():
        return f"{text[:end]}, {json.dumps(entry)[1:-1]}{text[end:]}"
    lines = json.dumps(entry, indent=2).split("\n")[1:-1]
    return text[:end] + "," + "".join(f"\n{margin}{line[2:]}" for line in lines) + text[end:]


def _nodes(document: PromptDocument, path: KeyPath) -> tuple[Node, Node]:
    found = document.nodes(path)
    if found is None:
        raise document.error_at(0, "This setting cannot be changed in place. Edit the file.")
    return found


def _is_flow(node: Node) -> bool:
    return bool(getattr(node, "flow_style", False))


def _end(node: Node) -> int:
    """A block's own end lies past the comments that follow it, so take its last value's."""
    while node.id != "scalar" and not _is_flow(node):
        node = node.value[-1][1] if node.id == "mapping" else node.value[-1]
    return int(node.end_mark.index)


def _block(entry: dict[str, Json], indent: int) -> str:
    return "".join(
        f"{' ' * indent}{key}:\n{_block(value, indent + 2)}"
        if isinstance(value, dict)
        else f"{' ' * indent}{key}: {_yaml(value)}\n"
        for key, value in entry.items()
    )


def _yaml(value: Json) -> str:
    """Quote the words that a reader of YAML 1.1, such as Semantic Kernel, takes for a value."""
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w.-]*", value)
    if is_word and value.lower() not in ("null", "y", "n", *TRUTHS):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
