"""Texts as hashes of their words, so that a million of them can be compared in NumPy."""

from itertools import chain

import numpy as np
import pandas as pd
import pyarrow
import regex
from pyarrow import compute
from scipy import sparse

from outfold.data.text import words

_CHARACTERS_AT_ONCE = 30_000_000
# Scripts that put no spaces between words. Each character counts as a word, or a sentence would be a single one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PIECE = regex.compile(rf"[{_UNSPACED}]|[^{_UNSPACED}]+")


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers (SplitMix64), so that sums of them do not collide."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_words(texts: np.ndarray, with_pairs: bool) -> tuple[np.ndarray, sparse.csr_array | None]:
    """A key for each text's sequence of words and, if wanted, a row of the hashes of its neighbouring words."""
    batch_of = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts))) // _CHARACTERS_AT_ONCE
    keys, pair_rows = [], []
    for batch in np.split(texts, np.flatnonzero(np.diff(batch_of)) + 1):
        hashes, ends = _words_of(batch)
        lengths = np.diff(ends)
        position = np.arange(len(hashes)) - np.repeat(ends[:-1], lengths)
        totals = np.cumsum(np.append(np.uint64(0), mix(hashes + position.astype(np.uint64))))
        key = np.diff(totals[ends])
        key[lengths == 0] = pd.util.hash_array(batch[lengths == 0])  # With no words, a text equals only itself.
        keys.append(key)
        if with_pairs:
            before = np.where(position == 0, np.uint64(0), np.roll(hashes, 1))
            pairs = (mix(before * np.uint64(3) + hashes) >> np.uint64(34)).astype(np.int32)
            rows = sparse.csr_array((np.ones(len(pairs), bool), pairs, ends.astype(np.int32)), (len(batch), 2**30))
            rows.sum_duplicates()
            pair_rows.append(rows)
    return np.concatenate(keys), sparse.vstack(pair_rows, format="csr") if with_pairs else None


def _words_of(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of all words, text after text, and the offsets at which the texts start and end.

    Arrow cuts the texts at spaces, so that Python sees each distinct piece only once.
    """
    cut = compute.ascii_split_whitespace(pyarrow.array(texts, pyarrow.large_string()))
    pieces = cut.flatten().dictionary_encode()
    words_in = list(map(_words_in, pieces.dictionary.to_pylist()))
    hashes = pd.util.hash_array(np.array(list(chain.from_iterable(words_in)), object), categorize=False)
    offsets = np.cumsum([0, *map(len, words_in)])
    by_piece = pyarrow.LargeListArray.from_arrays(offsets, hashes).take(pieces.indices)
    return by_piece.flatten().to_numpy(), by_piece.offsets.to_numpy()[cut.offsets.to_numpy()]


def _words_in(piece: str) -> list[str]:
    found = words(piece)
    return found if piece.isascii() else [part for word in found for part in _PIECE.findall(word)]
