"""The linear member for spans and tags: a softmax over features of each token and its neighbours."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from outfold.config import Member
from outfold.data.text import Text
from outfold.members.base import Training, labelled
from outfold.members.shallow import Shallow
from outfold.members.tokens.features import FEATURES, token_features
from outfold.members.tokens.outputs import row_prediction
from outfold.tasks import Values
from outfold.tasks.ragged import Ragged

_BATCHES = 100


class TokenLinearSettings(Member):
    implementation = "outfold.members.tokens.linear:TokenLinear"
    units = ("token",)

    epochs: PositiveInt = 3
    lr: PositiveFloat = 0.1
    damping: PositiveFloat = 1.0


class Tokenized(NamedTuple):
    text: str
    offsets: np.ndarray  # (tokens, 2)
    features: np.ndarray  # (tokens, features)


class TokenLinear(Shallow):
    def prepare(self, texts: Sequence[Text]) -> list[Tokenized]:
        return [Tokenized(text.parts[0], *row) for text, *row in zip(texts, *token_features(texts), strict=True)]

    def fit(self, items: Sequence[Tokenized], labels: Values, training: Training) -> None:
        """Adagrad on batches of rows. It suits features that are mostly rare, and needs only a few passes."""
        task: Any = next(iter(self.targets.values()))
        rows = [row for row in labelled(labels[task.name]) if len(items[row].offsets)]
        counts = np.bincount(np.concatenate([items[row].features for row in rows]).ravel())
        self.arrays = {"kept": np.union1d(np.flatnonzero(counts > 1), [0])}
        random, batches = np.random.default_rng(training.seed), []
        weights = np.ones(len(items)) if training.weights is None else training.weights
        for batch in np.array_split(random.permutation(rows), min(len(rows), _BATCHES)):
            wanted = Ragged.of([task.token_labels(labels[task.name][row], *items[row][:2]) for row in batch])
            matrix = self._matrix(np.concatenate([items[row].features for row in batch]))
            used = np.unique(matrix.indices)  # A step touches only the features of its batch.
            batches.append((matrix[:, used], used, wanted, weights[batch][wanted.owners, None]))
        coefficients = np.zeros((len(self.arrays["kept"]), task.width))
        squares = np.full(coefficients.shape, self.settings.damping)
        for _ in range(self.settings.epochs):
            for matrix, used, wanted, worth in (batches[place] for place in random.permutation(len(batches))):
                said = task.head.link_tokens(wanted.like(matrix @ coefficients[used]))
                gradient = matrix.T @ np.nan_to_num(worth * (said - wanted.values))
                squares[used] += gradient**2
                coefficients[used] -= self.settings.lr * gradient / np.sqrt(squares[used])
        self.arrays["coefficients"] = coefficients.astype(np.float32)

    def predict(self, items: Sequence[Tokenized]) -> Values:
        task: Any = next(iter(self.targets.values()))
        matrix = self._matrix(np.concatenate([item.features for item in items]))
        lengths = np.array([len(item.offsets) for item in items])
        outputs = Ragged(matrix @ self.arrays["coefficients"], lengths)
        pairs = zip(items, outputs, strict=True)
        return {task.name: Ragged.of([row_prediction(task, item.text, [(item.offsets, own)]) for item, own in pairs])}

    @cached_property
    def _columns(self) -> np.ndarray:
        """Each feature number's place among the kept ones, or -1."""
        columns = np.full(FEATURES, -1, np.int32)
        columns[self.arrays["kept"]] = np.arange(len(self.arrays["kept"]))
        return columns

    def _matrix(self, numbers: np.ndarray) -> sparse.csr_matrix:
        """(tokens, kept features) of 0s and 1s."""
        kept = self.arrays["kept"]
        found = self._columns[numbers]
        known = found >= 0
        ends = np.append(0, known.sum(1).cumsum())
        return sparse.csr_matrix((np.ones(ends[-1], np.float32), found[known], ends), (len(numbers), len(kept)))
