"""Run the `workbench` command inside the test's process."""

import io
import json
import re
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from workbench.cli import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments, cwd=None, stdin=""):
    """Run a command in the folder `cwd`, with `stdin` (text or bytes) piped in."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    piped = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with (
        chdir(cwd or Path.cwd()),
        redirect_stdout(out),
        redirect_stderr(err),
        patch.object(sys, "stdin", piped),
    ):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code or 0
    return Ran(status, out.getvalue(), err.getvalue())


SUMS = '''from workbench import tool


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''


def write_project(folder, url, *, model="", assistant="", files=None):
    """Write a project whose default assistant talks to the server at `url`, with a tool `add`."""
    config = (
        f'[models.mock]\nbase_url = "{url}"\nmodel = "m"\n{model}\n'
        f'[assistants.default]\nmodel = "mock"\n{assistant}\n'
    )
    for name, text in {"workbench.toml": config, "tools/sums.py": SUMS, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def point_at(server, project):
    """Put the server's address in place of each one in a stored project's config."""
    config = project / "workbench.toml"
    config.write_text(re.sub(r'http://[^"]+', server.url, config.read_text("utf-8")), "utf-8")
