"""What a tool returned, as a model can read it: text, and any images and files."""

from __future__ import annotations

import dataclasses
import io
import json
import math
import sqlite3
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any, Protocol, cast, runtime_checkable

import msgspec

from workbench.core.errors import OutputError, ToolError
from workbench.core.invocation import Invocation
from workbench.core.jsondata import Json, to_json
from workbench.core.messages import AiMessage, Attachment
from workbench.storage.attachments import media_type_of
from workbench.storage.files import encoding_of

MAX_RESULT_CHARACTERS = 10_000_000
_MOST_ITEMS = MAX_RESULT_CHARACTERS // 2
_MOST_LAZY_ITEMS = 1_000_000


@dataclasses.dataclass(frozen=True)
class ReadableResult:
    text: str
    attachments: tuple[Attachment, ...] = ()


def readable(value: object) -> ReadableResult:
    """Return a string as it is, None as `Success`, and anything else as JSON."""
    if isinstance(value, ReadableResult):
        return value
    reader = _ResultReader()
    data = reader.data(value)
    if data is None:
        return ReadableResult("Success")
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    if len(text) > MAX_RESULT_CHARACTERS:
        raise _too_large(f"{len(text):,} characters; the limit is {MAX_RESULT_CHARACTERS:,}")
    return ReadableResult(text, tuple(reader.attachments))


def readable_parts(parts: Sequence[str | Attachment]) -> ReadableResult:
    """Return texts and files as one result, each on a line of its own."""
    reader = _ResultReader()
    text = "\n".join(map(reader.data, parts)) if parts else None
    return ReadableResult(readable(text).text, tuple(reader.attachments))


def still_named(attachments: Sequence[Attachment], text: str) -> tuple[Attachment, ...]:
    """Return those of a result's attachments whose labels are left in its edited `text`."""
    return tuple(item for n, item in enumerate(attachments, 1) if f"[attachment {n}: " in text)


def readable_data(value: object, function: str) -> Json:
    """Return the result of a function as data for a template, which can hold only text."""
    reader = _ResultReader()
    data = reader.data(value)
    if reader.attachments:
        raise ToolError(f"{function} returned an image or a file, which a template cannot hold.")
    return data


def drained(value: object) -> object:
    """Read a generator, cursor or open file. Do this on the thread that made it."""
    if isinstance(value, io.BytesIO | io.StringIO):  # it was just written, and stands at its end
        return value.getvalue()
    if isinstance(value, io.IOBase):
        content = cast(IO[Any], value).read(MAX_RESULT_CHARACTERS + 1)
        if len(content) > MAX_RESULT_CHARACTERS:
            raise _too_large(f"more than {MAX_RESULT_CHARACTERS:,} bytes")
        return content
    if isinstance(value, Iterator):
        return _bounded(list(islice(value, _MOST_LAZY_ITEMS + 1)))
    return value


async def drained_async(value: object) -> object:
    if not isinstance(value, AsyncIterator):
        return drained(value)
    items = []
    async for item in value:
        items.append(item)
        _bounded(items)
    return items


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MOST_LAZY_ITEMS:
        raise _too_large(f"more than {_MOST_LAZY_ITEMS:,} items")
    return items


def _too_large(size: str) -> ToolError:
    return ToolError(f"The result has {size}.", code="result_too_large")


# What tools return from other packages, none of which we may import.
@runtime_checkable
class _Answer(Protocol):
    output: object
    invocation: Invocation


@runtime_checkable
class _Picture(Protocol):  # Pillow
    def _repr_png_(self) -> bytes | None: ...


@runtime_checkable
class _Figure(Protocol):  # Matplotlib
    def savefig(self, file: io.BytesIO, *, format: str) -> None: ...


@runtime_checkable
class _PandasTable(Protocol):
    def to_csv(self) -> str: ...


@runtime_checkable
class _PolarsTable(Protocol):
    def to_dicts(self) -> object: ...


@runtime_checkable
class _Array(Protocol):  # NumPy, PyTorch
    def tolist(self) -> object: ...


@runtime_checkable
class _HttpResponse(Protocol):  # requests, httpx
    status_code: int
    content: bytes
    text: str


@runtime_checkable
class _NamedRow(Protocol):  # a named tuple, SQLAlchemy
    def _asdict(self) -> object: ...


@runtime_checkable
class _PydanticModel(Protocol):
    __pydantic_serializer__: Any
    __pydantic_fields__: Any


