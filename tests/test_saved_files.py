"""However a file was saved, it reads like the clean one, or is refused with its name and a fix."""

import json
import unicodedata
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve
from workbench import FileError, load_trace
from workbench.experiments.suites.suite_files import load_suite
from workbench.project.project import Project
from workbench.traces import jsontext

TRACE = (Path(__file__).parents[1] / "examples" / "trace.json").read_text("utf-8")
TOOL = 'from workbench import tool\n\n\n@tool\ndef town() -> str:\n    """Name it."""\n'
CASE = '[[cases]]\ninput = "Hi"\n'
SEARCH = ("search", "refund", "--json")
# A file's name, its text with a place for a word, the other files it needs, and what reads it.
KINDS = {
    "prompts/p.md": ("---\ntemperature: 0\n---\nVisit WORD.\nSoon.\n", {}, ("render", "p")),
    "prompts/p.yaml": ("template: |\n  Visit WORD.\n  Soon.\n", {}, ("render", "p")),
    "prompts/P/skprompt.txt": ("Visit WORD.\nSoon.\n", {}, ("render", "P")),
    "prompts/P/config.json": (
        '{\n"input_variables": [{"name": "a", "default": "WORD"}]\n}\n',
        {"prompts/P/skprompt.txt": "{{$a}}"},
        ("render", "P"),
    ),
    "tools/town.py": (
        TOOL + '    return "WORD"\n',
        {"prompts/p.yaml": 'template: "{{town}}"'},
        ("render", "p"),
    ),
    "suites/s.toml": ('[[cases]]\ninput = "WORD"\n', {}, ("test", "--live")),
    "suites/q.csv": ("input\nWORD\n", {"suites/s.toml": '[[cases]]\ninputs = "q.csv"'}, ()),
    "suites/q.jsonl": ('{"input": "WORD"}\n', {"suites/s.toml": '[[cases]]\ninputs="q.jsonl"'}, ()),
    "suites/a.txt": ("Visit WORD.\nSoon.\n", {"suites/s.toml": CASE + 'attachments = "a.txt"'}, ()),
    "docs/a.md": ("# Refund\n\nIn WORD.\n", {}, SEARCH),
    "docs/a.py": ('def refund():\n    return "WORD"\n', {}, SEARCH),
    "docs/a.html": ('<meta charset="latin-1">\n<h1>Refund</h1>\n<p>In WORD.</p>\n', {}, SEARCH),
    "log.jsonl": (
        '{"role": "user", "content": "Where?"}\n{"role": "assistant", "content": "WORD"}\n',
        {},
        ("replay", "log.jsonl", "--plain"),
    ),
}


@pytest.fixture
def server():
    with serve(otherwise=says("Zürich")) as server:
        yield server


@pytest.fixture
def save(tmp_path, server):
    def save(name, content, others=None):
        keys = 'documents = ["docs"]\nsearch = "keyword"' if name.startswith("docs") else ""
        write_project(tmp_path, server.url, assistant=keys, files={name: "", **(others or {})})
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return lambda *command: run(*command or ("test", "--live"), cwd=tmp_path)

    return save


