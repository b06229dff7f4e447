"""The members' OOF, dev and test predictions under oof/."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.data.dataset import Rows
from outfold.errors import InputError
from outfold.files import digest, json_bytes, replace_set
from outfold.files import write as write_file
from outfold.runs.prediction_checks import check_labels, check_varies
from outfold.runs.records import FORMAT, read_record
from outfold.runs.workspace import Selection, Workspace
from outfold.tables.cells import numbers
from outfold.tables.checks import align, fault, require
from outfold.tables.reading import read_table
from outfold.tasks import Task, Values
from outfold.tasks.ragged import flat

Predictions = dict[str, Values]  # By "oof", "test" and "dev", then by target.


@dataclass(frozen=True)
class Stored:
    predictions: Predictions
    record: dict[str, Any]  # Empty for a teammate's files.


def paths(space: Workspace, member: str) -> dict[str, Path]:
    tables = {part: space.oof / f"{member}.{part}.csv" for part in ("oof", "test", "dev")}
    return tables | {"record": space.oof / f"{member}.json"}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()  # git may change the ends of lines.


def is_whole(files: Mapping[str, Path], record: Mapping[str, Any]) -> bool:
    """Whether the tables are as they were written. A teammate's, and those of release 0.2.0, have no checksums."""
    if "checksums" not in record:
        return not record or files["test"].exists()
    sums = record["checksums"]
    return all(files[part].exists() and _checksum(files[part].read_bytes()) == sums[part] for part in sums)


def data_key(space: Workspace, protocol: str, settings: Mapping[str, Any]) -> str:
    """Changes with the folds, the rows, and the labels that a member with these settings learns."""
    covered = [name for name in space.data.targets if name in (settings.get("targets") or [name])]
    parts: list[Any] = [protocol, None if protocol == "dev" else space.folds[space.data.train.order]]
    parts += filter(None, (space.data.targets[name].bounds for name in covered))
    for split, rows in space.data.splits.items():
        parts.append(rows.hashes[rows.order])
        if split == "train" or (split == "dev" and protocol != "folds"):
            parts += [rows.labels[name][rows.order] for name in covered]
    return digest(*parts)


def to_frame(ids: Any, values: Values, targets: Mapping[str, Task]) -> pd.DataFrame:
    columns = {"id": ids}
    for name, own in values.items():
        columns |= targets[name].prediction_cells(own)
    return pd.DataFrame(columns)


def from_frame(table: pd.DataFrame, targets: Mapping[str, Task]) -> Values:
    require(table, [column for task in targets.values() for column in task.prediction_columns])
    return {name: task.read_predictions(table) for name, task in targets.items()}


def csv_bytes(table: pd.DataFrame) -> bytes:
    return table.to_csv(index=False, lineterminator="\n").encode()


def write(
    space: Workspace, selection: Selection, member: str, predictions: Predictions, record: dict[str, Any]
) -> None:
    rows, folds = space.held_out(selection)
    targets, files = space.data.targets, paths(space, member)
    columns = {"id": rows.ids, "fold": folds}
    for name, values in predictions["oof"].items():
        columns |= targets[name].label_cells(rows.labels[name], rows.inputs) | targets[name].prediction_cells(values)
    oof = pd.DataFrame(columns)
    contents: dict[Path, bytes | None] = {files["oof"]: csv_bytes(oof), files["dev"]: None}
    for part in predictions.keys() - {"oof"}:
        contents[files[part]] = csv_bytes(to_frame(space.data.splits[part].ids, predictions[part], targets))
    if _only_lacks_checksums(space, selection, member, predictions, record):
        contents = {path: path.read_bytes() if content else None for path, content in contents.items()}
    sums = {part: _checksum(content) for part, path in files.items() if (content := contents.get(path))}
    about = json_bytes({"format": FORMAT, "member": member, **record, "checksums": sums})
    if read_record(files["record"]).get("hash") == record["hash"] and is_whole(files, {"checksums": sums}):
        write_file(files["record"], about)  # The same result, so there is nothing for the history.
    else:
        replace_set(contents | {files["record"]: about}, space.oof / "history")


def _only_lacks_checksums(
    space: Workspace, selection: Selection, member: str, predictions: Predictions, record: dict[str, Any]
) -> bool:
    """Whether release 0.2.0 stored these very predictions, to its nine digits. Its tables then stay as they are."""
    old = read_record(paths(space, member)["record"])
    if "checksums" in old or any(old.get(key) != record[key] for key in ("hash", "data")):
        return False
    try:
        stored = read(space, selection, member).predictions
    except (InputError, FileNotFoundError):
        return False
    return stored.keys() == predictions.keys() and all(
        np.allclose(flat(stored[part][name]), flat(own), rtol=1e-7, atol=0)
        for part, values in predictions.items()
        for name, own in values.items()
    )


def read(space: Workspace, selection: Selection, member: str) -> Stored:
    """A member's predictions, joined to the data by id and checked against it. `Plan.state` says if they are current.

    Raises TrainingError for a teammate's model that has collapsed.
    """
    files = paths(space, member)
    record = read_record(files["record"])
    rows, folds = space.held_out(selection)
    oof = _read_rows(files["oof"], rows, space.data.targets)
    require(oof, ["fold"])
    if (other := numbers(oof, "fold") != folds).any():
        problem = f"but folds/{space.name}.csv has another. Its model must be trained on the same folds."
        raise fault(oof, "fold", other, problem)
    targets = _targets_in(oof, space.data.targets)
    predictions = {"oof": _checked(oof, rows, targets)}
    for part in ("test", "dev"):
        if part == "test" or (part in space.data.splits and files[part].exists()):
            split = space.data.splits[part]
            predictions[part] = _checked(_read_rows(files[part], split, targets), split, targets)
    if not record:  # What outfold trained has been through these checks, or stricter ones.
        check_labels(oof, rows, targets)
        check_varies(predictions["oof"], rows, folds, targets)
    return Stored(predictions, record)


def _read_rows(path: Path, rows: Rows, targets: Mapping[str, Task]) -> pd.DataFrame:
    wanted = [column for task in targets.values() for column in (*task.label_columns, *task.prediction_columns)]
    return align(read_table(path, ["id", "fold", *wanted]), "id", rows.ids, rows.name)


def _targets_in(table: pd.DataFrame, targets: Mapping[str, Task]) -> dict[str, Task]:
    known = [column for task in targets.values() for column in task.prediction_columns]
    labels = {column for task in targets.values() for column in task.label_columns}
    found = [column for column in table.columns if column.startswith("pred_") and column not in labels]
    if not found or set(found) - set(known):
        strange = ", ".join(column for column in found if column not in known) or "no pred_ column"
        raise InputError(f"{table.attrs['path']} has {strange}, but the classes call for {', '.join(known[:20])}.")
    return {name: task for name, task in targets.items() if set(task.prediction_columns) & set(found)}


def _checked(table: pd.DataFrame, rows: Rows, targets: Mapping[str, Task]) -> Values:
    values = from_frame(table, targets)
    for name, task in targets.items():
        try:
            values[name] = task.checked(values[name], rows.first_texts)
        except ValueError as error:
            raise InputError(f"{table.attrs['path']}: the predictions of {name} {error}. Make them again.") from None
    return values
