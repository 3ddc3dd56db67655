"""A held reply, edited or written by the user, in the words of the program's protocol."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from workbench.core.chat import ChatResponse, Usage
from workbench.core.errors import ModelError, UsageError
from workbench.core.jsondata import Json, JsonObject
from workbench.core.messages import AiMessage
from workbench.core.notes import HookChange
from workbench.core.verbatim import abbreviate, expand
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import tool_input
from workbench.interop.proxy.editable_parts import (
    CALL_FORM,
    EditablePart,
    call_text,
    changes_in,
    read_call,
)
from workbench.interop.proxy.request_edits import Outgoing

_TEXT = "text"


@dataclass(frozen=True)
class ReplyEdit:
    response: ChatResponse
    whole: JsonObject
    changes: tuple[HookChange, ...]
    is_new: bool = False


def reply_parts(response: ChatResponse | None) -> list[EditablePart]:
    said = response.message if response else AiMessage()
    calls = [*map(call_text, said.tool_calls), ""]
    hints = ["This call is left out."] * len(said.tool_calls) + [f"To add one, write {CALL_FORM}"]
    return [
        EditablePart(_TEXT, said.text, "No text."),
        *(EditablePart(_call_name(at), text, hints[at]) for at, text in enumerate(calls)),
    ]


def edit_reply(
    outgoing: Outgoing,
    response: ChatResponse | None,
    whole: JsonObject | None,
    texts: Mapping[str, str],
) -> ReplyEdit | None:
    """Put `texts` in the place of the parts of these names, or raise UsageError.

    Without a `response` to start from, the reply is new.
    """
    changes = changes_in(reply_parts(response), texts)
    if not changes:
        return None
    changed = {change.path: change.after for change in changes}
    old = response or ChatResponse(AiMessage(), usage=Usage(0, 0), model=outgoing.model, cost=0.0)
    sent, calls = outgoing.request.verbatim, []
    custom = outgoing.protocol.custom_tools(sent.body) if sent else []
    for at, call in enumerate((*old.message.tool_calls, None)):
        if (text := changed.get(_call_name(at))) is None:
            calls += [call] if call else []
        elif text.strip():
            calls.append(read_call(text, call, custom))
    said = replace(old.message, text=changed.get(_TEXT, old.message.text), tool_calls=tuple(calls))
    new = replace(old, message=said, finish_reason="tool_calls" if calls else "stop", logprobs=())
    can_patch = whole and not old.logprobs and old.finish_reason in ("stop", "tool_calls")
    if whole and can_patch:  # it then keeps what has no neutral form, such as the ids of its items
        with suppress(KeyError, ModelError):
            known = abbreviate(whole, _values(old.message))
            patched = expand(known, _values(said))
            if _gist(_read(outgoing, patched)) == _gist(new):
                return ReplyEdit(new, patched, changes)
    if outgoing.protocol.history_pointers:  # its server would look up the reasoning by a false id
        new = replace(new, message=replace(said, reasoning=None))
    written = outgoing.protocol.write_reply(new)
    try:
        return ReplyEdit(
            replace(new, message=_read(outgoing, written).message), written, changes, not response
        )
    except ModelError:
        raise UsageError("A reply needs a text or a tool call.") from None


def _call_name(at: int) -> str:
    return f"tool call {at + 1}"


def _values(message: AiMessage) -> JsonObject:
    values: JsonObject = {_TEXT: message.text}
    for at, call in enumerate(message.tool_calls):
        values |= {f"text of {at}": call.arguments, f"object of {at}": _arguments(message)[at]}
    return values


def _arguments(message: AiMessage) -> list[Json]:
    return [tool_input(call).arguments for call in message.tool_calls]


def _read(outgoing: Outgoing, whole: JsonObject) -> ChatResponse:
    reply = ChatReply(outgoing.protocol, outgoing.request)
    reply.read([whole])
    return reply.result(b"{")


def _gist(response: ChatResponse) -> Hashable:
    said = response.message
    names = tuple((call.name, call.is_custom) for call in said.tool_calls)
    return said.text, names, json.dumps(_arguments(said))
