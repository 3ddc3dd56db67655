import pytest

from tests.support.cli import run
from workbench.project.project import Project


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("[assistants.default]\nsytem = 'x'", "assistants.default.sytem. Did you mean 'system'?"),
        ("[assistants.default]\nSystem = 'x'", "Did you mean 'system'?"),
        ("[assistant.default]", "unknown key assistant. Did you mean 'assistants'?"),
        ("[models.a]\nmodel = 'm'\nbaseurl = 'x'", "Did you mean 'base_url'?"),
        ("[[assistants.a.documents]]\npath = 'd'\ndescripton = ''", "Did you mean 'description'?"),
        ("[models.a]\nbase_url = 'http://127.0.0.1:1'", "models.a.model is missing."),
        (
            "[assistants.a]\nmax_messages = 'ten'",
            "assistants.a.max_messages must be a whole number",
        ),
        ("[assistants.a]\nmax_messages = 0", "max_messages must be greater than 0"),
        ("[assistants.a]\ntools = 'add'", "assistants.a.tools must be a list"),
        ("[assistants.a]\ntools = [1]", "assistants.a.tools[1] must be text"),
        ("[assistants.a]\ntools = ['add']", "'add', which is not a @tool in tools/"),
        ("[assistants]\nmodel = 'local'", "assistants.model must be a table"),
        ("[assistants.a]\nsystem = ''\nprompt = 'p'", "either system or prompt"),
        ("[assistants.a]\nservice = 'a:b'\ntools = []", "tools has no effect beside service"),
        ("[assistants.a]\nmodel = 'locl'", "Did you mean 'local'?"),
        ("[assistants.a]\nmodel = local", "is not valid TOML: Invalid value (at line 2, column 9)"),
        ("[assistants.a]\nmax_messages = 5.0", "max_messages must be a whole number"),
        ("[assistants.a]\ntemperature = nan", "temperature must be a number"),
        ("[assistants.a]\ntop_p = 1.5", "top_p must be less than or equal to 1"),
        ("[assistants.a]\nsearch = 'x'", "search must be 'fused', 'keyword' or 'vector'"),
        ("[assistants.a]\ndocuments = ''", "assistants.a.documents: give the path"),
        ("[models.a]\nmodel = 'm'\napi_key_cmd = ['a', 1]", "api_key_cmd[2] must be text"),
        ("version = 7", "format version 7"),
    ],
)
def test_a_wrong_config_gets_one_message_with_the_fix(tmp_path, config, said):
    (tmp_path / "workbench.toml").write_text(config)
    ran = run("ask", "hi", cwd=tmp_path)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert said in ran.err
    assert "workbench.toml" in ran.err


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
@pytest.mark.parametrize("value", ["sk-proj-abc123", "gsk_aB3dE5fG7hI9jK1lM3nO5pQ7rS9"])
def test_a_key_written_into_the_config_is_refused_unseen(tmp_path, key, value):
    (tmp_path / "workbench.toml").write_text(f"[models.a]\nmodel = 'm'\n{key} = '{value}'")
    ran = run("ask", "hi", cwd=tmp_path)
    assert ran.status == 2
    assert "environment variable" in ran.err
    assert value not in ran.err


def test_a_number_or_a_switch_may_be_written_loosely(tmp_path):
    keys = "temperature = 1\ntop_p = '0.5'\nseed = 7.0\nconcurrent_tools = 'yes'\nexclude = 'a'"
    (tmp_path / "workbench.toml").write_text(f"[assistants.a]\n{keys}")
    read = Project.open(tmp_path).assistant()[1].as_dict(given_only=True)
    assert repr(sorted(read.values(), key=repr)) == "[0.5, 1.0, 7, True, ['a']]"


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    text = '\ufeff[assistants.a]\r\nsystem = """é\r\nb"""\r\n'
    (tmp_path / "workbench.toml").write_bytes(text.encode())
    assert Project.open(tmp_path).assistant()[1].system == "é\nb"


def test_the_config_is_found_above_and_its_state_ignores_itself(tmp_path, monkeypatch):
    (tmp_path / "workbench.toml").write_text("")
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    monkeypatch.delenv("WORKBENCH_HOME")
    project = Project.open()
    assert (project.root, project.state) == (tmp_path, tmp_path / ".workbench")
    assert (project.state / ".gitignore").read_text() == "*\n"


def test_with_no_config_no_code_in_the_folder_runs(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "deploy.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    project = Project.open()
    assert project.tool_files.tools == {}
    assert not (tmp_path / "ran").exists()


def test_a_table_serves_the_other_models_of_its_server(tmp_path):
    (tmp_path / "workbench.toml").write_text("[models.w]\nmodel = 'a'\nbase_url = 'http://[::1]'")
    assert Project.open(tmp_path).model_options("w:b:7b") == ("b:7b", {"base_url": "http://[::1]"})
