import asyncio
import os
import shlex
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from tests.interop.proxy.test_proxy import HELLO, HTTP
from tests.support import server as mock
from tests.support.cli import run
from tests.support.kills import APP
from tests.support.processes import Command
from workbench.core.errors import UsageError
from workbench.interop.proxy.breakpoints import Breakpoint
from workbench.interop.proxy.debugger import Debugger
from workbench.interop.proxy.holds import GoOn, Holds
from workbench.interop.proxy.standing_address import StandingAddress
from workbench.project.state.references import open_store
from workbench.traces.file import Trace


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def address():
    return StandingAddress.load(Path(os.environ["WORKBENCH_HOME"]))


def exports(*flags):
    ran = run("debug", "--env", *flags)
    assert (ran.status, ran.err) == (0, "")
    return dict(shlex.split(line)[1].split("=", 1) for line in ran.out.splitlines())


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def standing(*breakpoints, keep=lambda event: None, **options):
    holds = Holds(map(Breakpoint.parse, breakpoints))
    debugger = Debugger((), holds, keep, address=address(), **options)
    debugger.start(lambda event: None, print, lambda words: None)
    try:
        await until(lambda: address().upstreams or address().has_spans)
        async with HTTP.AsyncClient(trust_env=False, verify=False) as http:
            yield debugger, http
    finally:
        await asyncio.wrap_future(debugger.stop())


def test_the_address_is_stable_private_and_can_be_set_twice(monkeypatch):
    first = exports()
    assert first["OPENAI_BASE_URL"].startswith(f"{address().site}/{address().secret}/")
    assert "ANTHROPIC_BASE_URL" in first and "AZURE_OPENAI_ENDPOINT" not in first
    assert os.name == "nt" or address().file.stat().st_mode & 0o077 == 0
    for name, value in first.items():
        monkeypatch.setenv(name, value)
    assert exports().items() <= first.items()


async def test_it_forwards_to_its_own_environments_server_and_tells_users_apart(monkeypatch):
    variables = exports()
    with mock.serve(otherwise=mock.completion("Hi")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", variables["OPENAI_BASE_URL"])  # as after --env
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        async with standing() as (debugger, http):
            url = variables["OPENAI_BASE_URL"] + "/chat/completions"
            for user in ("u1", "u2", "u1"):
                assert (await http.post(url, json=HELLO | {"user": user})).status_code == 200
    one, other, same = (turn.input.conversation for turn in Trace.of(debugger.events).turns)
    assert one == same != other
    assert len(server.requests) == 3


async def test_a_request_needs_the_secret_and_may_not_name_another_site():
    with mock.serve(otherwise=mock.completion("Hi")) as server:
        async with standing(upstream=server.url) as (_, http):
            url = exports()["OPENAI_BASE_URL"] + "/chat/completions"
            tries = [
                (url.replace(address().secret, "0" * 32), {}, 404),
                (url, {"Host": "example.test"}, 403),
                (url, {"Origin": "https://example.test"}, 403),
                (url, {"Origin": "null"}, 403),
                (url, {"Origin": "http://localhost:3000"}, 200),
            ]
            for target, headers, status in tries:
                assert (await http.post(target, json=HELLO, headers=headers)).status_code == status
    assert len(server.requests) == 1


async def test_env_replaces_only_a_variable_that_names_the_upstream(monkeypatch):
    with mock.serve() as server, mock.serve() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        refused = run("debug", "--env")
        assert (refused.status, refused.out) == (2, "")
        assert f"--upstream {server.url}" in refused.err
        async with standing(upstream=server.url):
            assert "OPENAI_BASE_URL" in exports()
            assert "is a proxy" in run("debug", "--env", "--spans").err
            monkeypatch.setenv("OPENAI_BASE_URL", other.url)
            assert "OPENAI_BASE_URL names" in run("debug", "--env").err
            assert "Start it again" in run("debug", "--env", "--upstream", other.url).err


async def test_a_second_debugger_says_that_the_port_is_taken():
    with mock.serve() as server:
        async with standing(upstream=server.url):
            second = Debugger((), Holds(), print, address=address(), upstream=server.url)
            with pytest.raises(UsageError, match="give --port"):
                await asyncio.wrap_future(second.start(print, print, print))


async def test_standing_for_spans_shows_their_turns(monkeypatch):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    span = {
        "traceId": "1" * 32,
        "spanId": "2" * 16,
        "name": "chat m",
        "startTimeUnixNano": "1000000000",
        "endTimeUnixNano": "2000000000",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }
    async with standing(has_spans=True) as (debugger, http):
        assert "Add --spans" in run("debug", "--env").err
        url = exports("--spans")["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        batch = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
        assert (await http.post(url, json=batch, headers={"Host": "a.test"})).status_code == 403
        await http.post(url, json=batch)
        await until(lambda: debugger.events)
    assert [turn.model for turn in Trace.of(debugger.events).turns] == ["m"]


async def test_replay_shows_a_turn_that_is_still_running_as_running():
    with mock.serve(mock.completion("Hi")) as server, closing(open_store()) as store:
        async with standing("all", upstream=server.url, keep=store.record) as (debugger, http):
            url = exports()["OPENAI_BASE_URL"] + "/chat/completions"
            asking = asyncio.create_task(http.post(url, json=HELLO))
            await until(lambda: debugger.holds.waiting and store.search())
            shown = run("replay", "last", "--steps", "--json").json
            assert (shown["status"], shown["error"]) == ("running", None)
            assert shown["steps"][0]["status"] == "running"
            assert "Running." in run("replay", "last").out
            debugger.holds.waiting[0].decide(GoOn())
            await asking
    assert run("replay", "last", "--json").json["status"] == "ok"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--break", "tool"], "is not a breakpoint"),
        (["--", "app"], "needs a terminal"),
        (["--env", "--", "app"], "Leave out the command"),
        (["--env", "--break", "all"], "only prints"),
        (["--spans", "--break", "all"], "needs the proxy"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(flags, words):
    ran = run("debug", *flags)
    assert ran.status == 2 and words in ran.err


def test_it_never_forwards_to_itself():
    ran = run("debug", "--env", "--upstream", f"http://localhost:{address().port}/v1")
    assert ran.status == 2 and "own address" in ran.err


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1}', '{"version": 2}'])
def test_an_address_file_that_cannot_be_read_is_named(text):
    address().file.write_text(text)
    ran = run("debug", "--env")
    assert ran.status and "debug.json is" in ran.err


def test_it_ends_with_the_line_that_keeps_the_run_as_a_case(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "workbench.toml").write_text("")
    with mock.serve(otherwise=mock.says("Hi")) as server:
        words = "debug", "--upstream", server.url, "--", sys.executable, "-S", "app.py", "Hi"
        with Command(tmp_path, *words, terminal=True) as command:
            command.wait_for("exited with 0")
            command.type("q")
            assert command.wait() == 0
    *_, summary, offer = command.shown.splitlines()
    assert "Recorded 4 calls" in summary
    assert "1 passed" in run(*shlex.split(offer.partition(": workbench ")[2])).out
