"""One of several classes for each row. The answer is a class, a probability for each, or the best few in order."""

import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from outfold.tables.checks import fault
from outfold.tasks.base import Decision, Task
from outfold.tasks.classes import (
    UNKNOWN,
    class_indexes,
    class_names,
    find_classes,
    labels_in,
    read_classes,
    spelled_like,
)
from outfold.tasks.heads import Softmax
from outfold.tasks.metrics import Counted, Metric, Resampler, hard, mean_area, of_classes, ratio, summed

_RANKED = re.compile(r"map@([1-9]\d*)")


def _log_losses(truth: np.ndarray, values: np.ndarray) -> np.ndarray:
    logs = np.log(ratio(values, values.sum(1, keepdims=True)).clip(1e-15))
    return -(truth * logs).sum(1) if truth.ndim == 2 else -logs[np.arange(len(truth)), truth.astype(int)]


def _one_against_the_rest(truth: np.ndarray, values: np.ndarray) -> Resampler:
    return mean_area(hard(truth)[:, None] == np.arange(values.shape[1]), values)


def _reciprocal_ranks(truth: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    hits = ranked == hard(truth)[:, None]  # (rows, K)
    return hits.any(1) / (1 + hits.argmax(1))


class Multiclass(Task):
    """Truth is a class index. Values are (rows, classes) probabilities. Ranked answers are (rows, K) indexes."""

    head = Softmax()
    has_columns = stackable = True
    metrics = {name: of_classes(name) for name in ("accuracy", "macro_f1", "mcc")} | {
        "micro_f1": of_classes("accuracy"),  # With one class a row they are the same.
        "auc": Counted(_one_against_the_rest),
        "log_loss": summed(_log_losses, sign=-1),
        "map@K": summed(_reciprocal_ranks, decided=True),
    }

    kind: str = "multiclass"

    @classmethod
    def built_in_metric(cls, name: str) -> Metric | None:
        return None if name == "map@K" else cls.metrics.get("map@K" if _RANKED.fullmatch(name) else name)

    @property
    def ranks(self) -> int:
        """How many classes a ranked answer lists; 0 where the answer is not ranked."""
        ranked = _RANKED.fullmatch(self.metric)
        return min(int(ranked[1]), len(self.classes)) if ranked else 0

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        classes = self.classes or find_classes(self, labels_in(tables, self.name), tables[0].attrs["path"])
        return self.model_copy(update={"classes": classes})

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        return read_classes(self, table, self.name)

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        return truth

    def as_prediction(self, truth: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        return np.where(np.isnan(truth)[:, None], np.nan, truth[:, None] == np.arange(len(self.classes)))

    def as_truth(self, labels: np.ndarray) -> np.ndarray:
        return labels @ np.arange(labels.shape[1])

    def decide(self, values: np.ndarray, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        if self.ranks:
            return np.argsort(-values, axis=1, kind="stable")[:, : self.ranks].astype(float)
        return values.argmax(1).astype(float) if self.decides else values

    @property
    def answer_forms(self) -> list[list[str]]:
        return [[self.name] if self.decides else [f"{self.name}_{label}" for label in self.classes]]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        if not self.decides:
            return self
        cells = sample[columns[0]]
        words = cells.iloc[0].split()
        is_list = class_indexes(self, cells.iloc[:1])[0] == UNKNOWN and (class_indexes(self, words) >= 0).all()
        if is_list and len(words) > 1 and not self.ranks:
            remedy = f'Set metric = "map@{len(words)}", or give a sample with one answer a row.'
            raise fault(sample, cells.name, cells.index, f"a list of {len(words)} ranked answers. {remedy}")
        return self.model_copy(update={"classes": spelled_like(self.classes, cells)})

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        if self.ranks:
            return [[" ".join(filter(None, names)) for names in class_names(self.classes, answers)]]
        return [class_names(self.classes, answers)] if self.decides else list(answers.T)

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if not self.decides:
            return super().read_answers(submission, columns, table)
        if not self.ranks:
            return read_classes(self, submission, columns[0])
        # A class may have spaces in its name, so the longest names are looked for first.
        name = re.compile(
            "|".join([*(rf"{re.escape(label)}(?!\S)" for label in sorted(self.classes, key=len)[::-1]), r"\S+"])
        )
        listed = [[*name.findall(cell), *[""] * self.ranks][: self.ranks] for cell in submission[columns[0]]]
        return class_indexes(self, np.array(listed, object).ravel()).reshape(-1, self.ranks)

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        return {self.name: class_names(self.classes, truth)}

    def shown_prediction(self, values: np.ndarray, table: pd.DataFrame) -> Any:
        return self.shown(values.argmax(1).astype(float), table)

    def readable(self, truth: np.ndarray, answers: np.ndarray, table: pd.DataFrame) -> tuple[Any, Any]:
        if not self.decides:
            return hard(truth).astype(int), answers
        return class_names(self.classes, hard(truth)), class_names(self.classes, answers)

    def errors(self, truth: np.ndarray, values: np.ndarray, table: pd.DataFrame) -> np.ndarray:
        return 1 - np.exp(-_log_losses(hard(truth), values))
