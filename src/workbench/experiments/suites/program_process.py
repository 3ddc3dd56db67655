"""Running a case's program: without a terminal, within its time, and leaving nothing behind."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from workbench.core.concurrency import in_thread
from workbench.core.errors import FileError
from workbench.core.events import Failure
from workbench.core.secrets import redact_error
from workbench.interop.proxy.program import shell_status, start_program
from workbench.storage.files import MEGABYTE

DEFAULT_SECONDS = 300.0
MAX_OUTPUT_BYTES = 64 * MEGABYTE
_LAST_LINES = 10
_LAST_BYTES = 4000


@dataclass(frozen=True)
class ProgramExit:
    """`failure` is set unless the program exited with 0, and ends with its standard error."""

    stdout: str
    failure: Failure | None


async def run_to_end(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    stdin: str = "",
    seconds: float = DEFAULT_SECONDS,
) -> ProgramExit:
    name = command[0]
    # Files, as a pipe stays open for as long as any process that the program left running.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        given.write(stdin.encode())
        given.seek(0)
        child = start_program(
            command,
            cwd=folder,
            env={**environment, "PWD": str(folder)},
            stdin=given,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            status = await asyncio.wait_for(in_thread(child.wait), seconds)
        except TimeoutError:
            status = None
        finally:
            _kill(child)
        if out.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:
            raise FileError(f"{name} printed more than {MAX_OUTPUT_BYTES // MEGABYTE} MB.")
        out.seek(0)
        return ProgramExit(out.read().decode(errors="replace"), _failure(status, seconds, err))


def _kill(child: subprocess.Popen[bytes]) -> None:
    """End it and what it started, which would otherwise call a proxy that is gone."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()


def _failure(status: int | None, seconds: float, err: IO[bytes]) -> Failure | None:
    if status == 0:
        return None
    if status is None:
        code, what = "timeout", f"was stopped after {seconds:g} s. timeout gives it more"
    else:
        code, what = "exit_status", f"exited with {shell_status(status)}"
    size = err.seek(0, os.SEEK_END)
    err.seek(max(0, size - _LAST_BYTES))
    lines = err.read().decode(errors="replace").rstrip().splitlines()
    whole = lines[1:] if size > _LAST_BYTES else lines  # half a key would not be recognised
    return Failure(code, redact_error("\n".join([f"The program {what}.", *whole[-_LAST_LINES:]])))
