"""What a TRACE argument refers to: a file, the start of a stored id, or `last`.

No config is needed, so a trace opens in any folder, and in a project whose config is broken.
"""

from __future__ import annotations

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.errors import FileError, UsageError
from workbench.core.invocation import Invocation
from workbench.core.text import one_line
from workbench.interop.importing.files import read_any_trace
from workbench.project.config.paths import find_config
from workbench.project.state.stores import trace_store_of
from workbench.traces.file import Trace
from workbench.traces.store import TraceStore

if TYPE_CHECKING:
    from workbench.project.config.file import Config


def open_store(config: Path | None = None) -> TraceStore:
    return trace_store_of(find_config(config))


def open_store_to_write(config: Path | None = None) -> TraceStore:
    """Also hide the keys that the config names, if it can be read."""
    from workbench.project.config.keys import hide_keys

    hide_keys(readable_config(config))
    return open_store(config)


def readable_config(config: Path | None = None) -> Config:
    """Return the config, or an empty one if there is none that can be read."""
    from workbench.project.config.file import Config, load_config

    path = find_config(config)
    with suppress(UsageError):
        return load_config(path) if path else Config()
    return Config()


def open_trace(reference: str, config: Path | None = None) -> Trace:
    """Return a trace that has at least one turn. A file wins over a stored id."""
    if os.path.exists(reference) and not os.path.isdir(reference):
        return _from_file(Path(reference))
    with closing(open_store(config)) as store:
        try:
            return _with_running_turns(store, reference)
        except UsageError as error:
            if error.code != "no_trace" or not {".", "/", os.sep} & set(reference):
                raise
    return _from_file(Path(reference))


def open_run(reference: str, config: Path | None = None) -> Trace:
    """Return a program's run, which is all of its turns, also where `last` names only one."""
    trace = open_trace(reference, config)
    return open_conversation_of(trace, config) if reference == "last" else trace


def stored_turn_id(store: TraceStore, reference: str) -> str:
    """Return the id of the one stored turn that `reference` names. A file must have been stored."""
    if os.path.isfile(reference):
        ids = [root.id for root in _from_file(Path(reference)).tree.roots]
        if len(ids) == 1 and not store.has(ids[0]):
            raise UsageError(
                f"{reference} is not in the trace store. Add it with `workbench traces import`.",
                code="no_trace",
            )
    else:
        kind, id = store.resolve(reference)
        ids = store.turns(id).ids if kind == "conversation" else [id]
    if len(ids) != 1:
        raise UsageError(
            f"{one_line(reference)} has {len(ids)} turns. Name one by its id, which "
            "`workbench traces --conversation ID` lists.",
            code="ambiguous_trace",
        )
    return ids[0]


def open_conversation_of(trace: Trace, config: Path | None = None) -> Trace:
    """Return the stored conversation that the last turn of `trace` belongs to."""
    id = Invocation(trace.tree.roots[-1]).input.conversation
    with closing(open_store(config)) as store:
        if id is None or not (whole := store.conversation(id)).events:
            raise UsageError(
                "This invocation is not a turn of a stored conversation.", code="no_trace"
            )
    return whole


def _with_running_turns(store: TraceStore, reference: str) -> Trace:
    """Load a trace, and mark the turns that another process is still running."""
    trace = store.load(reference)
    for root in trace.tree.roots:
        root.runs_elsewhere = root.end is None and store.is_running(root.id)
    stopped = [root.id for root in trace.tree.roots if not (root.end or root.runs_elsewhere)]
    if any(store.load(id).tree.roots[0].end for id in stopped):  # it ended as it was being read
        return _with_running_turns(store, reference)
    return trace


def open_around(turn: Trace, config: Path | None = None) -> tuple[Trace, int]:
    """Return the conversation of one stored turn, and the number of that turn in it."""
    whole, id = open_conversation_of(turn, config), turn.tree.roots[0].id
    for number, root in enumerate(whole.tree.roots, 1):
        if root.id == id:
            return whole, number
    raise UsageError("This is a branch, not a turn of a conversation.", code="no_trace")


def _from_file(path: Path) -> Trace:
    trace = read_any_trace(path)
    if not trace.tree.roots:
        raise FileError(f"{path} holds no invocation.", code="bad_trace")
    return trace
