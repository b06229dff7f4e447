"""Counts and shares that describe a text without its meaning: what a tree can use and n-grams miss."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from outfold.data.text import words

_SENTENCE_END = re.compile(r"[.!?]+(?:\s|$)|[。！？।]")  # noqa: RUF001
_MARKS = ("!", "?", ",", ";", ":", '"', "'", "(", "-", "\n", "#", "@", "http")
_LONG_WORD = 7


def text_statistics(parts: Sequence[str]) -> list[float]:
    """The statistics of each of a row's texts, and then how much each two of them have in common."""
    word_lists = [words(part) for part in parts]
    statistics = [number for part, own in zip(parts, word_lists, strict=True) for number in _of_one(part, own)]
    for first, second in combinations(map(set, word_lists), 2):
        shared = len(first & second)
        statistics += [shared, *(shared / max(1, len(whole)) for whole in (first, second, first | second))]
    return statistics


def _of_one(text: str, own_words: list[str]) -> list[float]:
    lengths = np.array([len(word) for word in own_words] or [0])
    sentences = max(1, sum(bool(sentence.strip()) for sentence in _SENTENCE_END.split(text)))
    kinds = (str.isupper, str.isdigit, str.isalpha, str.isspace, str.isascii)
    return [
        len(text),
        len(own_words),
        len(set(own_words)) / max(1, len(own_words)),
        lengths.mean(),
        int(lengths.max()),
        (lengths >= _LONG_WORD).mean(),
        sentences,
        len(own_words) / sentences,
        *(sum(map(is_of_kind, text)) / max(1, len(text)) for is_of_kind in kinds),
        *map(text.count, _MARKS),
    ]
