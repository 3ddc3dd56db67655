import json
import socket
import subprocess
import sys

import pytest

from tests.support.cli import run, write_project
from tests.support.server import calls, error, says, serve
from workbench.traces.file import load_trace

LOGGED = '''from pathlib import Path
from workbench import tool


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    with open(Path(__file__).parents[1] / "ran.log", "a") as log:
        log.write(f"{a}+{b} ")
    return a + b
'''


@pytest.fixture
def server():
    with serve(calls("add", a=1, b=2, usage=(9, 2)), says("It is", " 3.", usage=(20, 3))) as server:
        yield server


@pytest.fixture
def project(tmp_path, server):
    """A project with one recorded turn in t.json, which called a tool."""
    folder = tmp_path / "project"
    write_project(
        folder, server.url, assistant='system = "Be brief."', files={"tools/sums.py": LOGGED}
    )
    asked = run("ask", "1+2?", "--trace", "t.json", "--conversation", "sums", cwd=folder)
    assert asked.status == 0, asked.err
    server.requests.clear()
    return folder


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_turn(path, **input):
    document = json.loads(path.read_text())
    document["events"][0]["input"].update(input)
    path.write_text(json.dumps(document))


def tool_runs(project):
    return (project / "ran.log").read_text().split()


class TestPlaying:
    def test_a_file_an_id_and_last_give_the_same_summary(self, project, elsewhere):
        summary = run("replay", project / "t.json", "--json", cwd=elsewhere).json
        assert (summary["text"], summary["usage"]["input_tokens"]) == ("It is 3.", 29)
        for reference in ("last", summary["id"][:6], "sums"):
            assert run("replay", reference, "--json", cwd=project).json == summary

    def test_it_prints_when_there_is_no_terminal_and_reads_no_config(self, project):
        (project / "workbench.toml").write_text("broken [")
        played = run("replay", "last", cwd=project)
        assert played.status == 0
        assert "add(a=1, b=2) → 3" in played.out
        assert "It is 3." in played.out

    def test_steps_are_listed_by_address(self, project):
        lines = run("replay", "t.json", "--steps", cwd=project).out.splitlines()
        assert any(line.startswith("turn1/tool:add#0") and line.endswith("→ 3") for line in lines)

    def test_an_interrupted_turn_says_so(self, project):
        document = json.loads((project / "t.json").read_text())
        document["events"] = document["events"][:6]
        (project / "cut.json").write_text(json.dumps(document))
        assert "Interrupted" in run("replay", "cut.json", cwd=project).out
        assert (
            run("replay", "cut.json", "--json", cwd=project).json["error"]["code"] == "interrupted"
        )
        assert run("replay", "cut.json", "--check", cwd=project).status == 0

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["missing.json"], "Cannot read missing.json"),
            (["zzz"], "No stored trace has an id that starts with 'zzz'"),
            (["workbench.toml"], "workbench.toml is not"),
            (["t.json", "--system", "x"], "--system is for a rerun"),
            (["t.json", "--check", "--run-tools"], "Add --live"),
            (["t.json", "--check", "--live"], "only one of"),
            (["t.json", "--turn", "2"], "has only 1"),
            (["t.json", "--live", "--from", "chat#7"], "no step 'chat#7'. Known:"),
            (["t.json", "--live", "--result", "chat=1"], "not a tool call"),
            (["t.json", "--live", "--trace", "./t.json"], "never changes its original"),
        ],
    )
    def test_bad_usage(self, project, arguments, message):
        ran = run("replay", *arguments, "--json", cwd=project)
        assert (ran.status, ran.json["status"]) == (2, "failed")
        assert message in ran.err


