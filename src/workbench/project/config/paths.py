"""Where the config and the state are. This needs no config to be read, so `replay` can use it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from workbench.core.errors import ConfigError

CONFIG_NAME = "workbench.toml"
_STATE_NAME = ".workbench"


def find_config(given: Path | None = None) -> Path | None:
    """Return the config in the working folder or above it, else the user's own, else None."""
    if given is not None:
        path = given / CONFIG_NAME if given.is_dir() else given
        if not path.is_file():
            raise ConfigError(f"There is no config at {path}. `workbench init` writes one.")
        return path.absolute()
    if found := config_above(Path.cwd()):
        return found

    import platformdirs

    own = platformdirs.user_config_path("workbench") / CONFIG_NAME
    return own if os.path.isfile(own) else None


def config_above(path: Path) -> Path | None:
    """Return the nearest config in `path` or above it."""
    paths = (folder / CONFIG_NAME for folder in (path, *path.parents))
    return next(filter(os.path.isfile, paths), None)


def state_folder(config: Path | None) -> Path:
    """Return the folder for traces, memory and indexes."""
    if home := os.environ.get("WORKBENCH_HOME"):
        return Path(home).expanduser().absolute()
    if config is None:
        import platformdirs

        return platformdirs.user_data_path("workbench")
    folder = config.parent / _STATE_NAME
    if not os.path.exists(folder / ".gitignore"):
        # In a folder that cannot be written, the first store to try says so, with the fix.
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
    return folder


def traces_path(state: Path) -> Path:
    return state / "traces.db"


def memory_path(state: Path) -> Path:
    return state / "memory.db"
