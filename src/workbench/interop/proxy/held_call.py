"""The steps of a call that may be held.

Its chat step has what the program asked and what the program got, so the trace replays. Each
request that really went out is an attempt below it, and a reply of the user's is the last one.
"""

from __future__ import annotations

import time
from dataclasses import replace

from workbench.core.chat import ChatResponse
from workbench.core.errors import ModelError
from workbench.core.events import Channel, Failure
from workbench.core.jsondata import JsonObject
from workbench.core.payloads import ChatOutput, HttpInput, HttpOutput
from workbench.interop.importing.replies import ChatReply
from workbench.interop.importing.steps import ImportedStep, chat_input
from workbench.interop.proxy.calls import Origin, price_list
from workbench.interop.proxy.chat_calls import ChatCall
from workbench.interop.proxy.recorder import Recorder
from workbench.interop.proxy.request_edits import Outgoing
from workbench.transport.address import joined

DEBUGGER_URL = "debugger:"


class HeldCall(ChatCall):
    """It opens no attempt until `send`. While it `withholds`, a reply does not end its step."""

    withholds = False
    outcome: ChatResponse | Failure | None = None
    """What the latest attempt came to."""
    _attempts = 0
    _is_users = False

    @property
    def whole(self) -> JsonObject | None:
        """The latest reply, in its protocol's own words."""
        return self._reply.whole(self._reader.head)

    def send(self, outgoing: Outgoing, server: Origin, *, withhold: bool) -> None:
        self.discard()
        self._prices = price_list(self._run.prices, outgoing.model, server)
        edited = outgoing.request if outgoing.is_edited else None
        url = joined(server.url, outgoing.path)
        self._attempt(
            outgoing,
            withhold,
            HttpInput("POST", url, outgoing.protocol.name, outgoing.origin, request=edited),
        )

    def stand_in(self, outgoing: Outgoing) -> None:
        """Begin the attempt in which the user answers."""
        url = DEBUGGER_URL + outgoing.path
        self._attempt(
            outgoing, True, HttpInput("POST", url, outgoing.protocol.name, outgoing.origin)
        )

    def discard(self) -> None:
        """The program will not get the latest reply. It was paid for, so it stays as a step."""
        if isinstance(self.outcome, ChatResponse):
            asked = chat_input(self._outgoing.model, self._outgoing.request)
            step = self.open.step.child(time.time(), asked, "discarded")
            step.end(output=ChatOutput(self.outcome), cancelled=True)
        self.outcome = None

    def settle(self, outcome: ChatResponse | Failure | None) -> None:
        """End the step with what the program gets. With None, a poll will bring that."""
        self.withholds, self.outcome = False, None
        if isinstance(outcome, ChatResponse):
            self.answered(outcome)
        elif outcome:
            self.failed(outcome, self._may_repeat)

    def answered(self, response: ChatResponse) -> None:
        if self.withholds:
            self.outcome = response
        else:
            super().answered(response)

    def failed(self, error: Failure, may_repeat: bool) -> None:
        if self.withholds:
            self.outcome, self._may_repeat = error, may_repeat
        else:
            super().failed(error, may_repeat)

    def fail(self, error: ModelError, *, was_dropped: bool = False) -> None:
        if self._is_users:  # no server has said it
            error.args = (f"The call was made to fail with {error.status} in the debugger.",)
        super().fail(error, was_dropped=was_dropped)

    async def abandon(self) -> None:
        was_under_way = self._attempts and not self._is_over
        if was_under_way:
            self.withholds = False
            await super().abandon()
        elif self.withholds or not self._attempts:
            self.discard()
            self.withholds, self._is_over = False, True
            self._abandoned()

    def _attempt(self, outgoing: Outgoing, withhold: bool, http: HttpInput) -> None:
        self._attempts += 1
        self._is_users = http.url.startswith(DEBUGGER_URL)
        self._outgoing, self.withholds = outgoing, withhold
        if withhold:
            sent = replace(outgoing.sent, origin=outgoing.origin)
            self._reply = _WithheldReply(self.protocol, replace(self.request, verbatim=sent), self)
        super()._begin(self.open.step, http, "debugger" * self._is_users)

    def _begin(self, step: ImportedStep, http: HttpInput, name: str = "") -> None:
        self._is_over = False

    def _stream(self, channel: Channel, piece: str) -> None:
        if self._attempts == 1:  # a step has one stream
            super()._stream(channel, piece)


class _WithheldReply(ChatReply):
    def kept(self, status: int | None, head: bytes, response: ChatResponse | None) -> HttpOutput:
        """Keep its text in place, since the step may end with another answer."""
        return super().kept(status, head, None)


class HoldingRecorder(Recorder):
    def _chat_call(self) -> type[ChatCall]:
        return HeldCall
