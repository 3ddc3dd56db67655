"""The rules of Windows are tried here by claiming to be there."""

import random
import subprocess
import sys

import pytest

from workbench.core.shell import command_line, split_command_line


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")


def test_windows_gets_double_quotes_and_plain_backslashes(windows):
    words = ["replay", r"runs\a.json", r"C:\My runs\b.json", r"(a|b)\d+", ""]
    assert command_line(words) == r'replay runs\a.json "C:\My runs\b.json" "(a|b)\d+" ""'


def test_a_quoted_path_on_windows_loses_its_quotes(windows):
    line = r'"C:\Program Files\Code\code.cmd" --wait \\host\O' + "'Brien"
    words = [r"C:\Program Files\Code\code.cmd", "--wait", "\\\\host\\O'Brien"]
    assert split_command_line(line) == words


@pytest.mark.parametrize("platform", ["win32", "linux"])
def test_what_is_printed_is_read_back(monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    chance = random.Random(0)
    for _ in range(500):
        words = ["".join(chance.choices("a \\\"'#&é", k=chance.randrange(6))) for _ in range(3)]
        assert split_command_line(command_line(words)) == words
        if platform == "win32":
            assert split_command_line(subprocess.list2cmdline(words)) == words
