"""Where a server is: a program to start, or an address. Making one hides the keys it is given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from workbench.core.errors import ConfigError
from workbench.core.keyforms import (
    looks_like_setting,
    looks_random,
    names_a_secret,
    names_a_setting,
)
from workbench.core.secrets import register_secret
from workbench.core.shell import split_command_line
from workbench.transport.address import Address, checked_headers, hide_login, hide_secret_values

VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}")
_URL = re.compile(r"[\w+.:-]+://(?:(?P<login>[^/\s]*)@)?(?P<place>[^?\s]*)(?:\?(?P<query>\S*))?")


class Program:
    """A server that speaks on its standard input and output. No shell reads `command`."""

    def __init__(
        self, command: str | Sequence[str], env: Mapping[str, str], cwd: str | Path | None
    ) -> None:
        self.command = words_of(command)
        self.env = dict(env)
        self.cwd = Path(cwd or "").expanduser().absolute()
        if not self.command or not self.command[0]:
            raise ConfigError('command is empty. Write it as in ["python", "server.py"].')
        _hide_keys([*self.env.items(), *_named(self.command[1:])], self)


class Remote:
    """A server on streamable HTTP."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        try:
            self.address = Address(url)
        except ConfigError:
            raise ConfigError(
                "url is not an address. Write it as in http://127.0.0.1/mcp."
            ) from None
        self.url = url.strip()
        self.headers = checked_headers(headers, self)
        _hide_keys([("url", self.url), *self.headers.items()], self)


def words_of(command: str | Sequence[str]) -> list[str]:
    if not isinstance(command, str):
        return [os.fspath(word) for word in command]
    try:
        return split_command_line(command)
    except ValueError as error:
        raise ConfigError(f"command cannot be split into words: {error}. Give a list.") from None


def hide_keys_of_server(table: Mapping[str, Any]) -> None:
    """Hide the keys that a server's table holds or names, whether or not it ever starts."""
    for key, given in table.items():
        if isinstance(given, Mapping):
            texts = [(name, str(text)) for name, text in given.items()]
        elif key in ("command", "args", "url"):
            texts = list(_named(given if isinstance(given, list) else str(given).split()))
        else:
            continue
        for name, text in texts:
            _hide_keys([(name, VARIABLE.sub(value_of, text))])
            for variable in VARIABLE.finditer(text):
                _hide_variable(variable["name"], os.environ.get(variable["name"], "").strip(), name)


def value_of(variable: re.Match[str]) -> str:
    return os.environ.get(variable["name"], "").strip() or variable["default"] or ""


def _hide_variable(variable: str, value: str, used_as: str) -> None:
    """What is kept out of the file is a key, unless its name or its form is that of a setting."""
    _hide_keys([(variable if names_a_secret(variable) else "", value)])
    is_named_a_setting = names_a_setting(variable) or names_a_setting(used_as)
    if not (is_named_a_setting or "://" in value or looks_like_setting(value) or _is_path(value)):
        register_secret(value)


def _named(words: Sequence[Any]) -> Iterator[tuple[str, str]]:
    """Yield each word of a command with the option that it is the value of, if any."""
    for before, word in pairwise(["", *map(str, words)]):
        if found := re.fullmatch(r"(-[\w-]+|[A-Z_]+)=(.*)|([\w-]+): *(?!//)(.*)", word):
            yield found[1] or found[3], found[2] or found[4] or ""
        else:
            is_value = re.fullmatch(r"--[\w-]+", before) and not word.startswith("-")
            yield before if is_value else "", word


def _hide_keys(values: Iterable[tuple[str, str]], holder: object = None) -> None:
    """Not every value: hiding `production` would cut that word out of the whole conversation."""
    from workbench.core.sensitive import find_sensitive

    for name, value in values:
        if _URL.fullmatch(value):
            _hide_in_url(value, holder)
            continue
        hide_secret_values({name: value}, holder)
        for start, end, kind in find_sensitive(value):
            if kind == "secret":
                register_secret(value[start:end], holder)
        if name and looks_random(value) and not names_a_setting(name):
            register_secret(value, holder)


def _hide_in_url(url: str, holder: object) -> None:
    found = _URL.fullmatch(url)
    assert found is not None
    if found["login"]:
        user, _, password = found["login"].partition(":")
        if password or looks_random(user):
            hide_login(unquote(user), unquote(password), holder)
    hide_secret_values(dict(parse_qsl(found["query"] or "")), holder)
    for segment in filter(looks_random, found["place"].split("/")[1:]):  # as a webhook has
        register_secret(segment, holder)


def _is_path(value: str) -> bool:
    return any(os.path.isabs(part) and os.path.exists(part) for part in value.split(os.pathsep))
