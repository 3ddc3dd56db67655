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

from workbench.core.errors import UsageError
from workbench.core.running import in_thread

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


async def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Return the program's exit status: as in a shell, 128 plus the signal if one ended it."""
    program = shutil.which(command[0]) or command[0]  # on Windows this finds npm.cmd
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def send(number: int) -> None:
        if children:
            children[0].send_signal(number)
        else:
            early.append(number)

    with _signals_going_to(send):
        try:
            child = subprocess.Popen(command, executable=program, env=environment, close_fds=False)
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror or error}.") from None
        children.append(child)
        for number in early:
            send(number)
        try:
            status = await in_thread(child.wait)
        except asyncio.CancelledError:
            child.kill()
            raise
    return status if status >= 0 else 128 - status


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
