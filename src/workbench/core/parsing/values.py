"""One return type: how to ask for it, and how to read it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any

from pydantic import ValidationError

from workbench.core.annotations import LocalTypes, describe_invalid, type_adapter
from workbench.core.chat import ResponseFormat
from workbench.core.errors import OutputError
from workbench.core.jsondata import Json
from workbench.core.parsing import json_search, lists, schemas
from workbench.core.parsing.json_search import AmbiguityError
from workbench.core.parsing.kinds import alternatives, item_type, unwrapped
from workbench.core.parsing.normalization import Normalizers, bare_word
from workbench.core.parsing.partial import completions

_COMPLAINTS = ("error", "errors", "warnings", "refusal")
_WRAPPED = re.compile(r'\{\s*"value"')
_SEVERAL = "it holds more than one value that fits. Give only the answer"


class ValueReader:
    """Made once for a type. Raises TypeError when the type has no JSON form."""

    def __init__(self, annotation: Any, local: LocalTypes) -> None:
        self._adapter = type_adapter(annotation, local)
        self._normalize = Normalizers(local).of(annotation)
        schema = schemas.answer_schema(self._adapter, local)
        self._key = {"object": None, "array": "values"}.get(str(schema.get("type")), "value")
        members = alternatives(annotation)
        self._takes_none = NoneType in members
        self._takes_text = any(unwrapped(member)[0] is str for member in members)
        self._takes_list = any(item_type(member) is not None for member in members)
        options = schema.get("anyOf") or schema.get("oneOf") or [schema]
        types = {
            str(option.get("type", "object" if "$ref" in option else "")) for option in options
        }
        self._takes_array = bool(types & {"array", ""})
        self._takes_word = bool(types - {"object", "array", "null"})
        name = getattr(unwrapped(annotation)[0], "__name__", "") if self._key is None else ""
        self.response_format = ResponseFormat(
            schemas.wrapped(schema, self._key) if self._key else schema,
            re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "answer",
        )
        self.instructions = schemas.instructions(schema, self._key)

    def read(self, text: str) -> Any:
        """Return the value in `text`, or raise an OutputError that a model can act on."""
        faults: list[str] = []
        try:
            if found := self._find(text.removeprefix("\ufeff").strip(), faults):
                return found[0]
        except AmbiguityError as error:
            faults = [str(error)]
        except ValueError as error:
            faults = [f"its JSON is broken or cut off ({error})"]
        except RecursionError:
            faults = ["it is nested too deeply"]
        fault = faults[0] if faults else "it holds no JSON" if text.strip() else "it is empty"
        raise OutputError(f"The answer cannot be used: {fault.rstrip('.')}.", text=text)

    def read_partial(self, text: str) -> list[Any]:
        """Return the value that the beginning of an answer makes, in a list that may be empty."""
        for way in completions(text):
            with suppress(ValueError, RecursionError):
                # Only free text may be half written: "high" may yet become the option "higher".
                if way.in_string and not self._fit(
                    json_search.decode(f"{way.head}…{way.tail}"), []
                ):
                    continue
                if (data := json_search.decode(way.head + way.tail)) and (
                    found := self._fit(data, [])
                ):
                    return found
        return []

    def _find(self, text: str, faults: list[str]) -> list[Any]:
        """Return the one value in a list, which is empty if none fits. `faults` gets why."""
        if not text:
            return []
        blocks = [] if json_search.decoded(text) else json_search.fenced_blocks(text)
        if self._takes_text and not (text.startswith("```") and text.endswith("```")):
            blocks = []  # they are part of the text
        if not blocks:
            return self._in_block(text, faults)
        blocks = [block for block in blocks if _may_be_data(block)] or blocks
        found = _only(self._in_block(block, faults) for block in blocks)
        if found and any(map(json_search.decoded, blocks)):
            return found
        # The block may be code that goes with the answer.
        outside = json_search.outside_blocks(text)
        has_more = any(not part.may_be_prose for part in json_search.bracketed(outside))
        if has_more or (self._takes_list and lists.has_bullets(outside)):
            return _only([found, self._in_prose(outside, faults)])
        return found

    def _in_block(self, block: str, faults: list[str]) -> list[Any]:
        if whole := json_search.decoded(block):
            found = self._fit(whole[0], faults)
            if found or isinstance(whole[0], dict | list):
                return found
        return self._in_prose(block, faults)

    def _in_prose(self, text: str, faults: list[str]) -> list[Any]:
        is_list = self._takes_list and lists.has_bullets(text)
        readings, is_doubtful, has_json = [], False, False
        for part in json_search.bracketed(text):
            if part.text[0] == "[" and not self._takes_array and part.is_flat:
                continue
            is_text = self._takes_text and not (part.stands_alone or _WRAPPED.match(part.text))
            if is_text or (is_list and part.in_item):
                continue
            if part.is_flat and not json_search.decoded(part.text):  # such as [sic]
                continue
            found = self._fit(json_search.decode(part.text), faults)
            has_json |= not part.is_flat
            is_doubtful |= bool(found) and part.may_be_prose
            readings.append(found)
        if is_doubtful and not is_list:
            raise AmbiguityError("its brackets may be part of the prose. Give only the answer")
        if is_list:
            listed = self._valid([lists.listed_items(text)], faults)
            return _only([listed, *(() if is_doubtful and listed else readings)])
        if any(readings) or has_json:
            return _only(readings)
        words: list[Json] = [text] if self._takes_word else []
        if self._takes_none and bare_word(text).casefold() in ("none", "null"):
            words.insert(0 if self._takes_text else len(words), None)
        found = self._valid(words, faults)
        if self._takes_list and not found:
            return self._valid([lists.listed_items(text)], faults)
        return found

    def _fit(self, data: Json, faults: list[str]) -> list[Any]:
        return self._valid(self._unpacked(data), faults)

    def _valid(self, candidates: Iterable[Json], faults: list[str]) -> list[Any]:
        for data in candidates:
            try:
                return [self._adapter.validate_json(json.dumps(self._normalize(data)))]
            except ValidationError as error:
                faults.append(describe_invalid(error))
            except ValueError as error:
                faults.append(str(error))
        return []

    def _unpacked(self, data: Json) -> Iterator[Json]:
        if self._key and isinstance(data, dict):
            for key, value in data.items():
                is_alone = len(data) == 1
                wraps_list = is_alone and self._key == "values" and key.lower() not in _COMPLAINTS
                if wraps_list or key.casefold() in ("value", "values"):
                    # Beside other keys, `value` is likelier to be a field of a record.
                    yield from (value, data) if is_alone else self._both(data, value)
                    return
        yield data

    def _both(self, data: Json, value: Json) -> tuple[Json, ...]:
        return (value,) if self._takes_word or self._key == "values" else (data, value)


def _may_be_data(block: str) -> bool:
    return block[0] in "[{" or bool(json_search.decoded(block)) or lists.has_bullets(block)


def _only(readings: Iterable[list[Any]]) -> list[Any]:
    values = [value for found in readings for value in found]
    if any(value != values[0] for value in values[1:]):
        raise AmbiguityError(_SEVERAL)
    return values[:1]
