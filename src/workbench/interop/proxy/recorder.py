"""One run of a program, whose calls through the proxy become turns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from workbench.core.credentials import hide_credentials
from workbench.core.events import Listener
from workbench.core.jsondata import JsonObject, digest
from workbench.core.payloads import (
    ChatInput,
    EmbeddingInput,
    HttpInput,
    InvocationInput,
)
from workbench.interop.importing.steps import chat_input
from workbench.interop.importing.turns import TurnJoiner
from workbench.interop.proxy.calls import EmbeddingCall, Origin, Prices, RecordedCall
from workbench.interop.proxy.chat_calls import ChatCall, Poll, RunState
from workbench.protocols.embeddings import embedding_input
from workbench.protocols.interface import WireProtocol
from workbench.transport.address import joined


class Recorder:
    """Tells `listener` of one run of a program, whose turns make up one conversation.

    If `by_user`, the calls of each `user` that requests name are a conversation of their own.
    `on_settled` is called once all the events of a call are told, before the program gets the end
    of its answer.
    """

    def __init__(
        self,
        listener: Listener,
        program: str,
        *,
        prices: Prices | None = None,
        by_user: bool = False,
        on_settled: Callable[[], None] = lambda: None,
    ) -> None:
        self.id = os.urandom(8).hex()
        self.calls = 0
        self._listener, self._program, self._by_user = listener, program, by_user
        self._on_settled = on_settled
        self.turns = self._conversation(self.id)
        self._users: dict[str, TurnJoiner] = {}
        self._run = RunState(prices)

    def begin(
        self,
        protocol: WireProtocol | None,
        path: str,
        body: JsonObject,
        headers: Mapping[str, str],
        server: Origin,
    ) -> RecordedCall:
        """Open the steps of a request, or raise DataError. With no `protocol`, it is to embed."""
        seed = [self.id, self.calls]
        call: RecordedCall
        if protocol:
            request = self._run.requests.read(
                protocol, body, path=path, url=server.url, headers=headers
            )
            turns = self._turns_of(request.settings.user)
            call = self._chat_call()(self._run, turns, seed, protocol, request, path, server)
        else:
            body = hide_credentials(body)
            call = EmbeddingCall(self.turns, self._run.prices, seed, body, path, server)
        self.calls += 1
        return call

    def input_of(
        self, protocol: WireProtocol | None, path: str, body: JsonObject, headers: Mapping[str, str]
    ) -> ChatInput | EmbeddingInput:
        """Read a request as `begin` does, and open no step."""
        if protocol is None:
            return embedding_input(hide_credentials(body), path)
        request = self._run.requests.read(protocol, body, path=path, headers=headers)
        assert request.verbatim
        return chat_input(request.verbatim.model, request)

    def poll(self, answer_id: str, method: str, path: str, server: Origin) -> RecordedCall | None:
        """Open the step of a request that fetches or cancels an answer, if a call waits for it."""
        chat = self._run.in_background.get(answer_id)
        return chat and Poll(chat, HttpInput(method, joined(server.url, path)))

    def close(self) -> None:
        for chat in list(self._run.in_background.values()):
            chat.leave_queued()
        for turns in (self.turns, *self._users.values()):
            turns.close()

    def _turns_of(self, user: str | None) -> TurnJoiner:
        if not (self._by_user and user):
            return self.turns
        if user not in self._users:
            self._users[user] = self._conversation(digest([self.id, user])[:16])
        return self._users[user]

    def _conversation(self, id: str) -> TurnJoiner:
        details = InvocationInput(conversation=id, recorded_by="record")
        return TurnJoiner(self._listener, self._program, details, self._on_settled)

    def _chat_call(self) -> type[ChatCall]:
        return ChatCall
