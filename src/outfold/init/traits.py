"""What a plan depends on besides the data's size: the language, and how a row's texts and the rows belong together."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from outfold.config import Competition
from outfold.data.dataset import Dataset
from outfold.data.text import Text, words
from outfold.init import recipes

_FEWEST_TELLING_ROWS = 200  # A smaller file, such as a stand-in for a hidden test, says little of its groups' sizes.
_CODE = re.compile(r"[A-Za-z]+[-_]?\d[\w.-]*")
_ENGLISH = re.compile(r"the|and|of|to|is|you|that|it|for|with|was|this|are|have|not|be|my|what|at|i")


def siblings_column(competition: Competition, data: Dataset) -> str | None:
    """The group column, if it is one text of a pair, and its groups are large and of about one size in all files."""
    column = competition.folds.group
    is_of_a_pair = column in competition.text and len(competition.text) > 1
    if not (column and is_of_a_pair and competition.folds.keeps_together(column)):
        return None
    files = [rows for rows in data.splits.values() if rows is data.train or len(rows) >= _FEWEST_TELLING_ROWS]
    sizes = [usual_group_size(rows.inputs[column]) for rows in files]
    return column if min(sizes) >= max(recipes.FEWEST_SIBLINGS, max(sizes) / 2) else None


def usual_group_size(cells: pd.Series) -> float:
    """How many rows have the median row's value."""
    return float(cells.groupby(cells).transform("size").median())


def _some_texts(data: Dataset) -> list[Text]:
    return [text for rows in data.splits.values() for text in rows.texts[:: 1 + len(rows) // 500]]


def code_columns(columns: Sequence[str], data: Dataset) -> list[str]:
    """The text columns beside a pair that hold codes, such as A47."""
    values = zip(*(text.parts for text in _some_texts(data)), strict=True)
    codes = [column for column, own in zip(columns, values, strict=True) if all(map(_CODE.fullmatch, own))]
    return codes if len(columns) - len(codes) >= 2 else []


def family_of(data: Dataset) -> str:
    """The sort of backbone that the texts call for."""
    texts = _some_texts(data)
    if not _is_english([str(text)[:1000] for text in texts]):
        return "multilingual"
    unit = next(iter(data.targets.values())).unit
    # A second column of a few categories does not make a pair.
    is_pair = np.mean([sum(len(part.split()) for part in text.parts[1:]) for text in texts]) >= 1.5
    return "pairs" if unit == "option" or (unit == "row" and is_pair) else "english"


def _is_english(texts: list[str]) -> bool:
    """Sentences tell by their commonest words. Phrases have few of those, and tell by their letters."""
    split = [words(text) for text in texts]
    sentences = [own for own in split if len(own) >= 12]
    foreign_letters = np.mean([sum(not word.isascii() for word in own) > 0.2 * len(own) for own in split])
    if len(sentences) < 0.1 * len(texts):
        return bool(foreign_letters < 0.1)
    plain = np.mean([len(set(filter(_ENGLISH.fullmatch, own))) >= 1 + len(own) // 30 for own in sentences])
    return bool(foreign_letters < 0.1 and plain > 0.75)
