"""Which files of a Hugging Face repository make its ONNX embedder, and how it is to be run."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import ModelError, suggest
from workbench.models import downloads
from workbench.models.cache import cached_path
from workbench.models.encoders.tokenizer import loading
from workbench.storage.files import write_atomically

POOLINGS = {"mean": "pooling_mode_mean_tokens", "cls": "pooling_mode_cls_token"}
_LABEL = "Downloading the embedding model"
_PREFERRED = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_LISTING = ".files.json"
_MOST_TOKENS = 512


@dataclass(frozen=True)
class OnnxFiles:
    """A downloaded model. `pooling` is None where the repository asks for one that we lack."""

    tokenizer: Path
    weights: Path
    most_tokens: int
    pooling: str | None = "mean"


def minilm_files() -> OnnxFiles:
    repo = "Xenova/all-MiniLM-L6-v2"
    tokenizer, weights = (_download(repo, name) for name in ("tokenizer.json", _PREFERRED[0]))
    return OnnxFiles(tokenizer, weights, 256)  # the length it was published for


def hub_files(repo: str, chosen: str) -> OnnxFiles:
    """Download the file `chosen`, or else the preferred one, with the settings beside it."""
    names = _names(repo)
    weights = chosen or next((name for name in _PREFERRED if name in names), "")
    graphs = [name for name in names if name.endswith(".onnx")]
    if weights not in graphs:
        cached_path(repo, _LISTING).unlink(missing_ok=True)  # the file may yet be added
        advice = f"Name one, as in hf:{repo}:FILE. {suggest(chosen, graphs)}"
        if not graphs:
            advice = "Name a repository that has an ONNX export, or a model on a server."
        message = f"{repo} has no ONNX file {chosen or _PREFERRED[1]}. {advice}"
        raise ModelError(message, code="model_not_found")
    tokenizer = _download(repo, "tokenizer.json")
    for name in names:
        if name.startswith(weights):  # a large model has its numbers in model.onnx_data
            _download(repo, name)

    def settings(name: str) -> str:
        return _download(repo, name).read_text(encoding="utf-8") if name in names else "{}"

    with loading(tokenizer.parent):
        length = json.loads(settings("sentence_bert_config.json")).get("max_seq_length")
        modes = json.loads(settings("1_Pooling/config.json"))
        used = [key for key, is_on in modes.items() if key.startswith("pooling_mode") and is_on]
        pooling = next((name for name, key in POOLINGS.items() if used in ([], [key])), None)
        if any("Dense" in module["type"] for module in json.loads(settings("modules.json"))):
            pooling = None
        most_tokens = min(int(length or _MOST_TOKENS), _MOST_TOKENS)
    return OnnxFiles(tokenizer, cached_path(repo, weights), most_tokens, pooling)


def _names(repo: str) -> list[str]:
    """The list is kept, so that later runs choose the same files and need no network."""
    kept = cached_path(repo, _LISTING)
    if not kept.is_file():
        write_atomically(kept, json.dumps(list(downloads.list_files(repo))))
    with loading(kept.parent):
        return list(json.loads(kept.read_bytes()))


def _download(repo: str, name: str) -> Path:
    return downloads.download(repo, name, label=_LABEL)
