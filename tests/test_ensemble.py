from dataclasses import replace

import numpy as np
import pytest

from outfold.config.schema import Profile, Target
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.ensemble.crossfit import Problem
from outfold.tasks import metrics

PROFILE = Profile(members=["any"])
ACCURACY, RMSE = Target(kind="binary", metric="accuracy", classes=[0, 1]), Target(kind="regression", metric="rmse")


def problem(target, truth, *members):
    rows = np.arange(len(truth))
    return Problem("y", target, truth, rows % 4, {f"m{i}": {"y": its} for i, its in enumerate(members)}, rows)


def cross_fitted(its):
    return metrics.score(its.target, its.truth, its.apply(its.fold_rules(PROFILE))[1])


def test_members_that_are_noise_show_no_gain():
    honest, flattered = [], []
    for random in map(np.random.default_rng, range(6)):
        its = problem(ACCURACY, np.arange(200.0) // 100, *random.random((6, 200)))
        honest.append(cross_fitted(its))
        flattered.append(metrics.score(ACCURACY, its.truth, its.tune(PROFILE).answers("y", ACCURACY, its.predictions)))
    assert np.mean(honest) == pytest.approx(0.5, abs=0.035)
    assert np.mean(flattered) > 0.56


def test_weights_follow_the_members_errors():
    random = np.random.default_rng(0)
    truth = random.normal(0, 10, 4000)
    rule = problem(RMSE, truth, truth + random.normal(0, 1, 4000), truth + random.normal(0, 2, 4000), -truth).tune(
        PROFILE
    )
    assert list(rule.weights.values()) == pytest.approx([0.8, 0.2, 0], abs=0.03)


def test_a_folds_rule_never_sees_its_labels():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=600).astype(float)
    its = problem(ACCURACY, truth, *((truth + random.normal(0, 1, (3, 600))) / 4 + 0.4).clip(0, 1))
    flipped = replace(its, truth=np.where(its.folds == 2, 1 - truth, truth))
    assert flipped.tune(PROFILE, 2) == its.tune(PROFILE, 2)
    assert flipped.tune(PROFILE, 1) != its.tune(PROFILE, 1)


def test_the_stacker_is_chosen_only_where_it_wins():
    random = np.random.default_rng(0)
    signal = random.normal(size=1000)
    truth = signal + random.normal(0, 0.3, 1000)
    assert problem(RMSE, truth, signal, random.normal(size=1000)).tune(PROFILE).stacker is None
    shrunken = problem(RMSE, truth, signal / 3, signal / 2)
    assert shrunken.tune(PROFILE).stacker
    assert cross_fitted(shrunken) == pytest.approx(0.3, abs=0.02)


def test_pinned_weights_and_thresholds_are_kept():
    random = np.random.default_rng(0)
    pinned = Profile(members=["m0", "m1"], weights={"y": {"m1": 2}}, thresholds={"y": 0.233357})
    rule = problem(ACCURACY, np.arange(100.0) % 2, *random.random((2, 100))).tune(pinned)
    assert (rule.weights, rule.threshold) == ({"m0": 0, "m1": 1}, 0.233357)


def test_copies_within_a_group_do_not_narrow_the_interval():
    truth, answers = np.zeros(100), np.random.default_rng(0).normal(size=100)
    once = interval(resampled_scores(RMSE, truth, np.arange(100), answers))
    copied = interval(resampled_scores(RMSE, np.tile(truth, 5), np.tile(np.arange(100), 5), np.tile(answers, 5)))
    assert copied == pytest.approx(once)
    assert once[0] < metrics.score(RMSE, truth, answers) < once[1]
