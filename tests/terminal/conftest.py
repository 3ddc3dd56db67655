from contextlib import ExitStack

import pytest

from tests.support.cli import write_project
from tests.support.server import serve

PRELUDE = """
import asyncio, ctypes, multiprocessing, os, subprocess, sys, threading, time
from contextlib import suppress
from pathlib import Path
from workbench import tool
"""


@pytest.fixture
def project(tmp_path):
    """Write a project with these tools, and return the server that gives these replies."""
    with ExitStack() as cleanup:

        def write(tools, *replies, files=None, **tables):
            server = cleanup.enter_context(serve(*replies))
            files = {"tools/sums.py": PRELUDE + tools, **(files or {})}
            write_project(tmp_path, server.url, files=files, **tables)
            return server

        yield write
