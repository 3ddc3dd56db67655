import pytest
from markdown_it import MarkdownIt

from tests.support.cli import run, write_project
from tests.support.recordings import record
from tests.support.server import completion, serve
from workbench.testing.scripted import tool_call
from workbench.tools.functions import collect_tools, tool
from workbench.traces.file import Trace, save_trace

LOG = "\n".join(f"line {n} </details> ```" for n in range(100))


@pytest.fixture
async def folder(tmp_path):
    @tool
    def logs(short: bool = False) -> str:
        """Read the logs."""
        return "all is well" if short else LOG

    calls = tool_call("logs"), tool_call("logs", short=True)
    turns = [await record(q, *calls, "Done.", tools=collect_tools([logs])) for q in ("One", "Two")]
    save_trace(Trace.of(event for turn in turns for event in turn), tmp_path / "t.json")
    return tmp_path


def export(folder, *arguments):
    return run("traces", "export", "t.json", *arguments, cwd=folder)


def test_markdown_folds_a_long_result_and_writes_it_once(folder):
    text = export(folder, "--format", "markdown").out
    assert text.count("line 99") == 1 and text.count("all is well") == 2
    assert "Its result: the same as result 1, of `logs` in turn 1." in text
    html = MarkdownIt("commonmark").render(text)
    assert html.count("<details>") == html.count("</details>") == 1
    assert "line 99 &lt;/details&gt; ```\n</code></pre>\n</details>" in html


def test_html_writes_a_result_once_however_often_it_was_sent(folder):
    assert export(folder, "OUT.HTM").status == 0
    page = (folder / "OUT.HTM").read_text()
    assert page.startswith("<!doctype html>") and page.count("line 99") == 1
    assert 'href="#text-1"' in page and 'id="text-1"' in page


@pytest.mark.parametrize(
    "arguments",
    [
        ["x.pdf"],
        ["x.CSV"],
        ["x.json.gz"],
        ["x.jsonl"],
        ["x.html", "--format", "json"],
        ["x.json", "--format", "markdown"],
        ["x.md", "--format", "html"],
        ["x.md", "--format", "otlp"],
    ],
)
def test_a_suffix_that_names_another_format_is_refused(folder, arguments):
    ran = export(folder, *arguments)
    assert ran.status == 2 and "names another format" in ran.err
    assert not (folder / arguments[0]).exists()


@pytest.mark.parametrize("name", ["x", "x.trace", "run.2026-01-31", "x.txt"])
def test_a_suffix_that_names_no_format_gets_json(folder, name):
    assert export(folder, name).status == 0 and (folder / name).read_text().startswith("{")


def test_markdown_says_that_an_answer_was_cut_off(tmp_path):
    with serve(completion("It is", finish_reason="length")) as server:
        run("ask", "Hi", "--trace", "t.json", cwd=write_project(tmp_path, server.url))
    assert "**Incomplete**" in export(tmp_path, "--format", "markdown").out
