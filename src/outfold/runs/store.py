"""The members' OOF, dev and test predictions under oof/."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from outfold.data.dataset import Rows
from outfold.errors import InputError
from outfold.files import digest, json_bytes, read_json, replace_set
from outfold.runs.workspace import Selection, Workspace
from outfold.tables.cells import numbers
from outfold.tables.checks import align, fault, require
from outfold.tables.reading import read_table
from outfold.tasks import Task, Values

FORMAT = 1
Predictions = dict[str, Values]  # By "oof", "test" and "dev", then by target.


@dataclass(frozen=True)
class Stored:
    predictions: Predictions
    record: dict[str, Any]  # Empty for a teammate's files.


def paths(space: Workspace, member: str) -> dict[str, Path]:
    tables = {part: space.oof / f"{member}.{part}.csv" for part in ("oof", "test", "dev")}
    return tables | {"record": space.oof / f"{member}.json"}


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path) if path.exists() else {}
    if record.get("format", FORMAT) > FORMAT:
        raise InputError(f"{path} has format {record['format']}, from a later outfold. Upgrade outfold.")
    return record


def data_key(space: Workspace, protocol: str, member: str) -> str:
    """Changes whenever data that the member's predictions depend on does."""
    parts: list[Any] = [protocol, None if protocol == "dev" else space.folds[space.data.train.order]]
    parts += filter(None, (space.data.targets[name].bounds for name in space.covers(member)))
    for split, rows in space.data.splits.items():
        parts.append(rows.hashes[rows.order])
        if split == "train" or (split == "dev" and protocol != "folds"):
            parts += [rows.labels[name][rows.order] for name in space.covers(member)]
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
    contents[files["record"]] = json_bytes({"format": FORMAT, "member": member, **record})
    replace_set(contents, space.oof / "history")


def is_current(space: Workspace, protocol: str, member: str, record: dict[str, Any]) -> bool:
    """Whether the data and settings are still those of the record. The weights of a backbone are not looked at."""
    if settings := space.competition.members.get(member):
        # A setting that is newer than the record had its default then.
        defaults = {key: field.default for key, field in type(settings).model_fields.items()}
        if defaults | record["settings"] != settings.model_dump(mode="json"):
            return False
    return record["data"] == data_key(space, protocol, member)


def current_members(space: Workspace) -> list[str]:
    """The members whose OOF files are on today's folds, data and settings, teammates' included."""
    names = []
    for name in space.stored_members():
        record = read_record(paths(space, name)["record"])
        if "data" not in record or (
            record["protocol"] != "dev" and is_current(space, record["protocol"], name, record)
        ):
            names.append(name)
    if not names:
        raise InputError(f"{space.oof} has no OOF file of the present data. Run: outfold train {space.reference}")
    return names


def read(space: Workspace, selection: Selection, member: str, trusted: bool = False) -> Stored:
    """A member's predictions, joined to the data by id and checked against it. `trusted`: known to be current."""
    files = paths(space, member)
    retrain = f"Run: outfold train {space.reference} with the same options."
    if not files["oof"].exists():
        raise InputError(f"{files['oof']} does not exist yet. {retrain}")
    record = read_record(files["record"])
    rows, folds = space.held_out(selection)
    if "data" in record:
        protocol = selection.profile.protocol
        # Members trained with and without dev have the same OOF rows, so they may be blended.
        protocol = record["protocol"] if "dev" not in (protocol, record["protocol"]) else protocol
        if not trusted and not is_current(space, protocol, member, record):
            raise InputError(f"{files['oof']} comes from other data, folds or settings. {retrain}")
    else:
        record = {}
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
