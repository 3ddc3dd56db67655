"""Where a server's key comes from: a value, an environment variable or a command."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from workbench.core import forks
from workbench.core.concurrency import in_thread
from workbench.core.errors import ConfigError
from workbench.core.secrets import redact_error, register_secret
from workbench.core.text import one_line

_COMMAND_SECONDS = 60
_commands_named: set[str] = set()
_commands_run: set[str] = set()


def expect_keys_from(commands: Iterable[str | Sequence[str]]) -> None:
    global _commands_named
    _commands_named = set(map(str, commands))


def are_keys_known() -> bool:
    """Whether every `api_key_cmd` of the config has run, so that its key can be hidden."""
    return _commands_named <= _commands_run


class ApiKey:
    """A key that is given as it is. Without one, none is sent."""

    def __init__(self, value: str | None = None) -> None:
        self._value = self._checked(value, "api_key") if value else None

    @property
    def advice(self) -> str:
        """What to do when the server does not accept the request."""
        if self._value:
            return "Check api_key."
        return "No key was sent: name the variable that holds it in api_key_env."

    async def read(self) -> str | None:
        return self._value

    def renew(self) -> bool:
        """Forget the key, and say whether the next one may differ."""
        return False

    def _checked(self, key: str, source: str) -> str:
        register_secret(key := key.strip(), self)
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(
                f"The key from {source} holds a character that no key has. Copy it again."
            )
        return key


class ClientKey(ApiKey):
    """The user's own SDK client adds the key itself."""

    @property
    def advice(self) -> str:
        return "Check the key of the client."


class VariableKey(ApiKey):
    """It is missed only when a request needs it, so that a replay runs without."""

    def __init__(self, variable: str, *, required: bool = True) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable) or re.match(r"gsk_|AIza|hf_", variable):
            register_secret(variable)
            raise ConfigError(
                "api_key_env takes the name of an environment variable, such as WORK_KEY, "
                "and not the key itself."
            )
        self._variable = variable
        self._required = required
        register_secret(os.environ.get(variable, "").strip(), self)

    @property
    def advice(self) -> str:
        return f"Check the key in {self._variable}."

    async def read(self) -> str | None:
        if value := os.environ.get(self._variable, "").strip():
            return self._checked(value, self._variable)
        if self._required:
            message = f"The environment variable {self._variable} is not set. Set it to the key."
            raise ConfigError(message, code="missing_key")
        return None


class CommandKey(ApiKey):
    """The first line that a command prints. It is asked once, and again when the key expires."""

    def __init__(self, command: str | Sequence[str]) -> None:
        self._command = command
        self._value = None
        self._lock = forks.Lock()

    @property
    def advice(self) -> str:
        return "Check the key that api_key_cmd prints."

    async def read(self) -> str | None:
        return self._value or await in_thread(self._read_once)

    def renew(self) -> bool:
        self._value = None
        return True

    def _read_once(self) -> str:
        with self._lock:  # a password manager should ask its user once, not once a request
            self._value = self._value or self._checked(self._run(), "api_key_cmd")
            _commands_run.add(str(self._command))
            return self._value

    def _run(self) -> str:
        import subprocess

        try:
            done = subprocess.run(
                self._command,
                shell=isinstance(self._command, str),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            problem = f"did not finish in {_COMMAND_SECONDS} s"
        except OSError as error:
            problem = f"cannot be run: {error.strerror}"
        else:
            key = done.stdout.decode("utf-8-sig", errors="replace").strip().partition("\n")[0]
            register_secret(key := key.strip(), self)
            if key and done.returncode == 0:
                return key
            problem = (
                f"ended with status {done.returncode}" if done.returncode else "printed no key"
            )
            if complaint := one_line(redact_error(done.stderr.decode(errors="replace")), 200):
                problem += f": {complaint}"
        raise ConfigError(f"The api_key_cmd {problem.rstrip('.')}.", code="missing_key")
