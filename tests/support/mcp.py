"""Running the server of mcp_server.py, and watching processes."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

COMMAND = [sys.executable, "-I", str(Path(__file__).with_name("mcp_server.py"))]
UNTIDY = [sys.executable, "-I", str(Path(__file__).with_name("untidy_mcp_server.py"))]
TABLE = f"[mcp.shop]\ncommand = {json.dumps(COMMAND)}\n"
KEY = "open sesame, shop"


@contextmanager
def http_server(port=0):
    """Give the process, which has the attributes `port` and `url`."""
    command, env = [*COMMAND, "http", str(port)], {**os.environ, "SHOP_KEY": KEY}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        try:
            process.port = int(process.stdout.readline())
            process.url = f"http://127.0.0.1:{process.port}/mcp"
            yield process
        finally:
            process.kill()


def is_running(pid):
    """An ended process that nobody has collected yet does not count."""
    status = Path(f"/proc/{pid}/stat")
    try:
        os.kill(pid, 0)
        return not Path("/proc/self").exists() or ") Z " not in status.read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False


async def until(condition):
    async with asyncio.timeout(40):
        while not condition():
            await asyncio.sleep(0.02)
