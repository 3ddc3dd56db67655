"""The spans that mean something, as a tree: each call once, and no agent that only wraps others."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.core.jsondata import DataError
from workbench.core.message_lists import MessageLists
from workbench.core.messages import AiMessage, Message, ToolMessage
from workbench.interop.importing import conventions
from workbench.interop.importing.otlp import Span

MAX_SPAN_DEPTH = 90
_REMEMBERED_CALLS = 256
_CLOCK_SLACK = 0.001  # backends round times


@dataclass(eq=False)
class SpanNode:
    span: Span
    kind: str
    children: list[SpanNode] = field(default_factory=list)
    conversation: str = ""
    failures: list[str] = field(default_factory=list)
    """The errors of a call's earlier attempts."""

    @property
    def warnings(self) -> list[str]:
        failed = [f"An earlier attempt failed: {message}" for message in self.failures]
        return [*failed, self.call.warning] if self.call.warning else failed

    @cached_property
    def call(self) -> conventions.SpanCall:
        return conventions.read_call(self.span)

    @cached_property
    def scopes(self) -> set[str]:
        """The instrumentations that saw it."""
        return {self.span.scope}

    def walk(self) -> Iterator[SpanNode]:
        yield self
        for child in self.children:
            yield from child.walk()

    def of_kind(self, kind: str) -> list[SpanNode]:
        return [child for child in self.children if child.kind == kind]

    def absorb(self, twin: SpanNode) -> None:
        self.scopes.update(twin.scopes)
        self.failures = self.failures or twin.failures
        self.span.end = max(self.span.end, twin.span.end)
        if self.kind == "chat":
            self.call = self.call.completed_by(twin.call)
        else:
            self.span.attributes = twin.span.attributes | self.span.attributes


class TreeBuilder:
    """Remembers the latest calls, since what belongs to one may come in another trace."""

    def __init__(self) -> None:
        self._calls: deque[SpanNode] = deque(maxlen=_REMEMBERED_CALLS)
        self._lists = MessageLists()

    def roots(self, spans: Sequence[Span]) -> list[SpanNode]:
        """Return the outermost nodes in start order."""
        top = SpanNode(spans[0], "", _nested(spans))
        calls = [node for node in top.walk() if node.kind == "chat"]
        twins: set[SpanNode] = set()
        lone = set(top.children)
        for node in sorted(calls, key=lambda node: node.span.start):
            known = next((k for k in reversed(self._calls) if _is_same_call(k, node)), None)
            if known is None:
                self._restore_calls(node)
                self._calls.append(node)
            else:
                known.absorb(node)
                if node in lone or known not in lone:
                    twins.add(node)
                else:  # the one inside an agent keeps its place
                    node.call, node.scopes, node.failures = known.call, known.scopes, known.failures
                    self._calls[self._calls.index(known)] = node
                    twins.add(known)
        for node in calls:
            self._share_history(node)
        for parent in top.walk():
            parent.children = [child for child in parent.children if child not in twins]
        found = [turn for node in top.children for turn in _unwrapped(node)]
        return sorted(found, key=lambda node: node.span.start)

    def _share_history(self, node: SpanNode) -> None:
        request = node.call.request
        messages = self._lists.share(tuple(map(self._lists.interned, request.messages)))
        node.call = replace(node.call, request=request.with_shared(messages, request.verbatim))

    def _restore_calls(self, node: SpanNode) -> None:
        """OpenLIT leaves out a message that only calls tools. An earlier span has it."""
        messages: list[Message] = []
        asked: set[str] = set()
        for message in node.call.request.messages:
            if isinstance(message, ToolMessage) and message.call_id not in asked:
                answers = (known.call.response.message for known in reversed(self._calls))
                id = message.call_id
                if lost := next((a for a in answers if id in [c.id for c in a.tool_calls]), None):
                    if messages and messages[-1] == AiMessage(lost.text):
                        messages.pop()
                    messages.append(lost)
                    asked = {call.id for call in lost.tool_calls}
            if isinstance(message, AiMessage):
                asked = {call.id for call in message.tool_calls}
            elif isinstance(message, ToolMessage) and not message.name:
                last = next(
                    (m for m in reversed(messages) if isinstance(m, AiMessage)), AiMessage()
                )
                names = (call.name for call in last.tool_calls if call.id == message.call_id)
                message = replace(message, name=next(names, ""))
            messages.append(message)
        node.call = replace(node.call, request=replace(node.call.request, messages=tuple(messages)))


