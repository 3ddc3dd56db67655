import pytest

from tests.support.server import says, serve
from tests.support.suites import shop
from workbench.experiments.suites.suite_files import load_suite
from workbench.project.project import Project

ROWS = [("Name a, b", "é"), ('Say "hi"\ntwice', "hi")]


@pytest.fixture(scope="module")
def server():
    with serve(otherwise=says("Hi")) as server:
        yield server


@pytest.fixture
def project(tmp_path, server):
    return shop(tmp_path, server, files={"prompts/greet.md": "Greet {{who}} in {{language}}."})


def load(project, file, content, keys=""):
    project.write(f"suites/{file}", content)
    path = project.write("suites/shop.toml", f'[[cases]]\ninputs = "{file}"\n{keys}')
    return load_suite(Project.open(project.folder), path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.csv", 'input,contains\n"Name a, b",é\n"Say ""hi""\ntwice",hi\n'),
        ("a.CSV", '\ufeffInput , Contains\r\n"Name a, b", é\r\n\r\n,\r\n"Say ""hi""\r\ntwice",hi'),
        ("a.csv", 'sep=;\ninput;contains;;\nName a, b;é;;\n"Say ""hi""\ntwice";hi;;\n'),
        ("a.tsv", 'contains\tinput\né\tName a, b\nhi\t"Say ""hi""\ntwice"\n'),
        ("a.csv", 'Cases, May\n\n,input,contains\n0,"Name a, b",é\n1,"Say ""hi""\ntwice",hi\n'),
        ("a.csv", 'input,contains\n"Name a, b",é\ninput,contains\n"Say ""hi""\ntwice",hi\n'),
        (
            "a.jsonl",
            '\ufeff{"input": "Name a, b", "contains": "é", "regex": null}\r\n\r\n'
            '{"Input": "Say \\"hi\\"\\ntwice", "expect": {"contains": ["hi"]}}',
        ),
        (
            "a.json",
            '[{"input": "Name a, b", "contains": "é"},\n'
            '{"input": "Say \\"hi\\"\\ntwice", "contains": "hi"}]',
        ),
    ],
)
def test_rows_read_the_same_however_they_were_saved(project, file, content):
    cases = load(project, file, content)
    assert [(case.table.input, *case.table.expect.contains) for case in cases] == ROWS


def test_columns_can_be_renamed_and_cells_are_typed(project):
    content = "Question;Notes;Max tokens;no other tools;equals\n007;x;1500;TRUE;007\n007;;;;\n"
    renamed = 'columns = {question = "input", Notes = "ignore"}\nexpect.contains = "7"'
    first, second = load(project, "a.csv", content, renamed)
    expect = first.table.expect
    assert (expect.max_tokens, expect.no_other_tools, expect.equals) == (1500, True, "007")
    assert (first.name, second.name, second.table.expect.contains) == ("007", "007 (2)", ["7"])
    assert first.recording != second.recording


def test_other_columns_are_the_prompts_variables(project):
    keys = 'target = "greet"\nvariables.language = "French"'
    (case,) = load(project, "a.csv", "Who\nAda\n", keys)
    assert case.table.variables == {"who": "Ada", "language": "French"}


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("a.csv", "input,contain\nHi,x\n", "Did you mean 'contains'?"),
        ("a.csv", "input,contains\nHi, there,x\n", "line 2: 'x' stands in column 3"),
        ("a.csv", 'input,contains\nok,x\n"Hi,x\nmore,y\n', "line 3 is not valid CSV"),
        ("a.csv", "input,Input\na,b\n", "two columns"),
        ("a.csv", "input;max_cost\nHi;1,500\n", "line 2: max_cost is '1,500'"),
        ("a.csv", "input;max_tokens\nHi;1.500\n", "Write it like 1500"),
        ("a.csv", "input,contains\nHi,x\n,y\n", "line 3: input is missing"),
        ("a.csv", "input,regex\nHi,(\n", "line 2: expect.regex"),
        ("a.csv", "input\n", "has no rows"),
        ("a.csv", "input\nВозврат возможен".encode("cp1251"), "Save it as UTF-8"),
        ("a.jsonl", '{"input": "a"}\n{"input": }', "line 2 is not valid JSON"),
        ("a.jsonl", '"Hi"', "must be an object"),
        ("a.xlsx", "", "Save it as .csv"),
    ],
)
def test_a_fault_in_rows_is_named_with_its_line(project, file, content, said):
    project.write(f"suites/{file}", content)
    project.write("suites/shop.toml", f'[[cases]]\ninputs = "{file}"')
    ran = project.test()
    assert ran.status == 2 and file in ran.err and said in ran.err


@pytest.mark.parametrize(
    ("suite", "said"),
    [
        ("version = 2", "format version 2"),
        ("", "has no [[cases]]"),
        ("[[cases]\n", "not valid TOML"),
        ('[[case]]\ninput = "a"', "Did you mean 'cases'?"),
        ('[[cases]]\ninput = "a"\nexpect.contain = "b"', "cases[1].expect.contain. Did you mean"),
        ('[[cases]]\ninput = "a"\ncontains = "b"', "expect.contains"),
        ('[[cases]]\ninput = "a"\nexpect.contains = ""', "at least 1 character"),
        ("[[cases]]", "case 1: input is missing"),
        ('[[cases]]\ninput = "a"\nstubs.prise = 1', "Did you mean 'price'?"),
        ('[[cases]]\ninput = "a"\nstubs.price = {usd = 1}', "stubs.price"),
        ('[[cases]]\ninput = "a"\nmodel = "mok"', "Did you mean 'mock'?"),
        ('[[cases]]\ninput = "a"\nexpect.python = "no:such"', "failed to import"),
        ('[[cases]]\ninput = "a"\nexpect.json_schema.type = "text"', "not a JSON Schema"),
        ('[[cases]]\ninput = "a"\nhistory = [{role = "me"}]', "history[1].role"),
        ('[[cases]]\ninput = "a"\nname = "n"\n' * 2, "case 2 has the same name"),
    ],
)
def test_a_fault_in_a_suite_stops_the_run_before_any_case(project, server, suite, said):
    project.write("suites/first.toml", '[[cases]]\ninput = "Hi"')
    project.write("suites/shop.toml", suite)
    ran = project.test("--live", "--json")
    assert ran.status == 2 and "shop.toml" in ran.err and said in ran.err
    assert said in ran.json["error"]["message"] and server.requests == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere"], "There is no suite at nowhere"),
        (["--model", "mock"], "Add --live"),
        (["--update", "--repeat", 2], "does not go with --update"),
        (["--update", "--prompt", "kind"], "does not go with --update"),
        (["--live", "--prompt", "kind", "--prompt", "knid"], "Did you mean 'kind'?"),
        (["--contains", "x"], "Add --add"),
        (["-k", "zebra"], "'zebra'"),
        (["--csv", "suites/a.csv"], "would overwrite"),
    ],
)
def test_wrong_flags_are_refused(project, server, arguments, said):
    load(project, "a.csv", "input\nHi\n")
    ran = project.test(*arguments)
    assert ran.status == 2 and said in ran.err and server.requests == []
