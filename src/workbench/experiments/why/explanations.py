"""Weighing every explanation of a symptom against the trials so far, and choosing the next ones.

An explanation is a rule over up to four parts, with one rate of the symptom where the rule holds
and another where it does not. A trial is a mask: which parts were kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Masks: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Indexes: TypeAlias = NDArray[np.intp]
Join: TypeAlias = Literal["and", "or"]

# Each shape of rule, after the shape that it extends, with its prior.
_SHAPES: dict[tuple[Join, ...], float] = {
    (): 0.45,
    ("and",): 0.11,
    ("or",): 0.11,
    ("and", "and"): 0.025,
    ("or", "or"): 0.025,
    ("or", "and"): 0.015,
    ("and", "or"): 0.005,
    ("and", "and", "and"): 0.005,
    ("or", "or", "or"): 0.005,
}
_NO_CAUSE = 0.25
# The symptom's rate with the cause and without it, and how common such a pair is.
_HIGH, _LOW, _RATE_PRIOR = np.array(
    [
        (0.99, 0.01, 0.40),
        (0.99, 0.10, 0.09),
        (0.99, 0.25, 0.04),
        (0.80, 0.01, 0.14),
        (0.80, 0.10, 0.14),
        (0.80, 0.25, 0.04),
        (0.60, 0.01, 0.06),
        (0.60, 0.10, 0.05),
        (0.35, 0.01, 0.04),
    ]
).T
_FLAT = np.array([0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99])
_BEAM = 200  # rules kept of each shape, so that time grows with the parts and not their square
_SAMPLES = 300


@dataclass(frozen=True)
class Rule:
    """Parts joined from left to right: `(a or b) and c` has the joins `or`, `and`."""

    parts: tuple[int, ...]
    joins: tuple[Join, ...] = ()

    def holds(self, masks: Masks) -> Masks:
        return _holds(np.array([self.parts]), self.joins, np.atleast_2d(masks))[:, 0]

    def pivots(self) -> Iterator[tuple[int, tuple[bool, ...], tuple[bool, ...]]]:
        """For each part, yield states of all the parts that differ in it alone, and decide."""
        own = Rule(tuple(range(len(self.parts))), self.joins)
        for at, part in enumerate(self.parts):
            for state in product((True, False), repeat=len(self.parts)):
                without = (*state[:at], False, *state[at + 1 :])
                if own.holds(np.array([state, without])).tolist() == [True, False]:
                    yield part, state, without
                    break


@dataclass(frozen=True)
class _Rules:
    """The likelier rules of one shape."""

    joins: tuple[Join, ...]
    parts: Indexes
    log_mass: Floats


class Beliefs:
    """`weights` are the prior odds of the parts; one of 0 is no suspect.

    `owners` give the part that each is a piece of, or its own index. No rule has both.
    """

    def __init__(
        self,
        masks: Masks,
        seen: Masks,
        weights: Floats,
        owners: Indexes,
        chance: np.random.Generator,
    ) -> None:
        self._masks, self._seen, self._owners, self._chance = masks, seen, owners, chance
        self._suspects = np.flatnonzero(weights)
        self._log_weights = np.log(weights / weights.sum(), where=weights > 0, out=weights * 0)
        self._fit = _fit_table(len(seen), int(seen.sum()))
        found: dict[tuple[Join, ...], _Rules] = {}
        for joins in _SHAPES:
            found[joins] = self._weigh(joins, found[joins[:-1]] if joins else None)
        self._rules = [rules for rules in found.values() if len(rules.parts)]
        hits, misses = seen.sum(), (~seen).sum()
        flat = hits * np.log(_FLAT) + misses * np.log1p(-_FLAT) + math.log(_NO_CAUSE / len(_FLAT))
        log_mass = np.concatenate([*(rules.log_mass for rules in self._rules), flat])
        self._mass = np.exp(log_mass - np.logaddexp.reduce(log_mass))
        self._starts = np.cumsum([0, *(len(rules.parts) for rules in self._rules)])

    @property
    def no_cause(self) -> float:
        return float(self._mass[self._starts[-1] :].sum())

    def likeliest(self) -> tuple[Rule, float]:
        best = int(self._mass[: self._starts[-1]].argmax())
        shape = int(np.searchsorted(self._starts, best, side="right")) - 1
        rules = self._rules[shape]
        parts = rules.parts[best - self._starts[shape]]
        return Rule(tuple(parts.tolist()), rules.joins), float(self._mass[best])

    def most_telling(self, candidates: Masks, count: int) -> Masks:
        """Choose the masks whose outcomes, taken together, best tell the explanations apart."""
        rates = self._sampled_rates(candidates)
        noise = -(rates * np.log(rates) + (1 - rates) * np.log1p(-rates)).mean(1)
        joint = np.ones((1, _SAMPLES))  # of each outcome of the chosen masks, under each sample
        chosen: list[int] = []
        for _ in range(min(count, len(candidates))):
            shows = joint @ rates.T / _SAMPLES
            outcomes = np.concatenate([shows, joint.mean(1, keepdims=True) - shows]).clip(1e-12)
            gain = -(outcomes * np.log(outcomes)).sum(0) - noise
            gain[chosen] = -np.inf
            chosen.append(int(gain.argmax()))
            joint = np.concatenate([joint * rates[chosen[-1]], joint * (1 - rates[chosen[-1]])])
            joint = joint[np.argsort(-joint.sum(1))[:64]]
        return candidates[chosen]

    def _sampled_rates(self, candidates: Masks) -> Floats:
        """Return the symptom's rate on each candidate, under explanations drawn by their mass."""
        drawn = self._chance.multinomial(_SAMPLES, self._mass / self._mass.sum())
        flat = np.repeat(_FLAT, drawn[self._starts[-1] :])
        columns = [np.tile(flat, (len(candidates), 1))]
        for rules, start in zip(self._rules, self._starts, strict=False):
            parts = np.repeat(rules.parts, drawn[start : start + len(rules.parts)], axis=0)
            held = _holds(parts, rules.joins, self._masks)
            fits = _rate_fits(held.sum(0), held[self._seen].sum(0), len(held), self._seen.sum())
            pair = (fits + self._chance.gumbel(size=fits.shape)).argmax(-1)
            columns.append(
                np.where(_holds(parts, rules.joins, candidates), _HIGH[pair], _LOW[pair])
            )
        return np.concatenate(columns, axis=1)

    def _weigh(self, joins: tuple[Join, ...], shorter: _Rules | None) -> _Rules:
        """Extend each shorter rule by each suspect. Two products count all their trials."""
        suspects, seen = self._suspects, self._seen
        stems = shorter.parts if shorter else np.empty((1, 0), np.intp)
        held = _holds(stems, joins[:-1], self._masks) if shorter else np.ones((len(seen), 1))
        kept = self._masks[:, suspects].astype(np.float32)
        counts = []
        for rows in (slice(None), seen):
            stem, last = held[rows].astype(np.float32), kept[rows]
            both = stem.T @ last
            either = stem.sum(0)[:, None] + last.sum(0) - both
            counts.append((either if joins[-1:] == ("or",) else both).astype(np.intp))
        alike = 2 if len(set(joins)) > 1 else len(joins) + 1  # parts whose order does not matter
        score = self._fit[counts[0], counts[1]] + math.log(_SHAPES[joins] * math.factorial(alike))
        score += self._log_weights[stems].sum(1)[:, None] + self._log_weights[suspects]
        for part in stems.T[:, :, None]:
            owners = self._owners
            score[
                (part == suspects) | (owners[part] == suspects) | (part == owners[suspects])
            ] = -np.inf
        # A sample in proportion to mass: with many rules alike, the first ones would be no guide.
        priority = (score - np.log(1 - self._chance.random(score.shape))).ravel()
        top, floor = np.arange(len(priority)), -np.inf
        if len(priority) > _BEAM:
            order = np.argpartition(-priority, _BEAM)
            top, floor = order[:_BEAM], priority[order[_BEAM]]
        top = top[np.isfinite(priority[top])]
        parts = np.column_stack([stems[top // len(suspects)], suspects[top % len(suspects)]])
        parts[:, :alike].sort(axis=1)
        _, first = np.unique(parts @ len(self._owners) ** np.arange(parts.shape[1]), True)
        return _Rules(joins, parts[first], np.maximum(score.ravel()[top], floor)[first])


def evidence(with_cause: Sequence[bool], without: Sequence[bool]) -> float:
    """Return how much better a cause explains these fresh trials than any one rate for all does.

    For a part that does nothing, the chance that this ever reaches N is at most 1 in N.
    """
    trials, hits = len(with_cause) + len(without), sum(with_cause) + sum(without)
    fits = _rate_fits(np.array(len(with_cause)), np.array(sum(with_cause)), trials, hits)
    flat = sum(count * math.log(count / trials) for count in (hits, trials - hits) if count)
    return math.exp(min(float(np.logaddexp.reduce(fits)) - flat, 100))


def _holds(parts: Indexes, joins: tuple[Join, ...], masks: Masks) -> Masks:
    """Return a row for each mask, and a column for each row of `parts`."""
    held = masks[:, parts[:, 0]]
    for join, column in zip(joins, parts.T[1:], strict=True):
        held = held & masks[:, column] if join == "and" else held | masks[:, column]
    return held


def _rate_fits(held: Indexes, hits: Indexes, trials: int, seen: int | np.integer) -> Floats:
    """Return the log-probability of the trials with each pair of rates, along a new last axis."""
    held, hits = held[..., None], hits[..., None]
    fits: Floats = np.log(_RATE_PRIOR) + hits * np.log(_HIGH) + (held - hits) * np.log1p(-_HIGH)
    fits += (seen - hits) * np.log(_LOW) + (trials - held - seen + hits) * np.log1p(-_LOW)
    return fits


def _fit_table(trials: int, seen: int) -> Floats:
    """A rule's fit depends only on how often it held, and how often the symptom showed then."""
    held, hits = np.indices((trials + 1, seen + 1))
    table: Floats = np.logaddexp.reduce(_rate_fits(held, hits, trials, seen), axis=-1)
    return table
