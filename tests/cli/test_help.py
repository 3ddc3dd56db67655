import re

import pytest
from typer.main import get_command

from tests.support.cli import run
from workbench.cli.commands import build_app


def commands(command, words=()):
    yield words
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))


@pytest.mark.parametrize("words", list(commands(get_command(build_app()))), ids=" ".join)
def test_help_shows_no_python_type_and_no_inequality(words):
    ran = run(*words, "--help")
    assert ran.status == 0 and "Options:" in ran.out
    assert not re.findall(r"<[a-z][^<>\s]*>|list\[|\bx[<>]|[<=]x\b|\{[A-Z]+\}", ran.out)
    assert not re.findall(r"--[\w-]+ VALUE\s", ran.out), "give the option a metavar"


def test_ranges_and_choices_are_still_told():
    test, export = (" ".join(run(*words, "-h").out.split()) for words in (["test"], ["traces"]))
    assert "1 to 1000]" in test and "[1 or more]" in test and "PATH Suite files" in test
    assert "--status ok|failed|" in export
