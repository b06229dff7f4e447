"""Intervals from resampling whole groups."""

import numpy as np

from outfold.config.schema import Target
from outfold.tasks import metrics


def resampled_scores(target: Target, truth: np.ndarray, groups: np.ndarray, *answers: np.ndarray) -> np.ndarray:
    """(draws, systems). All systems see the same draws, so their differences are paired."""
    known = np.flatnonzero(~np.isnan(truth))
    rows = known[np.argsort(groups[known], kind="stable")]
    sizes = np.unique(groups[rows], return_counts=True)[1]
    truth, systems = truth[rows], [its[rows] for its in answers]
    random, scores = np.random.default_rng(0), []
    for _ in range(int(np.clip(2e7 // len(rows), 200, 1000))):
        times = np.bincount(random.integers(len(sizes), size=len(sizes)), minlength=len(sizes))
        drawn = np.repeat(np.arange(len(rows)), np.repeat(times, sizes))
        scores.append([metrics.score(target, truth[drawn], its[drawn]) for its in systems])
    return np.array(scores)


def interval(samples: np.ndarray) -> list[float]:
    """The middle 95%."""
    return np.quantile(samples, [0.025, 0.975]).tolist()
