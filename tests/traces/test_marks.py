import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.databases import stored_bytes
from tests.support.recorded import plan, record
from workbench.core import secrets
from workbench.core.errors import UsageError
from workbench.core.payloads import InvocationInput
from workbench.testing.scripted import ScriptedModel
from workbench.traces.listing import TraceFilter
from workbench.traces.marks import Mark
from workbench.traces.queries import read_query
from workbench.traces.store import TraceStore


@pytest.fixture
def store(place):
    with closing(TraceStore(place)) as store:
        yield store


async def turn(store, message, answer="Yes.", **details):
    running = plan(
        ScriptedModel(answer), message, listeners=[store.record], details=InvocationInput(**details)
    )
    return (await record(running)).turns[0].id


def titles(store, line, **more):
    wanted = replace(read_query(line, store.conversation_id), **more)
    return [summary.title for summary in store.find(wanted)]


async def test_marks_notes_and_tags_are_kept_and_found(store):
    one, two = await turn(store, "One"), await turn(store, "Two", assistant="desk")
    await turn(store, "Three", "A full refund, 100% sure?")
    marked = store.change_mark(one, lambda _: Mark("bad", " Für İzmir ", ("#Price, tone", "PRICE")))
    store.change_mark(two, lambda _: Mark("good", tags=("prices",)))
    store.change_mark(two, lambda old: replace(old, note="Short"))

    assert (marked.marked, marked.note, marked.tags) == ("bad", "Für İzmir", ("Price", "tone"))
    assert titles(store, "marked:bad") == titles(store, "tag:price Tag:#TONE") == ["One"]
    assert titles(store, "FÜR izmir yes") == ["One"]
    assert titles(store, "marked:any") == titles(store, "price") == ["Two", "One"]
    assert titles(store, "marked:good short assistant:Desk since:1h") == ["Two"]
    assert titles(store, '"full refund" 100% sure?') == titles(store, "refund full") == ["Three"]
    assert titles(store, '"refund full"') == titles(store, "https://a.example") == []
    with pytest.raises(UsageError, match="not in the store"):
        store.change_mark("nothing", lambda _: Mark("bad"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("marked:ugly", "bad, good or any"),
        ("tool:", "needs a name"),
        ("since:01/02", "cannot read"),
        ("status:ok status:failed", "twice"),
    ],
)
def test_a_filter_that_cannot_be_read_is_refused(line, words):
    with pytest.raises(UsageError, match=words):
        read_query(line, str)


async def test_suite_runs_are_listed_only_when_asked_for(store):
    await turn(store, "Chat")
    failing = await turn(store, "Case", case="No refund")
    await turn(store, "Judge", judging=failing)
    store.set_outcome([failing[:12]], "failed")

    assert titles(store, "") == ["Chat"]
    assert titles(store, "", experiments=True) == ["Judge", "Case", "Chat"]
    (found,) = store.find(TraceFilter(outcome="failed", words=("refund",)))
    assert (found.status, found.outcome, found.case) == ("ok", "failed", "No refund")
    assert store.change_mark(failing, lambda _: Mark("bad")).outcome == "failed"
    assert titles(store, "marked:bad") == ["Case"]


async def test_a_note_keeps_no_key_and_goes_with_its_trace(store, place):
    secrets.register_secret("sk-a-key-in-a-note-123", store)
    id = await turn(store, "One")
    await turn(store, "Two")
    listing = store.find(TraceFilter())
    marked = store.change_mark(id, lambda _: Mark(note="Quagga sk-a-key-in-a-note-123"))
    assert b"Quagga" in stored_bytes(place)
    assert b"a-key-in" not in stored_bytes(place)

    store.delete([marked])
    assert b"uagga" not in stored_bytes(place)
    assert [one and one.title for one in listing.page(0, 5)] == ["Two", None]


def test_suite_runs_of_an_earlier_release_are_known_as_such(tmp_path):
    path = shutil.copy("tests/promises/v1/state/traces.db", tmp_path)
    with closing(sqlite3.connect(path)) as old, old:
        old.execute(
            "UPDATE batches SET body = json_set(body, '$.events[0].input.case', 'Old case')"
            " WHERE rowid = (SELECT min(rowid) FROM batches)"
        )
    with closing(TraceStore(path)) as store:
        *others, first = store.search()
        assert (first.purpose, first.case, first.outcome) == ("case", "Old case", None)
        assert list(store.find(TraceFilter())) == others != []
