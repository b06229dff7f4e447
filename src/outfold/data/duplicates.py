"""What "the same text" means, for folds, dev rows, extra data, `drop_duplicates` and the audit.

Two texts are the *same* if they have the same words, whatever their case, spacing and punctuation. They are
*alike* if they are the same or share most of their pairs of neighbouring words. Two rows are the same, or alike,
if each column of one has its match in the other, in any order. So a pair equals its mirror image, and two
questions about one passage are different rows.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from outfold.data.text import Text
from outfold.data.word_hashes import hash_words, mix

SHARED = 0.6  # Of the word pairs that either of two texts has, both have this share if they are alike.
_FEWEST_PAIRS = 6  # In a shorter text one word changes the meaning, so only the same words match.
_BANDS, _HASHES_IN_A_BAND = 16, 3  # MinHash then proposes 98% of the texts that share 0.6, and 99.9% at 0.7.
_PAIRS_AT_ONCE = 100_000


def same_rows(texts: Sequence[Text]) -> np.ndarray:
    """A number for each row, equal for rows that are the same."""
    return number_rows(texts, near=False)


def number_rows(texts: Sequence[Text], near: bool = True) -> np.ndarray:
    """A number for each row, equal for rows that are alike or, without `near`, only for those that are the same."""
    cells = [cell for text in texts for cell in (*text.parts, *text.options)]
    if not cells:
        return np.zeros(len(texts), np.int64)
    cell_of, distinct = pd.factorize(np.array(cells, object))
    keys, word_pairs = hash_words(distinct, with_pairs=near)
    if word_pairs is not None:
        # Sorting by key makes the result independent of the order of the rows.
        unique_keys, first, text_of = np.unique(keys, return_index=True, return_inverse=True)
        largest = int(np.clip(len(unique_keys) // 20, 10, 500))
        keys = unique_keys[_clusters(word_pairs[first], largest)][text_of]
    starts = np.cumsum([0, *(len(text.parts) + len(text.options) for text in texts)])[:-1]
    return pd.factorize(np.add.reduceat(mix(keys)[cell_of], starts))[0]  # A sum ignores the order of the columns.


def _clusters(word_pairs: sparse.csr_array, largest: int) -> np.ndarray:
    """For each text, the first text of its cluster. No cluster has more than `largest` texts.

    Texts written from one template would chain into one giant cluster. So word pairs that many of the texts have
    are ignored, and a cluster that is still too large is searched again by itself, where its template is common.
    """
    count = word_pairs.shape[0]
    cluster_of = _link(_without_common_pairs(word_pairs))
    first = np.unique(cluster_of, return_index=True)[1][cluster_of]
    for cluster in np.flatnonzero(np.bincount(cluster_of) > largest):
        members = np.flatnonzero(cluster_of == cluster)
        shrinking = len(members) < 0.9 * count
        first[members] = members[_clusters(word_pairs[members], largest)] if shrinking else members
    return first


def _without_common_pairs(word_pairs: sparse.csr_array) -> sparse.csr_array:
    most = max(10, word_pairs.shape[0] // 10)
    ordered = np.sort(word_pairs.indices)
    common = ordered[most:][ordered[most:] == ordered[:-most]]
    kept = word_pairs.copy()
    kept.data[pd.Series(kept.indices).isin(pd.unique(common)).to_numpy()] = False
    kept.eliminate_zeros()
    return kept


def _link(word_pairs: sparse.csr_array) -> np.ndarray:
    """Connected sets of texts that are alike. MinHash proposes the links, so the time is linear."""
    count, sizes = word_pairs.shape[0], np.diff(word_pairs.indptr)
    cluster_of, long = np.arange(count), np.flatnonzero(sizes >= _FEWEST_PAIRS)
    if len(long) < 2:
        return cluster_of
    searched = word_pairs[long]
    hashes, random = searched.indices.astype(np.uint32), np.random.default_rng(0)
    for _ in range(_BANDS):
        bucket = np.zeros(len(long), np.uint64)
        for odd in random.integers(2**31, size=_HASHES_IN_A_BAND, dtype=np.uint32) * 2 + 1:
            bucket = mix(bucket + np.minimum.reduceat(hashes * odd, searched.indptr[:-1]))
        order = np.argsort(bucket, kind="stable")
        follows = np.flatnonzero(bucket[order[1:]] == bucket[order[:-1]])
        left, right = long[order[follows]], long[order[follows + 1]]
        apart = cluster_of[left] != cluster_of[right]
        left, right = left[apart], right[apart]
        shared = np.zeros(len(left))
        for start in range(0, len(left), _PAIRS_AT_ONCE):
            batch = slice(start, start + _PAIRS_AT_ONCE)
            shared[batch] = np.diff((word_pairs[left[batch]] * word_pairs[right[batch]]).indptr)
        alike = shared >= SHARED * (sizes[left] + sizes[right] - shared)
        cluster_of = join(cluster_of, left[alike], right[alike])
    return cluster_of


def join(numbers: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Number the rows anew, so that each row of `left` shares its number with that of `right`."""
    links = sparse.coo_array((np.ones(len(left), bool), (numbers[left], numbers[right])), shape=(len(numbers),) * 2)
    return pd.factorize(connected_components(links, directed=False)[1][numbers])[0]
