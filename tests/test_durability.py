"""Nothing is lost. benchmarks/durability.py runs the first two at full size."""

import os
import resource
import signal
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import pytest

from tests.support.cli import run, write_project
from tests.support.durability import project_in, write_at_once
from tests.support.kills import SUBJECTS, Workflow, kill_at_random
from tests.support.server import says, serve

ASSISTANT = 'documents = ["notes.md"]\nsearch = "keyword"'


@pytest.mark.parametrize("subject", SUBJECTS)
def test_kills_at_random_moments_lose_no_finished_step(tmp_path, subject):
    assert len(list(islice(kill_at_random(tmp_path, subject), 2))) == 2


DIES_AFTER_A_COMMIT = """
import os, signal
from contextlib import contextmanager
from workbench.storage.sqlite import Database
from workbench.traces import journal

journal._DELAY_SECONDS = 3600  # so that every run has the same commits
writing, left = Database.writing, [{commits}]

@contextmanager
def counted(*arguments, **options):
    with writing(*arguments, **options) as connection:
        yield connection
    left[0] -= "write" in open("started.log").read()
    if not left[0]:
        os.kill(os.getpid(), signal.SIGKILL)

Database.writing = counted
"""


def test_a_kill_after_any_commit_of_a_paused_workflow_leaves_a_true_status(tmp_path):
    states = set()
    with project_in(tmp_path) as server:
        subject = Workflow(tmp_path, server)
        for commits in count(1):
            (tmp_path / "started.log").write_text("")
            prelude = DIES_AFTER_A_COMMIT.format(commits=commits)
            with subject.start(f"q{commits}x", prelude) as command:
                assert command.wait() in (0, -signal.SIGKILL), command.shown
            states.add(subject.check(f"q{commits}x"))
            if not command.status:
                break
    assert states == {"interrupted", "interrupted but resumable", "paused", "ok"}


def test_processes_that_write_at_once_lose_nothing(tmp_path):
    assert write_at_once(tmp_path, 4, 1) == 4


@pytest.fixture
def project(tmp_path):
    """It holds one finished turn, in the state and in t.json."""
    with serve(says("One."), otherwise=says("Two." * 20_000)) as server:
        write_project(tmp_path, server.url, assistant=ASSISTANT, files={"notes.md": "A fact."})
        assert (
            in_process(tmp_path, "ask", "fact", "--conversation", "c", "--trace", "t.json")[0] == 0
        )
        yield tmp_path


def in_process(folder, *words, before=None):
    command = [sys.executable, "-B", "-c", "from workbench.cli import main; main()", *words]
    ran = subprocess.run(command, cwd=folder, input=b"", capture_output=True, preexec_fn=before)
    return ran.returncode, ran.stdout.decode(), ran.stderr.decode()


def state(name):
    return next(Path(os.environ["WORKBENCH_HOME"]).glob(name))


def test_a_full_disk_is_named_and_overwrites_nothing(project):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    saved = (project / "t.json").read_bytes()
    words = "ask", "More", "--conversation", "c", "--trace", "t.json"
    status, out, err = in_process(project, *words, before=fill_disk)
    assert status == 2 and "free space" in err and "Cannot write t.json" in err
    assert out.startswith("Two.")  # it was paid for, so it is shown
    assert (project / "t.json").read_bytes() == saved and not list(project.glob(".t.json*"))
    assert "One." in run("replay", "c", "--plain", cwd=project).out
    assert run("ask", "Again", "--conversation", "c", cwd=project).status == 0


@pytest.mark.parametrize("name", ["traces.db", "memory.db", "index/*.db"])
def test_a_damaged_database_is_named_and_left_as_it_is(project, name):
    path = state(name)
    for log in path.parent.glob(f"{path.name}-???"):
        log.unlink()
    path.write_bytes(damaged := b"not a database " * 100)
    _, _, err = in_process(project, "ask", "fact", "--conversation", "c")
    assert str(path) in err and "Move it away" in err and "Traceback" not in err
    assert path.read_bytes() == damaged


def test_a_state_folder_that_cannot_be_made_is_named_with_the_fix(project, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HOME", str(project / "t.json" / "state"))
    ran = run("ask", "fact", cwd=project)
    assert ran.status == 2 and "t.json/state" in ran.err and "WORKBENCH_HOME" in ran.err
