"""What a service remembers."""

import asyncio
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.support.services import PerUser, echo, lines, scripted
from workbench import (
    AiMessage,
    ArgumentError,
    ChatMemory,
    DeclarationError,
    InMemoryStore,
    ModelError,
    SqliteMemoryStore,
    ToolCall,
    UserMessage,
    evict_memory,
    memory_of,
    with_options,
)
from workbench.memory.ids import memory_key
from workbench.rag import Source
from workbench.testing import tool_call


@pytest.fixture(params=["in memory", "sqlite"])
def store(request, tmp_path):
    return InMemoryStore() if request.param == "in memory" else SqliteMemoryStore(tmp_path / "m.db")


def per_user(store, *replies, **options):
    provider = lambda id: ChatMemory(id, store=store)  # noqa: E731
    return scripted(*replies, interface=PerUser, memory_provider=provider, **options)


def ping() -> str:
    return "pong"


def test_a_message_window_drops_whole_turns_and_never_the_system_message(store):
    memory = ChatMemory("id", max_messages=5, store=store)
    service, model = scripted(
        tool_call("ping"), otherwise="ok", tools=[ping], memory=memory, system_message="Be brief."
    )
    for message in "abc":
        service.say(message)
    assert len(model.requests[2].messages) == 6
    assert lines(model.requests[3]) == ["system: Be brief.", "user: b", "assistant: ok", "user: c"]
    assert lines(memory.messages) == ["user: b", "assistant: ok", "user: c", "assistant: ok"]


def test_a_token_window_keeps_the_current_turn_however_large():
    memory = ChatMemory(max_tokens=40)
    service, model = scripted(otherwise="ok", memory=memory)
    for message in ("a", "b", "word " * 200):
        service.say(message)
    assert [len(request.messages) for request in model.requests] == [1, 3, 1]
    assert len(memory.messages) == 2


def test_each_id_has_its_own_memory_and_types_differ(store):
    service, model = per_user(store, otherwise=echo)
    for id in (1, "1", True, 1.0, (1,), 1):
        service.say(id, repr(id))
    assert [len(request.messages) for request in model.requests] == [1, 1, 1, 1, 1, 3]
    assert lines(memory_of(service, "1").messages) == ["user: '1'", "assistant: re '1'"]
    for id in (None, object()):
        with pytest.raises(ArgumentError, match="memory id"):
            service.say(id, "x")


def test_an_evicted_memory_is_made_anew():
    service, _ = scripted(otherwise="ok", interface=PerUser, memory_provider=ChatMemory)
    service.say(1, "a")
    assert (evict_memory(service, 1), evict_memory(service, 1)) == (True, False)
    assert memory_of(service, 1).messages == ()


def test_a_store_needs_an_id():
    with pytest.raises(DeclarationError, match="needs an id"):
        ChatMemory(store=InMemoryStore())


def test_provider_fields_survive_a_private_sqlite_file(tmp_path):
    call = ToolCall("c1", "ping", "{}", {"signature": "s1"})
    asking = AiMessage("", (call,), "Hm.", "server", {"encrypted": ["e1"]})
    per_user(SqliteMemoryStore(tmp_path / "m.db"), asking, "ok", tools=[ping])[0].say(1, "a")
    assert ChatMemory(1, store=SqliteMemoryStore(tmp_path / "m.db")).messages[1] == asking
    assert stat.S_IMODE((tmp_path / "m.db").stat().st_mode) == 0o600


def test_any_object_with_read_and_update_is_a_store():
    class Rows(dict):
        def read(self, key):
            return self.get(key, ())

        def update(self, key, change):
            self[key] = change(self.read(key))

    rows = Rows()
    per_user(rows, "ok")[0].say("a", "Hi")
    assert rows == {'"a"': (UserMessage("Hi"), AiMessage("ok"))}


@pytest.mark.parametrize(("remember", "has_source"), [(False, False), (True, True)])
def test_retrieved_text_is_remembered_only_when_asked(remember, has_source):
    memory = ChatMemory()
    options = {"retriever": lambda query: [Source("A fact.")], "remember_sources": remember}
    scripted("ok", memory=memory, **options)[0].say("Hi")
    assert ("A fact." in memory.messages[0].text) == has_source


def test_a_failed_turn_is_forgotten_unless_tools_ran(store):
    down = ModelError("Down.")
    service, _ = per_user(
        store, down, tool_call("nope"), down, tool_call("ping"), down, tools=[ping]
    )
    for message in "abc":
        with pytest.raises(ModelError):
            service.say(1, message)
    assert lines(memory_of(service, 1).messages) == ["user: c", "assistant: ping", "tool: pong"]


