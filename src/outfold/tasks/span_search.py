"""From the chances that a span starts or ends at each character to the span with the best expected word Jaccard.

The likeliest span is not always the best answer: one that overlaps several likely ones scores more on average.
"""

from collections.abc import Sequence

import numpy as np

from outfold.tasks.ragged import Ragged, characters_of

_PLACES = 4  # The likeliest starts and ends that are tried.
_CHUNK_ROWS = 256  # Each has (16, 16) overlaps, and a chunk's stay in the processor's cache.


def best_spans(values: Ragged, texts: Sequence[str], sharpness: float) -> np.ndarray:
    """(rows, 2) offsets from (characters, 2) probabilities. A `sharpness` above 1 trusts the likeliest spans more."""
    spans, filled = np.zeros((len(values), 2), np.int64), np.flatnonzero(values.lengths)
    if not len(filled):
        return spans
    values, words = values[filled], _Words([texts[row] for row in filled.tolist()])
    (starts, start_chances), (ends, end_chances) = (_likeliest(values.like(own)) for own in values.values.T)
    firsts, lasts = np.repeat(starts, _PLACES, 1), np.tile(ends, _PLACES)  # (rows, candidates)
    chances = (np.repeat(start_chances, _PLACES, 1) * np.tile(end_chances, _PLACES)) ** sharpness * (firsts <= lasts)
    lasts = np.maximum(firsts, lasts)
    chosen = []
    for start in range(0, len(filled), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        expected = np.einsum("rab,rb->ra", words.jaccards(firsts[rows], lasts[rows]), chances[rows])
        # Of spans with the same words, the likeliest wins.
        chosen.append(np.where(chances[rows] > 0, expected + 1e-6 * chances[rows], -1).argmax(1))
    best = np.arange(len(filled)), np.concatenate(chosen)
    spans[filled] = np.column_stack([firsts[best], lasts[best] + 1]) - values.starts[:, None]
    return spans


def _likeliest(chances: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest characters, counted through all rows, and their chances. Both are (rows, _PLACES)."""
    left, places, found = chances.values.copy(), [], []
    for _ in range(_PLACES):
        highest = np.maximum.reduceat(left, chances.starts)
        tied = np.flatnonzero(left == np.repeat(highest, chances.lengths))
        places.append(tied[np.searchsorted(tied, chances.starts)])
        found.append(highest.clip(0))
        left[places[-1]] = -1
    return np.column_stack(places), np.column_stack(found)


class _Words:
    """Where the words of some texts lie, with the texts end to end."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.is_space = np.strings.isspace(characters_of(texts))
        opens = ~self.is_space & np.append(True, self.is_space[:-1])
        firsts = np.cumsum([0, *map(len, texts[:-1])])
        opens[firsts] = ~self.is_space[firsts]
        self.number = np.cumsum(opens, dtype=np.int32)  # Of the word at each character, or the one before a space.
        self.opens, self.closes = opens, ~self.is_space & np.append((self.is_space | opens)[1:], True)

    def jaccards(self, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        """(rows, spans, spans) from (rows, spans) first and last characters. A word cut elsewhere is another word."""
        low, high = self.number[firsts] + self.is_space[firsts], self.number[lasts]
        low_cut = np.where(self.is_space[firsts] | self.opens[firsts], -1, firsts).astype(np.int32)
        high_cut = np.where(self.is_space[lasts] | self.closes[lasts], -1, lasts).astype(np.int32)
        first_shared = np.maximum(low[:, :, None], low[:, None, :])
        last_shared = np.minimum(high[:, :, None], high[:, None, :])
        first_differs = _cuts_differ(low, low_cut, first_shared)
        last_differs = _cuts_differ(high, high_cut, last_shared)
        overlap = last_shared - first_shared + 1
        shared = (overlap - first_differs - last_differs).clip(0).astype(np.float32)
        sizes = (high - low + 1).astype(np.float32)
        return shared / (sizes[:, :, None] + sizes[:, None, :] - shared).clip(1)


def _cuts_differ(word: np.ndarray, cut: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """Whether two spans hold different parts of the word `edge`. Each ends in `word`, which it cuts at `cut`."""
    own = np.where(word[:, :, None] == edge, cut[:, :, None], -1)  # (rows, spans, spans)
    return own != own.transpose(0, 2, 1)
