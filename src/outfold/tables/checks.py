"""Checks on a table's columns and ids, with messages that point at the cell at fault."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from outfold.errors import InputError, suggest


def require(table: pd.DataFrame, columns: Collection[str]) -> None:
    for column in columns:
        if column not in table:
            raise InputError(f"{table.attrs['path']} has no column '{column}'. {suggest(column, table.columns)}")


def fault(table: pd.DataFrame, column: str, bad: Any, problem: str) -> InputError:
    """The message for the first cell of `column` where `bad` holds."""
    cells = table[column][bad]
    place = table.attrs.get("unit", "line")
    side = table.attrs.get("joined", {}).get(column)
    name = f"{column} (from {side})" if side else column
    return InputError(
        f"{table.attrs['path']}, {place} {cells.index[0]}: {name} is {str(cells.iloc[0])[:60]!r}, {problem}"
    )


def unique_ids(table: pd.DataFrame, column: str) -> pd.Index:
    require(table, [column])
    ids = table[column]
    if (ids == "").any():
        raise fault(table, column, ids == "", "but every row needs an id. Fill it in or remove the row.")
    if ids.duplicated().any():
        raise fault(table, column, ids.duplicated(), "which an earlier row has too. Make the ids unique.")
    return pd.Index(ids.to_numpy(object), dtype=object)


def align(table: pd.DataFrame, column: str, ids: pd.Index, source: str) -> pd.DataFrame:
    """The table's rows in the order of `ids`, which must be exactly its own."""
    own = unique_ids(table, column)
    if own.equals(ids):
        return table
    if not (known := own.isin(ids)).all():
        raise fault(table, column, ~known, f"which is not an id of {source}. Use the file made for this data.")
    if len(own) < len(ids):
        missing = ids[~ids.isin(own)]
        raise InputError(
            f"{table.attrs['path']} lacks {len(missing)} ids of {source}, such as '{missing[0]}'. Add them."
        )
    return table.iloc[own.get_indexer(ids)]
