"""Spans as turns. An agent's span makes an invocation; lone model calls are joined by messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.core.chat import ChatRequest
from workbench.core.credentials import hide_credentials
from workbench.core.events import Listener
from workbench.core.jsondata import DataError, digest
from workbench.core.messages import AiMessage, Message, ToolCall, ToolMessage
from workbench.core.notes import WarningNote
from workbench.core.payloads import (
    ChatOutput,
    InvocationInput,
    InvocationOutput,
    RetrievalInput,
    RetrievalOutput,
    ToolOutput,
)
from workbench.core.secrets import redact_error
from workbench.interop.importing import conventions
from workbench.interop.importing.final_answers import turn_output
from workbench.interop.importing.otlp import Span
from workbench.interop.importing.steps import (
    ImportedStep,
    chat_input,
    emit_prompt,
    emit_tool,
    executions,
    invocation_input,
    last_question,
    tool_input,
)
from workbench.interop.importing.turns import TurnJoiner

MAX_SPAN_DEPTH = 90


@dataclass(eq=False)
class _Node:
    span: Span
    kind: str
    children: list[_Node] = field(default_factory=list)

    @cached_property
    def call(self) -> conventions.SpanCall:
        return conventions.read_call(self.span)

    def walk(self) -> Iterator[_Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def emit_spans(
    spans: Sequence[Span], listener: Listener, service: str, details: InvocationInput
) -> None:
    for span in spans:
        if conventions.kind_of(span) not in ("tool", "retrieval"):  # theirs is the model's text
            span.attributes = hide_credentials(span.attributes)
    for span in spans:
        span.error = span.error and replace(span.error, message=redact_error(span.error.message))
    roots = _roots(spans)
    if not roots:
        raise DataError("has no span with GenAI or OpenInference attributes")
    lone: dict[tuple[str, str], TurnJoiner] = {}
    for root in roots:
        span = root.span
        name = span.service if span.service and "unknown_service" not in span.service else service
        session = next(filter(None, (conventions.conversation_of(n.span) for n in root.walk())), "")
        # Under an id of its own, so that importing an export adds nothing to its conversation.
        own = details | InvocationInput(conversation=digest(session)[:16]) if session else details
        if root.kind == "chat":
            turns = lone.setdefault((name, session), TurnJoiner(listener, name, own))
            _emit_lone_call(root, turns)
            continue
        if root.kind != "invocation":
            root = _Node(replace(span, name=name, attributes={}), "invocation", [root])
        _emit_invocation(root, listener, own)
    for turns in lone.values():
        turns.close()


def _roots(spans: Sequence[Span]) -> list[_Node]:
    """Return the tree of the spans that mean something, without the others between them."""
    keys = {span.key for span in spans}
    below: dict[tuple[str, str] | None, list[Span]] = defaultdict(list)
    for span in spans:
        is_child = span.parent_key in keys and span.parent_key != span.key
        below[span.parent_key if is_child else None].append(span)

    def nodes(span: Span, depth: int, is_inside: bool) -> list[_Node]:
        if depth > MAX_SPAN_DEPTH:
            raise DataError(f"has spans nested more than {MAX_SPAN_DEPTH} deep")
        keys.remove(span.key)
        kind = conventions.kind_of(span)
        if kind == "chain":
            kind = None if is_inside else "invocation"
        inner = is_inside or kind is not None
        children = [n for child in below[span.key] for n in nodes(child, depth + 1, inner)]
        children.sort(key=lambda node: node.span.start)
        if kind in ("chat", "embedding"):  # two instrumentations may have seen the same call
            return [_Node(span, kind), *(node for node in children if node.kind != kind)]
        if kind:
            return [_Node(span, kind, children)]
        if not is_inside and any(node.kind not in ("chat", "invocation") for node in children):
            return [_Node(span, "invocation", children)]  # such as the request that they served
        return children

    found = [node for span in below[None] for node in nodes(span, 0, False)]
    if keys:
        raise DataError("has spans whose parents form a circle")
    return sorted(found, key=lambda node: node.span.start)


def _emit_lone_call(node: _Node, turns: TurnJoiner) -> None:
    span, read = node.span, node.call
    call = turns.begin(span.key, span.start, read.model, read.request)
    if read.warning:
        call.step.note(WarningNote(read.warning))
    if span.error:
        turns.failed(call, span.end, span.error, may_repeat=bool(read.request.messages))
    else:
        turns.answered(call, span.end, read.response)


def _emit_invocation(
    node: _Node, listener: Listener, details: InvocationInput, parent: ImportedStep | None = None
) -> None:
    span = node.span
    calls = [child.call for child in node.children if child.kind == "chat"]
    name = span.text("gen_ai.agent.name", "agent.name", "gen_ai.workflow.name") or span.name
    asked: tuple[Message, ...] = ()
    answer: AiMessage | None = None
    with suppress(DataError):
        asked, answer = conventions.read_input(span), conventions.read_output(span)
    request = calls[0].request if calls else ChatRequest(asked) if asked else None
    model = calls[0].model if calls else span.text("gen_ai.request.model") or None
    kinds = {child.kind for child in node.children}
    input = invocation_input(
        name, model, request, ran_tools="tool" in kinds, retrieved="retrieval" in kinds
    )
    if parent:
        step = parent.child(span.start, input, name)
    else:
        step = ImportedStep(listener, span.key, span.start, input | details, name)
    if request:
        emit_prompt(step, request.messages)
    _emit_children(node, step, listener)
    answer = answer or (calls[-1].response.message if calls else None)
    text = None if answer else span.text("output.value") or None
    output = InvocationOutput((answer,) if answer else (), text)
    if answer and calls and node.children[-1].kind == "chat":
        output = turn_output(calls[-1].request, answer)
    step.end(span.end, None if span.error else output, span.error)


def _emit_children(node: _Node, parent: ImportedStep, listener: Listener) -> None:
    waiting: list[ToolCall] = []
    results = _results_sent(node)
    for child in node.children:
        span = child.span
        if child.kind == "invocation":
            _emit_invocation(child, listener, InvocationInput(), parent)
        elif child.kind == "chat":
            for call in waiting:  # no span shows these run, but the next request may
                if result := results.get((call.id, call.name)):
                    emit_tool(parent, call, result, min(parent.time, span.start), span.start)
            waiting = list(child.call.response.message.tool_calls)
            _emit_chat(child, parent, "" if node.kind == "invocation" else node.kind)
        elif child.kind == "tool":
            call, text = _requested(*conventions.read_tool(span), waiting, results)
            step = parent.child(span.start, tool_input(call), call.name)
            _emit_children(child, step, listener)
            step.end(span.end, None if span.error else ToolOutput(text), span.error)
        elif child.kind == "retrieval":
            query, sources = conventions.read_retrieval(span)
            step = parent.child(span.start, RetrievalInput(query))
            _emit_children(child, step, listener)
            # A retriever that wraps others already lists what it kept of theirs.
            step.end(
                span.end, RetrievalOutput(() if node.kind == "retrieval" else sources), span.error
            )
        else:
            input, output = conventions.read_embedding(span)
            parent.child(span.start, input).end(span.end, output, span.error)


def _emit_chat(node: _Node, parent: ImportedStep, purpose: str) -> None:
    span, call = node.span, node.call
    input = chat_input(call.model, call.request)
    step = parent.child(span.start, input, span.text("workbench.purpose") or purpose)
    if call.warning:
        step.note(WarningNote(call.warning))
    step.end(span.end, None if span.error else ChatOutput(call.response), span.error)


def _results_sent(node: _Node) -> dict[tuple[str, str], ToolMessage]:
    requests = (child.call.request.messages for child in node.children if child.kind == "chat")
    return {
        (call.id, call.name): result
        for messages in requests
        for call, result in executions(messages[last_question(messages) + 1 :])
    }


def _requested(
    ran: ToolCall,
    result: str | None,
    waiting: list[ToolCall],
    results: dict[tuple[str, str], ToolMessage],
) -> tuple[ToolCall, str | None]:
    """Take from `waiting` the model's call that a tool's span ran, which tells more exactly."""
    named = [call for call in waiting if call.name == ran.name]
    arguments = tool_input(ran).arguments
    by_id = [call for call in named if call.id == ran.id]
    alike = by_id or [call for call in named if tool_input(call).arguments == arguments]
    call = next(iter(alike or named), None)
    if call is None:
        return ran, result
    waiting.remove(call)
    sent = results.get((call.id, call.name))
    return call, sent.text if result is None and sent else result