@pytest.mark.parametrize("name", KINDS)
def test_a_byte_order_mark_and_windows_line_endings_change_nothing(save, server, name):
    text, others, command = KINDS[name]
    marks = "\ufeff" if name.startswith("tools") else "\ufeff\ufeff"
    saved = marks + text.replace("WORD", "Zürich").replace("\n", "\r\n")
    ran = save(name, saved, others)(*command)
    shown = ran.json if "--json" in command else ran.out
    seen = json.dumps([shown, server.requests], ensure_ascii=False)
    assert ran.status == 0 and "Zürich" in seen and "\\r" not in seen and "\ufeff" not in seen


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Zürich"), ("utf-16", "Bern"), ("utf-16-le", "Bern")]
)
@pytest.mark.parametrize("name", [*KINDS, "workbench.toml"])
def test_another_encoding_is_read_or_refused_by_name(save, server, name, encoding, word):
    config = '[assistants.a]\nmodel="m"\nsystem="WORD"\n'
    config += f'[models.m]\nmodel="m"\nbase_url="{server.url}"'
    text, others, command = KINDS.get(name, (config, {}, ("ask", "Hi")))
    if name.startswith("tools"):
        others, command = {}, ("ask", "Hi")
    workbench = save(name, text.replace("WORD", word).encode(encoding), others)
    is_marked = encoding == "utf-16" and not name.startswith("tools")
    if is_marked or (encoding == "cp1252" and name.startswith(("docs/", "suites/q."))):
        ran = workbench(*command)
        shown = ran.json if "--json" in command else server.requests
        assert ran.status == 0 and word in json.dumps([shown, ran.out], ensure_ascii=False)
        return
    ran = workbench(*("index",) if command is SEARCH else command)
    said = ran.out + ran.err
    assert Path(name).name in said and "UTF-8 text" in said and "Save it" in said


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("workbench.toml", "```toml\nversion = 1\n```", "Remove the ``` lines"),
        ("workbench.toml", "\n<<<<<<< HEAD\n", "merge conflict"),
        ("workbench.toml", "version =\xa01", "no-break space"),
        ("workbench.toml", "[assistants.a]\nsystem = “Be brief.”", "curly quotes"),
        ("workbench.toml", '[assistants.a]\ndocuments = ["C:\\Users\\me"]', "a path with /"),
        ("workbench.toml", "[assistants.a]\nconcurrent_tools = True", "lower case"),
        ("workbench.toml", "[assistants.a]\ntemperature = 0,5", "like 0.5"),
        ("workbench.toml", "[assistants.a]\nmodel = work\n", "in quotes"),
        ("workbench.toml", '[assistants.a]\nmodel = ""', "model is empty"),
        ("workbench.toml", "[assistants.a]\ntemperature = inf", "must be a number"),
        ("workbench.toml", "version = 2\nnew = 1", "version 2"),
        ("workbench.toml", "version = " + "9" * 5000, "number too long"),
        ("workbench.toml", "version = 0x" + "9" * 5000, "number too long"),
        ("workbench.toml", "a." * 100_000 + "a = 1", "100 levels"),
        ("workbench.toml", "a = " + "[" * 101 + "]" * 101, "100 levels"),
        ("prompts/p.yaml", "template: a\ninput_variables:\n\t- a", "spaces, not tabs"),
        ("prompts/p.yaml", "name:\xa0p\ntemplate: a", "no-break space"),
        ("prompts/p.yaml", "template: a\nseed: 1\nseed: 2", "3:1: The key 'seed' is given twice"),
        ("prompts/p.md", "---\nmax_tokens: 2.000\n---\na", "two ways"),
        ("prompts/p.md", "---\nmax_tokens: 0100\n---\na", "two ways"),
        ("prompts/p.md", "---\xa0\nmax_tokens: 1\n---\xa0\na", "no-break space"),
        ("prompts/p.md", "<!-- a -->\n---\ntemperature: 0\n---\na", "3:1: temperature would be"),
        ("prompts/p.md", "+++\nname = 'p'\nmax_tokens = 9\n+++\na", "would be sent as text"),
        ("prompts/p.md", "—\ntop_p: 1\nname: p\n—\na", "would be sent as text"),
        ("prompts/p.md", "", "The template is empty"),
        (
            "t.json",
            '{"a": "NaN",\n "b": NaN}',
            "line 2, column 7: NaN is not a number). Write null",
        ),
        ("t.json", '[{"role": "user"},\n]', "Remove the comma"),
        ("t.json", "// May\n[]", "Remove the comment"),
        ("t.json", "[{'role': 'user'}]", "double quotes"),
        ("t.json", TRACE[:2000], "cut short"),
        ("t.json", '{}\n\n\n{}\n{"a', "line 5"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_slip_is_named_with_its_fix(save, name, content, said):
    ran = save(name, content)(*("replay", name) if name == "t.json" else ("render", "p"))
    assert name in ran.err and said in " ".join(ran.err.split())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "input;max tokens;max cost;cites\nHi;1500.00;0,02;1\n"),
        ("q.csv", "input,max_tokens,max_cost,cites,,\nHi,1500,0.02E+00,TRUE\n"),
        ("q.jsonl", '{"input": "Hi", "max_tokens": 1500.0, "max_cost": 2e-2, "cites": true}'),
        ("q.jsonl", '{"input": "Hi", "max_tokens": "1500", "max_cost": "0.02", "cites": "true"}'),
    ],
)
def test_numbers_and_truth_values_are_read_as_spreadsheets_write_them(
    save, tmp_path, name, content
):
    save(f"suites/{name}", content, {"suites/s.toml": f'[[cases]]\ninputs = "{name}"'})
    (case,) = load_suite(Project.open(tmp_path), tmp_path / "suites/s.toml")
    expect = case.table.expect
    assert (expect.max_tokens, expect.max_cost, expect.cites) == (1500, 0.02, True)


