"""Safetensors weights of a Llama-style model, converted to an 8-bit GGUF file with numpy alone."""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from workbench.core.errors import ModelError
from workbench.core.jsondata import Json, JsonObject
from workbench.models.local.rope import Rope
from workbench.storage.files import MEGABYTE, explained, read_text

_Q8 = gguf.GGMLQuantizationType.Q8_0
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[_Q8][0]
_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
# SmolLM3 has Llama's tensors, and leaves the positions out of every fourth layer.
_ARCHITECTURES = {"LlamaForCausalLM": "llama", "SmolLM3ForCausalLM": "smollm3"}
# How a tokenizer splits text before merging, and llama.cpp's name for that.
_PRE_TOKENIZERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class _Tensor:
    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def quantized(self) -> bool:
        return len(self.shape) == 2 and self.shape[1] % _Q8_BLOCK == 0

    def read(self) -> NDArray[np.float32]:
        count = math.prod(self.shape)
        values = np.fromfile(self.path, _STORED_AS[self.dtype], count, offset=self.offset)
        if self.dtype == "BF16":  # the upper half of a 32-bit float
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


class Converter:
    """Reads a model's small files, so that one it cannot convert is refused before its weights."""

    def __init__(self, repo: str, config: Path) -> None:
        self._repo = repo
        self._config = self._json(config)
        architectures = self._config.get("architectures") or ["unnamed"]
        if architectures[0] not in _ARCHITECTURES:
            raise self._refusal(f"its architecture is {architectures[0]}")
        self._architecture = _ARCHITECTURES[architectures[0]]
        for feature in ("attention_bias", "mlp_bias", "quantization_config", "use_sliding_window"):
            if self._config.get(feature):
                raise self._refusal(f"it uses {feature}")
        self._rope = Rope.of(self._config)
        if self._rope.unsupported:
            raise self._refusal(f"it uses {self._rope.unsupported}")
        layers = enumerate(self._config.get("no_rope_layers") or (), 1)
        if self._config.get("no_rope_layer_interval", 4) != 4 or any(
            bool(has_rope) != bool(number % 4) for number, has_rope in layers
        ):
            raise self._refusal("its layers without rope are not every fourth")

    def read_tokenizer(self, tokenizer: Path, settings: Path, template: Path | None) -> None:
        self._tokenizer, self._settings = self._json(tokenizer), self._json(settings)
        splitter = self._tokenizer.get("pre_tokenizer") or {}
        stages, model = splitter.get("pretokenizers", [splitter]), self._tokenizer.get("model", {})
        kinds = tuple(stage.get("type") for stage in stages)
        name = _PRE_TOKENIZERS.get(kinds)
        if kinds == ("Split", "ByteLevel") and stages[0].get("pattern") == {
            "Regex": _LLAMA_3_SPLIT
        }:
            name = "llama-bpe" if model.get("ignore_merges") else "smaug-bpe"
        if name is None or model.get("type") != "BPE":
            raise self._refusal("its tokenizer is of another kind")
        self._pre_tokenizer = name
        self._template = read_text(template) if template else self._settings.get("chat_template")
        if not isinstance(self._template, str):
            raise self._refusal("it has no chat template")

    def write(
        self, weights: Sequence[Path], target: Path, report: Callable[[int, int], None]
    ) -> None:
        """Write `target` whole or not at all, holding one tensor in memory at a time."""
        draft = target.with_name(f"{target.name}.draft")
        writer = gguf.GGUFWriter(draft, self._architecture)
        try:
            with explained("write", target):
                try:
                    self._describe_model(writer)
                    self._describe_tokenizer(writer)
                    tensors = [tensor for path in weights for tensor in self._tensors(path)]
                    self._write_tensors(writer, tensors, report)
                finally:
                    writer.close()
                with draft.open("rb+") as written:
                    os.fsync(written.fileno())
                draft.replace(target)
        except (KeyError, TypeError, ValueError, struct.error) as error:
            raise self._refusal(f"its files are not as expected ({error!r})") from None
        finally:
            draft.unlink(missing_ok=True)

    @property
    def _head_size(self) -> int:
        config = self._config
        return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])

    def _describe_model(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        heads: int = config["num_attention_heads"]
        head_size, rope = self._head_size, self._rope.parameters
        writer.add_name(self._repo.partition("/")[2])
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(heads)
        writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base(rope["rope_theta"])
        if self._rope.kind in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(self._rope.kind))
            writer.add_rope_scaling_factor(rope["factor"])
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_vocab_size(config["vocab_size"])

    def _describe_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        model, kind = self._tokenizer["model"], gguf.TokenType
        known = {number: (text, kind.NORMAL) for text, number in model["vocab"].items()}
        for added in self._tokenizer.get("added_tokens", ()):
            added_kind = kind.CONTROL if added["special"] else kind.USER_DEFINED
            known[added["id"]] = (added["content"], added_kind)
        size = self._config["vocab_size"]
        tokens = [known.get(number, (f"[PAD{number}]", kind.UNUSED)) for number in range(size)]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._pre_tokenizer)
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([token_kind for _, token_kind in tokens])
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
        if self._config.get("bos_token_id") is not None:
            writer.add_bos_token_id(_first(self._config["bos_token_id"]))
        writer.add_eos_token_id(_first(self._config["eos_token_id"]))
        writer.add_add_bos_token(bool(self._settings.get("add_bos_token")))
        writer.add_chat_template(str(self._template))

    def _tensors(self, path: Path) -> Iterator[_Tensor]:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, 100 * MEGABYTE)))
        for name, entry in header.items():
            if name != "__metadata__" and not name.endswith(".inv_freq"):
                if entry["dtype"] not in _STORED_AS:
                    raise self._refusal(f"its weights are {entry['dtype']}")
                offset = 8 + length + entry["data_offsets"][0]
                yield _Tensor(name, path, offset, entry["dtype"], tuple(entry["shape"]))

    def _write_tensors(
        self, writer: gguf.GGUFWriter, tensors: list[_Tensor], report: Callable[[int, int], None]
    ) -> None:
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight",))
            if name is None:
                raise self._refusal(f"it has an unknown tensor, {tensor.name}")
            if tensor.quantized:
                shape = gguf.quant_shape_to_byte_shape(tensor.shape, _Q8)
                writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), _Q8)
            else:
                size = 4 * math.prod(tensor.shape)
                writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size)
        divisors = None
        if self._rope.kind == "llama3":
            divisors = np.array(self._rope.frequency_divisors(self._head_size), np.float32)
            writer.add_tensor_info(
                "rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(tensors):
            report(done, len(tensors))
            values = self._in_llama_cpp_order(tensor)
            writer.write_tensor_data(gguf.quantize(values, _Q8) if tensor.quantized else values)
        if divisors is not None:
            writer.write_tensor_data(divisors)
        report(len(tensors), len(tensors))

    def _in_llama_cpp_order(self, tensor: _Tensor) -> NDArray[np.float32]:
        """Transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows."""
        values, heads = tensor.read(), self._config["num_attention_heads"]
        if ".k_proj." in tensor.name:
            heads = self._config.get("num_key_value_heads", heads)
        elif ".q_proj." not in tensor.name:
            return values
        halves = values.reshape(heads, 2, values.shape[0] // heads // 2, -1)
        return halves.swapaxes(1, 2).reshape(values.shape)

    def _json(self, path: Path) -> JsonObject:
        try:
            return dict(json.loads(read_text(path, limit=100 * MEGABYTE)))
        except (ValueError, TypeError):
            raise self._refusal(f"its {path.name} is not a JSON object") from None

    def _refusal(self, reason: str) -> ModelError:
        return cannot_convert(self._repo, reason)


def cannot_convert(repo: str, reason: str) -> ModelError:
    return ModelError(
        f"Cannot convert {repo}: {reason}. Only Llama-style models like SmolLM2 and SmolLM3 are "
        "converted here. Name a GGUF repository of this model instead (hf:OWNER/NAME-GGUF).",
        code="unsupported_model",
    )


def _first(value: Json) -> Any:
    return value[0] if isinstance(value, list) else value
