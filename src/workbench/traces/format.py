"""Version 2 of the trace format: its limits, and the stored form of each part.

trace.schema.json is `json_schema()` written out. docs/trace-format.md explains the parts.
"""

import re
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from workbench.core.chat import ChatSettings, HostedCall, ResponseFormat, ToolSpec, Usage
from workbench.core.event_fields import Payload
from workbench.core.events import Channel, Failure, Outcome
from workbench.core.jsondata import Amount, Count, DataError, Json, JsonObject, Number
from workbench.core.notes import NOTE_KINDS
from workbench.core.sources import Source
from workbench.core.steps import STEP_KINDS
from workbench.core.verbatim import HeldHistory, VerbatimItems
from workbench.storage.files import MEGABYTE

T = TypeVar("T")

FORMAT = "workbench-trace"
VERSION = 2

MAX_BYTES = 256 * MEGABYTE
MAX_VALUES = 10_000_000
MAX_NESTING = 100
MAX_STEP_DEPTH = 100
MAX_REFERENCES = 20_000_000
"""In all lists together, once their slices are expanded."""

Time = Annotated[float, Meta(ge=0, le=1e11)]


class StoredAttachment(Struct):
    media_type: str
    name: str = ""
    url: str = ""
    data: str = ""


class StoredToolCall(Struct):
    id: str
    name: str
    arguments: str
    opaque: JsonObject = {}


class _StoredMessage(Struct, tag_field="role", kw_only=True):
    text: str = ""
    verbatim: VerbatimItems | None = None


class StoredSystemMessage(_StoredMessage, tag="system"):
    pass


class StoredUserMessage(_StoredMessage, tag="user"):
    question: str = ""
    attachments: list[StoredAttachment] = []


class StoredAiMessage(_StoredMessage, tag="assistant"):
    tool_calls: list[StoredToolCall] = []
    reasoning: str = ""
    origin: str = ""
    opaque: JsonObject = {}


class StoredToolMessage(_StoredMessage, tag="tool"):
    call_id: str
    name: str
    failed: bool = False
    attachments: list[StoredAttachment] = []


StoredMessage = StoredSystemMessage | StoredUserMessage | StoredAiMessage | StoredToolMessage


class ListSlice(Struct):
    list: str
    start: Count
    stop: Count


class StoredBody(Struct):
    api: str
    body: JsonObject
    model: str = ""
    stream: bool = False
    origin: str | None = None
    held: HeldHistory | None = None
    headers: dict[str, str] = {}


class StoredRequest(Struct):
    messages: str
    tools: str | None = None
    settings: ChatSettings | None = None
    response_format: ResponseFormat | None = None
    verbatim: StoredBody | None = None


class StoredLogprob(Struct):
    token: str
    logprob: Number


class StoredLogprobs(StoredLogprob):
    top: list[StoredLogprob] = []


class StoredResponse(Struct):
    message: str
    finish_reason: str | None = None
    usage: Usage | None = None
    model: str | None = None
    cost: Amount | None = None
    context_window: Count | None = None
    logprobs: list[StoredLogprobs] = []
    id: str | None = None
    hosted_calls: tuple[HostedCall, ...] = ()
    citations: tuple[Source, ...] = ()


class StoredPayload(Struct):
    """The keys that mean the same in any input, output or note."""

    messages: str | None = None
    request: StoredRequest | None = None
    response: StoredResponse | None = None
    sources: tuple[Source, ...] | None = None


class StoredStarted(Struct):
    step: str
    time: Time
    kind: str
    parent: str | None = None
    name: str = ""
    gated: bool = False
    input: JsonObject = {}


class StoredEnded(Struct):
    step: str
    time: Time
    status: Outcome
    output: JsonObject = {}
    error: Failure | None = None
    reused: bool = False


class StoredStreamed(Struct):
    step: str
    time: Time
    channel: Channel
    offsets: list[Count]
    microseconds: list[Count]
    text: str = ""
    message: str | None = None


class StoredNoted(Struct):
    step: str
    time: Time
    kind: str
    data: JsonObject


