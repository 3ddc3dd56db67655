"""A forked child has none of the parent's threads, and must not wait for them."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
from tests.support.server import HANG, delta, serve
from tests.support.services import Chat
from workbench import UsageError, ai_service, chat_model

with serve([delta(content="hi"), HANG]) as server:
    stream = ai_service(Chat, model=chat_model("m", base_url=server.url)).stream("go")
    assert next(iter(stream)) == "hi"
    if os.fork() == 0:
        try:
            with stream:
                list(stream)
        except UsageError as error:
            print(error.code, flush=True)
        os._exit(0)
    os.wait()
    print(stream.done)
    stream.cancel()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_running_stream_goes_on_only_in_the_parent(pytestconfig):
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, timeout=60)
    assert done.stdout.split() == [b"forked", b"False"], done.stderr
