"""A set of labels for each row: a column of 0s and 1s for each label, or their names in one cell."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from outfold.tables.cells import NOT_AVAILABLE, ListStyle, is_number, join_list, list_style, plain_label, split_list
from outfold.tables.checks import fault
from outfold.tasks.base import Decision, Task
from outfold.tasks.binary import best_threshold, sweep
from outfold.tasks.classes import UNKNOWN, class_indexes, find_classes
from outfold.tasks.columns import cells_of_columns, read_columns
from outfold.tasks.heads import Sigmoid
from outfold.tasks.metrics import AUC, OF_CONFUSION
from outfold.tasks.set_metrics import SET_METRICS
from outfold.validation import Strings

_SHARED_THRESHOLDS = (0.5, 0.42, 0.35, 0.28, 0.2)
_NEVER = 1.01  # As `near_top`: no label is said just for being near the row's likeliest.


class Multilabel(Task):
    """Truth, values and answers are (rows, labels).

    A label is said where it passes its threshold, or where it has `near_top` of the row's highest probability.
    """

    head = Sigmoid()
    has_columns = True
    metrics = SET_METRICS

    kind: str = "multilabel"
    columns: Strings = []  # Without them, the labels are named in the target's own column.
    written_as: ListStyle | None = None  # How a cell lists the names. Found from the cells when left out.
    bits: bool | None = None  # Whether a cell lists a 0 or 1 for every label, and not names. Likewise.
    one_cell: bool | None = None  # Whether the submission lists the labels in one column. A sample decides it.

    @property
    def may_answer_nothing(self) -> bool:
        return self.decides

    @property
    def label_columns(self) -> list[str]:
        return self.columns or [self.name]

    def settled(self, tables: Sequence[pd.DataFrame]) -> Self:
        if self.columns:
            return self.model_copy(update={"classes": self.columns})
        cells = {cell for table in tables if self.name in table for cell in table[self.name].unique()}
        cells = {cell for cell in cells if cell.lower() not in self.missing_cells(NOT_AVAILABLE)}
        style = self.written_as or list_style(cells, separators=True)
        lists = [[plain_label(item) for item in split_list(cell, style)] for cell in cells]
        names, lengths = {item for items in lists for item in items}, set(map(len, lists))
        bits = names <= {"0", "1"} and len(lengths) == 1 and min(lengths) > 1 if self.bits is None else self.bits
        if bits:
            classes = self.classes or [str(place) for place in range(max(lengths))]
        else:
            classes = self.classes or find_classes(self, names, tables[0].attrs["path"])
        return self.model_copy(update={"classes": classes, "written_as": style, "bits": bits})

    def read_labels(self, table: pd.DataFrame) -> np.ndarray:
        truth = read_columns(self, table, self.columns) if self.columns else self._read_cells(table, self.name)
        if self.decides and (fractions := truth % 1 > 0).any():
            first = fractions.any(0).argmax()
            remedy = "Round the labels, or use a metric of probabilities, such as mean_auc."
            raise fault(table, self.columns[first], fractions[:, first], f"but {self.metric} needs 0 or 1. {remedy}")
        return truth

    def _read_cells(self, table: pd.DataFrame, column: str, style: str | None = None) -> np.ndarray:
        """An empty cell is the empty set."""
        codes, cells = pd.factorize(table[column])
        missing = self.missing_cells(NOT_AVAILABLE) - {"", *map(str.lower, self.classes)}
        lists = [None if cell.lower() in missing else split_list(cell, style or self._style) for cell in cells]
        names = list({item for items in lists for item in items or ()})
        places = dict(zip(names, class_indexes(self, names), strict=True))
        sets = np.zeros((len(cells), len(self.classes)))
        for code, items in enumerate(lists):
            if items is None or (self.bits and not items):
                sets[code] = np.nan
            elif self.bits:
                if len(items) != len(self.classes) or not set(map(plain_label, items)) <= {"0", "1"}:
                    raise fault(
                        table, column, codes == code, f"not a list of {len(self.classes)} 0s and 1s. Correct it."
                    )
                sets[code] = [plain_label(item) == "1" for item in items]
            elif strange := [item for item in items if places[item] == UNKNOWN]:
                remedy = "Correct it, or list it in the target's classes = [...]."
                problem = f"where '{strange[0]}' is not one of {', '.join(self.classes[:20])}. {remedy}"
                raise fault(table, column, codes == code, problem)
            else:
                sets[code, [int(places[item]) for item in items if places[item] >= 0]] = 1
        return sets[codes]

    @property
    def _style(self) -> str:
        return self.written_as or ("a, b" if any(" " in label for label in self.classes) else "a b")

    def strata(self, truth: np.ndarray, bins: int) -> np.ndarray:
        """Each row goes by its rarest label, so that every fold gets some of the rare ones."""
        present = truth >= 0.5
        rarest = np.where(present, present.sum(0), np.inf).argmin(1)
        return np.where(np.isnan(truth[:, 0]), np.nan, np.where(present.any(1), rarest, -1))

    def decide(self, values: np.ndarray, decision: Decision, table: pd.DataFrame) -> np.ndarray:
        return _said(values, decision) if self.decides else values

    def decisions(self, truth: np.ndarray, values: np.ndarray) -> list[Decision]:
        if not self.decides:
            return []
        # Where a metric pools the labels, one threshold is best for them all, and one for each would fit noise.
        if self.metric != "macro_f1":
            return [
                {"thresholds": [threshold], "near_top": near_top}
                for near_top in (_NEVER, 0.8)
                for threshold in _SHARED_THRESHOLDS
            ]
        sweeps = [sweep(*pair) for pair in zip(truth.T, values.T, strict=True)]
        scores = [OF_CONFUSION["f1"](counts) for _, counts in sweeps]
        best = np.array([best_threshold(own[0], score) for own, score in zip(sweeps, scores, strict=True)])
        # Half the best F1 is the best threshold for true probabilities, and steadier than the best one seen.
        steadier = (best + [score.max() / 2 for score in scores]) / 2
        candidates = (np.full(len(best), 0.5), steadier, best)
        return [{"thresholds": thresholds.tolist(), "near_top": _NEVER} for thresholds in candidates]

    def other_scores(self, truth: Any, values: Any, answers: Any, table: pd.DataFrame) -> dict[str, float]:
        return {"auc": AUC.score(truth, values, table)} if self.decides else {}

    def constant_answers(self, truth: np.ndarray, table: pd.DataFrame) -> list[Any]:
        shares = truth.mean(0)
        commonest = [shares >= share for share in (2, *np.sort(shares)[::-1][:8], 0)]
        return [np.broadcast_to(constant, truth.shape) for constant in (commonest if self.decides else [shares])]

    @property
    def answer_forms(self) -> list[list[str]]:
        spread = self.columns or [f"{self.name}_{label}" for label in self.classes]
        if not self.decides:
            return [spread]
        one_cell = not self.columns if self.one_cell is None else self.one_cell
        return [[self.name], spread] if one_cell else [spread, [self.name]]

    def fitted_to_sample(self, sample: pd.DataFrame, columns: list[str]) -> Self:
        style = self._style_of(sample, columns[0]) if len(columns) == 1 else self.written_as
        return self.model_copy(update={"one_cell": len(columns) == 1, "written_as": style})

    def _style_of(self, submission: pd.DataFrame, column: str) -> str:
        """A submission's own way to list labels, where its cells show one."""
        cells = set(submission[column]) - {"", *self.classes}
        style = list_style(cells, separators=True)
        items = [item for cell in cells for item in split_list(cell, style)]
        known = all(map(is_number, items)) if self.bits else (class_indexes(self, items) >= 0).all()
        return style if items and known else self._style.replace("\n", " ")

    def answer_cells(self, answers: np.ndarray, table: pd.DataFrame) -> list[Any]:
        if len(self.answer_columns) > 1:
            return list((answers.astype(int) if self.decides else answers).T)
        rows = (map(str, row.astype(int)) for row in answers) if self.bits else self._names(answers)
        return [[join_list(row, self._style.replace("\n", " ")) for row in rows]]

    def read_answers(self, submission: pd.DataFrame, columns: list[str], table: pd.DataFrame) -> np.ndarray:
        if not self.decides:
            return super().read_answers(submission, columns, table)
        if len(columns) == 1:
            return self._read_cells(submission, columns[0], self._style_of(submission, columns[0])) == 1
        answers = read_columns(self, submission, columns)
        if (bad := ~np.isin(answers, (0, 1))).any():
            first = bad.any(0).argmax()
            raise fault(submission, columns[first], bad[:, first], f"but {self.metric} needs 0 or 1. Correct it.")
        return answers == 1

    def _names(self, chosen: np.ndarray) -> list[list[str]]:
        return [[self.classes[place] for place in np.flatnonzero(row)] for row in chosen]

    def label_cells(self, truth: np.ndarray, table: pd.DataFrame) -> dict[str, Any]:
        return cells_of_columns(truth, self.columns) if self.columns else {self.name: self.shown(truth, table)}

    def shown(self, truth: np.ndarray, table: pd.DataFrame) -> Any:
        cells = np.array([", ".join(names) for names in self._names(truth >= 0.5)], object)
        return np.where(np.isnan(truth[:, 0]), None, cells)

    def shown_prediction(self, values: np.ndarray, table: pd.DataFrame) -> Any:
        return self.shown(values, table)

    def readable(self, truth: np.ndarray, answers: np.ndarray, table: pd.DataFrame) -> tuple[Any, Any]:
        return (truth.astype(int), answers.astype(int)) if self.decides else (truth, answers)

    def errors(self, truth: np.ndarray, values: np.ndarray, table: pd.DataFrame) -> np.ndarray:
        return np.abs(values - truth).mean(1)


def _said(values: np.ndarray, decision: Decision) -> np.ndarray:
    said, near_top = values >= np.array(decision.get("thresholds", 0.5)), decision.get("near_top", _NEVER)
    return said if near_top > 1 else said | (values >= near_top * values.max(1, keepdims=True))
