"""Looking columns up in a side table, by a key that both tables have."""

from collections.abc import Sequence

import pandas as pd

from outfold.tables.checks import fault, require, unique_ids
from outfold.tables.limits import check_bytes


def join(table: pd.DataFrame, side: pd.DataFrame, key: str, columns: Sequence[str]) -> pd.DataFrame:
    """The table with these columns of `side` added. Its rows stay as they are, and an empty key gives empty cells."""
    require(table, [key])
    require(side, columns)
    source, keys = side.attrs["path"], table[key]
    places = unique_ids(side, key).get_indexer(keys.to_numpy(object))
    if (unknown := (places < 0) & (keys != "")).any():
        raise fault(table, key, unknown, f"which is not in {source}. Add its row there.")
    # One long text is copied to every row that names it, so small files may give a huge table.
    characters = sum(side[column].str.len().to_numpy()[places[places >= 0]].sum() for column in columns)
    check_bytes(f"{table.attrs['path']} joined with {source}", characters)
    added = {column: side[column].iloc[places].set_axis(table.index).where(places >= 0, "") for column in columns}
    joined = table.assign(**added)
    joined.attrs = table.attrs | {
        "lists": [*table.attrs["lists"], *(column for column in columns if column in side.attrs["lists"])],
        "joined": table.attrs.get("joined", {}) | dict.fromkeys(columns, source),
    }
    return joined
