"""What a method's return type says: how the answer is asked for, read and handed over."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args, get_origin

from workbench.core.annotations import LocalTypes
from workbench.core.errors import DeclarationError
from workbench.core.messages import AiMessage
from workbench.core.parsing.kinds import unwrapped
from workbench.services.partial_stream import PartialStream
from workbench.services.plan import OutputFormat, Plan
from workbench.services.result import Result
from workbench.services.stream import Stream, TextIterator, TokenStream

if TYPE_CHECKING:
    from workbench.core.parsing.values import ValueReader

PLAIN_TEXT = OutputFormat()


@dataclass(frozen=True)
class Returns:
    """`stream` starts the stream that the method returns, if it returns one."""

    output: OutputFormat
    in_result: bool = False
    stream: Callable[[Plan, asyncio.AbstractEventLoop | None], Stream[Any, Any]] | None = None

    def format_for(self, output: OutputFormat) -> OutputFormat:
        """Only a Result of text and a TokenStream show a caller that the answer is not whole."""
        shows_reason = self.stream is TokenStream or (self.in_result and output.returns == "text")
        return output if shows_reason else replace(output, needs_whole=True)


def returns_of(annotation: Any, where: str, local: LocalTypes) -> Returns:
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if annotation is TokenStream:
        return Returns(PLAIN_TEXT, stream=TokenStream)
    if origin in (Iterator, AsyncIterator) and parts == (str,):
        return Returns(PLAIN_TEXT, stream=TextIterator)
    if origin in (Result, PartialStream) and not parts:
        name = origin.__name__
        example = "str" if origin is Result else "Order"
        raise DeclarationError(f"{where} must say what its {name} holds, as in {name}[{example}].")
    if origin is PartialStream:
        if unwrapped(parts[0])[0] in (str, AiMessage, None, NoneType):
            raise DeclarationError(f"{where} streams no structure. Return TokenStream for text.")
        reader = _reader(parts[0], where, local)
        return Returns(
            _structured(reader),
            stream=lambda plan, loop: PartialStream(plan, reader.read_partial, loop),
        )
    if origin is Result:
        return Returns(_output_format(parts[0], where, local), in_result=True)
    return Returns(_output_format(annotation, where, local))


def _output_format(annotation: Any, where: str, local: LocalTypes) -> OutputFormat:
    bare, marks = unwrapped(annotation)
    if bare is str and not marks:
        return PLAIN_TEXT
    if bare is AiMessage:
        return OutputFormat(parse=lambda message: message)
    if bare in (None, NoneType):
        return OutputFormat(returns="none", parse=lambda message: None)
    return _structured(_reader(annotation, where, local))


def _structured(reader: ValueReader) -> OutputFormat:
    return OutputFormat(
        returns="structured",
        parse=lambda message: reader.read(message.text),
        response_format=reader.response_format,
        instructions=reader.instructions,
    )


def _reader(annotation: Any, where: str, local: LocalTypes) -> ValueReader:
    from workbench.core.parsing.values import ValueReader

    bare = unwrapped(annotation)[0]
    try:
        wraps = get_origin(bare) in (Result, PartialStream)
        if wraps or bare in (TokenStream, Any, object) or _is_open(bare):
            raise TypeError("it does not say what to ask the model for")
        return ValueReader(annotation, local)
    except TypeError as error:
        shown = annotation.__name__ if isinstance(annotation, type) else annotation
        raise DeclarationError(
            f"{where} cannot return {shown}: {error}. Use str, a number, a date, an enum, a "
            "dataclass, a pydantic model, a TypedDict, a collection of those, or a stream: "
            "TokenStream, Iterator[str] or PartialStream[...]."
        ) from None


def _is_open(kind: Any) -> bool:
    """A type variable, or an iterator, which pydantic would fill only as it is read."""
    lazy = getattr(get_origin(kind), "__name__", "") in ("Iterable", "Iterator", "Generator")
    return lazy or type(kind).__name__ == "TypeVar"