def test_memory_switched_off_for_a_call_is_neither_read_nor_written(store):
    service, model = per_user(store, otherwise="ok")
    service.say(1, "a")
    with_options(service, memory=None).say(1, "b")
    assert lines(model.requests[1]) == ["user: b"]
    assert len(memory_of(service, 1).messages) == 2


async def test_different_ids_run_side_by_side(store):
    both = asyncio.Barrier(2)

    async def meet(request):
        await both.wait()
        return "met"

    service, _ = per_user(store, otherwise=meet)
    async with asyncio.timeout(60):
        assert await asyncio.gather(service.ask(1, "a"), service.ask(2, "b")) == ["met", "met"]


def test_a_nested_call_on_the_same_id_does_not_deadlock(store):
    def consult() -> str:
        return service.say(1, "inner")

    service, _ = per_user(store, tool_call("consult"), "in", "out", tools=[consult])
    assert service.say(1, "outer") == "out"
    assert lines(memory_of(service, 1).messages) == [
        "user: inner",
        "assistant: in",
        "user: outer",
        "assistant: consult",
        "tool: in",
        "assistant: out",
    ]


@pytest.mark.parametrize("callers", ["tasks", "threads", "both"])
async def test_a_thousand_calls_over_fifty_ids_leave_fifty_exact_histories(store, callers):
    async def reply(request):
        await asyncio.sleep(0)
        last = request.messages[-1]
        if isinstance(last, UserMessage):
            return tool_call("note", text=last.text)
        return f"{last.text} after {len(request.messages)}"

    async def note(text: str) -> str:
        await asyncio.sleep(0)
        return text

    service, _ = per_user(store, otherwise=reply, tools=[note])
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(100) as pool:

        def call(number):
            arguments = number // 20, str(number)
            if callers == "tasks" or (callers == "both" and number % 2):
                return service.ask(*arguments)
            return loop.run_in_executor(pool, service.say, *arguments)

        answers = await asyncio.gather(*map(call, range(1000)))

    for id in range(50):
        history = lines(memory_of(service, id).messages)
        order = [int(line.removeprefix("user: ")) for line in history[::4]]
        assert sorted(order) == list(range(20 * id, 20 * id + 20))
        for place, number in enumerate(order):
            answer = f"{number} after {4 * place + 3}"  # so it saw every earlier turn, whole
            turn = [f"user: {number}", "assistant: note", f"tool: {number}", f"assistant: {answer}"]
            assert (history[4 * place : 4 * place + 4], answers[number]) == (turn, answer)


async def test_nested_calls_that_would_wait_for_each_other_raise(store):
    both = asyncio.Barrier(2)

    async def consult(other: str) -> str:
        await both.wait()
        return await service.ask(other, "inner")

    def reply(request):
        last = request.messages[-1]
        return tool_call("consult", other=last.text) if last.text in ("x", "y") else last.text

    service, _ = per_user(store, otherwise=reply, tools=[consult])
    async with asyncio.timeout(60):
        answers = await asyncio.gather(service.ask("x", "y"), service.ask("y", "x"))
    assert "inner" in answers and any("wait forever" in answer for answer in answers)


def test_only_messages_can_be_added(store):
    memory = ChatMemory("c", store=store)
    with pytest.raises(ArgumentError, match=r"add\(\*messages\)"):
        memory.add([UserMessage("Hi"), AiMessage("Hello")])
    assert memory.messages == ()


def test_a_set_in_an_id_is_the_same_id_in_whatever_order_it_is_walked(store):
    one, other = frozenset([0, 8]), frozenset([8, 0])
    assert list(one) != list(other)  # as a set of strings is in two processes

    @dataclass(frozen=True)
    class Room:
        members: frozenset

    for wrap in (lambda ids: ids, lambda ids: ("a", ids), lambda ids: frozenset([ids]), Room):
        ChatMemory(wrap(one), store=store).add(UserMessage("Hi"))
        assert ChatMemory(wrap(other), store=store).messages == (UserMessage("Hi"),)


@pytest.mark.parametrize(
    ("members", "written"), [([10, 3, 1], "[1,10,3]"), ("fedcba", '["a","b","c","d","e","f"]')]
)
def test_the_stored_key_of_a_set_never_changes(members, written):
    assert memory_key(frozenset(members)) == f"frozenset:{written}"
