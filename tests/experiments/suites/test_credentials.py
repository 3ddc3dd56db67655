import base64
import json

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, says, serve

TOKEN, CARD, PASSWORD = (
    "ghp_" + "madeup0000000000000000000001",
    "4111 1111 1111 1111",
    "madeuphorse",
)
TOOL = f"""
from workbench import tool

@tool
def settings() -> str:
    '''Show the settings.'''
    return "DB_PASSWORD={PASSWORD}"
"""


def shared(folder):
    """The names and contents of the suite's files, with the attachments in recordings decoded."""
    said = []
    for file in [*folder.glob("suites/**/*.*"), *folder.glob("report.*")]:
        said += [file.name, file.read_text()]
        messages = json.loads(said[-1])["messages"].values() if file.suffix == ".json" else ()
        attached = (item for message in messages for item in message.get("attachments", ()))
        said += [base64.b64decode(item["data"]).decode() for item in attached]
    return "\n".join(said)


@pytest.mark.parametrize("guardrails", ["", 'input_guardrails = ["redact"]'])
def test_an_added_case_holds_no_credential_and_passes(tmp_path, guardrails):
    replies = [says("Hm."), calls("settings"), says(f"Noted: {PASSWORD}")]
    with serve(*replies) as server:
        files = {"tools/settings.py": TOOL, "app.env": "SECRET_KEY=madeup9f3a7c21d05e77"}
        write_project(tmp_path, server.url, assistant=guardrails, files=files)
        run("ask", f"Card {CARD} of ann@shop.test", "--conversation", "c", cwd=tmp_path)
        run("ask", f"Use {TOKEN}", "--attach", "app.env", "--conversation", "c", cwd=tmp_path)
    added = run(
        *("test", "--add", "c", "--turn", "2", "--name", f"With {TOKEN}", "--contains", PASSWORD),
        cwd=tmp_path,
    )
    assert "Placeholders stand for" in added.out, added.err
    assert run("test", cwd=tmp_path).status == 0
    assert "madeup" not in shared(tmp_path) and CARD not in shared(tmp_path)
    assert ("ann@shop.test" in shared(tmp_path)) == (not guardrails)


def test_an_update_and_its_reports_hold_no_credential(tmp_path):
    suite = f'version = 1\n[[cases]]\ninput = "Use {TOKEN}"\nrun_tools = true\n'
    with serve(calls("settings"), says(f"It is {PASSWORD}")) as server:
        write_project(tmp_path, server.url, files={"tools/a.py": TOOL, "suites/a.toml": suite})
        reports = ("--json", "--csv", "report.csv", "--junit", "report.xml")
        updated = run("test", "--update", *reports, cwd=tmp_path)
    assert (updated.status, run("test", cwd=tmp_path).status) == (0, 0)
    assert "madeup" not in shared(tmp_path).replace(suite, "") + updated.out


def test_a_case_that_needs_the_credential_is_refused(tmp_path):
    with serve(says(f"It is {TOKEN}")) as server:
        write_project(tmp_path, server.url, files={"a.txt": "Hello"})
        run("ask", "Key?", "--attach", "a.txt", cwd=tmp_path)
    added = run("test", "--add", "last", "--contains", TOKEN[:8], cwd=tmp_path)
    assert (added.status, "must not be committed" in added.err) == (2, True)
    assert shared(tmp_path) == ""


def test_a_file_that_cannot_be_rewritten_is_refused_if_it_holds_one(tmp_path):
    with serve(says("Noted.")) as server:
        write_project(tmp_path, server.url, files={"a.pdf": f"%PDF-1.4\n(Use {TOKEN}) Tj"})
        run("ask", "Read it", "--attach", "a.pdf", cwd=tmp_path)
    added = run("test", "--add", "last", cwd=tmp_path)
    assert "a.pdf holds a credential" in added.err and shared(tmp_path) == ""


def test_a_placeholder_does_not_hide_a_changed_prompt(tmp_path):
    with serve(says("Noted.")) as server:
        write_project(tmp_path, server.url, assistant='system = "Mail help@shop.test"')
        run("ask", f"Use {TOKEN}", cwd=tmp_path)
    run("test", "--add", "last", cwd=tmp_path)
    config = tmp_path / "workbench.toml"
    config.write_text(config.read_text().replace("help@", "sales@"))
    assert run("test", "--json", cwd=tmp_path).json["counts"]["stale"] == 1
