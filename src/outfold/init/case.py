"""What `init` is given, and the record of what it decides."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from outfold.init.columns import Look, look_at


class Decision(NamedTuple):
    subject: str
    choice: str
    reason: str


@dataclass
class Case:
    """A competition's tables, with whatever the user has said about them."""

    train: pd.DataFrame
    test: pd.DataFrame
    sample: pd.DataFrame | None = None
    dev: pd.DataFrame | None = None
    metric: str | None = None
    targets: list[str] = field(default_factory=list)  # The label columns, if the user named them.
    decisions: list[Decision] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, each with the reason.

    def decide(self, subject: str, choice: str, reason: str) -> None:
        self.decisions.append(Decision(subject, choice, reason))

    def extend(self, tables: dict[str, pd.DataFrame]) -> None:
        """Take these splits' tables, which have more columns."""
        vars(self).update(tables)
        vars(self).pop("looks", None)

    @cached_property
    def looks(self) -> dict[str, Look]:
        """Of the training file's columns."""
        return {column: look_at(self.train[column]) for column in self.train}

    @property
    def both(self) -> str:
        """The two files, for messages."""
        return f"{self.train.attrs['path']} and {self.test.attrs['path']}"
