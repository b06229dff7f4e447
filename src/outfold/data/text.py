"""One row's input to a model."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import regex

# Python's \w leaves out combining marks, such as the vowel signs of Indic scripts, and so cuts those words apart.
WORD = r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*"
_WORD, _ASCII_WORD = regex.compile(WORD), re.compile(r"\w+")


class Cells(dict[str, str]):
    """A row's cells by column. A model sees only the columns that it names, since only those are in its hash."""

    def __missing__(self, column: str) -> str:
        raise KeyError(f'{column} is not among the columns of this member; add columns = ["{column}"] to its settings')


class _Wording(NamedTuple):
    parts: tuple[str, ...]  # One for each text column.
    options: tuple[str, ...] = ()  # A choice's options; an empty one is not on offer.


class Text(_Wording):
    """One row, as `Model.prepare` gets it. Texts compare and hash by their wording alone, and so do the caches.

    Example:
        def prepare(self, texts):
            return [(len(str(text)), text.id, text.columns["source"], *text.numbers) for text in texts]
    """

    id: str = ""
    columns: Mapping[str, str] = Cells()  # The cells of every column that the member's settings name.
    numbers: tuple[float, ...] = ()  # Its `numeric` columns. An empty cell is NaN.
    categories: tuple[str, ...] = ()  # Its `categorical` columns.

    def __str__(self) -> str:
        return "\n".join((*self.parts, *self.options))

    @property
    def question(self) -> str:
        """For a choice: the last text column, unless it is the only one."""
        return self.parts[-1] if len(self.parts) > 1 else ""

    @property
    def turns(self) -> list[str]:
        """For a choice: the lines of the context or, if it has just one, its sentences."""
        lines = [line for part in self.parts[:-1] or self.parts for line in part.split("\n") if line.strip()]
        return lines if len(lines) > 1 else re.split(r"(?<=[a-z]{2}[.!?])\s+(?=[A-Z])", "".join(lines))

    @property
    def offered(self) -> list[int]:
        return [i for i, option in enumerate(self.options) if option]

    @property
    def hypotheses(self) -> list[str]:
        return [f"{self.question} {self.options[i]}".strip() for i in self.offered]


def words(text: str) -> list[str]:
    """The words in lower case, each with its combining marks, and an accent spelled one way."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(unicodedata.normalize("NFC", text.casefold()))
