"""Structured output while it streams, and plain iterators of text."""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict, dataclass, field
from typing import Literal, Protocol

import pytest

from tests.services.test_return_types import Asking
from tests.support.services import scripted
from workbench import AiMessage, ChatResponse, DeclarationError, PartialStream, ai_service
from workbench.guardrails import length


@dataclass
class Step:
    text: str
    minutes: int


@dataclass
class Recipe:
    name: str
    heat: Literal["high", "higher"] | None = None
    serves: int | None = None
    steps: list[Step] = field(default_factory=list)


SOUP = Recipe('Leek "soup" 🍲\\', "higher", 125, [Step("Chop, {fine}", 15), Step("Boil", 40)])


class InPieces:
    name = "pieces"

    def __init__(self, pieces):
        self.pieces = list(pieces)

    async def chat(self, request, sink):
        for piece in self.pieces:
            sink.text(piece)
            await asyncio.sleep(0)
        return ChatResponse(AiMessage("".join(self.pieces)), "stop")


@pytest.mark.parametrize("seed", range(8))
def test_every_value_is_a_beginning_of_the_answer(seed):
    pick = random.Random(seed)
    text = json.dumps(asdict(SOUP), indent=pick.choice([None, 1]), ensure_ascii=seed % 2 == 0)
    text = pick.choice(["{}", "```json\n{}\n```"]).format(text)
    cuts = sorted(pick.sample(range(len(text)), len(text) * 3 // 4))
    pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    stream = ai_service(Asking[PartialStream[Recipe]], model=InPieces(pieces)).ask("?")
    values = list(stream)
    assert values[-1] == stream.result().output == SOUP and len(values) > 8
    for value in values:
        assert SOUP.name.startswith(value.name)
        assert value.heat in (None, "higher") and value.serves in (None, 125)
        assert value.steps == SOUP.steps[: len(value.steps)]
    assert [len(v.steps) for v in values] == sorted(len(v.steps) for v in values)


def test_a_list_grows_and_starts_over_when_the_model_is_asked_again():
    replies = '{"values": [1, 2, "x"]}', '{"values": [3, 4]}'
    service, _ = scripted(*replies, interface=Asking[PartialStream[list[int]]])
    assert [value for value in service.ask("?") if value] == [[1], [1, 2], [3], [3, 4]]


def test_with_output_guardrails_there_is_only_the_accepted_value():
    service, _ = scripted(
        "[1, 2, 3]",
        "[4, 5]",
        interface=Asking[PartialStream[list[int]]],
        output_guardrails=[length(max_words=2)],
    )
    assert list(service.ask("?")) == [[4, 5]]


def test_text_is_not_a_structure():
    with pytest.raises(DeclarationError, match="TokenStream"):
        scripted(interface=Asking[PartialStream[str]])


class Writer(Protocol):
    def plain(self, topic: str) -> Iterator[str]: ...

    def later(self, topic: str) -> AsyncIterator[str]: ...

    async def awaited(self, topic: str) -> AsyncIterator[str]: ...


async def test_iterators_give_each_piece_once():
    writer, _ = scripted(interface=Writer, otherwise="a b c")
    pieces = writer.plain("?")
    assert isinstance(pieces, Iterator) and (next(pieces), list(pieces)) == ("a", [" b", " c"])
    for pieces in (writer.later("?"), await writer.awaited("?")):
        assert (await anext(pieces), [piece async for piece in pieces]) == ("a", [" b", " c"])
