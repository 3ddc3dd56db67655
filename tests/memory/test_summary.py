"""A memory with a summary model."""

import re
from contextlib import closing

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve
from workbench import (
    AiMessage,
    ChatMemory,
    ChatResponse,
    DeclarationError,
    InMemoryStore,
    ModelError,
    SqliteMemoryStore,
    UserMessage,
    ai_service,
    replay,
)
from workbench.core.notes import WarningNote
from workbench.project.state.stores import memory_store_at
from workbench.testing import ScriptedModel
from workbench.traces.file import Trace
from workbench.traces.history import history_at
from workbench.view.window import SentWindow


class Desk:
    def chat(self, message: str) -> str: ...


class DictStore:
    def __init__(self):
        self.histories = {}

    def read(self, key):
        return self.histories.get(key, ())

    def update(self, key, change):
        self.histories[key] = change(self.read(key))


def facts(messages):
    return re.findall(r"fact\d+", " ".join(message.text for message in messages))


def numbered(count):
    return [f"fact{number}" for number in range(count)]


def summariser(*first):
    return ScriptedModel(*first, otherwise=lambda request: " ".join(facts(request.messages)))


@pytest.fixture(params=["memory", "sqlite", "own"])
def store(request, tmp_path):
    kinds = {"memory": InMemoryStore, "own": DictStore}
    return kinds.get(request.param, lambda: SqliteMemoryStore(tmp_path / "m.db"))()


def desk_on(store, summary_model, **options):
    """Each has a memory of its own, as after a restart."""
    model = ScriptedModel(otherwise="Ok.")
    memory = ChatMemory("c", max_messages=8, store=store, summary_model=summary_model)
    return ai_service(Desk, model=model, memory=memory, **options), model, memory


def test_each_turn_is_sent_once_in_the_summary_or_in_the_window(store):
    writer = summariser()
    for number in range(20):
        desk, model, memory = desk_on(store, writer)
        desk.chat(f"fact{number}")
        assert facts(model.requests[0].messages) == numbered(number + 1)
        assert len(model.requests[0].messages) <= 2 + 8
    assert len(writer.requests) == 6
    assert memory.summary == " ".join(numbered(18))
    assert facts(ChatMemory("c", store=store).messages) == numbered(20)
    memory.clear()
    assert memory.messages == () and store.read('summary of "c"') == ()


CUT = ChatResponse(AiMessage("fact0 and"), "length")


@pytest.mark.parametrize("failure", [ModelError("Down."), CUT, " "])
def test_a_failed_summary_loses_nothing(store, failure):
    events = []
    desk, model, memory = desk_on(store, summariser(failure), listeners=[events.append])
    for number in range(6):
        desk.chat(f"fact{number}")
        assert facts(model.requests[-1].messages) == numbered(number + 1)
        assert (memory.summary is None) == (number < 5)
    (warning,) = Trace.of(events).tree.roots[4].noted(WarningNote)
    assert "The summary was not updated" in warning.message


def test_a_long_conversation_catches_up_in_pieces_that_the_summariser_can_read(store):
    def reply(request):
        too_long = len(request.messages[0].text) > 12_000
        error = ModelError("Too long.", code="context_length")
        return error if too_long else " ".join(facts(request.messages))

    desk, model, memory = desk_on(store, ScriptedModel(otherwise=reply))
    for number in range(60):
        memory.add(UserMessage(f"fact{number} " + "word " * (9000 if number == 7 else 200)))
        memory.add(AiMessage("Ok."))
    for _ in range(4):
        desk.chat("Hi")
    assert facts(model.requests[-1].messages) == numbered(60)


def test_the_summary_of_an_edited_conversation_is_not_used(store):
    desk, model, _ = desk_on(store, summariser())
    for number in range(5):
        desk.chat(f"fact{number}")
    store.update('"c"', lambda earlier: earlier[-2:])
    desk.chat("Hi")
    assert facts(model.requests[-1].messages) == ["fact4"]


def test_every_database_keeps_the_summary_beside_the_conversation(place):
    with closing(memory_store_at(place)) as store:
        desk, model, memory = desk_on(store, summariser())
        for fact in numbered(9):
            desk.chat(fact)
        assert memory.summary == " ".join(numbered(6))
        assert facts(model.requests[-1].messages) == facts(store.read('"c"')) == numbered(9)


def test_it_is_traced_and_replays_and_forks(store):
    events = []
    desk, _, _ = desk_on(store, summariser(), listeners=[events.append])
    for fact in numbered(9):
        desk.chat(fact)
    trace = Trace.of(events)
    turns = trace.tree.roots
    (call,) = [step for step in turns[4].children if step.address.endswith("chat:summary#0")]
    assert call.usage.total_tokens > 0
    window = SentWindow.of(turns[8])
    assert window.reach(turns[7::-1]) == 2 and "summarised" in window.words
    assert SentWindow.of(turns[3]).reach(turns[2::-1]) is None

    empty = DictStore()
    desk, model, _ = desk_on(empty, ScriptedModel())
    with replay(trace):
        assert [desk.chat(fact) for fact in numbered(9)] == ["Ok."] * 9
    assert not model.requests and not empty.histories

    desk, model, forked = desk_on(empty, summariser())
    forked.add(*history_at(turns[4]))
    for number in range(5, 14):
        desk.chat(f"fact{number}")
        assert facts(model.requests[-1].messages) == numbered(number + 1)


def test_mistakes_are_named():
    with pytest.raises(DeclarationError, match="needs max_messages or max_tokens"):
        ChatMemory(summary_model=summariser())
    with pytest.raises(DeclarationError, match="must be a chat model"):
        ChatMemory(max_messages=2, summary_model="local")


def test_an_assistant_summarises_and_its_turn_becomes_a_case(tmp_path):
    def reply(request):
        last = request["messages"][-1]["content"]
        return says(" ".join(re.findall(r"fact\d+", last)) if "Conversation:" in last else "Ok.")

    with serve(otherwise=reply) as server:
        write_project(tmp_path, server.url, assistant="max_messages = 4\nsummarize_memory = true")
        for fact in numbered(5):
            ran = run("ask", fact, "--conversation", "c", cwd=tmp_path)
        sent = [message["content"] for message in server.requests[-1]["messages"]]
    assert sent[1:] == ["fact0 fact1 fact2 fact3", "fact4"]
    assert "2 earlier turns went into the memory's summary" in ran.err
    assert run("replay", "last", "--check", cwd=tmp_path).status == 0
    assert run("test", "--add", "last", cwd=tmp_path).status == 0
    checked = run("test", cwd=tmp_path)
    assert checked.status == 0 and "1 passed" in checked.out, checked
