"""Model files from Hugging Face, through huggingface-hub, which is imported only to fetch one.

This calls its `http_get` rather than `hf_hub_download`, which starts an interrupted download
again from the first byte, checks no hash, and may connect past our certificates and proxies.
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
from typing import Any

from workbench.core import gate
from workbench.core.errors import ModelError, suggest
from workbench.core.secrets import register_secret
from workbench.models.cache import cached_path, exclusive, require_space, size_of, size_text
from workbench.storage.files import MEGABYTE, explained
from workbench.transport.address import Address
from workbench.transport.errors import NetworkError, connection_error, is_http_error


@dataclass(frozen=True)
class HubFile:
    """A file of a repository. `version` changes with its content; large files have a `sha256`."""

    name: str
    size: int
    version: str = ""
    sha256: str | None = None


def list_files(repo: str) -> dict[str, HubFile]:
    """Ask the hub for the files of `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    cached_path(repo)
    name, revision = _split(repo)
    with _hub(repo) as endpoint:
        try:
            tree = list(HfApi(endpoint).list_repo_tree(name, revision=revision, recursive=True))
        except (ValueError, TypeError, KeyError):
            raise ModelError(
                f"{Address(endpoint).url} did not answer with the files of {repo}. Check the "
                "name, HF_ENDPOINT, and whether your network wants a login.",
                code="download",
            ) from None
    return {
        file.path: HubFile(
            file.path, file.size, file.blob_id, file.lfs.sha256 if file.lfs else None
        )
        for file in tree
        if isinstance(file, RepoFile)
    }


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

    with exclusive(path, while_waiting=lambda: report(size_of(partial))), explained("write", path):
        if not path.is_file():
            if held := _in_hub_cache(repo, file):
                _share(held, partial, path)
            else:
                require_space(path.parent, file.size - size_of(partial), repo)
                _complete(repo, file, partial, report)
                partial.replace(path)
            for other in path.parent.glob("*.partial"):
                if other.name.rsplit(".", 2)[0] == path.name:
                    other.unlink()
    report(file.size)
    return path


def _in_hub_cache(repo: str, file: HubFile) -> Path | None:
    """Return the copy that another program, such as transformers, has downloaded."""
    from huggingface_hub import try_to_load_from_cache

    name, revision = _split(repo)
    found = try_to_load_from_cache(name, file.name, revision=revision) if file.sha256 else None
    return Path(found) if isinstance(found, str) and _is_intact(Path(found), file) else None


def _share(held: Path, partial: Path, path: Path) -> None:
    try:
        path.hardlink_to(held.resolve())
    except OSError:  # on another disk
        shutil.copyfile(held, partial)
        partial.replace(path)


def _complete(repo: str, file: HubFile, partial: Path, report: Callable[[int], None]) -> None:
    """Fetch what `partial` lacks, and check the whole."""
    from huggingface_hub import file_download, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    name, revision = _split(repo)
    with partial.open("ab") as target:
        if (done := target.tell()) < file.size:
            report(done)
            progress: Any = _Progress(lambda: report(min(target.tell(), file.size)))
            with _hub(repo) as endpoint:
                file_download.http_get(
                    hf_hub_url(name, file.name, revision=revision, endpoint=endpoint),
                    target,
                    resume_size=done,
                    headers={**build_hf_headers(), "Accept-Encoding": "identity"},
                    tqdm_class=progress,
                )
        target.flush()
        os.fsync(target.fileno())
    if not _is_intact(partial, file):
        partial.unlink()
        message = f"{file.name} of {repo} arrived damaged, and was deleted. Try again."
        raise ModelError(message, code="download")


@dataclass
class _Progress:
    """Stands in for tqdm, which would draw on the terminal."""

    on_update: Callable[[], None]

    @contextmanager
    def __call__(self, **_: object) -> Iterator[_Progress]:
        yield self

    def update(self, _: int) -> None:
        self.on_update()


def _is_intact(path: Path, file: HubFile) -> bool:
    with path.open("rb") as content:
        return size_of(path) == file.size and (
            not file.sha256 or hashlib.file_digest(content, "sha256").hexdigest() == file.sha256
        )


def _split(repo: str) -> tuple[str, str]:
    name, _, revision = repo.partition("@")
    return name, revision or "main"


@contextmanager
def _hub(repo: str) -> Iterator[str]:
    """Give the hub's address. Failures inside become errors that name the fix."""
    from huggingface_hub import constants, get_token
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    from workbench.transport.huggingface import hub_connection

    endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
    address = Address(endpoint)
    register_secret(get_token() or "")
    try:
        with hub_connection(address, on_wait=gate.warn):
            yield endpoint
    except OfflineModeIsEnabled:
        raise ModelError(
            f"{repo} has not been downloaded yet, and HF_HUB_OFFLINE is set. Unset it for once.",
            code="offline",
        ) from None
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise ModelError(
                f"Hugging Face has no repository {repo} that you may read (HTTP {status}). Check "
                "the name. For a gated or private one, get access, and run `hf auth login` or "
                "set HF_TOKEN.",
                code="model_not_found",
                status=status,
            ) from None
        message = f"{address.url} answered HTTP {status} for {repo}. Try again later."
        raise ModelError(message, code="download", status=status) from None
    except Exception as error:
        if type(error) is OSError and error.errno is None:  # the hub's check of the size
            message = f"{address.url} sent a file of {repo} with the wrong size. Try again."
            raise ModelError(message, code="download") from None
        if not (isinstance(error, NetworkError) or is_http_error(error)):
            raise
        failure = error if isinstance(error, NetworkError) else connection_error(error)
        message = f"Cannot download {repo} from {address.url}: {str(failure).rstrip('.')}."
        if failure.kind == "untrusted":
            raise ModelError(message, code="untrusted") from None
        advice = "The first use needs the network: connect and try again. What has arrived is kept."
        raise ModelError(f"{message} {advice}", code="offline") from None
