"""Reading a TOML file, with errors that name the line and the fix."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from workbench.core.errors import ConfigError
from workbench.storage.files import read_text
from workbench.storage.typos import likely_fix

MAX_NESTING = 100

# tomllib needs memory by the square of a dotted key's parts.
_ENDLESS_KEY = re.compile(
    rf"""(?m)(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
    rf"[ \t]*+\.[ \t]*+){{{MAX_NESTING}}}"
)
_LONGEST_NUMBER_BITS = 10_000  # Python refuses to print much more


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        data = tomllib.loads(text)
        _check_sizes(data, MAX_NESTING)
    except tomllib.TOMLDecodeError as error:
        problem = f"{path} is not valid TOML: {error}. {_fix_for(error, text)}"
        raise ConfigError(problem.strip()) from None
    except RecursionError:
        raise ConfigError(f"{path} nests too deeply: the limit is {MAX_NESTING} levels.") from None
    except ValueError:
        raise ConfigError(f"{path} holds a number too long to read. Put it in quotes.") from None
    return data


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a file whose `version` says its format, and refuse one that is past `newest`."""
    data = read_toml(path)
    if isinstance(version := data.get("version"), int) and version > newest:
        raise ConfigError(
            f"{path} has format version {version}, and this workbench reads up to {newest}. "
            "Upgrade workbench.",
            code="newer_version",
        )
    return data


def _check_sizes(value: object, levels: int) -> None:
    if isinstance(value, int) and value.bit_length() > _LONGEST_NUMBER_BITS:
        raise ValueError
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_sizes(item, levels - 1)


def _fix_for(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Before Python 3.14, only the error's message tells its line."""
    found = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n", int(found[1]))[: int(found[1])] if found else text.rsplit("\n", 1)
    return likely_fix("TOML", lines[-1], 0) or ""
