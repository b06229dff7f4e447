"""What a column looks like, before any model has been tried on it."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outfold.tables.cells import NO_NUMBER
from outfold.tables.names import fold_name

_LOOKED_AT = 3000  # Rows.
_ID = re.compile(r"(^|_)(id|uid|guid|uuid|key|index|idx)\d?$|^q?id\d?$|^(pair|text|row|doc|tweet)id$")
_FOLD = re.compile(r"(k|cv|s)?_?folds?(_?(id|\d+))?|split|set|usage")
# A run of letters, or two characters of a script that puts no spaces between its words.
_WORD = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{1,2}|\S*[^\W\d_]\S*")


@dataclass(frozen=True)
class Look:
    """A summary of some rows of one column."""

    filled: float  # The share of the cells that hold something.
    variety: float  # Distinct values for each filled cell.
    words: float  # In a filled cell, on average.
    numeric: float  # The share of the filled cells that are numbers.

    @property
    def is_text(self) -> bool:
        return self.words >= 1.3

    @property
    def is_prose(self) -> bool:
        """Sentences, on nearly every row."""
        return self.words >= 5 and self.filled >= 0.8


def look_at(cells: pd.Series) -> Look:
    some = some_of(cells)
    filled = some[~is_blank(some)]
    if filled.empty:
        return Look(0, 0, 0, 0)
    words = np.mean([len(_WORD.findall(cell[:2000])) for cell in filled])
    return Look(
        len(filled) / len(some), filled.nunique() / len(filled), float(words), as_numbers(filled).notna().mean()
    )


def some_of(rows: Any) -> Any:
    """Rows from all through the file, since files are often sorted."""
    return rows.iloc[:: 1 + len(rows) // _LOOKED_AT]


def is_blank(cells: pd.Series) -> pd.Series:
    return cells.str.strip().str.lower().isin(NO_NUMBER - {"none"})


def as_numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is no number."""
    plain = cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    return pd.to_numeric(plain, errors="coerce").astype(float)


def is_named_like_an_id(column: str) -> bool:
    return bool(_ID.search(fold_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column))))


def is_named_like_folds(column: str) -> bool:
    return bool(_FOLD.fullmatch(fold_name(column)))


def can_be_ids(cells: pd.Series) -> bool:
    """Every cell differs, and they are neither sentences nor measurements."""
    if not cells.is_unique or (cells == "").any():
        return False
    return not look_at(cells).is_text and not some_of(cells).str.fullmatch(r"-?\d*[.,]\d*[1-9]\d*").any()
