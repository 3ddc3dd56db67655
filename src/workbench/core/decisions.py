"""A question to a decision model, and its answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.core.jsondata import JsonObject, Number, without_blanks

Kind: TypeAlias = Literal["yes_no", "choice", "scale"]
YES, NO = "yes", "no"


@dataclass(frozen=True)
class Question:
    """One question for a decision model. A scale's options are its levels, lowest first."""

    name: str
    text: str
    kind: Kind = "yes_no"
    options: tuple[str, ...] = (YES, NO)
    descriptions: Mapping[str, str] = field(default_factory=dict, hash=False)
    """What an option means, where its label does not say enough."""

    def as_json(self) -> JsonObject:
        return without_blanks(
            **{**vars(self), "options": list(self.options), "descriptions": dict(self.descriptions)}
        )


@dataclass(frozen=True)
class Answer:
    """A decision model's answer to one question.

    `label` is the likeliest option. `probabilities` has that of each, if the model gives them.
    """

    label: str
    probabilities: Mapping[str, Number] | None = field(default=None, hash=False)

    @classmethod
    def from_weights(cls, weights: Mapping[str, float]) -> Answer:
        """Return the answer whose probabilities are in proportion to `weights`."""
        total = sum(weights.values())
        probabilities = {label: weight / total for label, weight in weights.items()}
        return cls(max(probabilities, key=probabilities.__getitem__), probabilities)

    def as_json(self) -> JsonObject:
        return without_blanks(label=self.label, probabilities=dict(self.probabilities or {}))
