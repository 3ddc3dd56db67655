"""A model's rotary position embedding (RoPE), as either generation of transformers writes it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from workbench.core.json_fields import as_object
from workbench.core.jsondata import JsonObject

# What llama.cpp assumes, and a converted file cannot change.
_ASSUMED = {
    "partial_rotary_factor": 1,
    "beta_fast": 32,
    "beta_slow": 1,
    "truncate": True,
    "attention_factor": None,
    "mscale": None,
    "mscale_all_dim": None,
}


@dataclass(frozen=True)
class Rope:
    kind: str
    parameters: JsonObject

    @classmethod
    def of(cls, config: JsonObject) -> Rope:
        """Read `rope_parameters`, or `rope_scaling` and the keys beside it."""
        parameters = {
            "rope_theta": config.get("rope_theta", 10_000),
            "partial_rotary_factor": config.get("partial_rotary_factor"),
            "original_max_position_embeddings": config.get("max_position_embeddings"),
            **as_object(config.get("rope_parameters")),
            **as_object(config.get("rope_scaling")),
        }
        return cls(parameters.get("rope_type") or parameters.get("type") or "default", parameters)

    @property
    def unsupported(self) -> str | None:
        """Name what a GGUF file cannot say of it."""
        if self.kind not in ("default", "linear", "yarn", "llama3"):
            return f"{self.kind} rope scaling"
        odd = (k for k, usual in _ASSUMED.items() if self.parameters.get(k) not in (None, usual))
        return next((f"the rope parameter {key}" for key in odd), None)

    def frequency_divisors(self, head_size: int) -> list[float]:
        """Llama 3 slows the long waves by `factor`, keeps the short ones, and blends between."""
        given = self.parameters
        low, high = given["low_freq_factor"], given["high_freq_factor"]
        divisors = []
        for pair in range(head_size // 2):
            wavelength = 2 * math.pi * given["rope_theta"] ** (2 * pair / head_size)
            turns = given["original_max_position_embeddings"] / wavelength
            kept = 1 if turns >= high else 0 if turns <= low else (turns - low) / (high - low)
            divisors.append(1 / (kept + (1 - kept) / given["factor"]))
        return divisors
