"""A quick linear model, which tells what a column is worth and how far the score falls when groups are held out.

It is ridge regression on TF-IDF, solved through the rows' similarities. Those add up over columns, so trying
one more column costs one small solve, and one solve serves every kind of label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from sklearn.feature_extraction.text import TfidfTransformer

from outfold.data.ngrams import char_counts, word_counts

ROWS = 2400
_FOLDS = 4
_CHARACTERS = 1500  # Of each cell.
_MOST_CLASSES = 30
_SHUFFLED = ""  # No column has this name.
_PRIOR_ROWS = 10  # A small category's mean is drawn towards the overall one.


class Gain(NamedTuple):
    share: float  # Of the labels' variance.
    sureness: float  # The gain in its own standard errors.

    def __str__(self) -> str:
        return f"{self.share:+.3f} R²"


def indicators(cells: pd.Series) -> np.ndarray:
    """(rows, classes) of 0 and 1, for the commonest classes."""
    return (cells.to_numpy(object)[:, None] == cells.value_counts().index[:_MOST_CLASSES].to_numpy(object)) * 1.0


def some_rows(count: int, groups: np.ndarray | None = None) -> np.ndarray:
    """The places of the rows to try. With `groups`, rows come group by group, so that their fellows come too."""
    random = np.random.default_rng(0)
    order = random.permutation(count)
    if groups is not None:
        order = order[pd.Series(groups[order]).groupby(groups[order]).cumcount().to_numpy() < ROWS // 40]
        order = order[np.argsort(random.permutation(groups.max() + 1)[groups[order]], kind="stable")]
    return random.permutation(order[:ROWS])


def gain_of_categories(cells: pd.Series, labels: np.ndarray) -> Gain:
    """What a column says by itself: each row gets the mean label of the other rows of its category."""
    trial = Trial(cells.to_frame(), labels)
    categories = pd.DataFrame(trial.labels).groupby(pd.factorize(cells)[0])
    others = categories.transform("sum").to_numpy() - trial.labels
    predicted = others / (categories.transform("count").to_numpy() + _PRIOR_ROWS)
    return trial.gain(predicted, np.zeros_like(predicted))


class Trial:
    """Some rows of a table with their (rows, outputs) labels, on which sets of columns are tried."""

    def __init__(self, table: pd.DataFrame, labels: np.ndarray) -> None:
        self._table, self._similarities = table, dict[str, np.ndarray]()
        centred = np.nan_to_num(labels - pd.DataFrame(labels).mean().to_numpy())
        self.labels = centred / max(np.sqrt(np.square(centred).sum(1).mean()), 1e-12)

    def predictions(self, columns: Sequence[str], groups: np.ndarray | None = None) -> np.ndarray:
        """Out of fold. The first column is the main text, which each of the others also modifies."""
        main = self._similarity(columns[0])
        similarity = main + sum(self._similarity(column) * (0.5 + main) for column in columns[1:])
        folds = (np.arange(len(main)) if groups is None else pd.factorize(groups)[0]) % _FOLDS
        predicted = np.zeros_like(self.labels)
        for held in (folds == fold for fold in range(_FOLDS)):
            if held.any() and not held.all():
                known = similarity[~held][:, ~held]
                ridge = np.diag(np.full(len(known), max(known.diagonal().mean(), 1), np.float32))
                mean = self.labels[~held].mean(0)
                weights = cho_solve(cho_factor(known + ridge), (self.labels[~held] - mean).astype(np.float32))
                predicted[held] = similarity[held][:, ~held] @ weights + mean
        return predicted

    def gain_from(self, column: str, others: Sequence[str]) -> Gain:
        """Against the same column shuffled, because any added column also changes how much the model is damped."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        self._similarities[_SHUFFLED] = self._similarity(column)[order][:, order]
        return self.gain(self.predictions([*others, column]), self.predictions([*others, _SHUFFLED]))

    def gain(self, better: np.ndarray, worse: np.ndarray) -> Gain:
        """How much smaller the errors of one set of predictions are than those of another."""
        saved = np.square(worse - self.labels).sum(1) - np.square(better - self.labels).sum(1)
        return Gain(float(saved.mean()), float(saved.mean() / (saved.std() / np.sqrt(len(saved)) + 1e-12)))

    def _similarity(self, column: str) -> np.ndarray:
        if column not in self._similarities:
            which, distinct = pd.factorize(self._table[column].str.slice(0, _CHARACTERS))
            texts = list(distinct)
            # Letters serve where words do not: in codes such as A47, and in scripts without spaces.
            has_words = np.mean([text.count(" ") for text in texts]) >= 3
            counts = word_counts(texts, 1) if has_words else char_counts([text.lower() for text in texts], 4)
            features = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
            similarity = (features @ features.T).toarray()
            self._similarities[column] = similarity.astype(np.float32)[which][:, which]
        return self._similarities[column]
