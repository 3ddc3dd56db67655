"""Erasing turns from every part of a project's state that holds their text."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.core.messages import Message
from workbench.memory.database import StoredTurn
from workbench.memory.ids import memory_key
from workbench.memory.pauses import Pauses
from workbench.memory.summary import summary_key
from workbench.project.config.paths import find_config, state_folder
from workbench.project.state.stores import memory_store_of, trace_of
from workbench.project.state.typed_history import TypedHistory
from workbench.traces.erasing import Eraser, remembered_turns
from workbench.traces.file import Trace, trace_text
from workbench.traces.listing import InvocationSummary, StoredStatus
from workbench.traces.store import TraceStore

_Turn = tuple[Message, ...]


@dataclass(frozen=True)
class PruneChoice:
    """What is to be erased: `traces`, and the memories of the conversations in `untraced`."""

    traces: Sequence[InvocationSummary]
    untraced: Sequence[str]
    by_age: bool
    """Older turns that have no trace go too."""
    is_everything: bool

    @classmethod
    def of(
        cls,
        store: TraceStore,
        config: Path | None,
        until: float | None,
        keep: int | None,
        status: StoredStatus | None,
        conversation: str | None,
    ) -> PruneChoice:
        """Choose what meets every condition, with its branches, but for the latest `keep`."""
        is_whole = until is None and not keep and status is None
        untraced = _untraced_conversations(store, config) if is_whole else []
        if conversation is not None:
            untraced = [id for id in untraced if id == conversation]
            conversation = conversation if untraced else store.conversation_id(conversation)
        found = store.search(status=status, until=until, conversation=conversation, limit=None)
        latest = {summary.id for summary in store.search(branches=False, limit=keep or 0)}
        traces = store.with_branches([s for s in found if not latest & {s.id, s.origin}])
        return cls(traces, untraced, status is None, is_whole and conversation is None)


def _untraced_conversations(traces: TraceStore, config: Path | None) -> list[str]:
    """List the conversations of which the memory is all that is left."""
    with closing(memory_store_of(find_config(config))) as memory:
        keys = memory.stored_keys() if memory.database.exists() else []
    ids = [id for key in keys if isinstance(id := _id_of(key), str)]
    return [id for id in ids if not traces.search(conversation=id, branches=False, limit=1)]


def prune_traces(traces: TraceStore, chosen: PruneChoice, config: Path | None) -> None:
    """The traces go last, so that a prune that was cut short can be run again."""
    config, doomed, untraced = find_config(config), chosen.traces, chosen.untraced
    state, ids = state_folder(config), {summary.id for summary in doomed}
    chats = [s for s in doomed if s.conversation and s.assistant and not s.origin]
    typed = traces.typed_messages(chats)
    with closing(memory_store_of(config)) as memory:
        pauses = Pauses(memory.database)
        forgotten: list[StoredTurn] = []
        summaries: list[StoredTurn] = []  # the next turn writes one of the turns that stay
        for conversation in {*untraced, *(s.conversation or "" for s in chats)}:
            stored = memory.turns(memory_key(conversation)) if memory.database.exists() else []
            if gone := _prune_conversation(
                traces, pauses, conversation, ids, stored, chosen.by_age
            ):
                forgotten += gone
                summaries += memory.turns(summary_key(memory_key(conversation)))
        typed += [turn.messages[0].text for turn in forgotten]
        TypedHistory(state).erase(None if chosen.is_everything else typed)
        if memory.database.exists():
            pauses.erase(ids, untraced)
            memory.erase([*forgotten, *summaries])
    traces.delete(doomed)


def _prune_conversation(
    traces: TraceStore,
    pauses: Pauses,
    conversation: str,
    doomed: set[str],
    stored: list[StoredTurn],
    by_age: bool,
) -> list[StoredTurn]:
    """Take the doomed turns out of the traces that stay, and return those that the memory has."""
    turns = traces.search(conversation=conversation, branches=False, limit=None)
    staying = [summary for summary in turns if summary.id not in doomed]
    if not staying:
        return stored
    erased: set[_Turn] = set()
    kept: set[_Turn] = set()
    for summary in turns:
        for root in traces.load(summary.id).tree.roots:
            (erased if summary.id in doomed else kept).update(remembered_turns(root))
    erased -= kept
    # Turns from version 1, or that a chat began with, name no trace, and are known by their text.
    gone = {
        place
        for place, turn in enumerate(stored)
        if turn.invocation in doomed or (turn.invocation is None and tuple(turn.messages) in erased)
    }
    if by_age:
        traced = {summary.id for summary in staying}
        gone.update(
            place
            for place, turn in enumerate(stored[: max(gone, default=0)])
            if turn.invocation not in traced and tuple(turn.messages) not in kept
        )
    forgotten = [stored[place] for place in gone]
    eraser = Eraser((erased | {tuple(turn.messages) for turn in forgotten}) - kept)
    for summary in traces.with_branches(staying):
        if events := eraser.events(traces.load(summary.id).events):
            traces.rewrite(summary.id, events)
    for pause in pauses.waiting(conversation) if stored else ():
        turn = pauses.load(pause.id, pause.assistant)
        if events := eraser.events(trace_of(turn).events):
            pauses.rewrite(replace(turn, trace_text=trace_text(Trace.of(events), ascii_only=True)))
    return forgotten


def _id_of(key: str) -> object:
    return json.loads(key) if key.startswith('"') else None