def _nested(spans: Sequence[Span]) -> list[SpanNode]:
    """Return the tree of the spans that mean something, without the others between them."""
    keys = {span.key for span in spans}
    below: dict[tuple[str, str] | None, list[Span]] = defaultdict(list)
    for span in spans:
        is_child = span.parent_key in keys and span.parent_key != span.key
        below[span.parent_key if is_child else None].append(span)

    def nodes(span: Span, depth: int, is_inside: bool, conversation: str) -> list[SpanNode]:
        if depth > MAX_SPAN_DEPTH:
            raise DataError(f"has spans nested more than {MAX_SPAN_DEPTH} deep")
        keys.remove(span.key)
        kind = conventions.kind_of(span)
        conversation = conversation or conventions.conversation_of(span)
        inner = is_inside or kind is not None
        # The Vercel AI SDK names the schema only on the span around the call.
        inherited = {k: v for k in ("ai.schema", "ai.schema.name") if (v := span.first(k))}
        children = []
        for child in below[span.key]:
            child.attributes |= inherited
            children += nodes(child, depth + 1, inner, conversation)
        children.sort(key=lambda node: node.span.start)
        node = SpanNode(span, kind or "invocation", children, conversation)
        answered = [call for call in node.of_kind("chat") if not call.span.error]
        if kind == "chat" and len(answered) > 1:  # it is a loop around the real calls
            kind = "chain"
        if kind in ("chat", "embedding"):  # two instrumentations may have seen the same call
            twins = node.of_kind(kind)
            if kind == "embedding" and len(twins) > 1:  # in batches
                return children
            for twin in twins[-1:]:
                node.absorb(twin)
            node.failures += [twin.span.error.message for twin in twins[:-1] if twin.span.error]
            node.children = []
            return [node, *(child for child in children if child.kind != kind)]
        if kind == "tool" and len(children) == 1 and _is_same_tool(node, children[0]):
            node.absorb(children[0])
            node.children = children[0].children
        if kind not in (None, "chain"):
            return [node]
        node.kind = "invocation"  # such as the request that they served
        kinds = {child.kind for child in children}
        is_turn = bool(kind or kinds - {"chat", "invocation"})
        if depth and not kinds & {"chat", "invocation"}:  # its search may serve a call further out
            is_turn = False
        return [node] if is_turn and not is_inside else children

    found = [node for span in below[None] for node in nodes(span, 0, False, "")]
    if keys:
        raise DataError("has spans whose parents form a circle")
    return found


def _is_same_tool(outer: SpanNode, inner: SpanNode) -> bool:
    if inner.kind != "tool" or inner.span.scope == outer.span.scope:
        return False
    return conventions.read_tool(outer.span)[0].name == conventions.read_tool(inner.span)[0].name


def _is_same_call(earlier: SpanNode, later: SpanNode) -> bool:
    """Whether two spans that are not nested are of one call."""
    first, second = earlier.call, later.call
    if later.span.name.startswith("streaming response from"):  # Logfire's record of the answer
        is_open = first.response.message == AiMessage() and not earlier.span.error
        return is_open and first.request.messages == second.request.messages
    start, end = max(earlier.span.start, later.span.start), min(earlier.span.end, later.span.end)
    if earlier.scopes & later.scopes or start > end + _CLOCK_SLACK:
        return False
    if first.response.id and second.response.id:
        return first.response.id == second.response.id
    asked, again = ([m.text for m in call.request.messages[-1:]] for call in (first, second))
    if asked and again:
        return asked == again and _gist(first.response.message) == _gist(second.response.message)
    one, other = first.response.usage, second.response.usage
    return bool(one and other and one.total_tokens == other.total_tokens > 0)


def _gist(answer: AiMessage) -> tuple[str, list[str]]:
    return answer.text, [call.name for call in answer.tool_calls]


def _unwrapped(node: SpanNode) -> list[SpanNode]:
    """Put the agents that call a model in the place of an agent that only runs them."""
    node.children = [inner for child in node.children for inner in _unwrapped(child)]
    span = node.span
    if node.kind != "invocation" or node.of_kind("chat") or "workbench.step" in span.attributes:
        return [node]
    if not node.children:  # only an agent that runs on a server has something to show
        is_remote = conventions.kind_of(span) == "invocation" and (
            span.events
            or span.first("gen_ai.input.messages", "gen_ai.request.model", "output.value")
        )
        return [node] if is_remote or span.error else []
    agents = [agent for agent in node.of_kind("invocation") if agent.of_kind("chat")]
    if not agents:
        return [node]
    others: list[SpanNode] = []
    for child in node.children:
        if child in agents:  # a search or a check goes with the agent that came after it
            child.children[:0], others = others, []
            child.span.start = min(child.span.start, child.children[0].span.start)
        else:
            others.append(child)
    agents[-1].children += others
    agents[-1].span.error = agents[-1].span.error or span.error
    return agents
