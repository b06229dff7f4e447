import numpy as np
import pandas as pd
import pytest
from helpers import make_task, scorer_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from outfold.ensemble import decisions

SEEDS = st.integers(0, 10_000)


@given(SEEDS)
def test_each_metric_equals_its_library_version_also_when_rows_repeat(seed):
    random = np.random.default_rng(seed)
    y, said = (np.append(random.integers(3, size=27), range(3)).astype(float) for _ in range(2))
    spread, values, bits = random.dirichlet(np.ones(3), 30), random.random(30).round(1).clip(0.1, 0.9), y % 2
    cases = [
        (("multiclass", "accuracy", 3), y, said, reference.accuracy_score),
        (("multiclass", "micro_f1", 3), y, said, lambda *pair: reference.f1_score(*pair, average="micro")),
        (("multiclass", "macro_f1", 4), y, said, lambda *pair: reference.f1_score(*pair, average="macro")),
        (("multiclass", "mcc", 3), y, said, reference.matthews_corrcoef),
        (("multiclass", "log_loss", 3), y, spread, reference.log_loss),
        (("multiclass", "auc", 3), y, spread, lambda *pair: reference.roc_auc_score(*pair, multi_class="ovr")),
        (("binary", "f1", 2), bits, said % 2, reference.f1_score),
        (("binary", "auc", 2), bits, values, reference.roc_auc_score),
        (("binary", "auc", 2), y / 2, values, lambda soft, own: reference.roc_auc_score(soft >= 0.5, own)),
        (("binary", "log_loss", 2), bits, values, reference.log_loss),
        (("regression", "qwk", 3), y, said, lambda *pair: reference.cohen_kappa_score(*pair, weights="quadratic")),
        (("regression", "rmse"), y, values, reference.root_mean_squared_error),
        (("regression", "mcrmse"), y, values, reference.root_mean_squared_error),
        (("regression", "mae"), y, values, reference.mean_absolute_error),
        (("regression", "pearson"), y, values, lambda *pair: stats.pearsonr(*pair)[0]),
        (("regression", "spearman"), y, values, lambda *pair: stats.spearmanr(*pair)[0]),
    ]
    times = np.append(random.integers(3, size=27), [1, 1, 1])
    drawn = np.repeat(np.arange(30), times)
    for task, truth, answers, function in cases[seed % 4 :: 4]:
        scorer = scorer_of(make_task(*task), truth)
        assert scorer.score(answers) == pytest.approx(function(truth, answers)), task
        resampled = scorer.task.scorer().resampler(truth, answers, scorer.table)(times)
        assert resampled == pytest.approx(function(truth[drawn], answers[drawn])), task
    others = make_task("binary", "f1", 2).other_scores(bits, values, said % 2, pd.DataFrame())
    assert others["precision"] == pytest.approx(reference.precision_score(bits, said % 2))
    assert others["recall"] == pytest.approx(reference.recall_score(bits, said % 2))


@given(SEEDS, st.integers(1, 6))
def test_map_at_k_is_the_label_ranking_precision_within_k(seed, k):
    random = np.random.default_rng(seed)
    truth, values = random.integers(6, size=25).astype(float), random.dirichlet(np.ones(6), 25)
    scorer, wanted = scorer_of(make_task("multiclass", f"map@{k}", 6), truth), np.eye(6)[truth.astype(int)]
    precisions = [
        reference.label_ranking_average_precision_score([y], [p]) for y, p in zip(wanted, values, strict=True)
    ]
    expected = np.mean([precision if precision >= 1 / k else 0 for precision in precisions])
    assert scorer.score(scorer.task.decide(values, {}, scorer.table)) == pytest.approx(expected)


@given(SEEDS, st.sampled_from(["f1", "accuracy", "macro_f1", "mcc"]))
def test_no_threshold_beats_the_best_candidate(seed, metric):
    random = np.random.default_rng(seed)
    values = random.random(25).round(1)
    scorer = scorer_of(make_task("binary", metric, 2), (random.random(25) < values).astype(float))
    best = max(scorer.score(values >= point) for point in np.linspace(0, 1, 41))
    assert scorer.score(decisions.best_answers(scorer, values)) == pytest.approx(best)


def test_a_threshold_moves_only_where_that_clearly_pays():
    random = np.random.default_rng(0)
    values = random.random(3000)
    scorer = scorer_of(make_task("binary", "accuracy", 2), (random.random(3000) < values).astype(float))
    assert decisions.tune(scorer, values, True) == {"threshold": 0.5}
    assert decisions.tune(scorer, values / 2, True)["threshold"] == pytest.approx(0.25, abs=0.04)


def test_cut_points_undo_a_shrunken_scale():
    random = np.random.default_rng(0)
    scorer = scorer_of(make_task("regression", "qwk", 5), random.integers(5, size=400).astype(float))
    values = 1.5 + scorer.truth / 4 + random.normal(0, 0.05, 400)
    assert scorer.score(scorer.task.decide(values, {}, scorer.table)) < 0.7
    assert scorer.score(scorer.task.decide(values, decisions.tune(scorer, values, True), scorer.table)) > 0.98


def test_the_baseline_is_the_best_constant():
    def baseline(*task):
        return scorer_of(make_task(*task), truth).baseline()

    truth = np.array([0, 0, 0, 1, np.nan])
    assert baseline("binary", "f1", 2) == pytest.approx(0.4)
    assert baseline("binary", "accuracy", 2) == 0.75
    assert baseline("binary", "auc", 2) == 0.5
    assert baseline("regression", "mae") == 0.25
    assert baseline("regression", "rmse") == pytest.approx(np.nanstd(truth))


@given(SEEDS)
def test_the_metrics_of_label_sets_and_shares_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth, said = np.vstack([random.random((20, 4)) < 0.3, np.eye(4)]), random.random((24, 4)) < 0.3
    chances, shares = random.random((24, 4)), random.dirichlet(np.ones(4), 24)
    one_hot = np.eye(4)[np.arange(24) % 4]
    cases = [
        (
            "multilabel",
            "jaccard",
            truth,
            said,
            reference.jaccard_score(truth, said, average="samples", zero_division=1),
        ),
        ("multilabel", "micro_f1", truth, said, reference.f1_score(truth, said, average="micro")),
        ("multilabel", "macro_f1", truth, said, reference.f1_score(truth, said, average="macro")),
        ("multilabel", "accuracy", truth, said, reference.accuracy_score(truth, said)),
        ("multilabel", "mean_auc", truth, chances, reference.roc_auc_score(truth, chances)),
        ("multilabel", "log_loss", truth, chances, reference.log_loss(truth.ravel(), chances.ravel())),
        ("one_hot", "log_loss", one_hot, shares, reference.log_loss(one_hot, shares)),
    ]
    for kind, metric, labels, answers, expected in cases:
        task = make_task(kind, metric, 4, columns=list("abcd"))
        assert scorer_of(task, labels.astype(float)).score(answers) == pytest.approx(expected), metric
