"""A replay of a program that asks something else by now: `--ignore`, `--live` and `--from`."""

import re
import shlex
import sys

import pytest

from tests.interop.proxy.test_proxy import proxied
from tests.support import server as mock
from tests.support.cli import run
from workbench.interop.proxy.playback import RecordedServer
from workbench.traces.file import load_trace

APP = """
import json, os, sys, urllib.request
for question in sys.argv[1:]:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": question}]})
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    print(json.load(urllib.request.urlopen(url, body.encode()))["choices"][0]["message"]["content"])
"""
COMMAND = "--", sys.executable, "-S", "app.py"


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)

    def numbered(request):
        return mock.completion(f"answer{len(server.requests)}", usage=(1_000_000, 0))

    with mock.serve(otherwise=numbered) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_a_miss_prints_the_ignore_that_mends_it(server, capfd):
    run("record", "--trace", "run.json", *COMMAND, "Order 7 at 2026-03-01 10:15:02")
    later = "Order 7 at 2026-03-02 11:16:03"
    missed = run("record", "--replay", "run.json", *COMMAND, later)
    flags = shlex.split(re.search("add: (.*)", missed.err)[1])
    assert missed.status == 1 and len(flags) == 2
    capfd.readouterr()
    assert run("record", "--replay", "run.json", *flags, *COMMAND, later).status == 0
    assert capfd.readouterr().out == "answer1\n"
    other = run("record", "--replay", "run.json", *flags, *COMMAND, later.replace("7", "8"))
    assert other.status == 1 and "--ignore" not in other.err
    assert len(server.requests) == 1


def _asking(text, image=None):
    parts = [{"type": "text", "text": text}]
    parts += [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]
    return {"model": "m", "messages": [{"role": "user", "content": parts if image else text}]}


async def _second_status(before, after, ignore=()):
    with mock.serve(mock.completion("Hi")) as server:
        async with proxied(server.url) as first:
            await first.http.post("chat/completions", json=before)
    said = []
    async with proxied(RecordedServer(first.trace, "it", said.append, ignore=ignore)) as again:
        reply = await again.http.post("chat/completions", json=after)
    hint = re.search("add: (.*)", "".join(said))
    return reply.status_code, shlex.split(hint[1])[1::2] if hint else []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("2026-03-01T10:15:02.123456+00:00", "2026-04-02T11:16:03.654321+00:00"),
        ("Sunday, March 1, 2026 at 9:05 AM", "Monday, April 20, 2026 at 10:15 PM"),
        ("Sun Mar  1 10:15:02 2026", "Tue Apr 21 11:16:03 2026"),
        ("01/03/2026", "02/03/2026"),
        ("1772360102.51", "1772446563.7"),
        ("3f2b8c1e-9d4a-4e6b-8a7c-1b2c3d4e5f60", "aaaaaaaa-1111-4e6b-8a7c-000000000000"),
        ("run_9f86d081", "run_2c26b46b"),
        ("01HQ3V5W8XKZJ4M2N6P7R9T0YB", "01JA7C2D4EFG8H1K3M5N6P9QRS"),
    ],
)
async def test_the_hint_works_for_each_kind_of_time_and_id(before, after):
    before, after = (_asking(f"Now: {text}. Go.") for text in (before, after))
    status, patterns = await _second_status(before, after)
    assert status == 404 and patterns
    assert await _second_status(before, after, patterns) == (200, [])


async def test_another_number_or_image_is_no_id():
    assert await _second_status(_asking("Pay 120"), _asking("Pay 130")) == (404, [])
    images = _asking("What?", "AAAA"), _asking("What?", "BBBB")
    assert await _second_status(*images, ["[0-9a-f]{8,}"]) == (404, [])


@pytest.mark.parametrize(
    ("flags", "questions", "reused"),
    [
        ([], "a new c c", [True, False, True, False]),
        (["--from", "turn2"], "a b c", [True, False, False]),
        (["--from", "turn3/chat", "--ignore", "!"], "a! b c", [True, True, False]),
    ],
)
def test_live_asks_the_server_only_for_the_rest(server, capfd, flags, questions, reused):
    run("record", "--trace", "run.json", *COMMAND, "a", "b", "c")
    flags = "--replay", "run.json", "--live", "--trace", "new.json", *flags
    capfd.readouterr()
    ran = run("record", *flags, *COMMAND, *questions.split())
    assert ran.status == 0 and f"{sum(reused)} of them answered from the recording" in ran.err
    assert [int(line[-1]) <= 3 for line in capfd.readouterr().out.split()] == reused
    calls = [turn.chat_calls[0] for turn in load_trace("new.json").turns]
    assert [call.reused for call in calls] == reused
    assert all(call.children[0].input.url.startswith(server.url) for call in calls)
    assert len(server.requests) == 3 + reused.count(False)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--ignore x", "--ignore needs a recording"),
        ("--live", "--live needs a recording"),
        ("--replay run.json --from turn1", "--from needs --live"),
        ("--replay run.json --ignore (", "is not a regex"),
        ("--replay run.json --live --from turn9", "has no step 'turn9'"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(server, flags, said):
    run("record", "--trace", "run.json", *COMMAND, "a")
    ran = run("record", *flags.split(), *COMMAND, "b")
    assert (ran.status, len(server.requests)) == (2, 1) and said in ran.err


def test_a_recorded_call_costs_what_the_config_says(server, tmp_path):
    table = f'[models.own]\nmodel = "m"\nbase_url = "{server.url}"\nprices = {{ input = 2 }}\n'
    (tmp_path / "workbench.toml").write_text(table)
    run("record", "--trace", "run.json", *COMMAND, "a")
    assert load_trace("run.json").turns[0].cost == 2
