"""Tuning the step from blended values to answers: thresholds, cut points and the like."""

from typing import Any

import numpy as np

from outfold.ensemble.scorer import Scorer
from outfold.ensemble.search import search
from outfold.tasks.base import Decision

_TRIALS_A_NUMBER = 6
_MOST_NUMBERS = 12  # A search over more would only find noise, so the task's own candidates stand.
_CONFIDENCE = 0.9


def best_answers(scorer: Scorer, values: Any) -> Any:
    """The answers of the task's best candidate. They flatter, so they only serve to compare blends."""
    candidates = scorer.task.decisions(scorer.truth, values) or [{}]
    answers = [scorer.task.decide(values, decision, scorer.table) for decision in candidates]
    return max(answers, key=scorer.gain) if len(answers) > 1 else answers[0]


def tune(scorer: Scorer, values: Any, with_search: bool) -> Decision:
    """The best of the task's candidates, refined by Optuna. The first candidate stays unless it is clearly beaten."""
    candidates = scorer.task.decisions(scorer.truth, values)
    if not candidates:
        return {}

    def answers(decision: Decision) -> Any:
        return scorer.task.decide(values, decision, scorer.table)

    plain, points = candidates[0], np.array([np.hstack(list(decision.values())) for decision in candidates])
    if with_search and points.shape[1] <= _MOST_NUMBERS:
        bounds, trials = np.column_stack([points.min(0), points.max(0)]), min(_TRIALS_A_NUMBER * points.shape[1], 24)
        found = search(lambda point: scorer.gain(answers(_shaped(point, plain))), list(points), bounds, trials)
        best = _shaped(found, plain)
    else:
        best = max(candidates, key=lambda decision: scorer.gain(answers(decision)))
    return best if best == plain or scorer.proves(answers(best), answers(plain), _CONFIDENCE) else plain


def _shaped(point: np.ndarray, like: Decision) -> Decision:
    """A flat list of numbers as a decision with the keys and list lengths of `like`."""
    parts = np.split(point, np.cumsum([np.size(value) for value in like.values()])[:-1])
    return {key: part.reshape(np.shape(like[key])).tolist() for key, part in zip(like, parts, strict=True)}
