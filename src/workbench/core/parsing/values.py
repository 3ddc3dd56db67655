"""One return type: how to ask for it, and how to read it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from types import NoneType
from typing import Any

from pydantic import ValidationError

from workbench.core.annotations import LocalTypes, describe_invalid, type_adapter
from workbench.core.chat import ResponseFormat
from workbench.core.errors import OutputError
from workbench.core.jsondata import Json
from workbench.core.parsing import finding, schemas
from workbench.core.parsing.kinds import alternatives, item_type, unwrapped
from workbench.core.parsing.normalization import Normalizers, bare_word


class ValueReader:
    """Made once for a type. Raises TypeError when the type has no JSON form."""

    def __init__(self, annotation: Any, local: LocalTypes) -> None:
        self._adapter = type_adapter(annotation, local)
        self._mend = Normalizers(local).of(annotation)
        schema = schemas.answer_schema(self._adapter, local)
        self._key = {"object": None, "array": "values"}.get(str(schema.get("type")), "value")
        members = alternatives(annotation)
        self._takes_none = NoneType in members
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
        fault = None
        try:
            for data in self._readings(text.removeprefix("\ufeff").strip()):
                try:
                    return self._adapter.validate_json(json.dumps(self._mend(data)))
                except ValidationError as error:
                    fault = fault or describe_invalid(error)
                except ValueError as error:
                    fault = fault or str(error)
        except ValueError as error:
            fault = fault or f"its JSON is broken or cut off ({error})"
        except RecursionError:
            fault = "it is nested too deeply"
        fault = fault or ("it holds no JSON" if text.strip() else "it is empty")
        raise OutputError(f"The answer cannot be used: {fault.rstrip('.')}.", text=text)

    def _readings(self, text: str) -> Iterator[Json]:
        """Yield what the text may mean, likeliest first. Raises ValueError for broken JSON."""
        if not text:
            return
        blocks = [] if finding.looks_like_json(text) else finding.fenced_blocks(text)
        for part in (text, *reversed(blocks)):
            try:
                data = finding.decode(part)
            except ValueError:
                continue
            yield from self._unpacked(data)
            if isinstance(data, dict | list):
                return
            break
        plain = blocks[-1] if blocks else text
        if self._takes_none and bare_word(plain).casefold() in ("none", "null"):
            yield None
        is_list = self._takes_list and finding.has_bullets(plain)
        if is_list:
            yield finding.listed_items(plain)
        for part in reversed(list(finding.bracketed(text))):
            # A citation such as [1] is not a JSON answer, unless a list of numbers is asked for.
            is_flat = part[0] == "[" and not any(sign in part[1:] for sign in '"[{')
            if part[0] == "{" or (self._takes_array and not is_flat):
                yield from self._unpacked(finding.decode(part))
                return
            if self._takes_array and not is_list and _is_json(part):
                yield finding.decode(part)
                break
        if self._takes_word:
            yield plain
        if self._takes_list and not is_list and not finding.looks_like_json(plain):
            yield finding.listed_items(plain)

    def _unpacked(self, data: Json) -> Iterator[Json]:
        if self._key and isinstance(data, dict):
            for key, value in data.items():
                named = key.casefold() in ("value", "values")
                if named or (len(data) == 1 and self._key == "values"):
                    # Beside other keys, `value` is likelier to be a field of a record.
                    yield from (value, data) if len(data) == 1 else self._both(data, value)
                    return
        yield data

    def _both(self, data: Json, value: Json) -> tuple[Json, ...]:
        return (value,) if self._takes_word or self._key == "values" else (data, value)


def _is_json(text: str) -> bool:
    try:
        finding.decode(text)
    except ValueError:
        return False
    return True
