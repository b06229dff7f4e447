from dataclasses import replace

import numpy as np
import pytest
from helpers import make_task, scorer_of
from scipy.special import expit, softmax

from outfold.config import Profile
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.ensemble.crossfit import Problem

PROFILE = Profile(members=["any"])
ACCURACY, RMSE = make_task("binary", "accuracy", 2), make_task("regression", "rmse")


def problem(task, truth, *members):
    rows = np.arange(len(truth))
    return Problem(scorer_of(task, truth), rows % 4, {f"m{i}": {"y": own} for i, own in enumerate(members)}, rows)


def cross_fitted(blend):
    return blend.scorer.score(blend.apply(blend.fold_rules(PROFILE))[1])


def test_members_that_are_noise_show_no_gain():
    noise = (np.random.default_rng(seed).random((6, 200)) for seed in range(6))
    scores = [cross_fitted(problem(ACCURACY, np.arange(200.0) // 100, *members)) for members in noise]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.035)


def test_weights_follow_the_members_errors():
    random = np.random.default_rng(0)
    truth = random.normal(0, 10, 4000)
    blend = problem(RMSE, truth, truth + random.normal(0, 1, 4000), truth + random.normal(0, 2, 4000), -truth)
    assert list(blend.tune(PROFILE).weights.values()) == pytest.approx([0.8, 0.2, 0], abs=0.03)


def test_a_folds_rule_never_sees_its_labels():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=600).astype(float)
    blend = problem(ACCURACY, truth, *((truth + random.normal(0, 1, (3, 600))) / 4 + 0.4).clip(0, 1))
    flipped = replace(blend, scorer=scorer_of(ACCURACY, np.where(blend.folds == 2, 1 - truth, truth)))
    assert flipped.tune(PROFILE, 2) == blend.tune(PROFILE, 2)
    assert flipped.tune(PROFILE, 1) != blend.tune(PROFILE, 1)


def test_the_stacker_is_chosen_only_where_it_wins():
    random = np.random.default_rng(0)
    signal = random.normal(size=1000)
    truth = signal + random.normal(0, 0.3, 1000)
    assert problem(RMSE, truth, signal, random.normal(size=1000)).tune(PROFILE).stacker is None
    shrunken = problem(RMSE, truth, signal / 3, signal / 2)
    assert shrunken.tune(PROFILE).stacker
    assert cross_fitted(shrunken) == pytest.approx(0.3, abs=0.02)


def test_a_blend_gives_way_to_a_better_member():
    """Least squares prefers the calibrated member, but the timid one ranks the rows better."""
    random = np.random.default_rng(0)
    signal = random.normal(size=1200)
    truth = (signal + random.normal(0, 0.6, 1200) > 0.5).astype(float)
    timid, calibrated = expit((signal - 0.5) / 20), expit(1.3 * (signal + random.normal(0, 0.7, 1200)) - 1)
    blend = problem(make_task("binary", "f1", 2), truth, timid, calibrated)
    assert (
        blend.scorer.score(blend.quick_answers(["m0", "m1"])) < blend.scorer.score(blend.quick_answers(["m0"])) - 0.03
    )
    assert cross_fitted(blend) > blend.scorer.score(blend.quick_answers(["m0"])) - 0.01


def test_a_choice_multiplies_members_that_know_different_things():
    """Each member gives the true chances on its own evidence, so their plain product is the true chance on both."""
    random = np.random.default_rng(0)
    truth = random.integers(3, size=3000)
    evidence = np.eye(4)[truth] + random.normal(size=(2, 3000, 4))
    evidence[:, :, 3] = -np.inf  # Not on offer.
    task = make_task("choice", "log_loss", 4, options=["a", "b", "c", "d"])
    blend = problem(task, truth.astype(float), *softmax(evidence, axis=2))
    rule = blend.tune(PROFILE)
    assert [rule.power * weight for weight in rule.weights.values()] == pytest.approx([1, 1], abs=0.1)
    values = rule.values(task, blend.predictions, blend.scorer.table)
    assert values == pytest.approx(softmax(evidence.sum(0), axis=1), abs=0.05)
    assert not values[:, 3].any()


def test_ranks_are_averaged_for_auc_where_scales_differ():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=3000).astype(float)
    first, second = truth + random.normal(0, 1, (2, 3000))
    blend = problem(make_task("binary", "auc", 2), truth, expit(4 * first - 14), 1 - expit(-4 * second - 10))
    rule = blend.tune(PROFILE)
    assert rule.quantiles
    values = rule.values(blend.task, blend.predictions, blend.scorer.table)
    assert blend.scorer.score(values) > blend.scorer.score(first + second) - 0.01
    one_row = {member: {"y": own["y"][:1]} for member, own in blend.predictions.items()}
    assert rule.values(blend.task, one_row, blend.scorer.table[:1]) == values[0]


def test_pinned_weights_and_thresholds_are_kept():
    random = np.random.default_rng(0)
    pinned = Profile(members=["m0", "m1"], weights={"y": {"m1": 2}}, thresholds={"y": 0.233357})
    rule = problem(ACCURACY, np.arange(100.0) % 2, *random.random((2, 100))).tune(pinned)
    assert (rule.weights, rule.decision) == ({"m0": 0, "m1": 1}, {"threshold": 0.233357})


def test_copies_within_a_group_do_not_narrow_the_interval():
    scorer, answers = scorer_of(RMSE, np.zeros(100)), np.random.default_rng(0).normal(size=100)
    copies = np.tile(np.arange(100), 5)
    once = interval(resampled_scores([(scorer, answers)]))
    assert interval(resampled_scores([(scorer.take(copies), answers[copies])])) == pytest.approx(once)
    assert once[0] < scorer.score(answers) < once[1]
