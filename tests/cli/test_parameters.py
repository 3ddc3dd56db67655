"""`ask` and `chat` read a plain command line themselves, and must read it as typer does."""

from contextlib import suppress
from inspect import signature
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

from workbench.cli.ask import ask
from workbench.cli.chat import chat
from workbench.cli.commands import build_app
from workbench.cli.parameters import read_plainly

ODD_WORDS = ["hi", "", " a ", "a=b", "-", "--", "-x", "--mod", "-h", "--help", ".", "é\udcff"]


@pytest.mark.parametrize("command", [ask, chat])
def test_what_is_read_without_typer_is_what_typer_reads(command):
    built = get_command(build_app(command.__name__)).commands[command.__name__]
    flags = [flag for each in built.params for flag in each.opts if flag.startswith("--")]
    word = st.sampled_from(ODD_WORDS) | st.sampled_from(flags)
    joined = st.tuples(st.sampled_from(flags), word).map("=".join)
    defaults = {name: each.default for name, each in signature(command).parameters.items()}
    compared = []

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.lists(word | joined, max_size=5))
    def check(words):
        if (ours := read_plainly(command, words)) is not None:
            with patch.object(built, "callback") as called, suppress(SystemExit):
                built.main(words, "workbench")
            theirs = {name: as_given(value) for name, value in called.call_args.kwargs.items()}
            assert {name: as_given(value) for name, value in (defaults | ours).items()} == theirs
            compared.append(words)

    check()
    assert len(compared) > 50


def as_given(value):
    """Below the command's function, typer holds a list as a tuple, and a path perhaps as text."""
    if isinstance(value, list | tuple):
        return list(value) or None
    return str(value) if isinstance(value, Path) else value


def test_a_usual_command_line_needs_no_typer():
    words = ["--set", "a=1", "Why?", "--json", "--set=b=2", "--trace", "t.json", "--model", "m"]
    assert read_plainly(ask, words) == {
        "text": "Why?",
        "set_keys": ["a=1", "b=2"],
        "as_json": True,
        "trace": Path("t.json"),
        "model": "m",
    }
