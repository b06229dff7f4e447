"""Files that start with their first row: telling them, and naming their columns."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from outfold.init.columns import can_be_ids, look_at
from outfold.tables.cells import is_number
from outfold.tables.names import fold_name
from outfold.tables.reading import first_row, read_table


def find_headers(paths: Mapping[str, Path], labels: list[str], encoding: str, quotes: bool) -> dict[str, list[str]]:
    """Names for the columns of each of train, dev and test that has no header. `labels` are the sample's names."""
    rows = {split: first_row(path, encoding, quotes) for split, path in paths.items()}
    names = {split: {fold_name(cell) for cell in row if cell and not is_number(cell)} for split, row in rows.items()}
    is_shared = len(names["train"] & names["test"]) > len(rows["test"]) / 2
    bare = [split for split, row in rows.items() if not is_shared and any(map(_is_data, row))]
    if not bare:
        return {}
    tables = {
        split: read_table(path, (), encoding, quotes, header=_numbered(rows[split]) if split in bare else ())
        for split, path in paths.items()
    }
    # A file with a header lends its names to the columns that hold the same sort of thing.
    lent = next((_by_sort(tables[split]) for split in ("train", "test") if split not in bare), {})
    headers = {}
    for split in bare:
        named = {}
        for sort, columns in _by_sort(tables[split]).items():
            known = lent.get(sort) or (labels if sort == "label" and len(labels) == len(columns) else [])
            for place, column in enumerate(columns):
                named[column] = known[place] if place < len(known) else f"{sort}{place + 1}" if columns[1:] else sort
        headers[split] = [named[column] for column in tables[split]]
    return headers


def _is_data(cell: str) -> bool:
    return look_at(pd.Series([cell], dtype=str)).words >= 4 or is_number(cell)


def _numbered(row: list[str]) -> list[str]:
    return [f"column{place}" for place in range(len(row))]


def _by_sort(table: pd.DataFrame) -> dict[str, list[str]]:
    sorts: dict[str, list[str]] = {"id": [], "text": [], "label": [], "note": []}
    looks = {column: look_at(table[column]) for column in table}
    for column, look in looks.items():
        is_id = not sorts["id"] and can_be_ids(table[column])
        sorts["id" if is_id else "text" if look.is_text and look.variety > 0.1 else "note"].append(column)
    # Where some of the other columns are numbers, those are the labels.
    sorts["label"] = [column for column in sorts["note"] if looks[column].numeric > 0.5] or sorts["note"]
    sorts["note"] = [column for column in sorts["note"] if column not in sorts["label"]]
    return sorts
