"""Thresholds for binary targets and cut points for ordinal ones."""

from typing import Any

import numpy as np

from outfold.config.schema import Target
from outfold.ensemble.search import search
from outfold.tasks import metrics

_THRESHOLD_TRIALS = 4  # The exact sweep is among the seeds, so few are needed.
_CUT_TRIALS = 24


def sweep(truth: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every threshold that gives other answers, from 1 down to 0, with its confusion matrix."""
    order = np.argsort(-values)
    ranked = values[order]
    ends = np.flatnonzero(np.diff(ranked, append=-1))
    thresholds = np.append((np.append(1.0, ranked[ends[:-1]]) + ranked[ends]) / 2, 0.0)
    said = np.append(0, ends + 1)
    hits = np.append(0, np.cumsum(truth[order])[ends])
    counts = np.stack([len(truth) - hits[-1] - said + hits, said - hits, hits[-1] - hits, hits], -1).reshape(-1, 2, 2)
    first = int(ranked[0] >= 1)  # No threshold up to 1 says no to a prediction of 1.
    return thresholds[first:], counts[first:]


def _best(thresholds: np.ndarray, scores: np.ndarray) -> float:
    tied = thresholds[scores >= scores.max() - 1e-12]
    return float(tied[np.abs(tied - 0.5).argmin()])


def _quantile_cuts(target: Target, truth: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Cuts that give each level as many answers as it has labels."""
    return np.quantile(values, [(truth <= level).mean() for level in metrics.levels(target)[:-1]])


def quick(target: Target, truth: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    """A good threshold or cuts without a search, as keywords of `metrics.decide`."""
    of_counts = metrics.METRICS[target.metric].of_counts
    if of_counts is None or target.has_columns:
        return {}
    if target.kind == "regression":
        return {"cuts": _quantile_cuts(target, truth, values).tolist()}
    thresholds, counts = sweep(truth, values)
    return {"threshold": _best(thresholds, of_counts(counts))}


def tune(target: Target, truth: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    """Like `quick`, through a study seeded with the sensible candidates."""
    found = quick(target, truth, values)
    if "threshold" in found:
        thresholds, counts = sweep(truth, values)
        youden = _best(thresholds, (counts[:, :, 1] / counts.sum(2).clip(1)) @ [-1, 1])
        seeds = [np.array([point]) for point in (0.5, found["threshold"], youden, *target.thresholds)]

        def threshold_gain(point: np.ndarray) -> float:
            return metrics.gain(target, truth, metrics.decide(target, values, threshold=point[0]))

        return {"threshold": float(search(threshold_gain, seeds, np.array([[0.0, 1.0]]), _THRESHOLD_TRIALS)[0])}
    if "cuts" in found:
        steps = metrics.levels(target)
        seeds = [np.array(found["cuts"]), (steps[1:] + steps[:-1]) / 2]
        seeds.append((seeds[0] + seeds[1]) / 2)
        margin = np.diff(steps) / 4
        bounds = np.column_stack([np.min(seeds, 0) - margin, np.max(seeds, 0) + margin])

        def cut_gain(point: np.ndarray) -> float:
            return metrics.gain(target, truth, metrics.decide(target, values, cuts=sorted(point)))

        return {"cuts": sorted(search(cut_gain, seeds, bounds, _CUT_TRIALS).tolist())}
    return found
