"""The linear member for spans and tags: a softmax over features of each token and its neighbours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import PositiveFloat
from scipy import sparse

from outfold.config import Member
from outfold.data.text import Text
from outfold.members.base import Training, labelled
from outfold.members.shallow import Shallow
from outfold.members.token_outputs import row_prediction
from outfold.tasks import Values
from outfold.tasks.heads import Pointer
from outfold.tasks.ragged import Ragged


class TokenLinearSettings(Member):
    implementation = "outfold.members.token_linear:TokenLinear"
    units = ("token",)

    c: PositiveFloat | None = None  # By default, what suits the head.


class Tokenized(NamedTuple):
    text: str
    offsets: np.ndarray  # (tokens, 2)
    features: np.ndarray  # (tokens, features)


class TokenLinear(Shallow):
    def prepare(self, texts: Sequence[Text]) -> list[Tokenized]:
        from outfold.data.token_features import token_features

        return [Tokenized(text.parts[0], *row) for text, *row in zip(texts, *token_features(texts), strict=True)]

    def fit(self, items: Sequence[Tokenized], labels: Values, training: Training) -> None:
        from outfold.members import newton

        task: Any = next(iter(self.targets.values()))
        rows = [row for row in labelled(labels[task.name]) if len(items[row].offsets)]
        wanted = Ragged.of([task.token_labels(labels[task.name][row], *items[row][:2]) for row in rows])
        scored = ~np.isnan(wanted.values[:, 0])
        numbers = np.concatenate([items[row].features for row in rows])[scored]
        self.arrays = {"kept": np.union1d(np.flatnonzero(np.bincount(numbers.ravel()) > 1), [0])}
        weights = np.ones(len(items)) if training.weights is None else training.weights
        shares, weights = (
            wanted.values[scored].astype(np.float32),
            weights[rows].astype(np.float32)[wanted.owners, None],
        )

        def across_tokens(function: np.ufunc, numbers: np.ndarray) -> np.ndarray:
            return np.repeat(function.reduceat(numbers, wanted.starts), wanted.lengths, 0)

        points = isinstance(task.head, Pointer)  # Then every token is scored.
        loss = newton.softmax_loss(shares, weights[scored], across_tokens if points else newton.across_columns)
        penalty = 1 / (self.settings.c or (0.1 if points else 3.0))
        fitted = newton.fit_linear(self._matrix(numbers), loss, np.log(shares.mean(0) + 1e-6), penalty)
        self.arrays["coefficients"], self.arrays["intercepts"] = fitted

    def predict(self, items: Sequence[Tokenized]) -> Values:
        task: Any = next(iter(self.targets.values()))
        matrix = self._matrix(np.concatenate([item.features for item in items]))
        lengths = np.array([len(item.offsets) for item in items])
        outputs = Ragged(matrix @ self.arrays["coefficients"] + self.arrays["intercepts"], lengths)
        pairs = zip(items, outputs, strict=True)
        return {task.name: Ragged.of([row_prediction(task, item.text, [(item.offsets, own)]) for item, own in pairs])}

    def _matrix(self, numbers: np.ndarray) -> sparse.csr_matrix:
        """(tokens, kept features) of 0s and 1s."""
        kept = self.arrays["kept"]
        columns = np.full(max(kept[-1], numbers.max(initial=0)) + 1, -1, np.int32)
        columns[kept] = np.arange(len(kept))
        found = columns[numbers]
        known = found >= 0
        ends = np.append(0, known.sum(1).cumsum())
        return sparse.csr_matrix((np.ones(ends[-1], np.float32), found[known], ends), (len(numbers), len(kept)))
