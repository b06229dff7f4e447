"""Hashed n-gram counts. Hashing needs no vocabulary, so one row's counts say nothing of any other row."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

WIDTH = 2**20


def word_counts(texts: Sequence[str], longest: int) -> sparse.csr_matrix:
    hasher = HashingVectorizer(
        token_pattern=r"\w+|[^\w\s]", ngram_range=(1, longest), n_features=WIDTH, alternate_sign=False, norm=None
    )
    return hasher.transform(texts).astype(np.float32)


def char_counts(texts: Sequence[str], longest: int) -> sparse.csr_matrix:
    """N-grams within words. Each distinct word is cut up once, which is several times faster than each text."""
    counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    words = counter.fit_transform([*texts, "-"])[:-1]  # The extra text keeps the vocabulary from being empty.
    lengths = (min(2, longest), longest)
    hasher = HashingVectorizer(
        analyzer="char_wb", ngram_range=lengths, n_features=WIDTH, alternate_sign=False, norm=None, lowercase=False
    )
    return words @ hasher.transform(counter.get_feature_names_out()).astype(np.float32)
