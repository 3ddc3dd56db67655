"""Running a program as if nothing stood between it and its terminal."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from workbench.core.concurrency import in_thread
from workbench.core.errors import UsageError

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_PASSED_ON = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".php", ".jar", ".go")


def pointed_at(addresses: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with `addresses` set, and exempt from any HTTP proxy."""
    changed = {**environment, **addresses}
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        exempt = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
        if exempt != "*":
            changed["no_proxy"] = changed["NO_PROXY"] = f"{exempt},127.0.0.1".lstrip(",")
    return changed


def program_name(command: Sequence[str], cwd: Path = Path()) -> str:
    """Return the script's name, else the program's. The other arguments may hold keys."""
    scripts = (word for word in command if word.endswith(_SCRIPTS) and os.path.isfile(cwd / word))
    return Path(next(scripts, command[0])).name


def start_program(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """`options` are those of `Popen`. A program that cannot be started is a UsageError."""
    name, folder = command[0], options.get("cwd")
    is_path = os.path.basename(name) != name
    # On Windows, `which` finds npm.cmd.
    program = os.path.join(folder, name) if folder and is_path else shutil.which(name) or name
    try:
        return subprocess.Popen(command, executable=program, **options)
    except OSError as error:
        raise UsageError(f"Cannot run {name}: {error.strerror or error}.") from None


def shell_status(returncode: int) -> int:
    """As in a shell, it is 128 plus the signal if one ended the program."""
    return returncode if returncode >= 0 else 128 - returncode


async def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return the program's `shell_status`."""
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def send(number: int) -> None:
        if children:
            children[0].send_signal(number)
        else:
            early.append(number)

    with _signals_going_to(send):
        child = start_program(command, env=environment, close_fds=False)
        children.append(child)
        for number in early:
            send(number)
        try:
            status = await in_thread(child.wait)
        except asyncio.CancelledError:
            child.kill()
            raise
    return shell_status(status)


@contextmanager
def _signals_going_to(send: Callable[[int], None]) -> Iterator[None]:
    def pass_on(number: int, frame: object) -> None:
        # The terminal sends Ctrl+C to the program too, and a second one often means "at once".
        if signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_the_keyboard():
            send(number)

    names = _PASSED_ON if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # What we were told to ignore, as by nohup, the program inherits only if it stays so.
    heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in heard}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
