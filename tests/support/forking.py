"""A web app that is used before it forks. Run as a script, it forks while threads make calls."""

import asyncio
import gc
import multiprocessing
import os
import signal
import threading
from typing import Annotated, Protocol

from workbench import ChatMemory, MemoryId, SqliteMemoryStore, TraceStore, ai_service, chat_model

FORK = multiprocessing.get_context("fork")


class Desk(Protocol):
    def say(self, user: Annotated[str, MemoryId], message: str) -> str: ...
    async def ask(self, user: Annotated[str, MemoryId], message: str) -> str: ...


memories, traces = SqliteMemoryStore("memory.db"), TraceStore("traces.db")
desk = ai_service(
    Desk,
    model=chat_model("m", base_url=os.environ["MOCK_URL"]),
    memory_provider=lambda user: ChatMemory(user, max_messages=4, store=memories),
    listeners=[traces.record],
)
desk.say("shared", "before")


def app(environ, start_response):
    text = environ["QUERY_STRING"]
    answer = desk.say(f"shared{int(text[4:]) % 4 or ''}", text)  # one conversation's turns queue
    start_response("200 OK", [])
    return [f"{os.getpid()} {answer}".encode()]


def fork_amid_calls(children):
    stop, loop = threading.Event(), asyncio.new_event_loop()

    def keep_calling(name):
        number = 0
        while not stop.is_set():
            text = f"{name}-{(number := number + 1)}"
            assert desk.say("shared", text) == text
            os.write(1, f"{text}\n".encode())

    def work(name):
        signal.alarm(60)
        gc.collect()
        assert desk.say("shared", f"{name}-sync") == f"{name}-sync"
        os.write(1, f"{name}-sync\n".encode())
        assert asyncio.run(desk.ask("shared", f"{name}-async")) == f"{name}-async"
        os.write(1, f"{name}-async\n".encode())

    loop.run_until_complete(desk.ask("shared", "on-a-loop"))
    threads = [threading.Thread(target=keep_calling, args=(name,)) for name in "ab"]
    workers = [FORK.Process(target=work, args=(f"child{n}",)) for n in range(children)]
    for started in (*threads, *workers):
        started.start()
    stop.set()
    for started in threads:
        started.join()
    traces.close()  # the children go on after the parent has let go
    memories.close()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * children


if __name__ == "__main__":
    fork_amid_calls(int(os.environ["CHILDREN"]))