class TestCheck:
    def test_unchanged_it_passes_with_no_key_socket_tool_or_write(self, project, monkeypatch):
        edit(project / "workbench.toml", 'model = "m"', 'model = "m"\napi_key_env = "UNSET_KEY"')
        stored = run("traces", "--json", cwd=project).json
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a socket was opened"))

        checked = run("replay", "t.json", "--check", cwd=project)
        assert checked.status == 0, checked
        assert "not checked: turn1/tool:add#0" in checked.out
        assert tool_runs(project) == ["1+2"]
        assert run("traces", "--json", cwd=project).json == stored

    def test_it_loads_no_model_code(self, project):
        edit_turn(project / "t.json", overrides={"model": "local"})
        script = (
            "import sys, contextlib; from workbench.cli import main\n"
            "with contextlib.suppress(SystemExit): main(['replay', 't.json', '--check'])\n"
            "print([m for m in ('openai', 'xllamacpp', 'numpy', 'textual') if m in sys.modules])"
        )
        ran = subprocess.run(
            [sys.executable, "-c", script], cwd=project, capture_output=True, text=True
        )
        assert ran.stdout.startswith("✓ Same as recorded"), ran
        assert ran.stdout.endswith("[]\n")

    @pytest.mark.parametrize(
        ("file", "old", "new", "step", "shown"),
        [
            ("workbench.toml", "Be brief.", "Be kind.", "turn1/prompt#0", "+ Be kind."),
            ("tools/sums.py", "two numbers", "two integers", "turn1/chat#0", "two integers"),
            ("workbench.toml", "system =", "seed = 7\nsystem =", "turn1/chat#0", "setting seed"),
            (
                "workbench.toml",
                "system =",
                'output_guardrails = [{ kind = "regex", require = "OK" }]\nsystem =',
                "turn1/guardrail:regex#0",
                "added",
            ),
        ],
    )
    def test_an_edit_fails_it_at_its_own_step(self, project, server, file, old, new, step, shown):
        edit(project / file, old, new)
        checked = run("replay", "t.json", "--check", cwd=project)
        assert checked.status == 1, checked
        assert f"Differs at {step}\n" in checked.out
        assert shown in checked.out
        summary = run("replay", "t.json", "--check", "--json", cwd=project).json
        assert (summary["passed"], summary["diff"]["first"], server.requests) == (False, step, [])

    def test_a_conversation_with_toggles_and_a_failure_passes(self, project, server):
        server.replies += [says("Two."), error(400, "No more."), says("Four.")]
        for flags in (["--no-tools", "--system", "Other."], [], ["--no-memory"]):
            run("ask", "More?", "--conversation", "sums", *flags, cwd=project)
        checked = run("replay", "sums", "--check", cwd=project)
        assert checked.status == 0, checked
        assert "4 turns" in checked.out
        failed = run("replay", "sums", "--check", "--turn", "3", "--json", cwd=project)
        assert (failed.status, failed.json["status"]) == (0, "failed")

    def test_changed_documents_are_searched_again(self, project, server):
        edit(
            project / "workbench.toml",
            "system =",
            'documents = ["d"]\nsearch = "keyword"\nsystem =',
        )
        (project / "d").mkdir()
        (project / "d/policy.md").write_text("Refunds take 14 days.")
        server.replies.append(says("14 days."))
        run("ask", "Refunds?", cwd=project)
        (project / "d/other.md").write_text("Nothing of interest.")
        assert run("replay", "last", "--check", cwd=project).status == 0
        edit(project / "d/policy.md", "14", "thirty")
        checked = run("replay", "last", "--check", cwd=project)
        assert "Differs at turn1/retrieval#0/retriever:documents#0" in checked.out
        assert "+ Refunds take thirty days." in checked.out

    def test_with_no_project_it_says_what_it_needs(self, project, elsewhere):
        checked = run("replay", project / "t.json", "--check", cwd=elsewhere)
        assert checked.status == 2
        assert "--config" in checked.err


