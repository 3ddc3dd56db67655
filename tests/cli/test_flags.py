"""A flag is never passed over."""

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve


@pytest.fixture
def server():
    with serve(otherwise=says("Fine.")) as server:
        yield server


@pytest.fixture
def project(tmp_path, server):
    folder = write_project(tmp_path, server.url, files={"prompts/greet.md": "Greet {{name}}."})
    assert run("ask", "Hi", cwd=folder).status == 0
    server.requests.clear()
    return folder


@pytest.mark.parametrize(
    "words",
    [
        ("ask", "Hi", "--model"),
        ("ask", "Hi", "--prompt"),
        ("ask", "Hi", "--conversation"),
        ("replay", "last", "--live", "--from"),
        ("why", "last", "--says", "Fine", "--since"),
        ("test", "--live", "--model", "mock", "--model"),
        ("traces", "--tool"),
        ("traces", "search", "--conversation"),
    ],
)
def test_an_empty_name_is_refused_as_from_an_unset_shell_variable(project, server, words):
    ran = run(*words, "", cwd=project)
    assert ran.status == 2 and f"{words[-1]} is empty" in ran.err and not server.requests


def test_an_empty_text_still_means_none(project, server):
    assert run("ask", "Hi", "--system", "", cwd=project).status == 0
    assert run("traces", "mark", "last", "--note", "", cwd=project).status == 0


@pytest.mark.parametrize(
    "command", [("run", "greet"), ("render", "greet"), ("replay", "last", "--live")]
)
def test_a_variable_is_given_once(project, command):
    ran = run(*command, "--var", "name=A", "--set", "variables.name=B", cwd=project)
    assert ran.status == 2 and "given twice" in ran.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("replay", "last", "--live", "--as-recorded", "--target", "greet"), "--target"),
        (("traces", "--limit", "1", "prune", "--keep", "0"), "after `prune`"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(project, words, said):
    ran = run(*words, cwd=project)
    assert ran.status == 2 and said in ran.err


def test_doctor_finds_a_wrong_telemetry_table(project):
    with (project / "workbench.toml").open("a") as config:
        config.write('[telemetry]\nendpont = "http://127.0.0.1:1"\n')
    ran = run("doctor", cwd=project)
    assert ran.status == 1 and "telemetry.endpo" in ran.out


def test_save_replaces_only_a_trace(project):
    (project / "notes.md").write_text("Mine.")
    for name in ("user-1", "user-2"):
        lines = "Hi\n/save\n/save\n/save notes.md\n"
        ran = run("chat", "--plain", "--conversation", name, cwd=project, stdin=lines)
        assert ran.out.count("Saved.") == 2 and "notes.md" in ran.err
    assert (project / "notes.md").read_text() == "Mine."
    assert len(list(project.glob("trace*.json"))) == 2
