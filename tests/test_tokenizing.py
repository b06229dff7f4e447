"""Cutting and windows, on a small tokenizer of each family."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from outfold.backbones.tokenizing import Tokenizer
from outfold.errors import InputError

FAMILIES = ["wordpiece", "bytes", "bare bytes", "unigram"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORDS = st.sampled_from(["a", "cab", "be", "zed", "é", "e\u0301", "😀", "👍🏽", "日本", "!"])
SPACES = st.sampled_from([" ", "  ", "\r\n", "\n", "\t", " \r\n "])


@cache
def tokenizer(family):
    if family == "wordpiece":
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
        return Tokenizer(transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}), 2)
    if family == "unigram":
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *LETTERS, *(f"▁{letter}" for letter in LETTERS)]
        return Tokenizer(transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces]), 1)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet()), *(f"Ġ{letter}" for letter in LETTERS)]
    library = transformers.RobertaTokenizer if family == "bytes" else transformers.GPT2Tokenizer
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    return Tokenizer(library(vocab=vocabulary, merges=[("Ġ", letter) for letter in LETTERS]), 1)


def letters(family, item):
    """The text of an input, without spaces or special tokens."""
    return tokenizer(family).library.decode(item.ids, skip_special_tokens=True).replace(" ", "")


@pytest.mark.parametrize("family", FAMILIES)
@given(st.lists(st.tuples(SPACES, WORDS), max_size=25), st.booleans(), st.integers(0, 2), st.integers(12, 40))
def test_windows_cover_the_text_and_their_offsets_give_each_word_back(family, pairs, indented, others, limit):
    text, words = "", []
    for space, word in pairs:
        text += (space if text or indented else "") + word
        words.append((len(text) - len(word), len(text)))
    (windows,) = tokenizer(family).windows([[text, *["x y z " * 9] * others]], limit)
    assert all(0 < len(window) == len(window.offsets) <= limit for window in windows)
    ranges = np.concatenate([window.offsets for window in windows])
    ranges = ranges[ranges[:, 0] < ranges[:, 1]]
    assert all(text[start:end] == text[start:end].strip() for start, end in ranges)
    for start, end in words:
        inside = ranges[(ranges[:, 0] < end) & (ranges[:, 1] > start)]
        assert (inside.min(), inside.max()) == (start, end)
    for window in windows:
        pieces = tokenizer(family).library.convert_ids_to_tokens(window.ids.tolist())
        for piece, (start, end) in zip(pieces, window.offsets, strict=True):
            if piece.lstrip("#Ġ▁") in set("abcdz") and start >= 0:
                assert text[start:end] == piece[-1]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_short_row_is_one_window_and_the_same_input_whatever_is_kept(family):
    for row in (["a b"], [""], ["a b", "c"], ["a", "b", "c d"]):
        ((window,),) = tokenizer(family).windows([row], 30)
        for keep in ("start", "end", "both"):
            (item,) = tokenizer(family).cut([row], 30, keep)
            assert (item.ids.tolist(), item.types.tolist()) == (window.ids.tolist(), window.types.tolist())


def test_windows_overlap_and_each_holds_the_other_columns():
    (windows,) = tokenizer("wordpiece").windows([[" ".join(LETTERS[:20]), "z"]], 12)
    assert [letters("wordpiece", window) for window in windows] == ["abcdefghz", "ghijklmnz", "mnopqrstz"]
    assert windows[1].offsets[:, 0].tolist() == [-1, *range(12, 28, 2), -1, -1, -1]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("middle", [50, 5000])  # The longer text is first shortened by characters.
def test_the_chosen_side_of_each_column_is_kept(family, middle):
    long, limit = "a b " + "m " * middle + "y z", 24
    for keep, pattern in (("start", "ab"), ("end", "yz"), ("both", "abyz")):
        rows = [[long], ["q", long], [long, "q"]] + ([[long, long]] if keep != "start" else [])
        rows += [[long, long, long]] if keep != "start" else []
        for row in rows:
            (item,) = tokenizer(family).cut([row], limit, keep)
            assert len(item) == limit
            assert letters(family, item).replace("m", "") == "".join(text if text == "q" else pattern for text in row)


def test_what_cannot_be_done_gets_a_message():
    with pytest.raises(InputError, match="where each token lies"):
        Tokenizer(SimpleNamespace(is_fast=False, sep_token=None), 1).windows([], 16)
    with pytest.raises(InputError, match="Raise max_length"):
        tokenizer("wordpiece").cut([["a b c"] * 6], 8, "both")
