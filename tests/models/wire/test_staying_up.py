"""Fallback models, the back-off that calls share, and servers that only seem to be alive."""

import asyncio
import errno
import itertools
import socket
import threading
import time
from functools import partial

import pytest

from tests.support.exchanges import answered, exchange
from tests.support.server import DROP, Whole, chunk, data, delta, error, finish, says, serve
from tests.support.suites import shop
from workbench import ChatRequest, ConfigError, UserMessage, chat_model, embedding_model
from workbench.core import gate
from workbench.core.chat import ChatSettings
from workbench.core.events import Noted
from workbench.core.notes import FallbackNote
from workbench.models.wire import attempts
from workbench.models.wire.rebuild import wire_body

DOWN = error(503, "overloaded")
NO_CREDIT = error(429, "You exceeded your current quota", code="insufficient_quota")


def pair(first, second, **options):
    other = chat_model("spare", base_url=second.url, prices={"input": 1, "output": 2}, seed=2)
    return chat_model("main", base_url=first.url, fallback=[other], **options)


@pytest.mark.parametrize("outage", [DOWN, error(429, "slow"), [DROP], NO_CREDIT])
async def test_a_fallback_answers_with_its_own_key_settings_and_prices(outage):
    with serve(otherwise=outage) as first, serve(says("hi", usage=(10, 5))) as second:
        model = pair(first, second, api_key="first-servers-key", temperature=1, seed=1)
        step = await exchange(model, settings=ChatSettings(max_tokens=50))
    [sent] = second.requests
    assert (sent["seed"], sent["max_tokens"], "temperature" in sent) == (2, 50, False)
    assert "authorization" not in second.headers[0]
    assert (step.streamed(), step.cost, step.last_asked) == ("hi", 20 / 1e6, "spare")
    assert [(note.failed, note.model) for note in step.noted(FallbackNote)] == [("main", "spare")]
    assert wire_body(step.children[-1]) == sent


@pytest.mark.parametrize(
    "failure", [error(400, "bad"), error(401, "no"), error(404, "no"), [delta(content="Par"), DROP]]
)
async def test_no_fallback_hides_a_mistake_or_follows_half_an_answer(failure):
    with serve(failure) as first, serve(says("hi")) as second:
        step = await exchange(pair(first, second))
    assert (step.status, second.requests) == ("failed", [])


async def test_when_all_are_down_the_error_names_each():
    with serve(otherwise=DOWN) as first, serve(otherwise=error(500, "broken")) as second:
        step = await exchange(pair(first, second))
    assert "overloaded" in step.error.message
    assert f"The fallback spare failed: {second.url}" in step.error.message


async def test_a_model_called_directly_falls_back_too():
    with serve(otherwise=DOWN) as first, serve(says("hi")) as second:
        response = await pair(first, second).chat(ChatRequest((UserMessage("go"),)))
    assert response.message.text == "hi"


@pytest.mark.parametrize(
    "make",
    [
        partial(chat_model, "local", fallback="ollama:qwen3"),
        partial(chat_model, "ollama:qwen3", fallback=[7]),
        partial(embedding_model, "ollama:e5", fallback="ollama:bge"),
    ],
)
def test_a_fallback_that_cannot_work_is_refused(make):
    with pytest.raises(ConfigError, match="fallback"):
        make()


def cases(count):
    case = '[[cases]]\nname = "c{0}"\ninput = "q{0}"\nexpect.contains = "hi"\n'
    return "".join(map(case.format, range(count)))


def with_spare(folder, first, second, listed='["spare"]'):
    spare = f'[models.spare]\nmodel = "s"\nbase_url = "{second.url}"\nfallback = ["mock"]'
    return shop(folder, first, cases(1), model=f"fallback = {listed}\n{spare}")


def test_a_fallbacks_answer_is_shown_checked_and_rerun(tmp_path):
    with serve(otherwise=DOWN) as first, serve(otherwise=says("hi")) as second:
        project = with_spare(tmp_path, first, second)
        assert project.run("ask", "--json", "go").json["model"] == "s"
        assert (
            "fallback: m failed (server_error), so s is asked" in project.run("replay", "last").out
        )
        asked = len(first.requests), len(second.requests)
        assert project.run("replay", "last", "--check").status == 0
        assert project.run("replay", "last", "--live", "--json").json["model"] == "s"
        assert (len(first.requests), len(second.requests)) == asked
        assert project.outcomes("--live", "--update") == ["passed"]
        [named] = project.cases("--live", "--model", "mock")
        assert named["outcome"] == "error"
        assert "its fallback s answered" in str(named["problems"])
    project.edit("workbench.toml", 'fallback = ["spare"]', "")
    assert project.outcomes() == ["passed"]


@pytest.mark.parametrize(("listed", "words"), [('["spar"]', "'spare'?"), ('["mock"]', "itself")])
def test_a_wrong_fallback_is_reported_before_any_outage(tmp_path, listed, words):
    with serve(says("hi")) as server:
        ran = with_spare(tmp_path, server, server, listed).run("ask", "go")
    assert (ran.status, server.requests) == (2, [])
    assert "models.mock.fallback" in ran.err
    assert words in ran.err


class Limit:
    """Takes `count` requests in each `seconds`."""

    def __init__(self, count, seconds, *, says_when):
        self.count, self.seconds, self.says_when = count, seconds, says_when
        self.began, self.taken = 0, 0

    def __call__(self, request):
        if (now := time.monotonic()) - self.began > self.seconds:
            self.began, self.taken = now, 0
        self.taken += 1
        left = self.began + self.seconds - now if self.says_when else None
        return error(429, "slow down", retry_after=left) if self.taken > self.count else None


