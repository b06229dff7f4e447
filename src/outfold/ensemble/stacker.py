"""A linear stacker. Unlike the weights, it can rescale, and read what members say about the other targets.

A fold's OOF predictions lean away from its own mean label, since its model learned from all the other folds. A stacker
could read that mean back with a negative slope, and score well on labels that nothing can predict. So it is fitted and
judged only on how predictions vary within each fold.
"""

from typing import Any

import numpy as np

from outfold.ensemble.rule import ByMember, Stacker, design
from outfold.ensemble.scorer import Scorer
from outfold.members.logistic import logistic_regression
from outfold.tasks import Task
from outfold.tasks.metrics import hard

_INNER_FOLDS = 3
_ROWS_AN_INPUT = 50  # With fewer it could only win by chance.
_MOST_INPUTS = 200


def levelled(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The values, shifted so that every fold has the same mean."""
    names, places = np.unique(folds, return_inverse=True)
    is_in = places == np.arange(len(names))[:, None]  # (folds, rows)
    means = (is_in / is_in.sum(1, keepdims=True)) @ values
    return values + (values.mean(0) - means)[places]


def fit_with_trial(scorer: Scorer, predictions: ByMember, folds: np.ndarray) -> tuple[Stacker, np.ndarray] | None:
    """A stacker for these rows, and its values for them from an inner cross-fit. None where none can be had."""
    task, inner = scorer.task, np.unique(folds, return_inverse=True)[1] % _INNER_FOLDS
    if not task.stackable or not inner.any():
        return None
    inputs = [(member, name) for member, values in predictions.items() for name in values]
    inputs.sort(key=lambda pair: pair[1] != task.name)
    features = levelled(design(task, predictions, inputs), folds)
    if features.shape[1] > min(_MOST_INPUTS, len(folds) / _ROWS_AN_INPUT):
        return None
    values, model = np.empty(predictions[inputs[0][0]][task.name].shape), _model(task)
    for part in np.unique(inner):
        held = inner == part
        stacker = _fit(model, scorer.take(np.flatnonzero(~held)), features[~held], inputs)
        if stacker is None:
            return None
        values[held] = stacker.predict(task, features[held])
    stacker = _fit(model, scorer, features, inputs)
    return (stacker, values) if stacker else None


def _model(task: Task) -> Any:
    from sklearn.linear_model import Ridge

    if not task.head.gives_probabilities:
        return Ridge(alpha=10.0)
    if task.has_columns:
        return logistic_regression(0.1, solver="lbfgs")
    # Newton's steps reach the optimum from any start, and in half as many from the last fit's.
    return logistic_regression(0.1, solver="newton-cholesky", warm_start=True)


def _fit(model: Any, scorer: Scorer, features: np.ndarray, inputs: list[tuple[str, str]]) -> Stacker | None:
    task, labels = scorer.task, scorer.truth
    if task.head.gives_probabilities:
        labels = hard(labels) if task.has_columns else labels >= 0.5
        if len(np.unique(labels)) < len(task.classes):
            return None
    centre, spread = features.mean(0), features.std(0).clip(1e-6)
    model.fit((features - centre) / spread, labels)
    coefficients = np.atleast_2d(model.coef_) / spread  # (outputs, features)
    intercepts = model.intercept_ - coefficients @ centre
    if task.has_columns and len(coefficients) == 1:  # Two classes come as one row.
        coefficients, intercepts = np.vstack([0 * coefficients, coefficients]), np.append(0, intercepts)
    # Members that point the wrong way do so because of the folds, and would not on new rows.
    own = sum(name == task.name for _, name in inputs)
    if coefficients[:, : own * task.width].reshape(task.width, own, task.width).sum(1).trace() <= 0:
        return None
    return Stacker(inputs=inputs, coefficients=coefficients.tolist(), intercepts=intercepts.tolist())
