"""Stands between a program and its server, and holds the calls that meet a breakpoint."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from workbench.core.chat import ChatResponse
from workbench.core.errors import ModelError
from workbench.core.events import Failure
from workbench.core.jsondata import JsonObject
from workbench.core.notes import DebuggerNote, HookChange, WarningNote
from workbench.core.text import one_line
from workbench.interop.proxy.exchange import (
    JSON_TYPE,
    Answerer,
    Reply,
    Request,
    Router,
    error_body,
    given,
)
from workbench.interop.proxy.held_call import HeldCall
from workbench.interop.proxy.holds import AskAgain, Decision, Fail, GoOn, Hold, Holds
from workbench.interop.proxy.reply_edits import ReplyEdit
from workbench.interop.proxy.request_edits import Outgoing, RequestEdit
from workbench.protocols.body import encode_json

_STEP = "step"


class HoldingRouter:
    """Its calls must be those of a `HoldingRecorder`."""

    def __init__(self, router: Router, holds: Holds) -> None:
        self._router, self._holds = router, holds

    async def prepare(self) -> None:
        await self._router.prepare()

    def route(self, request: Request) -> Answerer:
        return _HoldingServer(self._router.route(request), self._holds)

    async def close(self) -> None:
        await self._router.close()


class _HoldingServer:
    def __init__(self, server: Answerer, holds: Holds) -> None:
        self.url, self.is_public = server.url, server.is_public
        self.is_recording = server.is_recording
        self._server, self._holds = server, holds

    @asynccontextmanager
    async def answer(self, request: Request) -> AsyncIterator[Reply]:
        reply = None
        if isinstance(request.call, HeldCall):
            reply = await _Passage(request, request.call, self._server, self._holds).run()
        if reply:
            yield reply
        else:
            async with self._server.answer(request) as reply:
                yield reply


@dataclass
class _Buffered:
    """A reply, kept until it may go on. An `error` came in its place, or broke it off."""

    status: int = 0
    headers: list[tuple[str, str]] = field(default_factory=list)
    pieces: list[bytes] = field(default_factory=list)
    error: ModelError | None = None

    def reply(self) -> Reply:
        if self.error and not self.status:
            raise self.error
        return Reply(self.status, self.headers, given(self.pieces, self.error))


class _Passage:
    """One call's way through the breakpoints."""

    def __init__(self, request: Request, call: HeldCall, server: Answerer, holds: Holds) -> None:
        assert request.body is not None and call.request.verbatim
        self._request, self._call, self._server, self._holds = request, call, server, holds
        self._outgoing = Outgoing(
            call.protocol, server.url, request.path, request.body, call.open.model, call.request
        )
        self._kept = _Buffered()
        self._edit: ReplyEdit | None = None
        self._is_request_edited = False
        self._reason: str | None = None
        self._since = 0.0

    async def run(self) -> Reply | None:
        """Return the reply, or None if the program's own request is to go straight through."""
        holds, call = self._holds, self._call
        if self._server.is_recording:
            call.send(self._outgoing, self._server, withhold=False)
            return None
        if self._outgoing.points_at(holds.edited_answers):
            self._outgoing = self._outgoing.with_whole_history()
        try:
            self._stop_at(holds.reason_for_request(self._outgoing))
            return await self._follow_decisions()
        except asyncio.CancelledError:
            if self._reason and not holds.is_closing:
                self._note("gave_up")
                waited = time.monotonic() - self._since
                holds.gave_up(f"The program gave up on a held call after {waited:.0f} s.")
            raise
        finally:
            holds.release(call.open.step.id)

    async def _follow_decisions(self) -> Reply | None:
        holds, call = self._holds, self._call
        while True:
            match await self._decision():
                case RequestEdit(outgoing, changes):
                    self._note("edited_request", changes)
                    self._outgoing, self._is_request_edited = outgoing, True
                    if self._outcome and not await self._ask_again():
                        return self._release()
                case ReplyEdit() as edit:
                    self._note("wrote_reply" if edit.is_new else "edited_reply", edit.changes)
                    if edit.is_new:
                        call.discard()
                    self._edit = edit
                case AskAgain():
                    if not await self._ask_again():
                        return self._release()
                case Fail(status):
                    self._note("failed", (HookChange("status", self._kept.status or None, status),))
                    return await self._fail(status)
                case GoOn(until) if self._outcome:
                    holds.holds_next |= until is not None
                    return await self._give_edit(self._edit) if self._edit else self._release()
                case GoOn(until):
                    holds.holds_next |= until == "call"
                    if not (until == "reply" or holds.watches_replies or self._outgoing.is_edited):
                        call.send(self._outgoing, self._server, withhold=False)
                        return None
                    if not (outcome := await self._ask()):
                        return self._release()
                    self._stop_at(holds.reason_for_reply(outcome) or _STEP * (until == "reply"))

    @property
    def _outcome(self) -> ChatResponse | Failure | None:
        return self._edit.response if self._edit else self._call.outcome

    def _stop_at(self, reason: str | None) -> None:
        self._reason = reason or None
        self._since = time.monotonic()

    async def _decision(self) -> Decision:
        if self._reason is None:
            return GoOn()
        outcome, edit = self._outcome, self._edit
        is_answered = isinstance(outcome, ChatResponse)
        hold = Hold(
            self._call.open.step.id,
            self._reason,
            self._outgoing,
            outcome,
            whole=edit.whole if edit else self._call.whole if is_answered else None,
            is_edited=bool(edit) if outcome else self._is_request_edited,
            since=self._since,
        )
        decision = await self._holds.wait(hold)
        if isinstance(decision, GoOn):
            self._note("went_on")
        return decision

    def _note(self, action: str, changes: tuple[HookChange, ...] = ()) -> None:
        now, step = time.monotonic(), self._call.open.step
        step.time = max(step.time, time.time())
        step.note(DebuggerNote(action, self._reason or "", round(now - self._since, 3), changes))

    async def _ask_again(self) -> bool:
        """Whoever asks again wants to see the answer, so it is held whatever it is."""
        self._note("asked_again" if self._outcome else "went_on")
        outcome = await self._ask()
        self._stop_at((self._holds.reason_for_reply(outcome) or _STEP) if outcome else None)
        return outcome is not None

    async def _ask(self) -> ChatResponse | Failure | None:
        """Send the request, and keep all of its reply. None means that a poll will bring it."""
        call, outgoing, request = self._call, self._outgoing, self._request
        self._reason, self._edit = None, None
        self._holds.release(call.open.step.id)
        if outgoing.is_edited:
            headers = [h for h in request.headers if h[0].lower() != b"content-length"]
            content = encode_json(outgoing.body)
            request = replace(request, path=outgoing.path, headers=headers, content=content)
        if self._kept.status:  # or the server would repeat its first reply
            headers = [h for h in request.headers if b"idempotency" not in h[0].lower()]
            request = replace(request, headers=headers)
        self._kept = kept = _Buffered()
        call.send(outgoing, self._server, withhold=True)
        try:
            async with self._server.answer(request) as reply:
                await self._hear(reply)
        except ModelError as error:
            kept.error = error
            call.fail(error, was_dropped=error.status is None)
        if call.outcome is None:
            message = "The answer is made in the background, so it cannot be held."
            call.open.step.note(WarningNote(message))
        return call.outcome

    async def _hear(self, reply: Reply) -> None:
        call, kept = self._call, self._kept
        kept.status, kept.headers = reply.status, list(reply.headers)
        call.respond(reply.status, dict(reply.headers))
        async for piece in reply.pieces:
            kept.pieces.append(piece)
            await call.feed(piece)
        await call.end()

    def _release(self) -> Reply:
        outcome = self._call.outcome
        if self._is_request_edited and isinstance(outcome, ChatResponse) and outcome.id:
            self._holds.edited_answers.add(outcome.id)
        self._call.settle(outcome)
        return self._kept.reply()

    async def _give_edit(self, edit: ReplyEdit) -> Reply:
        outgoing, protocol = self._outgoing, self._call.protocol
        if edit.whole.get("id"):
            self._holds.edited_answers.add(str(edit.whole["id"]))
        if stored := protocol.written_to(outgoing.body):
            message = f"The provider's conversation {one_line(stored)} does not get this reply."
            self._call.open.step.note(WarningNote(message))
        await self._stand_in(self._written(edit.whole))
        heard = self._call.outcome
        if isinstance(heard, ChatResponse):  # the tokens and the cost are those of the server's
            heard = replace(edit.response, message=heard.message, id=heard.id)
        self._call.settle(heard)
        return self._kept.reply()

    def _written(self, whole: JsonObject) -> Reply:
        protocol = self._call.protocol
        if not self._outgoing.sent.stream:
            return Reply.of_json(whole)
        events = protocol.split_reply(whole, (), self._outgoing.body)
        return Reply.of(200, *protocol.encode_stream(events, self._request.query))

    async def _fail(self, status: int) -> Reply:
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        message = f"{phrase}. The call was made to fail in workbench debug."
        body = error_body(self._call.protocol, message, "debugger", status)
        self._call.discard()
        await self._stand_in(Reply.of(status, JSON_TYPE, [body]))
        return self._release()

    async def _stand_in(self, reply: Reply) -> None:
        self._kept = _Buffered()
        self._call.stand_in(self._outgoing)
        await self._hear(reply)
