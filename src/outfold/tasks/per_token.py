"""What spans and tags share: a prediction for each piece of the first text, be it a character or a word.

Members read tokens of their own. They turn them into pieces with `anchors`, so members with any tokenizers mix.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from outfold.tables.checks import fault
from outfold.tasks.base import Task
from outfold.tasks.ragged import Ragged

_LEAST_STORED = 1e-6


class PerToken(Task):
    """Values are a Ragged with (pieces, width) probabilities for each row."""

    unit = "token"
    has_columns = True

    @property
    def verbatim_columns(self) -> list[str]:
        return [self._text_column]

    def piece_count(self, text: str) -> int:
        raise NotImplementedError

    def anchors(self, text: str, offsets: np.ndarray) -> np.ndarray:
        """(tokens, width): the piece that each output of each token speaks for, or -1.

        `offsets` is (tokens, 2): each token's range in the text, which is empty for a token that is no part of it.
        """
        raise NotImplementedError

    def token_labels(self, label: np.ndarray, text: str, offsets: np.ndarray) -> np.ndarray:
        """A row's (pieces, width) label as (tokens, width), with NaN for the tokens that speak for no piece."""
        raise NotImplementedError

    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """A row's probabilities from its (pieces, width) raw outputs, which are NaN where no token spoke."""
        raise NotImplementedError

    def checked(self, given: Any, texts: Sequence[str]) -> Ragged:
        values = given if isinstance(given, Ragged) else Ragged.of([np.reshape(row, (-1, self.width)) for row in given])
        if values.values.shape[1:] != (self.width,) or values.lengths.tolist() != list(map(self.piece_count, texts)):
            raise ValueError(f"do not have {self.width} numbers for each character or word that the text has")
        return self._in_range(values)

    def prediction_cells(self, values: Ragged) -> dict[str, Any]:
        """Each cell lists `place:probability` where that is not negligible, and always for the last place."""
        places = np.arange(len(values.values)) - values.starts[values.owners]
        is_last, cells = places == values.lengths[values.owners] - 1, {}
        for column, own in zip(self.prediction_columns, values.values.T, strict=True):
            kept = np.flatnonzero((own >= _LEAST_STORED) | is_last)
            pairs = [
                f"{place}:{value:.6g}" for place, value in zip(places[kept].tolist(), own[kept].tolist(), strict=True)
            ]
            ends = np.searchsorted(values.owners[kept], np.arange(len(values) + 1)).tolist()
            cells[column] = [" ".join(pairs[start:end]) for start, end in pairwise(ends)]
        return cells

    def read_predictions(self, table: pd.DataFrame) -> Ragged:
        columns = [_read_pairs(table, column) for column in self.prediction_columns]
        lengths = np.zeros(len(table), np.int64)
        for rows, places, _ in columns:
            np.maximum.at(lengths, rows, places + 1)
        values = Ragged(np.zeros((lengths.sum(), self.width)), lengths)
        for number, (rows, places, probabilities) in enumerate(columns):
            values.values[values.starts[rows] + places, number] = probabilities
        return values


def _read_pairs(table: pd.DataFrame, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the place and the probability of each pair in a column."""
    cells = table[column]
    if (bad := ~cells.str.fullmatch(r"(\d{1,6}:\d+(\.\d*)?([eE][-+]?\d+)?( +|$))*")).any():
        raise fault(table, column, bad, "which is not a list of place:probability, such as 0:0.9 1:0.1. Correct it.")
    listed = cells.tolist()
    pairs = np.array(" ".join(listed).replace(":", " ").split(), float).reshape(-1, 2)
    return np.repeat(np.arange(len(listed)), [cell.count(":") for cell in listed]), pairs[:, 0].astype(int), pairs[:, 1]
