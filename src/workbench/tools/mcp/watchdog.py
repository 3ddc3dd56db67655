"""A script that runs a server, and ends its process group when the server or the workbench ends.

    python watchdog.py WORKBENCH_PID PROGRAM [ARGUMENT]...

A killed workbench cleans nothing up, and a busy server does not notice that its input has closed.
This leads a process group of its own, and imports nothing of the package, so it starts at once.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

STATUS_MARK = "\x1eworkbench-exit-status:"
_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.1


def main(owner: int, command: list[str]) -> None:
    if sys.platform == "win32":
        sys.exit("Windows has no process groups.")
    if os.getpgrp() != os.getpid():
        sys.exit("The watchdog must lead its own process group.")
    signal.signal(signal.SIGTERM, lambda *_: None)  # unlike ignoring it, this is not inherited
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    os.close(0)  # the pipes close when the server lets go of them
    os.close(1)
    while os.getppid() == owner and not _ends(server, _POLL_SECONDS):
        pass
    if _ends(server, _GRACE_SECONDS):
        with suppress(OSError):
            os.write(2, f"\n{STATUS_MARK}{server.returncode}\n".encode())
    os.killpg(0, signal.SIGTERM)
    _ends(server, _GRACE_SECONDS)
    time.sleep(_POLL_SECONDS)  # for what the server started
    os.killpg(0, signal.SIGKILL)


def _ends(server: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)
    return server.returncode is not None


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
