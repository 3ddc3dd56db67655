"""The search for a cause, apart from any model: it names masks to try, and is told what showed.

It reproduces the symptom, tries the question alone, and then tries the most telling subsets until
one explanation leads. That one is confirmed on fresh trials, or else the search goes on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from workbench.experiments.why.explanations import Beliefs, Masks, Rule, evidence

T = TypeVar("T")
Asking: TypeAlias = Generator[list[Masks], list[bool | None], T]
"""Yields masks to try at once, and is sent whether each showed the symptom. None is a failure."""
Stage: TypeAlias = Literal["reproducing", "searching", "narrowing", "confirming"]

_TRIES_TO_REPRODUCE = 8
_WORTH_CONFIRMING, _GIVEN_UP, _SURE = 0.8, 0.3, 0.99
_EVIDENCE = 100
_FEWEST_ROUNDS = 6
_MOST_NARROWING = 45
_CANDIDATES = 120
# The share of the other parts that each round keeps. The first is the request as it was sent.
_SURROUNDINGS = (1.0, 0.15, 0.85, 0.5, 0.3, 0.7)


@dataclass(frozen=True)
class SearchResult:
    """`shown` and `hidden` number the trials with and without the causes that back the verdict."""

    verdict: Literal["found", "model", "not_reproduced", "inconclusive"]
    rule: Rule | None = None
    shown: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()


@dataclass
class _Confirmation:
    """Each round has a trial for each state of the rule's parts, in the same surroundings."""

    rule: Rule
    states: list[tuple[bool, ...]]
    rounds: list[dict[tuple[bool, ...], int]] = field(default_factory=list)


class _OutOfTrialsError(Exception):
    pass


