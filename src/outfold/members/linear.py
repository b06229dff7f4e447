"""Word and character TF-IDF, with logistic or ridge regression for each target."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat
from pydantic import model_validator as validator
from scipy import sparse
from threadpoolctl import threadpool_limits

from outfold.config import Member
from outfold.data.text import Text
from outfold.files import cached, digest
from outfold.members.base import Training, labelled
from outfold.members.logistic import sparse_regression
from outfold.members.shallow import Shallow, fit_classifier
from outfold.tasks import Values
from outfold.tasks.heads import Softmax

_NUMBER_SCALE = 0.3  # Of a numeric column in standard units, beside blocks of n-grams that have unit length.


class Row(NamedTuple):
    features: np.ndarray
    logs: np.ndarray  # Of the features' counts.
    numbers: tuple[float, ...]


class LinearSettings(Member):
    implementation = "outfold.members.linear:Linear"
    reads_columns = True

    word_ngrams: NonNegativeInt = 2
    char_ngrams: NonNegativeInt = 5
    c: PositiveFloat = 10.0
    alpha: PositiveFloat = 2.0

    @validator(mode="after")
    def _has_features(self) -> Self:
        if not self.word_ngrams and not self.char_ngrams:
            raise ValueError("word_ngrams and char_ngrams are both 0; raise one")
        return self


class Linear(Shallow):
    def prepare(self, texts: Sequence[Text]) -> list[Row]:
        from outfold.data import ngrams

        words, characters = self.settings.word_ngrams, self.settings.char_ngrams

        def make(path: Path) -> None:
            counts = ngrams.row_counts([text.parts for text in texts], words, characters)
            sparse.save_npz(path, counts.sorted_indices(), compressed=False)

        key = digest(ngrams.VERSION, words, characters, [text.parts for text in texts])
        counts = cached(self.context.cache / "ngrams" / f"{key}.npz", make, sparse.load_npz)
        if texts[0].categories:
            counts = sparse.hstack([counts, ngrams.category_counts([text.categories for text in texts])], format="csr")
        ends = counts.indptr[1:-1]
        parts = np.split(counts.indices, ends), np.split(1 + np.log(counts.data), ends)
        return [Row(features, logs, text.numbers) for features, logs, text in zip(*parts, texts, strict=True)]

    def fit(self, items: Sequence[Row], labels: Values, training: Training) -> None:
        from sklearn.linear_model import Ridge

        rows_with = np.bincount(np.concatenate([item.features for item in items]), minlength=1)
        kept = np.union1d(np.flatnonzero(rows_with > 1), [0])
        self.arrays = {"kept": kept, "idf": 1 + np.log((1 + len(items)) / (1 + rows_with[kept]))}
        if items[0].numbers:
            numbers = np.ma.masked_invalid([item.numbers for item in items])
            self.arrays |= {"centre": numbers.mean(0).filled(0), "spread": numbers.std(0).filled(1).clip(1e-9)}
        all_features = self._features(items)
        with threadpool_limits(1):  # The products are sparse; BLAS threads would only wait on each other.
            for name, task in self.targets.items():
                rows = labelled(labels[name])
                features = all_features if len(rows) == len(items) else all_features[rows]
                wanted, weights = labels[name][rows], None if training.weights is None else training.weights[rows]
                if not task.head.gives_probabilities:
                    ridge = Ridge(self.settings.alpha, solver="sparse_cg", tol=1e-3).fit(features, wanted, weights)
                    fitted = ridge.coef_[:, None], np.array([ridge.intercept_])
                else:
                    with sparse_regression(self.settings.c, not isinstance(task.head, Softmax)) as model:
                        fitted = fit_classifier(model, task, features, wanted, weights)
                self.arrays[f"{name}.coefficients"], self.arrays[f"{name}.intercepts"] = fitted

    def predict(self, items: Sequence[Row]) -> Values:
        features, arrays = self._features(items), self.arrays
        return {
            name: task.link(features @ arrays[f"{name}.coefficients"] + arrays[f"{name}.intercepts"])
            for name, task in self.targets.items()
        }

    def _features(self, items: Sequence[Row]) -> sparse.csr_matrix:
        if "centre" not in self.arrays:
            return self._tfidf(items)
        standard = (np.array([item.numbers for item in items]) - self.arrays["centre"]) / self.arrays["spread"]
        dense = _NUMBER_SCALE * np.hstack([np.nan_to_num(standard).clip(-5, 5), np.isnan(standard)])
        return sparse.hstack([self._tfidf(items), dense], format="csr")

    def _tfidf(self, items: Sequence[Row]) -> sparse.csr_matrix:
        from outfold.data.ngrams import WIDTH

        features, logs = (
            np.concatenate([item.features for item in items]),
            np.concatenate([item.logs for item in items]),
        )
        kept, ends = self.arrays["kept"], np.cumsum([0, *(len(item.features) for item in items)])
        width = max(kept[-1], features.max(initial=0)) + 1
        matrix = sparse.csr_matrix((logs, features, ends), shape=(len(items), width))[:, kept]
        values = matrix.data * self.arrays["idf"][matrix.indices]
        # Each row's block gets unit length by itself, or the many character n-grams would drown the words.
        blocks = (kept // WIDTH).astype(np.int32)
        owners = np.repeat(np.arange(len(items)) * (blocks[-1] + 1), np.diff(matrix.indptr)) + blocks[matrix.indices]
        values /= np.sqrt(np.bincount(owners, values * values))[owners]
        return sparse.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)
