"""Hashed n-gram counts. Hashing needs no vocabulary, so one row's counts say nothing of any other row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer

from outfold.data.text import WORD

VERSION = 2
WIDTH = 2**20
_MARK, _MARKED_WORD = regex.compile(r"\p{L}\p{M}"), regex.compile(WORD)


def row_counts(rows: Sequence[Sequence[str]], words: int, characters: int) -> sparse.csr_matrix:
    """Blocks of WIDTH counts for rows of text columns. `words` and `characters` are the longest n-grams, or 0.

    Stored models know their features by place, so a new block goes at the end.
    """
    blocks = []
    for column in zip(*rows, strict=True):
        blocks += [word_counts(column, words)] if words else []
        blocks += [char_counts(column, characters)] if characters else []
    if words and len(rows[0]) > 1:  # What a pair has in common, which no single column shows.
        blocks.append(blocks[0].minimum(blocks[2 if characters else 1]))
    if words:
        blocks.append(_marked_word_counts([" ".join(row) for row in rows], words))
    return sparse.hstack(blocks, format="csr")


def _hasher(**options: Any) -> HashingVectorizer:
    return HashingVectorizer(n_features=WIDTH, alternate_sign=False, norm=None, dtype=np.float32, **options)


def word_counts(texts: Sequence[str], longest: int) -> sparse.csr_matrix:
    return _hasher(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, longest)).transform(texts)


def _marked_word_counts(texts: Sequence[str], longest: int) -> sparse.csr_matrix:
    """The whole words of texts with combining marks, such as Hindi's vowel signs, at which `word_counts` cuts."""
    marked = [text if not text.isascii() and _MARK.search(text) else "" for text in texts]
    return _hasher(tokenizer=_MARKED_WORD.findall, token_pattern=None, ngram_range=(1, longest)).transform(marked)


def category_counts(rows: Sequence[Sequence[str]]) -> sparse.csr_matrix:
    """A 1 for the value of each of a row's categorical columns."""
    return _hasher(analyzer=lambda row: [f"{place}={value}" for place, value in enumerate(row)]).transform(rows)


def char_counts(texts: Sequence[str], longest: int) -> sparse.csr_matrix:
    """N-grams within words. Each distinct word is cut up once, which is several times faster than each text."""
    counter = CountVectorizer(analyzer=str.split, dtype=np.float32)
    words = counter.fit_transform([*texts, "-"])[:-1]  # The extra text keeps the vocabulary from being empty.
    hasher = _hasher(analyzer="char_wb", ngram_range=(min(2, longest), longest), lowercase=False)
    return words @ hasher.transform(counter.get_feature_names_out())
