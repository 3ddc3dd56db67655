"""The text and reasoning of an answer, gathered from pieces and passed on once a network read."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from workbench.core.chat import ChatSink, TokenLogprobs
from workbench.core.json_fields import (
    as_list,
    as_number,
    as_object,
    as_objects,
    as_text,
    whole_characters,
)
from workbench.core.jsondata import Json
from workbench.protocols.stop_sequences import StopSequences
from workbench.protocols.think_tags import ThinkTags, split_unopened

_IMPOSSIBLE = -9999.0  # what OpenAI writes for a probability of zero, since JSON has no infinity


class _Channel:
    def __init__(self, deliver: Callable[[str], None], stops: Iterable[str] = ()) -> None:
        self.stops = StopSequences(stops)
        self.waiting = ""
        self.delivered: list[str] = []
        self._deliver = deliver

    def flush(self, *, last: bool) -> None:
        text, self.waiting = self.waiting, ""
        if not text.isascii():
            if not last and "\ud800" <= text[-1] <= "\udbff":  # the other half is still to come
                text, self.waiting = text[:-1], text[-1]
            text = whole_characters(text)
        if text := self.stops.feed(text, last=last):
            self.delivered.append(text)
            self._deliver(text)


class AnswerBuffer:
    """What the model has said so far."""

    def __init__(self, sink: ChatSink, stop_sequences: Iterable[str] = ()) -> None:
        self.has_text = False
        self.has_reasoning = False
        self.reads_tags = True
        """False where reasoning has a place of its own, so that a `<think>` is only text."""
        self._text = _Channel(sink.text, stop_sequences)
        self._reasoning = _Channel(sink.reasoning)
        self._tags = ThinkTags()

    @property
    def was_cut(self) -> bool:
        """Whether the server went on past a stop sequence."""
        return self._text.stops.was_hit

    def add_text(self, piece: str) -> None:
        if piece:
            self.has_text = True
            self._add(*(self._tags.feed(piece) if self.reads_tags else ("", piece)))

    def add_reasoning(self, piece: str) -> None:
        if piece:
            self.has_reasoning = True
            self._reasoning.waiting += piece

    def flush(self, *, last: bool = False) -> None:
        if self._reasoning.waiting:
            self._reasoning.flush(last=last)
        if self._text.waiting or last:
            self._text.flush(last=last)

    def close(self) -> tuple[str, str | None]:
        """Return the whole text and reasoning."""
        self._add(*self._tags.close())
        self.flush(last=True)
        text, reasoning = "".join(self._text.delivered), "".join(self._reasoning.delivered)
        if not reasoning and self.reads_tags:
            reasoning, text = split_unopened(text)
        # Reasoning from a field of its own may have to go back exactly as it came.
        return text, (reasoning if self.has_reasoning else reasoning.strip()) or None

    def _add(self, tagged_reasoning: str, text: str) -> None:
        if tagged_reasoning and not self.has_reasoning:  # some servers send it both ways
            self._reasoning.waiting += tagged_reasoning
        self._text.waiting += text


def read_logprobs(reported: Json) -> list[TokenLogprobs]:
    """Read a list of tokens, an object with one under `content`, or the old parallel lists."""
    fields = as_object(reported)
    tokens, chances, tops = (
        as_list(fields.get(key)) for key in ("tokens", "token_logprobs", "top_logprobs")
    )
    if tokens:
        tops = tops or [None] * len(tokens)
        return [
            TokenLogprobs(_token(token), _logprob(chance), _top(top))
            for token, chance, top in zip(tokens, chances, tops, strict=False)
        ]
    return [
        TokenLogprobs(
            _token(item.get("token")),
            _logprob(item.get("logprob")),
            _top(item.get("top_logprobs")),
        )
        for item in as_objects(fields.get("content") if fields else reported or None)
    ]


def _top(reported: Json) -> tuple[tuple[str, float], ...]:
    if type(reported) is dict:
        return tuple((_token(token), _logprob(chance)) for token, chance in reported.items())
    return tuple(
        (_token(item.get("token")), _logprob(item.get("logprob"))) for item in as_objects(reported)
    )


def _token(value: Json) -> str:
    return whole_characters(as_text(value))


def _logprob(value: Json) -> float:
    number = as_number(value)
    return _IMPOSSIBLE if number is None else number
