"""Model files from Hugging Face, kept in the user's cache.

The hub's own client starts an interrupted download again from the first byte, and prints to the
terminal. So this asks the hub's two public addresses itself, and honours that client's variables.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from workbench.core import gate
from workbench.core.errors import ConfigError, FileError, ModelError, suggest
from workbench.core.secrets import register_secret
from workbench.storage.files import MEGABYTE, explained

if TYPE_CHECKING:
    import httpx2

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_STALL_SECONDS = 60
_CONNECT_SECONDS = 10
_LOCK_POLL_SECONDS = 0.25
_FRUITLESS_ATTEMPTS = 2


@dataclass(frozen=True)
class HubFile:
    """A file of a repository. `version` changes with its content; large files have a `sha256`."""

    name: str
    size: int
    version: str = ""
    sha256: str | None = None


def cache_folder() -> Path:
    """Return the folder of all model files: in `WORKBENCH_CACHE`, else in the user's cache."""
    if chosen := os.environ.get("WORKBENCH_CACHE"):
        return Path(chosen).expanduser() / "models"
    import platformdirs

    return platformdirs.user_cache_path("workbench", appauthor=False) / "models"


def cached_path(repo: str, filename: str = "") -> Path:
    """Return where a repository's file is kept. A file that exists there is whole."""
    if not _REPO.fullmatch(repo):
        raise ConfigError(f"{repo!r} is not a Hugging Face repository. Write it as OWNER/NAME.")
    if filename and (re.search(r"[\\:\0]", filename) or {"", ".", ".."} & {*filename.split("/")}):
        raise ConfigError(f"{filename!r} cannot be the name of a file in {repo}.")
    return cache_folder() / repo / filename


def list_files(repo: str) -> dict[str, HubFile]:
    """Ask the hub for the files on a repository's main branch."""
    cached_path(repo)
    files = {}
    with _hub(repo) as client:
        address: str | None = f"/api/models/{repo}/tree/main?recursive=true"
        while address:
            response = client.get(address).raise_for_status()
            try:
                for entry in response.json():
                    if entry["type"] == "file":
                        name, sha256 = entry["path"], (entry.get("lfs") or {}).get("oid")
                        files[name] = HubFile(name, int(entry["size"]), entry["oid"], sha256)
            except (ValueError, TypeError, KeyError):
                raise ModelError(
                    f"{client.base_url} did not answer with the files of {repo}. "
                    "Check HF_ENDPOINT, and whether your network wants a login.",
                    code="download",
                ) from None
            address = response.links.get("next", {}).get("url")
    return files


def download(repo: str, filename: str, *, label: str) -> Path:
    """Return the path of a repository's file, downloading it unless it is cached. This blocks.

    Progress is reported in bytes under `label`, with the size added unless the label states one.
    """
    path = cached_path(repo, filename)
    if path.is_file():
        return path
    files = list_files(repo)
    if filename not in files:
        message = f"{repo} has no file {filename!r}. {suggest(filename, files)}"
        raise ModelError(message, code="model_not_found")
    return download_file(repo, files[filename], label=label)


def download_file(repo: str, file: HubFile, *, label: str) -> Path:
    """Like `download`, for a file that `list_files` gave."""
    path = cached_path(repo, file.name)
    version = hashlib.sha256(file.version.encode()).hexdigest()[:12]
    partial = path.with_name(f"{path.name}.{version}.partial")
    if not re.search(r"\d [kMG]B\b", label):
        label = f"{label} ({size_text(file.size)})"

    def report(done: int) -> None:
        if file.size >= MEGABYTE:  # a bar for a small file would only flicker
            gate.report_progress(label, done, file.size, "bytes")

    with exclusive(path, while_waiting=lambda: report(size_of(partial))):
        if not path.is_file():
            with explained("write", path):
                for other in path.parent.glob("*.partial"):
                    if other != partial and other.name.rsplit(".", 2)[0] == path.name:
                        other.unlink()
                require_space(path.parent, file.size - size_of(partial), repo)
                _complete(repo, file, partial, report)
                _verify(repo, file, partial)
                partial.replace(path)
    report(file.size)
    return path


