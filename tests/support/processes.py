"""The `workbench` command as a real process, with pipes or on a terminal of its own.

Each is forked from one that has only done the imports, which are most of a short command's time.
"""

import fcntl
import multiprocessing
import os
import runpy
import select
import struct
import sys
import termios
import threading
import time
from contextlib import suppress
from multiprocessing import reduction

from workbench.cli import main

_PATIENCE_SECONDS = 60
_forks = multiprocessing.get_context("forkserver")
_PRELOADED = """
    cli.ask cli.chat cli.debug cli.record cli.test cli.suite_runs cli.app terminal.streams
    repl.editor repl.loop tui.launch tui.chat.screen tui.debug.screen interop.proxy.debugger
    experiments.suites.live project.loaded_assistant project.paused_turns project.loading.retrieval
    agents models.wire.chat transport.direct tools.signatures rag.stores.sqlite
"""
_forks.set_forkserver_preload([__name__, *(f"workbench.{name}" for name in _PRELOADED.split())])


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"It never happened. {explain()}"
        time.sleep(0.005)
    return result


class Command:
    """`words` are the arguments of `workbench`, or the name of a Python script and its own.

    `shown` is what has reached the terminal, or else standard error. `out` is standard output.
    """

    def __init__(self, folder, *words, terminal=False):
        self._written = {1: bytearray(), 2: bytearray()}
        if terminal:
            self.terminal, theirs = os.openpty()
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
            ours, given = {2: self.terminal}, [theirs] * 3
        else:
            (out, their_out), (err, their_err) = os.pipe(), os.pipe()
            ours, given = {1: out, 2: err}, [os.open(os.devnull, os.O_RDONLY), their_out, their_err]
        self._ours, self._is_open = ours, True
        environment = {**os.environ, "TERM": "xterm-256color"}
        arguments = str(folder), list(map(str, words)), environment, list(map(_Passed, given))
        self._process = _forks.Process(target=_become, args=arguments)
        self._process.start()
        for descriptor in set(given):
            os.close(descriptor)
        self._readers = [threading.Thread(target=self._read, args=item) for item in ours.items()]
        for reader in self._readers:
            reader.daemon = True
            reader.start()

    def _read(self, number, descriptor):
        with suppress(OSError):
            while self._is_open:
                if select.select([descriptor], [], [], 0.1)[0]:
                    if not (data := os.read(descriptor, 65536)):
                        return
                    self._written[number] += data

    @property
    def out(self):
        return self._written[1].decode(errors="replace")

    @property
    def shown(self):
        return self._written[2].decode(errors="replace")

    @property
    def status(self):
        return self._process.exitcode

    def wait_until(self, condition):
        return wait_until(condition, lambda: f"Status {self.status}: {self.shown[-3000:]!r}")

    def wait_for(self, text):
        self.wait_until(lambda: text in self.shown or not self._readers[-1].is_alive())
        assert text in self.shown

    def type(self, text):
        os.write(self.terminal, text.encode())

    def hang_up(self):
        """Close the terminal, as when its window is closed."""
        self._is_open = False
        self._readers[0].join()
        os.close(self._ours.pop(2))

    def signal(self, number):
        if self.status is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def wait(self):
        """Return the exit status, once all that it wrote has been read."""
        self.wait_until(lambda: self.status is not None)
        for reader in self._readers:
            reader.join(_PATIENCE_SECONDS)
        return self.status

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self.wait()
        for descriptor in self._ours.values():
            os.close(descriptor)


class _Passed:
    """A descriptor on its way to the new process."""

    def __init__(self, descriptor):
        self._descriptor = descriptor

    def __reduce__(self):
        return _received, (reduction.DupFd(self._descriptor),)


def _received(passed):
    return passed.detach()


def _become(folder, words, environment, descriptors):
    os.setsid()
    sys.stdin.close()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if words[0].endswith(".py"):
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")
    else:
        sys.argv = ["workbench", *words]
        main()
