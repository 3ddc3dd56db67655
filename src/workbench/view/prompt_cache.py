"""What broke the prefix that a provider had cached, from one request to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.core.chat import ChatRequest, ToolSpec
from workbench.core.jsondata import JsonObject
from workbench.core.messages import AiMessage, Message, SystemMessage, ToolMessage, UserMessage
from workbench.core.secrets import shared_length
from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.view.figures import duration, plural
from workbench.view.parts import PartKind

_SHORTEST_CACHED = 1024  # hosted providers cache no shorter prompt
_SLACK = 0.1  # a cache is read in blocks, so the end of a prefix is never all there
_CONTEXT_CHARACTERS = 24


@dataclass(frozen=True)
class CacheBreak:
    """`tokens` of the request before were not read from the cache. No `kind`: nothing changed."""

    call: ChatStep
    kind: PartKind | None
    cause: str
    tokens: int
    change: str = ""

    def as_json(self) -> JsonObject:
        words = {"kind": self.kind, "cause": self.cause, "change": self.change}
        return {"step": self.call.address, **words, "tokens": self.tokens}


def cache_breaks(calls: Sequence[ChatStep]) -> Iterator[CacheBreak]:
    """Hold each call against the one before it that the same service or component made."""
    latest: dict[tuple[str, str], ChatStep] = {}
    caching = {call.last_asked for call in calls if _uses_cache(call)}
    for call in calls:
        if call.usage is None:
            continue
        maker = call.parent.name if call.parent else "", call.name
        before, latest[maker] = latest.get(maker), call
        if before is None or before.usage is None or not call.request.messages:
            continue
        shared = min(before.usage.input_tokens, call.usage.input_tokens)
        lost = shared - (call.usage.cached_tokens or 0)
        is_long = shared >= _SHORTEST_CACHED
        # A prefix that changes every time is never read, so its only sign is a count of 0.
        may_cache = before.last_asked in caching or (is_long and call.usage.cached_tokens == 0)
        if not may_cache or lost <= _SLACK * shared:
            continue
        if found := _first_change(before, call):
            yield CacheBreak(call, found[0], found[1], lost, found[2])
        elif is_long and not call.usage.cached_tokens:
            wait = duration(max(call.start.time - (before.end or before.start).time, 0))
            cause = "nothing changed, yet the cache was not read"
            yield CacheBreak(call, None, cause, lost, f"{wait} after the call before")


def _uses_cache(call: ChatStep) -> bool:
    return bool(call.usage and (call.usage.cached_tokens or call.usage.cache_write_tokens))


def _first_change(before: ChatStep, call: ChatStep) -> tuple[PartKind, str, str] | None:
    """Providers cache the tools, then the system prompt, then the messages."""
    old, new = before.request, call.request
    if before.last_asked != call.last_asked:
        return "setting", "the model changed", _from_to(before.last_asked, call.last_asked)
    if old.tools != new.tools:
        return "tool", "the tools changed", _tools_change(old.tools, new.tools)
    if old.response_format != new.response_format:
        return "setting", "the response format changed", ""
    for index, (was, now) in enumerate(zip(old.messages, new.messages, strict=False)):
        if was is not now and _as_sent(was) != _as_sent(now):
            return _message_change(old, new, index)
    for name in ("tool_choice", "reasoning_effort"):
        if (was := getattr(old.settings, name)) != (now := getattr(new.settings, name)):
            return "setting", f"{name} changed", _from_to(str(was), str(now))
    return None


def _tools_change(old: Sequence[ToolSpec], new: Sequence[ToolSpec]) -> str:
    was, now = ({tool.name: tool for tool in tools} for tools in (old, new))
    changes = [f"{name} was removed" for name in was if name not in now]
    changes += [
        f"{name} was {'edited' if name in was else 'added'}"
        for name, tool in now.items()
        if was.get(name) != tool
    ]
    return one_line(", ".join(changes), 200) or "they are in another order"


def _message_change(old: ChatRequest, new: ChatRequest, index: int) -> tuple[PartKind, str, str]:
    was, now = old.messages[index], new.messages[index]
    change = _from_to(was.text, now.text)
    if isinstance(was, SystemMessage) or isinstance(now, SystemMessage):
        line = was.text[: shared_length(was.text, now.text)].count("\n") + 1
        return "system", f"line {line} of the system prompt changed", change
    if isinstance(was, ToolMessage) and isinstance(now, ToolMessage) and was.call_id == now.call_id:
        return "tool_result", f"the result of {one_line(was.name)} changed", change
    if isinstance(was, UserMessage) and was.question and was.own_words == now.text:
        return "source", "a message lost its sources or instructions in the history", ""
    later = [m.own_words if isinstance(m, UserMessage) else None for m in old.messages[index + 1 :]]
    if isinstance(now, UserMessage) and now.own_words in later:
        gone = plural(later.index(now.own_words) + 1, "message")
        return "history", "the oldest turns left the memory's window", f"{gone} went"
    return "history", f"message {index + 1} changed", change


def _as_sent(message: Message) -> object:
    match message:
        case AiMessage(text, calls):
            return message.role, text, [(call.name, call.arguments) for call in calls]
        case UserMessage(text, files) | ToolMessage(text=text, attachments=files):
            return message.role, text, files
    return message.role, message.text


def _from_to(old: str, new: str) -> str:
    """Quote both texts around where they part, within that line."""
    same = old[: shared_length(old, new)]
    start = max(same.rfind("\n") + 1, len(same) - _CONTEXT_CHARACTERS)
    lead = "…" if start and same[start - 1] != "\n" else ""
    was, now = (one_line(text[start:].partition("\n")[0], 48) for text in (old, new))
    return f"“{lead}{was}” → “{lead}{now}”" if was != now else ""