class StoredEvent(Struct):
    event: str


class StoredTrace(Struct):
    format: Literal["workbench-trace"]
    version: Annotated[int, Meta(ge=1, le=VERSION)]
    events: list[StoredEvent]
    messages: dict[str, StoredMessage] = {}
    tools: dict[str, list[ToolSpec]] = {}
    lists: dict[str, list[str | ListSlice]] = {}


REFERRING = {"messages": str, "request": StoredRequest, "response": StoredResponse}
"""The fields that name messages in a file, and hold the messages themselves in a payload."""


@cache
def stored_type(payload: type[Payload]) -> type[Struct]:
    """Return the type of a payload as a file has it."""
    fields: list[Any] = []
    for field in msgspec.structs.fields(payload):
        kind = REFERRING[field.name] | None if field.name in REFERRING else field.type
        if field.required:
            fields.append((field.name, field.type))
        else:
            default = None if field.name in REFERRING else field.default
            made = msgspec.field(default=default, default_factory=field.default_factory)  # type: ignore[call-overload]
            fields.append((field.name, kind, made))
    return msgspec.defstruct(payload.__name__, fields)


_FAULT = re.compile(r"(?P<said>.*?)(?: - at `(?:key` in `)?\$(?P<path>.*)`)?", re.DOTALL)
_TYPE_NAMES = {
    "str": "a string",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}


class MistypedError(DataError):
    """A value is of another type than `wanted`, which is msgspec's name for it."""

    def __init__(self, wanted: str, *path: str | int) -> None:
        super().__init__(f"must be {_TYPE_NAMES.get(wanted, wanted)}", *path)
        self.wanted = wanted


def checked(data: Json, kind: type[T]) -> T:
    """Return `data` as `kind`, or raise DataError with the way to what is wrong."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        fault = _FAULT.fullmatch(str(error))
    except UnicodeError:  # msgspec looks keys and tags up as UTF-8
        raise DataError("holds a name that is not valid text") from None
    assert fault
    parts = re.findall(r"\.(\w+)|\[(\d+)\]|\[(\.\.\.)\]", fault["path"] or "")
    path: list[str | int] = [key or (int(index) if index else "*") for key, index, _ in parts]
    if missing := re.fullmatch(r"Object missing required field `(.*)`", fault["said"]):
        raise DataError("is missing", *path, missing[1])
    if mistyped := re.fullmatch(r"Expected `(\w+)[^`]*`, got .*", fault["said"]):
        raise MistypedError(mistyped[1], *path)
    raise DataError(f"is not allowed ({fault['said']})", *path)


def json_schema() -> JsonObject:
    """An output's type depends on the `started` event of its step, which a schema cannot say."""
    events = {
        "started": StoredStarted,
        "ended": StoredEnded,
        "streamed": StoredStreamed,
        "noted": StoredNoted,
    }
    inputs = {kind: stored_type(step.input_type) for kind, step in STEP_KINDS.items()}
    notes = {kind: stored_type(note) for kind, note in NOTE_KINDS.items()}
    kinds = [StoredTrace, StoredPayload, *events.values(), *inputs.values(), *notes.values()]
    _, definitions = msgspec.json.schema_components(kinds)

    def reference(kind: type) -> JsonObject:
        return {"$ref": f"#/$defs/{kind.__name__}"}

    def where(key: str, word: str, then: JsonObject) -> JsonObject:
        return {"if": {"properties": {key: {"const": word}}}, "then": then}

    definitions["StoredEvent"]["allOf"] = [
        where("event", word, reference(kind)) for word, kind in events.items()
    ]
    for event, key, by_kind in (("Started", "input", inputs), ("Noted", "data", notes)):
        definitions[f"Stored{event}"]["allOf"] = [
            where("kind", word, {"properties": {key: reference(kind)}})
            for word, kind in by_kind.items()
        ]
    definitions["StoredEnded"]["properties"]["output"] = reference(StoredPayload)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("StoredTrace"),
        "title": f"{FORMAT}, version {VERSION}",
        "$defs": definitions,
    }
