"""The leaderboard's file: laid out, checked and written."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from outfold.config.member import Strict
from outfold.config.schema import Target
from outfold.errors import InputError, OutfoldError
from outfold.files import json_bytes, replace_set
from outfold.runs import store
from outfold.runs.blend import Blend
from outfold.runs.workspace import Workspace
from outfold.tables.checks import align
from outfold.tables.reading import fold_name, read_table
from outfold.tasks import metrics


class Layout(Strict):
    header: list[str]
    id: str
    columns: dict[str, list[str]]  # By target: one column, or one for each class in their order.


def _own_columns(name: str, target: Target) -> list[str]:
    spread = target.has_columns and not metrics.wants_labels(target)
    return [f"{name}_{label}" for label in target.classes] if spread else [name]


def match_layout(header: list[str], id: str, targets: Mapping[str, Target], path: Path) -> Layout:
    """Find each target's columns in a header: by its name, by its classes, or as the only ones left."""
    named = {fold_name(column): column for column in header}
    id_column = named.get(fold_name(id), header[0])
    free = [column for column in header if column != id_column]
    columns: dict[str, list[str]] = {}
    for name, target in targets.items():
        own = _own_columns(name, target)
        found = [named.get(fold_name(column)) for column in own]
        if len(own) > 1 and None in found:
            for i, label in enumerate(map(fold_name, target.classes)):
                ending = [column for column in free if f"_{fold_name(column)}".endswith(f"_{label}")]
                found[i] = min(ending, key=len, default=None)
        if None in found and len(targets) == len(own) == len(free) == 1:
            found = [free[0]]
        if None in found or len(set(found)) < len(found):
            raise InputError(
                f"{path} has the columns {', '.join(header)}, but {name} with {target.metric} needs "
                f"{', '.join(own)}. Check the header and the target's metric."
            )
        columns[name] = [column for column in found if column]
    return Layout(header=header, id=id_column, columns=columns)


def layout_of(space: Workspace) -> tuple[Layout, pd.Index]:
    """The submission's columns and the order of its ids: the sample submission's, where there is one."""
    competition, targets, test = space.competition, space.data.targets, space.data.splits["test"]
    files = competition.files
    path = space.folder / (files.sample_submission or "sample_submission.csv")
    if not files.sample_submission and not path.exists():
        columns = {name: _own_columns(name, target) for name, target in targets.items()}
        header = [competition.id, *(column for its in columns.values() for column in its)]
        return Layout(header=header, id=competition.id, columns=columns), test.ids
    sample = read_table(path, (), files.encoding)
    layout = match_layout(list(sample.columns), competition.id, targets, path)
    filled = {layout.id, *(column for its in layout.columns.values() for column in its)}
    if extra := [column for column in layout.header if column not in filled]:
        raise InputError(f"{path} has the column '{extra[0]}', which no target fills. Add [targets.{extra[0]}].")
    align(sample, layout.id, test.ids, test.name)
    return layout, pd.Index(sample[layout.id], dtype=object)


def make_table(layout: Layout, ids: pd.Index, answers: metrics.Values, targets: Mapping[str, Target]) -> pd.DataFrame:
    cells: dict[str, Any] = {layout.id: ids}
    for name, target in targets.items():
        values = answers[name]
        low, high = (target.range or (-np.inf, np.inf)) if target.kind == "regression" else (0, np.inf)
        if len(values) != len(ids) or not (np.isfinite(values) & (values >= low) & (values <= high)).all():
            raise OutfoldError(f"The predictions of {name} have gaps or lie out of range. Nothing was written.")
        if target.kind != "regression" and metrics.wants_labels(target):
            values = np.array(target.classes, object)[values.astype(int)]
        cells.update(zip(layout.columns[name], values.reshape(len(ids), -1).T, strict=True))
    return pd.DataFrame(cells)[layout.header]


def _zipped(name: str, content: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        entry = zipfile.ZipInfo(name)  # Undated, so that equal answers give equal files.
        entry.external_attr = 0o644 << 16
        archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def write(blend: Blend) -> list[Path]:
    """Write the CSV, its zip where one is wanted, and the JSON that describes the ensemble."""
    space, selection = blend.space, blend.selection
    layout, order = layout_of(space)
    ids = space.data.splits["test"].ids
    table = make_table(layout, ids, blend.answers("test"), blend.targets).iloc[ids.get_indexer(order)]
    kept = ("hash", "settings", "digests", "seconds", "hardware", "libraries", "jobs")
    record = {
        "format": store.FORMAT,
        "competition": space.name,
        "profile": selection.name,
        "protocol": selection.profile.protocol,
        "left_out": blend.left_out,
        "targets": {name: blend.summary(name) for name in blend.targets},
        "schema": {name: target.model_dump(mode="json") for name, target in blend.targets.items()},
        "layout": layout.model_dump(),
        "members": {name: {key: its.record[key] for key in kept if its.record} for name, its in blend.members.items()},
    }
    path, content = space.submission(selection, ".csv"), store.csv_bytes(table)
    contents: dict[Path, bytes | None] = {path: content, space.submission(selection, ".json"): json_bytes(record)}
    contents[space.submission(selection, ".zip")] = _zipped(path.name, content) if space.competition.zip else None
    replace_set(contents, space.submissions / "history")
    return [file for file, its in contents.items() if its]
