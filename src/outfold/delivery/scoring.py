"""Scoring a written submission against gold labels, by the competition's rules."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from outfold.config.schema import Competition, Target
from outfold.data.dataset import parse_labels
from outfold.delivery.submission import match_layout
from outfold.errors import InputError
from outfold.tables.checks import align, fault, require, unique_ids
from outfold.tables.limits import MAX_FILE_BYTES, check_size
from outfold.tables.reading import read_table
from outfold.tasks import labels, metrics


def score(competition: Competition, submission: Path, truth: pd.DataFrame) -> dict[str, float]:
    gold, table = Path(truth.attrs["path"]), _read(submission, competition)
    require(truth, competition.targets)
    targets = {
        name: labels.with_classes(name, target, [truth, table] if _names_classes(target) else [truth])
        for name, target in competition.targets.items()
    }
    layout = match_layout(list(table.columns), competition.id, targets, submission)
    table = align(table, layout.id, unique_ids(truth, competition.id), gold.name)
    scores = {}
    for name, values in parse_labels(truth, targets).items():
        scored = ~np.isnan(values)
        if not scored.any():
            raise InputError(f"{gold} has no label for {name}. Give the file with the test labels.")
        answers = [_answers(table[scored], column, targets[name]) for column in layout.columns[name]]
        scores[name] = metrics.score(
            targets[name], values[scored], np.column_stack(answers) if answers[1:] else answers[0]
        )
    return scores


def _names_classes(target: Target) -> bool:
    """Whether a submission may use a class that the gold file happens to lack."""
    return target.kind != "choice" and metrics.wants_labels(target)


def _answers(table: pd.DataFrame, column: str, target: Target) -> np.ndarray:
    values = labels.parse(table, column, target) if metrics.wants_labels(target) else labels.numbers(table, column)
    if np.isnan(values).any():
        raise fault(table, column, np.isnan(values), "but that row is scored. Fill it in.")
    if target.metric == "log_loss" and (bad := (values < 0) | (values > 1)).any():
        raise fault(table, column, bad, "which is not a probability. Use values from 0 to 1.")
    return values


def _read(path: Path, competition: Competition) -> pd.DataFrame:
    columns = [competition.id, *competition.targets]
    if path.suffix.lower() != ".zip":
        return read_table(path, columns)
    check_size(path)
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as scratch:
            entries = [entry for entry in archive.infolist() if not entry.filename.startswith("__MACOSX")]
            if len(entries) != 1 or "/" in entries[0].filename or entries[0].file_size > MAX_FILE_BYTES:
                raise InputError(f"{path} must hold one CSV file at its root, with no folder. Zip the file alone.")
            table = read_table(Path(archive.extract(entries[0], scratch)), columns)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Make it again.") from None
    table.attrs["path"] = str(path)
    return table
