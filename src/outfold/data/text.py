"""One row's input to a model."""

import re
from typing import NamedTuple

_WORD = re.compile(r"\w+")


class Text(NamedTuple):
    parts: tuple[str, ...]  # One for each text column.
    options: tuple[str, ...] = ()  # A choice's options; an empty one is not on offer.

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
    return _WORD.findall(text.casefold())


def canonical(text: str) -> str:
    """Equal for texts that differ only in case, spacing and punctuation."""
    return " ".join(words(text)) or text
