"""A tag for each word, as in named-entity recognition. The first text column lists the words."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from outfold.errors import InputError
from outfold.tables.cells import ListStyle, is_number, join_list, list_style, plain_label, split_list
from outfold.tables.checks import fault
from outfold.tasks.base import Decision
from outfold.tasks.classes import class_indexes, class_names, find_classes
from outfold.tasks.entities import OUTSIDE, Scheme
from outfold.tasks.heads import Softmax
from outfold.tasks.metrics import FromTask, f1_of_tallies, ratio, summed
from outfold.tasks.per_token import PerToken
from outfold.tasks.ragged import Ragged, has_label
from outfold.validation import Strings

_LINES = "a\nb"  # The style of the lists in CoNLL, JSON and Parquet files.
_INNER_SPACE = "\N{NO-BREAK SPACE}"


def _word_tallies(truth: Ragged, answers: Ragged) -> np.ndarray:
    return np.column_stack([truth.like((truth.values == answers.values) * 1.0).reduce(np.add), truth.lengths])


class Tags(PerToken):
    """Truth and answers are a Ragged of tag indexes. Members read the words with one space between each two."""

    head = Softmax()
    answers_in_kind = True
    metrics = {
        "entity_f1": FromTask(lambda task: summed(task._scheme.tallies, f1_of_tallies, decided=True), decided=True),
        "accuracy": summed(_word_tallies, lambda means: ratio(*means), decided=True),
    }

    kind: str = "tags"
    names: Strings = []  # Where the tags are numbers: the name of tag 0, of tag 1 and so on.
    written_as: ListStyle | None = None  # How a cell lists the tags. Found from the cells when left out.
    strict: bool | None = None  # Whether answers must open each entity with B or S. Found from the labels likewise.

    def words(self, table: pd.DataFrame) -> list[list[str]]:
        cells = table[self._text_column].tolist()
        if self._text_column in table.attrs.get("lists", ()):
            return [split_list(cell, _LINES) for cell in cells]
        style = list_style(cells)
        return [split_list(cell, style if "'" in style or '"' in style else "a b") for cell in cells]

    def first_texts(self, table: pd.DataFrame) -> list[str]:
        return [" ".join(word.replace(" ", _INNER_SPACE) for word in row) for row in self.words(table)]

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        labelled, path = [table for table in tables if self.name in table], tables[0].attrs["path"]
        seen = {plain_label(tag) for table in labelled for row in self._lists(table, self.name) for tag in row}
        classes = self.classes or list(map(str, range(len(self.names)))) or find_classes(self, seen, path)
        if self.metric == "entity_f1" and not self.names and all(map(is_number, classes)):
            raise InputError(
                f"{path}: the tags of {self.name} are numbers, which do not say where an entity begins. Under "
                f'[targets.{self.name}], list what 0, 1, 2 and so on stand for: names = ["O", "B-PER", "I-PER"].'
            )
        style = self.written_as or _style_of(labelled[0], self.name)
        task = self.model_copy(update={"classes": classes, "written_as": style})
        if self.strict is not None:
            return task
        truth = task.read_labels(labelled[0])
        return task.model_copy(update={"strict": task._scheme.is_strict(truth[has_label(truth)])})

    @property
    def _scheme(self) -> Scheme:
        return Scheme(self.names or self.classes)

    def _lists(self, table: pd.DataFrame, column: str) -> list[list[str]]:
        style, missing = _style_of(table, column), self.missing_cells()
        return [[] if cell.lower() in missing else split_list(cell, style) for cell in table[column].tolist()]

    def read_labels(self, table: pd.DataFrame) -> Ragged:
        return self.read_answers(table, [self.name], table)

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> Ragged:
        lists = self._lists(submission, columns[0])
        counts = np.array(list(map(len, lists)), np.int64)
        lengths = np.array(list(map(self.piece_count, self.first_texts(table))), np.int64)
        if (bad := (counts > 0) & (counts != lengths)).any():
            problem = f"which has {counts[bad][0]} tags for {lengths[bad][0]} words. Give one tag for each word."
            raise fault(submission, columns[0], bad, problem)
        cells = [tag for row in lists for tag in row]
        found = Ragged(class_indexes(self, cells), counts)
        if (unknown := np.flatnonzero(~(found.values >= 0))).size:
            problem = f"where '{cells[unknown[0]]}' is not one of {', '.join(self.classes[:20])}. Correct it."
            raise fault(submission, columns[0], np.arange(len(lists)) == found.owners[unknown[0]], problem)
        tags = Ragged(np.full(lengths.sum(), np.nan), lengths)
        tags.values[counts[tags.owners] > 0] = found.values
        return tags

    def strata(self, truth: Ragged, bins: int) -> np.ndarray:
        """Each row goes by its rarest tag."""
        indexes = np.nan_to_num(truth.values).astype(int)
        rarity = np.argsort(np.argsort(-np.bincount(indexes), kind="stable"))
        return np.where(has_label(truth), truth.like(rarity[indexes]).reduce(np.maximum), np.nan)

    def as_prediction(self, truth: Ragged, texts: Sequence[str]) -> Ragged:
        indexes = truth.values[:, None]
        return truth.like(np.where(np.isnan(indexes), np.nan, indexes == np.arange(self.width)))

    def as_truth(self, labels: Ragged) -> Ragged:
        return labels.like(labels.values @ np.arange(self.width))

    def piece_count(self, text: str) -> int:
        return text.count(" ") + 1 if text else 0

    def anchors(self, text: str, offsets: np.ndarray) -> np.ndarray:
        """A word's first token speaks for it."""
        word_ends = np.cumsum([len(word) + 1 for word in text.split(" ")])
        anchors, real = np.full(len(offsets), -1), np.flatnonzero(offsets[:, 1] > offsets[:, 0])
        words = np.searchsorted(word_ends, offsets[real, 0], side="right")
        anchors[real] = np.where(np.diff(words, prepend=-1) > 0, words, -1)
        return np.repeat(anchors[:, None], self.width, 1)

    def token_labels(self, label: np.ndarray, text: str, offsets: np.ndarray) -> np.ndarray:
        return np.vstack([label, np.full(self.width, np.nan)])[self.anchors(text, offsets)[:, 0]]

    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """A word without tokens, such as a line break, is taken to be outside."""
        return self.head.link(np.where(np.isnan(outputs), 5.0 * self._scheme.outside, outputs))

    @property
    def decides(self) -> bool:
        return True

    def decide(self, values: Ragged, decision: Decision, table: pd.DataFrame) -> Ragged:
        scheme = self._scheme
        scores = np.log(values.values.clip(1e-6)) - decision.get("eagerness", 0.0) * scheme.outside
        return scheme.likeliest(values.like(scores)) if self.strict else values.like(scores.argmax(1).astype(float))

    def decisions(self, truth: Any, values: Any) -> list[Decision]:
        """`eagerness` is taken off the log of each word's chance to be outside, so more of it finds more entities."""
        tunable = self.metric != "accuracy" and OUTSIDE in (self.names or self.classes)
        return [{"eagerness": eagerness} for eagerness in (0.0, 0.8, 1.8, 3.0, -0.5)] if tunable else []

    def constant_answers(self, truth: Ragged, table: pd.DataFrame) -> list[Any]:
        return [truth.like(np.full(len(truth.values), np.bincount(truth.values.astype(int)).argmax(), float))]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        return self.model_copy(update={"written_as": _style_of(sample, columns[0])})

    def _named(self, tags: Ragged, classes: Sequence[str]) -> list[list[str]]:
        return [row.tolist() for row in tags.like(class_names(classes, tags.values))]

    def answer_cells(self, answers: Ragged, table: pd.DataFrame) -> list[Any]:
        return [[join_list(row, self.written_as or "a b") for row in self._named(answers, self.classes)]]

    def label_cells(self, truth: Ragged, table: pd.DataFrame) -> dict[str, Any]:
        return {self.name: [" ".join(row) if all(row) else None for row in self._named(truth, self.classes)]}

    def shown_prediction(self, values: Ragged, table: pd.DataFrame) -> Any:
        return self.shown(self.decide(values, {}, table), table)

    def readable(self, truth: Ragged, answers: Ragged, table: pd.DataFrame) -> tuple[Any, Any]:
        return self._named(truth, self.names or self.classes), self._named(answers, self.names or self.classes)

    def errors(self, truth: Ragged, values: Ragged, table: pd.DataFrame) -> np.ndarray:
        """The number of words that are expected to get a wrong tag."""
        right = values.values[np.arange(len(truth.values)), truth.values.astype(int)]
        return truth.like(1 - right).reduce(np.add)


def _style_of(table: pd.DataFrame, column: str) -> str:
    return _LINES if column in table.attrs.get("lists", ()) else list_style(table[column], separators=True)
