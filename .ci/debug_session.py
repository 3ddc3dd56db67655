"""Debug a program with an installed command, on a terminal: hold its tool call, go on, and quit.

Usage: python .ci/debug_session.py FOLDER, where FOLDER has `workbench` and its `python`.
"""

import json
import os
import pty
import select
import subprocess
import sys
import termios
from collections import deque
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.server import calls, says, serve

APP = """
from pathlib import Path
from openai import OpenAI

client, messages = OpenAI(), [{"role": "user", "content": "Refund order 7."}]

def ask():
    with client.chat.completions.stream(model="m", messages=messages) as stream:
        return stream.get_final_completion().choices[0].message

[call] = ask().tool_calls
Path("refunded").write_text(call.function.arguments)
function = {"name": call.function.name, "arguments": call.function.arguments}
messages.append({"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]})
messages.append({"role": "tool", "tool_call_id": call.id, "content": "done"})
print(ask().content.upper())
"""


def output_of(terminal):
    """Yield all that has been shown so far, each time that it grows."""
    shown = b""
    with suppress(OSError):  # how Linux reports that the other side has closed
        while select.select([terminal], [], [], 120)[0] and (more := os.read(terminal, 65536)):
            shown += more
            yield shown.decode(errors="replace")


def wait_for(output, *texts):
    shown = ""
    for shown in output:
        if all(text in shown for text in texts):
            return
    sys.exit(f"The screen never showed {texts}: {shown[-2000:]!r}")


def main(programs):
    workbench = programs / "workbench"
    Path("app.py").write_text(APP)
    with serve(calls("refund", order=7), says("Refunded.")) as server:
        command = ["debug", "--break", "tool:refund", "--upstream", server.url]
        command += ["--trace", "run.json", "--", programs / "python", "app.py"]
        process, terminal = pty.fork()
        if not process:
            termios.tcsetwinsize(0, (40, 140))
            variables = {"OPENAI_API_KEY": "unused", "TERM": "xterm-256color"}
            os.execve(workbench, [workbench, *command], os.environ | variables)
        output = output_of(terminal)
        wait_for(output, "go on")
        assert not Path("refunded").exists(), "The tool ran although its call was held."
        os.write(terminal, b"\r")
        wait_for(output, "REFUNDED.", "exited")
        os.write(terminal, b"q")
        deque(output, maxlen=0)
        assert os.waitpid(process, 0)[1] == 0
    replayed = json.loads(subprocess.check_output([workbench, "replay", "run.json", "--json"]))
    assert replayed["text"] == "Refunded.", replayed
    print("debug held the call, let it go on, and wrote the trace.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