@contextmanager
def exclusive(path: Path, *, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Be the only thread of any process that makes `path`. A killed holder frees the lock."""
    import filelock

    lock = filelock.FileLock(path.with_name(f"{path.name}.lock"))
    with explained("write", path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
            except filelock.Timeout:
                while_waiting()
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, needed: int, what: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise FileError(
            f"{what} needs {size_text(needed)} more in {folder}, and {size_text(free)} is free. "
            "Make room, or set WORKBENCH_CACHE to a folder on another disk.",
            code="disk_full",
        )


def size_text(size: float) -> str:
    if size >= 1000 * MEGABYTE:
        return f"{size / 1000 / MEGABYTE:.1f} GB"
    return f"{size / MEGABYTE:.0f} MB" if size >= MEGABYTE else f"{size / 1000:.0f} kB"


def _complete(repo: str, file: HubFile, partial: Path, report: Callable[[int], None]) -> None:
    """Fetch what `partial` lacks. A dropped connection is taken up again while bytes arrive."""
    import httpx2

    partial.touch()
    fruitless = 0
    with _hub(repo) as client:
        while (before := size_of(partial)) < file.size:
            report(before)
            try:
                _append(client, repo, file, partial, report)
                if size_of(partial) <= before:
                    raise httpx2.ReadError("the file ends early")
            except httpx2.TransportError:
                fruitless += size_of(partial) <= before
                if fruitless >= _FRUITLESS_ATTEMPTS:
                    raise


def _append(
    client: httpx2.Client, repo: str, file: HubFile, partial: Path, report: Callable[[int], None]
) -> None:
    done = reported = size_of(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    address = f"/{repo}/resolve/main/{quote(file.name)}"
    with client.stream("GET", address, headers=headers) as response:
        response.raise_for_status()
        if response.status_code != 206:  # the server sends the whole file after all
            done = reported = 0
        with partial.open("ab" if done else "wb") as target:
            for block in response.iter_bytes():
                done += target.write(block)
                if done >= file.size:
                    break
                if done - reported >= file.size / 200:
                    report(reported := done)


def _verify(repo: str, file: HubFile, partial: Path) -> None:
    with partial.open("rb+") as content:
        intact = size_of(partial) == file.size and (
            not file.sha256 or hashlib.file_digest(content, "sha256").hexdigest() == file.sha256
        )
        os.fsync(content.fileno())
    if not intact:
        partial.unlink()
        message = f"{file.name} of {repo} arrived damaged, and was deleted. Try again."
        raise ModelError(message, code="download")


@contextmanager
def _hub(repo: str) -> Iterator[httpx2.Client]:
    """Open a client of the hub, whose failures become errors that name the fix."""
    import httpx2

    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise ModelError(
            f"{repo} has not been downloaded yet, and HF_HUB_OFFLINE is set. Unset it for once.",
            code="offline",
        )
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    headers = {}
    if token := os.environ.get("HF_TOKEN", "").strip():
        register_secret(token)
        headers["Authorization"] = f"Bearer {token}"  # a redirect to another host drops it
    timeout = httpx2.Timeout(_STALL_SECONDS, connect=_CONNECT_SECONDS)
    try:
        with httpx2.Client(
            base_url=endpoint, headers=headers, timeout=timeout, follow_redirects=True
        ) as client:
            yield client
    except httpx2.HTTPStatusError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ModelError(
                f"Hugging Face has no repository {repo} that you may read (HTTP {status}). Check "
                "the name. For a gated or private one, get access and set HF_TOKEN.",
                code="model_not_found",
                status=status,
            ) from None
        message = f"{endpoint} answered HTTP {status} for {repo}. Try again later."
        raise ModelError(message, code="download", status=status) from None
    except (httpx2.RequestError, httpx2.InvalidURL) as error:
        raise ModelError(
            f"Cannot download {repo} from {endpoint}: {str(error) or type(error).__name__}. The "
            "first use needs the network: connect and try again. What has arrived is kept.",
            code="offline",
        ) from None


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
