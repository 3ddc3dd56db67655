"""`workbench doctor`."""

from __future__ import annotations

import sys

import typer

from workbench.cli import options
from workbench.cli.output import print_json
from workbench.core.errors import UsageError

_MARKS = {"ok": ("✓ ", "green"), "warning": ("! ", "yellow"), "failed": ("✗ ", "red")}


def doctor(config: options.ConfigOption = None, as_json: options.JsonOption = False) -> None:
    """Check the config, keys, servers and tools. No tokens are spent.

    \b
    Example:
      workbench doctor
    """
    from contextlib import closing

    from workbench.core.concurrency import run_sync
    from workbench.project.loading.health import HealthCheck, examine
    from workbench.project.project import Project
    from workbench.reports.printer import Printer

    try:
        project = Project.open(config)
    except UsageError as error:
        findings, status = [HealthCheck("config", "failed", str(error))], 2
    else:
        with closing(project):
            findings = run_sync(examine(project))
        status = int(any(finding.status == "failed" for finding in findings))
    if as_json:
        print_json({"checks": [vars(finding) for finding in findings]})
    else:
        width = max(len(finding.subject) for finding in findings) + 2
        rows = (
            [_MARKS[item.status], (item.subject.ljust(width), "bold"), (item.message, "")]
            for item in findings
        )
        Printer(sys.stdout).print(*rows)
    raise typer.Exit(status)
