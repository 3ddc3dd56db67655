"""From a model's name to its GGUF file: found on disk, downloaded, or downloaded and converted."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from workbench.core import gate
from workbench.core.errors import ConfigError, FileError, ModelError, suggest
from workbench.core.json_fields import as_object
from workbench.models import cache, downloads
from workbench.models.local.rope import Rope
from workbench.storage.files import explained, write_atomically
from workbench.storage.packages import install_command

RUNTIME = "xllamacpp==2026.10.11549"
LOCAL = "local"
LOCAL_REPO = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGER_MODELS = ("hf:HuggingFaceTB/SmolLM2-1.7B-Instruct", "hf:HuggingFaceTB/SmolLM3-3B")
"""Offered beside `local`, to those who have the memory."""
_SIZES = {  # of the download, of the converted file, and of the process that runs it
    LOCAL: ("724 MB", "386 MB", None),
    LARGER_MODELS[0]: ("3.4 GB", "1.8 GB", "4 GB"),
    LARGER_MODELS[1]: ("6.2 GB", "3.3 GB", "5 GB"),
}

_DEFAULT_RECORD = "default-file.txt"
_CONVERTED_SHARE = 0.534  # 8.5 bits for each 16
# Patterns of quantisations, best first. One of the rest is taken only if there is nothing usual.
_USUAL = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q8_0", r"i?q4\w*|mxfp4\w*", r"q5\w*", r"q[68]\w*")
_OTHERS = (r"i?q3\w*", "fp?16", "bf16", "fp?32", r"i?q2\w*")
# Files that go with a model: for images, for drafting tokens, and for making quantisations.
_COMPANION = re.compile(r"mmproj|(?<![a-z0-9])(mtp|imatrix)(?![a-z0-9])", re.IGNORECASE)
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$", re.IGNORECASE)


def gguf_path(name: str = LOCAL) -> Path:
    """Return the GGUF file of `name`, fetching it first if need be. This blocks."""
    require_runtime()
    if path := cached_gguf(name):
        return path
    repo, wanted = _repository(name)
    files = downloads.list_files(repo)
    if chosen := _choose(files, wanted):
        parts = _parts(chosen)
        if missing := [part for part in parts if part not in files]:
            raise ModelError(f"{repo} lacks the file {missing[0]}.", code="model_not_found")
        paths = [_download(repo, files[part], Path(part).name) for part in parts]
        if not wanted:
            write_atomically(cache.cached_path(repo, _DEFAULT_RECORD), chosen)
        return paths[0]
    if wanted:
        message = f"{repo} has no GGUF file {wanted!r}. {suggest(wanted, _models(files))}"
        raise ModelError(message, code="model_not_found")
    return _convert(repo, files)


def cached_gguf(name: str) -> Path | None:
    """Return the GGUF file of `name` if it is on this machine. A wrong path is an error."""
    if name != LOCAL and not name.startswith("hf:"):
        return _checked(Path(name).expanduser())
    repo, wanted = _repository(name)
    folder = cache.cached_path(repo)
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    present -= {file for file in present if file.startswith("converted-v")} - {_converted(folder)}
    whole = [file for file in present if present.issuperset(_parts(file))]
    if wanted:
        chosen = _choose(whole, wanted)
    else:  # an unusual file may be here only because it was once asked for by name
        recorded = (folder / _DEFAULT_RECORD).read_bytes() if _DEFAULT_RECORD in present else b""
        default = recorded.decode(errors="replace")
        chosen = default if default in whole else _tagged(_models(whole), _USUAL)
    return folder / chosen if chosen else None


def status(name: str = LOCAL) -> str:
    """Say in one line whether `name` is ready, without loading or downloading anything."""
    require_runtime()
    what = f"{LOCAL_REPO.partition('/')[2]}, a tiny demo model: " if name == LOCAL else ""
    if path := cached_gguf(name):
        return f"{what}ready, {cache.size_text(path.stat().st_size)} in {path}"
    first_use = "downloads it"
    if sizes := _SIZES.get(name):
        first_use = f"downloads {sizes[0]} once, and keeps {sizes[1]}"
    return f"{what}not downloaded yet; the first use {first_use} in {cache.cache_folder()}"


def size_summary(name: str) -> str:
    """Say what one of `LARGER_MODELS` asks of this machine."""
    download, kept, memory = _SIZES[name]
    return f"{memory} RAM, " + (f"{kept} on disk" if cached_gguf(name) else f"{download} download")


def require_runtime() -> None:
    """Fail before anything is downloaded for a model that could not run."""
    if not find_spec("xllamacpp"):
        raise ModelError(
            "A model in this process needs xllamacpp, which is not installed: it has no build for "
            "macOS 12 and older, or for Windows on ARM. Name a model on a server, as in --model "
            f"ollama:qwen3. On any other system, run: {install_command(RUNTIME)}",
            code="missing_package",
        )


def check_name(name: str) -> None:
    """Refuse a name that can never work, without touching the disk or the network."""
    if name.startswith("hf:"):
        cache.cached_path(*_repository(name))
    elif name != LOCAL and not name.lower().endswith(".gguf"):
        raise ConfigError(f'{name!r} is not "local", "hf:OWNER/REPO" or the path of a .gguf file.')


def _repository(name: str) -> tuple[str, str]:
    repo, _, wanted = name.removeprefix("hf:").partition(":")
    return (LOCAL_REPO, "") if name == LOCAL else (repo, wanted)


def _checked(path: Path) -> Path:
    with explained("read the model", path), path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise FileError(f"{path} is not a GGUF file. Download it again, and not as a web page.")
    return path


def _converted(folder: Path) -> str:
    """Name the converted file. Version 1 left out rope scaling, so it serves only without any."""
    version = 1
    with suppress(OSError, ValueError):
        if Rope.of(as_object(json.loads((folder / "config.json").read_bytes()))).kind != "default":
            version = 2
    return f"converted-v{version}.q8_0.gguf"


def _models(files: Collection[str]) -> list[str]:
    """Return the GGUF files that hold a model, without those that only go with one."""
    ggufs = sorted(file for file in files if file.lower().endswith(".gguf"))
    # In some repositories every name has such a word. A companion then begins or ends with it.
    return [file for file in ggufs if not _COMPANION.search(file)] or [
        file
        for file in ggufs
        if not re.search(r"mmproj|(^|/)(mtp|imatrix)[^/]*$|imatrix\.gguf$", file, re.IGNORECASE)
    ]


def _choose(files: Collection[str], wanted: str) -> str | None:
    """Pick the file that is named, or whose quantisation is, or else a middling one."""
    models = _models(files)
    if not wanted:
        return _tagged(models, (*_USUAL, *_OTHERS)) or (_parts(models[0])[0] if models else None)
    named = (file for file in sorted(files) if file.casefold() == wanted.casefold())
    if exact := next((file for file in named if file.lower().endswith(".gguf")), None):
        return _parts(exact)[0]
    return _tagged(models, [re.escape(wanted)])


def _tagged(models: list[str], tags: Collection[str]) -> str | None:
    for tag in tags:
        pattern = re.compile(rf"(?<![a-z0-9])(?:{tag})(?![a-z0-9_])", re.IGNORECASE)
        if tagged := [file for file in models if pattern.search(file)]:
            return _parts(tagged[0])[0]
    return None


def _parts(file: str) -> list[str]:
    """A large model comes as NAME-00001-of-00003.gguf and so on; llama.cpp opens the first."""
    if not (match := _PART.search(file)):
        return [file]
    before, after = file[: match.start(1)], file[match.end(1) :]
    return [f"{before}{number:05}{after}" for number in range(1, int(match[2]) + 1)] or [file]


def _download(repo: str, file: downloads.HubFile, what: str) -> Path:
    label = f"Downloading {what} ({cache.size_text(file.size)}, only this once)"
    return downloads.download_file(repo, file, label=label)


def _convert(repo: str, files: dict[str, downloads.HubFile]) -> Path:
    from workbench.models.local.convert import Converter, cannot_convert

    title = repo.partition("/")[2].partition("@")[0]
    weights = [file for name, file in files.items() if re.fullmatch(r"model.*\.safetensors", name)]
    if not weights:
        raise cannot_convert(repo, "it has neither GGUF nor safetensors weights")

    def small(name: str) -> Path:
        if name not in files:
            raise cannot_convert(repo, f"it has no {name}")
        return downloads.download_file(repo, files[name], label=f"Downloading {name} of {title}")

    converter = Converter(repo, small("config.json"))
    template = small("chat_template.jinja") if "chat_template.jinja" in files else None
    converter.read_tokenizer(small("tokenizer.json"), small("tokenizer_config.json"), template)

    target = cache.cached_path(repo, _converted(cache.cached_path(repo)))
    size = sum(file.size for file in weights)
    waiting = f"Waiting for the download of {title} that is under way ({cache.size_text(size)})"

    def arrived() -> int:
        return min(size, sum(map(cache.size_of, target.parent.glob("model*.safetensors*"))))

    waited = False

    def wait() -> None:
        nonlocal waited
        waited = True
        gate.report_progress(waiting, min(arrived(), size - 1), size, "bytes")

    with cache.exclusive(target, while_waiting=wait):
        if waited:
            gate.report_progress(waiting, size, size, "bytes")
        if not target.is_file():
            cache.require_space(target.parent, int(size * (1 + _CONVERTED_SHARE)) - arrived(), repo)
            paths = [_download(repo, file, title) for file in weights]
            label = f"Converting {title} ({cache.size_text(size * _CONVERTED_SHARE)} on disk)"
            converter.write(paths, target, lambda n, total: gate.report_progress(label, n, total))
            for path in paths:
                path.unlink()
    return target
