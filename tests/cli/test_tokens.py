import pytest

from tests.support.cli import run, write_project
from tests.support.screens import chatting
from tests.support.server import calls, error, says, serve

READ = '''from workbench import tool

@tool
def read(page: str) -> str:
    """Read a page."""
    return "Shipping takes a week. " * 2000
'''


@pytest.fixture
def project(tmp_path):
    sums = [calls("add", a=n, b=1, call_id=f"add0000{n}", usage=(13_400, 9)) for n in range(5)]
    replies = calls("read", page="faq", usage=(200, 9)), *sums, says("Done.", usage=(13_500, 2))
    with serve(*replies, otherwise=says("Again.", usage=(13_600, 3))) as server:
        files = {"tools/read.py": READ, "docs/returns.md": "Returns are free for thirty days."}
        assistant = 'system = "Be brief."\ndocuments = ["docs"]\nsearch = "keyword"'
        write_project(tmp_path, server.url, assistant=assistant, files=files)
        for message in "Are returns free?", "Sure?":
            asked = run("ask", message, "--conversation", "c1", cwd=tmp_path)
            assert asked.status == 0, asked
        yield tmp_path


def test_a_large_result_that_was_sent_seven_times_comes_first(project):
    report = run("replay", "c1", "--tokens", "--json", cwd=project).json
    first, parts = report["tokens"][0], {(row["kind"], row["name"]) for row in report["tokens"]}
    assert (first["kind"], first["name"], first["times_sent"]) == ("tool_result", "read", 7)
    assert first["tokens"] > 7 * 13_000
    assert sum(row["tokens"] for row in report["tokens"]) == 200 + 5 * 13_400 + 13_500 + 13_600
    assert parts >= {("system", "system"), ("tool", "add"), ("source", "docs/returns.md")}
    assert parts >= {("history", "turn1"), ("message", "turn2")}

    last = run("replay", "c1", "--turn", "2", "--tokens", "--json", cwd=project).json
    assert (last["requests"], last["tokens"][0]["times_sent"]) == (1, 1)
    assert "7×  tool_result  read" in run("replay", "c1", "--tokens", cwd=project).out
    assert run("replay", "c1", "--tokens", "--live", cwd=project).status == 2


async def test_reruns_count_in_the_spend_but_what_they_reuse_does_not(project):
    rerun = run("replay", "c1", "--turn", "1", "--live", "--from", "chat#6", "--json", cwd=project)
    assert rerun.status == 0, rerun
    reruns = run("replay", "c1", "--tokens", "--json", cwd=project).json["reruns"]
    assert (reruns["count"], reruns["usage"]["input_tokens"]) == (1, 13_600)
    assert "in all      107,900 in" in run("replay", "c1", "--tokens", cwd=project).out
    assert "in all      94,300 in" in run("replay", rerun.json["id"], "--tokens", cwd=project).out

    async with chatting(project / "workbench.toml", (160, 50)) as user:
        await user.says("/resume c1")
        await user.sees("1 rerun   13,600 in", "UsagePane")
        await user.sees("107,962 tokens", "Header")
        assert "went to   read result" in user.reads("UsagePane")


def test_a_request_with_no_count_is_an_estimate_and_a_refused_one_is_none(tmp_path):
    with serve(says("Hi."), error(400, "No.")) as server:
        write_project(tmp_path, server.url)
        run("ask", "Hello", cwd=tmp_path)
        report = run("replay", "last", "--tokens", "--json", cwd=tmp_path).json
        assert (report["estimated_requests"], report["usage"]) == (1, None)
        assert run("replay", "last", "--tokens", cwd=tmp_path).out.startswith("~")
        run("ask", "Hello", cwd=tmp_path)
    assert run("replay", "last", "--tokens", "--json", cwd=tmp_path).json["tokens"] == []
