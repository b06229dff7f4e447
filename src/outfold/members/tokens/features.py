"""Hashed features of each token and its neighbours. Hashing needs no vocabulary, so rows say nothing of each other."""

import re
from collections.abc import Callable, Iterator, Sequence
from zlib import crc32

import numpy as np
import pandas as pd
import regex

from outfold.data.text import WORD, Text, words
from outfold.tasks.ragged import Ragged

_TOKEN = regex.compile(rf"[@#]?{WORD}(?:['`\u2019]{WORD})?|(\S)\1*")
_BITS = 22
FEATURES = 2**_BITS
_SHORT = 3  # Other columns of at most this many words are a category, which every feature is also crossed with.


def _shape(token: str) -> str:
    marks = "".join(
        "A" if char.isupper() else "a" if char.isalpha() else "0" if char.isdigit() else char for char in token
    )
    return re.sub(r"(.)\1+", r"\1\1", marks)[:8]


_SPELLINGS: list[Callable[[str], str]] = [
    str,
    lambda token: token[:2].lower(),
    lambda token: token[:4].lower(),
    lambda token: token[-2:].lower(),
    lambda token: token[-3:].lower(),
]


def token_features(texts: Sequence[Text]) -> tuple[Ragged, Ragged]:
    """For each row's first text: its tokens' (tokens, 2) offsets, and their (tokens, features) feature numbers."""
    matches = [list(_TOKEN.finditer(text.parts[0])) for text in texts]
    spans = np.array([match.span() for row in matches for match in row], np.int32).reshape(-1, 2)
    offsets = Ragged(spans, np.array(list(map(len, matches)), np.int64))
    features = list(_features(texts, offsets, [match[0] for row in matches for match in row]))
    if len(texts[0].parts) > 1:
        others = [" ".join(text.parts[1:]).lower() for text in texts]
        category = _hashes([other if len(other.split()) <= _SHORT else "" for other in others])[offsets.owners]
        features += [_mixed(feature, category) for feature in features]
    numbers = [_mixed(feature, np.uint64(place)) >> np.uint64(64 - _BITS) for place, feature in enumerate(features)]
    return offsets, offsets.like(np.column_stack([own.astype(np.int32) for own in numbers]))


def _features(texts: Sequence[Text], offsets: Ragged, tokens: list[str]) -> Iterator[np.ndarray]:
    codes, distinct = pd.factorize(np.array(tokens, object))
    place = np.arange(len(tokens)) - offsets.starts[offsets.owners]
    left = offsets.lengths[offsets.owners] - place - 1

    def spelled(spelling: Callable[[str], str]) -> np.ndarray:
        return _hashes(list(map(spelling, distinct)))[codes]

    def at(step: int, feature: np.ndarray) -> np.ndarray:
        """The feature of the token `step` places on, or 0 beyond the row's ends."""
        return np.where((place + step >= 0) & (step <= left), np.roll(feature, -step), 0).astype(np.uint64)

    word, shape = spelled(str.lower), spelled(_shape)
    attached = at(-1, offsets.values[:, 1]) == offsets.values[:, 0]  # No space before it.
    yield from map(spelled, _SPELLINGS)
    yield from (at(step, word) for step in range(-2, 3))
    yield from (_mixed(at(step, word), at(step + 1, word)) for step in (-1, 0))
    yield from (_mixed(at(step, shape), at(step + 1, shape)) for step in (-1, 0))
    yield _mixed(shape, at(0, attached + 2 * at(1, attached)))
    size = np.log2(place + left + 1).astype(np.uint64)
    yield from (_mixed(at(0, steps.clip(max=4)), size) for steps in (place, left))
    if len(texts[0].parts) > 1:  # Which tokens near by the other columns hold too, as a question does.
        asked = [set(words(" ".join(text.parts[1:]))) for text in texts]
        shared = np.array([token.lower() in asked[row] for token, row in zip(tokens, offsets.owners, strict=True)])
        yield _mixed(at(0, shared), shape)
        yield from (sum((at(side * step, shared) for step in range(1, 7)), at(0, 0 * place)) for side in (-1, 1))


def _hashes(strings: Sequence[str]) -> np.ndarray:
    return np.array([crc32(string.encode()) for string in strings], np.uint64)


def _mixed(first: np.ndarray, second: np.ndarray | np.uint64) -> np.ndarray:
    """One hash of two, in which every bit of both reaches the highest bits."""
    return (first * np.uint64(0x9E3779B97F4A7C15) + second + np.uint64(1)) * np.uint64(0xC2B2AE3D27D4EB4F)
