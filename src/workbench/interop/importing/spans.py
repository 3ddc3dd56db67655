"""Spans as turns. An agent's span makes an invocation; lone model calls are joined by messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from workbench.core.chat import ChatRequest
from workbench.core.credentials import hide_credentials
from workbench.core.events import Listener
from workbench.core.jsondata import DataError, digest
from workbench.core.messages import AiMessage, Message, ToolCall, ToolMessage, UserMessage
from workbench.core.notes import WarningNote
from workbench.core.payloads import (
    ChatOutput,
    GuardrailInput,
    InvocationInput,
    InvocationOutput,
    RetrievalInput,
    RetrievalOutput,
    RetrieverInput,
    RetrieverOutput,
    ToolOutput,
)
from workbench.core.secrets import redact_error
from workbench.interop.importing import conventions
from workbench.interop.importing.final_answers import turn_output
from workbench.interop.importing.instrumentations import translate
from workbench.interop.importing.otlp import LogRecord, Span
from workbench.interop.importing.span_messages import read_input, read_output
from workbench.interop.importing.span_tree import SpanNode, TreeBuilder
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
from workbench.protocols.messages import text_of


class SpanImporter:
    """Tells `listener` the turns in spans that come in any order. Its methods raise DataError.

    `details` go into each invocation's input, and `service` names those whose spans name none.
    """

    def __init__(self, listener: Listener, service: str, details: InvocationInput) -> None:
        self.count = 0
        """How many agents, calls and other outermost steps it has found."""
        self._listener = listener
        self._service = service
        self._details = details
        self._spans: dict[str, dict[str, Span]] = defaultdict(dict)
        self._records: dict[tuple[str, str], list[LogRecord]] = defaultdict(list)
        self._finished: set[str] = set()
        self._trees = TreeBuilder()
        self._lone: dict[tuple[str, str], TurnJoiner] = {}
        self._lone_tools: list[SpanNode] = []

    def add(self, spans: Iterable[Span], records: Iterable[LogRecord] = ()) -> None:
        """Keep these until their trace is told. A span that comes twice counts once."""
        for record in records:
            if record.name.startswith("gen_ai."):
                self._records[record.key].append(record)
        for span in spans:
            trace, id = span.key
            self._spans[trace][id] = span
            if not span.parent_key[1]:
                self._finished.add(trace)

    @property
    def finished(self) -> frozenset[str]:
        """The untold traces whose outermost span has come, which ends and is sent last."""
        return frozenset(self._finished)

    def emit_finished(self, among: frozenset[str] | None = None) -> None:
        """Tell the finished traces, or only those `among` these.

        One waits while another instrumentation has a call of the same time in an unfinished trace.
        """
        unfinished = (spans for trace, spans in self._spans.items() if trace not in self._finished)
        calls = [
            s for spans in unfinished for s in spans.values() if conventions.kind_of(s) == "chat"
        ]

        def may_have_twin(span: Span) -> bool:
            return any(
                c.scope != span.scope and c.start <= span.end and span.start <= c.end for c in calls
            )

        ready = self._finished if among is None else self._finished & among
        self._emit(t for t in ready if not any(map(may_have_twin, self._spans[t].values())))

    def close(self) -> None:
        """Tell all that is left, and end the turns that still wait for a tool's result."""
        self._emit(self._spans)
        for tool in self._lone_tools:
            self._emit_root(tool)
        self._lone_tools = []
        for turns in self._lone.values():
            turns.close()

    def _emit(self, traces: Iterable[str]) -> None:
        spans = [span for trace in sorted(traces) for span in self._spans.pop(trace).values()]
        self._finished &= self._spans.keys()
        for span in spans:
            span.events += ((r.name, r.fields) for r in self._records.pop(span.key, ()))
            translate(span)
            if conventions.kind_of(span) not in ("tool", "retrieval"):  # theirs is the model's text
                span.attributes = hide_credentials(span.attributes)
        for span in spans:
            if span.error:
                span.error = replace(span.error, message=redact_error(span.error.message))
        for root in self._trees.roots(spans) if spans else ():
            self.count += 1
            if root.kind == "tool" and self._lone and not root.children:
                self._lone_tools.append(root)  # the next call may show whose it is
            else:
                self._emit_root(root)

    def _emit_root(self, root: SpanNode) -> None:
        span, details = root.span, self._details
        is_named = span.service and "unknown_service" not in span.service
        name = span.service if is_named else self._service
        # Under an id of its own, so that importing an export adds nothing to its conversation.
        if session := next((node.conversation for node in root.walk() if node.conversation), ""):
            details |= InvocationInput(conversation=digest(session)[:16])
        if root.kind == "chat":
            messages = root.call.request.messages
            ran = {call.name for call, _ in executions(messages[last_question(messages) + 1 :])}
            self._lone_tools = [
                tool
                for tool in self._lone_tools
                if conventions.read_tool(tool.span)[0].name not in ran
            ]
            joiner = TurnJoiner(self._listener, name, details)
            _emit_lone_call(root, self._lone.setdefault((name, session), joiner))
            return
        if root.kind != "invocation":
            root = SpanNode(
                replace(span, name=name, attributes={}, events=[]), "invocation", [root]
            )
        _emit_invocation(root, self._listener, details)


