"""Intervals from resampling whole groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from outfold.ensemble.scorer import Scorer

_WORK = 2e7  # Rows drawn in all. Large data gets fewer draws, and has narrow intervals anyway.


def resampled_scores(systems: Sequence[tuple[Scorer, Any]]) -> np.ndarray:
    """(draws, systems), for scorers of the same rows, each with its answers.

    All systems see the same draws, so their differences and means are paired.
    """
    groups = np.unique(systems[0][0].groups, return_inverse=True)[1]
    resamplers, work = [], 0
    for scorer, answers in systems:
        rows = scorer.labelled
        known = scorer.take(rows)
        resample = known.task.scorer().resampler(known.truth, answers[rows], known.table) if len(rows) else None
        resamplers.append((groups[rows], resample))
        work += len(rows) * scorer.task.width
    random, count = np.random.default_rng(0), groups.max() + 1
    scores = np.full((int(np.clip(_WORK // max(work, 1), 200, 1000)), len(systems)), np.nan)
    for draw in scores:
        times = np.bincount(random.integers(count, size=count), minlength=count)
        for system, (own_groups, resample) in enumerate(resamplers):
            if resample and (own_times := times[own_groups]).any():
                draw[system] = resample(own_times)
    return scores


def interval(samples: np.ndarray) -> list[float] | None:
    """The middle 95%, or None where no draw had a score."""
    scored = samples[~np.isnan(samples)]
    return np.quantile(scored, [0.025, 0.975]).tolist() if len(scored) else None


def compare(scorer: Scorer, first: Any, second: Any) -> dict[str, float]:
    """Both answers' scores, the first less the second with its interval, and how often the first is better."""
    differences = resampled_scores([(scorer, first), (scorer, second)]) @ [1, -1]
    low, high = interval(differences) or (np.nan, np.nan)
    a, b = scorer.score(first), scorer.score(second)
    better = float(np.nanmean(np.sign(scorer.task.scorer().sign * differences) + 1) / 2)
    return {"a": a, "b": b, "difference": a - b, "low": low, "high": high, "a_better": better}
