"""The leaderboard's file: filled, checked and written."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from outfold.delivery.layout import Form, Layout, find_sample, form_of
from outfold.errors import OutfoldError
from outfold.files import json_bytes, replace_set
from outfold.runs import store
from outfold.runs.blend import Blend
from outfold.runs.workspace import Workspace
from outfold.tables.conll import write_conll
from outfold.tasks import Task, Values


def submission_form(space: Workspace) -> Form:
    return form_of(space.competition, space.data, find_sample(space.competition, space.folder))


def make_table(
    layout: Layout, targets: Mapping[str, Task], answers: Values, ids: Sequence[str], inputs: pd.DataFrame
) -> pd.DataFrame:
    """The submission's cells, for the rows of `inputs`."""
    cells: dict[Any, Any] = {layout.id: list(ids)} | {column: inputs[column].tolist() for column in layout.copied}
    for name, task in targets.items():
        for column, own in zip(layout.columns[name], task.answer_cells(answers[name], inputs), strict=True):
            if len(own) != len(ids) or pd.isna(own).any():
                raise OutfoldError(f"The answers for {name} have gaps. Nothing was written.")
            cells[column] = own
    return pd.DataFrame(cells)[layout.header]


def file_bytes(layout: Layout, table: pd.DataFrame) -> bytes:
    if layout.suffix == ".csv":
        return store.csv_bytes(table)
    if layout.suffix == ".conll":
        table.attrs["conll"] = layout.separator
        return write_conll(table)
    table = table.assign(**{column: table[column].str.split("\n") for column in layout.lists if column in table})
    if layout.suffix == ".parquet":
        return table.to_parquet(index=False)
    return table.to_json(orient="records", lines=True, force_ascii=False).encode()


def zipped(name: str, content: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        entry = zipfile.ZipInfo(name)  # Undated, so that equal answers give equal files.
        entry.external_attr = 0o644 << 16
        archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def blend_table(blend: Blend, form: Form) -> pd.DataFrame:
    """The blend's submission, in the sample's order."""
    answers = {name: own[form.order] for name, own in blend.answers("test").items()}
    inputs = blend.space.data.splits["test"].inputs.iloc[form.order]
    return make_table(form.layout, form.targets, answers, form.ids, inputs)


def write(blend: Blend) -> list[Path]:
    """Write the submission, its zip where one is wanted, and the JSON that describes the ensemble."""
    space, selection, form = blend.space, blend.selection, submission_form(blend.space)
    record = {
        "format": store.FORMAT,
        "competition": space.name,
        "profile": selection.name,
        "protocol": selection.profile.protocol,
        "left_out": blend.left_out,
        "overall": blend.overall,
        "targets": {name: blend.summary(name) for name in blend.targets},
        "schema": {name: task.model_dump(mode="json") for name, task in form.targets.items()},
        "layout": form.layout.model_dump(),
        **blend.provenance(),
    }
    path, content = space.submission(selection, form.layout.suffix), file_bytes(form.layout, blend_table(blend, form))
    contents: dict[Path, bytes | None] = {path: content, space.submission(selection, ".json"): json_bytes(record)}
    contents[space.submission(selection, ".zip")] = zipped(path.name, content) if space.competition.zip else None
    replace_set(contents, space.submissions / "history")
    return [file for file, written in contents.items() if written]
