"""What a case with a `command` may say. A key that cannot reach the program is refused."""

from __future__ import annotations

from pathlib import Path

from workbench.core.errors import ConfigError
from workbench.core.patterns import user_pattern
from workbench.experiments.suites.format import CaseTable
from workbench.project.project import Project

_OF_A_PROGRAM = ("command", "ignore", "cwd", "stdin", "timeout")
_OF_ANY_CASE = ("name", "description", "run_tools", "judge_model", "expect")
_INSTEAD = {
    "input": "Put it in the command, or in stdin.",
    "stubs": "Its own tools run.",
    "model": "Change it in the program; judge_model names a judge's model.",
}


def check_program_keys(project: Project, table: CaseTable) -> None:
    given = [key for key, default in CaseTable.DEFAULTS.items() if getattr(table, key) != default]
    if not table.command:
        needless = [key for key in given if key in _OF_A_PROGRAM]
        for key in needless + ["expect.stdout"] * bool(table.expect and table.expect.stdout):
            raise ConfigError(f"{key} has no effect without a command.")
        return
    for key in given:
        if key not in (*_OF_A_PROGRAM, *_OF_ANY_CASE):
            instead = _INSTEAD.get(key, "Change it in the program.")
            raise ConfigError(f"{key} cannot reach the program that command runs. {instead}")
    if not table.command[0] or any("\0" in word for word in table.command):
        raise ConfigError("command must begin with a program's name, and hold no NUL character.")
    if not working_folder(project, table).is_dir():
        raise ConfigError(f"cwd names {working_folder(project, table)}, which is not a folder.")
    for pattern in table.ignore:
        try:
            user_pattern(pattern)
        except ValueError as error:
            raise ConfigError(f"ignore: {pattern!r} is not a regex ({error}).") from None


def working_folder(project: Project, table: CaseTable) -> Path:
    return project.root / (table.cwd or "")
