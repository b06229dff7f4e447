"""Features from a row's siblings: the other rows with its value in one column, such as a query's other candidates.

A model that reads one row at a time errs apart on candidates that are nearly the same. So what it says of a row's
closest siblings is a second opinion on that row. No sibling's label is ever read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from outfold.data.text import Text, words

MOST_SIBLINGS = 250  # Every two are compared, so a larger group is cut into parts of at most this many rows.
_POWERS = (1, 3)  # Of the likeness, as a sibling's weight. The higher one hears only the closest siblings.
# A row counts as a faint sibling of itself, so that one that is like no other keeps its prediction.
_OWN_LIKENESS = 0.1


class Siblings(NamedTuple):
    """One row's siblings. Places count the rows that were prepared together."""

    place: int
    others: np.ndarray  # Their places.
    likeness: np.ndarray  # (others, ways of comparing), from 0 to 1.

    @property
    def group(self) -> int:
        return int(self.others.min(initial=self.place))


def own_text(text: Text, column: str) -> Text:
    """Without the text that siblings have in common, which would make them all look alike."""
    shared = words(text.columns[column])
    return Text(tuple(part for part in text.parts if words(part) != shared) or text.parts)


def find_siblings(texts: Sequence[Text], column: str, pooled: np.ndarray | None) -> list[Siblings]:
    """Rows are compared by their letters and by any `pooled` states; and again among those of the same categories."""
    from sklearn.preprocessing import normalize

    from outfold.data.ngrams import char_counts

    counts = char_counts([str(own_text(text, column)).lower() for text in texts], 5)
    categories = pd.factorize(pd.Series([text.categories for text in texts]))[0]
    ways = (1 if pooled is None else 2) * (2 if texts[0].categories else 1)
    found = [Siblings(place, np.empty(0, np.int32), np.empty((0, ways), np.float32)) for place in range(len(texts))]
    for places in _groups([text.columns[column] for text in texts]):
        vectors = [_rare_in_group(counts[places]), *([] if pooled is None else [normalize(pooled[places])])]
        products = [own @ own.T for own in vectors]
        likeness = np.stack([own.toarray() if sparse.issparse(own) else own for own in products], -1)
        if texts[0].categories:
            is_same = categories[places, None] == categories[places]
            likeness = np.concatenate([likeness, likeness * is_same[..., None]], -1)
        for row, place in enumerate(places):
            others = places != place
            found[place] = Siblings(
                place, places[others].astype(np.int32), likeness[row, others].clip(0, 1).astype(np.float32)
            )
    return found


def _groups(cells: list[str]) -> list[np.ndarray]:
    """The places of each group of two rows or more. A row with an empty cell has no siblings."""
    by_cell = pd.DataFrame({"cell": cells}).groupby("cell").indices
    groups = [places for cell, places in by_cell.items() if cell and len(places) > 1]
    return [part for places in groups for part in np.array_split(places, -(-len(places) // MOST_SIBLINGS))]


def _rare_in_group(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Rows of unit length, in which an n-gram weighs more the fewer of these rows have it."""
    rows = counts.shape[0]
    _, term, holders = np.unique(counts.indices, return_inverse=True, return_counts=True)
    weights, owners = np.log((rows + 1) / holders)[term], np.repeat(np.arange(rows), np.diff(counts.indptr))
    weights /= np.sqrt(np.bincount(owners, weights**2))[owners]
    return sparse.csr_matrix((weights, term, counts.indptr), (rows, len(holders)))


class Neighbourhood:
    """The links among some rows. A sibling that is not among them does not count."""

    def __init__(self, rows: Sequence[Siblings]) -> None:
        row_at = np.full(1 + max(row.others.max(initial=row.place) for row in rows), -1, np.int32)
        row_at[[row.place for row in rows]] = np.arange(len(rows))
        others = [row_at[row.others] for row in rows]
        present = [own >= 0 for own in others]
        # One entry for each link, row after row. There may be many millions, so all the matrices share these.
        self._other = np.concatenate([own[kept] for own, kept in zip(others, present, strict=True)])
        self._likeness = np.concatenate([row.likeness[kept] for row, kept in zip(rows, present, strict=True)]).T
        self._count = np.array([[np.count_nonzero(kept)] for kept in present])
        self._ends = np.append(0, np.cumsum(self._count)).astype(np.int32)

    def _links(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, self._other, self._ends), (len(self._count), len(self._count)))

    def _weights(self) -> Iterator[tuple[sparse.csr_array, float]]:
        """Each way of weighing the siblings, with the weight of the row itself."""
        return ((self._links(own**power), _OWN_LIKENESS**power) for own in self._likeness for power in _POWERS)

    def standing(self) -> np.ndarray:
        """(rows, features): how many siblings each row has, and how like it they are."""
        totals = [weights.sum(1) for weights, _ in self._weights()]
        closest = [self._links(own).max(1).toarray() for own in self._likeness]
        means = [self._links(own).sum(1) / self._count[:, 0].clip(1) for own in self._likeness]
        return np.column_stack([self._count, *totals, *closest, *means])

    def opinions(self, predictions: np.ndarray) -> np.ndarray:
        """From (rows, members) to (rows, features): how far the row, and those like it, stand above their group.

        A shift of a whole group's predictions changes none of these, so they cannot tell which way a fold leans.
        """
        of_siblings = self._links(np.ones(len(self._other))) @ predictions
        above = predictions - (of_siblings + predictions) / (self._count + 1)
        features = [above]
        for weights, own in self._weights():
            total = weights @ above
            features += [(total + own * above) / (weights.sum(1)[:, None] + own), total / self._count.clip(1)]
        return np.hstack(features)