def _emit_lone_call(node: SpanNode, turns: TurnJoiner) -> None:
    span, read = node.span, node.call
    call = turns.begin(span.key, span.start, read.model, read.request)
    for warning in node.warnings:
        call.step.note(WarningNote(warning))
    if span.error:
        turns.failed(call, span.end, span.error, may_repeat=bool(read.request.messages))
    else:
        turns.answered(call, span.end, read.response)


def _emit_invocation(
    node: SpanNode, listener: Listener, details: InvocationInput, parent: ImportedStep | None = None
) -> None:
    span = node.span
    calls = [child.call for child in node.children if child.kind == "chat"]
    name = span.text("gen_ai.agent.name", "agent.name", "gen_ai.workflow.name") or span.name
    asked: tuple[Message, ...] = ()
    answer: AiMessage | None = None
    warnings = []
    try:
        asked = read_input(span, is_call=False)[0]
    except DataError as error:  # most often an attribute that was cut at a length limit
        warnings += [f"The span's messages cannot be read: {error}."] * (not calls)
    try:
        answer = read_output(span, is_call=False)
    except DataError as error:
        warnings.append(f"The span's answer cannot be read: {error}.")
    request = calls[0].request if calls else ChatRequest(asked) if asked else None
    model = calls[0].model if calls else span.text("gen_ai.request.model") or None
    kinds = {child.kind for child in node.children}
    input = invocation_input(
        name,
        model,
        request,
        ran_tools="tool" in kinds,
        retrieved=bool({"retrieval", "reranker"} & kinds),
    )
    if parent:
        step = parent.child(span.start, input, name)
    else:
        step = ImportedStep(listener, span.key, span.start, input | details, name)
    for warning in warnings:
        step.note(WarningNote(warning))
    if request:
        emit_prompt(step, request.messages)
    _emit_children(node, step, listener)
    answer = answer or (calls[-1].response.message if calls else None)
    text = None if answer else span.text("output.value") or None
    output = InvocationOutput((answer,) if answer else (), text)
    work = [child.kind for child in node.children if child.kind != "guardrail"]
    if answer and calls and work[-1] == "chat":
        output = turn_output(calls[-1].request, answer)
    step.end(span.end, None if span.error else output, span.error)


def _emit_children(node: SpanNode, parent: ImportedStep, listener: Listener) -> None:
    waiting: list[ToolCall] = []
    results = _results_sent(node)
    stage = "input"
    for child in _with_rerankers(node.children):
        span = child.span
        if child.kind == "invocation":
            _emit_invocation(child, listener, InvocationInput(), parent)
        elif child.kind == "chat":
            for call in waiting:  # no span shows these run, but the next request may
                if result := results.get((call.id, call.name)):
                    emit_tool(parent, call, result, min(parent.time, span.start), span.start)
            waiting, stage = list(child.call.response.message.tool_calls), "output"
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
        elif child.kind == "reranker":
            _emit_reranking(child, parent, listener, is_inner=node.kind == "retrieval")
        elif child.kind == "guardrail":
            text = text_of(span.first("input.value"))
            own = span.text("workbench.guardrail.stage") or stage
            checked = (UserMessage(text) if own == "input" else AiMessage(text),) if text else ()
            name = span.text("validator_name") or span.name.removeprefix("guardrail ")
            step = parent.child(span.start, GuardrailInput(own, messages=checked), name)
            _emit_children(child, step, listener)
            step.end(span.end, conventions.read_verdict(span), span.error)
        else:
            input, output = conventions.read_embedding(span)
            parent.child(span.start, input).end(span.end, output, span.error)


def _with_rerankers(nodes: list[SpanNode]) -> list[SpanNode]:
    """Put the searches that came just before a re-ranker under it, since it chose among theirs."""
    arranged: list[SpanNode] = []
    for node in nodes:
        while node.kind == "reranker" and arranged and arranged[-1].kind == "retrieval":
            node.children.insert(0, arranged.pop())
        arranged.append(node)
    return arranged


def _emit_reranking(
    node: SpanNode, parent: ImportedStep, listener: Listener, *, is_inner: bool
) -> None:
    span, searches = node.span, node.of_kind("retrieval")
    input, output, kept = conventions.read_reranking(span)
    start = min(each.span.start for each in (node, *searches))
    retrieval = parent.child(start, RetrievalInput(input.query))
    for search in searches:
        query, sources = conventions.read_retrieval(search.span)
        step = retrieval.child(search.span.start, RetrieverInput(query), search.span.name)
        _emit_children(search, step, listener)
        step.end(search.span.end, RetrieverOutput(sources), search.span.error)
    step = retrieval.child(span.start, input)
    node.children = [child for child in node.children if child not in searches]
    _emit_children(node, step, listener)
    step.end(span.end, output, span.error)
    retrieval.end(span.end, RetrievalOutput(() if is_inner else kept), span.error)


def _emit_chat(node: SpanNode, parent: ImportedStep, purpose: str) -> None:
    span, call = node.span, node.call
    input = chat_input(call.model, call.request)
    step = parent.child(span.start, input, span.text("workbench.purpose") or purpose)
    for warning in node.warnings:
        step.note(WarningNote(warning))
    step.end(span.end, None if span.error else ChatOutput(call.response), span.error)


def _results_sent(node: SpanNode) -> dict[tuple[str, str], ToolMessage]:
    calls = [child.call for child in node.of_kind("chat")]
    requests = (call.request.messages for call in calls)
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
