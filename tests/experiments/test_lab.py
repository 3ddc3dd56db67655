import pytest

from tests.support.cli import run, write_project
from tests.support.server import error, says, serve
from workbench.core.errors import ArgumentError, FileError, TemplateError
from workbench.core.overrides import Overrides
from workbench.experiments.lab.draft import Draft, create_prompt
from workbench.experiments.lab.preview import preview_of
from workbench.project.project import Project

NO_SERVER = "http://127.0.0.1:9/v1"  # never contacted


def draft_of(folder, text, url=NO_SERVER, **options):
    write_project(folder, url, files={"prompts/p.md": ""})
    (folder / "prompts" / "p.md").write_bytes(text.encode())
    return Draft(Project(folder / "workbench.toml"), "p", **options)


async def previewed(draft):
    return "|".join(message.text for message in (await preview_of(draft)).messages)


async def test_the_preview_runs_nothing_and_reuses_the_last_runs_results(tmp_path):
    with serve(says("One"), error(400, "Refused")) as server:
        draft = draft_of(tmp_path, "{{a}}{{#if loud}}!{{/if}} {{sums-add a 2}}", server.url)
        assert await previewed(draft) == "‹a› ‹sums.add›"
        draft.values["a"] = "1"
        await draft.run()
        assert await previewed(draft) == "1 3"
        assert run("replay", "last", "--check", cwd=tmp_path).status == 0
        draft.values["a"] = "5"
        assert await previewed(draft) == "5 ‹sums.add›"
        await draft.run()
    assert [(ran.status, ran.text) for ran in draft.runs] == [("ok", "One"), ("failed", None)]


async def test_a_broken_text_keeps_the_last_variables(tmp_path):
    draft = draft_of(tmp_path, "{{b}} {{a}}")
    await preview_of(draft)
    draft.texts[draft.files.template] += " {{"
    assert "p.md:1:13: This tag is never closed" in (await preview_of(draft)).problem
    assert [variable.name for variable in draft.variables] == ["b", "a"]


def test_saving_keeps_comments_line_endings_and_the_byte_order_mark(tmp_path):
    draft = draft_of(tmp_path, "\ufeff---\r\n# why\r\ntemperature: 0  # cold\r\n---\r\nHi\r\n")
    draft.change_setting("temperature", "0,5")
    draft.change_setting("model_id", "mock:big")
    with pytest.raises(TemplateError, match="at least 1"):
        draft.change_setting("max_tokens", "0")
    with pytest.raises(ArgumentError, match="must be a number"):
        draft.change_setting("max_tokens", "many")
    assert (draft.is_modified, draft.opened().model_name) == (True, "mock:big")
    draft.save()
    assert draft.files.path.read_bytes().decode() == (
        '\ufeff---\r\n# why\r\ntemperature: 0.5  # cold\r\nmodel_id: "mock:big"\r\n---\r\nHi\r\n'
    )
    assert not draft.is_modified


def test_what_was_saved_elsewhere_is_taken_up_but_never_over_edits(tmp_path):
    draft = draft_of(tmp_path, "one")
    path = draft.files.path
    path.write_text("two")
    assert (draft.take_up_saved(), draft.texts[path]) == (True, "two")
    draft.texts[path] = "mine"
    path.write_text("theirs")
    assert not draft.take_up_saved()
    with pytest.raises(FileError, match="has changed since"):
        draft.save()
    assert path.read_text() == "theirs"
    draft.save(overwrite=True)
    assert path.read_text() == "mine"


def test_the_chats_model_answers_unless_the_prompt_names_its_own(tmp_path):
    assert draft_of(tmp_path, "a", chat=Overrides(model="mock:x")).opened().model_name == "mock:x"
    named = draft_of(tmp_path, "---\nmodel: mock\n---\na", chat=Overrides(model="mock:x"))
    assert named.opened().model_name == "mock"


async def test_a_new_prompt_stays_inside_the_prompts_folder(tmp_path):
    project = Project(write_project(tmp_path, NO_SERVER) / "workbench.toml")
    draft = Draft(project, create_prompt(project, "Writer/short"))
    assert draft.files.path == tmp_path / "prompts" / "Writer" / "short.md"
    assert "‹input›" in await previewed(draft)
    with pytest.raises(ArgumentError, match="cannot name a prompt"):
        create_prompt(project, "../outside")
