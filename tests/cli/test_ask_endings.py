"""`ask` with an answer that is not whole, and with an input that does not end."""

import subprocess

import pytest

from tests.cli.test_ask import WORKBENCH
from tests.support.cli import run, write_project
from tests.support.server import completion, says, serve


@pytest.mark.parametrize(
    ("reason", "words"), [("length", "max_tokens"), ("content_filter", "content filter")]
)
def test_what_came_is_printed_and_the_status_is_1(tmp_path, reason, words):
    with serve(otherwise=completion("Half an ans", finish_reason=reason)) as server:
        ran = run("ask", "Hi", cwd=write_project(tmp_path, server.url))
        as_json = run("ask", "Hi", "--json", cwd=tmp_path)
    assert (ran.status, ran.out) == (1, "Half an ans\n") and words in ran.err
    assert (as_json.status, as_json.json["finish_reason"]) == (1, reason)


def test_it_says_what_it_waits_for_and_keeps_late_input(tmp_path):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with serve(says("Hello")) as server:
        folder = write_project(tmp_path, server.url)
        with subprocess.Popen([*WORKBENCH, "ask", "Hi"], cwd=folder, text=True, **pipes) as child:
            assert "< /dev/null" in child.stderr.readline()
            assert child.communicate("late text", timeout=60)[0] == "Hello\n"
    assert server.requests[0]["messages"][-1]["content"] == "Hi\n\nlate text"
