"""Multiple choice: each row offers options of its own, and one of them is right."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from outfold.tables.checks import fault
from outfold.tasks.base import Decision
from outfold.tasks.classes import UNKNOWN, class_indexes, labels_in
from outfold.tasks.multiclass import Multiclass
from outfold.validation import Strings


class Choice(Multiclass):
    """The classes are the options' places, spelled as the answers are: by column name, letter or index."""

    unit = "option"
    stackable = False  # An option's place means nothing for a stacker to learn.
    metrics = {name: Multiclass.metrics[name] for name in ("accuracy", "log_loss", "map@K")}

    kind: str = "choice"
    options: Strings = Field(min_length=1)
    by_text: bool | None = None  # Whether an answer is the option's own text. Found from the labels when left out.

    @property
    def input_columns(self) -> list[str]:
        return self.options

    @property
    def prediction_columns(self) -> list[str]:
        return [f"pred_{self.name}_{place}" for place in range(len(self.classes))]

    def _offers(self, table: pd.DataFrame) -> list[tuple[str, ...]]:
        """Each row's options, from one column each or from the lines of a single column."""
        if len(self.options) == 1:
            return [tuple(cell.split("\n")) for cell in table[self.options[0]]]
        return list(zip(*(table[column].tolist() for column in self.options), strict=True))

    def options_of(self, table: pd.DataFrame) -> list[tuple[str, ...]]:
        offers, most = self._offers(table), len(self.classes)
        if (bad := np.array([sum(map(bool, row)) < 2 or len(row) > most for row in offers])).any():
            raise fault(table, self.options[0], bad, f"and that row does not offer 2 to {most} options. Correct them.")
        return offers

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        task = self.model_copy(update={"classes": self.classes or self._find_classes(tables)})
        if self.by_text is not None or not {self.name, *self.options} <= set(tables[0]):
            return task
        by_class, by_text = class_indexes(task, tables[0][self.name]), task._places_of_texts(tables[0], self.name)
        return task.model_copy(update={"by_text": bool((by_text == UNKNOWN).sum() < (by_class == UNKNOWN).sum())})

    def _find_classes(self, tables: Sequence[pd.DataFrame]) -> list[str]:
        seen = {label for label in labels_in(tables, self.name) if label.lower() not in self.missing_cells()}
        offering = [table for table in tables if self.options[0] in table]
        count = max((len(row) for table in offering for row in self._offers(table)), default=len(self.options))
        if not offering:  # A file of answers alone.
            count = max([count, *(int(label) + 1 for label in seen if label.isdecimal())])
        letters = [chr(ord("A") + place) for place in range(count)]
        for classes in (self.options, letters):
            if len(classes) == count and seen and {label.upper() for label in seen} <= set(map(str.upper, classes)):
                written = {label.upper(): label for label in sorted(seen)}
                cased = str.lower if all(map(str.islower, seen)) else str
                return [written.get(label.upper(), cased(label)) for label in classes]
        return [str(place) for place in range(count)]

    def _places_of_texts(self, table: pd.DataFrame, column: str, offering: pd.DataFrame | None = None) -> np.ndarray:
        pairs = zip(table[column], self._offers(table if offering is None else offering), strict=True)
        return np.array([np.nan if not cell else row.index(cell) if cell in row else UNKNOWN for cell, row in pairs])

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        return self._read(table, self.name, table)

    def _read(self, table: pd.DataFrame, column: str, offering: pd.DataFrame) -> np.ndarray:
        places = class_indexes(self, table[column])
        if self.options[0] in offering:
            by_text = self._places_of_texts(table, column, offering)
            if (by_text == UNKNOWN).sum() < (places == UNKNOWN).sum() + bool(self.by_text):
                places = by_text
            for row, offer in enumerate(self._offers(offering)):
                if places[row] >= 0 and not any(offer[int(places[row]) :][:1]):
                    places[row] = UNKNOWN
        if (unknown := places == UNKNOWN).any():
            remedy = (
                f"Give the option's text or one of {', '.join(self.classes)}; or list the target's classes = [...]."
            )
            raise fault(table, column, unknown, f"which is not among the row's options. {remedy}")
        return places

    def decide(self, values: np.ndarray, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        answers = super().decide(values, decision, table)
        if self.ranks:  # An option that is not on offer has no chance at all, and is not listed.
            answers[:, 1:][np.take_along_axis(values, answers[:, 1:].astype(int), 1) == 0] = np.nan
        return answers

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        if self.by_text and self.decides and not self.ranks:
            return [[offer[int(place)] for offer, place in zip(self._offers(table), answers, strict=True)]]
        return super().answer_cells(answers, table)

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if self.decides and not self.ranks:
            return self._read(submission, columns[0], table)
        return super().read_answers(submission, columns, table)

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        return {self.name: pd.array(truth, dtype="Int64")}