def test_accents_match_in_either_spelling(save):
    apart = unicodedata.normalize("NFD", "città,equals\nRoma,Zürich\nperché")
    rows, _, prompt = apart.rpartition("\n")
    others = {
        f"prompts/{prompt}.md": "Visit {{città}}.",
        "suites/s.toml": '[[cases]]\ninputs = "q.csv"\ntarget = "perché"',
    }
    ran = save("suites/q.csv", rows, others)()
    assert ran.status == 0, ran


@pytest.mark.parametrize(
    ("rows", "said"),
    [("a\n" * 1_000_000, "100,000 cases"), ("a" * 200_000, "131,072 characters")],
    ids=["rows", "cell"],
)
def test_a_table_past_a_limit_is_refused(save, rows, said):
    suite = {"suites/s.toml": '[[cases]]\ninputs = "q.csv"'}
    ran = save("suites/q.csv", f"input\n{rows}", suite)()
    assert ran.status == 2 and "q.csv" in ran.err and said in ran.err


def doubled(value):
    return '{{set "v" "a"}}{{#each (range 60)}}{{set "v" ' + value + "}}{{/each}}"


@pytest.mark.parametrize(
    "template",
    [
        "{{#each (range 99999)}}" + "a" * 100_000 + "{{/each}}",
        '{{set "v" "' + "a" * 100_000 + '"}}' + "{{v}}" * 600,
        "---\ninput_variables: [{name: v, default: " + "a" * 99_999 + "}]\n---\n" + "{{v}}" * 600,
        doubled('(concat (get "v") (get "v"))'),
        doubled('(array (get "v") (get "v"))'),
        doubled('(json (get "v"))'),
        '{{set "v" (range 99999)}}' + "{{#each @root.v}}" * 9 + "{{/each}}" * 9,
        "".join(
            f"{{{{#*inline 'p{n}'}}}}{f'{{{{> p{n + 1}}}}}' * 2}{{{{/inline}}}}" for n in range(25)
        )
        + f"{{{{#*inline 'p25'}}}}{'a' * 100_000}{{{{/inline}}}}{{{{> p0}}}}",
    ],
    ids=["text", "value", "variable", "concat", "array", "json", "loops", "partials"],
)
def test_a_template_cannot_expand_without_end(save, template):
    ran = save("prompts/p.md", template)("render", "p")
    assert ran.status == 2 and "p.md" in ran.err and "more than the limit of" in ran.err


