"""Reading the reply of the Responses API, streamed or whole."""

from __future__ import annotations

import re

from workbench.core.chat import ChatRequest, ChatResponse, TokenLogprobs
from workbench.core.finish_reasons import QUEUED
from workbench.core.json_fields import as_count, as_object, as_objects, as_text, storable
from workbench.core.jsondata import Json, JsonObject, without_blanks
from workbench.core.messages import AiMessage
from workbench.protocols.answer import AnswerBuffer, read_logprobs
from workbench.protocols.failures import (
    AttemptError,
    cut_short,
    is_bare_error,
    reported,
    unexpected,
)
from workbench.protocols.openai_responses import hosted
from workbench.protocols.stop_reasons import incomplete_reason
from workbench.protocols.stream import DONE, SECONDS_TO_CLOSE
from workbench.protocols.tool_calls import ToolCalls
from workbench.protocols.usage import UsageTally

BETWEEN_PARTS = "\n\n"
"""Joins the messages of one answer, and the parts of its reasoning."""

CALL_TEXTS = {"function_call": "arguments", "custom_tool_call": "input"}
"""The types of the calls that the program runs, and the key of what each gives its tool."""

_CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_REASONING_DELTAS = (
    "response.reasoning_summary_text.delta",
    "response.reasoning_text.delta",
    "response.reasoning.delta",
)
ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_PASSING = re.compile(
    "server|internal|rate_limit|too_many_requests|timeout|overload|unavailable|capacity|slow_down"
    "|upstream|unknown",
    re.I,
)
WAITING = ("queued", "in_progress")
_TOOL_SEARCH = ("tool_search_call", "tool_search_output")


class ResponsesReply:
    """Folds events into a response. Deltas are passed on, and the finished items fill the gaps."""

    def __init__(self, request: ChatRequest, answer: AnswerBuffer, origin: str) -> None:
        self.patience: float | None = None
        self._answer = answer
        self._origin = origin
        self._calls = ToolCalls(request)
        self._begun_calls = _BegunCalls()
        self._items: list[JsonObject] = []
        self._response: JsonObject = {}
        self._logprobs: list[TokenLogprobs] = []
        self._reasoning_kind = ""
        self._text_gap = self._reasoning_gap = ""
        self._has_begun = self._has_refused = False

    def read(self, events: list[JsonObject]) -> None:
        for event in events:
            if event is DONE:
                self.patience = SECONDS_TO_CLOSE
            elif self.patience is None:
                self._read_event(as_text(event.get("type")), event)
        self._answer.flush()

    def result(self, head: bytes) -> ChatResponse:
        if not self._has_begun:
            raise unexpected(head)
        if self.patience is None:
            raise cut_short()
        listed = as_objects(self._response.get("output"))
        items = listed if len(listed) > len(self._items) else self._items
        items = self._begun_calls.completing(items)
        self._read_unstreamed(items)
        text, reasoning = self._answer.close()
        calls = self._calls.finish()
        usage = UsageTally()
        usage.add(self._response.get("usage"))
        opaque = without_blanks(items=storable(_outline(items)))
        return ChatResponse(
            AiMessage(text, calls, reasoning, self._origin, opaque),
            storable(self._finish_reason(has_calls=bool(calls))),
            usage.total(),
            storable(as_text(self._response.get("model"))) or None,
            usage.cost,
            logprobs=tuple(self._logprobs),
            id=storable(as_text(self._response.get("id"))) or None,
            hosted_calls=hosted.hosted_calls(items),
            citations=hosted.citations(items),
        )

    def _read_event(self, kind: str, event: JsonObject) -> None:
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._read_text(event, is_refusal=kind == "response.refusal.delta")
        elif kind in _REASONING_DELTAS:
            self._read_reasoning(kind, as_text(event.get("delta")))
        elif kind in _CALL_DELTAS:
            self._begun_calls.extend(event)
        elif kind == "response.reasoning_summary_part.added":
            self._begin({"type": "reasoning"}, event)
        elif kind == "response.output_item.added":
            self._begin(as_object(event.get("item")), event)
        elif kind == "response.output_item.done":
            self._items += as_objects(event.get("item"))
        elif kind in ENDINGS:
            self._end(
                {"status": kind.removeprefix("response."), **as_object(event.get("response"))}
            )
        elif error := event.get("error"):
            raise _failure(error)
        elif type(event.get("output")) is list:  # not streamed
            self._end(event, may_wait=True)
        elif is_bare_error(event) or kind == "response.error":
            raise _failure(event)
        elif not kind.startswith("response."):
            return
        self._has_begun = True

    def _read_text(self, event: JsonObject, *, is_refusal: bool) -> None:
        if piece := as_text(event.get("delta")):
            self._answer.add_text(self._text_gap + piece)
            self._text_gap = ""
            self._has_refused |= is_refusal
        if logprobs := event.get("logprobs"):
            self._logprobs += read_logprobs(logprobs)

    def _read_reasoning(self, kind: str, piece: str) -> None:
        if piece and self._reasoning_kind in ("", kind):  # a summary may repeat the reasoning
            self._answer.add_reasoning(self._reasoning_gap + piece)
            self._reasoning_kind, self._reasoning_gap = kind, ""

    def _begin(self, item: JsonObject, event: JsonObject) -> None:
        match item.get("type"):
            case "message" if self._answer.has_text:
                self._text_gap = BETWEEN_PARTS
            case "reasoning" if self._answer.has_reasoning:
                self._reasoning_gap = BETWEEN_PARTS
            case "function_call" | "custom_tool_call":
                self._begun_calls.begin(item, as_count(event.get("output_index")))

    def _end(self, response: JsonObject, *, may_wait: bool = False) -> None:
        status = response.get("status")
        if response.get("error") or status in ("failed", "cancelled"):
            unexplained = f"the response has the status {status!r}"
            raise _failure(
                response.get("error") or unexplained, was_cancelled=status == "cancelled"
            )
        if status not in WAITING or (may_wait and is_in_background(response)):
            self._response, self.patience = response, SECONDS_TO_CLOSE

    def _read_unstreamed(self, items: list[JsonObject]) -> None:
        messages = _of_kind("message", items)
        parts = [part for item in messages for part in as_objects(item.get("content"))]
        self._has_refused |= bool(_of_kind("refusal", parts))
        if not self._answer.has_reasoning:
            thoughts = (
                as_text(part.get("text"))
                for item in _of_kind("reasoning", items)
                for part in as_objects(item.get("summary") or item.get("content"))
            )
            self._answer.add_reasoning(BETWEEN_PARTS.join(filter(None, thoughts)))
        if not self._answer.has_text:
            self._answer.add_text(BETWEEN_PARTS.join(filter(None, map(_text_of, messages))))
        if not self._logprobs:
            self._logprobs = [
                token for part in parts for token in read_logprobs(part.get("logprobs"))
            ]
        for item in filter(is_call, items):
            key, name = CALL_TEXTS[item["type"]], item.get("name")
            asked = {"function" if key == "arguments" else "custom": {"name": name, key: item[key]}}
            call = {"id": _id_of(item), "namespace": item.get("namespace"), **asked}
            self._calls.add(call, whole=True)

    def _finish_reason(self, *, has_calls: bool) -> str:
        if self._response.get("status") in WAITING:
            return QUEUED
        if self._response.get("status") == "incomplete":
            reason = as_text(as_object(self._response.get("incomplete_details")).get("reason"))
            return incomplete_reason(reason or "length") or "interrupted"
        return "tool_calls" if has_calls else "refusal" if self._has_refused else "stop"


