"""Metrics of label sets. Labels and answers are (rows, labels), and a fraction counts as a yes from 0.5."""

import numpy as np

from outfold.tasks.metrics import AUC, BINARY_LOG_LOSS, f1_of_tallies, ratio, summed


def _row_tallies(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """(rows, 2): the labels in both sets, and the two sets' sizes together."""
    true, said = truth >= 0.5, answers.astype(bool, copy=False)
    return np.column_stack([(true & said).sum(1), true.sum(1) + said.sum(1)])


def row_jaccards(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each row's shared labels over all its labels. Two empty sets agree fully."""
    shared, sizes = _row_tallies(truth, answers).T
    return np.where(sizes == 0, 1.0, ratio(shared, sizes - shared))


def _label_tallies(truth: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """(rows, 2, labels): the same as `_row_tallies`, for each label by itself."""
    true, said = (truth >= 0.5).view(np.int8), answers.astype(bool, copy=False).view(np.int8)
    return np.stack([true & said, true + said], 1)


SET_METRICS = {
    "jaccard": summed(row_jaccards, decided=True),
    "micro_f1": summed(_row_tallies, f1_of_tallies, decided=True),
    "macro_f1": summed(_label_tallies, lambda means: f1_of_tallies(means).mean(), decided=True),
    "accuracy": summed(lambda truth, answers: ((truth >= 0.5) == answers).all(1), decided=True),
    "mean_auc": AUC,
    "auc": AUC,
    "log_loss": BINARY_LOG_LOSS,
}