def test_commas_in_a_long_text_count_as_no_values(tmp_path, monkeypatch):
    monkeypatch.setattr(jsontext, "MAX_VALUES", 5000)
    path, document = tmp_path / "t.json", json.loads(TRACE)
    path.write_text(json.dumps({**document, "note": '"1",' * 9000}))
    assert load_trace(path).turns
    path.write_text(json.dumps({**document, "note": ["1"] * 9000}))
    with pytest.raises(FileError, match="values"):
        load_trace(path)


@pytest.mark.parametrize(
    "text", ["temperature: {{t}}\n---\n", "---\n---\ntemperature: 21\n---\n{{t}}"]
)
def test_text_that_only_looks_like_front_matter_is_sent(save, text):
    ran = save("prompts/p.md", text)("render", "p", "--var", "t=21")
    assert ran.status == 0 and "temperature: 21" in ran.out


@pytest.mark.parametrize(
    ("text", "encoding", "said"),
    [
        ("Schöne Größe für Mädchen. Wir öffnen täglich.", "mac_roman", "MacRoman"),
        ("Příliš žluté zboží můžete vrátit do čtrnácti dnů.", "cp1250", "Windows-1250"),
        ("İade işlemi on dört gün içinde yapılır.", "cp1254", "Windows-1254"),
        ("Grüße aus Zürich, caf\udce9", "utf-8", "line 102"),
    ],
)
def test_another_code_page_is_not_taken_for_windows_1252(save, text, encoding, said):
    rows = "input\n" + "Where is my parcel?\n" * 100 + text
    suite = {"suites/s.toml": '[[cases]]\ninputs = "q.csv"'}
    ran = save("suites/q.csv", rows.encode(encoding, "surrogateescape"), suite)()
    assert ran.status == 2 and "q.csv" in ran.err and said in ran.err


def test_joined_tables_keep_their_byte_order_marks_and_headers(save, tmp_path):
    joined = "\ufeffinput\r\r\nA\r\r\n\ufeffinput\r\nB\r\n"
    save("suites/q.csv", joined, {"suites/s.toml": '[[cases]]\ninputs = "q.csv"'})
    cases = load_suite(Project.open(tmp_path), tmp_path / "suites/s.toml")
    assert [case.table.input for case in cases] == ["A", "B"]


MCP = {"workbench.toml": 'mcp_files = ["m.json"]'}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("suites/q.jsonl", '{"input": "a", "input": "b"}', "'input' twice"),
        ("prompts/P/config.json", '{"name": "a", "name": "b"}', "'name' is given twice"),
        ("m.json", '{"servers": {"a": {}, "a": {}}}', "'a' twice"),
        ("m.json", '{"servers": {}, "mcpServers": {}}', "both"),
        ("m.json", '{"servers": {"a": {"disabled": "false"}}}', "true or false"),
    ],
)
def test_nothing_typed_in_json_is_dropped(save, name, content, said):
    _, others, command = KINDS.get(name, ("", MCP, ("ask", "Hi")))
    ran = save(name, content, others)(*command)
    assert ran.status == 2 and Path(name).name in ran.err and said in " ".join(ran.err.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_lines_piped_to_the_chat_are_read_like_a_file(tmp_path, server, encoding):
    piped = "Hi\r\nZürich\r\n".encode(encoding)
    ran = run("chat", "--plain", cwd=write_project(tmp_path, server.url), stdin=piped)
    asked = [request["messages"][-1]["content"] for request in server.requests]
    if encoding == "cp1252":
        assert asked == ["Hi"] and "not UTF-8 text (line 2)" in ran.err
    else:
        assert asked == ["Hi", "Zürich"]


def test_a_case_is_added_in_the_encoding_of_its_suite(save, tmp_path):
    workbench = save("suites/s.toml", CASE.replace("\n", "\r\n").encode("utf-16"))
    workbench("ask", "Where?")
    assert workbench("test", "--add", "last", "suites/s.toml").status == 0
    text = (tmp_path / "suites/s.toml").read_bytes().decode("utf-16")
    assert text.startswith("[[cases]]") and 'input = "Where?"\r\n' in text
