"""The search on scripted models, where the planted cause is known."""

import zlib
from contextlib import suppress

import numpy as np
import pytest

from workbench.experiments.why.search import CauseSearch


def searched(shows, owners, seed=0, budget=100):
    search = CauseSearch(owners, budget=budget, at_once=4, seed=seed)
    steps, answers = search.run(), None
    with suppress(StopIteration):
        while True:
            answers = [shows(kept) for kept in steps.send(answers)]
    assert len(search.seen) <= budget
    return search


@pytest.mark.parametrize(
    ("shows", "parts", "joins"),
    [
        (lambda k: k[7], (7,), ()),
        (lambda k: k[7] and k[250], (7, 250), ("and",)),
        (lambda k: k[7] or k[250], (7, 250), ("or",)),
        (lambda k: k[7] and k[90] and k[250], (7, 90, 250), ("and", "and")),
        (lambda k: k[7] or k[90] or k[250], (7, 90, 250), ("or", "or")),
        (lambda k: k[7] and (k[90] or k[250]), (90, 250, 7), ("or", "and")),
    ],
)
def test_it_finds_the_rule_among_hundreds_of_parts(shows, parts, joins):
    rule = searched(lambda kept: bool(shows(kept)), range(300)).outcome.rule
    assert (rule.parts, rule.joins) == (parts, joins)


def test_one_steady_cause_takes_at_most_32_calls_and_is_confirmed_afresh():
    for seed in range(10):
        search = searched(lambda kept, seed=seed: bool(kept[seed]), range(64), seed)
        found = search.outcome
        assert found.rule.parts == (seed,)
        assert len(search.seen) <= 32
        assert (search.tally(found.shown), search.tally(found.hidden)) == ((6, 6), (0, 6))
        assert len({search.masks[trial].tobytes() for trial in found.shown}) == 6


def test_a_cause_that_only_makes_it_likelier():
    chance = np.random.default_rng(0)
    search = searched(lambda kept: bool(chance.random() < (0.8 if kept[5] else 0.1)), range(64))
    assert search.outcome.rule.parts == (5,)


@pytest.mark.parametrize("parts", [5, 8, 64])
def test_a_symptom_that_follows_a_hash_blames_nothing(parts):
    for seed in range(5):

        def shows(kept, seed=seed):
            return bool(kept.all()) or zlib.crc32(kept.tobytes(), seed) % 7 < 3

        assert searched(shows, range(parts), seed).outcome.verdict == "inconclusive"


def test_a_part_is_not_named_if_the_real_request_shows_it_without_that_part():
    search = searched(lambda kept: bool(kept[3] or kept.sum() == 63), range(64))
    assert search.outcome.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("shows", "cause"),
    [(lambda k: k[23], 23), (lambda k: k[20:].any(), 4), (lambda k: k[4], 4)],
    ids=["one piece", "any piece", "none of its pieces"],
)
def test_it_narrows_only_as_far_as_is_true(shows, cause):
    search = searched(lambda kept: bool(shows(kept)), [*range(20), *[4] * 8])
    assert search.outcome.rule.parts == (cause,)


def test_failed_trials_are_no_evidence():
    search = searched(lambda kept: None if kept.sum() % 5 == 2 else bool(kept[9]), range(64))
    assert search.outcome.rule.parts == (9,)


@pytest.mark.parametrize("budget", [0, 1, 2, 13, 17])
def test_a_small_budget_is_inconclusive(budget):
    search = searched(lambda kept: bool(kept[1]), range(64), budget=budget)
    assert search.outcome.verdict == "inconclusive"
