"""What a protocol must say of itself. The client, the proxy, the import and reruns ask no more."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

from workbench.core.chat import ChatRequest, ChatResponse
from workbench.core.json_fields import as_objects
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import Message
from workbench.protocols import patches, quirks
from workbench.protocols.answer import AnswerBuffer
from workbench.protocols.dialect import Dialect
from workbench.protocols.failures import AttemptError

T_co = TypeVar("T_co", covariant=True)
_FEATURE = re.compile(r"[A-Za-z0-9_.-]+")


class ReplyReader(Protocol[T_co]):
    """Makes a result of the events of one reply. A reply that is not streamed is one event."""

    patience: float | None
    """Once the result is whole, the seconds to wait for what may follow it, such as usage."""

    def read(self, events: list[JsonObject]) -> None:
        """Take the events of one network read, or raise AttemptError for an error among them."""

    def result(self, head: bytes) -> T_co:
        """Return the result, or raise AttemptError. `head` is how the reply began."""


@dataclass(frozen=True)
class Addressed:
    """What a request's path and body say of it together."""

    model: str
    stream: bool


@dataclass(frozen=True)
class HostedTool:
    """A tool that the provider runs. `server` names a third party that it would reach."""

    name: str
    server: str | None = None


class WireProtocol(ABC):
    """One wire format.

    A body has a history, under `history_key`, and the rest, called its frame. A protocol reads only
    what has a neutral form, and writes only that. What it passes over is carried along for it:
    `request_reader` keeps the frame, and `body` sends it again with the edits as a patch.
    """

    name: ClassVar[str]
    """As in `api = "…"` and in traces."""
    title: ClassVar[str]
    history_key: ClassVar[str]
    content_keys: ClassVar[tuple[str, ...]]
    """The keys of the frame that `content` writes, or that other programs use for the same."""
    history_pointers: ClassVar[tuple[str, ...]] = ()
    """The keys that name an earlier answer or a conversation, whose messages the server holds."""
    tool_settings: ClassVar[tuple[str, ...]] = ()
    """The keys that are refused in a request with no tool."""
    synonyms: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Keys of the frame that are names of one setting."""
    uncompared_keys: ClassVar[frozenset[str]] = frozenset()
    """The keys of the frame that cannot change an answer."""
    feature_headers: ClassVar[tuple[str, ...]] = ()
    """The headers that switch features on, and so are recorded, compared and sent again."""

    # Addresses

    @abstractmethod
    def path(self, base_url: str, model: str, stream: bool) -> str:
        """Return what follows `base_url` and a slash in a chat request. It may have a query."""

    def models_path(self, base_url: str) -> str:
        return "models"

    def root(self, base_url: str) -> str:
        """Return one spelling for all base URLs that mean the same server."""
        return base_url

    def headers(self, key: str | None) -> dict[str, str]:
        """Return the headers that carry `key`, and those that every request needs."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    def features_in(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return the `feature_headers`. A trace can choose no other header, nor break a line."""
        given = {name.lower(): ",".join(_FEATURE.findall(value)) for name, value in headers.items()}
        return {name: given[name] for name in self.feature_headers if given.get(name)}

    @abstractmethod
    def serves(self, path: str) -> bool:
        """Whether a POST to `path`, which has no query, is one of its chat requests."""

    @abstractmethod
    def addressed(self, path: str, body: JsonObject) -> Addressed:
        """A log may give no path. Then it is empty, and so is a model that the body lacks."""

    @abstractmethod
    def is_request(self, body: JsonObject) -> bool:
        """Recognise a logged request. The first protocol of the registry that does, reads it."""

    @abstractmethod
    def is_reply(self, event: JsonObject) -> bool:
        """Recognise a logged reply, or the first event of its stream."""

    # Writing a request

    @abstractmethod
    def parameters(self, request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
        """Return the frame without its `content_keys`: the model, the settings and the format."""

    @abstractmethod
    def content(
        self, request: ChatRequest, dialect: Dialect
    ) -> tuple[JsonObject, Sequence[Message]]:
        """Return the frame's tools and system prompt, and the messages left for the history."""

    @abstractmethod
    def items(self, run: Sequence[Message], dialect: Dialect, keep_ids: bool) -> list[JsonObject]:
        """Return the history's items for one message, or for the tool results of one round.

        They are cached, so they may depend on nothing but these arguments.
        """

    def losses(self, request: ChatRequest, dialect: Dialect) -> Iterable[tuple[str, str]]:
        """Return each setting that this model is known not to take, with the change in words."""
        return ()

    def patched(self, sent: JsonObject, before: JsonObject, after: JsonObject) -> JsonObject:
        """Return `sent` with the change from `before` to `after`, which are in our spelling."""
        result: JsonObject = patches.patched(sent, before, after)
        return result

    def key_in(self, holder: JsonObject, name: str) -> str:
        """Return the key under which `holder` has the field `name`, if it has several spellings."""
        return name

    def usual_spelling(self, frame: JsonObject) -> JsonObject:
        """Return a recorded frame with its keys named as `parameters` names them."""
        return frame

    # Reading a request. What cannot be read raises DataError.

    @abstractmethod
    def read_frame(self, frame: JsonObject) -> ChatRequest:
        """Return the tools, settings and format, and as the only message any system prompt."""

    @abstractmethod
    def read_history(
        self, items: Json, after: tuple[Message, ...], origin: str | None
    ) -> tuple[Message, ...]:
        """Return `after`, followed by the messages in `items`.

        Each item must be in the `verbatim` of one message, in order, as `keeping` leaves it.
        """

    def hosted_tools(self, frame: JsonObject) -> list[HostedTool]:
        return []

    def without_hosted_tools(self, frame: JsonObject) -> JsonObject:
        return frame

    def custom_tools(self, frame: JsonObject) -> list[str]:
        """Name the tools that take free text in place of JSON arguments."""
        return []

    def _keeping_tools(
        self, frame: JsonObject, keeps: Callable[[JsonObject], object]
    ) -> JsonObject:
        """Filter the frame's tools. With the last one go the settings that need a tool."""
        if not frame.get("tools"):
            return frame
        if tools := list(filter(keeps, as_objects(frame["tools"]))):
            return frame | {"tools": tools}
        return {k: v for k, v in frame.items() if k not in ("tools", *self.tool_settings)}

    def forced_tools(self, frame: JsonObject) -> list[str]:
        """Return the tools that the request narrows the model's choice to, if it does."""
        return []

    def written_to(self, frame: JsonObject) -> str | None:
        """Name what the provider stores and this request would add to, such as a conversation."""
        return None

    # Reading a reply

    @abstractmethod
    def reader(
        self, request: ChatRequest, answer: AnswerBuffer, origin: str
    ) -> ReplyReader[ChatResponse]:
        """A request with `verbatim` may ask for several answers, of which the first is read."""

    @abstractmethod
    def ends_stream(self, event: JsonObject) -> bool:
        """Whether a client stops reading at this event."""

    def background_id(self, event: JsonObject) -> str | None:
        """Return the answer's id, if a reply's first event says that it may be fetched later."""
        return None

    def polled(self, method: str, path: str) -> str | None:
        """Return the id of the answer that a request fetches or cancels, if it does."""
        return None

    def classify(self, error: AttemptError) -> None:
        """Correct the `code`, `transient` or `retry_after` of an error, from its `body`."""
        return

    def adaptations(
        self,
        error: AttemptError,
        request: ChatRequest,
        parameters: JsonObject,
        known: quirks.Quirks,
    ) -> list[quirks.Adaptation]:
        """Return the changes that a refusal asks for, the likeliest first."""
        return quirks.adaptations(error, request, parameters, known)

    # Writing a reply, in the server's place

    @abstractmethod
    def write_reply(self, response: ChatResponse) -> JsonObject:
        """Return the whole reply for an answer of which only the neutral form is known."""

    @abstractmethod
    def join_stream(self, events: Sequence[JsonObject]) -> JsonObject:
        """Return the whole reply that a stream amounts to, with all that it holds."""

    @abstractmethod
    def split_reply(
        self, whole: JsonObject, pieces: Sequence[str], frame: JsonObject
    ) -> Iterator[JsonObject]:
        """Yield a whole reply as the stream that `frame` asks for, its text in `pieces` if so."""

    def encode_event(self, event: JsonObject) -> bytes:
        return f"data: {json.dumps(event)}\n\n".encode()

    def encode_stream(
        self, events: Iterable[JsonObject], query: str
    ) -> tuple[str, Iterable[bytes]]:
        """Return a stream's media type and bytes, for a request whose URL had `query`."""
        return "text/event-stream", map(self.encode_event, events)

    def error_body(self, message: str, code: str, status: int) -> JsonObject:
        """Return an error in the form in which the provider's SDK shows its message."""
        return {"error": {"message": message, "type": "workbench", "code": code}}
