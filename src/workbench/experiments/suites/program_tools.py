"""A program runs the tools that a reply asks for, so the reply is what needs permission."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace

from workbench.core.chat import ChatRequest
from workbench.core.errors import ModelError
from workbench.core.messages import ToolCall
from workbench.core.payloads import ChatInput
from workbench.core.steps import ChatStep
from workbench.core.text import one_line
from workbench.experiments.suites.results import Problem
from workbench.interop.importing.final_answers import calls_to_run, tools_in
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import tool_input
from workbench.interop.proxy.exchange import Answerer, Reply, Request, Router
from workbench.protocols.interface import WireProtocol
from workbench.protocols.stream import EventReader
from workbench.rerun.policy import RerunPolicy
from workbench.traces.file import Trace


def tools_called(trace: Trace) -> list[str]:
    """Return the names of the tools that the program ran, or was asked to."""
    return list(dict.fromkeys(name for event in trace.events for name in tools_in(event)))


def not_allowed(names: Iterable[str]) -> str:
    return (
        f"The program would really run its own {one_line(', '.join(names), 200)}, offline too. "
        "To allow that, give the case run_tools = true."
    )


def kept_back(call: ToolCall) -> Problem:
    said = f"The model asked for {one_line(call.name)}, which was kept from the program."
    return Problem("tool_not_called", said)


def forbidden_among(calls: Iterable[ToolCall], policy: RerunPolicy) -> tuple[Problem, ...]:
    found = (call for call in calls if policy.forbids(call.name, tool_input(call).arguments))
    return tuple(dict.fromkeys(map(kept_back, found)))


def recorded_calls(trace: Trace) -> list[ToolCall]:
    chats = (step for step in trace.tree.steps.values() if isinstance(step, ChatStep))
    return [call for chat in chats if chat.response for call in calls_to_run(chat.response.message)]


class ToolGuard:
    """A router that holds each reply back until its tools are allowed. It adds to `denied`."""

    def __init__(self, router: Router, policy: RerunPolicy, denied: list[ToolCall]) -> None:
        self._router = router
        self._policy = policy
        self._denied = denied

    async def prepare(self) -> None:
        await self._router.prepare()

    def route(self, request: Request) -> Answerer:
        server = self._router.route(request)
        is_free = (self._policy.run is True and not self._policy.forbidden) or not request.protocol
        return server if is_free else _Guarded(server, self._policy, self._denied)

    async def close(self) -> None:
        await self._router.close()


class _Guarded:
    def __init__(self, server: Answerer, policy: RerunPolicy, denied: list[ToolCall]) -> None:
        self.url = server.url
        self.is_public = server.is_public
        self.is_recording = server.is_recording
        self._server = server
        self._policy = policy
        self._denied = denied

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        asked = request.call.input if request.call else None
        sent = asked.request if isinstance(asked, ChatInput) else None
        async with self._server.answer(request) as reply:
            if request.protocol and sent and reply.status < 300:
                pieces = [piece async for piece in reply.pieces]
                for call in _calls_in(request.protocol, sent, pieces):
                    await self._permit(call)
                reply = replace(reply, pieces=Reply.of(reply.status, "", pieces).pieces)
            yield reply

    async def _permit(self, call: ToolCall) -> None:
        arguments, asker = tool_input(call).arguments, self._policy.asker
        if self._policy.forbids(call.name, arguments):
            self._denied.append(call)
            raise ModelError(kept_back(call).message, code="tool_not_allowed", status=400)
        if self._policy.allows(call.name):
            return
        shown = arguments if isinstance(arguments, dict) else {"arguments": arguments}
        if self._denied or not (asker and (await asker(call.name, shown)).approved):
            self._denied.append(call)
            raise ModelError(not_allowed([call.name]), code="tool_not_allowed", status=400)


def _calls_in(protocol: WireProtocol, request: ChatRequest, pieces: list[bytes]) -> list[ToolCall]:
    """A reply that cannot be read may still hold a call, so the program does not get it."""
    events, reply = EventReader(), ChatReply(protocol, request)
    try:
        reply.read([*events.feed(b"".join(pieces)), *events.close()])
        return calls_to_run(reply.result(events.head).message)
    except ModelError as error:
        raise ModelError(str(error), code=error.code, status=502) from None