class _ResultReader:
    """Makes JSON data of one result. An image or a file is set aside, and named in its place."""

    def __init__(self) -> None:
        self.attachments: list[Attachment] = []
        self._around: set[int] = set()
        self._items = 0

    def data(self, value: object) -> Json:
        self._items += 1
        if self._items > _MOST_ITEMS:
            raise _too_large(f"more than {_MOST_ITEMS:,} items")
        if value is None or type(value) in (str, int, bool):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else to_json(value)
        if id(value) in self._around:
            return f"<the {type(value).__name__} that holds this>"
        self._around.add(id(value))
        try:
            return self._structure(value)
        except RecursionError:
            raise _too_large("too many levels") from None
        finally:
            self._around.remove(id(value))

    def _structure(self, value: object) -> Json:
        match value:
            case Attachment():
                return self._attached(value)
            case ReadableResult():
                self.attachments += value.attachments
                return value.text
            case AiMessage():
                return value.text
            case Enum():
                return value.value if isinstance(value.value, str) else value.name or value.value
            case str():
                return str.__str__(value)
            case bytes() | bytearray() | memoryview():
                return self._bytes(bytes(value))
            case Mapping() | sqlite3.Row():
                return {self._key(key): self.data(item) for key, item in dict(value).items()}
            case Set():
                return sorted(map(self.data, value), key=repr)
            case list():
                return list(map(self.data, value))
            case Iterator() | io.IOBase():
                return self.data(drained(value))
        return self._known_object(value)

    def _known_object(self, value: object) -> Json:
        match value:
            case type():
                return value.__name__
            case _Answer(invocation=Invocation() as invocation):
                if failure := invocation.incomplete:
                    raise OutputError(failure.message, code=failure.code)
                return self.data(value.output)
            case _PydanticModel():  # its own serialisers decide what may be seen
                return self._model(value)
            case _NamedRow():
                return self.data(value._asdict())
            case _Picture() if picture := value._repr_png_():
                return self.data(picture)
            case _Figure():
                value.savefig(file := io.BytesIO(), format="png")
                return self.data(file.getvalue())
            case _PandasTable():
                return value.to_csv()
            case _PolarsTable():
                return self.data(value.to_dicts())
            case _Array():
                return self.data(value.tolist())
            case _HttpResponse(status_code=int(), content=bytes()):  # its headers may hold keys
                body = value.content if media_type_of(value.content) else value.text
                return {"status": value.status_code, "body": self.data(body)}
            case BaseException():
                return f"{type(value).__name__}: {value}"
            case msgspec.Struct():
                return self.data(msgspec.structs.asdict(value))
            case _ if dataclasses.is_dataclass(value):
                fields = dataclasses.fields(value)
                return {field.name: self.data(getattr(value, field.name)) for field in fields}
            case Collection():
                return list(map(self.data, value))
        return self._other_object(value)

    def _other_object(self, value: object) -> Json:
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        with suppress(PydanticSerializationError):  # a date, a Decimal, a path
            return to_jsonable_python(value, inf_nan_mode="strings")
        if type(value).__str__ is not object.__str__:
            return str(value)
        shown = repr(value)
        if not shown.startswith("<") and not isinstance(value, SimpleNamespace):
            return shown
        if attributes := _public_attributes(value):
            return self.data(attributes)
        if type(value).__repr__ is object.__repr__ and len(self._around) == 1:
            raise ToolError(
                f"The tool ran, but returned a {type(value).__name__}, which has no public "
                "attribute and no __str__, so it cannot be read.",
                code="unreadable_result",
            )
        return to_json(value)

    def _model(self, model: _PydanticModel) -> Json:
        dump = partial(model.__pydantic_serializer__.to_python, model, by_alias=True)
        try:
            dumped = dump(mode="json", fallback=self.data)
        except ValueError:  # it holds bytes that are not text
            dumped = dump()
        return self.data(self._restored(dumped, model))

    def _restored(self, dumped: Json, value: Any) -> Json:
        """Put the names of enums, and files, back into what pydantic made of a model."""
        match dumped, value:
            case _, Attachment():
                return self.data(value)
            case _, Enum() if dumped == value.value:
                return self.data(value)
            case list(), list() | tuple() if len(dumped) == len(value):
                return list(map(self._restored, dumped, value))
            case dict(), dict() if len(dumped) == len(value):
                return dict(
                    zip(dumped, map(self._restored, dumped.values(), value.values()), strict=True)
                )
            case dict(), _PydanticModel():
                fields = type(value).__pydantic_fields__.items()
                held = {
                    f.serialization_alias or name: getattr(value, name, None) for name, f in fields
                }
                return {key: self._restored(item, held.get(key)) for key, item in dumped.items()}
        return dumped

    def _key(self, key: object) -> str:
        data = self.data(key)
        return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)

    def _bytes(self, data: bytes) -> str:
        if media_type := media_type_of(data):
            return self._attached(Attachment(media_type, data))
        with suppress(UnicodeDecodeError):
            if b"\0" not in data:
                return data.decode("utf-8-sig")
        return str(to_json(data))  # base64

    def _attached(self, attachment: Attachment) -> str:
        if attachment.is_text and attachment.data is not None:
            with suppress(UnicodeDecodeError):  # as text, the keys in it are masked
                return attachment.data.decode(encoding_of(attachment.data)).lstrip("\ufeff")
        self.attachments.append(attachment)
        name = attachment.name or attachment.media_type
        return f"[attachment {len(self.attachments)}: {name}]"


def _public_attributes(value: object) -> dict[str, object]:
    if callable(value):
        return {}
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *slots]
    return {name: getattr(value, name) for name in names if name[0] != "_" and hasattr(value, name)}
