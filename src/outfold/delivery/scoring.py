"""Scoring a written submission against gold labels, by the competition's rules."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from outfold.data.dataset import read_file, read_ids
from outfold.delivery.layout import Layout, find_sample, match_layout, unused_columns
from outfold.errors import InputError
from outfold.runs.workspace import Workspace
from outfold.tables.checks import fault, require
from outfold.tables.reading import read_table
from outfold.tasks import Task
from outfold.tasks.ragged import has_label


class Faults(list[str]):
    """What is wrong with a submission, gathered so that one message can list it all."""

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def raise_any(self, path: Path) -> None:
        if self:
            raise InputError(self[0] if len(self) == 1 else "\n  ".join([f"{path} has {len(self)} faults:", *self]))


def score(space: Workspace, path: Path, gold: pd.DataFrame) -> dict[str, float]:
    """Each target's score. `gold` is the table of test labels."""
    competition, faults = space.competition, Faults()
    require(gold, competition.label_columns)
    gold, targets = _with_inputs(space, gold), _targets(space, gold)
    submission = _read(path)
    layout = match_layout(list(submission.columns), competition.id, targets, path)
    _check_header(space, layout, path, faults)
    places = _places(submission, layout, read_ids(competition, gold, "test")[0], Path(gold.attrs["path"]).name, faults)
    scores = {}
    for name, task in targets.items():
        truth = task.read_labels(gold)
        scored = has_label(truth) & (targets[task.only_where].read_labels(gold) == 1 if task.only_where else True)
        if not scored.any():
            raise InputError(f"{gold.attrs['path']} has no label for {name}. Give the file with the test labels.")
        rows = np.flatnonzero(scored & (places >= 0))
        cells, table = submission.iloc[places[rows]], gold.iloc[rows].drop(columns=competition.label_columns)
        for column in layout.columns[name]:
            if not task.may_answer_nothing and (empty := cells[column] == "").any():
                faults.append(str(fault(cells, column, empty, f"but that row is scored. Fill in all {empty.sum()}.")))
        with faults.noting():
            answers = task.read_answers(cells, layout.columns[name], table)
            if not faults and not task.may_answer_nothing and (gaps := ~has_label(answers)).any():
                raise fault(cells, layout.columns[name][0], gaps, "but that row is scored. Fill it in.")
            scores[name] = np.nan if faults else task.score(truth[rows], answers, table)
    faults.raise_any(path)
    return scores


def score_with_test_labels(space: Workspace, path: Path) -> dict[str, float]:
    """Where the user has the test labels, they score the file that was written. They are used for nothing else."""
    competition = space.competition
    gold = space.folder / (competition.files.gold or competition.files.test)
    table = read_file(competition, gold) if gold.exists() else pd.DataFrame()
    columns = competition.label_columns
    # Test files often hold one placeholder where the labels will go.
    if not set(columns) <= set(table) or not any(
        table[column][table[column] != ""].nunique() > 1 for column in columns
    ):
        return {}
    return score(space, path, table)


def _targets(space: Workspace, gold: pd.DataFrame) -> dict[str, Task]:
    """The classes are the training file's, where it is at hand, and the gold file's."""
    tables = [space.data.train.table, gold] if space.has_data() else [gold]
    if space.has_data():
        with suppress(InputError):  # It fails where the gold file has a class that training lacks.
            for task in space.data.targets.values():
                task.read_labels(_with_inputs(space, gold))
            return space.data.targets
    return {name: task.settled(tables) for name, task in space.competition.targets.items()}


def _with_inputs(space: Workspace, gold: pd.DataFrame) -> pd.DataFrame:
    """A file of labels alone gains the test file's columns, since a span or an option's text needs them."""
    if not space.has_data() or set(space.competition.input_columns) <= set(gold):
        return gold
    test = space.data.splits["test"]
    places = test.ids.get_indexer(read_ids(space.competition, gold, "test")[0])
    if (places < 0).any():
        return gold
    return gold.assign(
        **{column: test.inputs[column].to_numpy()[places] for column in test.inputs if column not in gold}
    )


def _check_header(space: Workspace, layout: Layout, path: Path, faults: Faults) -> None:
    sample = find_sample(space.competition, space.folder)
    if sample is not None and layout.header != list(sample.columns):
        faults.append(
            f"{path} has the header {','.join(layout.header)}, but {Path(sample.attrs['path']).name} has "
            f"{','.join(sample.columns)}. Make them the same."
        )
    elif sample is None and (extra := [name for name in unused_columns(layout) if name not in space.competition.text]):
        faults.append(f"{path} has the column '{extra[0]}', which is not scored. Remove it.")


def _places(submission: pd.DataFrame, layout: Layout, ids: pd.Index, source: str, faults: Faults) -> np.ndarray:
    """For each gold row, its row of the submission, or -1."""
    path = submission.attrs["path"]
    if layout.id is None:
        if len(submission) != len(ids):
            faults.append(f"{path} has {len(submission):,} rows, but {source} has {len(ids):,}. Give one for each.")
        return np.where(np.arange(len(ids)) < len(submission), np.arange(len(ids)), -1)
    own = submission[layout.id]
    for bad, problem in [
        (own.duplicated(), "which an earlier row has too. Make the ids unique."),
        (~own.isin(ids), f"which is not an id of {source}. Remove it."),
    ]:
        if bad.any():
            faults.append(str(fault(submission, layout.id, bad, problem)))
    first = np.flatnonzero(~own.duplicated())
    found = pd.Index(own.iloc[first], dtype=object).get_indexer(ids)
    if (found < 0).any():
        faults.append(f"{path} lacks {(found < 0).sum()} ids of {source}, such as '{ids[found < 0][0]}'. Add them.")
    return np.where(found < 0, -1, first[found])


def _read(path: Path) -> pd.DataFrame:
    """The header keeps its own spelling, since a leaderboard may refuse another."""
    if zipfile.is_zipfile(path) and path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        if len(names) != 1 or "/" in names[0]:
            raise InputError(f"{path} must hold one CSV file at its root, with no folder. Zip the file alone.")
    return read_table(path)
