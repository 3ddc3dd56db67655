"""What is refused when a service is built, and the places in which one can be declared."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Protocol, TypeVar

import pytest

from tests.support.services import Chat, PerUser, echo, scripted
from workbench import (
    ChatMemory,
    DeclarationError,
    Result,
    UsageError,
    UserMessage,
    moderate,
    system_message,
    tool,
    user_message,
)
from workbench.testing import tool_call

T_co = TypeVar("T_co", covariant=True)


class Typo(Protocol):
    @user_message("Hello {{nmae}}")
    def greet(self, name: str) -> str: ...


class TwoForIt(Protocol):
    @user_message("{{it}}")
    def greet(self, one: str, other: str) -> str: ...


class NoMessage(Protocol):
    def greet(self, one: str, other: str) -> str: ...


class TwoMessages(Protocol):
    @user_message("Hello")
    def greet(self, name: Annotated[str, UserMessage]) -> str: ...


class Untyped(Protocol):
    def greet(self, name: str): ...


class Moderated(Protocol):
    @moderate
    def greet(self, name: str) -> str: ...


class Starred(Protocol):
    def greet(self, *names: str) -> str: ...


class NoFile(Protocol):
    @system_message(file="nowhere.txt")
    def greet(self, name: str) -> str: ...


class Returning(Protocol[T_co]):
    def greet(self, name: str) -> T_co: ...


def now() -> str:
    return "noon"


@pytest.mark.parametrize(
    ("interface", "options", "message"),
    [
        (Typo, {}, r"Typo\.greet uses \{\{nmae\}\}.*Did you mean 'name'"),
        (TwoForIt, {}, r"TwoForIt\.greet.*only parameter"),
        (NoMessage, {}, r"NoMessage\.greet has no user message"),
        (TwoMessages, {}, r"TwoMessages\.greet has its user message twice"),
        (Untyped, {}, r"Untyped\.greet has no return type"),
        (Starred, {}, r"Starred\.greet takes \*names"),
        (NoFile, {}, r"NoFile\.greet.*nowhere\.txt"),
        (Moderated, {}, r"Moderated\.greet.*moderation_model"),
        (PerUser, {}, r"PerUser\.say takes the memory id.*memory_provider"),
        (PerUser, {"memory": ChatMemory()}, r"PerUser\.say takes the memory id"),
        (Returning[socket.socket], {}, r"Returning\.greet cannot return socket"),
        (Returning[Any], {}, r"Returning\.greet cannot return"),
        (Returning[Iterator[int]], {}, r"Returning\.greet cannot return"),
        (Returning[Result], {}, r"Returning\.greet must say what its Result holds"),
        (Chat, {"memory": ChatMemory(), "memory_provider": ChatMemory}, "Chat: Give memory or"),
        (Chat, {"tools": [now, tool(name="now")(lambda: 1)]}, "Chat: Two tools are named 'now'"),
        (Chat, {"tols": []}, "Chat: There is no option 'tols'. Did you mean 'tools'"),
        (Chat, {"max_output_retries": -1}, "max_output_retries must be a whole number"),
        (Chat, {"system_message": "{{missing}}"}, r"Chat\.say uses \{\{missing\}\}"),
    ],
)
def test_a_mistake_raises_when_the_service_is_built(interface, options, message):
    with pytest.raises(DeclarationError, match=message):
        scripted(interface=interface, **options)


def test_postponed_annotations_may_name_classes_of_the_enclosing_function():
    class Size(Enum):
        BIG = "big"

    @dataclass
    class Dog:
        size: Size

    class Vet(Protocol):
        def describe(self, text: str) -> Result[list[Dog]]: ...

    service, _ = scripted('[{"size": "BIG"}]', interface=Vet)
    assert service.describe("Rex").output == [Dog(Size.BIG)]


def test_inherited_methods_are_implemented_and_those_with_a_body_are_kept():
    class Loud(Chat, Protocol):
        def shout(self, message: str) -> str:
            return self.say(message).upper()

    assert scripted(echo, interface=Loud)[0].shout("hi") == "RE HI"


async def test_a_notebooks_cell_has_no_file_and_a_running_loop():
    cell = {"__name__": "__main__"}
    source = (
        "from __future__ import annotations\n"
        "from dataclasses import dataclass\nfrom typing import Protocol\n"
        "from workbench import ai_service\nfrom workbench.testing import ScriptedModel\n"
        "@dataclass\nclass City:\n    name: str\n"
        "class Atlas(Protocol):\n    def find(self, text: str) -> City: ...\n"
        "found = ai_service(Atlas, model=ScriptedModel('{\"name\": \"Oslo\"}')).find('?')"
    )
    exec(compile(source, "<cell 1>", "exec", dont_inherit=True), cell)
    assert cell["found"] == cell["City"]("Oslo")


def test_one_service_serves_many_threads_and_many_loops():
    service, _ = scripted(otherwise=echo)

    def call(number):
        return service.say(str(number)) if number % 2 else asyncio.run(service.ask(str(number)))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(200))) == [f"re {number}" for number in range(200)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_go_on_calling():
    service, _ = scripted(otherwise=echo)
    service.say("parent")
    if (child := os.fork()) == 0:
        os._exit(0 if service.say("child") == "re child" else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_sync_call_that_would_block_its_own_loop_says_so():
    inner, _ = scripted("never")

    async def consult() -> str:
        return inner.say("?")

    def reraise(error, call):
        raise error

    outer, _ = scripted(tool_call("consult"), tools=[consult], on_tool_error=reraise)
    with pytest.raises(UsageError, match="async def") as raised:
        outer.say("go")
    assert raised.value.code == "blocking_call"
