"""Files of rows besides train, dev and test: labelled ones that only ever train, and unlabelled ones."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from outfold.config import Competition
from outfold.data.dataset import Dataset, Rows, make_rows, parse_labels, read_file
from outfold.errors import InputError
from outfold.tasks import Task
from outfold.tasks.ragged import has_label


def read_unlabelled(competition: Competition, data: Dataset, path: Path) -> Rows:
    """Nothing is ever joined to these rows, so they get ids of their own, which no other file's can equal."""
    table = read_file(competition, path)
    ids = pd.Series([f"{path.name}:{row:09}" for row in range(len(table))], table.index, dtype=str)
    return make_rows(competition, table.assign(**{competition.id: ids}), data.targets, labelled=False, split="more")


def read_labelled(competition: Competition, data: Dataset, path: Path) -> Rows:
    """A target whose columns the file lacks has no labels there."""
    rows = read_unlabelled(competition, data, path)
    present = {name: task for name, task in data.targets.items() if set(task.label_columns) & set(rows.table)}
    # Where the file lacks the condition of an `only_where`, each label that it does have counts.
    unconditioned = {
        name: task if task.only_where in present else task.model_copy(update={"only_where": None})
        for name, task in present.items()
    }
    labels = parse_labels(rows.table, unconditioned)
    for name, truth in data.train.labels.items():
        if name in present:
            _check_scale(path, present[name], labels[name], truth)
        elif present:
            labels[name] = np.full((len(rows), *truth.shape[1:]), np.nan)
    return replace(rows, labels=labels)


def require_labels(rows: Rows, targets: Mapping[str, Task]) -> None:
    if not any(has_label(rows.labels[name]).any() for name in targets if name in rows.labels):
        columns = ", ".join(column for task in targets.values() for column in task.label_columns)
        raise InputError(
            f"{rows.table.attrs['path']} has no labels under {columns}. Name its columns as in the training file, "
            "or move it from extra_data to unlabelled."
        )


def _check_scale(path: Path, task: Task, labels: np.ndarray, truth: np.ndarray) -> None:
    """Other classes are refused as they are read. Numbers on another scale show only by where they lie."""
    if task.head.gives_probabilities or not has_label(labels).any():
        return
    low, high, known = np.nanmin(truth), np.nanmax(truth), labels[has_label(labels)]
    margin = 0.1 * (high - low)
    if ((known < low - margin) | (known > high + margin)).mean() > 0.25:
        raise InputError(
            f"{path}: {task.name} runs from {known.min():g} to {known.max():g}, but in the training file from {low:g} "
            f"to {high:g}. Put it on the same scale, or remove the column."
        )
