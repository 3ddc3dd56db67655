"""The answers that keep their probabilities.

Each holds them as `distribution`, which is None when the model gave none. Whatever needs them
then raises, so that nobody takes a guess for a measurement.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from workbench.core.decisions import YES
from workbench.core.errors import ArgumentError, ModelError
from workbench.models.decisions.protocol import DecisionResponse

E = TypeVar("E")
T = TypeVar("T")
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class YesNoAnswer:
    """Whether yes is the likelier answer, which is also this object's truth value."""

    yes: bool
    distribution: Mapping[str, float] | None = field(default=None, hash=False)

    def __bool__(self) -> bool:
        return self.yes

    @property
    def probability(self) -> float:
        """The probability of yes."""
        return _known(self.distribution)[YES]


@dataclass(frozen=True)
class Choice(Generic[E]):
    """The answer to a question with several options. `option` is the likeliest."""

    option: E
    distribution: Mapping[E, float] | None = field(default=None, hash=False)

    @property
    def probabilities(self) -> Mapping[E, float]:
        """The probability of each option. Raises ModelError if the server gave none."""
        return _known(self.distribution)

    @property
    def margin(self) -> float:
        """By how much the option is likelier than the runner-up."""
        first, second, *_ = sorted(self.probabilities.values(), reverse=True)
        return first - second


@dataclass(frozen=True)
class Scale(Generic[E]):
    """The answer to a question with levels that rise in order. `level` is the likeliest."""

    level: E
    distribution: Mapping[E, float] | None = field(default=None, hash=False)

    @property
    def probabilities(self) -> Mapping[E, float]:
        """The probability of each level. Raises ModelError if the server gave none."""
        return _known(self.distribution)

    @property
    def mean(self) -> float:
        """The weighted mean of the levels' positions, of which the first is 0."""
        return sum(place * share for place, share in enumerate(self.probabilities.values()))

    def at_least(self, level: E) -> float:
        """Return the probability of `level` or a higher one."""
        levels = list(self.probabilities)
        if level not in levels:
            raise ArgumentError(f"{level!r} is not one of the levels {levels}.")
        return min(1.0, sum(self.probabilities[each] for each in levels[levels.index(level) :]))


@dataclass(frozen=True)
class DecisionResult(Generic[T]):
    """An answer, with the model's whole response: every probability, its name and its usage."""

    value: T
    response: DecisionResponse


def _known(distribution: Mapping[E, float] | None) -> Mapping[E, float]:
    if distribution is None:
        raise no_probabilities("The answer has no probabilities")
    return distribution


def no_probabilities(what: str) -> ModelError:
    return ModelError(
        f"{what}, because the model's server gives no log-probabilities. "
        "Use the plain answer, or a model that gives them.",
        code="no_probabilities",
    )
