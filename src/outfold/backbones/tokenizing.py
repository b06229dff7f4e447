"""From rows of text columns to tokens: cut to a limit, or spread over windows that leave nothing out."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from math import ceil
from typing import Any, Literal, NamedTuple

import numpy as np

from outfold.backbones.packing import Tokens
from outfold.errors import InputError

Keep = Literal["start", "end", "both"]
Row = Sequence[str]  # One text for each column.

_MOST_CHARACTERS = 32  # For each token kept. Tokenizing the rest of a huge text would be wasted.
_CHUNK_ROWS = 4096
_OVERLAP = 0.25  # The least share of a window that the next one repeats.
_LEADING_CONTROLS = re.compile(r"^[\x00-\x1f\x7f-\x9f]+")


class Template(NamedTuple):
    """An input with its texts taken out: the special tokens, and the gaps where the texts go."""

    ids: list[int]
    types: list[int]
    gaps: list[slice]

    @property
    def size(self) -> int:
        return len(self.ids) - sum(gap.stop - gap.start for gap in self.gaps)

    def fill(self, *texts: Sequence[int]) -> tuple[list[int], list[int]]:
        ids, types = list(self.ids), list(self.types)
        for gap, text in reversed(list(zip(self.gaps, texts, strict=True))):
            ids[gap], types[gap] = text, [types[gap.start]] * len(text)
        return ids, types


class Tokenizer:
    """A checkpoint's tokenizer. The first column of a row is paired with the rest, which are joined by separators."""

    def __init__(self, library: Any, type_count: int) -> None:
        self.library, self._highest_type = library, max(type_count - 1, 0)
        self._separator = f" {library.sep_token or ''} "

    def tokens(self, ids: Sequence[int], types: Sequence[int], branches: Sequence[int] | None = None) -> Tokens:
        if not len(ids):  # An empty text, and a tokenizer that adds nothing to it.
            ids, types = [self.library.unk_token_id or 0], [0]
        clipped = np.array(types, np.int8).clip(max=self._highest_type)
        return Tokens(np.array(ids, np.int32), clipped, None if branches is None else np.array(branches, np.int16))

    def cut(self, rows: Sequence[Row], limit: int, keep: Keep) -> list[Tokens]:
        items = []
        for chunk in chunks(rows):
            chunk = [[shorten(text, limit, keep) for text in row] for row in chunk]
            rest = [self._separator.join(row[1:]) for row in chunk] if len(chunk[0]) > 1 else None
            # The library can keep only the start. Otherwise one token more shows which rows are too long.
            length = limit + (keep != "start")
            encoded = self.library(
                [row[0] for row in chunk], rest, truncation=True, max_length=length, return_token_type_ids=True
            )
            inputs = list(zip(encoded["input_ids"], encoded["token_type_ids"], strict=True))
            too_long = [number for number, (ids, _) in enumerate(inputs) if len(ids) > limit]
            for number, columns in zip(too_long, self._columns([chunk[number] for number in too_long]), strict=True):
                shares = self._shares(columns, limit)
                inputs[number] = self._join([kept(*pair, keep) for pair in zip(columns, shares, strict=True)])
            items += [self.tokens(ids, types) for ids, types in inputs]
        return items

    def windows(self, rows: Sequence[Row], limit: int) -> list[list[Tokens]]:
        if not self.library.is_fast:
            raise InputError(
                f"Its backbone's tokenizer, {type(self.library).__name__}, does not tell where each token lies in "
                "the text. Choose a backbone that comes with a tokenizer.json."
            )
        windows = []
        for chunk in chunks(rows):
            # SentencePiece drops control characters, and one at the very start shifts every offset after it.
            texts = [_LEADING_CONTROLS.sub(lambda match: " " * match.end(), row[0]) for row in chunk]
            firsts = self.library(texts, add_special_tokens=False, return_offsets_mapping=True)
            others = self._columns([["", *(shorten(text, limit, "both") for text in row[1:])] for row in chunk])
            for row, ids, offsets, columns in zip(
                chunk, firsts["input_ids"], firsts["offset_mapping"], others, strict=True
            ):
                windows.append(self._slide([ids, *columns[1:]], _trimmed(row[0], offsets), limit))
        return windows

    def _slide(self, columns: list[list[int]], offsets: np.ndarray, limit: int) -> list[Tokens]:
        """Evenly spaced windows over the first column. Each also holds what fits of the other columns."""
        size, *shares = self._shares(columns, limit)
        rest = [kept(*pair, "both") for pair in zip(columns[1:], shares, strict=True)]
        beyond, place = len(offsets) - size, self._template(columns).gaps[0].start
        count = 1 + ceil(beyond / max(1, int(size * (1 - _OVERLAP))))
        windows = []
        for start in np.linspace(0, beyond, count).round().astype(int):
            window = self.tokens(*self._join([columns[0][start : start + size], *rest]))
            window.offsets = np.full((len(window), 2), -1, np.int32)
            window.offsets[place : place + size] = offsets[start : start + size]
            windows.append(window)
        return windows

    def _columns(self, rows: Sequence[Row]) -> list[list[list[int]]]:
        """The ids of each column of each row, without special tokens."""
        texts = [f" {text}" if column > 1 else text for row in rows for column, text in enumerate(row)]
        pieces = iter(self.library(texts, add_special_tokens=False)["input_ids"] if texts else ())
        return [[next(pieces) for _ in row] for row in rows]

    def _shares(self, columns: Sequence[Sequence[int]], limit: int) -> list[int]:
        """How many tokens each column keeps, beside the special tokens."""
        room = limit - self._template(columns).size - len(self._separator_ids) * len(columns[2:])
        if room < len(columns):
            raise InputError(f"{limit} tokens cannot hold {len(columns)} text columns. Raise max_length.")
        return fair_shares([len(column) for column in columns], room)

    def _join(self, columns: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        if len(columns) == 1:
            return self._single.fill(columns[0])
        rest = [*columns[1], *chain.from_iterable(self._separator_ids + column for column in columns[2:])]
        return self._pair.fill(columns[0], rest)

    def _template(self, columns: Sequence[Any]) -> Template:
        return self._single if len(columns) == 1 else self._pair

    @cached_property
    def _single(self) -> Template:
        return self._learn_template("a")

    @cached_property
    def _pair(self) -> Template:
        return self._learn_template("a", "a")

    def _learn_template(self, *texts: str) -> Template:
        encoded = self.library(*texts, return_token_type_ids=True, return_special_tokens_mask=True)
        ordinary = np.flatnonzero(np.logical_not(encoded["special_tokens_mask"]))
        gaps = [slice(int(places[0]), int(places[-1]) + 1) for places in np.split(ordinary, len(texts))]
        return Template(encoded["input_ids"], encoded["token_type_ids"], gaps)

    @cached_property
    def _separator_ids(self) -> list[int]:
        return self.library(self._separator[:-1], add_special_tokens=False)["input_ids"]


def fair_shares(lengths: Sequence[int], room: int) -> list[int]:
    """How many tokens each text keeps. Short texts stay whole, and the long ones share the rest equally."""
    shares = list(lengths)
    for done, number in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        shares[number] = min(lengths[number], room // (len(lengths) - done))
        room -= shares[number]
    return shares


def chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    return (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))


def shorten(text: str, limit: int, keep: Keep) -> str:
    most = _MOST_CHARACTERS * limit
    if keep == "both":
        return text if len(text) <= 2 * most else f"{text[:most]} {text[-most:]}"
    return text[:most] if keep == "start" else text[-most:]


def kept(ids: list[int], count: int, keep: Keep) -> list[int]:
    head = {"start": count, "both": count // 2, "end": 0}[keep]
    return ids[:head] + ids[len(ids) - (count - head) :]


def _trimmed(text: str, offsets: Sequence[tuple[int, int]]) -> np.ndarray:
    """Each token's range without the white space around it. A token that is all white space gets an empty range."""
    ranges = []
    for (start, end), (following, _) in pairwise([*offsets, (len(text), 0)]):
        while end < following and unicodedata.combining(text[end]):  # An accent that was merged into its letter.
            end += 1
        start = end - len(text[start:end].lstrip())
        ranges.append((start, start + len(text[start:end].rstrip())))
    return np.array(ranges, np.int32).reshape(-1, 2)
