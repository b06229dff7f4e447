"""A stretch of the first text, labelled as a substring of it or by its offsets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator as validator

from outfold.tables.cells import numbers
from outfold.tables.checks import fault
from outfold.tasks.base import Decision
from outfold.tasks.heads import Pointer
from outfold.tasks.metrics import FromTask, Metric, Resampler, summed
from outfold.tasks.per_token import PerToken
from outfold.tasks.ragged import Ragged
from outfold.tasks.span_search import best_spans
from outfold.validation import Strings

# A submission's answer need not lie in the text, so it is scored by its words and not by its offsets.
_ANSWER = np.dtype([("start", np.int64), ("end", np.int64), ("text", object)])


def word_jaccard(first: str, second: str) -> float:
    """Shared words over all words, in lower case and split at white space. Two empty texts agree fully."""
    if first == second:
        return 1.0
    a, b = set(first.lower().split()), set(second.lower().split())
    return len(a & b) / len(a | b) if a or b else 1.0


_OF_TEXTS = summed(lambda labels, answers: list(map(word_jaccard, labels, answers)), decided=True)


@dataclass(frozen=True)
class _WordJaccard(Metric):
    """`function` gives the texts of the labels and the answers."""

    def score(self, truth: Any, answers: Any, table: pd.DataFrame) -> float:
        return self.resampler(truth, answers, table)(np.ones(len(truth)))

    def resampler(self, truth: Any, answers: Any, table: pd.DataFrame) -> Resampler:
        return _OF_TEXTS.function(*self.function(truth, answers, table))


class Span(PerToken):
    """Truth is (rows, 2): the first character, and the one after the last.

    Values give each character its chance of being the span's first, and its last.
    """

    head = Pointer()
    metrics = {"word_jaccard": FromTask(lambda task: _WordJaccard(task.readable, decided=True), decided=True)}

    kind: str = "span"
    columns: Strings = []  # The start and the end, where the labels are offsets.
    one_cell: bool | None = None  # Whether the submission holds the substring, and not offsets. A sample decides it.

    @validator(mode="after")
    def _has_two_offsets(self) -> Self:
        if len(self.columns) not in (0, 2):
            raise ValueError("the columns of a span are [start, end]; leave them out where the label is a substring")
        return self

    @property
    def may_answer_nothing(self) -> bool:
        return True

    @property
    def label_columns(self) -> list[str]:
        return self.columns or [self.name]

    @property
    def verbatim_columns(self) -> list[str]:
        return [self._text_column] if self.columns else [self._text_column, self.name]

    @property
    def prediction_columns(self) -> list[str]:
        return [f"pred_{self.name}_start", f"pred_{self.name}_end"]

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        texts = self.first_texts(table)
        if self.columns:
            truth = self._read_offsets(table, self.columns, texts)
            return np.where((truth[:, 0] < truth[:, 1])[:, None], truth, np.nan)
        missing = self.missing_cells(frozenset({""}))  # "NA" may well be a span.
        found = [
            (np.nan, np.nan) if label.strip().lower() in missing else _locate(label, text)
            for label, text in zip(table[self.name].tolist(), texts, strict=True)
        ]
        if (bad := np.array([span is None for span in found])).any():
            problem = f"which is not in that row's {self._text_column}. Correct it, or put the column that holds"
            raise fault(table, self.name, bad, f"{problem} the spans first in text = [...].")
        return np.array(found, float)

    def _read_offsets(self, table: pd.DataFrame, columns: list[str], texts: Sequence[str]) -> np.ndarray:
        starts, ends = (numbers(table, column, self.missing_cells()) for column in columns)
        inside = (
            (starts >= 0) & (starts <= ends) & (ends <= list(map(len, texts))) & (starts % 1 == 0) & (ends % 1 == 0)
        )
        if (bad := ~inside & ~(np.isnan(starts) & np.isnan(ends))).any():
            problem = f"but with {columns[1]} it must mark a stretch of {self._text_column}: characters count from 0,"
            raise fault(table, columns[0], bad, f"{problem} and the end is the one after the last. Correct them.")
        return np.column_stack([starts, ends])

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        return super().strata(truth[:, 1] - truth[:, 0], bins)

    def as_prediction(self, truth: np.ndarray, texts: Sequence[str]) -> Ragged:
        lengths, known = np.array(list(map(len, texts)), np.int64), ~np.isnan(truth[:, 0])
        labels = Ragged(np.repeat(np.where(known, 0.0, np.nan), 2 * lengths).reshape(-1, 2), lengths)
        places = labels.starts[known, None] + truth[known].astype(int) - [0, 1]  # (labelled rows, 2)
        labels.values[places, [0, 1]] = 1
        return labels

    def as_truth(self, labels: Ragged) -> np.ndarray:
        spans = [row.argmax(0) + np.arange(2) if row.sum() > 0 else (np.nan, np.nan) for row in labels]
        return np.array(spans, float)

    def piece_count(self, text: str) -> int:
        return len(text)

    def anchors(self, text: str, offsets: np.ndarray) -> np.ndarray:
        anchors, real = np.full(offsets.shape, -1), np.flatnonzero(offsets[:, 1] > offsets[:, 0])
        firsts, lasts = offsets[real, 0], offsets[real, 1] - 1
        # Several tokens may share a character, as an emoji's bytes do. The first starts it, and the last ends it.
        anchors[real, 0] = np.where(np.diff(firsts, prepend=-1) > 0, firsts, -1)
        anchors[real, 1] = np.where(np.diff(lasts, append=len(text)) > 0, lasts, -1)
        return anchors

    def token_labels(self, label: np.ndarray, text: str, offsets: np.ndarray) -> np.ndarray:
        """A start in a token, or in the space before it, counts for that token. An end does so in the space after."""
        anchors, wanted = self.anchors(text, offsets), np.full(offsets.shape, np.nan)
        opening, closing = (np.flatnonzero(own >= 0) for own in anchors.T)
        if len(opening):
            before, after = text[: offsets[opening[0], 0]], text[offsets[closing[-1], 1] :]
            so_far = np.vstack([np.zeros(2), label.cumsum(0)])  # (characters + 1, 2)
            wanted[opening, 0] = np.diff(so_far[[len(before.rstrip()), *offsets[opening, 1]], 0])
            wanted[closing, 1] = np.diff(so_far[[*offsets[closing, 0], len(text) - len(after.lstrip())], 1])
        return wanted

    def from_outputs(self, outputs: np.ndarray) -> np.ndarray:
        if np.isnan(outputs).all():  # A text of white space alone.
            return np.full(outputs.shape, 1 / max(len(outputs), 1))
        return self.head.link(np.nan_to_num(outputs, nan=-np.inf).T).T

    @property
    def decides(self) -> bool:
        return True

    def decide(self, values: Ragged, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        texts = self.first_texts(table)
        return _answers(best_spans(values, texts, decision.get("sharpness", 1.0)), texts)

    def decisions(self, truth: Any, values: Any) -> list[Decision]:
        return [{"sharpness": sharpness} for sharpness in (1.0, 2.0, 4.0, 0.6)]

    def constant_answers(self, truth: np.ndarray, table: pd.DataFrame) -> list[Any]:
        texts = self.first_texts(table)
        return [_answers(np.array([(0, len(text)) for text in texts]), texts)]

    @property
    def answer_forms(self) -> list[list[str]]:
        offsets = self.columns or ["start", "end"]
        one_cell = not self.columns if self.one_cell is None else self.one_cell
        return [[self.name], offsets] if one_cell else [offsets, [self.name]]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        return self.model_copy(update={"one_cell": len(columns) == 1})

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        return [answers["text"]] if len(self.answer_columns) == 1 else [answers["start"], answers["end"]]

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if len(columns) == 1:
            return np.array([(-1, -1, cell) for cell in submission[columns[0]]], _ANSWER)
        texts = self.first_texts(table)
        return _answers(np.nan_to_num(self._read_offsets(submission, columns, texts)).astype(int), texts)

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        if not self.columns:
            return {self.name: self.shown(truth, table)}
        return {column: pd.array(own, dtype="Int64") for column, own in zip(self.columns, truth.T, strict=True)}

    def shown(self, truth: np.ndarray, table: pd.DataFrame) -> Any:
        pairs = zip(self.first_texts(table), truth.tolist(), strict=True)
        return [None if start != start else text[int(start) : int(end)] for text, (start, end) in pairs]

    def shown_prediction(self, values: Ragged, table: pd.DataFrame) -> Any:
        return self.decide(values, {}, table)["text"]

    def readable(self, truth: np.ndarray, answers: np.ndarray, table: pd.DataFrame) -> tuple[Any, Any]:
        return self.shown(truth, table), answers["text"].tolist()

    def errors(self, truth: np.ndarray, values: Ragged, table: pd.DataFrame) -> np.ndarray:
        return 1 - np.array(list(map(word_jaccard, self.shown(truth, table), self.shown_prediction(values, table))))


def _answers(spans: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    pairs = zip(texts, spans.tolist(), strict=True)
    return np.array([(start, end, text[start:end]) for text, (start, end) in pairs], _ANSWER)


def _locate(label: str, text: str) -> tuple[int, int] | None:
    """Where the label stands as whole words or else anywhere, if need be with other spacing and case."""
    first = start = text.find(label)
    while start >= 0:
        end = start + len(label)
        if not any(edge > 0 and text[edge - 1 : edge + 1].isalnum() and edge < len(text) for edge in (start, end)):
            return start, end
        start = text.find(label, start + 1)
    if first >= 0:
        return first, first + len(label)
    loose = re.search(r"\s+".join(map(re.escape, label.split())), text, re.IGNORECASE)
    return loose.span() if loose else None