def _failure(error: Json, *, was_cancelled: bool = False) -> AttemptError:
    """Of the API's codes, all but three are about the request, and would come again."""
    code = as_text(as_object(error).get("code"))
    is_lasting = bool(code) and not code.isdigit() and not _PASSING.search(code)
    return reported(error, is_lasting=is_lasting or was_cancelled)


class _BegunCalls:
    """The calls as they streamed, for servers whose finished items leave something out."""

    def __init__(self) -> None:
        self._calls: list[tuple[JsonObject, list[str]]] = []
        self._pieces_at: dict[int | str, list[str]] = {}

    def begin(self, item: JsonObject, index: int | None) -> None:
        pieces: list[str] = []
        self._calls.append((item, pieces))
        for place in (as_text(item.get("id")), _id_of(item), index):
            if place not in (None, ""):
                self._pieces_at[place] = pieces

    def extend(self, event: JsonObject) -> None:
        places = (as_text(event.get("item_id")), as_count(event.get("output_index")))
        known = (self._pieces_at[place] for place in places if place in self._pieces_at)
        if self._calls:
            next(known, self._calls[-1][1]).append(as_text(event.get("delta")))

    def completing(self, items: list[JsonObject]) -> list[JsonObject]:
        """Return `items` with every call that began, each with its arguments."""
        finished = list(filter(is_call, items))
        ids = set(map(_id_of, finished))
        missing = [item for item, _ in self._calls if _id_of(item) not in ids]
        items = items + missing[: max(0, len(self._calls) - len(finished))]
        return [self._filled(item) if is_call(item) else item for item in items]

    def _filled(self, item: JsonObject) -> JsonObject:
        key = CALL_TEXTS[item["type"]]
        return {**item, key: item.get(key) or "".join(self._pieces_at.get(_id_of(item), ()))}


def is_call(item: JsonObject) -> bool:
    return as_text(item.get("type")) in CALL_TEXTS


def is_in_background(response: JsonObject) -> bool:
    """Whether the provider goes on with a response by itself, for the program to fetch later."""
    status = response.get("status")
    return status == "queued" or (status in WAITING and response.get("background") is True)


def _outline(items: list[JsonObject]) -> list[JsonObject]:
    """Keep what the next request must repeat, in order, without the text and calls themselves."""
    outline: list[JsonObject] = []
    for item in items:
        label = without_blanks(type=item.get("type"), id=item.get("id"), phase=item.get("phase"))
        if is_call(item):
            outline.append(label)
        elif item.get("type") == "message" and (text := _text_of(item)):
            outline.append({**label, "length": len(text)})
        elif item.get("type") in _TOOL_SEARCH and item.get("execution") != "client":
            outline.append(dict(item))  # without it, the tools that it found are not loaded
        elif item.get("type") == "reasoning":
            kept = {key: item[key] for key in ("content", "encrypted_content") if item.get(key)}
            if kept:  # an id alone points at nothing, since nothing was stored
                outline.append({**label, "summary": as_objects(item.get("summary")), **kept})
    while outline and outline[-1]["type"] == "reasoning":  # refused without what it led to
        outline.pop()
    if len(_of_kind("reasoning", outline)) < len(_of_kind("reasoning", items)):
        for item in outline:  # an id is refused without the reasoning that came before it
            if item["type"] != "reasoning":
                item.pop("id", None)
    is_needed = any(
        item["type"] in ("reasoning", *_TOOL_SEARCH) or "phase" in item for item in outline
    )
    return outline if is_needed else []


def _of_kind(kind: str, items: list[JsonObject]) -> list[JsonObject]:
    return [item for item in items if item.get("type") == kind]


def _id_of(call: JsonObject) -> str:
    return as_text(call.get("call_id") or call.get("id"))


def _text_of(message: JsonObject) -> str:
    content = message.get("content")
    parts = (as_text(part.get("text") or part.get("refusal")) for part in as_objects(content))
    return as_text(content) or "".join(parts)
