"""The linear model of a choice: each option's measures and TF-IDF, under a softmax over the row's options."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.feature_extraction import FeatureHasher
from threadpoolctl import threadpool_limits

from outfold.data.ngrams import WIDTH
from outfold.data.text import Text
from outfold.members.base import Training, labelled, take
from outfold.members.choice.features import measures, terms
from outfold.members.shallow import Shallow
from outfold.tasks import Values

_MEASURE_SCALE = 0.1  # The spread that each measure is given, which sets how hard its coefficient is held back.
_TERM_SCALE = 0.04  # The same for a term with an IDF of 1.


class Options(NamedTuple):
    """The options that one row offers."""

    places: list[int]
    measures: np.ndarray  # (options, features)
    terms: sparse.csr_matrix  # (options, hashed terms)


class ChoiceLinear(Shallow):
    def prepare(self, texts: Sequence[Text]) -> list[Options]:
        hasher = FeatureHasher(WIDTH, input_type="string", alternate_sign=False, dtype=np.float32)
        longest = self.settings.word_ngrams
        return [Options(text.offered, measures(text), hasher.transform(terms(text, longest))) for text in texts]

    def fit(self, items: Sequence[Options], labels: Values, training: Training) -> None:
        (answers,) = labels.values()
        rows = labelled(answers)
        items, answers = take(items, labels, rows)[0], answers[rows]  # (rows, most options)
        weights = np.ones((len(rows), 1)) if training.weights is None else training.weights[rows, None]
        self.arrays = _scales(items)
        features, offered = self._features(items), self._offered(items)

        def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            log_chances = log_softmax(_table(features @ coefficients, offered), axis=1)
            loss = -(weights * answers)[offered] @ log_chances[offered]
            errors = (weights * (np.exp(log_chances) - answers))[offered]  # (options,)
            shrinkage = coefficients / self.settings.c
            return loss + coefficients @ shrinkage / 2, errors @ features + shrinkage

        with threadpool_limits(1):  # The products are sparse; BLAS threads would only wait on each other.
            fitted = minimize(loss_and_gradient, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B", tol=1e-7)
        self.arrays["coefficients"] = fitted.x

    def predict(self, items: Sequence[Options]) -> Values:
        (name,) = self.targets
        scores = self._features(items) @ self.arrays["coefficients"]
        return {name: softmax(_table(scores, self._offered(items)), axis=1)}

    def _features(self, items: Sequence[Options]) -> sparse.csr_matrix:
        """(the options of all rows, features)."""
        dense = np.concatenate([item.measures for item in items]) / self.arrays["spread"]
        present = sparse.vstack([item.terms for item in items], format="csr")[:, self.arrays["kept"]]
        tfidf = present.multiply(self.arrays["idf"]).tocsr()
        return sparse.hstack([sparse.csr_matrix(_MEASURE_SCALE * dense), _TERM_SCALE * tfidf], format="csr")

    def _offered(self, items: Sequence[Options]) -> np.ndarray:
        """(rows, most options): whether the row offers that option."""
        (task,) = self.targets.values()
        offered = np.zeros((len(items), task.width), bool)
        for row, item in zip(offered, items, strict=True):
            row[item.places] = True
        return offered


def _scales(items: Sequence[Options]) -> dict[str, np.ndarray]:
    """Each measure's spread, the terms that are in two rows or more, and their IDF."""
    spread = np.concatenate([item.measures for item in items]).std(0)
    rows_with = np.bincount(np.concatenate([np.unique(item.terms.indices) for item in items]), minlength=1)
    kept = np.union1d(np.flatnonzero(rows_with > 1), [0])
    idf = 1 + np.log((1 + len(items)) / (1 + rows_with[kept]))
    return {"spread": np.where(spread > 1e-6, spread, 1), "kept": kept, "idf": idf}


def _table(scores: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """From (options,) to (rows, most options). What is not on offer has no chance."""
    table = np.full(offered.shape, -np.inf)
    table[offered] = scores
    return table