@pytest.mark.parametrize("says_when", [True, False])
async def test_calls_at_once_all_get_through_a_rate_limit(monkeypatch, says_when):
    monkeypatch.setattr(attempts, "FIRST_PAUSE_SECONDS", 0.02)
    with serve(otherwise=says("hi"), refuse=Limit(8, 0.3, says_when=says_when)) as server:
        models = (chat_model("m", base_url=server.url) for _ in range(40))
        steps = await asyncio.gather(*map(exchange, models))
    assert [step.status for step in steps] == ["ok"] * 40


def test_a_pause_holds_back_the_calls_of_other_threads():
    refused = threading.Event()
    with serve(error(429, "slow", retry_after=0.6), otherwise=says("hi")) as server:

        async def first():
            task = asyncio.create_task(exchange(chat_model("m", base_url=server.url)))
            while not (warned or task.done()):
                await asyncio.sleep(0.005)
            refused.set()
            return await task

        warned, steps = [], []
        with gate.listening(lambda e: type(e) is Noted and warned.append(e), all_threads=True):
            thread = threading.Thread(target=lambda: steps.append(asyncio.run(first())))
            thread.start()
            assert refused.wait(30)
            second = asyncio.run(exchange(chat_model("other", base_url=server.url)))
            thread.join()
    assert second.children[0].start.time - steps[0].children[0].end.time >= 0.59


async def test_calls_at_once_give_up_together_on_a_server_that_answers_none():
    with serve(otherwise=error(429, "slow down")) as server:
        model = chat_model("m", base_url=server.url)
        steps = await asyncio.gather(*(exchange(model) for _ in range(20)))
    assert {step.error.code for step in steps} == {"rate_limited"}


@pytest.mark.parametrize(
    ("gone", "asked"), [(NO_CREDIT, 3), (error(429, "daily quota", retry_after=7200), 5)]
)
def test_a_live_run_stops_when_the_quota_is_gone(tmp_path, gone, asked):
    with serve(says("hi"), says("hi"), otherwise=gone) as server:
        report = shop(tmp_path, server, cases(12)).test("--live", "-j", "1", "--json").json
    results, [note] = report["cases"], report["notes"]
    assert f"{12 - asked} of the runs on mock were not made" in note
    assert gone.body["error"]["message"] in note
    assert [case["outcome"] for case in results] == ["passed"] * 2 + ["error"] * 10
    assert len(server.requests) == asked
    assert "Not run: the quota is gone" in str(results[-1]["problems"])


@pytest.mark.parametrize(
    ("reply", "attempts_made"),
    [
        (Whole({"error": "no"}, 500, {"x-should-retry": "false"}), 1),
        (Whole({"error": "later"}, 400, {"X-Should-Retry": "true"}), 2),
        (error(429, "Request too large for m on tokens per min (TPM): Limit 9, Requested 12."), 1),
    ],
)
async def test_the_server_may_say_whether_to_try_again(reply, attempts_made):
    assert len((await answered(reply, says("hi"))).children) == attempts_made


async def test_a_wait_that_is_only_in_the_message_is_honoured():
    step = await answered(error(429, "Rate limit reached. Please try again in 150ms."), says("hi"))
    assert step.children[1].start.time - step.children[0].end.time >= 0.14


def slowly(*first, beat):
    def stream(request):
        yield from first
        for number in itertools.count():
            time.sleep(0.01)
            yield beat(number)

    return stream


BEATS = {
    "ping": ("chat", lambda n: 'event: ping\ndata: {"type": "ping"}\n\n'),
    "empty delta": ("chat", lambda n: delta(role="assistant", content="")),
    "no choice": ("chat", lambda n: chunk(choices=[], created=n, obfuscation=f"x{n}")),
    "progress": (
        "responses",
        lambda n: data({"type": "response.in_progress", "response": {"text": "Be brief."}}),
    ),
}


@pytest.mark.parametrize(("api", "beat"), BEATS.values(), ids=BEATS)
async def test_a_server_that_sends_nothing_but_signs_of_life_times_out(api, beat):
    step = await answered(slowly(beat=beat), api=api, timeout=0.2, max_retries=0)
    assert step.error.code == "timeout"


async def test_pings_after_the_answer_do_not_hold_it_back():
    ended = [delta(content="hi"), finish(), "data: [DONE]\n\n"]
    step = await answered(slowly(*ended, beat=BEATS["ping"][1]))
    assert step.status == "ok"


async def test_a_slow_call_of_a_tool_is_no_keep_alive(monkeypatch):
    monkeypatch.setattr(attempts, "_KEEP_ALIVE_TIMEOUTS", 0.2)  # 2 s, which the call outlasts

    def stream(request):
        for piece in ['{"a":', *" " * 130, "1}"]:
            time.sleep(0.02)
            yield delta(tool_calls=[{"index": 0, "function": {"name": "add", "arguments": piece}}])
        yield from says()

    assert (await answered(stream, timeout=10, max_retries=0)).status == "ok"


async def test_running_out_of_file_descriptors_is_not_blamed_on_the_server(monkeypatch):
    def no_socket(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    with serve() as server, monkeypatch.context() as patch:
        patch.setattr(socket.socket, "__init__", no_socket)
        step = await exchange(chat_model("m", base_url=server.url))
    assert step.error.code == "too_many_files"
    assert "ulimit -n" in step.error.message
    assert server.url not in step.error.message
