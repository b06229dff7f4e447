"""A linear stacker. Unlike the weights, it can rescale, and read what members say about the other targets."""

import numpy as np

from outfold.config.schema import Target
from outfold.ensemble import decisions
from outfold.ensemble.rule import ByMember, Stacker, design, take
from outfold.ensemble.weights import least_squares
from outfold.tasks import metrics

_INNER_FOLDS = 3
_ROWS_AN_INPUT = 50  # With fewer it could only win by chance.
_MOST_INPUTS = 200


def fit(name: str, target: Target, truth: np.ndarray, predictions: ByMember) -> Stacker | None:
    from sklearn.linear_model import LogisticRegression, Ridge

    inputs = [(member, other) for member, its in predictions.items() for other in its]
    inputs.sort(key=lambda pair: pair[1] != name)
    features = design(predictions, inputs, target.kind != "regression")
    if features.shape[1] > min(_MOST_INPUTS, len(truth) / _ROWS_AN_INPUT):
        return None
    centre, spread = features.mean(0), features.std(0).clip(1e-6)
    if target.kind == "regression":
        model = Ridge(alpha=10.0)
    elif len(np.unique(truth)) < len(target.classes):
        return None
    else:
        model = LogisticRegression(C=0.1, solver="lbfgs" if target.has_columns else "newton-cholesky", max_iter=500)
    model.fit((features - centre) / spread, truth)
    coefficients = np.atleast_2d(model.coef_) / spread
    intercepts = model.intercept_ - coefficients @ centre
    if target.has_columns and len(coefficients) == 1:  # Two classes come as one row.
        coefficients, intercepts = np.vstack([0 * coefficients, coefficients]), np.append(0, intercepts)
    return Stacker(inputs=inputs, coefficients=coefficients.tolist(), intercepts=intercepts.tolist())


def wins(name: str, target: Target, truth: np.ndarray, predictions: ByMember, folds: np.ndarray) -> bool:
    """Whether a stacker beats least-squares weights on every part of an inner cross-fit of these rows."""
    inner = np.unique(folds, return_inverse=True)[1] % _INNER_FOLDS
    if target.kind == "choice" or not inner.any():  # Options have no meaning by position for a stacker to learn.
        return False
    stacked = np.stack([its[name] for its in predictions.values() if name in its])
    for part in np.unique(inner):
        seen = inner != part
        stacker = fit(name, target, truth[seen], take(predictions, seen))
        if stacker is None:
            return False
        weights = least_squares(stacked[:, seen], metrics.as_prediction(target, truth[seen]))
        gains = []
        for values in (stacker.predict(target, predictions), np.tensordot(weights, stacked, 1)):
            answers = metrics.decide(target, values[~seen], **decisions.quick(target, truth[seen], values[seen]))
            gains.append(metrics.gain(target, truth[~seen], answers))
        if gains[0] <= gains[1]:
            return False
    return True
