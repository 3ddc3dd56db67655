"""What is asked of a chat model and what it answers, in no provider's terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, Self

from workbench.core.jsondata import Count, Json, JsonObject, Number, without_blanks
from workbench.core.message_lists import SHORTEST_SHARED, MessageList
from workbench.core.messages import AiMessage, Message, SystemMessage
from workbench.core.sources import Source
from workbench.core.verbatim import VerbatimBody


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema of type object."""

    name: str
    description: str = ""
    parameters: JsonObject = field(
        default_factory=lambda: {"type": "object", "properties": {}}, hash=False
    )

    @cached_property
    def stored(self) -> JsonObject:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}


@dataclass(frozen=True)
class ResponseFormat:
    """A request for JSON: any object when `schema` is None, else one that fits it."""

    schema: JsonObject | None = field(default=None, hash=False)
    name: str = "answer"


@dataclass(frozen=True, kw_only=True)
class ChatSettings:
    """Sampling settings. None leaves a setting to the model's defaults."""

    temperature: Number | None = None
    top_p: Number | None = None
    max_tokens: int | None = None
    presence_penalty: Number | None = None
    frequency_penalty: Number | None = None
    stop_sequences: tuple[str, ...] | None = None
    seed: int | None = None
    user: str | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    """`auto`, `none` or `required`."""
    top_logprobs: int | None = None

    def __post_init__(self) -> None:
        stops: object = self.stop_sequences
        if isinstance(stops, str | list):  # a string alone is one sequence, not its letters
            whole = (stops,) if stops and isinstance(stops, str) else tuple(stops)
            object.__setattr__(self, "stop_sequences", whole)

    def __or__(self, other: ChatSettings) -> Self:
        """Return these settings, overridden by those that `other` sets."""
        chosen = {name: value for name, value in vars(other).items() if value is not None}
        return replace(self, **chosen) if chosen else self

    def as_json(self) -> JsonObject:
        stops = self.stop_sequences
        given = vars(self) | {"stop_sequences": list(stops) if stops else None}
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, object]) -> ChatSettings:
        """Take the settings that `data` holds, and pass over its other keys."""
        known: JsonObject = {name: data[name] for name in cls.__dataclass_fields__ if name in data}
        if stops := known.pop("stop_sequences", None):
            known["stop_sequences"] = (stops,) if isinstance(stops, str) else tuple(stops)
        return cls(**known)


@dataclass(frozen=True)
class ChatRequest:
    """One request to a chat model."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    settings: ChatSettings = ChatSettings()
    response_format: ResponseFormat | None = None
    verbatim: VerbatimBody | None = field(default=None, repr=False)
    """Set where another program sent it. It is then sent again as a patch on that body."""

    def with_verbatim(self, verbatim: VerbatimBody | None) -> ChatRequest:
        """As `replace`, but its messages stay shared."""
        return self.with_shared(vars(self).get("_shared") or MessageList(self.messages), verbatim)

    def with_shared(self, messages: MessageList, verbatim: VerbatimBody | None) -> ChatRequest:
        """Return it with other messages, which if they are many become a tuple only when read."""
        is_short = len(messages) < SHORTEST_SHARED
        given = messages.whole() if is_short else ()
        request = ChatRequest(given, self.tools, self.settings, self.response_format, verbatim)
        if not is_short:
            del vars(request)["messages"]
            vars(request)["_shared"] = messages
        return request

    if not TYPE_CHECKING:  # or any attribute would pass the type checker

        def __getattr__(self, name):
            if name != "messages":
                raise AttributeError(f"'ChatRequest' object has no attribute {name!r}")
            return self._shared.whole()


def with_defaults(request: ChatRequest, defaults: ChatSettings) -> ChatRequest:
    """Return `request` with `defaults` for the settings that it leaves open."""
    settings = defaults | request.settings
    return request if settings == request.settings else replace(request, settings=settings)


def request_values(request: ChatRequest) -> JsonObject:
    """Name the large values of a request that its body, or a reply to it, may repeat."""
    values: JsonObject = {}
    if request.messages and isinstance(first := request.messages[0], SystemMessage):
        values["system"] = first.text
    if request.response_format:
        values["schema"] = request.response_format.schema
    for number, tool in enumerate(request.tools):
        values[f"description.{number}"] = tool.description
        values[f"parameters.{number}"] = tool.parameters
    return values


@dataclass(frozen=True)
class Usage:
    """Tokens as the server reported them. Input includes cached; output includes reasoning."""

    input_tokens: Count
    output_tokens: Count
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    """The part of the input that was put into the prompt cache."""
    cache_write_1h_tokens: Count | None = None
    """The part of those that is kept for an hour, at a higher price."""
    web_searches: Count | None = None
    """Made by the provider, which charges for each."""
    extra_tokens: Count | None = None
    """Billed beside these counts, as for an advisor model or for compacting the context."""

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def as_json(self) -> JsonObject:
        return without_blanks(**vars(self))


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """Add up the usages. If there are none, or one was not reported, the total is unknown."""
    every = list(usages)
    known = [usage for usage in every if usage is not None]
    if not known or len(known) < len(every):
        return None
    totals: dict[str, int] = {}
    for usage in known:
        for name, count in vars(usage).items():
            if count is not None:
                totals[name] = totals.get(name, 0) + count
    return Usage(**totals)


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Add up the costs. If there are none, or one is unknown, so is the total."""
    every = list(costs)
    known = [cost for cost in every if cost is not None]
    return sum(known) if known and len(known) == len(every) else None


@dataclass(frozen=True)
class TokenLogprobs:
    """One generated token, and the likeliest tokens in its place, with log-probabilities."""

    token: str
    logprob: float
    top: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class HostedCall:
    """A call of a tool that the provider ran itself. It may not tell the `result`."""

    name: str
    arguments: Json = field(default_factory=dict, hash=False)
    result: str | None = None
    failed: bool = False

    def as_json(self) -> JsonObject:
        return dict(vars(self))


@dataclass(frozen=True)
class ChatResponse:
    """A chat model's answer. `cost` is in US dollars; `context_window` in tokens.

    Whatever a server calls them, the usual finish reasons are `stop`, `tool_calls`, `length`,
    `content_filter`, `refusal` and `paused`. `id` is the server's own for the answer.
    """

    message: AiMessage
    finish_reason: str | None = None
    usage: Usage | None = None
    model: str | None = None
    cost: float | None = None
    context_window: int | None = None
    logprobs: tuple[TokenLogprobs, ...] = ()
    id: str | None = None
    hosted_calls: tuple[HostedCall, ...] = ()
    citations: tuple[Source, ...] = ()
    """The pages and files that the provider says the answer rests on."""


class ChatSink(Protocol):
    """Takes a model's answer while it streams."""

    def text(self, piece: str) -> None:
        """Take the next piece of the answer."""

    def reasoning(self, piece: str) -> None:
        """Take the next piece of the reasoning."""
