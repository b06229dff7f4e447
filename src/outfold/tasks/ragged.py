"""Labels and predictions with a value for each word or character of a row."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np


class Ragged:
    """Rows of unequal length that lie end to end in `values`. It is indexed, added and scaled like an array."""

    __array_ufunc__ = None  # So that `array * ragged` comes here, and not to NumPy.

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values, self.lengths = values, lengths  # (all units, ...) and (rows,)

    @classmethod
    def of(cls, rows: Sequence[Any]) -> "Ragged":
        return cls(np.concatenate(rows, dtype=float), np.array([len(row) for row in rows], np.int64))

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owners(self) -> np.ndarray:
        """The row that each of `values` belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def like(self, values: np.ndarray) -> "Ragged":
        """The same rows, with other values."""
        return Ragged(values, self.lengths)

    def reduce(self, function: np.ufunc) -> np.ndarray:
        """One result for each row, such as its sum with `np.add`. An empty row gives 0."""
        results, filled = np.zeros((len(self), *self.values.shape[1:])), self.lengths > 0
        results[filled] = function.reduceat(self.values, self.starts[filled])
        return results

    def hashed_parts(self) -> list[np.ndarray]:
        return [self.values, self.lengths]

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(np.split(self.values, self.starts[1:]) if len(self) else [])

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self.values[self.starts[rows] : self.starts[rows] + self.lengths[rows]]
        lengths = self.lengths[rows]
        shifts = self.starts[rows] - (np.cumsum(lengths) - lengths)
        return Ragged(self.values[np.arange(lengths.sum()) + np.repeat(shifts, lengths)], lengths)

    def __add__(self, other: Any) -> "Ragged":
        return self.like(self.values + flat(other))

    def __mul__(self, factor: float) -> "Ragged":
        return self.like(self.values * factor)

    def __truediv__(self, divisor: float) -> "Ragged":
        return self.like(self.values / divisor)

    __radd__, __rmul__ = __add__, __mul__


def flat(rows: Any) -> np.ndarray:
    """The numbers of an array or a Ragged."""
    return rows.values if isinstance(rows, Ragged) else rows


def concatenate(parts: Sequence[Any]) -> Any:
    """The rows of several arrays, or of several Raggeds, one after another."""
    values = np.concatenate([flat(part) for part in parts])
    return Ragged(values, np.concatenate([part.lengths for part in parts])) if isinstance(parts[0], Ragged) else values


def average(parts: Sequence[Any]) -> Any:
    """The mean of several predictions for the same rows."""
    return sum(parts[1:], parts[0]) / len(parts)


def has_label(labels: Any) -> np.ndarray:
    """Which rows have a label. The others hold NaN."""
    if isinstance(labels, Ragged):
        return (labels.lengths > 0) & ~np.isnan(labels.reduce(np.add).reshape(len(labels), -1)[:, 0])
    return ~np.isnan(labels if labels.ndim == 1 else labels[:, 0])


def characters_of(texts: Sequence[str]) -> np.ndarray:
    """The texts end to end, as an array of single characters."""
    return np.frombuffer("".join(texts).encode("utf-32-le"), "<U1")
