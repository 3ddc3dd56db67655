"""Sending what was typed as a turn of the conversation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.core.concurrency import in_thread
from workbench.rag.keyword_choice import offering_keywords
from workbench.tui.background.runner import Runner
from workbench.tui.background.session import Session
from workbench.tui.chat.paths import looks_like_path, mentioned_file

if TYPE_CHECKING:
    from workbench.project.conversation import Conversation, TurnResult
    from workbench.project.state.typed_history import TypedHistory


class Sender:
    """It also keeps each message, for the Up key of a later chat."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._history: TypedHistory | None = None

    async def sent_before(self) -> list[str]:
        def read(conversation: Conversation) -> list[str]:
            from workbench.project.state.typed_history import TypedHistory

            self._history = TypedHistory(conversation.project.state)
            return self._history.entries()

        return await self._session.call(read)

    async def keep(self, text: str) -> None:
        if self._history:
            await in_thread(self._history.add, text)

    async def send(self, text: str, mentions: Sequence[str], runner: Runner) -> TurnResult | None:
        """Run a turn with the files that `mentions` name. Return None if it was stopped."""
        conversation = await self._session.conversation()

        async def turn() -> TurnResult:
            attached = set()
            try:
                for path in dict.fromkeys(filter(None, map(mentioned_file, mentions))):
                    attached.add(id(await in_thread(conversation.attach, path)))
                return await conversation.send(
                    text, listener=runner.listener, ask_consent=runner.ask_consent
                )
            finally:  # they belong to this text: sent again, it attaches them again
                waiting = conversation.attachments
                waiting[:] = [file for file in waiting if id(file) not in attached]

        return await runner.run(offering_keywords(runner.offer_keywords, turn()))


def unattached(mentions: Sequence[str]) -> list[str]:
    """Return the mentions that look like a path, and name no file."""
    return [word for word in mentions if looks_like_path(word) and not mentioned_file(word)]
