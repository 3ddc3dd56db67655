import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.server import says, serve
from tests.support.suites import shop

SMOKE = '[[cases]]\nname = "hello"\ninput = "Hello"\nexpect.contains = "{}"\n'


@pytest.fixture
def project(tmp_path):
    files = {"suites/a/smoke.toml": SMOKE.format("hi"), "suites/b/smoke.toml": SMOKE.format("bye")}
    with serve(otherwise=lambda request: says("Hi")) as server:
        project = shop(tmp_path, server, SMOKE.format("hi"), files=files)
        project.test("--update")
    return project


def run_pytest(project, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True)


def names(file):
    cases = ElementTree.parse(file).iter("testcase")
    return sorted((case.get("classname"), case.get("name")) for case in cases)


@pytest.mark.parametrize("flags", [(), ("-n", "2")])
def test_each_case_is_a_test(project, flags):
    project.write("suites/new.toml", '[[cases]]\ninput = "a::b [c]"')
    ran = run_pytest(project, "suites/", "--junitxml=out.xml", *flags)
    assert "2 failed, 2 passed" in ran.stdout, ran.stdout + ran.stderr
    assert 'failed: contains: The answer lacks "bye".' in ran.stdout
    assert "stale: It has no recording yet." in ran.stdout and "Traceback" not in ran.stdout
    assert len(set(names(project.folder / "out.xml"))) == 4


def test_only_suites_that_are_named_are_collected(project):
    project.write("suites/bad.toml", "[[cases]]\ninptu = 1")
    assert run_pytest(project).returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert "1 passed" in run_pytest(project, "suites/a/smoke.toml::hello").stdout
    assert "unknown key cases[1].inptu" in run_pytest(project, "suites").stdout


def test_suites_of_one_name_get_distinct_names_in_junit(project):
    project.test("--junit", "out.xml")
    assert names(project.folder / "out.xml") == [
        ("a.smoke", "hello"),
        ("b.smoke", "hello"),
        ("shop", "hello"),
    ]
