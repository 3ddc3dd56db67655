"""Writing the starter project."""

from __future__ import annotations

from pathlib import Path

import tomli_w

from workbench.core.errors import ConfigError, UsageError
from workbench.core.jsondata import without_blanks
from workbench.models.factory import is_embedded
from workbench.models.wire.location import split_name
from workbench.project.config.file import Config
from workbench.project.config.paths import CONFIG_NAME
from workbench.project.config.tables import parse_table
from workbench.project.config.toml import read_toml
from workbench.storage.files import read_bytes, write_atomically
from workbench.transport.address import Address

_FILES = (
    "tools/*.py",
    "prompts/*.md",
    "docs/*.md",
    "shop/*.md",
    "docs/images/*.svg",
    "suites/*.toml",
    "suites/recordings/*/*.json",
)
_HEADER = """\
# docs/config.md explains every key. To use your own server, add a table like this one,
# and set model = "work" in the assistant:
#
# [models.work]
# base_url = "http://127.0.0.1:8080/v1"
# model = "qwen3"
# api_key_env = "WORK_KEY"

"""


def write_starter(
    folder: Path,
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
) -> tuple[list[Path], list[Path]]:
    """Write the starter project. Return the files written, and those left as they were."""
    if (folder / CONFIG_NAME).exists():
        raise UsageError(
            f"{folder / CONFIG_NAME} exists already. Name another folder: workbench init FOLDER"
        )
    _check_model(model, base_url, api_key_env)
    model = None if model == "local" and base_url is None else model
    source = _starter_folder()
    contents = {
        folder / path.relative_to(source): read_bytes(path)
        for pattern in _FILES
        for path in sorted(source.glob(pattern))
        # The recordings are of the demo model, so they would be stale for any other.
        if model is None or not pattern.startswith("suites")
    }
    # Written last, so that an interrupted `init` can be run again.
    contents[folder / CONFIG_NAME] = _config(source, model, base_url, api_key_env).encode()
    kept = [path for path in contents if path.exists()]
    written = [path for path in contents if path not in kept]
    for path in written:
        write_atomically(path, contents[path])
    return written, kept


def _check_model(model: str | None, base_url: str | None, api_key_env: str | None) -> None:
    if model is None:
        if base_url or api_key_env:
            raise UsageError("Also give --model: the name that the server knows the model by.")
    elif base_url is not None:
        Address(base_url)
    elif not is_embedded(model):
        try:
            split_name(model, {"api_key_env": api_key_env})
        except ConfigError as error:
            raise UsageError(str(error).replace("base_url", "--base-url")) from None
    elif api_key_env:
        raise UsageError(f"{model!r} runs in this process and takes no key. Also give --base-url.")


def _config(source: Path, model: str | None, base_url: str | None, api_key_env: str | None) -> str:
    config = read_toml(source / CONFIG_NAME)
    if model is not None:
        work = without_blanks(model=model, base_url=base_url, api_key_env=api_key_env)
        config = {"version": config["version"], "models": {"work": work}, **config}
        for assistant in config["assistants"].values():
            assistant["model"] = "work"
            for key in ("max_tokens", "output_guardrails"):  # sized for the demo model
                assistant.pop(key, None)
    parse_table(Config, config, "The new config")
    header = _HEADER.partition(" To use")[0] + "\n" if "models" in config else _HEADER
    return header + tomli_w.dumps(config)


def _starter_folder() -> Path:
    """A wheel carries a copy of the starter; a checkout is the starter itself."""
    package = Path(__file__).parents[2]
    return package / "starter" if (package / "starter").is_dir() else package.parents[1]
