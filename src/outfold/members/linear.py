"""Word and character TF-IDF, with logistic or ridge regression for each target."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat
from pydantic import model_validator as validator
from scipy import sparse
from threadpoolctl import threadpool_limits

from outfold.config import Member
from outfold.data.text import Text
from outfold.files import cached, digest
from outfold.members.base import Training, labelled
from outfold.members.shallow import Shallow, fit_classifier
from outfold.tasks import Values

Row = tuple[np.ndarray, np.ndarray]  # A text's features and their log counts.


class LinearSettings(Member):
    implementation = "outfold.members.linear:Linear"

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
            blocks = []
            for column in zip(*(text.parts for text in texts), strict=True):
                blocks += [ngrams.word_counts(column, words)] if words else []
                blocks += [ngrams.char_counts(column, characters)] if characters else []
            if words and len(texts[0].parts) > 1:  # What a pair has in common, which no single column shows.
                blocks.append(blocks[0].minimum(blocks[2 if characters else 1]))
            sparse.save_npz(path, sparse.hstack(blocks, format="csr").sorted_indices(), compressed=False)

        key = digest(self.settings.version, words, characters, texts)
        counts = cached(self.context.cache / "ngrams" / f"{key}.npz", make, sparse.load_npz)
        ends = counts.indptr[1:-1]
        return list(zip(np.split(counts.indices, ends), np.split(1 + np.log(counts.data), ends), strict=True))

    def fit(self, items: Sequence[Row], labels: Values, training: Training) -> None:
        from sklearn.linear_model import LogisticRegression, Ridge

        rows_with = np.bincount(np.concatenate([features for features, _ in items]), minlength=1)
        kept = np.union1d(np.flatnonzero(rows_with > 1), [0])
        self.arrays = {"kept": kept, "idf": 1 + np.log((1 + len(items)) / (1 + rows_with[kept]))}
        features = self._tfidf(items)
        with threadpool_limits(1):  # The products are sparse; BLAS threads would only wait on each other.
            for name, target in self.targets.items():
                rows = labelled(labels[name])
                if not target.head.gives_probabilities:
                    ridge = Ridge(self.settings.alpha, solver="sparse_cg").fit(features[rows], labels[name][rows])
                    fitted = ridge.coef_[:, None], np.array([ridge.intercept_])
                else:
                    model = LogisticRegression(C=self.settings.c, solver="newton-cg", max_iter=500)
                    fitted = fit_classifier(model, target, features[rows], labels[name][rows])
                self.arrays[f"{name}.coefficients"], self.arrays[f"{name}.intercepts"] = fitted

    def predict(self, items: Sequence[Row]) -> Values:
        features, arrays = self._tfidf(items), self.arrays
        return {
            name: target.link(features @ arrays[f"{name}.coefficients"] + arrays[f"{name}.intercepts"])
            for name, target in self.targets.items()
        }

    def _tfidf(self, items: Sequence[Row]) -> sparse.csr_matrix:
        from sklearn.preprocessing import normalize

        from outfold.data import ngrams

        features, counts = map(np.concatenate, zip(*items, strict=True))
        kept, ends = self.arrays["kept"], np.cumsum([0, *(len(its) for its, _ in items)])
        width = max(kept[-1], features.max(initial=0)) + 1
        matrix = sparse.csr_matrix((counts, features, ends), shape=(len(items), width), dtype=float)[:, kept]
        matrix.data *= self.arrays["idf"][matrix.indices]
        # Each block gets unit length by itself, or the many character n-grams would drown the words.
        edges = np.unique([*np.searchsorted(kept, np.arange(0, width, ngrams.WIDTH)), len(kept)])
        return sparse.hstack([normalize(matrix[:, a:b]) for a, b in pairwise(edges)], format="csr")
