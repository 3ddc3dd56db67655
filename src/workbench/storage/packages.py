"""Packages that only some features need, and the command that installs them."""

from __future__ import annotations

import sys
from importlib.util import find_spec

from workbench.core.shell import command_line

EXTRAS = {
    "mcp": ("mcp>=2.4",),
    "otel": (
        "opentelemetry-exporter-otlp-proto-http>=1.40",
        "opentelemetry-sdk>=1.40",
        "requests>=2.32.3",
    ),
    "postgres": ("psycopg[binary]>=3.1.18",),
}
"""What each extra brings. The packages are named, since this project is on no index."""


def needs_extra(extra: str) -> str:
    """Return the end of a sentence whose subject is the feature."""
    packages = EXTRAS[extra]
    return f"needs {', '.join(packages)} (the {extra} extra). Run: {install_command(*packages)}"


def install_command(*requirements: str) -> str:
    """Install into this very Python. An environment that uv made has no pip."""
    python = sys.executable
    if find_spec("pip"):
        words = [python, "-m", "pip", "install"]
    else:
        words = ["uv", "pip", "install", "--python", python]
    start = command_line(words)
    return " ".join([start, *(f'"{requirement}"' for requirement in requirements)])
