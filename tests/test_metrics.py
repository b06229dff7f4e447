import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from outfold.config.schema import Target
from outfold.ensemble import decisions
from outfold.tasks import metrics

SEEDS = st.integers(0, 10_000)


def target(kind, metric, classes=0):
    return Target(kind=kind, metric=metric, classes=list(range(classes)))


@given(SEEDS)
def test_each_metric_equals_its_library_version(seed):
    random = np.random.default_rng(seed)
    y, said = (np.append(random.integers(3, size=27), range(3)).astype(float) for _ in range(2))
    spread, values, bits = random.dirichlet(np.ones(3), 30), random.random(30).round(1).clip(0.1, 0.9), y % 2
    cases = [
        (target("multiclass", "accuracy", 3), y, said, reference.accuracy_score(y, said)),
        (target("multiclass", "macro_f1", 4), y, said, reference.f1_score(y, said, average="macro")),
        (target("multiclass", "mcc", 3), y, said, reference.matthews_corrcoef(y, said)),
        (target("multiclass", "log_loss", 3), y, spread, reference.log_loss(y, spread)),
        (target("multiclass", "auc", 3), y, spread, reference.roc_auc_score(y, spread, multi_class="ovr")),
        (target("binary", "f1", 2), bits, said % 2, reference.f1_score(bits, said % 2)),
        (target("binary", "auc", 2), bits, values, reference.roc_auc_score(bits, values)),
        (target("binary", "log_loss", 2), bits, values, reference.log_loss(bits, values)),
        (target("regression", "qwk", 3), y, said, reference.cohen_kappa_score(y, said, weights="quadratic")),
        (target("regression", "rmse"), y, values, reference.root_mean_squared_error(y, values)),
        (target("regression", "mae"), y, values, reference.mean_absolute_error(y, values)),
        (target("regression", "pearson"), y, values, stats.pearsonr(y, values)[0]),
        (target("regression", "spearman"), y, values, stats.spearmanr(y, values)[0]),
    ]
    for its, truth, answers, expected in cases:
        assert metrics.score(its, truth, answers) == pytest.approx(expected), its.metric
    for name, function in (("precision", reference.precision_score), ("recall", reference.recall_score)):
        assert metrics.score(target("binary", "f1", 2), bits, said % 2, name) == pytest.approx(function(bits, said % 2))


@given(SEEDS, st.sampled_from(["f1", "accuracy", "macro_f1", "mcc"]))
def test_no_threshold_beats_the_tuned_one(seed, metric):
    random, its = np.random.default_rng(seed), target("binary", metric, 2)
    values = random.random(25).round(1)
    truth = (random.random(25) < values).astype(float)
    best = max(metrics.score(its, truth, values >= point) for point in np.linspace(0, 1, 41))
    tuned = metrics.decide(its, values, **decisions.tune(its, truth, values))
    assert metrics.score(its, truth, tuned) == pytest.approx(best)


def test_cut_points_undo_a_shrunken_scale():
    random, its = np.random.default_rng(0), target("regression", "qwk", 5)
    truth = random.integers(5, size=400).astype(float)
    values = 1.5 + truth / 4 + random.normal(0, 0.05, 400)
    assert metrics.score(its, truth, metrics.decide(its, values)) < 0.7
    assert metrics.score(its, truth, metrics.decide(its, values, **decisions.tune(its, truth, values))) > 0.98


def test_the_baseline_is_the_best_constant():
    truth = np.array([0, 0, 0, 1, np.nan])
    assert metrics.baseline(target("binary", "f1", 2), truth) == pytest.approx(0.4)
    assert metrics.baseline(target("binary", "accuracy", 2), truth) == 0.75
    assert metrics.baseline(target("binary", "auc", 2), truth) == 0.5
    assert metrics.baseline(target("regression", "mae"), truth) == 0.25
    assert metrics.baseline(target("regression", "rmse"), truth) == pytest.approx(np.nanstd(truth))