class TestLive:
    def test_unchanged_it_asks_nothing(self, project, server):
        assert "No differences" in run("replay", "t.json", "--live", cwd=project).out
        assert server.requests == []

    def test_a_new_prompt_is_sent_and_the_diff_shown(self, project, server):
        original = (project / "t.json").read_bytes()
        server.replies += [calls("add", b=2, a=1, call_id="other0001"), says("It is three.")]
        ran = run(
            "replay", "t.json", "--live", "--system", "Words.", "--trace", "n.json", cwd=project
        )

        assert ran.status == 0, ran
        assert "- It is 3." in ran.out
        assert "+ It is three." in ran.out
        assert server.requests[1]["messages"][0]["content"] == "Words."
        assert (tool_runs(project), (project / "t.json").read_bytes()) == (["1+2"], original)
        assert run("replay", "n.json", "--check", cwd=project).status == 0

        branch, turn = run("traces", "--json", cwd=project).json["traces"]
        assert (branch["origin"], branch["label"]) == (turn["id"], "system “Words.”")
        server.replies.append(says("Still 3."))
        run("ask", "And?", "--conversation", "sums", cwd=project)
        history = [message["content"] for message in server.requests[-1]["messages"]]
        assert (len(history), history[-2]) == (6, "It is 3.")

    def test_from_a_step(self, project, server):
        server.replies.append(says("Three."))
        ran = run("replay", "t.json", "--live", "--from", "chat#1", "--json", cwd=project)
        assert (ran.json["text"], len(server.requests)) == ("Three.", 1)

    def test_a_tool_result_can_be_replaced(self, project, server):
        server.replies.append(says("It is 42."))
        run("replay", "t.json", "--live", "--result", "tool:add=42", cwd=project)
        assert [request["messages"][-1]["content"] for request in server.requests] == ["42"]

    def test_a_new_tool_call_needs_the_flag(self, project, server):
        server.replies += [calls("add", a=5, b=5), calls("add", a=5, b=5), says("10")]
        refused = run("replay", "t.json", "--live", "--message", "5+5?", cwd=project)
        assert (refused.status, tool_runs(project)) == (1, ["1+2"])
        assert "--run-tools" in refused.out
        allowed = run("replay", "t.json", "--live", "--message", "5+5?", "--run-tools", cwd=project)
        assert (allowed.status, tool_runs(project)) == (0, ["1+2", "5+5"])

    def test_another_server_with_the_same_model_name_is_asked(self, project):
        with serve(says("Three, I guess.")) as other:
            with open(project / "workbench.toml", "a") as config:
                config.write(f'[models.other]\nbase_url = "{other.url}"\nmodel = "m"\n')
            ran = run("replay", "t.json", "--live", "--model", "other", "--json", cwd=project)
        assert ran.json["text"] == "Three, I guess."

    def test_each_turn_reruns_on_its_recorded_history(self, project, server):
        server.replies += [says("Yes."), says("New one."), says("New two.")]
        run("ask", "Sure?", "--conversation", "sums", cwd=project)
        run("replay", "sums", "--live", "--no-tools", cwd=project)
        assert "tools" not in server.requests[-1]
        assert [m["content"] for m in server.requests[-1]["messages"][-2:]] == ["It is 3.", "Sure?"]

    def test_with_no_project_it_uses_the_recorded_messages_and_schemas(
        self, project, server, elsewhere
    ):
        (elsewhere / "workbench.toml").write_text(
            f'[models.mine]\nbase_url = "{server.url}"\nmodel = "m"\n'
        )
        server.replies += [calls("add", a=1, b=2), says("Three."), calls("add", a=7, b=7)]
        ran = run("replay", project / "t.json", "--live", "--system", "Words.", cwd=elsewhere)
        assert (ran.status, "+ Three." in ran.out, "removed" in ran.out) == (0, True, False), ran
        assert server.requests[0]["tools"][0]["function"]["description"] == "Add two numbers."
        assert server.requests[1]["messages"][-1]["content"] == "3"

        ran = run(
            "replay", project / "t.json", "--live", "--from", "chat", "--run-tools", cwd=elsewhere
        )
        assert (ran.status, "tools/ has no add" in ran.out) == (1, True)

    def test_with_no_config_at_all_an_unchanged_trace_is_reused(self, project, elsewhere):
        ran = run("replay", project / "t.json", "--live", "--json", cwd=elsewhere)
        assert (ran.status, ran.json["diff"]["same"]) == (0, True), ran


class TestAStrangersTrace:
    def test_its_target_is_not_imported(self, project, server):
        (project / "trap.py").write_text("open('imported', 'w').close()")
        edit_turn(project / "t.json", target="trap:service", assistant="theirs")
        checked = run("replay", "t.json", "--check", cwd=project)
        assert (checked.status, "--target" in checked.err) == (2, True)
        assert run("replay", "t.json", "--live", cwd=project).status == 0
        assert not (project / "imported").exists()

    @pytest.mark.parametrize("model", ["mock:costly", "theirs.gguf"])
    def test_its_model_and_prompt_are_only_names(self, project, server, model):
        (project / "private.md").write_text("Private notes.")
        edit_turn(project / "t.json", overrides={"model": model, "prompt": "private.md"})
        server.replies.append(says("Mine."))
        again = "replay", "t.json", "--live", "--from", "turn1"
        assert "is not in prompts/" in run(*again, cwd=project).err
        assert run(*again, "--system", "Be brief.", cwd=project).status == 1
        assert server.requests == []
        run(*again, "--system", "Be brief.", "--model", "mock", cwd=project)
        assert [(r["model"], r["messages"][0]["content"]) for r in server.requests] == [
            ("m", "Be brief.")
        ]


def test_diff(project, server):
    server.replies.append(says("It is three.", usage=(5, 4)))
    run("ask", "1+2?", "--no-tools", cwd=project)
    shown = run("diff", "t.json", "last", cwd=project)
    assert (shown.status, "- turn1/tool:add#0  removed" in shown.out) == (0, True)
    data = run("diff", "t.json", "last", "--json", cwd=project).json
    assert (data["same"], data["before"]["input_tokens"], data["after"]["input_tokens"]) == (
        False,
        29,
        5,
    )
    assert run("diff", "t.json", "last", "--exit-code", cwd=project).status == 1
    assert run("diff", "t.json", "sums", "--exit-code", cwd=project).status == 0


async def test_chatting_on_from_a_trace_leaves_its_conversation_alone(project, server):
    from workbench.project.project import Project
    from workbench.rerun.engine import chat_from

    opened, trace = Project.open(project), load_trace(project / "t.json")
    conversation = chat_from(opened, trace, "turn1")
    server.replies.append(says("6"))
    await conversation.send("Double it.")
    assert [m["content"] for m in server.requests[0]["messages"][-3:]] == [
        "3",
        "It is 3.",
        "Double it.",
    ]
    assert len(opened.traces.conversation("sums").turns) == 1
