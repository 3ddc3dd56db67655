"""The YAML or JSON of a prompt file, with the place of every value."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, TypeAlias, cast

from workbench.core.errors import TemplateError
from workbench.core.jsondata import Json
from workbench.core.text import one_line
from workbench.prompts.source import place
from workbench.storage.typos import RepeatedKeyError, Syntax, distinct_keys, likely_fix

if TYPE_CHECKING:
    from yaml import MappingNode, ScalarNode, SequenceNode

    Node: TypeAlias = MappingNode | ScalarNode | SequenceNode

KeyPath: TypeAlias = tuple[str | int, ...]

# .NET reads a config.json with comments and trailing commas, so such files exist.
_JSON_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"{_JSON_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|(,)(?=\s*+[\]}}])")


class PromptDocument:
    """The data in `text[:end]`. Offsets count from the start of the file."""

    def __init__(
        self, text: str, origin: str, *, is_json: bool = False, end: int | None = None
    ) -> None:
        self.text = text
        self.origin = origin
        self.is_json = is_json
        self.end = len(text) if end is None else end
        self._content = text[:end]
        self._composed: list[Node | None] = []
        self._pairs: dict[int, dict[str, tuple[Node, Node]]] = {}
        try:
            data = self._read_json() if is_json else self._read_yaml()
        except RecursionError:
            raise self.error_at(0, "The values nest too deep.") from None
        except ValueError as error:  # a date that is none, or a number too long to read
            raise self.error_at(0, f"A value cannot be read: {error}. Put it in quotes.") from None
        self.data: Json = {} if data is None else data

    def error_at(self, offset: int, message: str, *, code: str | None = None) -> TemplateError:
        return TemplateError(f"{place(self.origin, self.text, offset)}: {message}", code=code)

    def offset(self, path: KeyPath, *, of_key: bool = False) -> int:
        found = self.nodes(path)
        return int(found[0 if of_key else 1].start_mark.index) if found else 0

    def nodes(self, path: KeyPath) -> tuple[Node, Node] | None:
        """Return the key and the value at `path`. An item of a list is both."""
        found = (self._root, self._root) if self._root else None
        for step in path:
            if found is None:
                break
            node = found[1]
            if node.id == "sequence" and isinstance(step, int):
                found = node.value[step], node.value[step]
            else:
                if id(node) not in self._pairs:
                    pairs = node.value if node.id == "mapping" else ()
                    self._pairs[id(node)] = {str(pair[0].value): pair for pair in pairs}
                found = self._pairs[id(node)].get(str(step))
        return found

    def as_written(self, path: KeyPath) -> str | None:
        """Return a YAML scalar before YAML made a number, a date or a truth value of it."""
        found = None if self.is_json else self.nodes(path)
        return found[1].value if found and found[1].id == "scalar" else None

    @property
    def _root(self) -> Node | None:
        # Python 3.11's cached_property has a lock, which a forked child could inherit held.
        if not self._composed:
            self._composed = [self._compose()]
        return self._composed[0]

    def _compose(self) -> Node | None:
        """JSON is near enough to YAML that the same reader finds its places."""
        from workbench.storage.yamltext import YAML_FAULTS, compose_yaml

        try:
            root = compose_yaml(self._content.replace("\t", " "))
        except YAML_FAULTS:
            return None
        return cast("Node | None", root)

    def _read_json(self) -> Json:
        self._content = _TRAILING_COMMA.sub(_blanked, _JSON_COMMENT.sub(_blanked, self._content))
        try:
            text = self._content if self._content.strip() else "null"
            return json.loads(text, strict=False, object_pairs_hook=distinct_keys)
        except RepeatedKeyError as error:
            raise self.error_at(0, f"The key {error} is given twice. Remove one.") from None
        except json.JSONDecodeError as error:
            raise self._invalid("JSON", error.pos, error.msg) from None

    def _read_yaml(self) -> Json:
        import yaml

        from workbench.storage.yamltext import (
            TooManyValuesError,
            compose_yaml,
            repeated_key,
            yaml_data,
        )

        try:
            root = compose_yaml(self._content)
            if key := repeated_key(root):
                problem = f"The key {one_line(key.value, 40)!r} is given twice. Remove one."
                raise self.error_at(key.start_mark.index, problem)
            data = yaml_data(root)
        except TooManyValuesError as error:
            raise self.error_at(0, str(error)) from None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise self._invalid("YAML", mark.index if mark else 0, error.problem) from None
        except yaml.reader.ReaderError as error:
            raise self.error_at(error.position, "YAML allows no control character.") from None
        except (LookupError, AttributeError):  # PyYAML's answer to a tag that misfits: !!bool x
            raise self.error_at(0, "A value does not fit its !!tag.") from None
        self._composed = [cast("Node | None", root)]
        return data

    def _invalid(self, syntax: Syntax, offset: int, problem: str | None) -> TemplateError:
        text = self._content
        start = text.rfind("\n", 0, offset) + 1
        fix = likely_fix(syntax, text, offset)
        if syntax == "YAML":
            if "{{" in text[start:].partition("\n")[0]:
                fix = fix or "Write a template as an indented block after `template: |`."
            fix = fix or likely_fix(syntax, text, max(start - 1, 0))  # YAML notices a line late
        return self.error_at(offset, f"This is not valid {syntax}: {problem}. {fix or ''}".strip())


def _blanked(match: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]
