import json
import shutil

import pytest

from tests.support.cli import run, write_project
from tests.support.server import says, serve

ONE, TWO = "Be brief.\nBe kind.\n", "Be brief.\nBe kind.\nNever promise a refund.\n"


class Desk:
    def __init__(self, folder, server):
        self.folder, self.server, self.file = folder, server, folder / "prompts/support.md"

    def run(self, *words):
        return run(*words, cwd=self.folder)

    def ask(self, text=None, *flags):
        if text:
            self.file.write_text(text)
        return self.run("ask", "Hi", "--json", *flags).json["prompt_version"]

    def log(self, name="support"):
        versions = self.run("prompts", "log", name, "--json").json["versions"]
        return [(row["version"], row["runs"]) for row in versions]

    @property
    def system(self):
        return self.server.requests[-1]["messages"][0]["content"]


@pytest.fixture
def desk(tmp_path):
    with serve(otherwise=says("Hello.")) as server:
        files = {"prompts/support.md": ONE}
        folder = write_project(tmp_path, server.url, assistant='prompt = "support"', files=files)
        yield Desk(folder, server)


def test_each_distinct_text_that_ran_is_a_version(desk):
    assert desk.log() == []
    assert [desk.ask(text) for text in (ONE, TWO, ONE)] == ["support@1", "support@2", "support@1"]
    desk.file.write_bytes(b"\xef\xbb\xbf" + ONE.replace("\n", "\r\n").encode())
    assert desk.ask() == "support@1"
    assert desk.log("prompts/support.md") == [(1, 3), (2, 1)]
    first, second = desk.run("prompts", "log", "support").out.splitlines()
    assert first.endswith("the first version  ← in the file")
    assert second.endswith("1 run  added “Never promise a refund.”")
    assert desk.ask(None, "--system", "Literal.") is None


def test_what_asks_no_model_makes_no_version(desk):
    desk.ask()
    desk.file.write_text(TWO)
    assert desk.run("render", "support").status == 0
    assert desk.run("replay", "last", "--check").status == 1
    assert desk.log() == [(1, 1)]


def test_numbers_survive_a_prune(desk):
    desk.ask(ONE), desk.ask(TWO)
    assert desk.run("traces", "prune", "--keep", "0").status == 0
    assert (desk.ask(TWO), desk.ask("New.")) == ("support@2", "support@3")


def test_a_version_runs_in_place_of_the_file(desk):
    desk.ask(ONE), desk.ask(TWO)
    assert (desk.ask(None, "--prompt", "support@1"), desk.system) == ("support@1", ONE.strip())
    assert desk.run("replay", "last", "--check").status == 0
    assert desk.run("render", "support@1").out == f"[system]\n{ONE}"
    assert desk.run("run", "support@1", "--json").json["prompt_version"] == "support@1"
    ran = desk.run("ask", "Hi", "--prompt", "support@7")
    assert ran.status == 2
    assert "has no version 7. Its latest is support@2." in ran.err


def test_a_trace_from_another_state_folder_gets_its_own_text_or_none(desk, monkeypatch, tmp_path):
    desk.ask(ONE)
    desk.ask(None, "--prompt", "support@1", "--trace", tmp_path / "turn.json")
    monkeypatch.setenv("WORKBENCH_HOME", str(tmp_path / "colleague"))
    assert desk.ask(TWO) == "support@1"
    assert "'support@1'" in desk.run("replay", tmp_path / "turn.json", "--check").err
    assert desk.ask(ONE) == "support@2"
    desk.file.write_text(TWO)
    assert desk.run("replay", tmp_path / "turn.json", "--check").status == 0


def test_config_and_suites_refuse_a_version(desk):
    desk.ask(ONE), desk.ask(TWO, "--prompt", "support@1")
    assert "prompts restore support@1" in desk.run("test", "--add", "last").err
    desk.run("prompts", "restore", "support@1")
    assert desk.run("test", "--add", "last").status == 0
    [suite] = (desk.folder / "suites").glob("*.toml")
    assert desk.run("test").status == 0
    suite.write_text(suite.read_text().replace('"support"', '"support@1"'))
    config = desk.folder / "workbench.toml"
    refused = [desk.run("test")]
    config.write_text(config.read_text().replace('"support"', '"support@1"'))
    for ran in (*refused, desk.run("ask", "Hi")):
        assert ran.status == 2
        assert "prompt names the version support@1, whose number holds only" in ran.err


def test_a_file_with_a_number_in_its_name_is_still_that_file(desk):
    desk.ask(ONE)
    (desk.folder / "prompts/support@1.md").write_text("Other.")
    assert (desk.ask(None, "--prompt", "support@1"), desk.system) == ("support@1@1", "Other.")


def test_diff(desk):
    desk.ask(ONE), desk.ask(TWO)
    lines = desk.run("prompts", "diff", "support@1", "support@2").out.splitlines()
    assert [line for line in lines[2:] if line[0] in "+-"] == ["+Never promise a refund."]
    assert "have the same text" in desk.run("prompts", "diff", "support@2").err
    assert desk.run("prompts", "diff", "support").status == 2


def test_restore_keeps_the_present_text_and_the_line_endings(desk):
    desk.ask(ONE)
    desk.file.write_bytes(b"Not run {{#if\r\n")
    assert "kept as support@2" in desk.run("prompts", "restore", "support@1").out
    assert desk.file.read_bytes() == ONE.replace("\n", "\r\n").encode()
    kept = desk.run("prompts", "log", "support", "--json").json["versions"][1]
    assert (kept["first_run"], kept["runs"]) == (None, 0)
    desk.file.unlink()
    assert desk.run("prompts", "restore", "support@2").status == 0
    assert desk.file.read_text() == "Not run {{#if\n"


def test_a_version_holds_its_partials(desk):
    tone = desk.folder / "prompts/_tone.md"
    tone.write_text("Calm.")
    desk.ask("{{> tone}}")
    tone.write_text("Loud.")
    assert desk.ask() == "support@2"
    assert (desk.ask(None, "--prompt", "support@1"), desk.system) == ("support@1", "Calm.")
    desk.run("prompts", "restore", "support@1")
    assert tone.read_text() == "Calm."


def test_a_prompt_that_another_calls_has_versions_and_a_folder_is_restored_whole(desk):
    poem = desk.folder / "prompts/Writer/Poem"
    poem.mkdir(parents=True)
    (poem / "skprompt.txt").write_text("A poem.")
    (poem / "config.json").write_text('{"temperature": 0.5}')
    desk.ask("Quote {{Writer-Poem}}")
    assert desk.log("poem") == [(1, 1)]
    shutil.rmtree(poem.parent)
    assert desk.run("prompts", "restore", "Poem@1").status == 0
    assert json.loads((poem / "config.json").read_text()) == {"temperature": 0.5}


def test_a_branch_is_labelled_by_its_version_and_the_change(desk):
    desk.ask(ONE)
    desk.file.write_text(ONE.replace("kind", "firm"))
    desk.run("replay", "last", "--live")
    assert "support@2: “kind.” → “firm.”" in str(desk.run("traces", "--json").json)
