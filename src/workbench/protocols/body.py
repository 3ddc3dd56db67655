"""The bytes of a chat request. They follow from what a trace stores, so they can be rebuilt."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from workbench.core.chat import ChatRequest
from workbench.core.json_fields import as_list
from workbench.core.jsondata import DataError, Json, JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage
from workbench.core.verbatim import VerbatimBody
from workbench.protocols import quirks
from workbench.protocols.dialect import Dialect
from workbench.protocols.interface import WireProtocol
from workbench.protocols.patches import patched_items
from workbench.protocols.registry import PROTOCOLS
from workbench.protocols.request_reader import history_digest
from workbench.protocols.roles import arranged

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode_json(value: Json) -> bytes:
    return _ENCODER.encode(value).encode(errors="replace")


def parameters_of(request: ChatRequest, dialect: Dialect, stream: bool) -> JsonObject:
    """Return the body without its messages and tools."""
    protocol, sent = PROTOCOLS[dialect.api], _sent(request, dialect)
    made = protocol.parameters(request, dialect, stream)
    if sent:
        made = _patched_parameters(protocol, request, sent, dialect, made)
    left_out = quirks.left_out(dialect.quirks)
    return {key: value for key, value in made.items() if key not in left_out}


def encode_body(request: ChatRequest, dialect: Dialect, parameters: JsonObject) -> bytes:
    """Put the tools and the messages after `parameters`."""
    protocol, sent = PROTOCOLS[dialect.api], _sent(request, dialect)
    if sent:
        return encode_json(_patched_body(protocol, request, sent, dialect, parameters))
    plain = ChatRequest(
        arranged(request, dialect), request.tools, request.settings, request.response_format
    )
    content, messages = protocol.content(plain, dialect)
    history = b",".join(filter(None, _encoded(protocol, messages, dialect)))
    frame = encode_json(_with_content(parameters, content))[1:-1]
    return b'{%s%s"%s":[%s]}' % (frame, b"," * bool(frame), protocol.history_key.encode(), history)


def sent_items(protocol: WireProtocol, group: Sequence[Message]) -> list[JsonObject] | None:
    """Return the items that a group of messages was read from, with the edits made since."""
    if (sent := group[0].verbatim) is None or sent.api != protocol.name or not sent.items:
        return None
    try:
        return patched_items(sent.items, protocol.read_history(sent.items, (), None), group)
    except DataError:  # a redacted copy may have lost a role
        return None


def groups(messages: Iterable[Message]) -> list[list[Message]]:
    """Keep together the messages that were read from one item, and the results of one round."""
    found: list[list[Message]] = []
    for message in messages:
        last = found[-1][-1] if found else None
        if message.verbatim:
            joins = last and last.verbatim and not message.verbatim.items
        else:
            joins = type(message) is type(last) is ToolMessage and not last.verbatim
        if joins:
            found[-1].append(message)
        else:
            found.append([message])
    return found


def _sent(request: ChatRequest, dialect: Dialect) -> VerbatimBody | None:
    return sent if (sent := request.verbatim) and sent.api == dialect.api else None


def _with_content(parameters: JsonObject, content: JsonObject) -> JsonObject:
    """The tools of a model's `extra_body` come before the request's own."""
    body = parameters | content
    if "tools" in content and (extra := as_list(parameters.get("tools"))):
        body["tools"] = [*(t for t in extra if t not in content["tools"]), *content["tools"]]
    return body


def _encoded(protocol: WireProtocol, messages: Sequence[Message], dialect: Dialect) -> list[bytes]:
    """Messages never change, so each keeps its last wire form, as it keeps its stored form."""
    server = dialect.api, dialect.origin, dialect.quirks
    keys = (*server, False), (*server, True)
    keep_ids = False  # a result's id follows that of the call before it

    def write(run: list[Message], key: object) -> tuple[object, bytes]:
        written = key, encode_json(protocol.items(run, dialect, keep_ids))[1:-1]
        run[0].__dict__["wire"] = written
        return written

    encoded: list[bytes] = []
    results: list[Message] = []
    for message in (*messages, None):
        if type(message) is ToolMessage:
            results.append(message)
            continue
        if results:  # they are written together, so their form holds for the same company only
            key = keys[keep_ids], results[1:]
            cached = results[0].__dict__.get("wire")
            if cached is None or cached[0] != key:
                cached = write(results, key)
            encoded.append(cached[1])
            results = []
        if message is None:
            break
        if type(message) is AiMessage:
            keep_ids = bool(message.tool_calls) and dialect.keeps_ids_of(message)
        cached = message.__dict__.get("wire")
        if cached is None or cached[0] != keys[keep_ids]:
            cached = write([message], keys[keep_ids])
        encoded.append(cached[1])
    return encoded


def _patched_parameters(
    protocol: WireProtocol,
    request: ChatRequest,
    sent: VerbatimBody,
    dialect: Dialect,
    made: JsonObject,
) -> JsonObject:
    """Return the recorded parameters, changed where ours for the edited request differ."""
    is_same_server, recorded = dialect.answered(sent), _recorded(protocol, sent)
    spelt = dialect if is_same_server else Dialect(sent.api, sent.model, frozenset())
    before = protocol.parameters(recorded, spelt, sent.stream)
    elsewhere = (protocol.history_key, *protocol.content_keys, *protocol.history_pointers)
    if recorded.tools and not request.tools and not protocol.hosted_tools(sent.body):
        elsewhere += protocol.tool_settings
    kept = {key: value for key, value in sent.body.items() if key not in elsewhere}
    for names in protocol.synonyms:
        sides = (kept, made) if is_same_server else (made, kept)
        name = next((name for side in sides for name in names if name in side), names[0])
        if not is_same_server or any(before.get(n) != made.get(n) for n in names):
            kept, before, made = (
                {name if key in names else key: value for key, value in side.items()}
                for side in (kept, before, made)
            )
    return protocol.patched(kept, before, made)


def _patched_body(
    protocol: WireProtocol,
    request: ChatRequest,
    sent: VerbatimBody,
    dialect: Dialect,
    parameters: JsonObject,
) -> JsonObject:
    is_same_server = dialect.answered(sent)
    if not is_same_server:
        request = replace(request, messages=arranged(request, dialect))
    before, _ = protocol.content(_recorded(protocol, sent), dialect)
    after, messages = protocol.content(request, dialect)
    kept = {key: value for key, value in sent.body.items() if key in protocol.content_keys}
    body = _with_content(parameters, protocol.patched(kept, before, after))
    pointers = {key: sent.body[key] for key in protocol.history_pointers if key in sent.body}
    if held := sent.held:
        if is_same_server and history_digest(messages[: held.count]) == held.digest:
            messages = messages[held.count :]
        else:  # the server's copy is not what is to be sent
            pointers = held.root
    calls = (call for m in request.messages if type(m) is AiMessage for call in m.tool_calls)
    dialect = replace(dialect, custom_tools=frozenset(c.name for c in calls if c.is_custom))
    items = list(_items(protocol, messages, dialect, sent))
    key = protocol.history_key
    match items:
        case [{"role": "user", "content": str(text), **rest}] if sent.body.get(key) == "":
            body[key] = items if rest else text
        case _ if items or key in sent.body:
            body[key] = items
    return body | pointers


def _items(
    protocol: WireProtocol, messages: Sequence[Message], dialect: Dialect, sent: VerbatimBody
) -> Iterator[JsonObject]:
    """An answer's ids and signatures go back only to the server that gave them."""
    is_same_server = keep_ids = dialect.answered(sent)
    for group in groups(messages):
        first = group[0]
        if type(first) is AiMessage:
            keep_ids = dialect.keeps_ids_of(first) or (is_same_server and first.origin is None)
            keep_ids |= is_same_server and first.verbatim is not None
        may_repeat = (is_same_server and keep_ids) or type(first) not in (AiMessage, ToolMessage)
        if type(first) is SystemMessage and not is_same_server:
            may_repeat = False  # its role is the server's choice
        if may_repeat and (items := sent_items(protocol, group)) is not None:
            yield from items
            continue
        for _, run in groupby(group, type):
            yield from protocol.items(list(run), dialect, keep_ids)


def _recorded(protocol: WireProtocol, sent: VerbatimBody) -> ChatRequest:
    return replace(protocol.read_frame(sent.body), verbatim=sent)