class CauseSearch:
    """`owners` give, for each part, the part that it is a piece of, or its own index.

    A piece becomes a suspect once its owner leads. `weights` are the prior odds of the parts.
    """

    def __init__(
        self,
        owners: Sequence[int],
        *,
        budget: int,
        at_once: int = 1,
        weights: Sequence[float] | None = None,
        seed: int = 0,
    ) -> None:
        self._owners = np.array(owners, np.intp)
        self._is_piece = self._owners != np.arange(len(owners))
        self._priors = np.array(weights or [1.0] * len(owners), float)
        self._weights = np.where(self._is_piece, 0, self._priors)
        self._budget, self._at_once = budget, at_once
        self._chance = np.random.default_rng(seed)
        self._by_mask: dict[bytes, list[int]] = defaultdict(list)
        self._confirmations: dict[Rule, _Confirmation] = {}
        self._refuted: set[Rule] = set()
        self.masks: list[Masks] = []
        self.seen: list[bool | None] = []
        self.stage: Stage = "reproducing"
        self.outcome = SearchResult("inconclusive")
        """What is proven so far."""
        self.leading: tuple[Rule, float] | None = None
        self.seems_causeless = False
        self.alone: list[int] = []
        """The trials that kept no part."""

    def run(self) -> Asking[None]:
        try:
            if (yield from self._reproduces()) and not (yield from self._needs_no_part()):
                yield from self._find()
        except _OutOfTrialsError:
            pass

    def tally(self, trials: Sequence[int]) -> tuple[int, int]:
        """Return how many of these trials showed the symptom, and how many were answered."""
        answers = [self.seen[trial] for trial in trials if self.seen[trial] is not None]
        return answers.count(True), len(answers)

    @property
    def _left(self) -> int:
        return self._budget - len(self.seen)

    def _ask(self, masks: Sequence[Masks] | Masks) -> Asking[list[int]]:
        if len(masks) > self._left:
            raise _OutOfTrialsError
        asked = [mask & mask[self._owners] for mask in masks]
        answers = yield asked
        trials = list(range(len(self.seen), len(self.seen) + len(asked)))
        for trial, mask, answer in zip(trials, asked, answers, strict=True):
            self.masks.append(mask)
            self.seen.append(answer)
            self._by_mask[mask.tobytes()].append(trial)
        return trials

    def _reproduces(self) -> Asking[bool]:
        whole, trials = np.ones(len(self._owners), bool), list[int]()
        while self.tally(trials)[1] < _TRIES_TO_REPRODUCE:
            trials += yield from self._ask([whole])
            if self.tally(trials)[0]:
                return True
        self.outcome = SearchResult("not_reproduced", shown=tuple(trials))
        return False

    def _needs_no_part(self) -> Asking[bool]:
        """The question alone is not enough: a symptom that comes and goes may show there too."""
        self.stage = "searching"
        nothing = np.zeros(len(self._owners), bool)
        self.alone = yield from self._ask([nothing])
        if not len(self._owners):
            self.alone += yield from self._ask([nothing] * 4)
            self.outcome = SearchResult("model", None, (), tuple(self.alone))
            return True
        if not self.tally(self.alone)[0]:
            return False
        varied: list[int] = []
        while len(varied) < 10:
            varied += yield from self._ask(self._candidates()[:2])
            if self.tally(varied)[0] < len(varied) - 1:
                return False
        self.alone += yield from self._ask([nothing] * 4)
        if self.tally(self.alone)[0] < 4:
            return False
        self.outcome = SearchResult("model", None, tuple(varied), tuple(self.alone))
        return True

    def _find(self) -> Asking[None]:
        while True:
            beliefs = self._beliefs()
            rule, odds = self.leading = beliefs.likeliest()
            self.seems_causeless = beliefs.no_cause > 0.5
            started = self._confirmations.get(rule)
            if rule in self._refuted or odds < (_GIVEN_UP if started else _WORTH_CONFIRMING):
                if self._left <= 2 * _FEWEST_ROUNDS:  # too few to confirm anything new
                    return (yield from self._settle(beliefs))
                yield from self._explore(beliefs)
            elif not started and self._misfits(rule) == 0 and self._open(rule):
                pass  # a steady cause is narrowed first, so that one confirmation does for both
            elif not (started and self._holds_up(started)):
                yield from self._confirm(rule)
            elif odds < _SURE:
                yield from self._explore(beliefs)
            elif (yield from self._goes_from_the_request(started)):
                self.outcome = self._found(started)
                if not self._open(rule):
                    return None
                self._budget = min(self._budget, len(self.seen) + _MOST_NARROWING)
            else:
                self._refuted.add(rule)

    def _explore(self, beliefs: Beliefs) -> Asking[None]:
        self.stage = "narrowing" if self._weights[self._is_piece].any() else "searching"
        count = max(1, min(self._at_once, self._left))
        yield from self._ask(beliefs.most_telling(self._candidates(), count))

    def _settle(self, beliefs: Beliefs) -> Asking[None]:
        """A model that samples may show the symptom now and then, whatever it is sent."""
        if self.outcome.verdict == "found" or beliefs.no_cause < 0.95:
            return
        if not self.tally(self.alone)[0] and self.tally(range(len(self.seen)))[0] < 10:
            return
        varied = tuple(trial for trial, mask in enumerate(self.masks) if mask.any())
        self.alone += yield from self._ask([np.zeros(len(self._owners), bool)] * 6)
        seen, answered = self.tally(self.alone)
        if answered / 2 <= seen < answered:  # every time would be the luck of one fixed request
            self.outcome = SearchResult("model", None, varied, tuple(self.alone))

    def _beliefs(self) -> Beliefs:
        answered = [trial for trial, seen in enumerate(self.seen) if seen is not None]
        masks, seen = np.array(self.masks)[answered], np.array(self.seen)[answered].astype(bool)
        return Beliefs(masks, seen, self._weights, self._owners, self._chance)

    def _open(self, rule: Rule) -> bool:
        """Make suspects of the pieces of the rule's parts. Say whether there were new ones."""
        closed = self._is_piece & (self._weights == 0)
        owners = [part for part in rule.parts if (closed & (self._owners == part)).any()]
        if not owners or self._left < 2 * _FEWEST_ROUNDS + 4:
            return False
        for part in owners:
            pieces = closed & (self._owners == part)
            shares = self._priors[pieces] / self._priors[pieces].sum()
            self._weights[pieces] = shares * self._weights[part] * 4
        self._confirmations.pop(rule, None)  # its trials kept or dropped all the pieces together
        return True

    def _random(self, shares: Sequence[float] | np.ndarray) -> Masks:
        """Return a mask for each share. A piece that is no suspect goes with its owner."""
        draws = self._chance.random((len(shares), len(self._owners)))
        masks: Masks = (draws < np.array(shares)[:, None]) | (self._weights == 0)
        return masks

    def _candidates(self) -> Masks:
        """A model may answer one request the same each time, so a repeat comes last."""
        masks = self._random(self._chance.choice([0.1, 0.3, 0.5, 0.7, 0.9], _CANDIDATES))
        opened = np.unique(self._owners[self._is_piece & (self._weights > 0)])
        masks[_CANDIDATES // 3 :, opened] = True
        masks &= masks[:, self._owners]
        distinct = {mask.tobytes(): mask for mask in masks}
        new = [mask for key, mask in distinct.items() if key not in self._by_mask]
        return np.array(new or list(distinct.values()))

    def _confirm(self, rule: Rule) -> Asking[None]:
        self.stage = "confirming"
        states = list(dict.fromkeys(state for _, *both in rule.pivots() for state in both))
        started = self._confirmations.setdefault(rule, _Confirmation(rule, states))
        count = max(1, min(self._at_once, self._left) // len(states))
        if len(started.rounds) < _FEWEST_ROUNDS:
            count = min(count, _FEWEST_ROUNDS - len(started.rounds))
        numbers = range(len(started.rounds), len(started.rounds) + count)
        masks = [mask for number in numbers for mask in self._round(started, number)]
        trials = iter((yield from self._ask(masks)))
        started.rounds += [{state: next(trials) for state in states} for _ in numbers]

    def _round(self, started: _Confirmation, number: int) -> list[Masks]:
        share = _SURROUNDINGS[number % len(_SURROUNDINGS)]
        shares = [1.0] if number == 0 else [min(share, 0.9)] * 5 + [0.5] * 15
        for around in self._random(shares):
            masks = [self._with(started.rule, state, around) for state in started.states]
            if not any(mask.tobytes() in self._by_mask for mask in masks):
                break
        return masks

    def _with(self, rule: Rule, state: tuple[bool, ...], around: Masks) -> Masks:
        mask = around.copy()
        mask[self._owners[list(rule.parts)]] = True
        mask[list(rule.parts)] = state
        return mask & mask[self._owners]

    def _holds_up(self, started: _Confirmation) -> bool:
        """Whether each part, on fresh trials alone, decides the symptom."""
        if len(started.rounds) < _FEWEST_ROUNDS:
            return False
        # A repeat tells something new only of a model that samples, or a rule that never fails.
        repeats_count = self._samples() or self._misfits(started.rule) == 0
        for _, *states in started.rule.pivots():
            shown, hidden = (
                [
                    bool(self.seen[trial])
                    for trial in (trials[state] for trials in started.rounds)
                    if self.seen[trial] is not None and (repeats_count or self._is_first(trial))
                ]
                for state in states
            )
            if not (shown and hidden) or evidence(shown, hidden) < _EVIDENCE:
                return False
            if np.mean(hidden) > 0.4 * np.mean(shown):
                return False
        return True

    def _goes_from_the_request(self, started: _Confirmation) -> Asking[bool]:
        """Whether leaving the causes out of the request as it was sent takes the symptom away."""
        for state in dict.fromkeys(without for _, _, without in started.rule.pivots()):
            mask = self.masks[started.rounds[0][state]]
            trials = self._by_mask[mask.tobytes()]
            while (tally := self.tally(trials))[0] >= tally[1] / 2:
                if tally[0] >= 4:
                    return False
                yield from self._ask([mask])
        return True

    def _found(self, started: _Confirmation) -> SearchResult:
        trials = [trial for trials in started.rounds for trial in trials.values()]
        held = started.rule.holds(np.array([self.masks[trial] for trial in trials]))
        shown, hidden = (tuple(np.array(trials)[side].tolist()) for side in (held, ~held))
        return SearchResult("found", started.rule, shown, hidden)

    def _misfits(self, rule: Rule) -> int:
        held = rule.holds(np.array(self.masks)).tolist()
        return sum(seen not in (None, holds) for seen, holds in zip(self.seen, held, strict=True))

    def _samples(self) -> bool:
        return any(
            0 < seen < answered for seen, answered in map(self.tally, self._by_mask.values())
        )

    def _is_first(self, trial: int) -> bool:
        return self._by_mask[self.masks[trial].tobytes()][0] == trial
