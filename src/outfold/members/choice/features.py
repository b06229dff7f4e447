"""What a linear model can see of an option: its form, its likeness to the row's other options, and its words.

Whoever writes a question tends to give the right option more care, and to make the wrong ones by changing it. So it is
often the longest, and the one that has most in common with the rest.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from outfold.data.text import Text, words
from outfold.members.choice.overlap import overlap_features

_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,15})?")
_MARKS = (",", ".", "(", '"', "-")


def measures(text: Text) -> np.ndarray:
    """(options on offer, features). No feature depends on the order of the options."""
    options = [text.options[place] for place in text.offered]
    option_words = [words(option) for option in options]
    columns = [
        *overlap_features(text)[text.offered].T,
        *_form(options, option_words),
        *_likeness([set(own) for own in option_words]),
        *_likeness([ngrams(own, 2, 2) for own in option_words]),
        *_likeness([{option[at : at + 3] for at in range(len(option))} for option in map(str.casefold, options)]),
    ]
    values = np.column_stack(columns)
    # What counts is how an option stands among the others, and a lead need not count in proportion to its size.
    centred = values - values.mean(0)
    standardised = centred / (values.std(0) + 1e-6)
    is_highest, is_lowest = np.isclose(values, values.max(0)), np.isclose(values, values.min(0))
    return np.hstack(
        [centred, standardised, standardised**2, is_highest / is_highest.sum(0), is_lowest / is_lowest.sum(0)]
    )


def terms(text: Text, longest: int) -> list[list[str]]:
    """For each option on offer, its word n-grams. Those that no other option has, or the context has, count twice."""
    options = [ngrams(["<", *words(text.options[place]), ">"], 1, longest) for place in text.offered]
    holders = Counter(term for option in options for term in option)
    context = ngrams(words(" ".join(text.parts)), 1, longest)
    return [
        [
            *(term for term in option if holders[term] < len(options)),
            *(f"alone:{term}" for term in option if holders[term] == 1),
            *(f"given:{term}" for term in option & context if holders[term] < len(options)),
        ]
        for option in options
    ]


def ngrams(sequence: Sequence[str], shortest: int, longest: int) -> set[str]:
    sizes = range(shortest, longest + 1)
    return {" ".join(sequence[at : at + size]) for size in sizes for at in range(len(sequence) - size + 1)}


def _form(options: list[str], option_words: list[list[str]]) -> list[ArrayLike]:
    first_numbers = np.array([float(found[0]) if (found := _NUMBER.search(option)) else 0 for option in options])
    return [
        [np.log1p(len(own)) for own in option_words],
        [sum(map(len, own)) / max(len(own), 1) for own in option_words],
        [np.log1p(sum(map(str.isupper, option))) for option in options],
        [np.log1p(sum(map(str.isdigit, option))) for option in options],
        np.sign(first_numbers[:, None] - first_numbers).mean(1),  # Wrong numbers tend to lie on both sides.
        *([np.log1p(option.count(mark)) for option in options] for mark in _MARKS),
    ]


def _likeness(sets: list[set[str]]) -> list[ArrayLike]:
    """How each set stands to the others."""
    count = len(sets)
    common = np.array([[len(one & other) for other in sets] for one in sets], float)  # (options, options)
    sizes, others = common.diagonal().clip(1), ~np.eye(count, dtype=bool)
    jaccard = (common / (sizes[:, None] + sizes - common))[others].reshape(count, -1)  # (options, other options)
    holders = Counter(item for own in sets for item in own)
    majority = {item for item, held in holders.items() if 2 * held > count}
    alone = np.array([sum(holders[item] == 1 for item in own) for own in sets])
    return [
        jaccard.mean(1),
        jaccard.max(1),
        jaccard.min(1),
        (common / sizes)[others].reshape(count, -1).mean(1),  # How much of the others it holds.
        alone / sizes,
        np.log1p(alone),
        [np.log1p(len(majority - own)) for own in sets],
    ]
